"""Resizing images and moving their channels. Each function makes a layer's kernel, or None if it is not for it."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.shapes import are_plain, linear_schedule, sweeping_schedule, vector_defines
from nnkit.backends.gpu_acc.generic.windows import resize_taps
from nnkit.backends.gpu_acc.kernel import Kernel, make_kernel
from nnkit.graph import Layer
from nnkit.tensor import TensorInfo, ceil_div

MOST_MOVED_CHANNELS = 32


def resize(layer: Layer, device: Device) -> Kernel | None:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(operator, ops.Resize) and x.rank == 4 and operator.axes == (1, 2) and are_plain(x, y)):
        return None
    is_bilinear = operator.method == "bilinear"
    if x.dtype != y.dtype or (is_bilinear and x.quantization and not operator.is_litert_integer(layer.operands)):
        return None
    methods = {"BILINEAR": is_bilinear, "FIXED_POINT": x.dtype == np.int8}
    batch, height, width, channels = y.shape
    sizes = {"IN_H": x.shape[1], "IN_W": x.shape[2], "OUT_H": height, "OUT_W": width, "CHANNELS": channels}
    schedule = sweeping_schedule(device, channels, batch * height, rows=64)
    return make_kernel(
        ["resize"],
        device,
        schedule,
        defines={**vector_defines(y, channels, device, schedule), **methods},
        sizes={**sizes, "LINES": batch * height},
        items=(schedule.items_across(channels), ceil_div(width, schedule.rows), batch * height),
        arguments=(x, _neighbours(operator, x, 0), _neighbours(operator, x, 1), y),
    )


def _neighbours(operator: ops.Resize, x: TensorInfo, axis: int) -> np.ndarray:
    """For each output along the axis: both neighbours' positions, and the second's weight."""
    if operator.method == "nearest":
        columns = (operator.nearest_indices(x.shape, axis),) * 3
    else:
        (low, _), (high, weight) = resize_taps(operator, x, axis)
        columns = low, high, weight if x.dtype == np.int8 else weight.astype(np.float32).view(np.int32)
    return np.stack(columns, axis=1).astype(np.int32)


def transposition(layer: Layer, device: Device) -> Kernel | None:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(operator, ops.Transpose) and x.dtype == y.dtype and are_plain(x, y)):
        return None
    order = operator.permutation
    start = next((axis for axis, source in enumerate(order) if axis != source), None)
    if start is None or order[start:] != (*range(order[start], x.rank), *range(start, order[start])):
        return None
    batch, outer, inner = map(math.prod, (x.shape[:start], x.shape[start : order[start]], x.shape[order[start] :]))
    few, many = sorted((outer, inner))
    if few > MOST_MOVED_CHANNELS:
        return None
    schedule = linear_schedule(device)
    return make_kernel(
        ["transposition"],
        device,
        schedule,
        defines={"QUANTIZED": not x.is_float, "RAGGED": False, "FEW": few, "FEW_FIRST": outer < inner},
        sizes={"MANY": many},
        items=(ceil_div(many, schedule.sweep), batch),
        arguments=(x, y),
    )
