"""Layers that have no fast kernel, as several that have. A function gives none for a layer not its own."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.epilogue import is_plain_weighted_sum
from nnkit.backends.gpu_acc.families.matrices import is_plain_product
from nnkit.backends.gpu_acc.generic.movement import copy
from nnkit.backends.gpu_acc.kernel import scratch
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph.layer import Layer, infer_outputs
from nnkit.ops.convolution import GroupedSum
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Quantization, Tensor, ceil_div

Parts = list[Layer | Task]
MOST_ON_A_CPU, MOST_ON_A_GPU = 64, 4  # convolutions in place of one. On a GPU each launch costs more.


def in_float32(layer: Layer, device: Device) -> Parts:
    """float16 is computed as CpuRef does it: in float32, between two conversions."""
    if not isinstance(layer.attributes, WeightedSum | ops.Pooling2d | ops.Mean | ops.Softmax):
        return []
    (x, *constants), (y,) = layer.inputs, layer.outputs
    if not (x.dtype == y.dtype == np.float16 and layer.variable_inputs == (x,)):
        return []
    wide_x, wide_y = scratch(y, "wide input", x.shape), scratch(y, "wide output", y.shape)
    return [
        Layer(wide_x.name, ops.Cast(dtype="float32"), (x,), (wide_x,)),
        replace(layer, inputs=(wide_x, *constants), outputs=(wide_y,)),
        Layer(wide_y.name, ops.Cast(dtype="float16"), (wide_y,), (y,)),
    ]


def transposing_first(layer: Layer, device: Device) -> Parts:
    """A matrix product reads vectors along the rows of its right side."""
    product = layer.attributes
    if not (isinstance(product, ops.BatchMatMul) and product.transpose_b and is_plain_product(layer)):
        return []
    a, b = layer.inputs
    swap = ops.Transpose(permutation=(*range(b.rank - 2), b.rank - 1, b.rank - 2))
    swapped = swap.infer(b).named(f"{layer.outputs[0].name}/<transposed>")
    plain = replace(layer, attributes=replace(product, transpose_b=False), inputs=(a, swapped))
    return [Layer(swapped.name, swap, (b,), (swapped,)), plain]


def by_group(layer: Layer, device: Device) -> Parts:
    conv = layer.attributes
    if not (isinstance(conv, GroupedSum) and conv.groups > 1 and _pays(layer, conv.groups, device)):
        return []
    (x, *constants), (y,) = layer.inputs, layer.outputs
    units = y.shape[-1] // conv.groups
    inputs, outputs = _split(x, f"{y.name}/<input>", conv.groups), _split(y, f"{y.name}/<output>", conv.groups)
    convolutions = []
    for group, (own_x, own_y) in enumerate(zip(inputs, outputs, strict=True)):
        own = [_channels(tensor, slice(group * units, (group + 1) * units)) for tensor in constants]
        convolutions.append(Layer(own_y.name, replace(conv, groups=1), (own_x, *own), (own_y,)))
    split = ops.Splitter(axis=-1, sizes=tuple(tensor.shape[-1] for tensor in inputs))
    return [Layer(x.name, split, (x,), inputs), *convolutions, Layer(y.name, ops.Concat(axis=-1), outputs, (y,))]


def by_phase(layer: Layer, device: Device) -> Parts:
    """In a transposed convolution, the output pixels that lie a stride apart are a plain one with some of the taps."""
    conv = layer.attributes
    if not (isinstance(conv, ops.TransposeConvolution2d) and _pays(layer, math.prod(conv.stride), device)):
        return []
    (x, weights, *bias), (y,) = layer.inputs, layer.outputs
    if conv.groups > 1 or conv.dilation != (1, 1) or any(np.less(weights.shape[1:3], conv.stride)):
        return []
    parts: Parts = []
    outputs = _positions(y)
    for rows, columns in itertools.product(_phases(layer, 0), _phases(layer, 1)):
        taps = np.asarray(weights.value)[:, rows.taps, columns.taps][:, ::-1, ::-1]
        inputs = (x, Tensor.constant(weights.name, taps, weights.quantization), *bias)
        plain = ops.Convolution2d(padding=(rows.padding, columns.padding), activation=conv.activation)
        name = f"{y.name}/<phase {rows.taps.start} {columns.taps.start}>"
        phase = y.with_shape(infer_outputs(name, plain, inputs)[0].shape).named(name)
        origins, places = _positions(phase)[:, rows.kept, columns.kept], outputs[:, rows.places, columns.places]
        parts += [Layer(name, plain, inputs, (phase,)), Task.fixed(layer, copy(phase, y, origins, places))]
    return parts


class _Phase(NamedTuple):
    """Along one axis: a plain convolution's taps and padding, which of its results are kept, and where they go."""

    taps: slice
    padding: tuple[int, int]
    kept: slice
    places: slice


def _phases(layer: Layer, axis: int) -> list[_Phase]:
    conv = layer.attributes
    assert isinstance(conv, ops.TransposeConvolution2d)
    before, kernel, after = (tensor.shape[axis + 1] for tensor in (*layer.inputs[:2], *layer.outputs))
    stride, cut, phases = conv.stride[axis], conv.padding[axis][0], []
    for place in range(min(stride, after)):
        first, tap = divmod(place + cut, stride)
        end = first + ceil_div(after - place, stride)
        padding = ceil_div(kernel - tap, stride) - 1, max(end - before, 0)
        phases.append(_Phase(slice(tap, None, stride), padding, slice(first, end), slice(place, None, stride)))
    return phases


def _pays(layer: Layer, count: int, device: Device) -> bool:
    is_few = count <= (MOST_ON_A_CPU if device.is_cpu else MOST_ON_A_GPU)
    return is_few and layer.inputs[0].rank == 4 and is_plain_weighted_sum(layer)


def _positions(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)


def _split(tensor: Tensor, prefix: str, count: int) -> tuple[Tensor, ...]:
    part = tensor.with_shape((*tensor.shape[:-1], tensor.shape[-1] // count))
    return tuple(part.named(f"{prefix} {number}") for number in range(count))


def _channels(constant: Tensor, channels: slice) -> Tensor:
    """Of weights or a bias."""
    quantization = constant.quantization
    if quantization and quantization.axis is not None:
        quantization = Quantization(quantization.scale[channels], quantization.zero_point[channels], axis=0)
    return Tensor.constant(constant.name, np.asarray(constant.value)[channels], quantization)
