"""Pooling, on NHWC data."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnkit.ops.base import Operands, Operator, require
from nnkit.ops.fused import FusedActivation, finish
from nnkit.ops.windows import NO_PADDING, Padding, Window
from nnkit.tensor import Shape, Tensor, TensorInfo


@dataclass(frozen=True, kw_only=True)
class Pooling2d(Operator):
    """Padding takes no part in a maximum or an average. Stored values are pooled as they are, without rescaling."""

    kind: Literal["max", "average"]
    kernel: Shape
    stride: Shape = (1, 1)
    padding: Padding = NO_PADDING
    activation: FusedActivation = None

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.stride, self.padding, (1,) * len(self.kernel))

    def infer(self, x: Tensor) -> TensorInfo:
        sizes = self.window.output_sizes(x.shape)
        covered = all(max(pad) < taps for pad, taps in zip(self.padding, self.kernel, strict=True))
        require(covered, f"with the padding {self.padding}, a window of {self.kernel} would hold no data")
        return x.with_shape((x.shape[0], *sizes, x.shape[-1]))

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        values = x.astype(np.float32 if x.dtype.kind == "f" else np.int64)
        pooled = self._maximum(values) if self.kind == "max" else self._average(values)
        return finish(pooled - operands.output.zero_point, self.activation, operands.output)

    def sums_and_counts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's sum, and how many of its values lie inside the input."""
        sums, counts = (
            functools.reduce(np.add, (view for _, view in self.window.taps(values)))
            for values in (x, np.ones_like(x[:1, ..., :1]))
        )
        return sums, counts

    def count_operations(self, operands: Operands) -> int:
        return operands.output.size * math.prod(self.kernel)

    def _maximum(self, x: np.ndarray) -> np.ndarray:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return functools.reduce(np.maximum, (view for _, view in self.window.taps(x, lowest)))

    def _average(self, x: np.ndarray) -> np.ndarray:
        sums, counts = self.sums_and_counts(x)
        return sums / counts if x.dtype.kind == "f" else np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
