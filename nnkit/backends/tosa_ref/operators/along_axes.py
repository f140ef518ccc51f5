"""Operators that work along axes. The integer softmax follows ops/softmax.py step by step, so it is exact."""

import functools
import math
import operator as python
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import Operand, Value, apply, binary, constant, multiply, unary
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, maximum, mean, minimum, reduce, where
from nnkit.backends.tosa_ref.sequences.fixed_point import (
    INT32_REACH,
    Scale,
    narrow,
    rescale,
    saturate,
    scaled,
    sum_reach,
    widen,
)
from nnkit.backends.tosa_ref.sequences.floats import sqrt, square
from nnkit.backends.tosa_ref.sequences.movement import crop, pad, pad_axis, part, stack
from nnkit.backends.tosa_ref.sequences.storage import on_reals, to_real
from nnkit.backends.tosa_ref.specification import MAX_KERNEL, need, within_level
from nnkit.ops import Operands
from nnkit.ops.reduction import Reduction
from nnkit.ops.softmax import SUM_BITS
from nnkit.ops.transcendental import NEWTON_START
from nnkit.tensor import TensorInfo

Axes = tuple[int, ...]

LONGEST_ROW = {"int8": 2**SUM_BITS - 1, "int16": 2**16}  # whose sum of exponentials fits int32


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    largest = reduce("MAX", x, axes)
    shift = where(abs(largest) < math.inf, largest, 0)
    return floats.log(reduce("SUM", floats.exp(x - shift), axes)) + shift


REDUCERS: dict[str, Callable[[Value, Axes], Value]] = {
    "sum": lambda x, axes: reduce("SUM", x, axes),
    "prod": lambda x, axes: reduce("PRODUCT", x, axes),
    "max": lambda x, axes: reduce("ANY" if x.dtype == bool else "MAX", x, axes),
    "min": lambda x, axes: reduce("ALL" if x.dtype == bool else "MIN", x, axes),
    "any": lambda x, axes: reduce("ANY", cast(x, bool), axes),
    "all": lambda x, axes: reduce("ALL", cast(x, bool), axes),
    "l1": lambda x, axes: reduce("SUM", abs(x), axes),
    "l2": lambda x, axes: sqrt(reduce("SUM", square(x), axes)),
    "sum_square": lambda x, axes: reduce("SUM", square(x), axes),
    "log_sum": lambda x, axes: floats.log(reduce("SUM", x, axes)),
    "log_sum_exp": _log_sum_exp,
}


@lowers(ops.Mean)
def average(operator: ops.Mean, operands: Operands, x: Value) -> Value:
    if _sums_in_int32(operator, operands):
        return _scaled_sum(operator, operands, x, Scale(*operator.multiplier(operands), operands.rounding or "double"))
    return on_reals(lambda real: mean(real, operator.sorted_axes(x.rank)), operands, x).reshape(*operands.output.shape)


@lowers(ops.Reduce)
def reduction(operator: ops.Reduce, operands: Operands, x: Value) -> Value:
    data, output, function, axes = operands.inputs[0], operands.output, operator.function, operator.sorted_axes(x.rank)
    need(function != "prod" or not data.quantization, "TOSA's REDUCE_PRODUCT takes no quantized data")
    if function == "sum" and _sums_in_int32(operator, operands):
        return _scaled_sum(operator, operands, x, Scale.of(data.scale / output.scale, operands.rounding or "double"))
    if function in ("max", "min") and (data.dtype, data.quantization) == (output.dtype, output.quantization):
        return REDUCERS[function](x, axes).reshape(*output.shape)
    return on_reals(lambda real: REDUCERS[function](real, axes), operands, x).reshape(*output.shape)


def _sums_in_int32(operator: Reduction, operands: Operands) -> bool:
    data = operands.inputs[0]
    return operands.all_quantized and sum_reach(data, terms=operator.count(data.shape)) < INT32_REACH


def _scaled_sum(operator: Reduction, operands: Operands, x: Value, scale: Scale) -> Value:
    data, output = operands.inputs[0], operands.output
    total = reduce("SUM", widen(x, data), operator.sorted_axes(x.rank))
    return narrow(total, output, scale, sum_reach(data, terms=operator.count(data.shape))).reshape(*output.shape)


@lowers(ops.CumSum)
def running_sum(operator: ops.CumSum, operands: Operands, x: Value) -> Value:
    axis, size = operator.axis, x.shape[operator.axis]

    def delayed(sums: Value, distance: int) -> Value:
        if operator.reverse:
            return part(pad_axis(sums, axis, 0, distance), axis, distance, size)
        return part(pad_axis(sums, axis, distance, 0), axis, 0, size)

    def by_doubling(sums: Value) -> Value:
        for power in range((size - 1).bit_length()):
            sums += delayed(sums, 2**power)
        return delayed(sums, 1) if operator.exclusive else sums

    return on_reals(by_doubling, operands, x)


@lowers(ops.L2Normalization)
def l2_normalization(operator: ops.L2Normalization, operands: Operands, x: Value) -> Value:
    is_litert_8_bit = operands.is_one_quantized_type and x.dtype == np.int8 and operands.output.scale == 1 / 128
    epsilon = 0 if is_litert_8_bit else operator.epsilon

    def normalized(real: Value) -> Value:
        return real / maximum(sqrt(reduce("SUM", square(real), operator.axis)), epsilon)

    return on_reals(normalized, operands, x)


@lowers(ops.Softmax)
def softmax(operator: ops.Softmax, operands: Operands, x: Value) -> Value:
    data, output, axis = operands.inputs[0], operands.output, operator.axis
    is_fixed_point = operator.is_fixed_point(operands) and data.dtype == output.dtype
    if not (is_fixed_point and x.shape[axis] <= LONGEST_ROW[x.dtype.name]):
        return on_reals(lambda real: _real_softmax(real, axis, operator.beta), operands, x)
    distances = widen(reduce("MAX", x, axis), data) - widen(x, data)
    return (_softmax_8_bit if x.dtype == np.int8 else _softmax_16_bit)(operator, data, distances)


def _real_softmax(x: Value, axis: int, beta: float) -> Value:
    exponentials = floats.exp((x - reduce("MAX", x, axis)) * beta)
    return exponentials / reduce("SUM", exponentials, axis)


@lowers(ops.LogSoftmax)
def log_softmax(operator: ops.LogSoftmax, operands: Operands, x: Value) -> Value:
    def logarithms(real: Value) -> Value:
        shifted = real - reduce("MAX", real, operator.axis)
        return shifted - floats.log(reduce("SUM", floats.exp(shifted), operator.axis))

    return on_reals(logarithms, operands, x)


def _softmax_8_bit(operator: ops.Softmax, data: TensorInfo, distances: Value) -> Value:
    exponentials = _look_up(rescale(distances, np.int8, zero_points=(0, -128)), operator.exponentials(data))
    total = reduce("SUM", _shift_rounding(exponentials, SUM_BITS), operator.axis)
    headroom = unary("CLZ", total)
    shares = multiply(exponentials, _half_over(total << (headroom - 1)), 31)
    # The whole shift may pass TOSA's limit of 31. Dropping bits below the rounding bit first changes nothing.
    return rescale(_shift_rounding(shares >> SUM_BITS, 31 - 8 - headroom), np.int8, zero_points=(0, -128))


def _look_up(index: Value, table: np.ndarray) -> Value:
    """A table of 256 non-negative int32 values, as four tables of bytes."""

    def byte_at(bit: int) -> Value:
        entries = constant(((table >> bit) & 255) - 128, np.int8)
        return rescale(apply("TABLE", [index, entries], index.shape, np.int8), np.int32, zero_points=(-128, 0)) << bit

    return functools.reduce(python.add, map(byte_at, range(0, 32, 8)))


def _half_over(half_denominator: Value) -> Value:
    """The Newton steps of `one_over_one_plus`."""
    estimate = multiply(half_denominator, NEWTON_START[1], 31) + NEWTON_START[0]
    for _ in range(3):
        error = (1 << 29) - multiply(half_denominator, estimate, 31)
        estimate += multiply(estimate, error, 31) * 4
    return estimate + minimum(estimate, 2**31 - 1 - estimate)  # doubles with saturation, which TOSA's ADD lacks


def _softmax_16_bit(operator: ops.Softmax, data: TensorInfo, distances: Value) -> Value:
    exp, inverse, scale = operator.tables_16_bit(data)
    exponentials = _interpolate(exp, scaled(-distances, Scale.of(scale, "double"), 2**16) + 32767)
    total = reduce("SUM", exponentials, operator.axis)
    headroom = unary("CLZ", total)
    fraction = _shift_rounding(total << (headroom - 1), 14) - (2**16 + 2**15)
    return rescale(_shift_rounding(exponentials * _interpolate(inverse, fraction), 31 - headroom), np.int16)


def _interpolate(table: np.ndarray, x: Value) -> Value:
    """TOSA's 16-bit TABLE interpolates as LiteRT's does, and keeps seven more bits."""
    index = cast(saturate(x, 15), np.int16)
    return _shift_rounding(apply("TABLE", [index, constant(table, np.int16)], x.shape, np.int32), 7)


def _shift_rounding(x: Value, bits: Operand) -> Value:
    return binary("ARITHMETIC_RIGHT_SHIFT", x, bits, True)


@lowers(ops.Rfft2d, complex_data=True)
def fourier_transform(operator: ops.Rfft2d, operands: Operands, x: Value) -> Value:
    height, width = operator.length
    need(height.bit_count() == width.bit_count() == 1, f"TOSA's RFFT2D takes powers of two, not {operator.length}")
    within_level("a transform's length", max(height, width), MAX_KERNEL)
    x = to_real(x, operands.inputs[0]).reshape(-1, *x.shape[-2:])
    x = crop(x, (0, 0, 0), (x.shape[0], min(height, x.shape[1]), min(width, x.shape[2])))
    x = pad(x, [(0, 0), (0, height - x.shape[1]), (0, width - x.shape[2])])
    real = apply("RFFT2D", [x], (x.shape[0], height, width // 2 + 1), np.float32, False)
    imaginary = replace(real, age=real.age + 0.5)  # the same operator's second result
    return stack([real, imaginary], -1).reshape(*operands.output.shape, 2)
