"""Elementwise arithmetic on two tensors, with numpy's broadcasting."""

from dataclasses import dataclass

import numpy as np

from nnkit.errors import ModelError
from nnkit.ops.base import Operands, Operator, require
from nnkit.ops.fixed_point import rescale
from nnkit.ops.fused import FusedActivation, finish
from nnkit.ops.weighted import centred
from nnkit.tensor import Shape, Tensor, TensorInfo


def broadcast_shape(*tensors: TensorInfo) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise ModelError(f"the shapes {[tensor.shape for tensor in tensors]} do not broadcast") from None


@dataclass(frozen=True)
class AdditionScales:
    """Integer addition moves both inputs up by `headroom` bits, scales them to a common step, and scales the sum."""

    headroom: int
    inputs: tuple[float, float]
    output: float

    @classmethod
    def of(cls, operands: Operands) -> "AdditionScales":
        a, b = operands.inputs
        headroom = 15 if a.dtype == np.int16 else 20
        common = 2 * max(a.scale, b.scale)
        return cls(headroom, (a.scale / common, b.scale / common), common / (2**headroom * operands.output.scale))


@dataclass(frozen=True, kw_only=True)
class Addition(Operator):
    activation: FusedActivation = None

    def infer(self, a: Tensor, b: Tensor) -> TensorInfo:
        require(a.dtype == b.dtype, f"the inputs' types differ: {a.dtype} and {b.dtype}")
        return a.with_shape(broadcast_shape(a, b))

    def compute(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not operands.output.quantization:
            return finish(a + b, self.activation, operands.output)
        scales, rounding = AdditionScales.of(operands), operands.rounding or "double"
        left, right = (
            rescale(centred(values, info, np.int64) << scales.headroom, scale, rounding)
            for values, info, scale in zip((a, b), operands.inputs, scales.inputs, strict=True)
        )
        return finish(rescale(left + right, scales.output, rounding), self.activation, operands.output)
