"""Operators that work value by value. On few enough quantized values each is a table, made from its definition."""

import math
import operator as python
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.backends.tosa_ref.graph import Value, binary
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, clamp, maximum, minimum, reduce, where
from nnkit.backends.tosa_ref.sequences.fixed_point import (
    INT32_REACH,
    Scale,
    activate,
    narrow,
    reach_of,
    scaled,
    store,
    sum_reach,
    widen,
)
from nnkit.backends.tosa_ref.sequences.floats import expm1, log1p, sigmoid, softplus, sqrt, square, tanh
from nnkit.backends.tosa_ref.sequences.movement import broadcast, part
from nnkit.backends.tosa_ref.sequences.storage import can_tabulate, from_real, on_reals, requantize, tabulate, to_real
from nnkit.backends.tosa_ref.specification import need
from nnkit.ops import Operands
from nnkit.ops.activation import clamp_of
from nnkit.ops.arithmetic import AdditionScales
from nnkit.tensor import TensorInfo

ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    "leaky_relu": lambda x, alpha, _: where(x > 0, x, x * alpha),
    "thresholded_relu": lambda x, alpha, _: where(x > alpha, x, 0),
    "elu": lambda x, alpha, _: where(x > 0, x, expm1(x) * alpha),
    "selu": lambda x, alpha, beta: where(x > 0, x, expm1(x) * alpha) * beta,
    "celu": lambda x, alpha, _: where(x > 0, x, expm1(x / alpha) * alpha),
    "sigmoid": lambda x, *_: sigmoid(x),
    "tanh": lambda x, *_: tanh(x),
    "hard_sigmoid": lambda x, alpha, beta: clamp(x * alpha + beta, 0, 1),
    "hard_swish": lambda x, *_: x * clamp(x + 3, 0, 6) / 6,
    "swish": lambda x, alpha, _: x * sigmoid(x * alpha),
    "gelu": lambda x, *_: x * 0.5 * (floats.erf(x * math.sqrt(0.5)) + 1),
    "gelu_tanh": lambda x, *_: x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1),
    "softplus": lambda x, *_: softplus(x),
    "softsign": lambda x, *_: x / (abs(x) + 1),
    "mish": lambda x, *_: x * tanh(softplus(x)),
}

INTEGER_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "abs": abs,
    "neg": lambda x: -x,
    "sign": floats.sign,
    "square": square,
    "bitwise_not": lambda x: ~x,
    "logical_not": lambda x: ~cast(x, bool),
}
FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **INTEGER_FUNCTIONS,
    **{name: getattr(floats, name) for name in ("floor", "ceil", "sqrt", "rsqrt", "exp", "log", "erf", "is_nan")},
    **{name: getattr(floats, name) for name in ("sin", "cos", "atan", "cosh", "asinh")},
    "round": floats.round_half_even,
    "reciprocal": lambda x: 1 / x,
    "tan": lambda x: floats.sin(x) / floats.cos(x),
    "asin": lambda x: floats.atan(x * floats.rsqrt((1 - x) * (1 + x))),
    "acos": lambda x: floats.atan(sqrt((1 - x) / (1 + x))) * 2,
    "sinh": lambda x: (expm1(x) - expm1(-x)) * 0.5,
    "acosh": lambda x: log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)),
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "is_inf": lambda x: abs(x).equals(math.inf),
    "is_positive_inf": lambda x: x.equals(math.inf),
    "is_negative_inf": lambda x: x.equals(-math.inf),
}
COMPLEX_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "abs": lambda pairs: sqrt(reduce("SUM", square(pairs), -1)),
    "real": lambda pairs: part(pairs, -1, 0, 1),
    "imag": lambda pairs: part(pairs, -1, 1, 1),
}

Binary = Callable[[Value, Value], Value]

COMPARISONS: dict[str, Binary] = {
    "equal": Value.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "greater": python.gt,
    "greater_equal": python.ge,
    "less": python.lt,
    "less_equal": python.le,
}
CONNECTIVES: dict[str, Binary] = {"and": python.and_, "or": python.or_, "xor": python.xor}


def pointwise(operator: Any, operands: Operands, function: Callable[..., Value], *values: Value) -> Value:
    """A table, if the inputs other than scalar constants have few enough values; else `function` on real numbers."""
    free = [index for index, tensor in enumerate(operands.inputs) if tensor.size > 1 or not tensor.is_constant]
    infos = [operands.inputs[index] for index in free]
    if not can_tabulate(infos):
        return on_reals(function, operands, *values, activation=getattr(operator, "activation", None))

    def by_definition(*stored: np.ndarray) -> np.ndarray:
        given = dict(zip(free, stored, strict=True))
        return operator.compute(operands, *(given.get(index, t.value) for index, t in enumerate(operands.inputs)))

    return tabulate(by_definition, [values[index] for index in free], infos).reshape(*operands.output.shape)


def activate_real(operator: ops.Activation, x: Value) -> Value:
    if bounds := clamp_of(operator):
        return _clip(x, *bounds)
    need(operator.function in ACTIVATIONS, f"TOSA has no {operator.function}")
    need(x.is_float, f"TOSA has no {operator.function} of {x.dtype}")
    return ACTIVATIONS[operator.function](x, operator.alpha, operator.beta)


@lowers(ops.Activation)
def activation(operator: ops.Activation, operands: Operands, x: Value) -> Value:
    return pointwise(operator, operands, partial(activate_real, operator), x)


@lowers(ops.ElementwiseUnary, complex_data=True)
def function_of_one(operator: ops.ElementwiseUnary, operands: Operands, x: Value) -> Value:
    if dtypes.is_complex(operands.inputs[0].dtype):
        need(operator.function in COMPLEX_FUNCTIONS, "TOSA has no complex numbers")
        return COMPLEX_FUNCTIONS[operator.function](x).reshape(*operands.output.shape)

    def on_number(number: Value) -> Value:
        functions = FUNCTIONS if number.is_float else INTEGER_FUNCTIONS
        need(operator.function in functions, f"TOSA has no {operator.function} of {operands.inputs[0].dtype}")
        return functions[operator.function](number)

    return pointwise(operator, operands, on_number, x)


def _clip(x: Value, low: float, high: float) -> Value:
    if x.is_float:
        return clamp(x, low, high)
    return clamp(x, *(int(np.clip(bound, -(2**31), 2**31 - 1)) for bound in (low, high)))


@lowers(ops.Addition, ops.Subtraction)
def add_or_subtract(operator: ops.Addition | ops.Subtraction, operands: Operands, a: Value, b: Value) -> Value:
    combine = python.add if isinstance(operator, ops.Addition) else python.sub
    # With their headroom, 16-bit steps fill RESCALE's range exactly, and a zero point would push them out of it.
    if not _is_narrow(operands) or any(info.dtype == np.int16 and info.zero_point for info in operands.inputs):
        return on_reals(combine, operands, a, b, activation=operator.activation)
    scales, rounding = AdditionScales.of(operands), operands.rounding or "double"
    left, right = (
        # The reach of int16 is all on the negative side, where RESCALE allows one more.
        scaled(widen(value, info, scales.headroom), Scale.of(scale, rounding), (reach_of(info) << scales.headroom) - 1)
        for value, info, scale in zip((a, b), operands.inputs, scales.inputs, strict=True)
    )
    reach = max(map(reach_of, operands.inputs)) << scales.headroom
    total = narrow(combine(left, right), operands.output, Scale.of(scales.output, rounding), reach)
    return activate(total, operator.activation, operands.output)


@lowers(ops.Multiplication)
def multiplication(operator: ops.Multiplication, operands: Operands, a: Value, b: Value) -> Value:
    if not _is_narrow(operands):
        return on_reals(python.mul, operands, a, b, activation=operator.activation)
    product = widen(a, operands.inputs[0]) * widen(b, operands.inputs[1])
    scale = Scale.of(operator.output_scale(operands), operands.rounding or "double")
    return activate(
        narrow(product, operands.output, scale, sum_reach(*operands.inputs)), operator.activation, operands.output
    )


@lowers(ops.Division)
def division(operator: ops.Division, operands: Operands, a: Value, b: Value) -> Value:
    return pointwise(operator, operands, _divide, a, b)


@lowers(ops.Maximum, ops.Minimum)
def extreme(operator: ops.Maximum | ops.Minimum, operands: Operands, a: Value, b: Value) -> Value:
    choose = maximum if isinstance(operator, ops.Maximum) else minimum
    if operands.all_quantized and len({(t.dtype, t.quantization) for t in (*operands.inputs, operands.output)}) == 1:
        return cast(choose(cast(a, np.int32), cast(b, np.int32)), a.dtype)
    return pointwise(operator, operands, choose, a, b)


@lowers(ops.Prelu)
def prelu(_: ops.Prelu, operands: Operands, x: Value, slope: Value) -> Value:
    if not _is_narrow(operands):
        return on_reals(lambda x, slope: where(x >= 0, x, x * slope), operands, x, slope)
    (data, slopes), output, rounding = operands.inputs, operands.output, operands.rounding or "double"
    steps = widen(x, data)
    kept = scaled(steps, Scale.of(data.scale / output.scale, rounding), reach_of(data))
    leak = Scale.of(data.scale * slopes.scale / output.scale, rounding)
    return store(where(steps >= 0, kept, scaled(steps * widen(slope, slopes), leak, sum_reach(data, slopes))), output)


@lowers(ops.Comparison)
def comparison(operator: ops.Comparison, operands: Operands, *sides: Value) -> Value:
    numbers = []
    for value, info in zip(sides, operands.inputs, strict=True):
        if all(tensor.quantization for tensor in operands.inputs):  # in 256ths, as the definition does
            need(reach_of(info) * 256 * info.scale < 2**29, "the values are too large to compare in int32")
            numbers.append(scaled(widen(value, info, 8), Scale.of(info.scale, "double"), reach_of(info) << 8))
        else:
            numbers.append(cast(value, np.int32) if value.dtype == bool else to_real(value, info))
    return COMPARISONS[operator.function](*numbers)


@lowers(ops.LogicalBinary)
def logical(operator: ops.LogicalBinary, _: Operands, a: Value, b: Value) -> Value:
    return CONNECTIVES[operator.function](a, b)


@lowers(ops.Select)
def select(_: ops.Select, operands: Operands, condition: Value, a: Value, b: Value) -> Value:
    output = operands.output
    return where(condition, requantize(a, operands.inputs[1], output), requantize(b, operands.inputs[2], output))


@lowers(ops.ElementwiseBinary)
def function_of_two(operator: ops.ElementwiseBinary, operands: Operands, a: Value, b: Value) -> Value:
    def on_numbers(left: Value, right: Value) -> Value:
        functions = FLOAT_FUNCTIONS_OF_TWO if left.is_float else INTEGER_FUNCTIONS_OF_TWO
        need(operator.function in functions, f"TOSA has no {operator.function} of {operands.inputs[0].dtype}")
        return broadcast(functions[operator.function](left, right), operands.output.shape)

    return pointwise(operator, operands, on_numbers, a, b)


def _is_narrow(operands: Operands) -> bool:
    """Whether this is quantized arithmetic of which every step fits int32. The rest is done in float32."""
    return (
        operands.all_quantized
        and all(reach_of(tensor) ** 2 < INT32_REACH for tensor in operands.inputs)
        and operands.output.bits <= 16
    )


def _divide(a: Value, b: Value) -> Value:
    """Integers round towards zero. INTDIV is unpredictable for a divisor of 0 and may be for -1, so those multiply."""
    if a.is_float:
        return a / b
    if b.data is not None and not np.isin(b.data, (-1, 0)).any():
        return binary("INTDIV", a, b)
    is_unsafe = b.equals(0) | b.equals(-1)
    return where(is_unsafe, a * b, binary("INTDIV", a, where(is_unsafe, 1, b)))


def _truncated_remainder(a: Value, b: Value) -> Value:
    return floats.truncated_remainder(a, b) if a.is_float else where(b.equals(0), 0, a - _divide(a, b) * b)


def _floored_remainder(a: Value, b: Value) -> Value:
    rest = _truncated_remainder(a, b)
    return rest + where(_opposes(rest, b), b, 0)


def _opposes(rest: Value, divisor: Value) -> Value:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _integer_power(base: Value, exponent: Value) -> Value:
    number = exponent.data.item() if exponent.data is not None and exponent.size == 1 else 0
    need(number >= 1 and not exponent.is_float, "an integer's exponent must be one constant integer, of 1 or more")
    return floats.whole_power(base, number)


def _shift_left(a: Value, b: Value) -> Value:
    return where((b < 0) | (b > 31), 0, a << clamp(b, 0, 31))


def _float_power(base: Value, exponent: Value) -> Value:
    return floats.power(base, cast(exponent, np.float32))


_SHARED_FUNCTIONS: dict[str, Binary] = {
    "squared_difference": lambda a, b: floats.square(a - b),
    "floor_mod": _floored_remainder,
    "truncate_mod": _truncated_remainder,
}
FLOAT_FUNCTIONS_OF_TWO: dict[str, Binary] = {
    **_SHARED_FUNCTIONS,
    "power": _float_power,
    "floor_div": lambda a, b: floats.floor(floats.divide_exactly(a, b)),
    "atan2": floats.atan2,
}
INTEGER_FUNCTIONS_OF_TWO: dict[str, Binary] = {
    **_SHARED_FUNCTIONS,
    **{f"bitwise_{name}": function for name, function in CONNECTIVES.items()},
    "power": _integer_power,
    "floor_div": lambda a, b: _divide(a, b) - cast(_opposes(_truncated_remainder(a, b), b), np.int32),
    "shift_left": _shift_left,
    "shift_right": lambda a, b: a >> where(b < 0, 31, minimum(b, 31)),
}


@lowers(ops.Quantize, per_channel=[0])
def quantize(operator: ops.Quantize, operands: Operands, x: Value) -> Value:
    data, output = operands.inputs[0], operands.output
    need(output.bits <= 16, f"float32 is too coarse to quantize to {output.dtype}")
    if not data.quantization:
        return from_real(to_real(x, data), output, ties=operator.ties)
    need(np.size(data.scale) == np.size(output.scale) == 1, "no requantization per channel")
    scale = Scale.of(data.scale / output.scale, operands.rounding or "double")
    return narrow(widen(x, data), output, scale, reach_of(data))


@lowers(ops.Dequantize, per_channel=[0])
def dequantize(_: ops.Dequantize, operands: Operands, x: Value) -> Value:
    return from_real(to_real(x, operands.inputs[0]), operands.output)


@lowers(ops.Cast)
def convert(_: ops.Cast, operands: Operands, x: Value) -> Value:
    data, output = (TensorInfo(tensor.shape, tensor.dtype) for tensor in (operands.inputs[0], operands.output))
    need(output.dtype != np.int64 or not x.is_float, "TOSA has no int64")
    number = to_real(x, data)
    return from_real(cast(number, np.int32) if number.dtype == bool else number, output)
