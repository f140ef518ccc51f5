"""Resampling."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnkit.ops.base import Operands, Operator, normalize_axis, require, require_choice
from nnkit.ops.real import on_reals
from nnkit.tensor import Shape, Tensor, TensorInfo

COORDINATES = (
    "asymmetric",
    "align_corners",
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
)

NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


@dataclass(frozen=True, kw_only=True)
class Resize(Operator):
    """Gives `axes` the sizes `size`. `coordinates` and `nearest` have ONNX's names and meanings.

    `scales` are output pixels per input pixel, for when they are not simply the ratio of the sizes.
    """

    size: Shape
    method: Literal["nearest", "bilinear"] = "bilinear"
    coordinates: str = "asymmetric"
    nearest: str = "floor"
    axes: tuple[int, ...] = (1, 2)
    scales: tuple[float, ...] | None = None

    def infer(self, x: Tensor) -> TensorInfo:
        require_choice("method", self.method, ("nearest", "bilinear"))
        require_choice("coordinates", self.coordinates, COORDINATES)
        require_choice("nearest", self.nearest, NEAREST)
        require(len(self.size) == len(self.axes) == len(self.scales or self.axes), "each axis needs a size")
        require(x.size and all(size > 0 for size in self.size), f"cannot resize {x.shape} to {self.size}")
        sizes = {normalize_axis(axis, x.rank): size for axis, size in zip(self.axes, self.size, strict=True)}
        return x.with_shape(tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape)))

    def positions(self, shape: Shape, index: int) -> np.ndarray:
        """Where each output pixel along `axes[index]` lies in an input of this shape, in float32."""
        before, after = shape[self.axes[index]], self.size[index]
        pixels = np.arange(after, dtype=np.float32)
        length = before * self.scales[index] if self.scales else after
        step = np.float32(before) / np.float32(length)
        match self.coordinates:
            case "asymmetric":
                return pixels * step
            case "align_corners":
                return pixels * (np.float32(before - 1) / np.float32(length - 1) if after > 1 else 0)
            case "tf_half_pixel_for_nn":
                return (pixels + 0.5) * step
            case "pytorch_half_pixel" if after == 1:
                return pixels
            case "half_pixel_symmetric":
                return (pixels + 0.5) * step - 0.5 + before / 2 * (1 - after / length)
        return (pixels + 0.5) * step - 0.5

    def nearest_indices(self, shape: Shape, index: int) -> np.ndarray:
        """The input pixel that each output pixel along `axes[index]` copies."""
        return NEAREST[self.nearest](self.positions(shape, index)).astype(int).clip(0, shape[self.axes[index]] - 1)

    def neighbours(self, shape: Shape, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The input pixels on either side of each output pixel along `axes[index]`, and the second one's weight."""
        positions = self.positions(shape, index).clip(0, shape[self.axes[index]] - 1)
        return np.floor(positions).astype(int), np.ceil(positions).astype(int), positions - np.floor(positions)

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        if self.method == "nearest":
            for index, axis in enumerate(self.axes):
                x = x.take(self.nearest_indices(x.shape, index), axis)
            return x
        return on_reals(lambda real: functools.reduce(self._interpolate, range(len(self.axes)), real), operands, x)

    def _interpolate(self, x: np.ndarray, index: int) -> np.ndarray:
        axis = self.axes[index] % x.ndim
        low, high, weight = self.neighbours(x.shape, index)
        weight = weight.reshape(-1, *[1] * (x.ndim - axis - 1))
        return x.take(low, axis) * (1 - weight) + x.take(high, axis) * weight
