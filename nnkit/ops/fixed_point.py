"""Multiplying integers by a real scale, in each of the ways that runtimes and hardware do it."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nnkit.tensor import round_half_away

Rounding = Literal["double", "single", "float", "float64", "16-bit"]


def split_scale(scale: ArrayLike, bits: int = 31) -> tuple[np.ndarray, np.ndarray]:
    """`(multiplier, shift)` with `scale ~ multiplier / 2**shift` and the multiplier's top bit at `bits - 1`."""
    scales = np.asarray(scale, np.float64)
    return _split(scales.tobytes(), scales.shape, bits)


@functools.lru_cache(maxsize=1024)
def _split(scales: bytes, shape: tuple[int, ...], bits: int) -> tuple[np.ndarray, np.ndarray]:
    fraction, exponent = np.frexp(np.frombuffer(scales).reshape(shape))
    multiplier = round_half_away(fraction * 2.0**bits).astype(np.int64)
    carried = multiplier >> bits
    multiplier, exponent = multiplier >> carried, exponent + carried
    # LiteRT flushes a scale below 2**-32 to zero; no int32 could survive it anyway.
    negligible = exponent < -31
    exponent = np.where(negligible, 0, np.minimum(exponent, 30))  # and any larger scale saturates as well as this
    return multiplier * ~negligible, bits - exponent.astype(np.int64)


def round_once(values: np.ndarray, multiplier: ArrayLike, shift: ArrayLike) -> np.ndarray:
    """`values * multiplier / 2**shift`, ties towards +infinity."""
    product = np.multiply(values, multiplier, dtype=np.int64)
    product += np.left_shift(1, shift, dtype=np.int64) >> 1
    product >>= shift
    return product


def round_twice(values: np.ndarray, multiplier: ArrayLike, shift: ArrayLike) -> np.ndarray:
    """gemmlowp's way: round at bit 31 with ties up, then the rest of the shift with ties away from zero."""
    first = np.minimum(shift, 31)
    return shift_right_half_away(round_once(values, multiplier, first), shift - first)


def shift_right_half_away(values: np.ndarray, shift: ArrayLike) -> np.ndarray:
    nudged = values + (np.left_shift(1, shift, dtype=np.int64) >> 1)
    if shifted := np.count_nonzero(shift):
        nudged += values >> 63 if shifted == np.size(shift) else (values >> 63) * np.sign(shift)  # -1 if negative
    nudged >>= shift
    return nudged


def rescale(values: np.ndarray, scale: ArrayLike, rounding: Rounding) -> np.ndarray:
    """Integer `values * scale`, rounded to int64."""
    match rounding:
        case "double":
            return round_twice(values, *split_scale(scale))
        case "single":
            return round_once(values, *split_scale(scale))
        case "float":
            return round_half_away(values.astype(np.float32) * np.asarray(scale, np.float32)).astype(np.int64)
        case "float64":
            return round_half_away(values * np.asarray(scale, np.float64)).astype(np.int64)
        case "16-bit":
            return round_once(values, *narrow_multiplier(*split_scale(scale)))


def float32_ratio(*factors: float, over: float) -> float:
    """A product of scales over another, for the kernels of LiteRT that work it out in float32."""
    return float(np.prod(factors, dtype=np.float32) / np.float32(over))


def narrow_multiplier(multiplier: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signed 16-bit form of a multiplier, which LiteRT uses on 64-bit accumulators."""
    return np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF), shift - 16
