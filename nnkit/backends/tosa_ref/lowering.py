"""From a subgraph to a TOSA flatbuffer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnkit.backends.tosa_ref import arithmetic, softmax, windowed
from nnkit.backends.tosa_ref.emitter import Emitter, signed_dtype, signed_offset
from nnkit.backends.tosa_ref.graph import Value
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.tensor import Tensor

LOWERINGS: dict[str, Callable[..., Value]] = {
    "Addition": arithmetic.addition,
    "Convolution2d": windowed.convolution,
    "DepthwiseConvolution2d": windowed.convolution,
    "FullyConnected": windowed.fully_connected,
    "Mean": arithmetic.mean,
    "Pooling2d": windowed.pooling,
    "Quantize": arithmetic.requantize,
    "Reshape": lambda emit, layer, x: emit.reshape(x, layer.outputs[0].shape),
    "Softmax": softmax.softmax,
}


def refusal(layer: Layer) -> str | None:
    if layer.op not in LOWERINGS:
        return f"no lowering for {layer.op}"
    data = (*layer.inputs[:2], *layer.outputs)
    if not (all(t.dtype == np.float32 for t in data) or all(t.quantization and t.dtype.itemsize == 1 for t in data)):
        return "only float32 or quantized 8-bit data"
    if getattr(layer.attributes, "groups", 1) != 1:
        return "no grouped convolutions"
    if any(np.ptp(tensor.zero_point) for tensor in data):
        return "the weights' channels must share one zero point"
    return None


@dataclass(frozen=True)
class Lowered:
    flatbuffer: bytes
    operators: dict[str, list[str]]  # the TOSA operators that each layer became


def lower(subgraph: Subgraph) -> Lowered:
    emit = Emitter()
    values = {}
    for tensor in subgraph.inputs:
        value = emit.input(tensor.shape, tensor.dtype)
        values[tensor.name] = emit.rescale(value, np.int8, zero_points=(128, 0)) if signed_offset(tensor) else value

    def value_of(tensor: Tensor) -> Value:
        if tensor.value is None:
            return values[tensor.name]
        return emit.constant((tensor.value ^ 128).view(signed_dtype(tensor)) if signed_offset(tensor) else tensor.value)

    operators = {}
    for layer in subgraph.layers:
        start = len(emit.operators)
        values[layer.outputs[0].name] = LOWERINGS[layer.op](emit, layer, *map(value_of, layer.inputs))
        operators[layer.name] = emit.operators[start:]

    for tensor in subgraph.outputs:
        value = values[tensor.name]
        # A layer that lowers to nothing shares its input's value, and every output needs its own.
        unsigned = signed_offset(tensor)
        emit.output(emit.rescale(value, np.uint8, zero_points=(0, 128)) if unsigned else emit.unary("IDENTITY", value))
    return Lowered(emit.serialize(), operators)
