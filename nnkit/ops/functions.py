"""Real functions that numpy lacks, and functions of quantized values as LiteRT tabulates them."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nnkit import dtypes
from nnkit.tensor import TensorInfo, round_half_away

Function = Callable[[np.ndarray], np.ndarray]
BYTES = np.arange(256, dtype=np.uint8)
INTERVALS = 512  # of a 16-bit table
ERFC_REACH, ERFC_STEPS = 4, 2**11  # of its table: the largest input, and the entries in each unit


def _each(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def erf(x: np.ndarray) -> np.ndarray:
    return _each(math.erf, x)


def erfc(x: np.ndarray) -> np.ndarray:
    """Python's is slow, so in float32 it gets only the values for which an estimate could round either way."""
    if x.dtype != np.float32 or x.size < ERFC_STEPS:
        return _each(math.erfc, x)
    inside = np.fmin(np.fmax(x, -ERFC_REACH), ERFC_REACH)
    nearest = np.rint(inside * ERFC_STEPS) / ERFC_STEPS
    place, gap = (nearest * ERFC_STEPS).astype(np.intp) + ERFC_REACH * ERFC_STEPS, inside - nearest  # both exact
    values, slopes = _erfc_table()
    bend = gap * (gap * (2 * nearest * nearest - 1) / 3 - nearest)  # Taylor's next two terms, relative to the slope's
    estimate = values.take(place) + slopes.take(place) * gap * (1 + bend.astype(np.float64))  # good to 1e-11 of itself
    result = (estimate * (1 - 1e-10)).astype(np.float32)
    is_unsure = (result != (estimate * (1 + 1e-10)).astype(np.float32)) | ~(x <= ERFC_REACH)  # far below, it is 2
    result[is_unsure] = _each(math.erfc, x[is_unsure])
    return result


@functools.cache
def _erfc_table() -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(-ERFC_REACH, ERFC_REACH, 2 * ERFC_REACH * ERFC_STEPS + 1)
    return _each(math.erfc, x), np.exp(-x * x) * (-2 / math.sqrt(math.pi))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """C's division: integers round towards zero."""
    return a / b if dtypes.is_float(a.dtype) else (a - np.fmod(a, b)) // b


def power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if dtypes.is_float(a.dtype):
        return np.power(a, b.astype(a.dtype))
    return np.power(a, b) if not dtypes.is_float(b.dtype) and (b >= 0).all() else np.power(a, b, dtype=np.float64)


def rounded_once(function: Function, x: np.ndarray) -> np.ndarray:
    """numpy's float32 functions may be a few units out in the last place, and differently so on each processor."""
    return function(x.astype(np.float64)).astype(np.float32)


def once_for_each_value(function: Function, x: np.ndarray) -> np.ndarray:
    """An elementwise function. Many bytes are sooner looked up in a table of it."""
    is_many_bytes = x.dtype in (np.int8, np.uint8) and x.size > 4 * len(BYTES)
    return function(BYTES.view(x.dtype)).take(x.view(np.uint8)) if is_many_bytes else function(x)


def tabulated(function: Function, x: np.ndarray, data: TensorInfo, output: TensorInfo) -> np.ndarray:
    """The output's steps from its zero point. 8-bit data has an entry for each value; 16-bit data is interpolated."""
    if data.bits == 8:
        steps = function(data.dequantize(x)) * (1 / np.float32(output.scale))
        return round_half_away(steps.clip(-(2**16), 2**16)).astype(np.int64)
    ends = np.array([-(2**15), 2**15 - 1])
    return interpolate(table_16_bit(function, data.dequantize(ends), output.dequantize(ends)), x)


def table_16_bit(function: Function, domain: np.ndarray, codomain: np.ndarray) -> np.ndarray:
    """513 samples, each moved to halve the error in the middle of its interval. The ends' type sets the precision."""
    (low, high), steps_per_unit = domain, 2**16 / (codomain[1] - codomain[0])
    width = (high - low) / INTERVALS
    edges = low + np.arange(INTERVALS + 1, dtype=domain.dtype) * width
    exact, middles, last = (function(points) * steps_per_unit for points in (edges, edges[:-1] + width / 2, domain[1:]))
    samples = round_half_away(exact[:-1])
    errors = round_half_away((exact[1:] + samples) / 2) - round_half_away(middles)
    table = np.append(samples - round_half_away(errors / 2), round_half_away(last))
    return table.clip(-(2**15), 2**15 - 1).astype(np.int64)


def interpolate(table: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Looks up int16 values: the top nine bits choose the interval."""
    index = INTERVALS // 2 + (x >> 7)
    return table[index] + (((table[index + 1] - table[index]) * (x & 0x7F) + 64) >> 7)
