"""A lowering for each operator: from the emitter, the layer and its input values to its output values."""

from collections.abc import Callable, Sequence

import numpy as np

from nnkit.backends.tosa_ref.emitter import Emitter
from nnkit.backends.tosa_ref.graph import Value
from nnkit.backends.tosa_ref.operators import arithmetic, softmax, windowed
from nnkit.backends.tosa_ref.specification import need
from nnkit.graph.layer import Layer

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


def lower_layer(emit: Emitter, layer: Layer, inputs: Sequence[Value]) -> Sequence[Value]:
    need(layer.op in LOWERINGS, f"no lowering for {layer.op}")
    data = (*layer.inputs[:2], *layer.outputs)
    is_8_bit = all(t.quantization and t.dtype.itemsize == 1 for t in data)
    need(is_8_bit or all(t.dtype == np.float32 for t in data), "only float32 or quantized 8-bit data")
    need(getattr(layer.attributes, "groups", 1) == 1, "no grouped convolutions")
    need(not any(np.ptp(tensor.zero_point) for tensor in data), "the weights' channels must share one zero point")
    return [LOWERINGS[layer.op](emit, layer, *inputs)]
