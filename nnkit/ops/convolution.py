"""Convolutions, on NHWC data."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkit.ops.base import require
from nnkit.ops.weighted import WeightedSum
from nnkit.ops.windows import NO_PADDING, Padding, Window, flattened, in_bands
from nnkit.tensor import Shape, TensorInfo

MOST_PATCH_VALUES = 2**26  # gathered at once, since all of them take the input's size times the kernel's


@dataclass(frozen=True, kw_only=True)
class SlidingSum(WeightedSum):
    """`stride` and `dilation` are (height, width); `padding` is ((top, bottom), (left, right))."""

    stride: Shape = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Shape = (1, 1)

    def window(self, weights: Shape) -> Window:
        require(len(weights) == len(self.stride) + 2, f"the weights must have rank {len(self.stride) + 2}: {weights}")
        return Window(weights[1:-1], self.stride, self.padding, self.dilation)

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
    if math.prod(window.kernel) > 1 and (patches := window.patches(x)).size <= MOST_PATCH_VALUES:
        rows = np.ascontiguousarray(flattened(patches, weights.ndim - 1)).reshape(-1, math.prod(weights.shape[1:]))
        return (rows @ weights.reshape(len(weights), -1).T).reshape(*patches.shape[: x.ndim - 1], len(weights))
    if window.kernel == window.stride == (1, 1) and window.padding == NO_PADDING and x.size:
        return (x.reshape(-1, x.shape[-1]) @ weights.reshape(len(weights), -1).T).reshape(*x.shape[:-1], len(weights))
    views = [view for _, view in window.taps(x)]
    by_tap = weights.reshape(len(weights), len(views), x.shape[-1])
    step = max(MOST_PATCH_VALUES // max(views[0].size, 1), 1)

    def partial_sums(first: int) -> np.ndarray:
        patches = _joined(views[first : first + step])
        return patches.reshape(-1, patches.shape[-1]) @ by_tap[:, first : first + step].reshape(len(weights), -1).T

    sums = functools.reduce(np.add, map(partial_sums, range(0, len(views), step)))
    return sums.reshape(*views[0].shape[:-1], len(weights))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution2d(SlidingSum):
    """Weights are [1, height, width, input channels * depth multiplier]."""

    channel_axis: ClassVar[int] = 3

    def channels_fit(self, channels: int, weights: Shape) -> bool:
        return weights[0] == 1 and channels > 0 and weights[-1] % channels == 0

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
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
