"""Functions of one tensor, value by value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnkit import dtypes
from nnkit.ops import transcendental as fixed
from nnkit.ops.base import Operands, Operator, Trait, require_choice
from nnkit.ops.fixed_point import rescale, round_twice, split_scale
from nnkit.ops.functions import erf, rounded_once, tabulated
from nnkit.ops.fused import finish
from nnkit.ops.real import on_reals
from nnkit.ops.weighted import centred
from nnkit.tensor import Tensor, TensorInfo

ROOT_BITS = 20  # fraction bits of an 8-bit value's inverse root

PREDICATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logical_not": np.logical_not,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "is_positive_inf": np.isposinf,
    "is_negative_inf": np.isneginf,
}

FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "exp": np.exp,
    "log": np.log,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "real": np.real,
    "imag": np.imag,
    "bitwise_not": np.invert,
    **PREDICATES,
}


@dataclass(frozen=True, kw_only=True)
class ElementwiseUnary(Operator):
    """`function` is a key of `FUNCTIONS`. "round" takes ties to even."""

    traits = Trait.ELEMENTWISE

    function: str

    def infer(self, x: Tensor) -> TensorInfo:
        require_choice("function", self.function, FUNCTIONS)
        if dtypes.is_complex(x.dtype) and self.function in ("abs", "real", "imag"):
            return TensorInfo(x.shape, np.finfo(x.dtype).dtype)
        return TensorInfo(x.shape, np.dtype(bool)) if self.function in PREDICATES else x.info

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        steps = self._quantized_steps(operands, x) if operands.is_one_quantized_type else None
        return (
            on_reals(FUNCTIONS[self.function], operands, x) if steps is None else finish(steps, None, operands.output)
        )

    def _quantized_steps(self, operands: Operands, x: np.ndarray) -> np.ndarray | None:
        """LiteRT's result in steps from the output's zero point, if it has a kernel.

        It refuses a negative root. Here that gives what zero does.
        """
        data, output = operands.inputs[0], operands.output
        steps, limits = centred(x, data, np.int64), np.iinfo(output.dtype)
        lowest, highest = output.dequantize([limits.min, limits.max])
        match self.function:
            case "abs":
                return rescale(np.abs(steps), data.scale / output.scale, operands.rounding or "double")
            case "sqrt":
                roots = np.sqrt(np.maximum(data.dequantize(x), 0))
                return np.trunc(roots / np.float32(output.scale))
            case "rsqrt" if dtypes.bits(x.dtype) == 8:
                return np.where(steps > 0, _inverse_sqrt(np.maximum(steps, 1), data, output), 255)
            case "rsqrt":
                return tabulated(lambda real: np.where(real > 0, 1 / np.sqrt(real), highest), x, data, output)
            case "log":
                return tabulated(lambda real: np.where(real > 0, rounded_once(np.log, real), lowest), x, data, output)
            case "exp":
                return tabulated(lambda real: rounded_once(np.exp, np.minimum(real, 60)), x, data, output)
        return None


def _inverse_sqrt(steps: np.ndarray, data: TensorInfo, output: TensorInfo) -> np.ndarray:
    multiplier, shift = fixed.inverse_sqrt(steps)
    root = round_twice(np.ones_like(steps), multiplier, shift - ROOT_BITS)
    multiplier, shift = split_scale(1 / float(np.sqrt(np.float32(data.scale)) * np.float32(output.scale)))
    return round_twice(root, multiplier, shift + ROOT_BITS)
