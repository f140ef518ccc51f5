"""Layers as several that have faster kernels. A function gives none for a layer not its own."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import copies
from nnkit.backends.gpu_acc.families.epilogue import is_plain_weighted_sum
from nnkit.backends.gpu_acc.families.matrices import is_plain_product
from nnkit.backends.gpu_acc.kernel import OWN
from nnkit.backends.gpu_acc.moves import positions_in
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Layer, infer_outputs
from nnkit.ops.convolution import GroupedSum
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.legalize import Term, legalize
from nnkit.passes.legalize.decompositions import group_by_group, transposing_first
from nnkit.passes.legalize.types import in_float
from nnkit.tensor import Tensor, ceil_div

Parts = list[Layer | Task]
MOST_ON_A_CPU, MOST_ON_A_GPU = 64, 4  # convolutions in place of one. On a GPU each launch costs more.


def decomposed(layer: Layer, device: Device) -> Parts:
    def rewrite(part: Layer, terms: Sequence[Term]) -> Any:
        if part is not layer:  # a part may have a kernel of its own, which planning looks for first
            return None
        operator = part.attributes
        if isinstance(operator, WeightedSum) and operator.is_hybrid(part.operands) and _is_on_halves(part):
            return in_float(part, terms, keep_quantized=True)  # as CpuRef computes float16
        if isinstance(operator, GroupedSum) and operator.groups > 1 and _pays(part, operator.groups, device):
            return group_by_group(part, operator, *terms)
        if isinstance(operator, ops.BatchMatMul) and operator.transpose_b and is_plain_product(part):
            return transposing_first(part, operator, *terms)  # the kernel reads vectors along the right side's rows
        return None

    parts = legalize(layer, rewrite, origin=f"{OWN}{layer.outputs[0].name}")
    return [] if parts == [layer] else [*parts]


def _is_on_halves(layer: Layer) -> bool:
    return layer.inputs[0].dtype == layer.outputs[0].dtype == np.float16 and layer.variable_inputs == layer.inputs[:1]


def by_axis(layer: Layer) -> list[Layer]:
    """Over large windows that overlap, the maxima along each line, and then the maxima of those along each column."""
    pool, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(pool, ops.Pooling2d) and pool.kind == "max" and x.rank == 4 and pool.is_plain(layer.operands)):
        return []
    (height, width), (down, across), (above, beside) = pool.kernel, pool.stride, pool.padding
    if down * width + height >= height * width / 2:  # a second pass must save half of the reads
        return []
    name = f"{y.name}/<lines>"
    lines = x.with_shape((*x.shape[:2], *y.shape[2:])).named(name)
    first = ops.Pooling2d(kind="max", kernel=(1, width), stride=(1, across), padding=((0, 0), beside))
    second = replace(pool, kernel=(height, 1), stride=(down, 1), padding=(above, (0, 0)))
    return [Layer(name, first, (x,), (lines,)), Layer(y.name, second, (lines,), (y,))]


def by_phase(layer: Layer, device: Device) -> Parts:
    """In a transposed convolution, the output pixels that lie a stride apart are a plain one with some of the taps."""
    conv = layer.attributes
    if not (isinstance(conv, ops.TransposeConvolution2d) and _pays(layer, math.prod(conv.stride), device)):
        return []
    (x, weights, *bias), (y,) = layer.inputs, layer.outputs
    if conv.groups > 1 or conv.dilation != (1, 1) or any(np.less(weights.shape[1:3], conv.stride)):
        return []
    parts: Parts = []
    outputs = positions_in(y)
    for rows, columns in itertools.product(_phases(layer, 0), _phases(layer, 1)):
        taps = np.asarray(weights.value)[:, rows.taps, columns.taps][:, ::-1, ::-1]
        inputs = (x, Tensor.constant(weights.name, taps, weights.quantization), *bias)
        plain = ops.Convolution2d(padding=(rows.padding, columns.padding), activation=conv.activation)
        name = f"{y.name}/<phase {rows.taps.start} {columns.taps.start}>"
        phase = y.with_shape(infer_outputs(name, plain, inputs)[0].shape).named(name)
        origins, places = positions_in(phase)[:, rows.kept, columns.kept], outputs[:, rows.places, columns.places]
        copy = Task.fixed(copies.kernel(phase, y, origins, places, device), layer)
        parts += [Layer(name, plain, inputs, (phase,)), copy]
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
