"""Operators that move values, by their attributes or by indices."""

from collections.abc import Mapping

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.writing.graph import Graph, Writer, file_form
from nnkit.graph import Layer
from nnkit.tensor import Shape

BEFORE_START = np.iinfo(np.int64).min  # where a backward slice ends, since -1 would count from the end


def reshape(graph: Graph, layer: Layer, _: ops.Reshape) -> str:
    (x,), (y,) = layer.inputs, layer.outputs
    is_copy = (
        x.info == y.info and x.name in graph.network.producers
    )  # an input is read as real values, to show its quantization
    return x.name if is_copy else graph.reshape(graph.real(x), file_form(y).shape)


def transpose(graph: Graph, layer: Layer, operator: ops.Transpose) -> str:
    return graph.node("Transpose", *graph.reals(layer), perm=operator.permutation)


def _sliced(graph: Graph, x: str, ranges: Mapping[int, range]) -> str:
    if not ranges:
        return x
    parts = [(r.start, BEFORE_START if r.stop < 0 else r.stop, r.step) if r else (0, 0, 1) for r in ranges.values()]
    starts, ends, steps = zip(*parts, strict=True)
    return graph.node("Slice", x, *map(graph.integers, (starts, ends, list(ranges), steps)))


def strided_slice(graph: Graph, layer: Layer, operator: ops.StridedSlice) -> str:
    shape, output = layer.inputs[0].shape, layer.outputs[0]
    ranges = {axis: taken for axis, taken in enumerate(operator.ranges(shape)) if taken != range(shape[axis])}
    y = _sliced(graph, graph.real(layer.inputs[0]), ranges)
    return graph.reshape(y, output.shape) if operator.drop_axes or operator.new_axes else y


def reverse(graph: Graph, layer: Layer, operator: ops.ReverseV2) -> str:
    (x,) = layer.inputs
    return _sliced(graph, graph.real(x), {axis: range(x.shape[axis])[::-1] for axis in operator.axes})


def pad(graph: Graph, layer: Layer, operator: ops.Pad) -> str:
    x, pads, output = (
        graph.real(layer.inputs[0]),
        graph.integers(np.transpose(operator.padding).ravel()),
        layer.outputs[0],
    )
    if operator.mode != "constant" or operator.value == 0:
        return graph.node("Pad", x, pads, mode=operator.mode)
    fill = output.quantize(operator.value)
    return graph.node("Pad", x, pads, graph.number(output.dequantize(fill) if output.quantization else fill, x))


def _with_sizes(graph: Graph, layer: Layer, op_type: str, sizes: Shape) -> str:
    return graph.node(op_type, *graph.reals(layer), graph.integers(sizes))


def split(graph: Graph, layer: Layer, operator: ops.Splitter) -> list[str]:
    sizes = operator.sizes
    return graph.node_with(len(sizes), "Split", *graph.reals(layer), graph.integers(sizes), axis=operator.axis)


def _indexed(graph: Graph, layer: Layer) -> list[str]:
    """The data, the indices as int64, and any other input. A table is read as it is stored, or all of it would be
    dequantized in every run.
    """
    x, indices, *others = layer.inputs
    wide = graph.cast(indices.name, np.int64) if indices.value is None else graph.integers(indices.value)
    is_table = x.is_constant and x.bits == 8 and not others and x.quantization == layer.outputs[0].quantization
    return [graph.stored(x) if is_table and x.quantization else graph.real(x), wide, *map(graph.real, others)]


WRITERS: dict[type[ops.Operator], Writer] = {
    ops.BroadcastTo: lambda graph, layer, to: _with_sizes(graph, layer, "Expand", to.shape),
    ops.Concat: lambda graph, layer, concat: graph.node("Concat", *graph.reals(layer), axis=concat.axis),
    ops.EmbeddingLookup: lambda graph, layer, _: graph.node("Gather", *_indexed(graph, layer)),
    ops.Gather: lambda graph, layer, gather: graph.node("Gather", *_indexed(graph, layer), axis=gather.axis),
    ops.GatherNd: lambda graph, layer, nd: graph.node("GatherND", *_indexed(graph, layer), batch_dims=nd.batch_dims),
    ops.Pad: pad,
    ops.Reshape: reshape,
    ops.ReverseV2: reverse,
    ops.ScatterUpdate: lambda graph, layer, by: graph.node(
        "ScatterND", *_indexed(graph, layer), reduction=by.reduction
    ),
    ops.Splitter: split,
    ops.StridedSlice: strided_slice,
    ops.Tile: lambda graph, layer, tile: _with_sizes(graph, layer, "Tile", tile.multiples),
    ops.Transpose: transpose,
}
