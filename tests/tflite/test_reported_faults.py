"""Small inputs behind faults that users of other runtimes reported, on every backend that takes the layer."""

import numpy as np
import pytest
from oracles import LiteRT, assert_all_agree, noise
from tflite_files import File

import nnkit as nk
from nnkit import Quantization, ops
from nnkit.ops.fixed_point import round_once, round_twice

RNG = np.random.default_rng(0)


@pytest.fixture(
    params=["CpuRef", *(pytest.param(name, marks=pytest.mark.slow) for name in ("GpuAcc", "TosaRef", "EthosnRef"))]
)
def check(request, runtime):
    """Runs a network, compares it with LiteRT, and returns its first output."""

    def run(network, inputs=None):
        inputs = inputs or noise(network)
        outputs = runtime.load(network, list(dict.fromkeys([request.param, "CpuRef"]))).run(inputs)
        # The Ethos-N rounds once, with a 16-bit multiplier.
        assert_all_agree(outputs, LiteRT(network).run(inputs), steps=int(request.param == "EthosnRef"))
        return next(iter(outputs.values()))

    run.is_exact = request.param != "EthosnRef"
    return run


def start(shape, scale=0.05, zero_point=11):
    builder = nk.Builder()
    return builder, builder.input("x", shape, np.int8, Quantization(scale, zero_point))


def weights(builder, *shape):
    return builder.constant(RNG.integers(-127, 128, shape).astype(np.int8), quantization=Quantization(0.01))


def test_a_convolution_rounds_twice(check):
    accumulator, multiplier = np.array([7984]), 1583594044
    assert (round_twice(accumulator, multiplier, 40), round_once(accumulator, multiplier, 40)) == (12, 11)
    builder, x = start((1, 1, 1, 1), multiplier / 2**40, 0)
    one = builder.constant(np.ones((1, 1, 1, 1), np.int8), quantization=Quantization(1.0))
    y = builder.conv2d(x, one, builder.constant(accumulator.astype(np.int32)), quantization=Quantization(1.0))
    assert check(builder.build(y), {"x": np.zeros(x.shape, np.int8)}).item() == 12 or not check.is_exact


def test_a_mean_is_exact_before_an_inverse_root_amplifies_it(check):
    builder, x = start((400, 5), 0.004, -128)
    mean = builder.mean(x, [1], quantization=Quantization(0.0037, -128))
    y = builder.apply(ops.ElementwiseUnary(function="rsqrt"), mean, quantization=Quantization(0.07, -128))
    check(builder.build(y), {"x": RNG.integers(-128, -116, x.shape).astype(np.int8)})


@pytest.mark.parametrize("size", [(8, 7), (7, 8)])
def test_uneven_same_padding_holds_the_zero_point(check, size):
    builder, x = start((1, *size, 4))
    check(builder.build(builder.conv2d(x, weights(builder, 5, 3, 3, 4), stride=2, quantization=Quantization(0.3, -5))))


def test_a_depthwise_convolution_applies_its_activation(check):
    builder, x = start((1, 6, 6, 8))
    y = builder.depthwise_conv2d(x, weights(builder, 1, 3, 3, 8), activation="relu6", quantization=Quantization(0.1))
    result = check(builder.build(y))
    assert (result.min(), result.max()) == (0, 60)


def test_relu_clamps_at_the_zero_point(check):
    builder, x = start((1, 6, 6, 8))
    assert check(builder.build(builder.add(x, x, activation="relu", quantization=Quantization(0.1, -20)))).min() == -20


@pytest.mark.parametrize("stride", [1, 2])
def test_channels_need_not_fill_a_vector(check, stride):
    builder, x = start((1, 6, 9, 3))
    y = builder.conv2d(x, weights(builder, 45, 3, 3, 3), stride=stride, quantization=Quantization(0.3, 4))
    check(builder.build(y))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_gather_takes_any_axis(check, axis):
    builder, x = start((3, 4, 5, 6))
    network = builder.build(builder.apply(ops.Gather(axis=axis), x, builder.constant(np.int32([2, 0]))))
    np.testing.assert_array_equal(check(network), noise(network)["x"].take([2, 0], axis))


def test_several_outputs_come_back_by_name(check):
    builder, x = start((1, 2, 2, 8))
    network = builder.build(*builder.apply(ops.Splitter(axis=3, sizes=(1, 2, 3, 2)), x, name="part"))
    assert list(network.outputs) == ["part", "part:1", "part:2", "part:3"]
    check(network)


@pytest.mark.slow
def test_float16_weights_are_constant_and_stay_on_the_device(runtime):
    file = File()
    kernel = file.add("DEQUANTIZE", RNG.normal(size=(4, 3, 3, 2)).astype(np.float16))
    file.add("CONV_2D", file.input((1, 5, 5, 2)), kernel, np.zeros(4, np.float32), strideH=1, strideW=1)
    model = runtime.load(nk.load(file.content()), ["GpuAcc", "CpuRef"])
    assert model.placement[["op", "backend"]].values.tolist() == [["Convolution2d", "GpuAcc"]]
    assert_all_agree(model.run(noise(model.network)), LiteRT(file.content()).run(noise(model.network)))
