"""Weighted sums of floats that are known to be bytes less a zero point, as in dynamic quantization: 8-bit products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.families.epilogue import POINTWISE, Epilogue, Fused
from nnkit.backends.gpu_acc.families.scales import as_vectors
from nnkit.backends.gpu_acc.fusion import Fuser
from nnkit.backends.gpu_acc.kernel import Views
from nnkit.graph import Layer
from nnkit.tensor import Quantization, Tensor

DEEPEST = 2**31 // (2 * 255**2)  # so that no sum leaves 32 bits


def has_whole_weights(layer: Layer) -> bool:
    """Whether it is a bare dense or pointwise layer in float32, with whole weights that a byte can tell apart."""
    operator, tensors = layer.attributes, (*layer.inputs, *layer.outputs)
    if not isinstance(operator, ops.FullyConnected | ops.Convolution2d) or operator.activation or layer.inputs[2:]:
        return False
    if getattr(operator, "groups", 1) > 1 or Fused.of(layer).window != POINTWISE:
        return False
    weights = layer.inputs[1].value
    if weights is None or weights.shape[-1] > DEEPEST or any(tensor.dtype != np.float32 for tensor in tensors):
        return False
    return weights.max(initial=0) - weights.min(initial=0) <= 255 and np.array_equal(weights, np.rint(weights))


def layers_up_to(dense: Layer, fuser: Fuser) -> list[Layer]:
    """A cast of bytes, the subtraction of one byte and the dense layer, as ONNX's MatMulInteger is read. Or none."""

    def is_cast_of_bytes(layer: Layer | None) -> bool:
        return bool(layer and isinstance(layer.attributes, ops.Cast) and layer.inputs[0].dtype in (np.uint8, np.int8))

    centring = fuser.private_producer(dense.inputs[0]) if isinstance(dense.attributes, ops.FullyConnected) else None
    if not (centring and centring.attributes == ops.Subtraction()):
        return []
    values, zero_point = centring.inputs
    cast = fuser.private_producer(values)
    is_constant_byte = zero_point.value is not None and np.isin(zero_point.value, np.arange(-128, 256)).all()
    is_one_byte = zero_point.size == 1 and (is_constant_byte or is_cast_of_bytes(fuser.producer(zero_point)))
    return (
        [cast, centring, dense] if cast and is_cast_of_bytes(cast) and is_one_byte and has_whole_weights(dense) else []
    )


@dataclass(frozen=True, eq=False)
class WholeSums(Fused):
    """The zero point is known only at run time, so the epilogue takes its product with the weights off each sum."""

    @classmethod
    def through(cls, layers: Sequence[Layer]) -> "WholeSums":
        """A cast of bytes, the subtraction of a whole zero point from all rows or from runs of them, and the sum."""
        return cls(tuple(layers), layers[-1], layers[-1].outputs[0], (-math.inf, math.inf))

    @property
    def x(self) -> Tensor:
        return replace(self.layers[0].inputs[0], quantization=Quantization(1.0))

    @cached_property
    def weights(self) -> np.ndarray:
        return np.asarray(self.core.inputs[1].value).astype(np.int16).reshape(self.channels, -1)

    def epilogue(self, lanes: int, padded_channels: int, views: Views | None, added: np.ndarray | int = 0) -> Epilogue:
        zero_points, plain = self.layers[1].inputs[1], super().epilogue(lanes, padded_channels, views, added)
        bias, *others, _, y = plain.arguments
        weight_sums = as_vectors(np.resize(self.weights.sum(axis=1, dtype=np.int32), padded_channels), lanes)
        index = "0" if zero_points.size == 1 else "(uint)pixel / ZERO_POINT_PIXELS"
        return Epilogue(
            {**plain.defines, "QUANTIZED": True, "WHOLE_SUMS": True, "RESULT": "float", "ZERO_POINT_INDEX": index},
            {**plain.sizes, "ZERO_POINT_PIXELS": self.output.size // self.channels // zero_points.size},
            (np.concatenate([np.asarray(bias), weight_sums], axis=1), *others, zero_points, y),
        )
