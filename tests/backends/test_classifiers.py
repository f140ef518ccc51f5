"""Real classifiers on every built-in backend, against LiteRT's reference kernels."""

import numpy as np
import pytest
from oracles import assert_agrees, litert_tensors
from shared_files import model_path, photo_for

import nnkit as nk
from nnkit.data.arrays import random_inputs

SMALL = ["resnet8_f32", "resnet8_int8", "vww_int8", "dscnn_int8"]
MOBILENETS = ["mobilenet_v2_224_int8", "mobilenet_v2_224_uint8", "mobilenet_v1_025_224_f32"]


@pytest.mark.parametrize("backend", ["CpuRef", "TosaRef", pytest.param("GpuAcc", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SMALL + MOBILENETS)
def test_every_tensor_agrees_with_litert(runtime, name, backend):
    net = nk.load(model_path(name))
    inputs = {key: photo_for(info) for key, info in net.inputs.items()} if name in MOBILENETS else random_inputs(net)
    expected = litert_tensors(model_path(name), inputs)
    with runtime.load(net, backend) as model:
        for tensor, actual in [*model.tensors(inputs).items(), *model.run(inputs).items()]:
            assert_agrees(actual, expected[tensor], tensor)


@pytest.mark.parametrize("name", MOBILENETS[:2])
def test_ethosn_runs_every_convolution_and_names_the_photo(runtime, name):
    net = nk.load(model_path(name))
    inputs = {key: photo_for(info) for key, info in net.inputs.items()}
    model = runtime.load(net, ["EthosnRef", "CpuRef"])
    placement = model.placement
    assert set(placement[placement.op.str.contains("Convolution")].backend) == {"EthosnRef"}
    ((output, scores),) = model.run(inputs).items()
    assert scores.argmax() == litert_tensors(model_path(name), inputs)[output].argmax() == 653  # military uniform


@pytest.mark.parametrize("backend", ["CpuRef", "GpuAcc", "EthosnRef", "TosaRef"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_example_reads_held_out_digits(runtime, dtype, backend):
    model = runtime.load(nk.examples.network(dtype), [backend, "CpuRef"])
    images, labels = (values[:100] for values in nk.examples.samples(dtype))
    assert np.mean([model.run(image)["probabilities"].argmax() for image in images] == labels) >= 0.96


@pytest.mark.parametrize("backend", ["CpuRef", "GpuAcc", "TosaRef"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_example_agrees_with_litert(runtime, dtype, backend):
    net, image = nk.examples.network(dtype), nk.examples.sample(dtype)
    expected = litert_tensors(net, {"image": image})
    for tensor, actual in runtime.load(net, backend).tensors(image).items():
        assert_agrees(actual, expected[tensor], tensor)
