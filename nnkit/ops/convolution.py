"""Convolutions, on NHWC data."""

import functools
import math
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np

from nnkit.ops.base import require
from nnkit.ops.weighted import WeightedSum
from nnkit.ops.windows import NO_PADDING, Padding, Window, flattened, in_bands
from nnkit.tensor import Shape, TensorInfo, ceil_div

# Patches take the input's size times the kernel's. So they are gathered for a band of rows at a time and, since one row
# may be all that there is, a large input's for a few taps at a time.
BAND_VALUES, MOST_PATCH_VALUES = 2**22, 2**26

_window = functools.lru_cache(maxsize=1024)(Window)  # which checks itself when it is made


@dataclass(frozen=True, kw_only=True)
class SlidingSum(WeightedSum):
    """`stride` and `dilation` are (height, width); `padding` is ((top, bottom), (left, right))."""

    stride: Shape = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Shape = (1, 1)

    def window(self, weights: Shape) -> Window:
        require(len(weights) == len(self.stride) + 2, f"the weights must have rank {len(self.stride) + 2}: {weights}")
        return _window(weights[1:-1], self.stride, self.padding, self.dilation)

    def output_sizes(self, x: Shape, weights: Shape) -> Shape:
        return self.window(weights).output_sizes(x)

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        sizes = self.output_sizes(x, weights)
        require(self.channels_fit(x[-1], weights), f"the weights {weights} do not fit {x[-1]} input channels")
        return (x[0], *sizes, weights[self.channel_axis])

    def channels_fit(self, channels: int, weights: Shape) -> bool:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class GroupedSum(SlidingSum):
    """Each of `groups` equal runs of output channels sees only its own run of input channels."""

    groups: int = 1

    def channels_fit(self, channels: int, weights: Shape) -> bool:
        return self.groups > 0 and channels == weights[-1] * self.groups and weights[0] % self.groups == 0

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        window = self.window(weights.shape)
        if self.groups == 1:
            return _correlate(window, x, weights)
        groups = zip(np.split(x, self.groups, axis=-1), np.split(weights, self.groups), strict=True)
        return _joined([_correlate(window, *group) for group in groups])


@dataclass(frozen=True, kw_only=True)
class Convolution2d(GroupedSum):
    """Weights are [output channels, height, width, input channels / groups]."""

    def quantizes_asymmetrically(self, weights: TensorInfo) -> bool:
        return self.groups > 1 or bool(np.ptp(weights.scale))


@dataclass(frozen=True, kw_only=True)
class Convolution3d(GroupedSum):
    """On NDHWC data. Weights are [output channels, depth, height, width, input channels / groups]."""

    stride: Shape = (1, 1, 1)
    padding: Padding = ((0, 0),) * 3
    dilation: Shape = (1, 1, 1)


def _correlate(window: Window, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    patches = window.patches(x)
    pixels, taps = patches.shape[: x.ndim - 1], math.prod(window.kernel)
    by_tap = weights.reshape(len(weights), taps, x.shape[-1])
    step = max(MOST_PATCH_VALUES // max(math.prod(pixels) * x.shape[-1], 1), 1)

    def partial_sums(band: np.ndarray, first: int) -> np.ndarray:
        if step >= taps:
            rows = np.ascontiguousarray(flattened(band, weights.ndim - 1))
        else:
            rows = _joined([band[..., *at, :] for at in islice(np.ndindex(window.kernel), first, first + step)])
        sums = rows.reshape(-1, rows.shape[-1]) @ by_tap[:, first : first + step].reshape(len(weights), -1).T
        return sums.reshape(*rows.shape[:-1], len(weights))

    def sums_of(band: np.ndarray) -> np.ndarray:
        return functools.reduce(np.add, (partial_sums(band, first) for first in range(0, taps, step)))

    if taps == 1 or patches.size <= BAND_VALUES:
        return sums_of(patches)
    sums, height = (
        np.empty((*pixels, len(weights)), np.result_type(x, weights)),
        ceil_div(BAND_VALUES, patches[:, 0].size),
    )
    for top in range(0, pixels[1], height):
        sums[:, top : top + height] = sums_of(patches[:, top : top + height])
    return sums


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution2d(SlidingSum):
    """Weights are [1, height, width, input channels * depth multiplier]."""

    channel_axis: ClassVar[int] = 3

    def channels_fit(self, channels: int, weights: Shape) -> bool:
        return weights[0] == 1 and channels > 0 and weights[-1] % channels == 0

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if weights.shape[-1] == 1:  # einsum would take a lone channel's taps in another order
            return self.accumulate(x, weights.repeat(2, axis=-1))[..., :1].copy()
        if weights.shape[-1] != x.shape[-1]:
            x = np.repeat(x, weights.shape[-1] // x.shape[-1], axis=-1)
        # numpy is fastest along whole rows of pixels, so each tap's weights are repeated for one.
        taps = self.window(weights.shape).patches(x).transpose(0, 1, 3, 4, 2, 5)
        batch, height, _, _, width, channels = taps.shape
        factors = flattened(weights[0, :, :, None].astype(x.dtype).repeat(width, axis=2), 2)
        sums = np.empty((batch, height, width * channels), x.dtype)
        with in_bands(height, batch * width * channels) as bands:
            for rows in bands:
                np.einsum("nyijk,ijk->nyk", flattened(taps[:, rows], 2), factors, out=sums[:, rows])
        return sums.reshape(batch, height, width, channels)
