"""Softmax. The integer forms follow ops/softmax.py step by step, so they are exact."""

import functools
import operator as python

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import Operand, Value, apply, binary, constant, multiply, unary
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, minimum, reduce
from nnkit.backends.tosa_ref.sequences.fixed_point import Scale, rescale, saturate, scaled, widen
from nnkit.backends.tosa_ref.sequences.storage import on_reals
from nnkit.ops import Operands
from nnkit.ops.softmax import SUM_BITS
from nnkit.ops.transcendental import NEWTON_START
from nnkit.tensor import TensorInfo

LONGEST_ROW = {"int8": 2**SUM_BITS - 1, "int16": 2**16}  # whose sum of exponentials fits int32


@lowers(ops.Softmax)
def softmax(operator: ops.Softmax, operands: Operands, x: Value) -> Value:
    data, output, axis = operands.inputs[0], operands.output, operator.axis
    is_fixed_point = operator.is_fixed_point(operands) and data.dtype == output.dtype
    if not (is_fixed_point and x.shape[axis] <= LONGEST_ROW[x.dtype.name]):
        return on_reals(lambda real: real_softmax(real, axis, operator.beta), operands, x)
    distances = widen(reduce("MAX", x, axis), data) - widen(x, data)
    return (_softmax_8_bit if x.dtype == np.int8 else _softmax_16_bit)(operator, data, distances)


def real_softmax(x: Value, axis: int, beta: float = 1) -> Value:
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
