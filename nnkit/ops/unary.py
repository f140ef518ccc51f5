"""Functions of one tensor, value by value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnkit.ops.base import Operands, Operator, require_choice
from nnkit.ops.functions import erf
from nnkit.ops.real import on_reals
from nnkit.tensor import Tensor, TensorInfo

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
    "bitwise_not": np.invert,
    **PREDICATES,
}


@dataclass(frozen=True, kw_only=True)
class ElementwiseUnary(Operator):
    """`function` is a key of `FUNCTIONS`. "round" takes ties to even."""

    function: str

    def infer(self, x: Tensor) -> TensorInfo:
        require_choice("function", self.function, FUNCTIONS)
        return TensorInfo(x.shape, np.dtype(bool)) if self.function in PREDICATES else x.info

    def compute(self, operands: Operands, x: np.ndarray) -> np.ndarray:
        return on_reals(FUNCTIONS[self.function], operands, x)
