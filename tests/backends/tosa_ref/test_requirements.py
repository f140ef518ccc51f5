"""The specification's REQUIRE conditions. A graph that breaks one is valid, but its result is unpredictable."""

from dataclasses import replace

import numpy as np
import pytest
from small_layers import apply_to, on_quantized, steps_apart, variable, weighted

import nnkit as nk
from nnkit import ops

INT32 = np.iinfo(np.int32)


def on_both(runtime, net, inputs):
    return [runtime.load(net, backend).run(inputs)["y"] for backend in ("TosaRef", "CpuRef")]


def refusal(runtime, net):
    placement = runtime.load(net, ["TosaRef", "CpuRef"]).placement
    assert placement.backend[0] == "CpuRef"
    return placement.reason[0]


@pytest.mark.parametrize("zero_point", [0, -1, 1, 5000])
def test_16_bit_addition_takes_the_ends_of_its_range(runtime, zero_point):
    net = on_quantized(ops.Addition(), (2, 1), (2,), dtype="int16", zero_point=zero_point, output=(0.2, 0))
    ends = np.array([-32768, 32767], np.int16)
    assert steps_apart(*on_both(runtime, net, {"x0": ends[:, None], "x1": ends})) <= bool(zero_point)


def test_a_computed_bias_may_have_any_size(runtime):
    builder = nk.Builder()
    x, bias = variable(builder, "x", (1, 1), scale=1), builder.input("bias", (2,), np.int32)
    weights = builder.constant(np.ones((2, 1), np.int8), nk.Quantization(1))
    net = builder.build(builder.apply(ops.FullyConnected(), x, weights, bias, name="y"))
    inputs = {"x": np.ones((1, 1), np.int8), "bias": np.array([2**30, -(2**30)], np.int32)}
    assert [y.tolist() for y in on_both(runtime, net, inputs)] == [[[127, -128]]] * 2


@pytest.mark.parametrize(
    "operator",
    [ops.Division(), *(ops.ElementwiseBinary(function=name) for name in ("floor_div", "floor_mod", "truncate_mod"))],
)
@pytest.mark.parametrize("given_as", [np.array, lambda array: nk.Tensor.constant("divisors", array)])
def test_the_lowest_integer_divides_by_minus_one(runtime, operator, given_as):
    divisors = given_as(np.array([-1, 1, 3], np.int32))
    np.testing.assert_array_equal(*on_both(runtime, *apply_to(operator, np.full(3, INT32.min, np.int32), divisors)))


@pytest.mark.parametrize(("dtype", "side"), [("int16", 256), ("uint8", 2901), ("int8", 4096)])
def test_an_average_is_refused_just_where_its_sum_could_overflow(runtime, dtype, side):
    def average(side):
        return on_quantized(ops.Pooling2d(kind="average", kernel=(side, side)), (1, side, side, 1), dtype=dtype)

    assert runtime.load(average(side), "TosaRef").tosa_operators.operators[0] == ["AVG_POOL2D"]
    assert "could overflow" in refusal(runtime, average(side + 1))


def test_sums_that_overflow_before_their_zero_points_are_corrected_are_refused(runtime):
    net = weighted(ops.FullyConnected(), (1, 70_000), (2, 70_000), per_channel=True, weight_zero_point=[-128, 127])
    (layer,) = net.layers
    x, weights, bias = layer.inputs
    zeros = replace(weights, value=np.repeat(np.array([[-128], [127]], np.int8), 70_000, axis=1))
    assert "could overflow" in refusal(
        runtime, nk.Network([replace(layer, inputs=(x, zeros, bias))], [x], layer.outputs)
    )


def test_rescale_gets_no_negative_multiplier(runtime):
    net = on_quantized(ops.Softmax(beta=-1.0), (1, 4), dtype="int16", output=(2**-15, 0))
    assert "negative" in refusal(runtime, net)


@pytest.mark.parametrize(
    ("operator", "indices", "updates"),
    [
        (ops.Gather(axis=1), [4], ()),
        (ops.GatherNd(), [[0, 4]], ()),
        (ops.ScatterUpdate(), [[3, 0]], (np.zeros(1, np.float32),)),
    ],
)
def test_a_constant_index_out_of_range_never_reaches_a_file(runtime, operator, indices, updates):
    net, _ = apply_to(operator, np.zeros((3, 4), np.float32), nk.Tensor.constant("indices", indices), *updates)
    assert "index is out of range" in refusal(runtime, net)


def integer_lstm(dtype, bias):
    gates, scale = ("forget", "cell", "output"), nk.Quantization(2**-7)
    builder = nk.Builder()
    values = {"input_to_{}": np.ones((1, 1), dtype), "recurrent_to_{}": np.ones((1, 1), dtype)}
    values["{}_bias"] = np.array([bias], np.int32)
    parameters = {name.format(gate): builder.constant(value, scale) for name, value in values.items() for gate in gates}
    lstm = ops.UnidirectionalSequenceLstm(parameters=tuple(parameters), intermediates=(*[None] * 4, scale))
    states = builder.input("hidden", (1, 1), dtype, scale), variable(builder, "cell", (1, 1), "int16", 2**-11)
    x = builder.input("x", (1, 1, 1), dtype, scale)
    return builder.build(*builder.apply(lstm, x, *states, *parameters.values()))


@pytest.mark.parametrize(("dtype", "bias", "reason"), [("int8", INT32.max, "could overflow"), ("uint8", 0, "int8")])
def test_an_integer_lstm_is_refused_if_tosa_would_compute_something_else(runtime, dtype, bias, reason):
    assert reason in refusal(runtime, integer_lstm(dtype, bias))


def test_a_convolution_that_sees_only_padding_says_so(runtime):
    net = weighted(ops.Convolution2d(stride=(9, 1), padding=((3, 0), (0, 0))), (1, 2, 2, 1), (1, 1, 1, 1))
    assert "only padding" in refusal(runtime, net)
