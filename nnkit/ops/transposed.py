"""Transposed convolution, on NHWC data."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from nnkit.limits import limits
from nnkit.ops.base import Operands, require
from nnkit.ops.convolution import GroupedSum
from nnkit.ops.windows import WIDEST_ITEM
from nnkit.tensor import Shape


@dataclass(frozen=True, kw_only=True)
class TransposeConvolution2d(GroupedSum):
    """Input pixel `i` adds its product with tap `t` to output pixel `i * stride + t * dilation - padding before`.

    Weights are [output channels, height, width, input channels / groups]. `padding` is cut from the whole result,
    and `output_padding` then extends its end.
    """

    output_padding: Shape = (0, 0)

    def output_sizes(self, x: Shape, weights: Shape) -> Shape:
        require(len(x) == len(weights), f"the input must have rank {len(weights)}, not {x}")
        require(min(self.output_padding) >= 0, f"the output padding {self.output_padding} is negative")
        axes = zip(x[1:-1], self.stride, self.window(weights).extent, self.output_padding, strict=True)
        uncut = [(size - 1) * step + span + extra for size, step, span, extra in axes]
        nbytes = math.prod((x[0], *uncut, weights[0])) * WIDEST_ITEM
        limits.check("memory_bytes", nbytes, "the size in bytes of its sums before the padding is cut")
        return tuple(size - sum(pad) for size, pad in zip(uncut, self.padding, strict=True))

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sizes = self.output_sizes(x.shape, weights.shape)
        uncut = (size + sum(pad) for size, pad in zip(sizes, self.padding, strict=True))
        sums = np.zeros((len(x), *uncut, len(weights)), x.dtype)
        pixels = x.reshape(-1, self.groups, weights.shape[-1]).swapaxes(0, 1)
        for position in itertools.product(*map(range, weights.shape[1:-1])):
            tap = weights[:, *position].reshape(self.groups, -1, weights.shape[-1])
            reached = (
                slice(index * gap, index * gap + (size - 1) * step + 1, step)
                for index, gap, size, step in zip(position, self.dilation, x.shape[1:-1], self.stride, strict=True)
            )
            sums[:, *reached] += (pixels @ tap.swapaxes(1, 2)).swapaxes(0, 1).reshape(*x.shape[:-1], len(weights))
        return sums[:, *(slice(pad[0], pad[0] + size) for pad, size in zip(self.padding, sizes, strict=True))]

    def count_operations(self, operands: Operands) -> int:
        return 2 * math.prod(operands.inputs[0].shape[:-1]) * operands.inputs[1].size
