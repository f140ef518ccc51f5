"""Operators that collapse axes."""

import math
from dataclasses import dataclass

import numpy as np

from nnkit.ops.base import Operands, Operator, normalize_axis
from nnkit.ops.fixed_point import rescale, round_twice, split_scale
from nnkit.ops.fused import finish
from nnkit.ops.weighted import centred
from nnkit.tensor import Shape, Tensor, TensorInfo


@dataclass(frozen=True, kw_only=True)
class Reduction(Operator):
    axes: tuple[int, ...]
    keep_dims: bool = False

    def sorted_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted({normalize_axis(axis, rank) for axis in self.axes}))

    def count(self, shape: Shape) -> int:
        """How many values collapse into each output."""
        return math.prod(shape[axis] for axis in self.sorted_axes(len(shape)))

    def infer(self, x: Tensor) -> TensorInfo:
        axes = self.sorted_axes(x.rank)
        sizes = (1 if axis in axes else size for axis, size in enumerate(x.shape) if self.keep_dims or axis not in axes)
        return x.with_shape(tuple(sizes))

    def count_operations(self, operands: Operands) -> int:
        return operands.inputs[0].size


@dataclass(frozen=True, kw_only=True)
class Mean(Reduction):
    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        data, output, axes = operands.inputs[0], operands.output, self.sorted_axes(x.ndim)
        if not data.quantization:
            return x.mean(axes, np.float64, keepdims=self.keep_dims).astype(output.dtype)
        sums = centred(x, data, np.int64).sum(axes, keepdims=self.keep_dims)
        if operands.rounding:
            steps = rescale(sums, data.scale / output.scale / self.count(x.shape), operands.rounding)
        else:
            steps = round_twice(sums, *self.multiplier(operands))
        return finish(steps, None, output)

    def multiplier(self, operands: Operands) -> tuple[int, int]:
        """LiteRT's `(multiplier, shift)` from a sum to the mean. It divides by the count after rounding the scale."""
        count = self.count(operands.inputs[0].shape)
        multiplier, shift = map(int, split_scale(operands.inputs[0].scale / operands.output.scale))
        extra = min(count.bit_length() - 1, 32, 62 - shift)
        return (multiplier << extra) // count, shift + extra
