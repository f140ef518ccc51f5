"""Softmax."""

from dataclasses import dataclass

import numpy as np

from nnkit.ops import transcendental as fixed
from nnkit.ops.base import Operands, Operator, normalize_axis
from nnkit.ops.fixed_point import shift_right_half_away, split_scale
from nnkit.ops.real import on_reals
from nnkit.tensor import Tensor, TensorInfo

DIFFERENCE_BITS = 5  # integer bits of the scaled distance from a row's maximum
SUM_BITS = 12  # integer bits of the sum of exponentials


def has_probability_steps(info: TensorInfo) -> bool:
    """Whether 8-bit values count 256ths up from their lowest, as LiteRT's softmax and sigmoid need."""
    is_8_bit = info.quantization is not None and info.dtype.itemsize == 1
    return is_8_bit and abs(info.scale * 256 - 1) <= 1e-3 and info.zero_point == np.iinfo(info.dtype).min


@dataclass(frozen=True, kw_only=True)
class Softmax(Operator):
    beta: float = 1.0
    axis: int = -1

    def infer(self, x: Tensor) -> TensorInfo:
        normalize_axis(self.axis, x.rank)
        return x.info

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        data, output = operands.inputs[0], operands.output
        if data.dtype == output.dtype and has_probability_steps(output):
            return self._compute_8_bit(x, data)
        return on_reals(self.real, operands, x)

    def real(self, x: np.ndarray) -> np.ndarray:
        exponentials = np.exp((x - x.max(self.axis, keepdims=True, initial=-np.inf)) * self.beta)
        return exponentials / exponentials.sum(self.axis, keepdims=True)

    def exponentials(self, data: TensorInfo) -> np.ndarray:
        """For 8-bit data: exp in Q0.31 of each distance from the row's maximum, 0 to 255."""
        fraction_bits = 31 - DIFFERENCE_BITS
        multiplier, shift = map(int, split_scale(min(self.beta * data.scale * 2**fraction_bits, fixed.INT32_MAX)))
        left_shift = max(31 - shift, 0)
        distances = np.arange(256)
        in_range = distances <= (2**DIFFERENCE_BITS - 1 << fraction_bits) >> left_shift
        scaled = fixed.multiply(-distances * in_range << left_shift, multiplier)
        return fixed.exp_of_negative(scaled, DIFFERENCE_BITS) * in_range

    def _compute_8_bit(self, x: np.ndarray, data: TensorInfo) -> np.ndarray:
        exponentials = self.exponentials(data)[x.max(self.axis, keepdims=True).astype(np.int64) - x]
        total = shift_right_half_away(exponentials, SUM_BITS).sum(self.axis, keepdims=True)
        headroom = fixed.count_leading_zeros(total)
        reciprocal = fixed.one_over_one_plus((total << headroom) - 2**31)
        steps = shift_right_half_away(fixed.multiply(exponentials, reciprocal), SUM_BITS - headroom + 31 - 8)
        return (np.minimum(steps, 255) + np.iinfo(x.dtype).min).astype(x.dtype)


@dataclass(frozen=True, kw_only=True)
class LogSoftmax(Operator):
    axis: int = -1

    def infer(self, x: Tensor) -> TensorInfo:
        normalize_axis(self.axis, x.rank)
        return x.info

    def real(self, x: np.ndarray) -> np.ndarray:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        return on_reals(self.real, operands, x)
