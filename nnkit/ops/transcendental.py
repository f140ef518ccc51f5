"""gemmlowp's fixed-point functions, which LiteRT's integer kernels are defined by.

Qm.n names an integer with m integer bits and n fraction bits; the arrays here are int64 holding such values.
`bits` is m + n: 31 for an int32, 15 for an int16.
"""

import math

import numpy as np

from nnkit.ops.fixed_point import round_once, shift_right_half_away

INT32_MAX = 2**31 - 1


def to_fixed(real: float, integer_bits: int = 0, bits: int = 31) -> int:
    return round(real * 2 ** (bits - integer_bits))


def multiply(a: np.ndarray, b: np.ndarray | int, bits: int = 31) -> np.ndarray:
    """The product of two fixed-point numbers. Their integer bits add up."""
    return round_once(a, b, bits)


def saturate(values: np.ndarray, bits: int = 31) -> np.ndarray:
    return np.clip(values, -(2**bits), 2**bits - 1)


def shift_left_saturating(values: np.ndarray, shift: int | np.ndarray, bits: int = 31) -> np.ndarray:
    return saturate(values << shift, bits)


def count_leading_zeros(values: np.ndarray) -> np.ndarray:
    return 32 - np.frexp(values)[1].astype(np.int64)


def exp_of_negative(x: np.ndarray, integer_bits: int, bits: int = 31) -> np.ndarray:
    """exp(x) with no integer bits, for x <= 0."""
    fraction_bits = bits - integer_bits
    quarter = 1 << (fraction_bits - 2)
    within_quarter = (x & (quarter - 1)) - quarter
    result = _exp_of_last_quarter(shift_left_saturating(within_quarter, integer_bits, bits), bits)
    quarters = within_quarter - x
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (quarters >> (fraction_bits + power)) & 1
        result = np.where(has_bit, multiply(result, to_fixed(math.exp(-(2.0**power)), 0, bits), bits), result)
    if integer_bits > 5:
        result = np.where(x < -(32 << fraction_bits), 0, result)
    return np.where(x == 0, 2**bits - 1, result)


def _exp_of_last_quarter(a: np.ndarray, bits: int) -> np.ndarray:
    """exp(a) for a in [-1/4, 0): four Taylor terms around -1/8."""
    x = a + to_fixed(1 / 8, 0, bits)
    x2 = multiply(x, x, bits)
    x3, x4 = multiply(x2, x, bits), multiply(x2, x2, bits)
    third = multiply(shift_right_half_away(x4, 2) + x3, to_fixed(1 / 3, 0, bits), bits)
    centre = to_fixed(math.exp(-1 / 8), 0, bits)
    return saturate(centre + multiply(x + shift_right_half_away(third + x2, 1), centre, bits), bits)


NEWTON_LINE = 48 / 17, -32 / 17  # the best straight first guess at 1 / d, for d in [1/2, 1]
NEWTON_START = to_fixed(NEWTON_LINE[0], 2), to_fixed(NEWTON_LINE[1], 2)


def _two_over_one_plus(x: np.ndarray, bits: int) -> np.ndarray:
    """Three Newton steps, with two integer bits."""
    half_denominator = (x + 2**bits) >> 1
    intercept, slope = (to_fixed(coefficient, 2, bits) for coefficient in NEWTON_LINE)
    estimate = intercept + multiply(half_denominator, slope, bits)
    for _ in range(3):
        error = to_fixed(1, 2, bits) - multiply(half_denominator, estimate, bits)
        estimate = estimate + shift_left_saturating(multiply(estimate, error, bits), 2, bits)
    return estimate


def one_over_one_plus(x: np.ndarray, bits: int = 31) -> np.ndarray:
    """1 / (1 + x) for x in [0, 1), both with no integer bits."""
    return shift_left_saturating(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(multiplier, shift)` with `1 / x ~ multiplier / 2**shift`, for positive integers."""
    headroom = count_leading_zeros(x)
    return one_over_one_plus((x << headroom) - 2**31), 62 - headroom


def inverse_sqrt(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(multiplier, shift)` with `1 / sqrt(x) ~ multiplier / 2**shift`: five Newton steps in Q3.28. 0 counts as 1."""
    pairs = (count_leading_zeros(np.maximum(x, 1)) - 1) // 2 - 1
    half_x = shift_right_half_away((x << 2 * pairs + 2) >> 3, 1)
    estimate = np.full_like(x, to_fixed(1, 3))
    for _ in range(5):
        cube = shift_left_saturating(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left_saturating(multiply(estimate, to_fixed(1.5, 3)) - multiply(half_x, cube), 3)
    multiplier = multiply(estimate, to_fixed(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, multiplier, INT32_MAX), 31 + np.maximum(11 - pairs, 0) * (x > 1)


def sigmoid(x: np.ndarray, integer_bits: int, bits: int) -> np.ndarray:
    above_half = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.select([x > 0, x < 0], [above_half, 2**bits - 1 - above_half], 2 ** (bits - 1))


def tanh(x: np.ndarray, integer_bits: int, bits: int) -> np.ndarray:
    twice_sigmoid = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    return np.sign(x) * shift_left_saturating(twice_sigmoid - to_fixed(1, 2, bits), 2, bits)


def log(x: np.ndarray, integer_bits: int, result_bits: int) -> np.ndarray:
    """ln(x) with `result_bits` integer bits, for x >= 1.

    x is split into a power of two and a factor near 2**-0.25, whose logarithm is a ratio of polynomials.
    """
    root, centre, working_bits = to_fixed(2**-0.5), to_fixed(2**-0.25), result_bits + 1
    zeros, zeros_of_scaled = count_leading_zeros(x) - 1, count_leading_zeros(multiply(x, root)) - 1
    factor = np.minimum(shift_left_saturating(multiply(x << zeros, root), 1), shift_left_saturating(x, zeros_of_scaled))
    quarters = np.maximum(4 * (integer_bits - zeros) - 3, 4 * (integer_bits - zeros_of_scaled) - 1)

    mean, gap = (factor + centre + 1) >> 1, 2 * (factor - centre)
    gap2, unit = multiply(gap, gap), 2**0.25
    numerator = multiply(gap, factor) + multiply(multiply(gap, gap2), to_fixed(11 / 240 * unit))
    series = to_fixed(2 / unit - unit) + gap + multiply(gap2, to_fixed(unit / 20))
    inverse = one_over_one_plus(multiply(mean, series) + multiply(gap, to_fixed(unit / 4)))

    whole = multiply(quarters * to_fixed(1 / 4, working_bits), to_fixed(math.log(2)))
    return shift_left_saturating(whole + multiply(shift_right_half_away(numerator, working_bits), inverse), 1)
