import numpy as np
import pytest
from oracles import assert_agrees, litert_tensors
from shared_files import model_path

import nnkit as nk
from nnkit import ops
from nnkit.passes.half_precision import reduce_to_float16

NET = nk.examples.network("float32")
IMAGES, LABELS = (values[:100] for values in nk.examples.samples("float32"))


def accuracy(runtime, net):
    model, info = runtime.load(net), net.inputs["image"]
    return np.mean([model.run(info.quantize(image))["probabilities"].argmax() for image in IMAGES] == LABELS)


def assert_litert_agrees(runtime, net):
    inputs = nk.random_inputs(net)
    expected = litert_tensors(net, inputs)
    for name, actual in runtime.load(net).run(inputs).items():
        assert_agrees(actual, expected[name], name, steps=int(any(t.dtype.kind == "f" for t in net.activations)))


def test_a_quantized_network_keeps_its_accuracy_and_runs_in_litert(runtime):
    quantized = nk.quantize(NET, IMAGES)
    assert {tensor.dtype for tensor in quantized.activations} == {np.dtype(np.int8)}
    assert accuracy(runtime, quantized) >= accuracy(runtime, NET) - 0.01
    assert_litert_agrees(runtime, quantized)


def test_named_layers_stay_in_float(runtime):
    mixed = nk.quantize(NET, IMAGES, keep_float=["conv_3", "probabilities"])
    assert [mixed.layer(name).outputs[0].dtype for name in ("conv_2", "conv_3")] == [np.int8, np.float32]
    assert mixed.outputs["probabilities"].dtype == np.float32
    assert accuracy(runtime, mixed) >= 0.96
    with pytest.raises(nk.NnkitError, match="Did you mean 'conv_3'"):
        nk.quantize(NET, IMAGES, keep_float=["conv3"])


def test_a_concatenation_shares_its_scale_and_an_operator_without_an_integer_form_stays_float(runtime):
    b, rng = nk.Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 4, 4, 2))
    branches = [b.conv2d(x, rng.normal(size=(3, 1, 1, 2)) * gain) for gain in (1, 5)]
    net = b.build(b.apply(ops.ElementwiseUnary(function="sin"), b.apply(ops.Concat(axis=3), *branches)))
    quantized = nk.quantize(net, (nk.random_inputs(net, seed) for seed in range(5)))
    assert [layer.op for layer in quantized.layers[2:]] == ["Concat", "Dequantize", "ElementwiseUnary"]


@pytest.mark.parametrize(("samples", "cause"), [([], "at least one"), (IMAGES * np.nan, "NaN")])
def test_bad_samples_are_refused(samples, cause):
    with pytest.raises(nk.NnkitError, match=cause):
        nk.quantize(NET, samples)


@pytest.mark.parametrize("name", ["resnet8_f32", "autoenc_f32"])
def test_published_float_models_quantize_and_run_in_litert(runtime, name):
    net = nk.load(model_path(name))
    assert_litert_agrees(runtime, nk.quantize(net, [nk.random_inputs(net)]))


def test_float16_halves_the_inside_and_keeps_the_ends(runtime):
    halved = reduce_to_float16(NET)
    assert (halved.inputs, halved.outputs) == (NET.inputs, NET.outputs)
    assert {halved.layer(layer.name).outputs[0].dtype for layer in NET.layers} == {np.dtype(np.float16)}
    actual, expected = (runtime.load(net).run(IMAGES[0])["probabilities"] for net in (halved, NET))
    assert 0 < np.abs(actual - expected).max() < 1e-2


def test_a_padding_value_outside_the_datas_range_survives_quantizing(runtime):
    builder = nk.Builder()
    squashed = builder.apply(nk.ops.Activation(function="sigmoid"), builder.input("x", (1, 3)))
    network = builder.build(builder.apply(nk.ops.Pad(padding=((0, 0), (1, 0)), value=-1), squashed, name="y"))
    quantized = nk.quantize(network, [nk.random_inputs(network)])
    padded = quantized.outputs["y"].dequantize(runtime.load(quantized).run(nk.random_inputs(quantized))["y"])
    assert padded[0, 0] == pytest.approx(-1, abs=quantized.outputs["y"].scale)
