"""gemmlowp's fixed-point functions, which LiteRT's integer kernels are defined by.

Qm.n names an int32 with m integer bits and n fraction bits; the arrays here are int64 holding such values.
"""

import math

import numpy as np

from nnkit.ops.fixed_point import round_once, shift_right_half_away

INT32_MAX = 2**31 - 1


def to_fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def multiply(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """The product of two fixed-point numbers. Their integer bits add up."""
    return round_once(a, b, 31)


def shift_left_saturating(values: np.ndarray, shift: int) -> np.ndarray:
    return np.clip(values << shift, -INT32_MAX - 1, INT32_MAX)


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """exp(x) in Q0.31, for x <= 0."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    within_quarter = (x & (quarter - 1)) - quarter
    result = _exp_of_last_quarter(shift_left_saturating(within_quarter, integer_bits))
    quarters = within_quarter - x
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (quarters >> (fraction_bits + power)) & 1
        result = np.where(has_bit, multiply(result, to_fixed(math.exp(-(2.0**power)))), result)
    if integer_bits > 5:
        result = np.where(x < -(32 << fraction_bits), 0, result)
    return np.where(x == 0, INT32_MAX, result)


def _exp_of_last_quarter(a: np.ndarray) -> np.ndarray:
    """exp(a) for a in [-1/4, 0): four Taylor terms around -1/8."""
    x = a + (1 << 28)
    x2 = multiply(x, x)
    x3, x4 = multiply(x2, x), multiply(x2, x2)
    higher_terms = shift_right_half_away(multiply(shift_right_half_away(x4, 2) + x3, to_fixed(1 / 3)) + x2, 1)
    centre = to_fixed(math.exp(-1 / 8))
    return centre + multiply(x + higher_terms, centre)


NEWTON_START = to_fixed(48 / 17, 2), to_fixed(-32 / 17, 2)


def one_over_one_plus(x: np.ndarray) -> np.ndarray:
    """1 / (1 + x) for x in [0, 1), both Q0.31: three Newton steps in Q2.29."""
    half_denominator = (x + INT32_MAX + 1) >> 1
    estimate = NEWTON_START[0] + multiply(half_denominator, NEWTON_START[1])
    for _ in range(3):
        error = to_fixed(1, 2) - multiply(half_denominator, estimate)
        estimate = estimate + shift_left_saturating(multiply(estimate, error), 2)
    return shift_left_saturating(estimate, 1)


def count_leading_zeros(values: np.ndarray) -> np.ndarray:
    return 32 - np.frexp(values)[1].astype(np.int64)
