"""What convolutions and dense layers share: sums of input times weight, a bias, then requantization."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkit import dtypes
from nnkit.ops.accumulators import stored_sums
from nnkit.ops.base import Operands, Operator, Trait, require, require_choice
from nnkit.ops.dynamic_range import quantize_on_the_fly
from nnkit.ops.fixed_point import Rounding
from nnkit.ops.fused import REAL_BOUNDS, FusedActivation, finish
from nnkit.ops.real import to_real
from nnkit.tensor import Shape, Tensor, TensorInfo


@dataclass(frozen=True, kw_only=True)
class WeightedSum(Operator):
    """Inputs: the data, the weights and, optionally, a bias for each output channel.

    Float data that meets quantized weights is itself quantized as it arrives, unless `weight_only`: then the weights
    stand for their real values. With float data, weights may have scales by blocks along their last axis.
    """

    traits = Trait.HAS_WEIGHTS | Trait.SUMS_PRODUCTS | Trait.FUSES_ACTIVATION | Trait.RESCALES

    activation: FusedActivation = None
    weight_only: bool = False
    channel_axis: ClassVar[int] = 0  # of the weights: the axis that counts output channels

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        raise NotImplementedError

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sums of products, in the arrays' own type, which must have no zero point."""
        raise NotImplementedError

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorInfo:
        require_choice("activation", self.activation, REAL_BOUNDS)
        shape = self.output_shape(x.shape, weights.shape)
        require(bias is None or bias.shape == shape[-1:], f"the bias must have {shape[-1]} values, but is {bias}")
        for tensor in (x, weights):
            require(tensor.is_float or tensor.quantization, f"{tensor.name!r} is {tensor}, with no scale")
        require(np.ndim(x.scale) == 0, f"the data must be quantized per tensor, but is {x}")
        require(x.is_float or weights.quantization, "quantized data needs quantized weights")
        require(bias is None or (bias.is_float) == (x.is_float), f"the bias {bias} does not suit {x}")
        require(x.is_float or not self.weight_only, f"weight-only quantization needs float data, not {x}")
        is_scaled_float = weights.is_float and weights.quantization
        require(self.weight_only or not is_scaled_float, f"{weights.dtype} weights with a scale need `weight_only`")
        axis = weights.quantization.axis if weights.quantization else None
        if has_blocks(weights):
            require(axis == weights.rank - 1 and weights.is_constant, "blocks must be along a constant's last axis")
            is_taken = self.weight_only or (x.is_float and getattr(self, "asymmetric_inputs", False))
            require(is_taken, "weights in blocks need `weight_only`, or float data and `asymmetric_inputs`")
        else:
            fits = axis in (None, self.channel_axis)
            require(fits, f"per-channel weights must be quantized along {self.channel_axis}")
        return x.with_shape(shape)

    def compute(self, operands: Operands, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        data, weights = operands.inputs[:2]
        if not data.quantization:
            if self.is_hybrid(operands):
                if has_blocks(weights):  # their scales do not factor out of the sums
                    weights = dequantized(weights)
                    w = np.asarray(weights.value)
                sums = self.hybrid_sums(weights, x, centred(w, weights, np.float64))
            else:
                sums = self.real_sums(weights, to_real(x, data), w)
            return finish(sums if bias is None else _biased(sums, bias), self.activation, operands.output)
        sums, rounding = self.exact_sums(operands, x, w), operands.rounding or self.litert_rounding(operands)
        bias = np.zeros(sums.shape[-1], np.int32) if bias is None else bias
        return stored_sums(sums, bias, self.output_scale(operands), rounding, self.activation, operands.output)

    def is_hybrid(self, operands: Operands) -> bool:
        """Whether float data meets quantized weights, and so is itself quantized as it arrives: dynamic range."""
        return not (self.weight_only or operands.inputs[0].quantization) and operands.inputs[1].quantization is not None

    def real_sums(self, weights: TensorInfo, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return self.accumulate(x, to_real(w, weights))

    def quantizes_asymmetrically(self, weights: TensorInfo) -> bool:
        """Whether, in dynamic range, the data gets a zero point."""
        return True

    def hybrid_sums(self, weights: TensorInfo, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The real sums in dynamic range. Each entry of the batch is quantized by itself."""
        asymmetric = self.quantizes_asymmetrically(weights)
        steps, scale = quantize_on_the_fly(x, tuple(range(1, x.ndim)), asymmetric=asymmetric)
        sums, weight_scale = self.accumulate(steps, w).astype(np.float32), np.asarray(weights.scale, np.float32)
        return sums * weight_scale * scale if self.scales_in_turn(weights) else sums * (weight_scale * scale)

    def scales_in_turn(self, weights: TensorInfo) -> bool:
        """Whether LiteRT applies both scales one by one. The last digit can tip a rounding in the next layer."""
        return self.quantizes_asymmetrically(weights) and self.channel_axis == 0

    def integer_sums(self, operands: Operands, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
        """The exact int64 accumulators, bias included."""
        sums = self.exact_sums(operands, x, w).astype(np.int64)
        if bias is not None:
            sums += bias
        return sums

    def output_scale(self, operands: Operands) -> np.ndarray:
        """Output steps per accumulator step, in float64: one value, or one for each channel."""
        data, weights = operands.inputs[:2]
        return data.scale * np.asarray(weights.scale, np.float64) / operands.output.scale

    def litert_rounding(self, operands: Operands) -> Rounding:
        has_narrow_bias = len(operands.inputs) > 2 and operands.inputs[2].dtype == np.int32
        return "16-bit" if operands.inputs[0].bits == 16 and not has_narrow_bias else "double"

    def count_operations(self, operands: Operands) -> int:
        return 2 * operands.output.size * self._depth(operands.inputs[1])

    def exact_sums(self, operands: Operands, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """In floats, which go through BLAS, and are exact while every partial sum fits their mantissa."""
        data, weights = operands.inputs[:2]
        if data.is_integer and data.bits + weights.bits <= 16:
            steps = centred(x, data, np.float32), centred(w, weights, np.float32)
            if self._depth(weights) <= 2**8 or self._largest_sum(*steps) < 0.9 * 2**24:  # the bound is rounded too
                return self.accumulate(*steps)
        return self.accumulate(centred(x, data, np.float64), centred(w, weights, np.float64))

    def _largest_sum(self, x: np.ndarray, w: np.ndarray) -> float:
        """By Cauchy and Schwarz, no sum of products exceeds the norm of its data times that of its weights."""
        rows = np.moveaxis(w, self.channel_axis, 0).reshape(w.shape[self.channel_axis], self._depth(w))
        data_squares = min(np.vdot(x, x), np.abs(x).max(initial=0) ** 2 * rows.shape[1])
        return math.sqrt(data_squares * np.einsum("ij,ij->i", rows, rows).max(initial=0))

    def _depth(self, weights: TensorInfo | np.ndarray) -> int:
        """Products in each sum."""
        return math.prod(size for axis, size in enumerate(weights.shape) if axis != self.channel_axis)


def _biased(sums: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Along whole rows of pixels, where numpy is fastest, and in place if the types allow."""
    bias = np.full(sums.shape[2:], dtypes.widened(bias)) if sums.ndim > 3 else dtypes.widened(bias)
    return np.add(sums, bias, out=sums if sums.dtype == bias.dtype else None)


def has_blocks(tensor: TensorInfo) -> bool:
    return bool(tensor.quantization and tensor.quantization.block_size)


def dequantized(constant: Tensor) -> Tensor:
    return Tensor.constant(f"{constant.name}/real", constant.dequantize(np.asarray(constant.value)))


def centred(stored: np.ndarray, info: TensorInfo, dtype: type[np.number]) -> np.ndarray:
    """Steps from the zero point."""
    values = stored.astype(dtype)
    if info.quantization and np.count_nonzero(info.zero_point):
        is_by_channel = info.quantization.axis is not None
        values -= info.quantization.broadcast(stored.ndim)[1].astype(dtype) if is_by_channel else dtype(info.zero_point)
    return values
