"""A depthwise convolution fused with the pointwise one after it, on a CPU: a schedule that the second may have."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import convolution, depthwise
from nnkit.backends.gpu_acc.families.epilogue import POINTWISE, Fused
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, Schedule, Views, scratch
from nnkit.backends.gpu_acc.source import as_function, numbered, source_of
from nnkit.backends.gpu_acc.task import Task
from nnkit.tensor import Tensor, ceil_div

LEAST_PIXELS = 48  # of a band, over which the pointwise weights are fetched once


def suit(first: Task, second: Task, device: Device) -> bool:
    """Given that only the second reads what the first writes."""
    core, is_whole = second.layers[0], all(task.parts == task.layers for task in (first, second))
    if not (device.is_cpu and is_whole and isinstance(core.attributes, ops.Convolution2d) and convolution.takes(core)):
        return False
    return Fused.of(core).window == POINTWISE and any(map(depthwise.takes, first.layers))


def offering_fusion(first: Task, second: Task) -> Task:
    """The second task, with one more schedule."""

    def kernel(schedule: Schedule, views: Views | None = None) -> Kernel:
        own = second.kernel(schedule, views)
        return _kernel(first, own, schedule.rows, views) if schedule.with_depthwise else own

    def alternatives(level: int) -> Iterator[Schedule]:
        yield replace(second.default, with_depthwise=True)
        yield from second.alternatives(level)

    return replace(second, kernel=kernel, alternatives=alternatives, feeder=first)


def _kernel(feeder: Task, second: Kernel, tile: int, views: Views | None) -> Kernel:
    first, between = feeder.kernel(feeder.default, views), feeder.parts[-1].outputs[0]
    batch, height, width, _ = between.shape
    whole_tiles = tile // math.gcd(tile, width)  # lines
    lines = whole_tiles * ceil_div(LEAST_PIXELS, whole_tiles * width)
    count = ceil_div(batch * height, lines)
    sizes = {
        "GAP": SLACK,
        "BAND_LINES": lines,
        "BAND_TILES": lines * width // tile,
        "LINE_TILES": first.global_size[1],
        "FIRST_PARTS": first.global_size[0],
        "SECOND_PARTS": second.global_size[2],
    }
    room = scratch(between, "bands", (between.nbytes + count * SLACK,), np.uint8)
    arguments: list[Tensor | np.ndarray] = [np.array([*sizes.values()], np.int32), room]
    defines, functions = {name: f"sizes[{index}]" for index, name in enumerate(sizes)}, []
    for macro, part in (("FIRST", first), ("SECOND", second)):
        names = []
        for argument in part.arguments:
            is_between = isinstance(argument, Tensor) and argument.name == between.name
            names.append("(global void *)between" if is_between else f"p{len(arguments)}")
            arguments += [] if is_between else [argument]
        number = zlib.crc32(f"{macro}{first.source}{second.source}".encode())  # unlike any other in its program
        functions.append(as_function(part.source, part.name, number))
        defines[f"{macro}(a, b, c)"] = f"{numbered(part.name, number)}(a, b, c, {', '.join(names)})"
    parameters = ", ".join(f"global void *p{index}" for index in range(2, len(arguments)))
    source = source_of(defines, ["bands"]).replace("PARAMETERS", parameters)
    return Kernel("bands", "".join([*functions, source]), tuple(arguments), (count,), (1,))
