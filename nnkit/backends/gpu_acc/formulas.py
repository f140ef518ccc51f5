"""What each elementwise operator computes, in OpenCL C. Those that make floats from floats hold for vectors too."""

from collections.abc import Mapping

from nnkit import ops
from nnkit.backends.gpu_acc.source import literal
from nnkit.graph import Layer
from nnkit.ops.base import is_built_in

SOFTPLUS = "(fmax(a, 0.0f) + log1p(exponential(-fabs(a))))"
BUILT_IN = ("floor", "ceil", "sqrt", "rsqrt", "log", "sin", "cos", "tan", "tanh", "sinh", "cosh", "atan")

# By operator or by function. The inputs are a, b and c.
ANY_TYPE = {
    "Addition": "a + b",
    "Subtraction": "a - b",
    "Multiplication": "a * b",
    "Select": "a ? b : c",
    "Cast": "a",
    "Dequantize": "a",
    "equal": "a == b",
    "not_equal": "a != b",
    "greater": "a > b",
    "greater_equal": "a >= b",
    "less": "a < b",
    "less_equal": "a <= b",
    "neg": "-a",
    "square": "a * a",
    "squared_difference": "(a - b) * (a - b)",
}
INTEGER = {
    **ANY_TYPE,
    "Maximum": "max(a, b)",
    "Minimum": "min(a, b)",
    "Division": "b == -1 ? -a : b ? a / b : 0",  # the two cases that would trap
    "floor_div": "b == -1 ? -a : b ? a / b - (a % b && (a < 0) != (b < 0)) : 0",
    "floor_mod": "b == -1 || !b ? 0 : a % b + (a % b && (a < 0) != (b < 0) ? b : 0)",
    "abs": "a < 0 ? -a : a",
    "and": "a && b",
    "or": "a || b",
    "xor": "a != b",
    "logical_not": "!a",
}
FLOAT = {
    **ANY_TYPE,
    **{name: f"{name}(a)" for name in BUILT_IN},
    "Maximum": "larger(a, b)",
    "Minimum": "smaller(a, b)",
    "Division": "divide(a, b)",
    "Prelu": "a >= 0 ? a : a * b",
    "exp": "exponential(a)",
    "erf": "error_function(a)",
    "abs": "fabs(a)",
    "round": "rint(a)",
    "sign": "a != a ? a : sign(a)",
    "reciprocal": "1 / a",
    "power": "pow(a, (real)b)",
    "floor_div": "floor(divide(a, b))",
    "relu": "larger(a, 0)",
    "relu6": "limit(a, 0, 6)",
    "relu_n1_to_1": "limit(a, -1, 1)",
    "relu_0_to_1": "limit(a, 0, 1)",
    "clip": "smaller(larger(a, {alpha}), {beta})",
    "leaky_relu": "a > 0 ? a : {alpha} * a",
    "elu": "a > 0 ? a : {alpha} * expm1(a)",
    "selu": "{beta} * (a > 0 ? a : {alpha} * expm1(a))",
    "celu": "a > 0 ? a : {alpha} * expm1(a / {alpha})",
    "thresholded_relu": "a > {alpha} ? a : 0",
    "sigmoid": "sigmoid(a)",
    "hard_sigmoid": "limit({alpha} * a + {beta}, 0, 1)",
    "hard_swish": "a * limit(a + 3, 0, 6) / 6",
    "swish": "a * sigmoid({alpha} * a)",
    "gelu": "0.5f * a * (1 + error_function(a * M_SQRT1_2_F))",
    "gelu_tanh": "a * sigmoid(2 * M_2_SQRTPI_F * M_SQRT1_2_F * (a + 0.044715f * a * a * a))",
    "softplus": SOFTPLUS,
    "softsign": "a / (1 + fabs(a))",
    "mish": f"a * tanh({SOFTPLUS})",
}
FLOAT_TESTS = {"is_nan": "isnan(a)", "is_inf": "isinf(a)"}


def is_elementwise(layer: Layer) -> bool:
    """A user's operator may share a name with a formula here, but need not mean the same."""
    return is_built_in(layer.attributes) and ops.Trait.ELEMENTWISE in layer.attributes.traits


def name_of(layer: Layer) -> str:
    return getattr(layer.attributes, "function", layer.op)


def formula(layer: Layer, table: Mapping[str, str]) -> str | None:
    if not is_elementwise(layer) or name_of(layer) not in table:
        return None
    parameters = {key: literal(float(getattr(layer.attributes, key, 0))) for key in ("alpha", "beta")}
    return table[name_of(layer)].format(**parameters)
