"""Real functions that numpy lacks."""

import math
from collections.abc import Callable

import numpy as np


def _each(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def erf(x: np.ndarray) -> np.ndarray:
    return _each(math.erf, x)


def erfc(x: np.ndarray) -> np.ndarray:
    return _each(math.erfc, x)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """C's division: integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b.astype(a.dtype))
    return np.power(a, b) if b.dtype.kind != "f" and (b >= 0).all() else np.power(a, b, dtype=np.float64)
