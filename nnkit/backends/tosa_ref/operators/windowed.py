"""Lowering convolutions, dense layers and pooling."""

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.emitter import Emitter, signed_offset, signed_zero_point
from nnkit.backends.tosa_ref.graph import PROPAGATE_NAN, Member, Value, constant
from nnkit.graph.layer import Layer
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.weighted import WeightedSum
from nnkit.ops.windows import NO_PADDING, Window
from nnkit.tensor import Shape


def convolution(emit: Emitter, layer: Layer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    conv = layer.attributes
    assert isinstance(conv, ops.Convolution2d | ops.DepthwiseConvolution2d)
    window, operator = conv.window(weights.shape), "CONV2D"
    if isinstance(conv, ops.DepthwiseConvolution2d):
        channels, operator = x.shape[-1], "DEPTHWISE_CONV2D"
        weights = emit.reshape(weights, (*window.kernel, channels, weights.shape[-1] // channels))
    return _weighted_sum(emit, layer, operator, window, layer.outputs[0].shape, x, weights, bias)


def fully_connected(emit: Emitter, layer: Layer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    units, depth = weights.shape
    rows = layer.inputs[0].size // depth
    x, weights = emit.reshape(x, (1, rows, 1, depth)), emit.reshape(weights, (units, 1, 1, depth))
    window = Window((1, 1), (1, 1), NO_PADDING, (1, 1))
    result = _weighted_sum(emit, layer, "CONV2D", window, (1, rows, 1, units), x, weights, bias)
    return emit.reshape(result, layer.outputs[0].shape)


def pooling(emit: Emitter, layer: Layer, x: Value) -> Value:
    pool, output = layer.attributes, layer.outputs[0]
    assert isinstance(pool, ops.Pooling2d)
    x, padding = _fit(emit, x, pool.window)
    geometry = (list(pool.kernel), list(pool.stride), padding)
    if pool.kind == "max":
        result = emit.apply("MAX_POOL2D", [x], output.shape, x.dtype, *geometry, PROPAGATE_NAN)
    else:
        # LiteRT rounds the average of the stored values, whatever their zero point.
        origin = constant([signed_offset(output)], x.dtype)
        result = emit.apply("AVG_POOL2D", [x, origin, origin], output.shape, x.dtype, *geometry, _accumulator(x))
    return emit.activate(result, pool.activation, output)


def _weighted_sum(
    emit: Emitter, layer: Layer, operator: str, window: Window, shape: Shape, x: Value, w: Value, bias: Value | None
) -> Value:
    definition, output = layer.attributes, layer.outputs[0]
    assert isinstance(definition, WeightedSum)
    dtype = np.int32 if output.quantization else np.float32
    x, padding = _fit(emit, x, window)
    zero_points = [constant([signed_zero_point(info)], v.dtype) for info, v in zip(layer.inputs, (x, w), strict=False)]
    inputs = [x, w, bias or constant(np.zeros(shape[-1], dtype)), *zero_points]
    geometry = (padding, list(window.stride), list(window.dilation))
    result = emit.apply(operator, inputs, shape, dtype, *geometry, False, _accumulator(x))
    if output.quantization:
        scale = split_scale(definition.output_scale(layer.operands))
        result = emit.narrow(result, output, scale, double=definition.litert_rounding(layer.operands) == "double")
    return emit.activate(result, definition.activation, output)


def _accumulator(x: Value) -> object:
    return Member("DType", "FP32") if x.dtype.kind == "f" else Member("DType", "INT32")


def _fit(emit: Emitter, x: Value, window: Window) -> tuple[Value, list[int]]:
    """TOSA wants the last window to end at the padded edge: trims the trailing padding, and then the input."""
    sizes, padding = [], []
    for axis, (before, after) in enumerate(window.padding):
        size = x.shape[axis + 1]
        unused = (size + before + after - window.extent[axis]) % window.stride[axis]
        sizes.append(size - max(unused - after, 0))
        padding += [before, max(after - unused, 0)]
    return emit.slice(x, (0, 0, 0, 0), (x.shape[0], *sizes, x.shape[-1])), padding
