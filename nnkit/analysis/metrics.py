"""How far one tensor is from another, and how far it may be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from nnkit.errors import InputError
from nnkit.tensor import TensorInfo

STEPS, OF_RANGE = "steps", "of range"
ToleranceLike = float | Iterable[float] | None


class Difference(NamedTuple):
    """`error` is the largest difference, `differing` the share of values that differ, and `sqnr` is in decibels."""

    error: float
    unit: str
    differing: float = math.nan
    sqnr: float = math.nan
    cosine: float = math.nan


@dataclass(frozen=True)
class Tolerance:
    """The largest error that is still close. `converted` is for a tensor whose counterpart has another precision."""

    steps: float = 1
    of_range: float = 1e-4
    converted: float = 0.1

    def changed_by(self, given: ToleranceLike) -> "Tolerance":
        """A number of 1 or more counts steps, a smaller one is a share of the range, and 0 stands for both."""
        result = self
        numbers = () if given is None else given if isinstance(given, Iterable) else (given,)
        for number in sorted(map(_checked, numbers)):
            if number >= 1 or number == 0:
                result = replace(result, steps=number)
            if number < 1:
                result = replace(result, of_range=number, converted=number)
        return result

    def of(self, tensor: TensorInfo) -> float:
        if unit_of(tensor.dtype) == OF_RANGE:
            # float16 is coarser than the default, and a sum in another order can round to the next value.
            return self.of_range and max(self.of_range, resolution(tensor.dtype))
        # An index or a flag that is off by one is simply wrong.
        return self.steps if tensor.quantization or self.steps > 1 else 0


def _checked(number: object) -> float:
    if not isinstance(number, Real) or not 0 <= float(number) < math.inf:
        raise InputError(f"A tolerance is a number of steps, a share of the range below 1, or both, not {number!r}")
    return float(number)


def stored_alike(a: TensorInfo, b: TensorInfo) -> bool:
    return a is b or (a.dtype == b.dtype and a.quantization == b.quantization)


def unit_of(dtype: np.dtype) -> str:
    return OF_RANGE if dtype.kind in "fc" else STEPS


@cache
def resolution(dtype: np.dtype) -> float:
    """The most that two neighbouring floats of this type differ by, as a share of their size."""
    return float(np.finfo(dtype).eps)


def identical(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.shape == b.shape and not np.count_nonzero(a != b))


def largest_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return measure(actual, expected).error


def measure(actual: np.ndarray, expected: np.ndarray, zero_point: int = 0) -> Difference:
    """Integers differ in steps, and floats relative to the expected tensor's range, zero included.

    The error is infinite for another shape, and for a NaN or an infinity on one side only.
    """
    unit = unit_of(expected.dtype)
    if actual.shape != expected.shape:
        return Difference(math.inf, unit)
    if actual is not expected and actual.dtype == expected.dtype == np.float16:  # numpy is slow with them
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if actual is expected or not (differing := np.count_nonzero(actual != expected)):
        return Difference(0.0, unit, 0.0, math.inf, 1.0)
    if expected.dtype.kind == "c":
        return measure(np.stack([actual.real, actual.imag]), np.stack([expected.real, expected.imag]))
    with np.errstate(all="ignore"):
        # float32 holds the differences of most tensors, and is twice as fast.
        is_narrow = expected.dtype.itemsize <= (4 if unit == OF_RANGE else 2)
        signal: np.ndarray = expected.astype(np.float32 if is_narrow else np.float64, copy=False).ravel()
        noise = np.subtract(actual.ravel(), signal, dtype=signal.dtype)
        signal = signal - zero_point if zero_point and unit == STEPS else signal
        low, high = _extremes(noise)
        power, cross, noise_power = float(signal.dot(signal)), float(signal.dot(noise)), float(noise.dot(noise))
    error = max(high, -low)
    if not math.isfinite(error) or (is_narrow and not (math.isfinite(power + noise_power) and noise_power > 1e-30)):
        return _measure_with_care(actual, expected, unit)
    norms = math.sqrt(power * max(power + 2 * cross + noise_power, 0))
    return Difference(
        error / span_of(signal) if unit == OF_RANGE else max(error, 1.0),
        unit,
        differing=differing / actual.size,
        sqnr=math.inf if not noise_power else 10 * math.log10(power / noise_power) if power else -math.inf,
        cosine=max(min((power + cross) / norms, 1.0), -1.0) if norms else math.nan,
    )


def _measure_with_care(actual: np.ndarray, expected: np.ndarray, unit: str) -> Difference:
    """For tensors with NaNs or infinities, or with squares that float32 cannot hold."""
    finite = np.isfinite(expected) & np.isfinite(actual)
    unequal = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if unequal[~finite].any() or (finite.all() and expected.dtype == np.float64):
        return Difference(math.inf, unit, float(unequal.mean()))
    rest = measure(actual[finite].astype(np.float64), expected[finite].astype(np.float64))
    return rest._replace(differing=float(unequal.mean()))


def span_of(values: np.ndarray) -> float:
    low, high = _extremes(values) if values.size else (0, 0)
    return (max(high, 0.0) - min(low, 0.0)) or 1.0


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """Both are NaN if any value is. `min` and `max` take several times as long to start."""
    return float(values.item(values.argmin())), float(values.item(values.argmax()))


def saturation(values: np.ndarray, tensor: TensorInfo) -> float:
    """The share of values at an end of their type. An end that stands for zero, as after a ReLU, does not count."""
    if not values.size:
        return 0.0
    if not tensor.quantization or values.dtype.kind not in "iu":
        return np.count_nonzero(np.isinf(values)) / values.size
    limits = np.iinfo(values.dtype)
    ends = {limits.min, limits.max} - {centre_of(tensor)}
    return sum(np.count_nonzero(values == end) for end in ends) / values.size


def centre_of(tensor: TensorInfo) -> int:
    """The zero point, if all channels share one."""
    return tensor.zero_point if isinstance(tensor.zero_point, int) else 0
