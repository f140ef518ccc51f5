"""Operators whose every output depends on one value of each input."""

from nnkit import ops
from nnkit.backends.gpu_acc.generic.source import Source, broadcast_index, coordinate, is_float, need, rescaled
from nnkit.backends.gpu_acc.generic.tables import fits_a_table, look_up
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.backends.gpu_acc.source import literal
from nnkit.graph.layer import Layer
from nnkit.ops.arithmetic import AdditionScales

SOFTPLUS = "(fmax(a, 0.0f) + log1p(exp(-fabs(a))))"
BUILT_IN = ("floor", "ceil", "sqrt", "rsqrt", "exp", "log", "erf", "sin", "cos", "tan", "tanh", "sinh", "cosh", "atan")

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
    "and": "a && b",
    "or": "a || b",
    "xor": "a != b",
    "logical_not": "!a",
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
}
FLOAT = {
    **ANY_TYPE,
    **{name: f"{name}(a)" for name in BUILT_IN},
    "Maximum": "larger(a, b)",
    "Minimum": "smaller(a, b)",
    "Division": "divide(a, b)",
    "Prelu": "a >= 0 ? a : a * b",
    "abs": "fabs(a)",
    "round": "rint(a)",
    "sign": "a != a ? a : (a > 0) - (a < 0)",
    "reciprocal": "1 / a",
    "power": "pow(a, (float)b)",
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
    "sigmoid": "1 / (1 + exp(-a))",
    "hard_sigmoid": "limit({alpha} * a + {beta}, 0, 1)",
    "hard_swish": "a * limit(a + 3, 0, 6) / 6",
    "swish": "a / (1 + exp(-{alpha} * a))",
    "gelu": "0.5f * a * (1 + erf(a * M_SQRT1_2_F))",
    "gelu_tanh": "0.5f * a * (1 + tanh(M_2_SQRTPI_F * M_SQRT1_2_F * (a + 0.044715f * a * a * a)))",
    "softplus": SOFTPLUS,
    "softsign": "a / (1 + fabs(a))",
    "mish": f"a * tanh({SOFTPLUS})",
}


def elementwise(layer: Layer) -> list[Kernel]:
    if fits_a_table(layer):
        return [look_up(layer)]
    operator, y, source = layer.attributes, layer.outputs[0], Source("elementwise")
    read = source.steps if y.quantization else source.real
    statements = [
        f"const {'float' if is_float(x) or (x.quantization and is_float(y)) else 'long'} {name} = "
        f"{read(x, broadcast_index(x.shape, y.shape))};"
        for name, x in zip("abc", layer.inputs, strict=False)
    ]
    formula = _quantized_formula(layer, source) if y.quantization else _formula(layer)
    return [source.kernel(y.size, *statements, source.store(y, "i", formula, getattr(operator, "activation", None)))]


def _formula(layer: Layer) -> str:
    operator, x = layer.attributes, layer.inputs[-1 if layer.op == "Select" else 0]
    need(not x.quantization or layer.op == "Dequantize", f"no {layer.op} from quantized {x.dtype}")
    name, formulas = getattr(operator, "function", layer.op), FLOAT if is_float(x) else INTEGER
    need(name in formulas, f"no {name} on {x.dtype}")
    parameters = {key: literal(float(getattr(operator, key, 0))) for key in ("alpha", "beta")}
    return formulas[name].format(**parameters)


def _quantized_formula(layer: Layer, source: Source) -> str:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if isinstance(operator, ops.Quantize) and is_float(x):
        axis = y.quantization.axis if y.quantization else None
        scale = source.per_channel(y.scale, "0" if axis is None else coordinate(y.shape, axis))
        return (
            f"a != a ? 0 : {'rint' if operator.ties == 'even' else 'round'}(limit(divide(a, {scale}), -1e12f, 1e12f))"
        )
    if isinstance(operator, ops.Maximum | ops.Minimum | ops.Select):
        need(all(tensor.quantization == y.quantization for tensor in layer.inputs[-2:]), f"no {layer.op} that rescales")
        return INTEGER[layer.op]
    need(layer.operands.all_quantized, f"no {layer.op} from {x.dtype} to {y.dtype}")
    if isinstance(operator, ops.Multiplication):
        return rescaled("a * b", operator.output_scale(layer.operands))
    need(isinstance(operator, ops.Addition | ops.Subtraction), f"no {layer.op} on quantized {x.dtype}")
    scales = AdditionScales.of(layer.operands)
    a, b = (rescaled(f"{name} * {2**scales.headroom}", scale) for name, scale in zip("ab", scales.inputs, strict=True))
    return rescaled(f"{a} {'+' if layer.op == 'Addition' else '-'} {b}", scales.output)
