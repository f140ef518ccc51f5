"""How far one tensor is from another."""

import math

import numpy as np

from nnkit.tensor import TensorInfo


def unit_of(tensor: TensorInfo) -> str:
    return "of range" if tensor.dtype.kind in "fc" else "steps"


def largest_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """In steps for integers. For floats, relative to the expected tensor's range, zero included."""
    if expected.dtype.kind not in "fc":
        return float(np.abs(actual.astype(np.int64) - expected).max(initial=0))
    finite = np.isfinite(expected)
    if not (np.array_equal(actual[~finite], expected[~finite], equal_nan=True) and np.isfinite(actual[finite]).all()):
        return math.inf
    values = expected[finite].astype(np.result_type(expected, np.float64))
    span = abs(values.max(initial=0) - values.min(initial=0))
    return float(np.abs(actual[finite] - values).max(initial=0) / (span or 1))
