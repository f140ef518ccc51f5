"""Kernels for convolutions and dense layers, and the packing of their weights."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.kernel import (
    Defines,
    Kernel,
    Schedule,
    ceil_div,
    make_kernel,
    output_defines,
    round_twice_operands,
    round_up,
    stored_zero_point,
)
from nnkit.backends.gpu_acc.schedules import convolution_schedule, depthwise_schedule
from nnkit.graph.layer import Layer
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.weighted import WeightedSum, centred
from nnkit.ops.windows import NO_PADDING, Window
from nnkit.tensor import Shape

POINTWISE = Window((1, 1), (1, 1), NO_PADDING, (1, 1))


def window_defines(window: Window, x: Shape, y: Shape) -> Defines:
    pairs = {"KERNEL": window.kernel, "STRIDE": window.stride, "DILATION": window.dilation, "IN": x[1:3], "OUT": y[1:3]}
    return {
        **{f"{name}_{axis}": size for name, pair in pairs.items() for axis, size in zip("HW", pair, strict=True)},
        "PAD_TOP": window.padding[0][0],
        "PAD_LEFT": window.padding[1][0],
        "PADDED": window.padding != NO_PADDING,
        "IN_CHANNELS": x[3],
        "OUT_CHANNELS": y[3],
        "PIXELS": math.prod(y[:3]),
    }


def default_schedule(layer: Layer, device: Device) -> Schedule:
    y = layer.outputs[0]
    return convolution_schedule(device, y.size // y.shape[-1], y.shape[-1])


def convolution(layer: Layer, device: Device, schedule: Schedule | None = None) -> Kernel:
    """For dense layers too: they are pointwise convolutions."""
    (x, weights, *_), (y,) = layer.inputs, layer.outputs
    channels, depth = weights.shape[0], weights.shape[-1]
    pixels = y.size // channels
    window = layer.attributes.window(weights.shape) if isinstance(layer.attributes, ops.Convolution2d) else POINTWISE
    shapes = ((1, 1, pixels, depth), (1, 1, pixels, channels)) if window == POINTWISE else (x.shape, y.shape)
    schedule = schedule or default_schedule(layer, device)
    block = schedule.vectors * schedule.lanes

    assert weights.value is not None
    values, zero_point = weights.value.reshape(channels, -1, depth), 0
    if not x.quantization:
        values = weights.dequantize(weights.value).reshape(values.shape)
    else:
        offset = 128 if weights.dtype == np.uint8 else 0
        values, zero_point = (
            (values.astype(np.int16) - offset).astype(np.int8),
            int(np.max(weights.zero_point)) - offset,
        )
    defines = {"WEIGHT_ZERO_POINT": zero_point, (device.instructions or "portable").upper(): True}
    items = (ceil_div(channels, block), ceil_div(pixels, schedule.rows))
    packed = _pack(values, schedule, with_ones=zero_point != 0)
    return _kernel("convolution", layer, schedule, items, packed, {**window_defines(window, *shapes), **defines})


def _pack(weights: np.ndarray, schedule: Schedule, with_ones: bool) -> np.ndarray:
    """From [channel, tap, depth] to [block, tap, depth / pack, column, lane, pack]."""
    channels, taps, depth = weights.shape
    pack, block = 4 // weights.itemsize, schedule.vectors * schedule.lanes
    blocks = np.pad(weights, ((0, -channels % block), (0, 0), (0, 0))).reshape(-1, block, taps, depth)
    blocks = np.pad(blocks, ((0, 0), (0, schedule.lanes * with_ones), (0, 0), (0, 0)), constant_values=1)
    blocks = np.pad(blocks, ((0, 0), (0, 0), (0, 0), (0, -depth % pack)))
    return blocks.reshape(*blocks.shape[:3], -1, pack).transpose(0, 2, 3, 1, 4)


def depthwise(layer: Layer, device: Device) -> Kernel:
    (x, weights, *_), (y,) = layer.inputs, layer.outputs
    assert isinstance(layer.attributes, ops.DepthwiseConvolution2d)
    assert weights.value is not None
    batch, height, width, channels = y.shape
    schedule = depthwise_schedule(device, width)
    values = centred(weights.value, weights, np.float32) if x.quantization else weights.dequantize(weights.value)
    items = (ceil_div(channels, schedule.lanes), ceil_div(width, schedule.rows), batch * height)
    defines = window_defines(layer.attributes.window(weights.shape), x.shape, y.shape)
    return _kernel("depthwise", layer, schedule, items, _pad_channels(values, schedule), defines)


def _kernel(name: str, layer: Layer, schedule: Schedule, items: Shape, packed: np.ndarray, defines: Defines) -> Kernel:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, WeightedSum)
    blank = np.full(x.shape[-1], stored_zero_point(x), np.uint8 if x.quantization else np.float32)
    bias, scales = (_pad_channels(values, schedule) for values in (_folded_bias(layer), _scales(layer)))
    defines = {
        **defines,
        **output_defines(y, operator.activation),
        "PADDED_CHANNELS": round_up(y.shape[-1], schedule.vectors * schedule.lanes),
        "FLOAT64_SCALE": scales.dtype == np.float64,
    }
    return make_kernel(("channels", name), defines, schedule, items, (x, blank, packed, bias, scales, y))


def _pad_channels(values: np.ndarray, schedule: Schedule) -> np.ndarray:
    spare = -values.shape[-1] % (schedule.vectors * schedule.lanes)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)])


def _folded_bias(layer: Layer) -> np.ndarray:
    """The bias, less what the input's zero point adds to each sum."""
    (x, weights, *bias), operator = layer.inputs, layer.attributes
    assert isinstance(operator, WeightedSum)
    assert weights.value is not None
    values = bias[0].value if bias else np.zeros(layer.outputs[0].shape[-1], np.int32)
    assert values is not None
    if not x.quantization:
        return values.astype(np.float32)
    by_channel = np.moveaxis(centred(weights.value, weights, np.int32), operator.channel_axis, 0)
    return (values - stored_zero_point(x) * by_channel.reshape(len(values), -1).sum(axis=1)).astype(np.int32)


def _scales(layer: Layer) -> np.ndarray:
    operator = layer.attributes
    assert isinstance(operator, WeightedSum)
    if not layer.inputs[0].quantization:
        return np.zeros(1, np.int32)
    scale = np.broadcast_to(operator.output_scale(layer.operands), layer.outputs[0].shape[-1])
    return scale if operator.litert_rounding(layer.operands) == "float64" else round_twice_operands(*split_scale(scale))
