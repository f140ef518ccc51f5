"""Float against quantized, and what a Config's passes make of a network."""

from dataclasses import replace

import numpy as np
import pytest
from planting import backend_with, editing
from shared_files import model_path

import nnkit as nk
from nnkit import ops
from nnkit.candidates.alignment import Alignment

FLOAT, X = nk.examples.network("float32"), nk.examples.sample("float32")
INT8 = nk.examples.network()


def renamed(network, names):
    def swap(tensors):
        return tuple(replace(tensor, name=names.get(tensor.name, tensor.name)) for tensor in tensors)

    layers = [replace(layer, inputs=swap(layer.inputs), outputs=swap(layer.outputs)) for layer in network.layers]
    return nk.Network(layers, swap(network.input_tensors), swap(network.output_tensors))


def test_quantization_noise_is_close_and_measured_in_real_values(runtime):
    result = nk.compare(FLOAT, X, {"int8": INT8})
    result.assert_close()
    assert set(result.layers.cause) <= {"quantization noise", "clipping", ""}
    name = INT8.layers[2].outputs[0].name
    theirs = runtime.load(FLOAT).tensors(X)[name]
    ours = INT8.layers[2].outputs[0].dequantize(runtime.load(INT8).tensors(nk.examples.sample())[name])
    sqnr = 10 * np.log10((theirs**2).sum() / ((ours - theirs) ** 2).sum())
    assert result.layers.cumulative_sqnr[2] == pytest.approx(sqnr, abs=0.01)


def test_separately_converted_files_pair_by_structure_whatever_the_names():
    floats, quantized = (nk.load(model_path(name)) for name in ("resnet8_f32", "resnet8_int8"))
    names = [tensor.name for tensor in floats.activations]
    misleading = dict(zip((tensor.name for tensor in quantized.activations), names[3:] + names[:3], strict=True))
    pairing = Alignment(floats, renamed(quantized, misleading)).pairing
    assert [pairing[name].tensor.name for name in misleading.values()] == names

    x = nk.image_input(model_path("resnet8_f32").parents[1] / "inputs/photos/cat.bmp", floats, "0..255")
    layers = nk.compare(floats, x, renamed(quantized, misleading)).layers
    assert layers.sqnr.min() > 20


def test_an_onnx_model_pairs_with_its_qdq_form():
    floats, quantized = (nk.load(model_path(name)) for name in ("mnist_f32.onnx", "mnist_qdq.onnx"))
    layers = nk.compare(floats, 255 * X.reshape(floats.input_tensors[0].shape), quantized).layers
    assert layers.cumulative.notna().all()
    assert layers.sqnr.min() > 20


@pytest.mark.parametrize("form", ["fused", "in the range", "separate"])
def test_an_activations_clipping_is_not_noise(form):
    rng, builder = np.random.default_rng(0), nk.Builder()
    sums = builder.conv2d(builder.input("x", (1, 8, 8, 4)), rng.normal(size=(8, 3, 3, 4)).astype(np.float32))
    floats = builder.build(builder.apply(ops.Activation(function="relu"), sums))
    x = nk.random_inputs(floats)
    quantized = nk.quantize(floats, [x])
    (conv,) = quantized.layers
    if form != "fused":
        conv = replace(conv, attributes=replace(conv.attributes, activation=None))
    layers = [conv]
    if form == "separate":
        clipped = replace(conv.outputs[0], name="clipped")
        layers = [
            replace(conv, outputs=[clipped]),
            nk.Layer("relu", ops.Activation(function="relu"), [clipped], conv.outputs),
        ]
    assert nk.compare(floats, x, replace(quantized, layers=layers)).layers.sqnr.min() > 35


def test_clipping_to_the_unit_interval_is_not_noise_either():
    rng, builder = np.random.default_rng(0), nk.Builder()
    sums = builder.conv2d(builder.input("x", (1, 8, 8, 4)), rng.normal(size=(8, 3, 3, 4)).astype(np.float32) / 6)
    floats = builder.build(builder.reshape(builder.apply(ops.Activation(function="relu_0_to_1"), sums), (1, -1)))
    x = nk.random_inputs(floats)
    conv = nk.quantize(nk.Network(floats.layers[:1], floats.input_tensors, [sums]), [x]).layers[0]
    unit = replace(conv.outputs[0], quantization=nk.Quantization(1 / 255, -128))
    flat = replace(floats.layers[-1], inputs=[unit], outputs=[replace(unit, name="flat", shape=(1, 512))])
    folded = nk.Network([replace(conv, outputs=[unit]), flat], conv.variable_inputs, flat.outputs)
    assert nk.compare(floats, x, folded).layers.sqnr.min() > 35


def test_a_range_that_is_too_narrow_is_a_fault_called_clipping():
    dim = nk.quantize(FLOAT, [X / 8])
    layers = nk.compare(FLOAT, X / 8, dim).layers
    assert "fault" not in set(layers.verdict)
    bright = nk.compare(FLOAT, np.full_like(X, 1 / 8), dim).layers
    assert set(bright.cause[bright.verdict == "fault"]) == {"clipping"}


def test_an_input_beyond_its_range_is_called_clipping_too():
    first = nk.compare(FLOAT, 2 * X - 1, INT8).layers.iloc[0]
    assert (first.verdict, first.cause) == ("fault", "clipping")
    assert "holds 0 to 1, but this one needs -1 to" in first.explanation


def test_a_backends_fault_does_not_hide_in_quantization_noise():
    three_up = editing(lambda y: np.minimum(y, 124) + 3)
    with nk.dynamic_backends(Acme=backend_with({"conv_2": three_up})):
        layers = nk.compare(FLOAT, X, (INT8, "Acme")).layers
    assert layers[layers.verdict == "fault"].set_index("layer").cause.to_dict() == {"conv_2": "zero-point offset"}


def test_a_pass_that_changes_a_layer_is_blamed_on_that_layer():
    def prune(network):
        layer = network.layer("conv_2")
        x, weights, bias = layer.inputs
        pruned = replace(weights, value=np.where(abs(weights.value) < 40, 0, weights.value).astype(np.int8))
        changed = replace(layer, inputs=(x, pruned, bias))
        return replace(network, layers=[changed if other is layer else other for other in network.layers])

    layers = nk.compare(INT8, nk.examples.sample(), nk.Config("CpuRef", passes=[prune])).layers
    assert layers[layers.verdict != "exact"].set_index("layer").cause.to_dict() == {"conv_2": "changed layer"}


def test_passes_that_change_the_precision():
    candidates = {
        "int8": nk.Config("CpuRef", passes=[lambda network: nk.quantize(network, [X])]),
        "float16": nk.Config("CpuRef", reduce_fp32_to_fp16=True),
    }
    result = nk.compare(FLOAT, X, candidates)
    result.assert_close()
    sqnr = result.layers.groupby("candidate").sqnr.min()
    assert 20 < sqnr["int8"] < sqnr["float16"] < 100
    assert result.plot().axes
    assert result.plot_heatmap().axes


def test_float16_weights_are_another_precision_too():
    def halved(tensor):
        return replace(tensor, value=np.float32(np.float16(tensor.value))) if tensor.is_constant else tensor

    half = replace(FLOAT, layers=[replace(layer, inputs=tuple(map(halved, layer.inputs))) for layer in FLOAT.layers])
    result = nk.compare(FLOAT, X, half)
    assert set(result.layers.cause) == {"quantization noise", ""}
    result.assert_close()


def test_another_model_is_refused():
    with pytest.raises(nk.NnkitError, match="inputs of resnet8_int8 have the shapes"):
        nk.compare(FLOAT, X, nk.load(model_path("resnet8_int8")))
