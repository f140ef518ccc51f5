"""Depthwise convolutions."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.epilogue import EPILOGUE_FILES, Fused, is_plain_weighted_sum
from nnkit.backends.gpu_acc.families.shapes import (
    gpu_group,
    image_sizes,
    lane_choices,
    sweeping_schedule,
    tap_sizes,
    vector_defines,
)
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, Views, make_kernel, view_of
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Layer
from nnkit.tensor import ceil_div, round_up

MOST_TAPS = 2**24 // 255**2  # beyond which a sum of bytes is not exact in float32
USUAL_ROWS = 7  # which is chosen unless another is clearly faster, so that layers share builds
CPU_TILES = 16  # along a line, that one item makes
WIDEST_SPAN = 64  # input columns under one item's pixels, for each of which it has unrolled code


def takes(layer: Layer) -> bool:
    operator = layer.attributes
    if not (isinstance(operator, ops.DepthwiseConvolution2d) and layer.inputs[0].rank == 4):
        return False
    x, weights, *_ = layer.inputs
    window = operator.window(weights.shape)
    is_small = math.prod(window.kernel) <= MOST_TAPS and window.kernel[0] <= 16 and window.extent[1] <= WIDEST_SPAN
    return weights.shape[-1] == x.shape[-1] and is_small and is_plain_weighted_sum(layer)


def task(fused: Fused, device: Device) -> Task:
    kernel, others = functools.partial(_kernel, fused, device), functools.partial(_alternatives, fused, device)
    return Task(fused.layers, kernel, _ranked(fused, device)[0], others, viewable=fused.viewable)


def _kernel(fused: Fused, device: Device, schedule: Schedule, views: Views | None = None) -> Kernel:
    window, (batch, height, width, channels) = fused.window, fused.output.shape
    padded_channels = round_up(channels, schedule.lanes)
    has_integer_sums = fused.x.quantization and device.instructions == "avx512_vnni"
    weights = np.zeros((padded_channels, fused.weights.shape[1]), np.int32 if has_integer_sums else np.float32)
    weights[:channels] = fused.weights
    packed = weights.reshape(-1, schedule.lanes, weights.shape[1]).transpose(0, 2, 1)
    epilogue, x = fused.epilogue(schedule.lanes, padded_channels, views), view_of(fused.x, views, channels)
    tiles = CPU_TILES if device.is_cpu else 1
    return make_kernel(
        [*EPILOGUE_FILES, "depthwise"],
        device,
        schedule,
        defines={
            **vector_defines(fused.output, channels, device, schedule),
            **tap_sizes(window),
            "TILES": tiles,
            **epilogue.defines,
        },
        sizes={**image_sizes(window, fused.x.shape, fused.output.shape), **x.sizes("IN"), **epilogue.sizes},
        items=(schedule.items_across(channels), ceil_div(width, tiles * schedule.rows), batch * height),
        arguments=(x.host, fused.blank(channels), packed, *epilogue.arguments),
    )


def _ranked(fused: Fused, device: Device) -> list[Schedule]:
    """A schedule for each number of pixels that an item can make, the likeliest first."""
    window, (batch, height, width, channels) = fused.window, fused.output.shape

    def span(rows: int) -> int:
        return (rows - 1) * window.stride[1] + window.extent[1]

    def cost(rows: int) -> float:
        if not device.is_cpu:
            return abs(rows - 2.1)
        taps = window.kernel[1]
        work = ceil_div(width, rows) * (max(rows, 6) * taps + min(span(rows), rows * taps) + 4 * rows + 6)
        return work * (1 if rows == USUAL_ROWS else 1.2)

    is_roomy = window.kernel[0] <= 3 and device.lanes == 16  # with AVX2's 16 registers, unrolling the rows is slower
    steps = window.kernel[0] if is_roomy or not device.is_cpu else 1

    def schedule(rows: int) -> Schedule:
        items = batch * height * ceil_div(width, rows)
        return replace(sweeping_schedule(device, channels, items), rows=rows, steps=steps)

    possible = [rows for rows in (1, 2, 3, 4, 5, 6, 7, 8) if rows <= width and span(rows) <= WIDEST_SPAN]
    return [schedule(rows) for rows in sorted(possible, key=cost)]


def _alternatives(fused: Fused, device: Device, level: int) -> Iterator[Schedule]:
    default, *others = _ranked(fused, device)

    def unrolled_or_not(schedule: Schedule) -> Schedule:
        return replace(schedule, steps=1 if schedule.steps > 1 else fused.window.kernel[0])

    yield from others[: (2, 4, 8)[level - 1]]
    if level == 1:
        yield unrolled_or_not(default)
        return
    for schedule in [default, *others[: 2 * (level - 2)]]:
        if not device.is_cpu:
            width = schedule.items_across(fused.channels)
            yield from (replace(schedule, work_group=gpu_group(device, width, size)) for size in (32, 128, 256))
            continue
        yield unrolled_or_not(schedule)
        yield replace(schedule, sweep=ceil_div(schedule.sweep, 2))
        yield replace(schedule, work_group=(1, min(2, device.largest_group), 1))
        for lanes in lane_choices(device)[:level]:
            yield replace(schedule, lanes=lanes, sweep=ceil_div(schedule.sweep * schedule.lanes, lanes))
        if level > 2:
            yield replace(schedule, specialized=True)
