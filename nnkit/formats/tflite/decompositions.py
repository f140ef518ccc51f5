"""Operators and attributes that TFLite lacks, in terms of those that it has.

Each function takes the layer, its operator and a `Term` for each input. It returns None if the layer will do as it is.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import ops
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite import tracing
from nnkit.formats.tflite.tracing import Term
from nnkit.formats.tflite.write_operators import (
    REDUCER_NAMES,
    padding_code,
    plain_name,
    resize_flags,
    transposed_padding_code,
)
from nnkit.graph.layer import Layer
from nnkit.ops import arithmetic, reduction, unary
from nnkit.tensor import Tensor

MOST_AXES = 5  # of LiteRT's PAD and BATCH_MATMUL


def decompose(layer: Layer, terms: Sequence[Term]) -> list[Term] | None:
    rule = RULES.get(type(layer.attributes))
    result = rule(layer, layer.attributes, *terms) if rule else None
    return [result] if isinstance(result, Term) else result


def _activated(x: Term, function: str | None) -> Term:
    return x.apply(ops.Activation(function=function)) if function else x


def _activation(layer: Layer, activation: Any, x: Term) -> Any:
    is_direct = plain_name(activation) or activation.function in ("leaky_relu", "gelu", "gelu_tanh")
    return None if is_direct and x.dtype != np.int32 and x.dtype != np.int64 else activation.real(x)


def _unary(layer: Layer, operator: Any, x: Any) -> Any:
    if plain_name(operator):
        return None
    return tracing.erf(x) if operator.function == "erf" else unary.FUNCTIONS[operator.function](x)


def _binary(layer: Layer, operator: Any, a: Any, b: Any) -> Any:
    if operator.function == "power" and a.dtype != b.dtype:
        return (a.astype(np.float32) ** b.astype(np.float32)).astype(a.dtype)
    if operator.function == "atan2" and a.shape != b.shape:
        return np.arctan2(*(side.apply(ops.BroadcastTo(shape=layer.outputs[0].shape)) for side in (a, b)))
    return None if plain_name(operator) else arithmetic.FUNCTIONS[operator.function](a, b)


def _add_n(layer: Layer, _: Any, *terms: Any) -> Any:
    is_direct = len(terms) > 1 and len({term.shape for term in terms}) == 1 and terms[0].dtype.itemsize == 4
    return None if is_direct else functools.reduce(np.add, terms)


def _prelu(layer: Layer, prelu: Any, x: Term, slope: Term) -> Any:
    output = layer.outputs[0]
    if x.shape == output.shape:
        return None
    return x.apply(ops.BroadcastTo(shape=output.shape)).apply(prelu, slope, like=output)


def _quantize(layer: Layer, quantize: Any, x: Any) -> Any:
    output = layer.outputs[0]
    if quantize.ties == "away" or x.dtype.kind != "f" or not output.quantization:
        return None
    scale = output.quantization.broadcast(x.ndim)[0]
    return (np.rint(x / scale) * scale).apply(ops.Quantize(), like=output)


def _padded(x: Term, padding: Any, value: float = 0) -> Term:
    return x.apply(ops.Pad(padding=((0, 0), *padding, (0, 0)), value=value))


def _ungrouped(weights: Term, groups: int, dilation: Sequence[int], extra: Sequence[int]) -> Term:
    """Weights with zeros between the groups, in the dilation's gaps, and in `extra` taps at the end."""
    tensor = weights.tensor
    if tensor.value is None:
        raise UnsupportedError("its weights must be constant")
    outputs, *kernel, depth = tensor.shape
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    spread = np.full((outputs, *np.add(spans, extra), depth * groups), np.max(tensor.zero_point), tensor.dtype)
    taps = [slice(0, span, gap) for span, gap in zip(spans, dilation, strict=True)]
    for group, (rows, values) in enumerate(zip(np.split(spread, groups), np.split(tensor.value, groups), strict=True)):
        rows[:, *taps, group * depth : (group + 1) * depth] = values
    return Term(weights.lowering, Tensor.constant(weights.lowering.name("weights"), spread, tensor.quantization))


def _convolution(layer: Layer, conv: Any, x: Term, weights: Term, *bias: Term) -> Any:
    if len(conv.stride) != (3 if isinstance(conv, ops.Convolution3d) else 2):
        raise UnsupportedError(f"it has {len(conv.stride)} spatial axes")
    if isinstance(conv, ops.Convolution3d) and conv.groups > 1:
        return x.apply(replace(conv, groups=1), _ungrouped(weights, conv.groups, (1, 1, 1), (0, 0, 0)), *bias)
    if padding_code(x.tensor, conv.window(weights.shape)) is not None:
        return None
    valid = replace(conv, padding=((0, 0),) * len(conv.stride))
    return _padded(x, conv.padding).apply(valid, weights, *bias, like=layer.outputs[0])


def _transpose_convolution(layer: Layer, conv: Any, x: Term, weights: Term, *bias: Term) -> Any:
    """The whole result, by a plain kernel, cut to size."""
    if len(conv.stride) != 2:
        raise UnsupportedError(f"it has {len(conv.stride)} spatial axes")
    if conv.groups == 1 and max(conv.dilation) == 1 and transposed_padding_code(layer, conv) is not None:
        return None
    output, plain = layer.outputs[0], ops.TransposeConvolution2d(stride=conv.stride, activation=conv.activation)
    whole = x.apply(plain, _ungrouped(weights, conv.groups, conv.dilation, conv.output_padding), *bias, like=output)
    return whole[:, *(slice(pad[0], pad[0] + size) for pad, size in zip(conv.padding, output.shape[1:3], strict=True))]


def _pooling(layer: Layer, pool: Any, x: Term) -> Any:
    is_dense_2d = len(pool.kernel) == 2 and max(pool.dilation) == 1
    if is_dense_2d and not np.any(pool.counted_padding) and padding_code(x.tensor, pool.window) is not None:
        return None
    if is_dense_2d and (pool.kind == "max" or pool.counted_padding == pool.padding):
        valid = replace(pool, padding=((0, 0), (0, 0)), counted_padding=None)
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" and not x.tensor.quantization else -np.inf
        return _padded(x, pool.padding, lowest if pool.kind == "max" else 0).apply(valid)
    return _activated(pool.real(x), pool.activation)


def _along_last_axis(layer: Layer, operator: Any, x: Term) -> Any:
    if operator.axis in (-1, x.ndim - 1):
        return None
    swapped = x.swapaxes(operator.axis, -1).apply(replace(operator, axis=-1), like=layer.outputs[0])
    return swapped.swapaxes(operator.axis, -1)


def _l2_normalization(layer: Layer, norm: Any, x: Term) -> Any:
    if x.dtype.kind == "f" and (norm.epsilon != ops.L2Normalization.epsilon or x.ndim > 4):
        return norm.real(x)
    return _along_last_axis(layer, norm, x)


def _resize(layer: Layer, resize: Any, x: Term) -> Any:
    is_direct = x.ndim == 4 and resize.axes == (1, 2) and resize_flags(resize) is not None
    has_plain_scales = not resize.scales or tuple(np.multiply(x.shape[1:3], resize.scales[:2])) == resize.size
    return None if is_direct and has_plain_scales else resize.real(x)


def _reduce(layer: Layer, reduce: Any, x: Any) -> Any:
    axes = reduce.sorted_axes(x.ndim)
    if reduce.function == "log_sum_exp":
        largest = x.apply(ops.Reduce(function="max", axes=axes, keep_dims=True))
        return largest + np.log(np.exp(x - largest).sum(axes, keepdims=True))
    return None if reduce.function in REDUCER_NAMES else reduction.REDUCERS[reduce.function](x, axes)


def _arg_min_max(layer: Layer, arg: Any, x: Any) -> Any:
    if arg.last:
        first = x.apply(ops.ReverseV2(axes=(arg.axis,))).apply(replace(arg, last=False))
        return x.shape[arg.axis] - 1 - first
    return x.apply(replace(arg, keep_dims=False)) if arg.keep_dims else None


def _top_k(layer: Layer, top: Any, x: Any) -> Any:
    if top.axis in (-1, x.ndim - 1) and top.largest and top.index_dtype == "int32":
        return None
    keys = x.swapaxes(top.axis, -1)
    values, indices = (keys if top.largest else -keys).apply_all(ops.TopK(k=top.k))
    values = values if top.largest else -values
    return [values.swapaxes(top.axis, -1), indices.astype(top.index_dtype).swapaxes(top.axis, -1)]


def _matmul(layer: Layer, product: Any, a: Term, b: Term) -> Any:
    output = layer.outputs[0]
    if output.rank <= MOST_AXES:
        return None
    a, b = (side.apply(ops.BroadcastTo(shape=output.shape[:-2] + side.shape[-2:])) for side in (a, b))
    return a.reshape((-1, *a.shape[-2:])).apply(product, b.reshape((-1, *b.shape[-2:])), like=output)


def _pad_each_axis(pad: Any, x: Term) -> Term:
    for axis, sides in enumerate(pad.padding):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        if any(sides):
            flat = x.reshape((math.prod(outer), x.shape[axis], math.prod(inner)))
            x = flat.apply(replace(pad, padding=((0, 0), sides, (0, 0)))).reshape((*outer, -1, *inner))
    return x


def _pad(layer: Layer, pad: Any, x: Term) -> Any:
    if x.ndim > MOST_AXES:
        return _pad_each_axis(pad, x)
    fits = all(max(sides) <= size - (pad.mode == "reflect") for sides, size in zip(pad.padding, x.shape, strict=True))
    if x.ndim and (pad.mode == "constant" or (pad.mode in ("reflect", "symmetric") and fits)):
        return None
    for axis, sides in enumerate(pad.padding):
        x = x.take(np.pad(np.arange(x.shape[axis]), sides, pad.mode), axis)
    return x


def _strided_slice(layer: Layer, taken: Any, x: Term) -> Any:
    if taken.new_axes:
        return x.apply(replace(taken, new_axes=()))
    return None if x.ndim else x


def _depth_to_space(layer: Layer, blocks: Any, x: Term) -> Any:
    order = np.arange(x.shape[3]).reshape(-1, blocks.block**2).T.ravel()
    return x.take(order, 3).apply(replace(blocks, channel_major=False)) if blocks.channel_major else None


def _reverse(layer: Layer, reverse: Any, x: Term) -> Any:
    steps = (ops.ReverseV2(axes=(axis,)) for axis in reverse.axes)
    return None if len(reverse.axes) == 1 else functools.reduce(Term.apply, steps, x)


def _from_start(indices: Any, sizes: Any) -> Any:
    return np.where(indices < 0, indices + sizes, indices)


def _gather(layer: Layer, gather: Any, x: Term, indices: Term) -> Any:
    if not gather.from_end:
        return None
    return x.apply(replace(gather, from_end=False), _from_start(indices, x.shape[gather.axis]))


def _gather_nd(layer: Layer, gather: Any, x: Term, indices: Term) -> Any:
    if gather.from_end:
        sizes = x.shape[gather.batch_dims :][: indices.shape[-1]]
        return x.apply(replace(gather, from_end=False), _from_start(indices, sizes))
    if not gather.batch_dims:
        return None
    batch = indices.lift(np.moveaxis(np.indices(indices.shape[:-1])[: gather.batch_dims], 0, -1))
    return x.apply(replace(gather, batch_dims=0), batch.apply(ops.Concat(axis=-1), indices))


def _one_hot(layer: Layer, hot: Any, indices: Term, *values: Term) -> Any:
    return _from_start(indices, hot.depth).apply(replace(hot, from_end=False), *values) if hot.from_end else None


def _scatter(layer: Layer, scatter: Any, x: Any, indices: Any, updates: Any) -> Any:
    """TFLite's SCATTER_ND adds to zeros."""
    adding, zeros = ops.ScatterUpdate(reduction="add"), x.lift(np.zeros(x.shape))
    if scatter == adding and x.tensor.is_constant and not x.tensor.value.any() and indices.dtype == np.int32:
        return None
    if scatter.reduction not in ("add", "none"):
        raise UnsupportedError(f"TFLite cannot scatter with {scatter.reduction}")
    indices = _from_start(indices, x.shape[: indices.shape[-1]]).astype(np.int32)
    sums = zeros.apply(adding, indices, updates)
    if scatter == adding:
        return x + sums
    return np.where(zeros.apply(adding, indices, np.ones(updates.shape)) > 0, sums, x)


def _recurrence(layer: Layer, cell: Any, gates: Term, weights: Term, bias: Term, lengths: Any, *rest: Any) -> Any:
    """Unrolled over time."""
    states, parameters = rest[: cell.state_count], rest[cell.state_count :]
    steps, sequence = gates.shape[0], {}
    may_stop = not lengths.tensor.is_constant or (lengths.tensor.value < steps).any()
    for time in range(steps)[:: -1 if cell.reverse else 1]:
        stepped = cell.step(gates[time], weights, bias, *states, *parameters)
        if may_stop:
            is_running = lengths.reshape((-1, 1)) > time
            stepped = [np.where(is_running, new, old) for new, old in zip(stepped, states, strict=True)]
        states = stepped
        sequence[time] = np.where(is_running, states[0], 0) if may_stop else states[0]
    return [np.stack([sequence[time] for time in range(steps)]), *states]


RULES: dict[type, Callable[..., Any]] = {
    **dict.fromkeys((ops.Convolution2d, ops.Convolution3d, ops.DepthwiseConvolution2d), _convolution),
    **dict.fromkeys((ops.Gru, ops.Lstm, ops.Rnn), _recurrence),
    **dict.fromkeys((ops.LogSoftmax, ops.Softmax), _along_last_axis),
    **dict.fromkeys((ops.Pooling2d, ops.Pooling3d), _pooling),
    ops.Activation: _activation,
    ops.AddN: _add_n,
    ops.ArgMinMax: _arg_min_max,
    ops.BatchMatMul: _matmul,
    ops.DepthToSpace: _depth_to_space,
    ops.ElementwiseBinary: _binary,
    ops.ElementwiseUnary: _unary,
    ops.Gather: _gather,
    ops.GatherNd: _gather_nd,
    ops.L2Normalization: _l2_normalization,
    ops.LogicalBinary: lambda _, logic, a, b: a != b if logic.function == "xor" else None,
    ops.Normalization: lambda _, norm, x: None if norm.size % 2 and x.ndim == 4 else norm.real(x),
    ops.OneHot: _one_hot,
    ops.Pad: _pad,
    ops.Prelu: _prelu,
    ops.Quantize: _quantize,
    ops.Reduce: _reduce,
    ops.Resize: _resize,
    ops.ReverseV2: _reverse,
    ops.ScatterUpdate: _scatter,
    ops.StridedSlice: _strided_slice,
    ops.TopK: _top_k,
    ops.Transpose: lambda _, __, x: None if x.ndim else x,
    ops.TransposeConvolution2d: _transpose_convolution,
}
