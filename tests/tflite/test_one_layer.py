"""One-layer networks with random shapes, attributes and quantization, against LiteRT."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from one_layer import BEYOND_TFLITE, KINDS, case
from oracles import LiteRT, assert_all_agree, noise

import nnkit as nk
from nnkit.formats.tflite import write_tflite
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network

SEEDS = [pytest.param(range(4), id="few"), pytest.param(range(4, 20), id="many", marks=pytest.mark.slow)]

# docs/arm.md gives these one step, since TOSA computes them in float32.
THROUGH_FLOAT = {("TosaRef", "bilinear", "uint8"), ("TosaRef", "l2_normalization", "uint8")}


def oracle(kind, model):
    # The reference kernel of this one operator leaves the last channel out of its window.
    is_misdefined = kind in ("normalization", "any_normalization")
    return LiteRT(model, "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if is_misdefined else "BUILTIN_REF")


def compute(network, inputs):
    values = dict(inputs)
    for layer in network.layers:
        results = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
        values.update(zip((tensor.name for tensor in layer.outputs), results, strict=True))
    return {name: values[name] for name in network.outputs}


def stacked(run, made):
    """The outputs for all of a case's inputs as one array, whose range sets the tolerance for floats."""
    results = [run(inputs) for inputs in made.inputs]
    return {name: np.stack([outputs[name] for outputs in results]) for name in results[0]}


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(("kind", "dtype"), KINDS + BEYOND_TFLITE)
def test_a_layer_equals_litert_and_survives_saving(kind, dtype, seeds):
    # These tables come from the C library's tanhf and erfcf, whose last digit can tip an entry.
    steps, layer_counts = int(kind.startswith("gelu") and dtype == "int16"), []
    for seed in seeds:
        made = case(kind, dtype, seed)
        content = write_tflite(made.network)
        expected, reloaded = stacked(oracle(kind, content).run, made), nk.load(content)
        for network in (made.network, reloaded):
            assert_all_agree(stacked(partial(compute, network), made), expected, made.name, steps)
        layer_counts.append(len(reloaded.layers))
    assert 1 in layer_counts or (kind, dtype) in BEYOND_TFLITE, "LiteRT only ever saw a decomposition"


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "steps", "seeds"), [("TosaRef", 0, 2), ("EthosnRef", 1, 5), ("GpuAcc", 0, 1)])
def test_every_backend_equals_litert_on_the_layers_that_it_takes(runtime, backend, steps, seeds):
    taken, failures = 0, []
    for (kind, dtype), seed in ((pair, seed) for pair in KINDS for seed in range(seeds)):
        if backend == "GpuAcc" and dtype not in ("float32", "int8"):
            continue
        made = case(kind, dtype, seed)
        with runtime.load(made.network, [backend, "CpuRef"]) as model:
            if model.placement.backend[0] != backend:
                continue
            taken, expected = taken + 1, stacked(oracle(kind, made.network).run, made)
            try:
                allowed = 1 if (backend, kind, dtype) in THROUGH_FLOAT else steps
                assert_all_agree(stacked(model.run, made), expected, made.name, allowed)
            except AssertionError as error:
                failures.append(" ".join(str(error).split())[:200])
    assert taken > 50
    assert not failures, "\n".join(failures)


def enlarged(made, shape):
    inputs = tuple(replace(tensor, shape=shape, value=None) for tensor in made.layer.inputs)
    outputs = (replace(made.layer.outputs[0], shape=shape),)
    return Network((Layer("layer", made.layer.attributes, inputs, outputs),), inputs, outputs)


@pytest.mark.parametrize(
    "kind", ["abs", "add", "leaky_relu", "multiply", "relu", "sigmoid", "softmax", "subtract", "tanh"]
)
def test_rare_roundings_show_on_many_16_bit_values(kind):
    """A multiplier worked out in the wrong precision is one step out about once in ten thousand values."""
    for seed in range(3):
        network = enlarged(case(kind, "int16", seed), (2**14, 4))
        assert_all_agree(compute(network, noise(network)), LiteRT(network).run(noise(network)), kind)


def test_a_detection_may_have_several_classes():
    made = next(
        made for seed in range(99) if (made := case("detection", "float32", seed)).layer.attributes.num_classes > 2
    )
    operator = replace(made.layer.attributes, use_regular_nms=False, max_classes_per_detection=2)
    outputs = [info.named(f"y{index}") for index, info in enumerate(operator.infer(*made.layer.inputs))]
    network = Network((Layer("y", operator, made.layer.inputs, outputs),), made.network.input_tensors, outputs)
    # The inputs without tied scores, whose order LiteRT leaves to the C++ library.
    assert_all_agree(compute(network, made.inputs[0]), LiteRT(network).run(made.inputs[0]))


def dynamic_range(made, per_channel, **attributes):
    x, weights, *bias = made.layer.inputs
    operator = replace(made.layer.attributes, **attributes)
    axis = getattr(operator, "channel_axis", None)
    others = tuple(other for other in range(weights.rank) if other != axis) if per_channel else None
    values = made.inputs[0][weights.name] if weights.value is None else weights.value
    info = nk.TensorInfo(weights.shape, np.int8, nk.Quantization(np.abs(values).max(others) / 127, 0, axis))
    inputs = (x, nk.Tensor.constant("weights", info.quantize(values), info.quantization), *bias)
    return Network((Layer("layer", operator, inputs, made.layer.outputs),), (x,), made.layer.outputs)


@pytest.mark.parametrize(
    ("kind", "per_channel", "attributes"),
    [
        ("convolution", True, {}),
        ("convolution", False, {}),
        ("depthwise", True, {}),
        ("depthwise", False, {}),
        ("transposed", True, {}),
        ("transposed", False, {}),
        ("dense", True, {"asymmetric_inputs": True}),
        ("dense", False, {"asymmetric_inputs": True}),
        ("dense", False, {}),
        ("matmul", False, {"asymmetric_inputs": True}),
        ("matmul", False, {}),
    ],
)
def test_dynamic_range_quantizes_the_data_as_litert_does(kind, per_channel, attributes):
    for seed in range(12):
        made = case(kind, "float32", seed)
        if kind == "matmul" and (made.layer.inputs[0].rank > 3 or made.layer.inputs[1].rank > 2):
            continue  # LiteRT takes the wrong rows' scales for these
        network = dynamic_range(made, per_channel, **attributes)
        reloaded = nk.load(write_tflite(network))
        assert reloaded.layers[0].inputs[1].dtype == np.int8
        for x in (made.inputs[0]["input_0"], made.inputs[3]["input_0"], 0 * made.inputs[0]["input_0"]):
            assert_all_agree(compute(reloaded, {"input_0": x}), LiteRT(network).run({"input_0": x}), made.name)
