"""Keeping int8 weights clear of the sums that saturate on x86 without VNNI.

There ONNX Runtime and OpenVINO multiply bytes by two neighbouring weights at a time, and add the two in 16 bits.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnkit import ops
from nnkit.graph import Layer
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Shape, Tensor, TensorInfo

MOST_STEPS = 128  # of a pair's sum: 255 times that still fits


@dataclass(frozen=True)
class Pairs:
    """Among each output channel's weights, `firsts` are the places of those that may be paired with the next."""

    channel_axis: int
    firsts: np.ndarray

    @classmethod
    def of(cls, operator: WeightedSum, x: Shape, weights: Shape) -> "Pairs":
        channels = weights[operator.channel_axis]
        if isinstance(operator, ops.FullyConnected):
            stride = 2
        elif isinstance(operator, ops.Convolution2d | ops.TransposeConvolution2d):
            stride = 1 if weights[-1] % 2 else 2  # kernels differ in whether a pair may span two taps
        elif isinstance(operator, ops.DepthwiseConvolution2d) and channels > x[-1]:
            stride = 1  # it runs as a grouped convolution
        else:
            return cls(operator.channel_axis, np.arange(0))
        return cls(operator.channel_axis, np.arange(0, np.prod(weights) // channels - 1, stride))

    def with_room(self, real: np.ndarray, weights: TensorInfo) -> TensorInfo:
        """The weights on steps at which no pair can saturate, if they are rounded to the nearest."""
        assert weights.quantization
        reaches = np.abs(self._sums(real)).max(axis=None if weights.quantization.axis is None else 1, initial=0)
        scale = np.maximum(weights.scale, reaches / (MOST_STEPS - 1))
        return replace(weights, quantization=replace(weights.quantization, scale=scale))

    def can_saturate(self, weights: Tensor) -> bool:
        return weights.dtype == np.int8 and bool(self._excess(np.asarray(weights.value)).any())

    def trimmed(self, stored: np.ndarray) -> np.ndarray:
        """Less the step or two by which another rounding may overshoot."""
        channels = np.moveaxis(stored, self.channel_axis, 0).copy()
        channels.reshape(len(channels), -1)[:, self.firsts + 1] -= self._excess(stored).astype(stored.dtype)
        return np.ascontiguousarray(np.moveaxis(channels, 0, self.channel_axis))

    def _excess(self, stored: np.ndarray) -> np.ndarray:
        sums = self._sums(stored.astype(np.int16))
        return sums - sums.clip(-MOST_STEPS, MOST_STEPS)

    def _sums(self, weights: np.ndarray) -> np.ndarray:
        rows = np.moveaxis(weights, self.channel_axis, 0).reshape(weights.shape[self.channel_axis], -1)
        return rows[:, self.firsts] + rows[:, self.firsts + 1]


def is_clear_in_this_order(layer: Layer) -> bool:
    """A dense layer whose int8 weights cannot saturate, as they might with its inputs in another order."""
    if not (isinstance(layer.attributes, ops.FullyConnected) and layer.inputs[1].is_constant):
        return False
    x, weights, *_ = layer.inputs
    return weights.dtype == np.int8 and not Pairs.of(layer.attributes, x.shape, weights.shape).can_saturate(weights)
