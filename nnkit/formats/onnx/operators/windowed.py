"""Convolution and pooling. They run channels-last between two transposes, which the layout pass then cancels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.node import Node, refuse
from nnkit.formats.onnx.operators.registry import converts, converts_each
from nnkit.ops.base import require, require_choice
from nnkit.ops.windows import Padding, Window, same_padding
from nnkit.tensor import Shape, Tensor

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Geometry(NamedTuple):
    """The attributes that place a window, under ONNX's names."""

    kernel_shape: Shape = ()
    strides: Shape = ()
    dilations: Shape = ()
    pads: Shape = ()
    auto_pad: str = "NOTSET"

    def window(self, sizes: Shape) -> Window:
        """The window over an image with these spatial sizes. One dimension becomes two, with a height of 1."""
        rank, auto_pad = len(sizes), self.auto_pad or "NOTSET"
        refuse(rank > 3, f"windows in {rank} dimensions")
        require_choice("auto_pad", auto_pad, AUTO_PADS)
        stride, dilation, pads = self.strides or (1,) * rank, self.dilations or (1,) * rank, self.pads or (0, 0) * rank
        fits = rank and len(self.kernel_shape) == len(stride) == len(dilation) == len(pads) / 2 == rank
        require(fits, f"its kernel, strides, dilations or pads do not fit an image of {sizes}")
        padding: Padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
        if auto_pad == "VALID":
            padding = ((0, 0),) * rank
        elif auto_pad != "NOTSET":
            padding = same_padding(sizes, self.kernel_shape, stride, dilation)
            padding = padding if auto_pad == "SAME_UPPER" else tuple((after, before) for before, after in padding)
        return Window(_raised(self.kernel_shape, 1), _raised(stride, 1), _raised(padding, (0, 0)), _raised(dilation, 1))


def _raised(values: Sequence[Any], height: Any) -> tuple[Any, ...]:
    return (height, *values) if len(values) == 1 else tuple(values)


def _as_image(node: Node, x: Tensor) -> Tensor:
    """Data or weights, channels-last and with at least two spatial axes."""
    moved = node.channels_last(x)
    return node.reshape(moved, (moved.shape[0], *_raised(moved.shape[1:-1], 1), moved.shape[-1]))


def _slide(node: Node, operator: ops.Operator, x: Tensor, *parameters: Tensor | None) -> Tensor:
    result = node.apply(operator, _as_image(node, x), *parameters)
    return node.channels_first(node.reshape(result, (result.shape[0], *result.shape[1 - x.rank :])))


def _placement(window: Window) -> dict[str, Any]:
    return {"stride": window.stride, "padding": window.padding, "dilation": window.dilation}


def _kernel_window(x: Tensor, w: Tensor, attributes: dict[str, Any]) -> Window:
    geometry, kernel = Geometry(**attributes), w.shape[2:]
    require(geometry.kernel_shape in ((), kernel), f"its kernel_shape is {geometry.kernel_shape}, not {kernel}")
    return geometry._replace(kernel_shape=kernel).window(x.shape[2:])


@converts("Conv")
def convolution(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **rest: Any) -> Tensor:
    require(x.dtype == w.dtype, f"the data is {x.dtype}, but the weights are {w.dtype}")
    placement = _placement(_kernel_window(x, w, rest))
    weights = _as_image(node, w)
    if x.rank == 5:
        return _slide(node, ops.Convolution3d(**placement, groups=group), x, weights, bias)
    if group == x.shape[1] > 1 and w.shape[1] == 1:
        return _slide(node, ops.DepthwiseConvolution2d(**placement), x, node.transpose(weights, (3, 1, 2, 0)), bias)
    return _slide(node, ops.Convolution2d(**placement, groups=group), x, weights, bias)


@converts("ConvTranspose")
def transposed_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Shape = (),
    output_shape: Shape = (),
    auto_pad: str = "NOTSET",
    **rest: Any,
) -> Tensor:
    refuse(x.rank > 4, "transposed convolution in 3 dimensions")
    require_choice("auto_pad", auto_pad, AUTO_PADS)
    window = _kernel_window(x, w, rest)
    sizes = np.array(_raised(x.shape[2:], 1))
    extra = np.array(_raised(output_padding or (0,) * (x.rank - 2), 0))
    padding = np.array(window.padding)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = _raised(output_shape[2 - x.rank :], 1) if output_shape else sizes * window.stride
        surplus = (sizes - 1) * window.stride + window.extent + extra - wanted
        extra, surplus = extra + (np.maximum(-surplus, 0) if output_shape else 0), np.maximum(surplus, 0)
        less, more = surplus // 2, surplus - surplus // 2
        padding = np.stack([less, more] if auto_pad == "SAME_UPPER" else [more, less], 1)
    placement = _placement(replace(window, padding=tuple(map(tuple, padding.tolist()))))
    operator = ops.TransposeConvolution2d(**placement, groups=group, output_padding=tuple(extra.tolist()))
    # From [inputs, outputs / groups, ...] to [outputs, inputs / groups, ...].
    if group == 1:
        weights = node.transpose(w, (1, 0, *range(2, w.rank)))
    else:
        grouped = node.transpose(node.reshape(w, (group, -1, *w.shape[1:])), (0, 2, 1, *range(3, w.rank + 1)))
        weights = node.reshape(grouped, (-1, *grouped.shape[2:]))
    return _slide(node, operator, x, _as_image(node, weights), bias)


def _pool(node: Node, kind: Any, x: Tensor, ceil_mode: int, counts_padding: int, geometry: Geometry) -> Tensor:
    window = geometry.window(x.shape[2:])
    padding = _rounded_up(window, _raised(x.shape[2:], 1)) if ceil_mode else window.padding
    operator = (ops.Pooling3d if x.rank == 5 else ops.Pooling2d)(
        kind=kind,
        kernel=window.kernel,
        **_placement(replace(window, padding=padding)),
        counted_padding=window.padding if counts_padding and np.any(window.padding) else None,
    )
    return _slide(node, operator, x)


def _rounded_up(window: Window, sizes: Shape) -> Padding:
    """Padding that completes the last window, unless that would start beyond the data."""
    padding = []
    for size, (before, after), span, step in zip(sizes, window.padding, window.extent, window.stride, strict=True):
        last_start = -((span - size - before - after) // step) * step
        padding.append((before, max(after, last_start + span - size - before) if last_start < size + before else after))
    return tuple(padding)


@converts("MaxPool", keeps_quantization=True)
def max_pool(node: Node, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **rest: Any) -> Tensor:
    refuse(node.wants(1), "MaxPool's indices")
    return _pool(node, "max", x, ceil_mode, False, Geometry(**rest))


@converts("AveragePool")
def average_pool(node: Node, x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **rest: Any) -> Tensor:
    return _pool(node, "average", x, ceil_mode, count_include_pad, Geometry(**rest))


@converts("LpPool")
def lp_pool(node: Node, x: Tensor, *, p: int = 2, ceil_mode: int = 0, **rest: Any) -> Tensor:
    """The sum in each window is a depthwise convolution with ones."""
    window = Geometry(**rest).window(x.shape[2:])
    refuse(x.rank > 4, "LpPool in 3 dimensions")
    padding = _rounded_up(window, _raised(x.shape[2:], 1)) if ceil_mode else window.padding
    ones = node.apply(ops.BroadcastTo(shape=(1, *window.kernel, x.shape[1])), np.ones((), x.dtype))
    summing = ops.DepthwiseConvolution2d(**_placement(replace(window, padding=padding)))
    power = ops.ElementwiseBinary(function="power")
    return node.apply(power, _slide(node, summing, node.apply(power, node.unary("abs", x), p), ones), 1 / p)


@converts_each({"GlobalAveragePool": "mean", "GlobalMaxPool": "max"})
def global_pool(function: str, node: Node, x: Tensor) -> Tensor:
    if function == "max" and x.rank == 4:
        return _pool(node, "max", x, False, False, Geometry(kernel_shape=x.shape[2:]))
    axes = tuple(range(2, x.rank))
    if function == "max":
        return node.apply(ops.Reduce(function="max", axes=axes, keep_dims=True), x)
    return node.apply(ops.Mean(axes=axes, keep_dims=True), x)
