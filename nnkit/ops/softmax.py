"""Softmax and its logarithm."""

import functools
from dataclasses import dataclass

import numpy as np

from nnkit.ops import transcendental as fixed
from nnkit.ops.base import Operands, Operator, Trait, fixed_range, normalize_axis, require
from nnkit.ops.fixed_point import rescale, round_once, shift_right_half_away, split_scale
from nnkit.ops.functions import interpolate, table_16_bit
from nnkit.ops.fused import finish
from nnkit.ops.real import on_reals
from nnkit.tensor import Quantization, Tensor, TensorInfo

DIFFERENCE_BITS = 5  # integer bits of the scaled distance from a row's maximum
SUM_BITS = 12  # integer bits of the sum of exponentials
EXP_RANGE = 10  # the 16-bit table of exp covers [-10, 0]


def _spans_zero_to_one(info: TensorInfo) -> bool:
    if not info.quantization:
        return False
    return abs(info.scale * (np.iinfo(info.dtype).max + 1 - info.zero_point) - 1) <= 1e-3 and (
        info.zero_point == np.iinfo(info.dtype).min or (info.dtype == np.int16 and info.zero_point == 0)
    )


def _scaled_distances(scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Minus each distance from 0 to 255 steps, in Q5.26, and whether it is near enough to count."""
    fraction_bits = 31 - DIFFERENCE_BITS
    multiplier, shift = map(int, split_scale(min(scale * 2**fraction_bits, 2**30 - 1)))
    left_shift = max(31 - shift, 0)
    distances = np.arange(256)
    in_range = distances <= (2**DIFFERENCE_BITS - 1 << fraction_bits) >> left_shift
    return fixed.multiply(-distances * in_range << left_shift, multiplier), in_range


@functools.lru_cache(maxsize=256)
def _exponentials(scale: float) -> np.ndarray:
    scaled, in_range = _scaled_distances(scale)
    return fixed.exp_of_negative(scaled, DIFFERENCE_BITS) * in_range


def _distances(x: np.ndarray, axis: int) -> np.ndarray:
    return x.max(axis, keepdims=True).astype(np.int64) - x


def _checked(x: Tensor, axis: int) -> TensorInfo:
    require(x.is_float or x.quantization, f"the input must be float or quantized, not {x.dtype}")
    normalize_axis(axis, x.rank)
    return x.info


@dataclass(frozen=True, kw_only=True)
class Softmax(Operator):
    """`exp(beta * x)`, divided by its sum along the axis."""

    traits = Trait.ALONG_AXIS | Trait.RESCALES
    beta: float = 1.0
    axis: int = -1

    def infer(self, x: Tensor) -> TensorInfo:
        return _checked(x, self.axis)

    def prescribed_quantization(self, dtype: np.dtype) -> Quantization | None:
        return fixed_range(dtype, 2**-8, 0)

    def is_fixed_point(self, operands: Operands) -> bool:
        """Whether the quantization is one that LiteRT has an integer kernel for."""
        data, output = operands.inputs[0], operands.output
        if data.dtype == np.int16:
            return output.dtype == np.int16 and output.zero_point == 0 and _spans_zero_to_one(output)
        is_full_range = _spans_zero_to_one(output) and output.zero_point == np.iinfo(output.dtype).min
        return data.bits == 8 and output.dtype in (data.dtype, np.int16) and is_full_range

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        data, output = operands.inputs[0], operands.output
        if x.size and (shares := self.integer_shares(operands)):
            table, whole, shift = shares
            terms = table[_distances(x, self.axis)]
            return finish(round_once(terms, whole // terms.sum(self.axis, keepdims=True), shift), None, output)
        if not (x.size and self.is_fixed_point(operands)):
            return on_reals(self.real, operands, x)
        steps = self._steps_16_bit(x, data) if x.dtype == np.int16 else self._steps_8_bit(x, data, output)
        return finish(steps, None, output)

    def real(self, x: np.ndarray) -> np.ndarray:
        exponentials = np.exp((x - x.max(self.axis, keepdims=True, initial=-np.inf)) * self.beta)
        return exponentials / exponentials.sum(self.axis, keepdims=True)

    def integer_shares(self, operands: Operands) -> tuple[np.ndarray, int, int] | None:
        """For 8-bit data with a range of its own, as in ONNX. In integers every device gets the same steps.

        They are exp in Q0.30 of each distance from the row's maximum, the steps in 1, and their fraction bits.
        """
        data, output = operands.inputs[0], operands.output
        are_bytes = all(
            t.bits == 8 and t.is_integer and t.quantization and t.quantization.axis is None for t in (data, output)
        )
        if not are_bytes or self.is_fixed_point(operands) or self.beta < 0 or not 2**-20 < output.scale < 1:
            return None
        shift = 61 + int(np.log2(output.scale))
        table = np.rint(np.exp(-self.beta * data.scale * np.arange(256)) * 2**30).astype(np.int64)
        return table, round(2**shift / output.scale), shift

    def exponentials(self, data: TensorInfo) -> np.ndarray:
        """For 8-bit data: exp in Q0.31 of each distance from the row's maximum, 0 to 255."""
        return _exponentials(float(np.float32(self.beta)) * data.scale).copy()

    def _steps_8_bit(self, x: np.ndarray, data: TensorInfo, output: TensorInfo) -> np.ndarray:
        exponentials = self.exponentials(data)[_distances(x, self.axis)]
        total = shift_right_half_away(exponentials, SUM_BITS).sum(self.axis, keepdims=True)
        excess = np.maximum(-fixed.count_leading_zeros(total), 0)  # LiteRT's own sum overflows in rows this long
        inverse, shift = fixed.reciprocal(total >> excess)
        shift += excess + SUM_BITS - 31 - output.bits
        return shift_right_half_away(fixed.multiply(exponentials, inverse), shift)

    def tables_16_bit(self, data: TensorInfo) -> tuple[np.ndarray, np.ndarray, float]:
        """For 16-bit data: the tables of exp and of 1 / (1 + x), and the first one's steps per step of the data."""
        codomain = np.array([-(2**15), 2**15 - 1]) * (2 / 65535)
        exp = table_16_bit(np.exp, np.array([-65535, 0]) * (EXP_RANGE / 65535), codomain)
        inverse = table_16_bit(lambda x: 1 / (1 + x), np.array([0.0, 1.0]), codomain)
        return exp, inverse, data.scale * float(np.float32(self.beta)) / (EXP_RANGE / 65535)

    def _steps_16_bit(self, x: np.ndarray, data: TensorInfo) -> np.ndarray:
        exp, inverse, scale = self.tables_16_bit(data)
        exponentials = interpolate(exp, fixed.saturate(rescale(-_distances(x, self.axis), scale, "double") + 32767, 15))
        total = exponentials.sum(self.axis, keepdims=True)
        bits = 32 - fixed.count_leading_zeros(total)
        fraction = fixed.saturate(round_once(total, 1 << 17, bits) - 2**16 - 2**15, 15)
        return round_once(exponentials, interpolate(inverse, fraction), bits - 1)


@dataclass(frozen=True, kw_only=True)
class LogSoftmax(Operator):
    """The logarithm of the softmax along the axis."""

    traits = Trait.ALONG_AXIS
    axis: int = -1

    def infer(self, x: Tensor) -> TensorInfo:
        return _checked(x, self.axis)

    def prescribed_quantization(self, dtype: np.dtype) -> Quantization | None:
        return Quantization(2**-4, np.iinfo(dtype).min + 255)

    def is_fixed_point(self, operands: Operands) -> bool:
        """Whether the quantization is the one that LiteRT has an integer kernel for: 16ths down from the highest."""
        output = operands.output
        is_8_bit = operands.is_one_quantized_type and output.bits == 8
        return is_8_bit and output.scale == 1 / 16 and output.zero_point == np.iinfo(output.dtype).max

    def real(self, x: np.ndarray) -> np.ndarray:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        if not (x.size and self.is_fixed_point(operands)):
            return on_reals(self.real, operands, x)
        data, distances = operands.inputs[0], _distances(x, self.axis)
        total = shift_right_half_away(Softmax().exponentials(data), SUM_BITS)[distances].sum(self.axis, keepdims=True)
        log_total = fixed.log(fixed.saturate(total), SUM_BITS, DIFFERENCE_BITS)
        scaled, in_range = _scaled_distances(data.scale)
        steps = shift_right_half_away(scaled[distances] - log_total, 31 - DIFFERENCE_BITS - 4)
        # LiteRT gives up where Q5.26 would overflow, at a distance that it rounds to whole steps.
        reach = rescale(2**31 - log_total, 2.0 ** (DIFFERENCE_BITS - 31) / data.scale, "double")
        return finish(np.where(in_range[distances] & (distances < reach), steps, -255), None, operands.output)
