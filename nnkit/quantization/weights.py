"""Scales for weights and biases."""

from dataclasses import replace

import numpy as np

from nnkit import dtypes
from nnkit.tensor import Quantization, TensorInfo, ceil_div

LEAST_REACH, LEAST_SHARE, TINY = 1e-6, 1e-3, 1e-20  # of a channel, or of the largest if all are small
BIAS_STEPS = 2**28  # the most that a bias may take of a 32-bit accumulator
SUM_STEPS = 2**30  # and the products
NARROW_SHARES = np.linspace(1, 0.6, 9)  # of their reach, that 4-bit weights are tried on


def weight_info(real: np.ndarray, dtype: np.dtype, axis: int | None, block_size: int | None = None) -> TensorInfo:
    """Symmetric, with a scale for each channel along any `axis`, or for each block of a matrix's row."""
    channels = real.reshape(1, -1) if axis is None else np.moveaxis(real, axis, 0).reshape(real.shape[axis], -1)
    groups = channels.reshape(-1, block_size) if block_size else channels
    limits = dtypes.bounds(dtype)
    reaches = np.abs(groups).max(axis=1)
    least = min(LEAST_REACH, max(LEAST_SHARE * float(reaches.max()), TINY)) if reaches.any() else LEAST_REACH
    scales = np.maximum(reaches, least) / limits.max
    if dtypes.bits(dtype) < 8:  # so few steps are better spent on the many small weights

        def error(share: float) -> np.ndarray:
            step = share * scales[:, None]
            return np.square(np.rint(groups / step).clip(-limits.max, limits.max) * step - groups).sum(axis=1)

        scales = scales * NARROW_SHARES[np.argmin([error(share) for share in NARROW_SHARES], axis=0)]
    if block_size:  # TFLite holds the scales of blocks in float16
        halves = np.maximum(scales.astype(np.float16), np.finfo(np.float16).smallest_subnormal)
        blocks = halves.reshape(len(real), ceil_div(real.shape[1], block_size))
        return TensorInfo(real.shape, dtype, Quantization(blocks, 0, 1, block_size))
    return TensorInfo(real.shape, dtype, Quantization(scales, 0, axis))


def with_room_for(bias: np.ndarray, data: TensorInfo, weights: TensorInfo, axis: int | None) -> TensorInfo:
    """The weights on a coarser step, in the channels whose bias would otherwise overflow the accumulator."""
    scales = np.maximum(weights.scale, np.abs(bias) / (data.scale * BIAS_STEPS))
    return TensorInfo(weights.shape, weights.dtype, Quantization(scales.max() if axis is None else scales, 0, axis))


def with_room_for_sums(real: np.ndarray, weights: TensorInfo, channel_axis: int) -> TensorInfo:
    """The weights on steps at which no 8-bit data can make their sum wrap. That takes some 30,000 of them."""
    assert weights.quantization
    totals = np.abs(np.moveaxis(real, channel_axis, 0)).reshape(real.shape[channel_axis], -1).sum(axis=1)
    least = 255 * (totals.max() if weights.quantization.axis is None else totals) / SUM_STEPS
    return replace(weights, quantization=replace(weights.quantization, scale=np.maximum(weights.scale, least)))


def bias_info(channels: int, data: TensorInfo, weights: TensorInfo, dtype: np.dtype) -> TensorInfo:
    """On the accumulator's scale."""
    return TensorInfo((channels,), dtype, Quantization(data.scale * np.asarray(weights.scale), 0, 0))
