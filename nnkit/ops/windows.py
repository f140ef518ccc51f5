"""The geometry of a window that slides over the spatial axes of an NHWC tensor."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkit.limits import limits
from nnkit.ops.base import require
from nnkit.tensor import Shape

Padding = tuple[tuple[int, int], ...]  # (before, after) for each spatial axis
NO_PADDING: Padding = ((0, 0), (0, 0))
WIDEST_ITEM = 8  # bytes: integers are widened before they are padded
BAND_SIZE = 2**16  # values
SHORTEST_ROW = 512  # values. When numpy broadcasts, it copies any row that is shorter than its buffer.


def add_padding(a: Padding, b: Padding) -> Padding:
    return tuple(map(tuple, np.add(a, b).tolist()))


def same_padding(
    sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Padding:
    """TensorFlow's SAME: an output for every stride, with an odd pixel of padding going after."""
    require(min(stride) > 0, f"the stride must be positive, but is {tuple(stride)}")
    totals = (
        max(0, (size - 1) // step * step + (taps - 1) * gap + 1 - size)
        for size, taps, step, gap in zip(sizes, kernel, stride, dilation, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


@contextmanager
def in_bands(rows: int, row_size: int) -> Iterator[list[slice]]:
    """Runs of an image's rows that stay in the cache for several passes. Meanwhile numpy takes long rows in place."""
    step = max(BAND_SIZE // max(row_size, 1), 1)
    with np.errstate():  # which puts the buffer's size back
        np.setbufsize(SHORTEST_ROW)
        yield [slice(first, first + step) for first in range(0, rows, step)]


def flattened(view: np.ndarray, axes: int) -> np.ndarray:
    """With that many last axes as one. If that takes a copy, neighbours move as one item, which is much faster."""
    shape = (*view.shape[:-axes], math.prod(view.shape[-axes:]))
    if view.flags.c_contiguous:
        return view.reshape(shape)
    is_run = (view[(0,) * first].flags.c_contiguous for first in range(view.ndim))
    first = next((first for first, is_one in enumerate(is_run) if is_one), 0)
    if first <= view.ndim - axes:
        return view.reshape(shape)
    runs = view.reshape(*view.shape[:first], -1)
    return runs.view(f"V{runs.shape[-1] * view.itemsize}").copy().view(view.dtype).reshape(shape)


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Padding
    dilation: Shape

    def __post_init__(self) -> None:
        for name in ("kernel", "stride", "dilation"):
            require(min(getattr(self, name)) > 0, f"the {name} must be positive, but is {getattr(self, name)}")
        require(min(map(min, self.padding)) >= 0, f"the padding {self.padding} is negative")

    @cached_property
    def extent(self) -> Shape:
        """The kernel's size with its dilation's gaps."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True))

    def output_sizes(self, shape: Shape) -> Shape:
        """The spatial sizes of the output, for an input of this whole shape."""
        require(len(shape) == len(self.kernel) + 2, f"the input must have rank {len(self.kernel) + 2}, not {shape}")
        padded = [size + sum(pad) for size, pad in zip(shape[1:-1], self.padding, strict=True)]
        added = math.prod((shape[0], *padded, shape[-1])) - math.prod(shape)
        limits.check("memory_bytes", added * WIDEST_ITEM, "the size in bytes of its padding")
        room = [size - span for size, span in zip(padded, self.extent, strict=True)]
        require(min(room) >= 0, f"a window of {self.extent} does not fit the input {shape}")
        return tuple(spare // step + 1 for spare, step in zip(room, self.stride, strict=True))

    def pad(self, x: np.ndarray, value: float = 0) -> np.ndarray:
        if not any(map(any, self.padding)):
            return x
        if not isinstance(x, np.ndarray):  # a decomposition's term. On an array, `np.pad` is slow to start.
            return np.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=value)
        axes = list(zip(x.shape[1:-1], self.padding, strict=True))
        padded = np.full(
            (len(x), *(size + sum(pad) for size, pad in axes), x.shape[-1]), np.array(value).astype(x.dtype)
        )
        padded[:, *(slice(before, before + size) for size, (before, _) in axes)] = x
        return padded

    def patches(self, x: np.ndarray) -> np.ndarray:
        """A view of what the kernel meets at every output pixel: [batch, *output sizes, *kernel, channels]."""
        padded = np.ascontiguousarray(self.pad(x))
        batch, *spatial, channel = padded.strides
        steps = map(operator.mul, spatial * 2, (*self.stride, *self.dilation))
        axes = zip(padded.shape[1:-1], self.extent, self.stride, strict=True)
        shape = (len(x), *((size - span) // step + 1 for size, span, step in axes), *self.kernel, x.shape[-1])
        return np.ndarray(shape, x.dtype, padded, strides=(batch, *steps, channel))

    def taps(self, x: np.ndarray, pad_value: float = 0) -> Iterator[tuple[Shape, np.ndarray]]:
        """Each position in the kernel, with a view of the input that it meets at every output pixel."""
        axes = zip(self.kernel, self.dilation, self.output_sizes(x.shape), self.stride, strict=True)
        met = [
            [slice(tap * gap, tap * gap + (size - 1) * step + 1, step) for tap in range(taps)]
            for taps, gap, size, step in axes
        ]
        padded = self.pad(x, pad_value)
        for position, slices in zip(itertools.product(*map(range, self.kernel)), itertools.product(*met), strict=True):
            yield position, padded[:, *slices]
