"""Sums, products, pooling, means and softmax. Each function makes a layer's kernel, or None if it is not for it."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.scales import LARGEST_SCALE, UNUSED, addition_constants, round_twice_fields
from nnkit.backends.gpu_acc.families.shapes import (
    are_plain,
    image_sizes,
    is_a_row_of,
    lanes_for,
    row_schedule,
    sweeping_schedule,
    tap_sizes,
    vector_defines,
)
from nnkit.backends.gpu_acc.kernel import (
    Kernel,
    Sizes,
    make_kernel,
    storage_offset,
    stored_bounds,
    stored_zero_point,
)
from nnkit.backends.gpu_acc.source import Defines
from nnkit.graph import Layer
from nnkit.ops.arithmetic import AdditionScales
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.softmax import SUM_BITS
from nnkit.ops.transcendental import NEWTON_START
from nnkit.tensor import Tensor, ceil_div


def is_plain_addition(layer: Layer) -> bool:
    if not (isinstance(layer.attributes, ops.Addition) and are_plain(*layer.inputs, *layer.outputs, or_halves=True)):
        return False
    return AdditionScales.of(layer.operands).output < 1


def addition(layer: Layer, device: Device) -> Kernel | None:
    """One side may be a row that repeats, such as a bias."""
    operator, y = layer.attributes, layer.outputs[0]
    if not (isinstance(operator, ops.Addition) and is_plain_addition(layer) and (sides := _whole_and_row(layer))):
        return None
    (whole, row), bounds = sides, stored_bounds(y, operator.activation)
    constants = addition_constants(layer, bounds, lanes_for(row.size, device), layer.inputs.index(whole))
    return _by_rows("addition", device, whole, row, y, *constants)


def multiplication(layer: Layer, device: Device) -> Kernel | None:
    """Of bytes. One side may be a row that repeats, such as a squeeze-and-excitation block's gate."""
    operator, y = layer.attributes, layer.outputs[0]
    if not (isinstance(operator, ops.Multiplication) and y.quantization and are_plain(*layer.inputs, y)):
        return None
    if (scale := operator.output_scale(layer.operands)) >= LARGEST_SCALE or not (sides := _whole_and_row(layer)):
        return None
    values = (*map(stored_zero_point, (*sides, y)), *stored_bounds(y, operator.activation))
    sizes = dict(zip(("A_ZERO_POINT", "B_ZERO_POINT", "ZERO_POINT", "LOW", "HIGH"), values, strict=True))
    to_steps = round_twice_fields(*split_scale(scale), lanes_for(sides[1].size, device))
    return _by_rows("multiplication", device, *sides, y, {}, sizes, to_steps)


def _whole_and_row(layer: Layer) -> tuple[Tensor, Tensor] | None:
    """The two inputs, if one is as large as the output and the other only repeats from end to end."""
    (whole, row), y = sorted(layer.inputs, key=lambda tensor: -tensor.size), layer.outputs[0]
    return (
        (whole, row)
        if whole.size == y.size and is_a_row_of(row.shape, y.shape) and not row.size == 1 < y.size
        else None
    )


def _by_rows(
    name: str, device: Device, whole: Tensor, row: Tensor, y: Tensor, defines: Defines, sizes: Sizes, scales: np.ndarray
) -> Kernel:
    rows = y.size // row.size
    schedule = sweeping_schedule(device, row.size, rows)
    return make_kernel(
        ["scale", name],
        device,
        schedule,
        defines={**vector_defines(y, row.size, device, schedule), **defines},
        sizes={**sizes, "ROW_COUNT": rows, "LENGTH": row.size},
        items=(schedule.items_across(row.size), rows),
        arguments=(whole, row, scales, y),
    )


def pooling(layer: Layer, device: Device) -> Kernel | None:
    pool, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(pool, ops.Pooling2d) and x.rank == 4 and pool.is_plain(layer.operands)):
        return None
    if not are_plain(x, y, or_halves=True):
        return None
    batch, height, width, channels = y.shape
    low, high = stored_bounds(y, pool.activation)
    sizes = {**tap_sizes(pool.window), **image_sizes(pool.window, x.shape, y.shape), "LOW": low, "HIGH": high}
    schedule = sweeping_schedule(device, channels, batch * height, rows=16)
    return make_kernel(
        ["pooling"],
        device,
        schedule,
        defines={**vector_defines(y, channels, device, schedule), "MAXIMUM": pool.kind == "max"},
        sizes={**sizes, "STORAGE_OFFSET": storage_offset(x), "ONE": 1.0},
        items=(schedule.items_across(channels), ceil_div(width, schedule.rows), batch * height),
        arguments=(x, y),
    )


def mean(layer: Layer, device: Device) -> Kernel | None:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(operator, ops.Mean) and are_plain(x, y, or_halves=True) and x.scale / y.scale < LARGEST_SCALE):
        return None
    axes, count = operator.sorted_axes(x.rank), operator.count(x.shape)
    if not axes or axes[-1] - axes[0] >= len(axes) or count > 2**18:
        return None
    outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    zero_points = {"INPUT_ZERO_POINT": stored_zero_point(x), "ZERO_POINT": stored_zero_point(y)}
    schedule = sweeping_schedule(device, inner, outer)
    scale = round_twice_fields(*operator.multiplier(layer.operands), schedule.lanes) if x.quantization else UNUSED
    return make_kernel(
        ["scale", "mean"],
        device,
        schedule,
        defines=vector_defines(y, inner, device, schedule),
        sizes={"OUTER": outer, "COUNT": count, "INNER": inner, **zero_points},
        items=(schedule.items_across(inner), outer),
        arguments=(x, scale, y),
    )


def softmax(layer: Layer, device: Device) -> Kernel | None:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not (isinstance(operator, ops.Softmax) and are_plain(x, y, or_halves=True)):
        return None
    if operator.axis % x.rank != x.rank - 1:
        return None
    rows, depth = x.size // x.shape[-1], x.shape[-1]
    if x.quantization and not (operator.is_fixed_point(layer.operands) and depth < 2**SUM_BITS):
        return None
    constants = {"SUM_BITS": SUM_BITS, "NEWTON_OFFSET": NEWTON_START[0], "NEWTON_SLOPE": NEWTON_START[1]}
    schedule = row_schedule(device, depth)
    return make_kernel(
        ["reals", "sharing", "softmax"],
        device,
        schedule,
        defines={**vector_defines(y, depth, device, schedule), **constants},
        sizes={"ROW_COUNT": rows, "DEPTH": depth, "BETA": float(operator.beta)},
        items=(schedule.work_group[0], rows),
        arguments=(x, operator.exponentials(x).astype(np.int32) if x.quantization else UNUSED, y),
    )
