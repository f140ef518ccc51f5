"""Functions of float32 values that TOSA has no operator for."""

import math
from functools import partial

import numpy as np

from nnkit.backends.tosa_ref.graph import Operand, Value, alike, constant, unary
from nnkit.backends.tosa_ref.sequences.basic import cast, maximum, minimum, where

ALL_WHOLE = 2.0**23  # from here on, every float32 is an integer
LARGEST_UNROLLED_POWER = 64

ceil, cos, erf, exp, floor, log, rsqrt, sigmoid, sin, tanh = (
    partial(unary, name) for name in ("CEIL", "COS", "ERF", "EXP", "FLOOR", "LOG", "RSQRT", "SIGMOID", "SIN", "TANH")
)


def is_nan(x: Value) -> Value:
    return ~x.equals(x)


def square(x: Value) -> Value:
    return x * x


def sqrt(x: Value) -> Value:
    return 1 / rsqrt(x)


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x))


def with_sign_of(x: Value, magnitude: Value) -> Value:
    return where(x < 0, -magnitude, magnitude)


def truncate(x: Value) -> Value:
    return where(x < 0, ceil(x), floor(x))


def round_half_even(x: Value) -> Value:
    is_small = abs(x) < ALL_WHOLE
    return where(is_small, cast(cast(where(is_small, x, 0), np.int32), x.dtype), x)


def round_half_away(x: Value) -> Value:
    """Adding the float just below a half is right even just below a tie."""
    return with_sign_of(x, floor(abs(x) + np.nextafter(np.float32(0.5), np.float32(0))))


def expm1(x: Value) -> Value:
    return where(abs(x) < 0.02, x * (1 + x * (0.5 + x / 6)), exp(x) - 1)


def log1p(x: Value) -> Value:
    return where(abs(x) < 0.02, x * (1 - x * (0.5 - x / 3)), log(x + 1))


def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def cosh(x: Value) -> Value:
    half = exp(abs(x) - math.log(2))
    return half + 0.25 / half


def asinh(x: Value) -> Value:
    inverse = 1 / abs(x)
    return with_sign_of(x, log1p(abs(x) * (1 + 1 / (inverse + sqrt(square(inverse) + 1)))))


def atan(x: Value) -> Value:
    """Each step adds the tangent of the remaining error, which cubes that error."""
    slope = minimum(abs(x), 1 / abs(x))
    angle = slope * (math.pi / 4)
    for _ in range(2):
        sine, cosine = sin(angle), cos(angle)
        angle += (slope * cosine - sine) / (cosine + slope * sine)
    return with_sign_of(x, where(abs(x) > 1, math.pi / 2 - angle, angle))


def atan2(y: Value, x: Value) -> Value:
    angle = atan(where(y.equals(0), 0, where(abs(y).equals(abs(x)), 1, abs(y / x))))
    angle = where((x < 0) | (1 / x < 0), math.pi - angle, angle)  # the reciprocal shows the sign of a zero
    return where((y < 0) | (1 / y < 0), -angle, angle)


def whole_power(x: Value, exponent: int) -> Value:
    """By repeated squaring, for an exponent of 1 or more. It suits int32 too."""
    if exponent == 1:
        return x
    result = square(whole_power(x, exponent // 2))
    return result * x if exponent % 2 else result


def power(base: Value, exponent: Value) -> Value:
    """TOSA's POW is undefined for a negative base, and for much else that C defines."""
    if exponent.data is not None and exponent.size == 1 and exponent.rank <= base.rank:
        number = float(exponent.data.item())
        if abs(number) == 0.5:
            return sqrt(base) if number > 0 else rsqrt(base)
        if number.is_integer() and 0 < abs(number) <= LARGEST_UNROLLED_POWER:
            return whole_power(base if number > 0 else 1 / base, abs(int(number)))
    magnitude = where(exponent.equals(0) | abs(base).equals(1), 1, exp(log(abs(base)) * exponent))
    is_even, is_whole = (floor(value).equals(value) for value in (exponent * 0.5, exponent))
    return where(base < 0, where(is_even, magnitude, where(is_whole, -magnitude, math.nan)), magnitude)


def divide_exactly(a: Operand, b: Operand) -> Value:
    """Rounds as IEEE division does. A product with the reciprocal would make 41 / 41 less than 1."""
    a, b = alike(a, b)
    inverse = unary("RECIPROCAL", b)
    estimate = a * inverse
    error = _residual(a, estimate, b)
    refined = estimate + error * inverse
    return where(abs(_residual(a, refined, b)) < abs(error), refined, estimate)


def truncated_remainder(a: Value, b: Value) -> Value:
    """C's `fmod`. Each round removes 23 bits of the quotient, and the last the error of its rounding."""
    rest, step = abs(a), abs(b)
    for _ in range(3):
        rest = _residual(rest, floor(divide_exactly(rest, step)), step)
    rest = where(rest < 0, rest + step, rest)
    return where(abs(a) < step, a, with_sign_of(a, rest))


def _residual(a: Value, quotient: Value, b: Value) -> Value:
    """`a - quotient * b` without the product's rounding, by Dekker's method."""
    (q_high, q_low), (b_high, b_low) = _halves(quotient), _halves(b)
    product = quotient * b
    return a - product - (q_high * b_high - product + q_high * b_low + q_low * b_high + q_low * b_low)


def _halves(x: Value) -> tuple[Value, Value]:
    spread = x * constant(2**12 + 1, x.dtype)
    high = spread - (spread - x)
    return high, x - high
