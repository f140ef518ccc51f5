"""Operators that rearrange values without changing them."""

import math
from dataclasses import dataclass

import numpy as np

from nnkit.ops.base import Operands, Operator, require
from nnkit.tensor import Shape, Tensor, TensorInfo


@dataclass(frozen=True, kw_only=True)
class Reshape(Operator):
    """One size may be -1, for whatever is left."""

    shape: Shape

    def infer(self, x: Tensor) -> TensorInfo:
        known = math.prod(size for size in self.shape if size != -1)
        shape = tuple(x.size // max(known, 1) if size == -1 else size for size in self.shape)
        require(self.shape.count(-1) <= 1 and math.prod(shape) == x.size, f"cannot reshape {x.shape} to {self.shape}")
        return x.with_shape(shape)

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        return x.reshape(operands.output.shape)

    def count_operations(self, operands: Operands) -> int:
        return 0
