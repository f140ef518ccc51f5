"""Dynamic-range arithmetic: float data is quantized to 8 bits as it arrives, to meet int8 weights."""

import numpy as np

from nnkit.tensor import round_half_away


def quantize_on_the_fly(x: np.ndarray, axes: tuple[int, ...], *, asymmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """Steps from the zero point, as float64, and their float32 scale. Each slice across `axes` has its own."""
    x = x.astype(np.float32, copy=False)
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(high > low, np.maximum(-low, high), 127)
        return round_half_away(x * (127 / reach)).astype(np.float64), reach / 127
    exact_scale = np.where(high > low, (high.astype(np.float64) - low) / 255, 1)
    zero_point, scale = round_half_away(-128 - low / exact_scale), exact_scale.astype(np.float32)
    stored = round_half_away(zero_point.astype(np.float32) + x * (1 / scale)).clip(-128, 127)
    return stored - zero_point, scale


def hybrid_product(x: np.ndarray, weights: np.ndarray, weight_scale: np.ndarray, *, asymmetric: bool) -> np.ndarray:
    """`x @ weights`, with each row of x quantized by itself."""
    steps, scale = quantize_on_the_fly(x, (-1,), asymmetric=asymmetric)
    return (steps @ weights.astype(np.float64)).astype(np.float32) * (scale * np.asarray(weight_scale, np.float32))
