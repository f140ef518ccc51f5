"""Activation functions: on real values, and on quantized ones as LiteRT's kernels compute them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnkit import dtypes
from nnkit.ops import transcendental as fixed
from nnkit.ops.arithmetic import broadcast_shape
from nnkit.ops.base import Operands, Operator, Trait, fixed_range, require_choice
from nnkit.ops.fixed_point import float32_ratio, narrow_multiplier, rescale, shift_right_half_away, split_scale
from nnkit.ops.functions import Function, erfc, once_for_each_value, rounded_once, sigmoid, softplus, tabulated
from nnkit.ops.fused import finish
from nnkit.ops.real import on_reals
from nnkit.ops.weighted import centred
from nnkit.tensor import Quantization, Tensor, TensorInfo

# The functions that only bound their input, besides "clip" itself.
CLIPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0), "relu_0_to_1": (0.0, 1.0)}

FIXED_RANGES = {"sigmoid": (2**-8, 0), "tanh": (2**-7, 128)}
FUNCTIONS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "relu": lambda x, *_: np.maximum(x, 0),
    "relu6": lambda x, *_: np.clip(x, 0, 6),
    "relu_n1_to_1": lambda x, *_: np.clip(x, -1, 1),
    "relu_0_to_1": lambda x, *_: np.clip(x, 0, 1),
    "clip": np.clip,
    "leaky_relu": lambda x, alpha, _: np.where(x > 0, x, alpha * x),
    "thresholded_relu": lambda x, alpha, _: np.where(x > alpha, x, 0),
    "elu": lambda x, alpha, _: np.where(x > 0, x, alpha * np.expm1(x)),
    "selu": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "celu": lambda x, alpha, _: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "sigmoid": lambda x, *_: sigmoid(x),
    "tanh": lambda x, *_: np.tanh(x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x, *_: x * np.clip(x + 3, 0, 6) / 6,
    "swish": lambda x, alpha, _: x * sigmoid(alpha * x),
    "gelu": lambda x, *_: 0.5 * x * erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x, *_: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "softplus": lambda x, *_: softplus(x),
    "softsign": lambda x, *_: x / (1 + np.abs(x)),
    "mish": lambda x, *_: x * np.tanh(softplus(x)),
}


@dataclass(frozen=True, kw_only=True)
class Activation(Operator):
    """`function` is a key of `FUNCTIONS`, which shows what it makes of `alpha` and `beta`. For "clip" they bound it."""

    traits = Trait.ELEMENTWISE | Trait.RESCALES

    function: str
    alpha: float = 1.0
    beta: float = 0.0

    def infer(self, x: Tensor) -> TensorInfo:
        require_choice("function", self.function, FUNCTIONS)
        return x.info

    def prescribed_quantization(self, dtype: np.dtype) -> Quantization | None:
        return fixed_range(dtype, *FIXED_RANGES[self.function]) if self.function in FIXED_RANGES else None

    def real(self, x: np.ndarray) -> np.ndarray:
        return FUNCTIONS[self.function](x, self.alpha, self.beta)

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        def quantized(stored: np.ndarray) -> np.ndarray:
            steps = _quantized_steps(self, operands, stored)
            return on_reals(self.real, operands, stored) if steps is None else finish(steps, None, operands.output)

        return once_for_each_value(quantized, x) if operands.is_one_quantized_type else on_reals(self.real, operands, x)


@dataclass(frozen=True)
class Prelu(Operator):
    """A leaky ReLU whose slope is a second input, which broadcasts."""

    traits = Trait.ELEMENTWISE | Trait.RESCALES

    def infer(self, x: Tensor, slope: Tensor) -> TensorInfo:
        return x.with_shape(broadcast_shape(x, slope))

    def compute(self, operands: Operands, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        if not operands.all_quantized:
            return on_reals(lambda x, slope: np.where(x >= 0, x, x * slope), operands, x, slope)
        (data, slopes), output, rounding = operands.inputs, operands.output, operands.rounding or "double"
        steps = centred(x, data, np.int64)
        kept = rescale(steps, data.scale / output.scale, rounding)
        products = steps * centred(slope, slopes, np.int64)
        leaked = rescale(products, data.scale * slopes.scale / output.scale, rounding)
        return finish(np.where(steps >= 0, kept, leaked), None, output)


def clamp_of(operator: Operator) -> tuple[float, float] | None:
    """The least and the greatest result, if bounding its input is all that the operator does."""
    if not isinstance(operator, Activation):
        return None
    return (operator.alpha, operator.beta) if operator.function == "clip" else CLIPS.get(operator.function)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + rounded_once(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


# LiteRT fills its tables in float32. Rounding where it does decides the entries that lie near a tie.
FLOAT32_FORMS: dict[str, Function] = {
    "gelu_tanh": _gelu_tanh,
    "sigmoid": lambda x: 1 / (1 + rounded_once(np.exp, -x)),
    "tanh": lambda x: rounded_once(np.tanh, x),
}


def _quantized_steps(activation: Activation, operands: Operands, x: np.ndarray) -> np.ndarray | None:
    """The result in steps from the output's zero point, or None where LiteRT has no kernel."""
    data, output, rounding = operands.inputs[0], operands.output, operands.rounding or "double"
    steps, function, is_8_bit = centred(x, data, np.int64), activation.function, dtypes.bits(x.dtype) == 8
    ratio = data.scale / output.scale
    if function in CLIPS:
        bounds = centred(output.quantize(activation.real(np.array([-np.inf, np.inf]))), output, np.int64)
        return rescale(steps, ratio, rounding).clip(*bounds)
    if function == "leaky_relu":
        leaked = rescale(steps, data.scale * abs(float(np.float32(activation.alpha))) / output.scale, rounding)
        return np.where(steps >= 0, rescale(steps, ratio, rounding), leaked if activation.alpha >= 0 else -leaked)
    if function == "hard_swish" and is_8_bit and ratio < 128:
        return _hard_swish(steps, data, output)
    if function in ("gelu", "gelu_tanh") or (function in ("sigmoid", "tanh", "elu") and is_8_bit):
        return tabulated(FLOAT32_FORMS.get(function, activation.real), x, data, output)
    if function in ("sigmoid", "tanh") and output.scale == 2**-15:
        return _sigmoid_16_bit(steps, data) if function == "sigmoid" else _tanh_16_bit(steps, data)
    return None


def _hard_swish(steps: np.ndarray, data: TensorInfo, output: TensorInfo) -> np.ndarray:
    """All in int16: x times a ramp that goes from 0 at x = -3 to 1 at x = 3."""
    fine, fine_scale = steps << 7, data.scale / 128
    multiplier, shift = narrow_multiplier(*split_scale(float32_ratio(fine_scale, over=3 / 2**15)))
    if shift < 15:
        ramp = fixed.multiply(fixed.shift_left_saturating(fine, 14 - shift, 15), multiplier, 15)
        ramp = fixed.shift_left_saturating(ramp, 1, 15)
    else:
        ramp = shift_right_half_away(fixed.multiply(fine, multiplier, 15), shift - 15)
    multiplier, shift = narrow_multiplier(*split_scale(float32_ratio(fine_scale, over=output.scale)))
    product = ((ramp + 2**15) >> 1) * fixed.multiply(fine, multiplier, 15)
    return shift_right_half_away(np.sign(product) * (np.abs(product) >> 15), shift - 15)


def _sigmoid_table() -> np.ndarray:
    """The sigmoid of 0, 1/24, 2/24 and so on, in Q0.16, each raised by half the sag of the chord that follows it."""
    samples, middles, following = (2**16 * sigmoid((np.arange(255) + offset) / 24) for offset in (0, 0.5, 1))
    return np.append(np.round(samples + (middles - (samples + following) / 2) / 2), 0xFFFF).astype(np.int64)


def _table_position(steps: np.ndarray, scale: float) -> np.ndarray:
    """The input in units of 1 / (3 * 4096), by a 15-bit multiplier."""
    multiplier, shift = scale * 3 * 4096, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return (steps * math.floor(multiplier) + (1 << shift >> 1)) >> shift


def _look_up(position: np.ndarray, fraction_bits: int, beyond: int) -> np.ndarray:
    table = _sigmoid_table()
    index, fraction = np.divmod(np.abs(position), 1 << fraction_bits)
    inside = np.minimum(index, 254)
    return np.where(index < 255, (table[inside] << fraction_bits) + fraction * np.diff(table)[inside], beyond)


def _sigmoid_16_bit(steps: np.ndarray, data: TensorInfo) -> np.ndarray:
    position = _table_position(steps, data.scale)
    value = _look_up(position, 9, 0x7FFF << 10)
    return (np.where(position >= 0, value, 2**25 - 1 - value) + 2**9) >> 10


def _tanh_16_bit(steps: np.ndarray, data: TensorInfo) -> np.ndarray:
    """tanh(x) is 2 * sigmoid(2 * x) - 1."""
    position = _table_position(steps, data.scale)
    return np.where(position >= 0, 1, -1) * shift_right_half_away(_look_up(position, 8, 0xFFFF << 8) - 2**23, 8)
