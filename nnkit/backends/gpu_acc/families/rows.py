"""Reductions along the last axes, with the elementwise layers around them: a normalization, however it is spelled."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.scales import UNUSED
from nnkit.backends.gpu_acc.families.shapes import is_a_row_of, row_schedule, vector_defines
from nnkit.backends.gpu_acc.families.statements import as_macro, has_statements, inputs_in_memory, statements
from nnkit.backends.gpu_acc.kernel import Kernel, make_kernel
from nnkit.backends.gpu_acc.source import Defines
from nnkit.graph import Layer
from nnkit.tensor import Shape, Tensor

MOST_INPUTS = 4  # as kernels/rows.cl has
MOST_REDUCTIONS = 2  # each pass makes again all that comes before it
LONGEST_ROW = 2**18
KINDS = {"mean": "sum", "sum": "sum", "max": "max", "min": "min"}


def reduced_shape(layer: Layer) -> Shape | None:
    """That of one row, if the layer reduces each row to a value."""
    operator = layer.attributes
    if not (isinstance(operator, ops.Mean | ops.Reduce) and _function(layer) in KINDS and _is_float32(layer)):
        return None
    x = layer.inputs[0]
    axes = operator.sorted_axes(x.rank)
    is_trailing = bool(axes) and axes[0] == x.rank - len(axes)
    return x.shape[axes[0] :] if is_trailing and 1 < operator.count(x.shape) <= LONGEST_ROW else None


def takes(layers: Sequence[Layer], reduction: Layer) -> bool:
    """Whether each makes whole rows like those that the reduction reads, or a value for each row as it does."""
    whole, row = reduction.inputs[0].shape, reduced_shape(reduction)
    assert row
    narrow = (*whole[: -len(row)], *(1,) * len(row))

    def fits(layer: Layer) -> bool:
        if found := reduced_shape(layer):
            return (layer.inputs[0].shape, found, layer.outputs[0].shape) == (whole, row, narrow)
        return _is_float32(layer) and has_statements(layer) and layer.outputs[0].shape in (whole, narrow)

    def is_readable(x: Tensor) -> bool:
        return x.shape == whole or (x.size == math.prod(row) and is_a_row_of(x.shape, whole))

    inputs = inputs_in_memory(layers)
    is_small = len(inputs) <= MOST_INPUTS and sum(bool(reduced_shape(layer)) for layer in layers) <= MOST_REDUCTIONS
    return is_small and all(map(fits, layers)) and all(map(is_readable, inputs))


def alone(layer: Layer, device: Device) -> Kernel | None:
    return kernel([layer], device) if reduced_shape(layer) else None


def kernel(layers: Sequence[Layer], device: Device) -> Kernel:
    first = next(filter(reduced_shape, layers))
    x, y, inputs = first.inputs[0], layers[-1].outputs[0], inputs_in_memory(layers)
    rows = first.outputs[0].size
    depth = x.size // rows
    reads = {t.name: f"{'WHOLE' if t.size == x.size else 'REPEATED'}({n})" for n, t in enumerate(inputs)}
    reads |= {layer.outputs[0].name: f"kept[{n}]" for n, layer in enumerate(layers)}
    schedule = row_schedule(device, depth)
    sizes: dict[str, float] = {"ROW_COUNT": rows, "DEPTH": depth}
    body: Defines = {"LAYER_COUNT": len(layers), "STATEMENTS": as_macro([*_passes(layers, reads, x.size, sizes)])}
    return make_kernel(
        ["reals", "sharing", "rows"],
        device,
        schedule,
        defines={**vector_defines(y, depth, device, schedule), **body},
        sizes=sizes,
        items=(schedule.work_group[0], rows),
        arguments=(*inputs, *[UNUSED] * (MOST_INPUTS - len(inputs)), y),
    )


def _passes(layers: Sequence[Layer], reads: dict[str, str], whole_size: int, sizes: dict[str, float]) -> Iterator[str]:
    """What has a value for each row is made once. The rest is made in each pass that needs it."""
    in_each_pass: list[str] = []
    for layer in layers:
        result = reads[layer.outputs[0].name]
        if reduced_shape(layer):
            kind = KINDS[_function(layer)]
            yield from (f"BEGIN_REDUCING({kind})", *in_each_pass, f"value = {reads[layer.inputs[0].name]}")
            yield f"END_REDUCING({kind})"
            yield f"{result} = {'divide(total, (float)DEPTH)' if _function(layer) == 'mean' else 'total'}"
            continue
        lines = [*statements(layer, lambda x: reads[x.name], sizes), f"{result} = value"]
        if layer.outputs[0].size == whole_size:
            in_each_pass += lines
        else:
            yield from lines
    if layers[-1].outputs[0].size == whole_size:
        yield from ("FOR_EACH_RUN {", *in_each_pass, "WRITE(value, y + row * DEPTH + i, DEPTH - i); }")
    else:
        yield f"if (!member) y[row] = {result}.x"


def _function(layer: Layer) -> str:
    return getattr(layer.attributes, "function", "mean")


def _is_float32(layer: Layer) -> bool:
    return all(tensor.dtype == np.float32 for tensor in (*layer.inputs, *layer.outputs))
