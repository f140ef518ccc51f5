"""The last step of most operators: the fused activation, and saturation to the output's type."""

import functools
import math
from typing import Any, Literal

import numpy as np

from nnkit import dtypes
from nnkit.tensor import TensorInfo

FusedActivation = Literal["relu", "relu6", "relu_n1_to_1"] | None

REAL_BOUNDS: dict[FusedActivation, tuple[float, float]] = {
    None: (-math.inf, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
}


def output_bounds(activation: FusedActivation, output: TensorInfo) -> tuple[float, float]:
    """The least and the greatest value that the output may store."""
    return _bounds(activation, output.shape, output.dtype, output.quantization)


@functools.lru_cache(maxsize=1024)
def _bounds(activation: FusedActivation, *info: Any) -> tuple[float, float]:
    """By the fields of a `TensorInfo`, so that the cache holds no tensor."""
    (low, high), output = REAL_BOUNDS[activation], TensorInfo(*info)
    if output.is_float:
        return low, high
    if output.quantization:
        low, high = output.quantize([low, high]).tolist()
    limits = dtypes.bounds(output.dtype)
    return int(max(low, limits.min)), int(min(high, limits.max))


def finish(values: np.ndarray, activation: FusedActivation, output: TensorInfo) -> np.ndarray:
    """Stores real values, or steps from the zero point, in the output's type, with the activation applied."""
    if output.quantization:
        values = values + output.zero_point
    if activation or output.quantization:
        values = np.clip(values, *output_bounds(activation, output))
    return values.astype(output.dtype, copy=False)
