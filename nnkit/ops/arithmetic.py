"""Elementwise arithmetic on two tensors, with numpy's broadcasting."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkit import dtypes
from nnkit.errors import ModelError
from nnkit.ops import transcendental as fixed
from nnkit.ops.base import Operands, Operator, Trait, require, require_choice
from nnkit.ops.fixed_point import rescale, round_twice, split_scale
from nnkit.ops.functions import divide, once_for_each_value, power
from nnkit.ops.fused import REAL_BOUNDS, FusedActivation, finish
from nnkit.ops.real import on_reals
from nnkit.ops.weighted import centred
from nnkit.ops.windows import BAND_SIZE
from nnkit.tensor import Shape, Tensor, TensorInfo, ceil_div

BinaryFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
SATURATING_RATIO = 2**30  # of a division's scales: from here on, even 1 / 32767 is past the ends of int16


def broadcast_shape(*tensors: TensorInfo) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise ModelError(f"the shapes {[tensor.shape for tensor in tensors]} do not broadcast") from None


def broadcast_info(first: TensorInfo, *others: TensorInfo) -> TensorInfo:
    """The first tensor, at the shape that all of them broadcast to. They must be of one type."""
    for other in others:
        require(first.dtype == other.dtype, f"the inputs' types differ: {first.dtype} and {other.dtype}")
    return first.with_shape(broadcast_shape(first, *others))


@dataclass(frozen=True)
class AdditionScales:
    """Integer addition moves both inputs up by `headroom` bits, scales them to a common step, and scales the sum."""

    headroom: int
    inputs: tuple[float, float]
    output: float

    @classmethod
    def of(cls, operands: Operands) -> "AdditionScales":
        a, b = operands.inputs
        headroom = 15 if a.bits == 16 else 20
        common = 2 * max(a.scale, b.scale)
        return cls(headroom, (a.scale / common, b.scale / common), common / (2**headroom * operands.output.scale))

    def align(self, operands: Operands, *arrays: np.ndarray) -> Iterator[np.ndarray]:
        def aligned(info: TensorInfo, scale: float, values: np.ndarray) -> np.ndarray:
            return rescale(centred(values, info, np.int64) << self.headroom, scale, operands.rounding or "double")

        for values, info, scale in zip(arrays, operands.inputs, self.inputs, strict=True):
            yield once_for_each_value(functools.partial(aligned, info, scale), values)


@dataclass(frozen=True, kw_only=True)
class Arithmetic(Operator):
    traits = Trait.ELEMENTWISE | Trait.FUSES_ACTIVATION | Trait.RESCALES
    activation: FusedActivation = None
    real: ClassVar[Callable[..., np.ndarray]]

    def infer(self, a: Tensor, b: Tensor) -> TensorInfo:
        require_choice("activation", self.activation, REAL_BOUNDS)
        return broadcast_info(a, b)

    def compute(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.size > BAND_SIZE and a.shape == b.shape and operands.is_one_quantized_type:  # int64 would leave the cache
            bands = (np.array_split(side.ravel(), ceil_div(a.size, BAND_SIZE // 2)) for side in (a, b))
            return np.concatenate([self.compute(operands, *pair) for pair in zip(*bands, strict=True)]).reshape(a.shape)
        if operands.all_quantized:
            return finish(self.steps(operands, a, b), self.activation, operands.output)
        return on_reals(type(self).real, operands, a, b, activation=self.activation)

    def steps(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The quantized result, in steps from the output's zero point."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class AlignedArithmetic(Arithmetic):
    """Arithmetic that needs both inputs on one scale."""

    def steps(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        scales = AdditionScales.of(operands)
        return rescale(type(self).real(*scales.align(operands, a, b)), scales.output, operands.rounding or "double")


@dataclass(frozen=True, kw_only=True)
class Addition(AlignedArithmetic):
    """`a + b`, with broadcasting."""

    real = np.add


@dataclass(frozen=True, kw_only=True)
class Subtraction(AlignedArithmetic):
    """`a - b`, with broadcasting."""

    real = np.subtract


@dataclass(frozen=True, kw_only=True)
class Multiplication(Arithmetic):
    """`a * b`, with broadcasting."""

    real = np.multiply

    def output_scale(self, operands: Operands) -> float:
        """Output steps per step of the product."""
        a, b = operands.inputs
        return a.scale * b.scale / operands.output.scale

    def steps(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = centred(a, operands.inputs[0], np.int64) * centred(b, operands.inputs[1], np.int64)
        return rescale(product, self.output_scale(operands), operands.rounding or "double")


@dataclass(frozen=True, kw_only=True)
class Division(Arithmetic):
    """Plain integers round towards zero."""

    traits = Trait.ELEMENTWISE | Trait.FUSES_ACTIVATION

    real = divide

    def steps(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        top, bottom = operands.inputs
        a, b = centred(a, top, np.int64), centred(b, bottom, np.int64)
        numerator = np.where(b < 0, -a, a)
        headroom = fixed.count_leading_zeros(np.where(numerator < 0, ~numerator, numerator)) - 1
        inverse, inverse_shift = fixed.reciprocal(np.maximum(np.abs(b), 1))
        if (ratio := top.scale / (bottom.scale * operands.output.scale)) >= SATURATING_RATIO:
            return np.sign(numerator) * fixed.INT32_MAX
        multiplier, shift = split_scale(ratio)
        quotient = fixed.multiply(numerator << headroom, inverse)
        steps = round_twice(quotient, multiplier, (shift + inverse_shift - 31 + headroom).clip(1, 63))
        return np.where(b == 0, np.sign(a) * fixed.INT32_MAX, steps)


@dataclass(frozen=True)
class Maximum(Operator):
    """The larger of each pair of values, with broadcasting."""

    traits = Trait.ELEMENTWISE | Trait.KEEPS_QUANTIZATION

    def infer(self, a: Tensor, b: Tensor) -> TensorInfo:
        return broadcast_info(a, b)

    def compute(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return on_reals(np.maximum, operands, a, b)


@dataclass(frozen=True)
class Minimum(Operator):
    """The smaller of each pair of values, with broadcasting."""

    traits = Trait.ELEMENTWISE | Trait.KEEPS_QUANTIZATION

    def infer(self, a: Tensor, b: Tensor) -> TensorInfo:
        return broadcast_info(a, b)

    def compute(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return on_reals(np.minimum, operands, a, b)


FUNCTIONS: dict[str, BinaryFunction] = {
    "power": power,
    "squared_difference": lambda a, b: np.square(a - b),
    "floor_div": lambda a, b: np.floor(a / b) if dtypes.is_float(a.dtype) else a // b,
    "floor_mod": np.mod,
    "truncate_mod": np.fmod,
    "atan2": np.arctan2,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}


@dataclass(frozen=True, kw_only=True)
class ElementwiseBinary(Operator):
    """`function` is a key of `FUNCTIONS`. An exponent may be of another type than its base."""

    traits = Trait.ELEMENTWISE

    function: str

    def infer(self, a: Tensor, b: Tensor) -> TensorInfo:
        require_choice("function", self.function, FUNCTIONS)
        if self.function.startswith(("bitwise", "shift")):
            require(
                (a.is_integer or a.dtype == bool) and not a.quantization,
                f"{self.function} needs plain integers, not {a}",
            )
        return a.with_shape(broadcast_shape(a, b)) if self.function == "power" else broadcast_info(a, b)

    def compute(self, operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.function == "squared_difference" and operands.all_quantized and a.dtype == np.int8:
            return _squared_difference(operands, a, b)
        return on_reals(FUNCTIONS[self.function], operands, a, b)


def _squared_difference(operands: Operands, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    common = 2 * max(info.scale for info in operands.inputs)
    output_scale = common**2 / (2**14 * operands.output.scale)
    scales = AdditionScales(7, AdditionScales.of(operands).inputs, output_scale)
    squares = np.square(np.subtract(*scales.align(operands, a, b)))
    return finish(rescale(squares, scales.output, operands.rounding or "double"), None, operands.output)


@dataclass(frozen=True)
class AddN(Operator):
    """The sum of any number of tensors."""

    traits = Trait.ELEMENTWISE

    def infer(self, first: Tensor, *others: Tensor) -> TensorInfo:
        return broadcast_info(first, *others)

    def compute(self, operands: Operands, *arrays: np.ndarray) -> np.ndarray:
        return on_reals(lambda *terms: functools.reduce(np.add, terms), operands, *arrays)
