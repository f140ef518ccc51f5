"""Operators on images. Here the first input and the output are channels-first, and weights are as nnkit has them."""

from typing import Any

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.writing.graph import Graph, Writer
from nnkit.formats.onnx.writing.operators.elementwise import activated
from nnkit.formats.onnx.writing.operators.products import bias_of
from nnkit.graph import Layer
from nnkit.ops.pooling import Pooling
from nnkit.ops.weighted import has_blocks
from nnkit.ops.windows import Window
from nnkit.passes.layout import channels_first


def _geometry(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "dilations": window.dilation if max(window.dilation) > 1 else None,
        "pads": np.transpose(window.padding).ravel().tolist(),
    }


def _slide(graph: Graph, layer: Layer, conv: Any, op_type: str, weights: str, **attributes: Any) -> str:
    x, geometry = graph.real(layer.inputs[0]), _geometry(conv.window(layer.inputs[1].shape))
    y = graph.node(op_type, x, weights, *bias_of(graph, layer), **geometry, **attributes)
    return activated(graph, y, conv.activation, layer.outputs[0])


def _weights(graph: Graph, layer: Layer, axes: tuple[int, ...]) -> str:
    """ONNX Runtime has fast float kernels only for constant weights. It folds a product, and no DequantizeLinear."""
    x, weights = layer.inputs[:2]
    is_plain = weights.dtype == np.int8 and not (has_blocks(weights) or np.any(weights.zero_point))
    if not (x.dtype == np.float32 and is_plain and weights.quantization and weights.value is not None):
        return graph.real(weights, axes)
    scales = np.array(weights.quantization.for_shape(weights.shape)[0], np.float32, ndmin=weights.rank)
    steps = graph.cast(graph.constant(weights.value.transpose(axes), weights.name), np.float32)
    return graph.node("Mul", steps, graph.constant(scales.transpose(axes), f"{weights.name}/scale"))


def convolution(graph: Graph, layer: Layer, conv: Any) -> str:
    weights = layer.inputs[1]
    return _slide(graph, layer, conv, "Conv", _weights(graph, layer, channels_first(weights.rank)), group=conv.groups)


def depthwise(graph: Graph, layer: Layer, conv: Any) -> str:
    return _slide(graph, layer, conv, "Conv", _weights(graph, layer, (3, 0, 1, 2)), group=layer.inputs[0].shape[1])


def transposed(graph: Graph, layer: Layer, conv: ops.TransposeConvolution2d) -> str:
    """ONNX's weights are [inputs, outputs / groups, height, width]."""
    outputs, *kernel, depth = layer.inputs[1].shape
    if conv.groups == 1:
        weights = _weights(graph, layer, (3, 0, 1, 2))
    else:
        grouped = graph.reshape(graph.real(layer.inputs[1]), (conv.groups, -1, *kernel, depth))
        weights = graph.reshape(graph.transpose(grouped, (0, 4, 1, 2, 3)), (-1, outputs // conv.groups, *kernel))
    return _slide(graph, layer, conv, "ConvTranspose", weights, group=conv.groups, output_padding=conv.output_padding)


def pooling(graph: Graph, layer: Layer, pool: Pooling) -> str:
    x, geometry = graph.real(layer.inputs[0]), _geometry(pool.window)
    if pool.kind == "max":
        y = graph.node("MaxPool", x, **geometry)
    else:
        y = graph.node("AveragePool", x, **geometry, count_include_pad=int(np.any(pool.counted_padding or 0)))
    return activated(graph, y, pool.activation, layer.outputs[0])


def resize(graph: Graph, layer: Layer, operator: ops.Resize) -> str:
    x, sizes = graph.real(layer.inputs[0]), graph.integers(layer.outputs[0].shape)
    how = {"mode": "nearest", "nearest_mode": operator.nearest} if operator.method == "nearest" else {"mode": "linear"}
    return graph.node("Resize", x, "", "", sizes, coordinate_transformation_mode=operator.coordinates, **how)


def grid_sample(graph: Graph, layer: Layer, sample: ops.GridSample) -> str:
    how = {"mode": sample.method, "padding_mode": sample.padding, "align_corners": int(sample.align_corners)}
    return graph.node("GridSample", *graph.reals(layer), **how)


def roi_align(graph: Graph, layer: Layer, pool: ops.RoiAlign) -> str:
    x, regions, images = graph.reals(layer)
    return graph.node(
        "RoiAlign",
        x,
        regions,
        graph.cast(images, np.int64),
        coordinate_transformation_mode="half_pixel" if pool.half_pixel else "output_half_pixel",
        mode="max" if pool.kind == "max" else "avg",
        output_height=pool.size[0],
        output_width=pool.size[1],
        sampling_ratio=pool.samples,
        spatial_scale=float(pool.scale),
    )


def local_response(graph: Graph, layer: Layer, norm: ops.Normalization) -> str:
    alpha, beta, bias = map(float, (norm.alpha * norm.size, norm.beta, norm.bias))  # ONNX divides alpha by the size
    return graph.node("LRN", *graph.reals(layer), size=norm.size, alpha=alpha, beta=beta, bias=bias)


def depth_to_space(graph: Graph, layer: Layer, blocks: ops.DepthToSpace) -> str:
    mode = "CRD" if blocks.channel_major else "DCR"
    return graph.node("DepthToSpace", *graph.reals(layer), blocksize=blocks.block, mode=mode)


def space_to_depth(graph: Graph, layer: Layer, blocks: ops.SpaceToDepth) -> str:
    return graph.node("SpaceToDepth", *graph.reals(layer), blocksize=blocks.block)


WRITERS: dict[type[ops.Operator], Writer] = {
    **dict.fromkeys((ops.Convolution2d, ops.Convolution3d), convolution),
    **dict.fromkeys((ops.Pooling2d, ops.Pooling3d), pooling),
    ops.DepthToSpace: depth_to_space,
    ops.DepthwiseConvolution2d: depthwise,
    ops.GridSample: grid_sample,
    ops.Normalization: local_response,
    ops.Resize: resize,
    ops.RoiAlign: roi_align,
    ops.SpaceToDepth: space_to_depth,
    ops.TransposeConvolution2d: transposed,
}
