"""Parts that are cut from a file: each is the file's own operators, and computes what its layers do."""

import numpy as np
import onnx
import pytest
from onnx_models import growing, load, make_model, masking
from oracles import assert_agrees
from shared_files import load_shared
from tflite_files import accumulator, doubling, suppression, svdf, unpack

import nnkit as nk
from nnkit.formats.parts import Parts
from nnkit.graph import Subgraph, run_reference
from nnkit.runtime import compile_subgraph

HANDMADE = {
    "variable": lambda: nk.load(accumulator(np.float32([1, 2]))),
    "while": lambda: nk.load(doubling()),
    "suppression": lambda: nk.load(suppression()),
    "svdf": lambda: nk.load(svdf("float")),
    "loop": lambda: load(growing("few")),
    "masking": lambda: load(masking("y = MatMul (kept, w)")),
}
SHARED = ("resnet8_f32", "mnist_lstm_f32", "mnist_qdq.onnx")


@pytest.mark.parametrize("name", [*HANDMADE, *SHARED])
def test_any_run_of_units_gives_what_its_layers_do(runtime, name):
    network = HANDMADE[name]() if name in HANDMADE else load_shared(name)
    backend = "LiteRT" if network.origin.file.format == "tflite" else "OnnxRuntime"
    options = {"LiteRT": {"Kernels": "Reference"}, "OnnxRuntime": {"SessionSettings": "session.x64quantprecision=1"}}
    rng, units = np.random.default_rng(0), Parts(network, network.origin).units
    assert [layer for unit in units for layer in unit.layers] == list(network.layers)
    state = {key: rng.uniform(-1, 1, zero.shape).astype(zero.dtype) for key, zero in network.zero_state().items()}
    values = nk.random_inputs(network) | state
    if name == "while":  # or it would never end
        values["x"] = abs(values["x"])
    values |= run_reference(network.layers, values)
    spans = {(place, place) for place in range(len(units))} | {
        (*sorted(rng.integers(0, len(units), 2)),) for _ in "123456"
    }
    with runtime.load(network, nk.Config(backend, nk.BackendOptions(backend, **options[backend]))) as model:
        for first, last in spans:
            part = Subgraph.of(network, [layer for unit in units[first : last + 1] for layer in unit.layers])
            (step,), _ = compile_subgraph(backend, model.loaded.backends[backend], part)
            assert not any("saves" in note for note in step.workload.notes())
            for tensor, array in zip(step.outputs, step(*(values[t.name] for t in step.inputs)), strict=True):
                assert_agrees(array, values[tensor.name], tensor.name, steps=2 * bool(tensor.quantization))


def test_a_tflite_part_keeps_its_operators_version_options_and_constants():
    network = load_shared("resnet8_int8")
    parts, whole = Parts(network, network.origin), unpack(network.origin.file.content)

    def described(model, operator):
        tensors = [model.subgraphs[0].tensors[index] for index in operator.inputs]
        data = [(tensor.name, np.asarray(model.buffers[tensor.buffer].data, object).tolist()) for tensor in tensors]
        return vars(model.operatorCodes[operator.opcodeIndex]), getattr(operator.builtinOptions, "__dict__", 0), data

    for unit, operator in zip(parts.units, whole.subgraphs[0].operators, strict=True):
        model = unpack(parts.cut(unit).file.content)
        assert [described(model, one) for one in model.subgraphs[0].operators] == [described(whole, operator)]


def test_an_onnx_part_has_the_files_nodes_and_opset_and_no_transpose_of_nnkits():
    text = "(float[1, 3, 4, 4] x) => (float[] y) { a = Conv (x, w) b = LogSoftmax <axis=1> (a) y = Neg (b) }"
    model = make_model(text, 11, w=np.ones((2, 3, 1, 1)))
    network = load(model)
    parts = Parts(network, network.origin)
    cuts = [onnx.ModelProto.FromString(parts.cut(unit).file.content) for unit in parts.units if unit.operators]
    assert "Transpose" in {layer.op for layer in network.layers}
    assert [list(cut.graph.node) for cut in cuts] == [[node] for node in model.graph.node]
    assert all(cut.opset_import == model.opset_import for cut in cuts)
