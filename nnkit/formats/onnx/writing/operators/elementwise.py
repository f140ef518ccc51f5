"""Operators on one value at a time."""

import math
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.formats.onnx.operators.elementwise import ACTIVATIONS, PLAIN
from nnkit.formats.onnx.writing.graph import Graph, Writer
from nnkit.graph import Layer
from nnkit.ops.activation import clamp_of
from nnkit.ops.fused import REAL_BOUNDS, FusedActivation, output_bounds
from nnkit.tensor import Tensor

NODES: dict[ops.Operator, tuple[str, dict[str, Any]]] = {
    **{operator: (name, {}) for name, operator in PLAIN.items()},
    ops.Maximum(): ("Max", {}),
    ops.Minimum(): ("Min", {}),
    ops.ElementwiseUnary(function="is_inf"): ("IsInf", {}),
    ops.ElementwiseUnary(function="is_positive_inf"): ("IsInf", {"detect_negative": 0}),
    ops.ElementwiseUnary(function="is_negative_inf"): ("IsInf", {"detect_positive": 0}),
    ops.ElementwiseBinary(function="power"): ("Pow", {}),
    ops.ElementwiseBinary(function="floor_mod"): ("Mod", {}),
    ops.ElementwiseBinary(function="truncate_mod"): ("Mod", {"fmod": 1}),
    ops.ElementwiseBinary(function="shift_left"): ("BitShift", {"direction": "LEFT"}),
    ops.ElementwiseBinary(function="shift_right"): ("BitShift", {"direction": "RIGHT"}),
}
ACTIVATION_NAMES = {usual.function: name for name, usual in ACTIVATIONS.items()}
WITH_ALPHA = ("leaky_relu", "thresholded_relu", "elu", "celu")


def plain(graph: Graph, layer: Layer, operator: ops.Operator) -> str:
    name, attributes = NODES[operator]
    if layer.inputs[0].dtype == bool:
        name = name.removeprefix("Bitwise")
    return graph.node(name, *graph.reals(layer), **attributes)


def arithmetic(graph: Graph, layer: Layer, operator: Any) -> str:
    return activated(graph, plain(graph, layer, type(operator)()), operator.activation, layer.outputs[0])


def activated(graph: Graph, x: str, function: FusedActivation, output: Tensor) -> str:
    """With a fused activation, unless the output's type saturates there anyway."""
    if output_bounds(function, output) == output_bounds(None, output):
        return x
    if output.is_float or output.quantization:
        return _clamped(graph, x, *REAL_BOUNDS[function])
    return graph.node("Clip", x, *(graph.number(bound, x) for bound in output_bounds(function, output)))


def _clamped(graph: Graph, x: str, low: float, high: float) -> str:
    if (low, high) == (0, math.inf):
        return graph.node("Relu", x)
    return graph.node("Clip", x, graph.number(low, x), graph.number(high, x))


def activation(graph: Graph, layer: Layer, operator: ops.Activation) -> str:
    x, alpha, beta = graph.real(layer.inputs[0]), float(operator.alpha), float(operator.beta)
    if bounds := clamp_of(operator):
        return _clamped(graph, x, *bounds)
    match operator.function:
        case "gelu" | "gelu_tanh":
            return graph.node("Gelu", x, approximate="tanh" if operator.function == "gelu_tanh" else None)
        case "selu":
            return graph.node("Selu", x, alpha=alpha, gamma=beta)
        case "hard_sigmoid":
            return graph.node("HardSigmoid", x, alpha=alpha, beta=beta)
    return graph.node(ACTIVATION_NAMES[operator.function], x, alpha=alpha if operator.function in WITH_ALPHA else None)


def unary(graph: Graph, layer: Layer, operator: ops.ElementwiseUnary) -> str:
    x = graph.real(layer.inputs[0])
    if dtypes.is_complex(layer.inputs[0].dtype):
        if operator.function == "abs":
            return graph.node("ReduceL2", x, graph.integers([-1]), keepdims=0)
        return graph.node("Gather", x, graph.integers(int(operator.function == "imag")), axis=-1)
    if operator.function in ("real", "imag"):
        return x if operator.function == "real" else graph.constant(np.zeros(layer.outputs[0].shape, np.float32))
    if operator.function == "rsqrt":
        return graph.node("Div", graph.number(1, x), graph.node("Sqrt", x))
    return graph.node("Mul", x, x) if operator.function == "square" else plain(graph, layer, operator)


def comparison(graph: Graph, layer: Layer, operator: ops.Comparison) -> str:
    if operator.function == "not_equal":
        return graph.node("Not", graph.node("Equal", *graph.reals(layer)))
    return plain(graph, layer, operator)


def conversion(graph: Graph, layer: Layer, _: ops.Operator) -> str:
    """Reading a tensor dequantizes it, and delivering a result quantizes that."""
    x = graph.real(layer.inputs[0])
    return x if layer.inputs[0].is_float else graph.cast(x, np.float32)


def cast(graph: Graph, layer: Layer, _: ops.Cast) -> str:
    return graph.cast(graph.stored(layer.inputs[0]), layer.outputs[0].dtype)


WRITERS: dict[type[ops.Operator], Writer] = {
    **dict.fromkeys((ops.Addition, ops.Subtraction, ops.Multiplication, ops.Division), arithmetic),
    **dict.fromkeys((ops.Maximum, ops.Minimum, ops.Prelu, ops.Select, ops.ElementwiseBinary, ops.LogicalBinary), plain),
    **dict.fromkeys((ops.Quantize, ops.Dequantize), conversion),
    ops.Activation: activation,
    ops.Cast: cast,
    ops.Comparison: comparison,
    ops.ElementwiseUnary: unary,
}
