"""What each of nnkit's operators is, as one of TFLite's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.vocabulary import ACTIVATIONS
from nnkit.graph.layer import Layer
from nnkit.ops.windows import Window, same_padding
from nnkit.tensor import Quantization, Tensor

ACTIVATION_CODES = {activation: code for code, activation in ACTIVATIONS.items()}


@dataclass(frozen=True)
class Written:
    """An operator as the file will have it. `options` names a table of the schema, and `fields` fills it."""

    operator: str
    inputs: Sequence[Tensor]
    options: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)


def _integers(layer: Layer, role: str, values: Sequence[int]) -> Tensor:
    return Tensor.constant(f"{layer.name}/{role}", np.array(values, np.int32))


def _activation(attributes: Any) -> dict[str, int]:
    return {"fusedActivationFunction": ACTIVATION_CODES[attributes.activation]}


def _window(layer: Layer, window: Window) -> dict[str, int]:
    if not np.any(window.padding):
        padding = schema.Padding.VALID
    elif window.padding == same_padding(layer.inputs[0].shape[1:3], window.kernel, window.stride, window.dilation):
        padding = schema.Padding.SAME
    else:
        raise UnsupportedError(f"Layer {layer.name!r} has the padding {window.padding}, neither SAME nor VALID")
    return {
        "padding": padding,
        "strideH": window.stride[0],
        "strideW": window.stride[1],
        **_activation(layer.attributes),
    }


def _with_bias(layer: Layer) -> Sequence[Tensor]:
    """LiteRT's convolutions insist on a bias."""
    if len(layer.inputs) > 2:
        return layer.inputs
    x, weights = layer.inputs
    dtype = {"float32": "float32", "int16": "int64"}.get(x.dtype.name, "int32")
    quantization = Quantization(x.scale * weights.scale, 0, 0) if x.quantization else None
    return x, weights, Tensor.constant(f"{layer.name}/bias", np.zeros(layer.outputs[0].shape[-1], dtype), quantization)


def _convolution(layer: Layer, conv: Any) -> Written:
    x, weights = layer.inputs[:2]
    fields = _window(layer, conv.window(weights.shape))
    fields.update(dilationHFactor=conv.dilation[0], dilationWFactor=conv.dilation[1])
    if layer.op == "Convolution2d":
        return Written("CONV_2D", _with_bias(layer), "Conv2DOptions", fields)
    fields.update(depthMultiplier=weights.shape[-1] // x.shape[-1])
    return Written("DEPTHWISE_CONV_2D", _with_bias(layer), "DepthwiseConv2DOptions", fields)


def _fully_connected(layer: Layer, dense: Any) -> Written:
    fields = {"keepNumDims": dense.keep_dims, **_activation(dense)}
    return Written("FULLY_CONNECTED", layer.inputs, "FullyConnectedOptions", fields)


def _pooling(layer: Layer, pool: Any) -> Written:
    fields = {"filterHeight": pool.kernel[0], "filterWidth": pool.kernel[1], **_window(layer, pool.window)}
    return Written(f"{pool.kind.upper()}_POOL_2D", layer.inputs, "Pool2DOptions", fields)


def _mean(layer: Layer, mean: Any) -> Written:
    inputs = (*layer.inputs, _integers(layer, "axes", mean.axes))
    return Written("MEAN", inputs, "ReducerOptions", {"keepDims": mean.keep_dims})


def _softmax(layer: Layer, softmax: Any) -> Written:
    if softmax.axis not in (-1, layer.inputs[0].rank - 1):
        raise UnsupportedError(f"Layer {layer.name!r} is a softmax along an inner axis")
    return Written("SOFTMAX", layer.inputs, "SoftmaxOptions", {"beta": softmax.beta})


WRITERS: dict[str, Callable[[Layer, Any], Written]] = {
    "Addition": lambda layer, add: Written("ADD", layer.inputs, "AddOptions", _activation(add)),
    "Convolution2d": _convolution,
    "DepthwiseConvolution2d": _convolution,
    "Dequantize": lambda layer, _: Written("DEQUANTIZE", layer.inputs),
    "FullyConnected": _fully_connected,
    "Mean": _mean,
    "Pooling2d": _pooling,
    "Quantize": lambda layer, _: Written("QUANTIZE", layer.inputs),
    "Reshape": lambda layer, _: Written("RESHAPE", (*layer.inputs, _integers(layer, "shape", layer.outputs[0].shape))),
    "Softmax": _softmax,
}
