"""Convolutions, dense layers, matrix products and pooling."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import PROPAGATE_NAN, Member, Value, apply, binary, constant, zero_point_input
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, reduce
from nnkit.backends.tosa_ref.sequences.fixed_point import (
    INT32_REACH,
    Scale,
    activate,
    narrow,
    reach_of,
    sum_reach,
    widen,
)
from nnkit.backends.tosa_ref.sequences.movement import concat, crop, pad_axis, part, split, take, with_size
from nnkit.backends.tosa_ref.sequences.products import (
    accumulator_of,
    batched_product,
    check_sums,
    hybrid_product,
    matmul,
    quantize_on_the_fly,
    transposed,
)
from nnkit.backends.tosa_ref.sequences.storage import from_real, on_reals
from nnkit.backends.tosa_ref.specification import INT48, MAX_KERNEL, MAX_STRIDE, TYPE_NAMES, need, within_level
from nnkit.backends.tosa_ref.tosa_types import offset, tosa_zero_point
from nnkit.ops import Operands
from nnkit.ops.convolution import SlidingSum
from nnkit.ops.pooling import Pooling
from nnkit.ops.weighted import WeightedSum, centred, dequantized, has_blocks
from nnkit.ops.windows import NO_PADDING, Window
from nnkit.tensor import Shape

CONVOLUTIONS = (ops.Convolution2d, ops.Convolution3d, ops.DepthwiseConvolution2d, ops.TransposeConvolution2d)


def check_window(window: Window) -> None:
    spans = (taps * gap for taps, gap in zip(window.kernel, window.dilation, strict=True))
    within_level("a kernel side, times its dilation,", max(spans), MAX_KERNEL)
    within_level("a stride", max(window.stride), MAX_STRIDE)
    within_level("padding", max(map(max, window.padding)), MAX_KERNEL)


def fit(x: Value, window: Window) -> tuple[Value, list[int]]:
    """TOSA wants the last window to end at the padded edge: trims the trailing padding, and then the input."""
    sizes, padding = [], []
    for axis, (before, after) in enumerate(window.padding):
        size = x.shape[axis + 1]
        unused = (size + before + after - window.extent[axis]) % window.stride[axis]
        sizes.append(size - max(unused - after, 0))
        padding += [before, max(after - unused, 0)]
    need(min(sizes) > 0, "its windows hold only padding")
    return crop(x, (0,) * x.rank, (x.shape[0], *sizes, x.shape[-1])), padding


@dataclass(frozen=True)
class Sweep:
    """One of TOSA's convolutions, with the spatial sizes that its output should have."""

    operator: str
    window: Window
    sizes: Shape

    def apply(self, x: Value, weights: Value, bias: Value, zero_points: tuple[int, int] = (0, 0)) -> Value:
        """The sums. Pass them, scaled or not, to `trim`."""
        check_window(self.window)
        points = map(zero_point_input, zero_points, (x.dtype, weights.dtype))
        stride, accumulator = list(self.window.stride), Member("DType", TYPE_NAMES[accumulator_of(x).name])
        if self.operator == "TRANSPOSE_CONV2D":
            weights = self._dilated(weights, zero_points[1])
            sizes, margins = self._margins(x)
            geometry = [margins, stride]
        else:
            (x, padding), sizes = fit(x, self.window), self.sizes
            geometry = [padding, stride, list(self.window.dilation)]
        shape, attributes = (x.shape[0], *sizes, bias.size), (*geometry, False, accumulator)
        return apply(self.operator, [x, weights, bias, *points], shape, accumulator_of(x), *attributes)

    def trim(self, x: Value) -> Value:
        if self.operator != "TRANSPOSE_CONV2D":
            return x
        starts = (
            max(before + 1 - span, 0) for (before, _), span in zip(self.window.padding, self.window.extent, strict=True)
        )
        return crop(x, (0, *starts, 0), (x.shape[0], *self.sizes, x.shape[-1]))

    def _margins(self, x: Value) -> tuple[Shape, list[int]]:
        """The output's sizes and TOSA's `out_pad`, which may cut off less than a kernel. `trim` cuts the rest."""
        sizes, margins = [], []
        for axis, span in enumerate(self.window.extent):
            whole, cut = (x.shape[axis + 1] - 1) * self.window.stride[axis] + span, self.window.padding[axis][0]
            margins += [max(margin, 1 - span) for margin in (-cut, self.sizes[axis] + cut - whole)]
            sizes.append(whole + sum(margins[-2:]))
        within_level("padding", max(margins), MAX_KERNEL)
        return tuple(sizes), margins

    def _dilated(self, weights: Value, zero_point: int) -> Value:
        for axis, (gap, span) in enumerate(zip(self.window.dilation, self.window.extent, strict=True), 1):
            if gap > 1:
                spread = pad_axis(
                    weights.reshape(*with_size(weights.shape, axis, -1, 1)), axis + 1, 0, gap - 1, zero_point
                )
                weights = part(spread.reshape(*with_size(weights.shape, axis, -1)), axis, 0, span)
        return weights


@lowers(*CONVOLUTIONS, per_channel=[1, 2])
def convolution(conv: SlidingSum, operands: Operands, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window, groups, sizes = conv.window(weights.shape), getattr(conv, "groups", 1), operands.output.shape[1:-1]
    if x.rank == 3:  # an image of one row
        x, weights = (value.reshape(value.shape[0], 1, *value.shape[1:]) for value in (x, weights))
        window = Window((1, *window.kernel), (1, *window.stride), ((0, 0), *window.padding), (1, *window.dilation))
        sizes = (1, *sizes)
    need(
        x.rank == 4 or (x.rank == 5 and isinstance(conv, ops.Convolution3d)),
        f"TOSA has no such convolution in {x.rank - 2}-D",
    )
    operator = "TRANSPOSE_CONV2D" if isinstance(conv, ops.TransposeConvolution2d) else f"CONV{x.rank - 2}D"
    if isinstance(conv, ops.DepthwiseConvolution2d):
        operator, weights = "DEPTHWISE_CONV2D", weights.reshape(*window.kernel, x.shape[-1], -1)
    elif operator == "CONV2D" and groups == x.shape[-1] > 1:
        operator, groups = "DEPTHWISE_CONV2D", 1
        weights = transposed(weights.reshape(weights.shape[0], -1)).reshape(*window.kernel, x.shape[-1], -1)
    return _WeightedSum(conv, operands, Sweep(operator, window, sizes), groups).lower(x, weights, bias)


@lowers(ops.FullyConnected, per_channel=[1, 2])
def dense(
    operator: ops.FullyConnected, operands: Operands, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    """A 1x1 convolution. Rows make a batch only where each must be quantized by itself."""
    units, depth = weights.shape
    x = x.reshape(-1, 1, 1, depth) if operator.is_hybrid(operands) else x.reshape(1, -1, 1, depth)
    sweep = Sweep("CONV2D", Window((1, 1), (1, 1), NO_PADDING, (1, 1)), x.shape[1:3])
    return _WeightedSum(operator, operands, sweep).lower(x, weights.reshape(units, 1, 1, depth), bias)


@dataclass(frozen=True)
class _WeightedSum:
    operator: WeightedSum
    operands: Operands
    sweep: Sweep
    groups: int = 1

    def lower(self, x: Value, weights: Value, bias: Value | None) -> Value:
        output, activation = self.operands.output, self.operator.activation
        if self.operands.inputs[0].quantization:
            result = activate(self._of_integers(x, weights, bias), activation, output)
        else:
            result = from_real(self._of_floats(x, weights, bias), output, activation)
        return result.reshape(*output.shape)

    def _of_floats(self, x: Value, weights: Value, bias: Value | None) -> Value:
        info = self.operands.inputs[1]
        x, bias = cast(x, np.float32), bias and cast(bias, np.float32)
        if not self.operator.is_hybrid(self.operands):
            return self._by_group(x, cast(weights, np.float32), bias)
        if has_blocks(info):
            info = dequantized(info)
            weights = constant(np.reshape(np.asarray(info.value), weights.shape))
        need(not np.ptp(info.zero_point), "the channels of dynamic-range weights must share one zero point")
        steps, scale = quantize_on_the_fly(x, range(1, x.rank), asymmetric=self.operator.quantizes_asymmetrically(info))
        sums = self._by_group(steps, cast(weights, np.float32) - tosa_zero_point(info), None) * info.scale * scale
        return sums + bias if bias else sums

    def _of_integers(self, x: Value, weights: Value, bias: Value | None) -> Value:
        need(self.operands.output.quantization, "quantized data needs a quantized output")
        need(weights.dtype == np.int8, f"TOSA's convolutions take 8-bit weights, not {weights.dtype}")
        check_sums(x, self._reach)
        accumulator = accumulator_of(x)
        if bias and bias.dtype != accumulator:
            need(bias.data is not None, "a bias of another type than the sums must be constant")
            bias = cast(bias, accumulator)
        need(not bias or bias.data is not None or accumulator != INT48, "an int64 bias must be constant")
        return self._by_group(x, weights, bias)

    def _by_group(self, x: Value, weights: Value, bias: Value | None) -> Value:
        """Each group is scaled before they are joined, since TOSA can do nothing else with int48."""
        units, results = self.operands.output.shape[-1] // self.groups, []
        bias = bias or constant(np.zeros(units * self.groups), accumulator_of(x))
        for index, group in enumerate(zip(split(x, -1, self.groups), split(weights, 0, self.groups), strict=True)):
            own_bias = part(bias, 0, index * units, units)
            if x.is_float:
                results.append(self.sweep.apply(*group, own_bias))
            else:
                results.append(self._scaled_sums(*group, own_bias, slice(index * units, (index + 1) * units)))
        return self.sweep.trim(concat(results, -1))

    def _scaled_sums(self, x: Value, weights: Value, bias: Value, channels: slice) -> Value:
        (data, info), operands = self.operands.inputs[:2], self.operands
        sums = self.sweep.apply(x, weights, bias, (tosa_zero_point(data), tosa_zero_point(info)))
        if np.ptp(info.zero_point):  # TOSA has one zero point for all weights: correct by the sums of the data
            need(sums.dtype != INT48, "with 16-bit data, the weights' channels must share one zero point")
            ones, zeros = constant(np.ones(weights.shape, np.int8)), constant(np.zeros(bias.shape, np.int32))
            sums -= (
                self.sweep.apply(x, ones, zeros, (tosa_zero_point(data), 0))
                * (info.zero_point - info.zero_point[0])[channels]
            )
        scale = self.operator.output_scale(operands)
        rounding = operands.rounding or self.operator.litert_rounding(operands)
        reach = INT32_REACH if bias.data is None else self._reach
        return narrow(sums, operands.output, Scale.of(scale[channels] if scale.ndim else scale, rounding), reach)

    @cached_property
    def _reach(self) -> float:
        """A bound on the sums, whatever the data. It leaves out a bias that is not constant."""
        data, weights, *biases = self.operands.inputs
        channels = self.operands.output.shape[-1]
        depth = weights.size // channels
        if weights.value is None:
            reach = float(sum_reach(data, weights, terms=depth))
        else:
            steps = np.moveaxis(np.abs(centred(weights.value, weights, np.int32)), self.operator.channel_axis, 0)
            reach = float(steps.reshape(channels, -1).sum(axis=1).max()) * reach_of(data)
        reach += float(np.ptp(weights.zero_point)) * sum_reach(data, terms=depth)  # until the zero points are corrected
        return reach + sum(np.abs(bias.value, dtype=np.float64).max() for bias in biases if bias.value is not None)


@lowers(ops.BatchMatMul, per_channel=[1])
def matrix_product(operator: ops.BatchMatMul, operands: Operands, a: Value, b: Value) -> Value:
    (left, right), output = operands.inputs, operands.output
    a = transposed(a) if operator.transpose_a else a
    b = transposed(b) if operator.transpose_b else b
    if right.quantization and not left.quantization:
        sums = hybrid_product(
            cast(a, np.float32), cast(b, np.float32), right.scale, asymmetric=operator.asymmetric_inputs
        )
        return from_real(sums, output)
    if not left.quantization:
        return on_reals(_real_product, operands, a, b)
    need(right.quantization and np.size(right.scale) == 1, "both sides must be quantized per tensor")
    zero_points = tosa_zero_point(left), tosa_zero_point(right)
    if (a.dtype, b.dtype) == (np.int16, np.int8):
        b, zero_points = cast(widen(b, right), np.int16), (zero_points[0], 0)
    sums, reach = batched_product(a, b, zero_points), sum_reach(left, right, terms=a.shape[-1])
    check_sums(a, reach)
    if output.dtype != np.int32:
        rounding = operands.rounding or ("16-bit" if left.dtype == np.int16 else "double")
        sums = narrow(sums, output, Scale.of(operator.output_scale(operands), rounding), reach)
    return sums.reshape(*output.shape)


def _real_product(a: Value, b: Value) -> Value:
    if a.is_float:
        return matmul(a, b)
    sums = reduce("SUM", a.reshape(*a.shape, 1) * b.reshape(*b.shape[:-2], 1, *b.shape[-2:]), -2)  # MATMUL has no int32
    return sums.reshape(*sums.shape[:-2], -1)


@lowers(ops.Pooling2d, ops.Pooling3d)
def pooling(pool: Pooling, operands: Operands, x: Value) -> Value:
    output = operands.output
    check_window(pool.window)
    if x.is_float or (operands.all_quantized and not pool.is_plain(operands)):
        return on_reals(lambda real: _pool_floats(pool, real), operands, x, activation=pool.activation)
    need(pool.kind != "l2" and operands.inputs[0].bits <= 16, f"TOSA has no {pool.kind} pooling of {x.dtype}")
    if _is_native(pool):
        largest = 255 if offset(output) else -np.iinfo(x.dtype).min
        need(pool.kind == "max" or math.prod(pool.kernel) * largest <= INT32_REACH, "the sums could overflow int32")
        pooled = _native(pool, x, offset(output))  # LiteRT rounds the average of stored values, whatever the zero point
    elif pool.kind == "max":
        pooled = _combine("MAX", pool.window, x, np.iinfo(x.dtype).min)
    else:
        need(math.prod(pool.kernel) * 2 ** operands.inputs[0].bits < INT32_REACH, "the sums could overflow int32")
        sums, counts = _combine("SUM", pool.window, cast(x, np.int32) - offset(output)), _counts(pool, x)
        pooled = cast(
            floats.with_sign_of(sums, binary("INTDIV", abs(sums) + counts // 2, counts)) + offset(output), x.dtype
        )
    return activate(pooled, pool.activation, output)


def _pool_floats(pool: Pooling, x: Value) -> Value:
    if pool.kind == "max":
        return _native(pool, x) if _is_native(pool) else _combine("MAX", pool.window, x, -math.inf)
    terms = floats.square(x) if pool.kind == "l2" else x
    means = _native(pool, terms) if _is_native(pool) else _combine("SUM", pool.window, terms) / _counts(pool, x)
    return floats.sqrt(means) if pool.kind == "l2" else means


def _is_native(pool: Pooling) -> bool:
    holds_data = all(max(pad) < taps for pad, taps in zip(pool.padding, pool.kernel, strict=True))
    return (
        len(pool.kernel) == 2
        and max(pool.window.dilation) == 1
        and holds_data
        and not np.any(pool.counted_padding or 0)
    )


def _native(pool: Pooling, x: Value, origin: int = 0) -> Value:
    shape = (x.shape[0], *pool.window.output_sizes(x.shape), x.shape[-1])
    x, padding = fit(x, pool.window)
    geometry = list(pool.kernel), list(pool.stride), padding
    if pool.kind == "max":
        return apply("MAX_POOL2D", [x], shape, x.dtype, *geometry, PROPAGATE_NAN)
    zero, accumulator = constant([origin], x.dtype), Member("DType", "FP32" if x.is_float else "INT32")
    return apply("AVG_POOL2D", [x, zero, zero], shape, x.dtype, *geometry, accumulator)


def _combine(name: str, window: Window, x: Value, pad_value: float = 0) -> Value:
    """Reduces each window, an axis at a time."""
    for index, size in enumerate(window.output_sizes(x.shape)):
        axis, shape = index + 1, with_size(x.shape, index + 1, size)
        starts, taps = np.arange(size) * window.stride[index], np.arange(window.kernel[index]) * window.dilation[index]
        padded = pad_axis(x, axis, *window.padding[index], pad_value)
        x = reduce(name, take(padded, axis, starts[:, None] + taps), axis + 1).reshape(*shape)
    return x


def _counts(pool: Pooling, x: Value) -> np.ndarray:
    counts = pool.sums_and_counts(np.ones((1, *x.shape[1:-1], 1), np.int32))[1]
    return counts if x.is_float else np.maximum(counts, 1)
