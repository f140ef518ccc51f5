"""Matrix products, and what they share with convolutions."""

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.writing.graph import Graph, Writer
from nnkit.formats.onnx.writing.operators.elementwise import activated
from nnkit.graph import Layer
from nnkit.ops.convolution import SlidingSum
from nnkit.ops.weighted import has_blocks
from nnkit.tensor import Quantization, Tensor


def bias_of(graph: Graph, layer: Layer) -> list[str]:
    """The bias, if there is one. With quantized data it counts the accumulator's steps, whatever scale it claims."""
    data, weights, *rest = layer.inputs
    if not (rest and data.quantization):
        return [graph.real(bias) for bias in rest]
    bias, steps = rest[0], Quantization(np.float32(data.scale) * np.float32(weights.scale), 0, 0)
    value = bias.value
    if value is not None and np.array_equal(value, value.astype(np.int32)):
        value = value.astype(np.int32)  # the widest that DequantizeLinear takes
    dtype = bias.dtype if value is None else value.dtype
    return [graph.real(Tensor(bias.shape, dtype, steps, name=bias.name, value=value))]


def has_integer_product(layer: Layer) -> bool:
    """Whether it is a dense layer in dynamic range that ONNX's own nodes for that can stand for."""
    if not (isinstance(dense := layer.attributes, ops.FullyConnected) and dense.is_hybrid(layer.operands)):
        return False
    x, weights = layer.inputs[:2]
    is_plain = (
        weights.is_constant and weights.dtype == np.int8 and not (has_blocks(weights) or np.any(weights.zero_point))
    )
    return is_plain and dense.asymmetric_inputs and x.dtype == np.float32


def is_rounded_otherwise(layer: Layer) -> bool:
    """A convolution in dynamic range gets its data as it is, since ConvInteger takes 3 to 8 times float's time."""
    conv = layer.attributes
    return has_integer_product(layer) or (isinstance(conv, SlidingSum) and conv.is_hybrid(layer.operands))


def fully_connected(graph: Graph, layer: Layer, dense: ops.FullyConnected) -> str:
    if has_integer_product(layer):
        y = _dynamic_product(graph, *layer.inputs)
    else:
        y = graph.node("Gemm", *map(graph.real, layer.inputs[:2]), *bias_of(graph, layer), transB=1)
    return activated(graph, y, dense.activation, layer.outputs[0])


def _dynamic_product(graph: Graph, x: Tensor, weights: Tensor, *bias: Tensor) -> str:
    """ONNX Runtime runs these nodes as one kernel. The data has one scale, where TFLite gives each row its own."""
    steps, scale, zero_point = graph.dynamically_quantized(x)
    sums = graph.node("MatMulInteger", steps, graph.constant(np.asarray(weights.value).T, weights.name), zero_point)
    scales = graph.node("Mul", scale, graph.constant(np.float32(weights.scale), f"{weights.name}/scale"))
    y = graph.node("Mul", graph.cast(sums, np.float32), scales)
    return graph.node("Add", y, graph.real(bias[0])) if bias else y


def batch_matmul(graph: Graph, layer: Layer, product: ops.BatchMatMul) -> str:
    a, b = layer.inputs
    orders = [_swapped(a.rank) if product.transpose_a else (), _swapped(b.rank) if product.transpose_b else ()]
    if a.quantization and layer.outputs[0].dtype == np.int32:  # it delivers its accumulators
        sides = [graph.transpose(graph.stored(side), axes) for side, axes in zip(layer.inputs, orders, strict=True)]
        zero_points = [graph.constant(np.asarray(side.zero_point, side.dtype)) for side in layer.inputs]
        return graph.node("MatMulInteger", *sides, *zero_points)
    return graph.node("MatMul", *map(graph.real, layer.inputs, orders))


def _swapped(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2


WRITERS: dict[type[ops.Operator], Writer] = {ops.BatchMatMul: batch_matmul, ops.FullyConnected: fully_connected}
