"""Pooling, on data whose channels come last."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nnkit import dtypes
from nnkit.ops.base import Operands, Operator, Trait, require, require_choice
from nnkit.ops.fused import REAL_BOUNDS, FusedActivation, finish
from nnkit.ops.real import on_reals
from nnkit.ops.windows import NO_PADDING, Padding, Window
from nnkit.tensor import Shape, Tensor, TensorInfo

FEW_TAPS = 2**14


@dataclass(frozen=True, kw_only=True)
class Pooling(Operator):
    """The kind "l2" is the root of the mean square.

    Padding takes no part, except that an average counts `counted_padding`, the part next to the data, as zeros.
    """

    traits = Trait.FUSES_ACTIVATION | Trait.KEEPS_QUANTIZATION

    kind: Literal["max", "average", "l2"]
    kernel: Shape
    stride: Shape = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Shape = (1, 1)
    counted_padding: Padding | None = None
    activation: FusedActivation = None

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.stride, self.padding, self.dilation)

    def is_plain(self, operands: Operands) -> bool:
        """Whether this is a maximum or an average of stored values as they are, with no gaps and no counted padding."""
        data, output = operands.inputs[0], operands.output
        has_extras = max(self.dilation) > 1 or np.any(self.counted_padding or 0)
        return self.kind != "l2" and not has_extras and data.quantization == output.quantization

    def infer(self, x: Tensor) -> TensorInfo:
        require_choice("kind", self.kind, ("max", "average", "l2"))
        require_choice("activation", self.activation, REAL_BOUNDS)
        sizes = self.window.output_sizes(x.shape)
        covered = all(max(pad) < span for pad, span in zip(self.padding, self.window.extent, strict=True))
        require(covered or self.counted_padding, f"with the padding {self.padding}, a window would hold no data")
        most_taps = max(math.prod(x.shape[1:-1]) * 2 ** len(sizes), FEW_TAPS)  # each takes time, even over padding
        require(math.prod(self.kernel) <= most_taps, f"the window {self.kernel} is far larger than the input {x.shape}")
        return x.with_shape((x.shape[0], *sizes, x.shape[-1]))

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        pooled = self._maxima if self.kind == "max" else self.real
        if dtypes.is_float(x.dtype) or (operands.all_quantized and not self.is_plain(operands)):
            return on_reals(pooled, operands, x, activation=self.activation)
        stays_narrow = self.kind == "max" and operands.all_quantized and x.dtype in (np.int8, np.uint8)
        stored = pooled(x if stays_narrow else x.astype(np.int64))
        return finish(stored - np.int64(operands.output.zero_point), self.activation, operands.output)

    def sums_and_counts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's sum, and how many of its values count."""
        counted, window = np.ones_like(x[:1, ..., :1]), self.window
        if self.counted_padding:
            counted = np.pad(counted, ((0, 0), *self.counted_padding, (0, 0)), constant_values=1)
            rest = tuple(map(tuple, np.subtract(self.padding, self.counted_padding).tolist()))
            window = Window(window.kernel, window.stride, rest, window.dilation)
        return _combine(np.add, self.window, x), _combine(np.add, window, counted)

    def count_operations(self, operands: Operands) -> int:
        return operands.output.size * math.prod(self.kernel)

    def real(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "max":
            return _combine(np.maximum, self.window, x, -np.inf if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min)
        if self.kind == "l2":
            return np.sqrt(np.divide(*self.sums_and_counts(np.square(x))))
        sums, counts = self.sums_and_counts(x)
        return sums / counts if dtypes.is_float(x.dtype) else np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)

    def _maxima(self, x: np.ndarray) -> np.ndarray:
        """`real`, an axis at a time, which takes the sum of the kernel's sides and not their product."""
        for is_own in np.eye(len(self.kernel), dtype=bool)[::-1]:
            kernel, stride = (np.where(is_own, sizes, 1).tolist() for sizes in (self.kernel, self.stride))
            x = replace(self, kernel=kernel, stride=stride, padding=(is_own[:, None] * self.padding).tolist()).real(x)
        return x


def _combine(function: np.ufunc, window: Window, x: np.ndarray, pad_value: float = 0) -> np.ndarray:
    return functools.reduce(function, (view for _, view in window.taps(x, pad_value)))


@dataclass(frozen=True, kw_only=True)
class Pooling2d(Pooling):
    """On NHWC data."""


@dataclass(frozen=True, kw_only=True)
class Pooling3d(Pooling):
    """On NDHWC data."""

    stride: Shape = (1, 1, 1)
    padding: Padding = ((0, 0),) * 3
    dilation: Shape = (1, 1, 1)
