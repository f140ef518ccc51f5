"""How far one tensor is from another."""

import math
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.display.text import count, figure, percent
from nnkit.tensor import TensorInfo

STEPS, OF_RANGE = "steps", "of range"
MANY = 2**14  # values, of which a few are worth looking at first


class Difference(NamedTuple):
    """`error` is the largest difference and `mean` the mean signed one, both in the `unit`.

    `differing` is the share of values that differ, and `sqnr` is in decibels.
    """

    error: float
    unit: str
    differing: float = math.nan
    sqnr: float = math.nan
    cosine: float = math.nan
    mean: float = math.nan

    @property
    def relative(self) -> float:
        """The norm of the difference, as a share of the expected values' own."""
        return math.inf if self.error == math.inf else 10 ** (-self.sqnr / 20) if self.sqnr > -math.inf else 1.0


def stored_alike(a: TensorInfo, b: TensorInfo) -> bool:
    return a is b or (a.dtype == b.dtype and a.quantization == b.quantization)


def unit_of(dtype: np.dtype) -> str:
    return OF_RANGE if dtypes.is_inexact(dtype) else STEPS


def identical(a: np.ndarray, b: np.ndarray) -> bool:
    """A NaN equals a NaN."""
    if a is b or a.shape != b.shape:
        return a is b
    if a.size > MANY and not identical(a.flat[a.size // 2 : a.size // 2 + 64], b.flat[a.size // 2 : a.size // 2 + 64]):
        return False
    unequal = a != b
    if not unequal.size or not unequal.item(first := unequal.argmax()):
        return True
    return a.item(first) != a.item(first) and not (unequal & ((a == a) | (b == b))).any()


def largest_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return measure(actual, expected).error


def measure(actual: np.ndarray, expected: np.ndarray, zero_point: int = 0) -> Difference:
    """Integers differ in steps, and floats relative to the expected tensor's range, zero included.

    The error is infinite for another shape, and for a NaN or an infinity on one side only.
    """
    unit = unit_of(expected.dtype)
    if actual.shape != expected.shape:
        return Difference(math.inf, unit)
    if actual is not expected:
        actual, expected = dtypes.widened(actual), dtypes.widened(expected)
    if actual is expected or not (differing := np.count_nonzero(actual != expected)):
        return Difference(0.0, unit, 0.0, math.inf, 1.0, 0.0)
    if dtypes.is_complex(expected.dtype):
        return measure(np.stack([actual.real, actual.imag]), np.stack([expected.real, expected.imag]))
    with np.errstate(all="ignore"):
        # float32 holds the differences of most tensors, and is twice as fast.
        is_narrow = dtypes.bits(expected.dtype) <= (32 if unit == OF_RANGE else 16)
        signal: np.ndarray = expected.astype(np.float32 if is_narrow else np.float64, copy=False).ravel()
        noise = np.subtract(actual.ravel(), signal, dtype=signal.dtype)
        signal = signal - zero_point if zero_point and unit == STEPS else signal
        low, high = _extremes(noise)
        power, cross, noise_power = float(signal.dot(signal)), float(signal.dot(noise)), float(noise.dot(noise))
    error = max(high, -low)
    if not math.isfinite(error) or (is_narrow and not (math.isfinite(power + noise_power) and noise_power > 1e-30)):
        return _measure_with_care(actual, expected, unit)
    norms = math.sqrt(power * max(power + 2 * cross + noise_power, 0))
    size = span_of(signal) if unit == OF_RANGE else 1
    return Difference(
        error / size if unit == OF_RANGE else max(error, 1.0),
        unit,
        differing=differing / actual.size,
        sqnr=math.inf if not noise_power else 10 * math.log10(power / noise_power) if power else -math.inf,
        cosine=max(min((power + cross) / norms, 1.0), -1.0) if norms else math.nan,
        mean=float(noise.sum()) / noise.size / size,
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
    if not math.isfinite(high - low):
        return span_of(values[np.isfinite(values)])
    return (max(high, 0.0) - min(low, 0.0)) or 1.0


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """Both are NaN if any value is. `min` and `max` take several times as long to start."""
    return float(values.item(values.argmin())), float(values.item(values.argmax()))


def saturation(values: np.ndarray, tensor: TensorInfo) -> float:
    """The share of values at an end of their type. An end that stands for zero, as after a ReLU, does not count."""
    if not values.size:
        return 0.0
    if not tensor.quantization or not dtypes.is_integer(values.dtype):
        return np.count_nonzero(np.isinf(values)) / values.size
    limits = dtypes.bounds(values.dtype)
    ends = {limits.min, limits.max} - {centre_of(tensor)}
    return sum(np.count_nonzero(values == end) for end in ends) / values.size


def centre_of(tensor: TensorInfo) -> int:
    """The zero point, if all channels share one."""
    return tensor.zero_point if isinstance(tensor.zero_point, int) else 0


def amount(error: float, unit: str) -> str:
    if unit == STEPS:
        return count(int(error), "step") if float(error).is_integer() else f"{figure(error)} steps"
    return f"{percent(error) if error >= 1e-4 else format(error, '.2g')} of the range"


def distance(error: float, unit: str) -> str:
    if error == math.inf:
        return "beyond measure"
    return f"off by up to {amount(error, unit)}" if error else "identical"
