"""A user's passes and callbacks."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import nnkit as nk
from nnkit import BackendOptions, Config

NET, IMAGE = nk.examples.network(), nk.examples.sample()


def without_last_layer(network):
    return replace(network, layers=network.layers[:-1], output_tensors=network.layers[-2].outputs)


def silence_conv_2(layer, outputs):
    return np.full_like(outputs[0], layer.outputs[0].zero_point) if layer.name == "conv_2" else None


def silence_conv_2_in_place(layer, outputs):
    if layer.name == "conv_2":
        outputs[0][...] = layer.outputs[0].zero_point


def test_passes_run_in_order_before_placement(runtime):
    model = runtime.load(NET, Config("CpuRef", passes=[without_last_layer] * 2))
    name = NET.layers[-3].outputs[0].name
    assert list(model.placement.layer) == [layer.name for layer in NET.layers[:-2]]
    np.testing.assert_equal(model.run(IMAGE), {name: runtime.load(NET).tensors(IMAGE)[name]})


def test_a_pass_must_return_a_network(runtime):
    with pytest.raises(nk.NnkitError, match="pass id must return a Network"):
        runtime.load(NET, Config("CpuRef", passes=id))


@pytest.mark.parametrize("backend", ["CpuRef", "LiteRT"])
def test_the_callback_sees_every_layer_even_where_they_would_be_fused(runtime, backend):
    seen = []
    options = BackendOptions("LiteRT", Kernels="Reference")
    model = runtime.load(NET, Config(backend, options, after_layer=lambda *heard: seen.append(heard)))
    model.run(IMAGE)
    expected = runtime.load(NET).tensors(IMAGE)
    assert tuple(layer for layer, _ in seen) == NET.layers
    for layer, (output,) in seen:
        np.testing.assert_array_equal(output, expected[layer.outputs[0].name])


@pytest.mark.parametrize("callback", [silence_conv_2, silence_conv_2_in_place])
def test_later_layers_get_what_the_callback_put_there(runtime, callback):
    model = runtime.load(NET, Config("CpuRef", after_layer=callback))
    (silenced,), reader = NET.layer("conv_2").outputs, NET.consumers[NET.layer("conv_2").outputs[0].name][0]
    tensors, (output,) = model.tensors(IMAGE), NET.outputs
    assert (tensors[silenced.name] == silenced.zero_point).all()
    (expected,) = reader.reference(*(tensors[tensor.name] for tensor in reader.variable_inputs))
    np.testing.assert_array_equal(tensors[reader.outputs[0].name], expected)
    assert model.run(IMAGE)[output].tolist() == tensors[output].tolist()
    assert tensors[output].tolist() != runtime.load(NET).run(IMAGE)[output].tolist()


def test_a_callbacks_mistakes_are_its_own(runtime):
    with pytest.raises(nk.NnkitError, match=r"after_layer returned \(float64.* for layer 'conv_1'.*\(int8"):
        runtime.load(NET, Config("CpuRef", after_layer=lambda layer, outputs: outputs[0] / 2)).run(IMAGE)
    with pytest.raises(ZeroDivisionError):
        runtime.load(NET, Config("CpuRef", after_layer=lambda *_: 1 / 0)).run(IMAGE)


def test_float16_inside_and_float32_outside(runtime):
    net, image = nk.examples.network("float32"), nk.examples.sample("float32")
    model = runtime.load(net, Config("CpuRef", reduce_fp32_to_fp16=True))
    (half,), (full,) = model.run(image).values(), runtime.load(net).run(image).values()
    assert (model.network.layer("conv_2").outputs[0].dtype, half.dtype) == (np.float16, np.float32)
    assert 0 < np.abs(half - full).max() < 0.01


def test_a_config_survives_repr_pickle_and_replace():
    config = Config("A", BackendOptions("A", B=1), {"c": "D"}, passes=without_last_layer, after_layer=silence_conv_2)
    assert eval(repr(config)) == pickle.loads(pickle.dumps(config)) == config.replace() == config
    changed = config.replace(pin={}, reduce_fp32_to_fp16=True)
    assert (changed.pin, changed.passes, changed.reduce_fp32_to_fp16) == ({}, (without_last_layer,), True)
    with pytest.raises(AttributeError):
        config.passes = ()
