"""Where an operator takes a faster way on large tensors, it gives just what the plain formula does."""

import math
import pickle

import numpy as np
import pytest

import nnkit as nk
from nnkit import ops
from nnkit.ops import convolution
from nnkit.ops.accumulators import stored_sums
from nnkit.ops.activation import FUNCTIONS
from nnkit.ops.fixed_point import rescale, shift_right_half_away
from nnkit.ops.functions import erfc
from nnkit.ops.fused import REAL_BOUNDS, finish
from nnkit.runtime.guards import restore

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


def layer_of(operator, x, *constants, quantization=None):
    builder = nk.Builder()
    data = builder.input("x", x.shape, x.dtype, quantization)
    return builder.build(builder.apply(operator, data, *constants)).layers[0]


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(a.view(f"u{a.itemsize}") for a in (actual, expected)))


@pytest.mark.parametrize("rounding", ["double", "single", "float64"])
@pytest.mark.parametrize("activation", REAL_BOUNDS)
@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_sums_are_stored_as_integers_would_store_them(dtype, activation, rounding):
    rng, limits, channels = np.random.default_rng(0), np.iinfo(dtype), 48
    for trial in range(24):
        zero_point = (limits.min, limits.max, rng.integers(limits.min, limits.max))[trial % 3]
        shape = [(1, 40, 37, channels), (900, channels)][trial // 12]
        output = nk.TensorInfo(shape, dtype, nk.Quantization(0.03, zero_point))
        scales = rng.choice([1, 0.75, rng.uniform(0.5, 1)], channels) * 2.0 ** rng.integers(-36, 4, channels)
        scale = scales if trial % 2 else np.float64(scales[0] ** 0.4)
        bias = (rng.uniform(-1, 1, channels) * 2.0 ** rng.integers(0, 32, channels)).astype(np.int32)
        # On and around the ties of the last rounding, and of the first one.
        ties = (rng.integers(-300, 300, shape) + 0.5) / scale + rng.integers(-2, 3, shape)
        sums = np.rint(ties - bias).clip(-(2**24), 2**24).astype(np.float32)
        expected = finish(rescale(sums.astype(np.int64) + bias, scale, rounding), activation, output)
        assert_same_bits(stored_sums(sums, bias, scale, rounding, activation, output), expected)


def test_what_floats_would_round_is_left_to_integers():
    shift, totals = 48, np.arange(14_000_000, 2**24)
    tipping = (201 << shift - 1) - 2**30  # the least product that rounds to 101
    totals = totals[(tipping - 1) % totals < 2]  # each has a multiple that float64 cannot tell from it
    scale = np.array([*np.ldexp((tipping - 1) // totals, -shift), 1, 1])
    bias = np.array([0] * len(totals) + [2**24 + 1, -(2**24) - 1], np.int32)
    sums = np.tile(np.array([*totals, -(2**24), 2**24], np.float32), (2000, 1))
    stored = stored_sums(sums, bias, scale, "double", None, nk.TensorInfo(sums.shape, INT8, nk.Quantization(1.0)))
    assert stored[0].tolist() == [100] * len(totals) + [1, -1]


def test_ties_go_away_from_zero_whichever_shifts_are_zero():
    values = np.arange(-40, 41)[:, None]
    for shift in (0, 3, np.array([0, 1, 4]), np.array([1, 2])):
        expected = np.sign(values) * np.floor(np.abs(values) / 2**shift + 0.5)
        np.testing.assert_array_equal(shift_right_half_away(values, shift), expected)


@pytest.mark.parametrize("least", [-127, 0, 120])
@pytest.mark.parametrize("depth", [256, 300, 700, 5000])
def test_deep_sums_are_exact(depth, least):
    rng = np.random.default_rng(depth)
    x, w = rng.integers(least, 128, (8, depth), np.int8), rng.integers(least, 128, (16, depth), np.int8)
    weights = nk.Tensor.constant("w", w, nk.Quantization(0.1, -128))
    layer = layer_of(ops.FullyConnected(), x, weights, quantization=nk.Quantization(0.1, -128))
    sums = layer.attributes.integer_sums(layer.operands, x, w, None)
    np.testing.assert_array_equal(sums, (x.astype(np.int64) + 128) @ (w.astype(np.int64) + 128).T)


@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 3)])
@pytest.mark.parametrize("channels", [1, 24])
def test_a_depthwise_convolution_adds_its_taps_in_order(stride, channels):
    """The products are exact, so it makes no difference whether the processor fuses them with the sums."""
    rng, buffer_size = np.random.default_rng(0), np.getbufsize()
    x, w = (rng.normal(size=(*shape, channels)).astype("f2").astype("f4") for shape in ((2, 90, 70), (1, 3, 2)))
    conv = ops.DepthwiseConvolution2d(stride=stride, dilation=(2, 1), padding=((1, 2), (0, 1)))
    expected = sum(view * w[0, *position] for position, view in conv.window(w.shape).taps(x))
    assert_same_bits(layer_of(conv, x, w).reference(x)[0], expected)
    assert np.getbufsize() == buffer_size


@pytest.mark.parametrize("kind", [ops.Convolution2d, ops.Convolution3d])
def test_patches_hold_what_the_taps_meet(kind, monkeypatch):
    rng, axes = np.random.default_rng(0), len(kind().stride)
    conv = kind(stride=(2, 1, 3)[:axes], dilation=(1, 3, 2)[:axes], padding=((1, 0), (2, 3), (0, 1))[:axes], groups=2)
    x, w = rng.integers(-9, 9, (2, *(9, 8, 7)[:axes], 4)), rng.integers(-9, 9, (6, *(3, 2, 2)[:axes], 2))
    at_once = conv.accumulate(x, w)
    monkeypatch.setattr(convolution, "MOST_PATCH_VALUES", 1)
    np.testing.assert_array_equal(at_once, conv.accumulate(x, w))


@pytest.mark.parametrize("dilation", [(1, 1), (2, 3)])
def test_maxima_by_axis_are_those_of_the_whole_window(dilation):
    values = np.array([0.0, -0.0, -0.0, -1, -2, -np.inf, 3, np.nan], np.float32)
    x = np.random.default_rng(0).choice(values, (2, 19, 23, 37), p=[0.1, 0.1, 0.1, 0.3, 0.3, 0.07, 0.02, 0.01])
    pool = ops.Pooling2d(kind="max", kernel=(3, 4), stride=(2, 1), padding=((1, 2), (3, 0)), dilation=dilation)
    assert_same_bits(layer_of(pool, x).reference(x)[0], pool.real(x))


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_activation_of_many_bytes_is_that_of_few(function, dtype):
    x = np.random.default_rng(0).integers(0, 256, (12, 500), np.uint8).view(dtype)[:, ::2]
    layer = layer_of(ops.Activation(function=function, beta=2), x, quantization=nk.Quantization(0.05, 100))
    assert_same_bits(layer.reference(x)[0], np.stack([layer.reference(row)[0] for row in x]))


def test_erfc_is_pythons_to_the_last_bit():
    rng = np.random.default_rng(0)
    odd = [0, -0.0, 4, -4, 4.0001, 9, 30, -30, 1e-40, np.inf, -np.inf, np.nan]
    x = np.concatenate([rng.uniform(-5, 5, 300_000), rng.normal(0, 1e-3, 10_000), odd]).astype(np.float32)
    assert_same_bits(erfc(x), np.array([math.erfc(value) for value in x.tolist()], np.float32))


def test_a_run_keeps_nothing_of_a_layers_weights():
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (1, 32, 32, 8), np.int8), rng.integers(-9, 9, (8, 3, 3, 8), np.int8)
    weights = nk.Tensor.constant("w", w.copy(), nk.Quantization(0.01))
    layer = layer_of(ops.Convolution2d(), x, weights, quantization=nk.Quantization(0.1))
    size = len(pickle.dumps((layer.attributes, layer.inputs, layer.outputs)))
    (right,) = layer.reference(x)
    assert len(pickle.dumps((layer.attributes, layer.inputs, layer.outputs))) == size
    restore(weights.value, -w)
    assert not np.array_equal(layer.reference(x)[0], right)
    restore(weights.value, w)
    assert_same_bits(layer.reference(x)[0], right)


@pytest.mark.parametrize("channels", [1, 2, 9])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_rows_of_patches_are_the_windows_taps(monkeypatch, channels, stride, dilation):
    monkeypatch.setattr(convolution, "BAND_VALUES", 500)
    rng, geometry = np.random.default_rng(0), {"stride": (stride,) * 2, "dilation": (dilation,) * 2}
    x, weights = (rng.integers(-9, 9, (*shape, channels)).astype("f4") for shape in ((2, 13, 11), (1, 3, 2)))
    depthwise, whole = (
        op(padding=((1, 0), (2, 1)), **geometry) for op in (ops.DepthwiseConvolution2d, ops.Convolution2d)
    )
    expected = sum(view * weights[0, *at] for at, view in whole.window(weights.shape).taps(x))
    np.testing.assert_array_equal(depthwise.accumulate(x, weights), expected)
    np.testing.assert_array_equal(whole.accumulate(x, weights), expected.sum(-1, keepdims=True))


@pytest.mark.parametrize("kind", [ops.Addition, ops.Multiplication, ops.Division])
def test_arithmetic_on_many_bytes_is_that_on_few(kind):
    builder, (a, b) = nk.Builder(), np.random.default_rng(0).integers(-128, 128, (2, 70, 1000), np.int8)
    sides = (builder.input(name, a.shape, INT8, nk.Quantization(scale, 3)) for name, scale in (("a", 0.1), ("b", 0.03)))
    (layer,) = builder.build(builder.apply(kind(), *sides)).layers
    assert_same_bits(layer.reference(a, b)[0], np.stack([layer.reference(*rows)[0] for rows in zip(a, b, strict=True)]))
