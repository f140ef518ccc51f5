"""The short sequences that lowerings are made of."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnkit.backends.tosa_ref.graph import PROPAGATE_NAN, Member, TosaGraph, Value, constant, sizes
from nnkit.ops.fixed_point import Rounding, split_scale
from nnkit.ops.fused import FusedActivation, output_bounds
from nnkit.tensor import Shape, TensorInfo


def signed_offset(tensor: TensorInfo) -> int:
    """TOSA computes on signed values, so a uint8 tensor is an int8 one that is 128 lower."""
    return -128 if tensor.dtype == np.uint8 else 0


def signed_dtype(tensor: TensorInfo) -> np.dtype:
    return np.dtype(np.int8) if tensor.dtype == np.uint8 else tensor.dtype


def signed_zero_point(tensor: TensorInfo) -> int:
    return int(np.max(tensor.zero_point)) + signed_offset(tensor)


class Emitter(TosaGraph):
    def __init__(self, rounding: Rounding | None) -> None:
        super().__init__()
        self.rounding = rounding

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.apply("RESHAPE", [x, sizes(shape)], shape, x.dtype)

    def slice(self, x: Value, start: Shape, shape: Shape) -> Value:
        return x if x.shape == shape else self.apply("SLICE", [x, sizes(start), sizes(shape)], shape, x.dtype)

    def unary(self, operator: str, x: Value, dtype: DTypeLike | None = None) -> Value:
        return self.apply(operator, [x], x.shape, dtype or x.dtype)

    def binary(self, operator: str, a: Value | float, b: Value | float, *attributes: Any) -> Value:
        """Broadcasts as numpy does. One side may be a number."""
        inputs, shape = self._aligned(a, b)
        return self.apply(operator, inputs, shape, inputs[0].dtype, *attributes)

    def multiply(self, a: Value | float, b: Value | float, shift: int = 0) -> Value:
        """For int32, the product is divided by `2**shift`, ties up."""
        inputs, shape = self._aligned(a, b)
        return self.apply("MUL", [*inputs, constant([shift], np.int8)], shape, inputs[0].dtype)

    def reduce(self, operator: str, x: Value, axis: int, *attributes: Any) -> Value:
        return self.apply(operator, [x], (*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype, axis, *attributes)

    def rescale(
        self,
        x: Value,
        dtype: DTypeLike,
        scale: tuple[ArrayLike, ArrayLike] = split_scale(1.0),
        zero_points: tuple[int, int] = (0, 0),
        *,
        double: bool = False,
    ) -> Value:
        """`scale` is a multiplier and a shift, or one of each for every channel."""
        multiplier, shift = np.atleast_1d(*scale)
        shift = np.where(multiplier == 0, 62, shift)  # TOSA bounds the values by the shift, even for a scale of 0
        dtypes = (x.dtype, np.dtype(dtype))
        inputs = [x, constant(multiplier, np.int32), constant(shift, np.int8)]
        inputs += [constant([point], kind) for point, kind in zip(zero_points, dtypes, strict=True)]
        double = self.rounding == "double" if self.rounding else double
        rounding = Member("RoundingMode", "DOUBLE_ROUND") if double else Member("RoundingMode", "SINGLE_ROUND")
        unsigned = (kind == np.uint8 for kind in dtypes)
        return self.apply("RESCALE", inputs, x.shape, dtype, True, rounding, multiplier.size > 1, *unsigned)

    def widen(self, x: Value, info: TensorInfo, headroom: int = 0) -> Value:
        """int32 steps from the zero point, times `2**headroom`."""
        return self.rescale(x, np.int32, split_scale(2.0**headroom), (signed_zero_point(info), 0))

    def narrow(self, x: Value, info: TensorInfo, scale: tuple[ArrayLike, ArrayLike], *, double: bool = True) -> Value:
        """Scales int32 values into a quantized tensor."""
        return self.rescale(x, signed_dtype(info), scale, (0, signed_zero_point(info)), double=double)

    def activate(self, x: Value, activation: FusedActivation, info: TensorInfo) -> Value:
        if output_bounds(activation, info) == output_bounds(None, info):
            return x
        bounds = (
            list(x.dtype.type(bound + signed_offset(info)).tobytes()) for bound in output_bounds(activation, info)
        )
        return self.apply("CLAMP", [x], x.shape, x.dtype, *bounds, PROPAGATE_NAN)

    def _aligned(self, a: Value | float, b: Value | float) -> tuple[list[Value], Shape]:
        given = [side for side in (a, b) if isinstance(side, Value)]
        shape = np.broadcast_shapes(*(value.shape for value in given))
        return [
            self.reshape(side, (1,) * (len(shape) - len(side.shape)) + side.shape)
            if isinstance(side, Value)
            else constant(np.full((1,) * len(shape), side, given[0].dtype))
            for side in (a, b)
        ], shape
