"""A tensor of the reference, as it stands for one of a candidate's."""

from dataclasses import dataclass

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network
from nnkit.judging.measures import stored_alike
from nnkit.judging.unrounded import Bounds, real
from nnkit.passes.layout import channels_first, channels_last
from nnkit.passes.layout.rules import Axes
from nnkit.tensor import Shape, Tensor, TensorInfo


@dataclass(frozen=True)
class Counterpart:
    tensor: Tensor
    shape: Shape  # ours, which its values take once they are transposed
    axes: Axes = ()  # the transpose from its layout to ours, if they differ
    bounds: Bounds | None = None  # outside them, an activation that follows discards any difference

    def as_ours(self, values: np.ndarray) -> np.ndarray:
        if values.shape != self.tensor.shape or (self.shape == values.shape and not self.axes):
            return values
        return np.ascontiguousarray(values.transpose(self.axes) if self.axes else values).reshape(self.shape)

    def as_theirs(self, values: np.ndarray) -> np.ndarray:
        if values.shape != self.shape or (self.tensor.shape == values.shape and not self.axes):
            return values
        moved = values.reshape(transposed(self.tensor.shape, self.axes))
        return np.ascontiguousarray(moved.transpose(np.argsort(self.axes))) if self.axes else moved

    def real_for(self, ours: Tensor, theirs: np.ndarray) -> np.ndarray:
        """Its real values, in our layout."""
        values = self.as_ours(real(self.tensor, theirs))
        is_real = ours.quantization or (ours.is_float and ours.bits < 32)
        return values.astype(np.float32 if is_real else ours.dtype, copy=False)

    def for_ours(self, ours: Tensor, theirs: np.ndarray) -> np.ndarray:
        """Its values, as our tensor would store them."""
        if self.tensor.quantization and self.tensor.quantization.axis is not None:
            return convert(self.real_for(ours, theirs), TensorInfo(ours.shape, np.dtype(np.float32)), ours)
        return convert(self.as_ours(theirs), self.tensor, ours)

    def from_ours(self, ours: Tensor, values: np.ndarray) -> np.ndarray:
        """Our tensor's stored or real values, as it would store them."""
        source = ours if values.dtype == ours.dtype else TensorInfo(values.shape, values.dtype)
        return convert(self.as_theirs(values), source, self.tensor)

    def comparable(self, ours: Tensor, actual: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Our values and its own: as stored or, if they are stored differently, as real values."""
        if stored_alike(ours, self.tensor):
            expected = self.as_ours(theirs)
            if not self.bounds:
                return actual, expected
            low, high = ours.quantize(self.bounds)
            return actual.clip(low, high), expected.clip(low, high)
        if _is_plain_integer(ours) and _is_plain_integer(self.tensor):
            return actual, self.for_ours(ours, theirs)
        return self.bounded(ours.dequantize(actual)), self.bounded(self.as_ours(self.tensor.dequantize(theirs)))

    def bounded(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*self.bounds) if self.bounds else values


Pairing = dict[str, Counterpart]


def _is_plain_integer(tensor: TensorInfo) -> bool:
    return (tensor.is_integer or tensor.dtype == np.bool_) and not tensor.quantization


def convert(values: np.ndarray, source: TensorInfo, target: TensorInfo) -> np.ndarray:
    if stored_alike(source, target):
        return values
    if _is_plain_integer(source) and _is_plain_integer(target):
        return values.astype(target.dtype)
    reals = source.dequantize(values)
    return target.quantize(np.nan_to_num(reals) if target.quantization else reals)


def pair_with_itself(network: Network) -> Pairing:
    return {tensor.name: Counterpart(tensor, tensor.shape) for tensor in network.activations}


def transposed(shape: Shape, axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes or range(len(shape)))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def moves_values(shape: Shape, axes: Axes) -> bool:
    order = [axis for axis in axes if shape[axis] > 1]
    return order != sorted(order)


def layout_change(theirs: Shape, ours: Shape) -> Axes | None:
    """The transpose between channels first and last that makes our shape of theirs: () for none, None if none does."""
    if theirs == ours:
        return ()
    options = (channels_last(len(theirs)), channels_first(len(theirs))) if len(theirs) > 2 else ()
    return next((axes for axes in options if transposed(theirs, axes) == ours), None)


def transposition_of(layer: Layer) -> Axes | None:
    """The permutation, if the layer is a Transpose or a Reshape that only moves a channel axis as one would."""
    if isinstance(layer.attributes, ops.Transpose):
        return layer.attributes.permutation
    shape = layer.inputs[0].shape if isinstance(layer.attributes, ops.Reshape) else ()
    axes = layout_change(shape, layer.outputs[0].shape) if shape else None
    return axes if axes and not moves_values(shape, axes) else None
