"""Integer Winograd convolution, F(2, 3) along each axis, as the Ethos-N computes it."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnkit.ops.windows import Padding

# The weight transform is twice the textbook's, which keeps it in integers; the output transform halves it again.
WEIGHT_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
DATA_TRANSFORM = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
OUTPUT_TRANSFORM = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def round_mantissa(values: np.ndarray) -> np.ndarray:
    """Rounds to a sign, an 8-bit mantissa and an exponent: the one step that loses anything."""
    magnitude = np.abs(values)
    exponent = np.maximum(np.frexp(magnitude)[1] - 8, 0)
    mantissa = np.minimum((magnitude + ((1 << exponent) >> 1)) >> exponent, 255)
    return np.sign(values) * (mantissa << exponent)


def winograd_sums(x: np.ndarray, weights: np.ndarray, padding: Padding, *, lossy: bool = True) -> np.ndarray:
    """A stride-1 convolution's int64 sums, from NHWC data and OHWI weights without zero points.

    A kernel side of 1 is left untransformed. Longer ones are split into pieces of 3.
    """
    kernel = weights.shape[1:3]
    sizes = [size + sum(pad) - taps + 1 for size, pad, taps in zip(x.shape[1:3], padding, kernel, strict=True)]
    piece = [1 if taps == 1 else 3 for taps in kernel]  # kernel taps in a piece
    step = [1 if taps == 1 else 2 for taps in kernel]  # outputs of a tile
    axes = [axis for axis in (0, 1) if kernel[axis] > 1]
    spare_taps = [-taps % size for taps, size in zip(kernel, piece, strict=True)]
    tiles = [math.ceil(size / outputs) for size, outputs in zip(sizes, step, strict=True)]

    weights = np.pad(weights.astype(np.int64), ((0, 0), *((0, spare) for spare in spare_taps), (0, 0)))
    borders = ((padding[axis][0], padding[axis][1] + spare_taps[axis] + -sizes[axis] % step[axis]) for axis in (0, 1))
    x = np.pad(x.astype(np.int64), ((0, 0), *borders, (0, 0)))
    patches = sliding_window_view(sliding_window_view(x, piece[0] + step[0] - 1, 1), piece[1] + step[1] - 1, 2)

    products = np.zeros((*patches.shape[4:], len(x) * math.prod(tiles), len(weights)))
    for top, left in itertools.product(range(0, kernel[0], piece[0]), range(0, kernel[1], piece[1])):
        u = weights[:, top : top + piece[0], left : left + piece[1]].transpose(1, 2, 3, 0)
        v = patches[:, top :: step[0], left :: step[1]][:, : tiles[0], : tiles[1]].transpose(4, 5, 0, 1, 2, 3)
        for axis in axes:
            u, v = _transform(WEIGHT_TRANSFORM, u, axis), _transform(DATA_TRANSFORM, v, axis)
        if lossy:
            u, v = round_mantissa(u), round_mantissa(v)
        products += v.reshape(*products.shape[:3], -1).astype(np.float64) @ u.astype(np.float64)

    sums = products.astype(np.int64)
    for axis in axes:
        sums = _transform(OUTPUT_TRANSFORM, sums, axis) >> 1
    sums = sums.reshape(*step, len(x), *tiles, -1).transpose(2, 3, 0, 4, 1, 5)
    return sums.reshape(len(x), tiles[0] * step[0], tiles[1] * step[1], -1)[:, : sizes[0], : sizes[1]]


def _transform(matrix: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
