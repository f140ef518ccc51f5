"""A damaged file gets an error that names the cause, and never any other exception."""

import contextlib
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from one_layer import KINDS, case
from tflite_files import File, pack, unpack

import nnkit as nk
from nnkit.errors import ModelError
from nnkit.formats.tflite import write_tflite

CONTENT = write_tflite(case("convolution", "int8", 0).network)

# Each is a statement on the parts of a file with one convolution.
DAMAGE = {
    "conv.inputs = [0, 99, 3]": "uses tensor 99 of 4",
    "conv.inputs = [0]": "lacks its input 1",
    "conv.outputs = []": "has no outputs",
    "conv.outputs = [0]": "is an input that is written",
    "conv.inputs = [1, 2, 3]": "cycle",
    "conv.opcodeIndex = 7": "operator code 7 of 1",
    "conv.builtinOptions, conv.builtinOptionsType = None, 0": "lacks its Conv2DOptions",
    "conv.builtinOptions.strideW = 0": r"stride \(\d, 0\)",
    "conv.builtinOptions.dilationHFactor = 0": "dilation must be positive",
    "conv.builtinOptions.fusedActivationFunction = 9": "fused activation 9",
    "graph.operators = []": "no operator writes it",
    "graph.outputs = [-5]": "uses tensor -5",
    "graph.outputs = []": "no outputs",
    "model.subgraphs = []": "no graph",
    "weights.buffer = 50": "buffer 50 of 3",
    "weights.buffer = 0": "has no data",
    "model.buffers[weights.buffer].data = [1, 2, 3]": "its buffer has 3",
    "weights.shape = [2**30] * 4": "Tensor 'weights'",
    "x.shape = [1, -4, 4, 3]": "negative size",
    "x.shape = [4]": "cannot slide",
    "x.type = 5": "type STRING",
    "y.type = 0": "scale of zero or none",
    "y.quantization.scale = [0.0]": "scale of zero or none",
    "x.quantization.scale = [0.0]": "with no scale",
    "x.quantization.scale = [float('nan')]": "finite",
    "y.quantization.scale = [-1.0]": "not negative",
    "y.quantization.zeroPoint = [300]": r"zero point 300 is outside int8",
    "weights.quantization.scale = [1.0] * 77; weights.quantization.zeroPoint = [0]": "77 scales",
}


@pytest.mark.parametrize("statement", DAMAGE)
def test_the_cause_is_named(statement):
    model = unpack(CONTENT)
    graph = model.subgraphs[0]
    parts = dict(zip(("x", "y", "weights"), graph.tensors, strict=False), model=model, graph=graph)
    exec(statement, parts | {"conv": graph.operators[0]})
    with pytest.raises(nk.NnkitError, match=DAMAGE[statement]):
        nk.load(pack(model))


def test_a_truncated_file_is_refused():
    for length in range(8, len(CONTENT) - 16, 7):
        with pytest.raises(ModelError, match="truncated or damaged"):
            nk.load(CONTENT[:length])


def test_an_absurd_length_is_refused_before_it_is_walked():
    table, content = schema.Model.GetRootAs(CONTENT).Subgraphs(0)._tab, bytearray(CONTENT)
    struct.pack_into("<I", content, table.Vector(table.Offset(4)) - 4, 2**31)
    with pytest.raises(ModelError, match="cannot hold 2,147,483,648 tensors"):
        nk.load(bytes(content))


def test_a_small_file_cannot_ask_for_a_huge_constant_or_an_endless_loop(monkeypatch):
    file = File()
    file.add("FILL", [2**20, 2**20], np.float32(1))
    with pytest.raises(ModelError, match="memory_bytes"):
        nk.load(file.content())
    monkeypatch.setattr(nk.limits, "layers", 500)
    file = File()
    file.add("WHILE", np.array(True), dtype="bool", condSubgraphIndex=1, bodySubgraphIndex=1)
    file.new_graph()
    file.graph.outputs = [file.input(dtype="bool")]
    with pytest.raises(ModelError, match="not ended after 51 rounds"):
        nk.load(file.content())


@pytest.mark.parametrize("rounds", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_random_damage_loads_or_raises_an_nnkit_error(rounds):
    rng = np.random.default_rng(rounds)
    for kind, dtype in KINDS:
        content = np.frombuffer(write_tflite(case(kind, dtype, 0).network), np.uint8)
        for _ in range(rounds):
            damaged = content.copy()
            damaged[rng.integers(8, len(content), 3)] = rng.choice([0, 1, 2, 3, 127, 128, 255], 3)
            with contextlib.suppress(nk.NnkitError):
                assert nk.load(damaged.tobytes()).outputs
