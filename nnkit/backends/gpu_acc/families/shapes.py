"""What the families share about types, windows and vectors of channels."""

import itertools
import math

import numpy as np

from nnkit.backends.gpu_acc.device import PORTABLE_LANES, Device
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.source import Defines
from nnkit.ops.windows import Window
from nnkit.tensor import Shape, TensorInfo, ceil_div, round_up

GPU_GROUP = 64


def are_plain(*tensors: TensorInfo, or_halves: bool = False) -> bool:
    """Whether all are float32, or all are bytes with one scale each: the types that the fast kernels have."""
    if or_halves and all(tensor.dtype == np.float16 for tensor in tensors):
        return True
    if all(tensor.dtype == np.float32 and not tensor.quantization for tensor in tensors):
        return True
    return all(t.bits == 8 and t.quantization and t.quantization.axis is None and t.scale > 0 for t in tensors)


def is_a_row_of(part: Shape, whole: Shape) -> bool:
    """Whether broadcasting the part to the whole only repeats it from end to end."""
    kept = tuple(itertools.dropwhile(lambda size: size == 1, part))
    return kept == whole[len(whole) - len(kept) :]


def vector_defines(output: TensorInfo, channels: int, device: Device, schedule: Schedule) -> Defines:
    """For a kernel that loads and stores vectors from rows of this many channels."""
    ragged = channels % schedule.lanes != 0
    types = {"QUANTIZED": not output.is_float, "HALF": output.dtype == np.float16}
    return {**types, "RAGGED": ragged, "ALIGNED": not (ragged or device.is_cpu)}


def tap_sizes(window: Window) -> dict[str, int]:
    pairs = {"KERNEL": window.kernel, "STRIDE": window.stride, "DILATION": window.dilation}
    return {f"{name}_{axis}": size for name, pair in pairs.items() for axis, size in zip("HW", pair, strict=True)}


def image_sizes(window: Window, x: Shape, y: Shape) -> dict[str, int]:
    return {
        **dict(zip(("IN_H", "IN_W", "IN_CHANNELS", "OUT_H", "OUT_W", "OUT_CHANNELS"), x[1:] + y[1:], strict=True)),
        "PAD_TOP": window.padding[0][0],
        "PAD_LEFT": window.padding[1][0],
        "LINES": y[0] * y[1],
        "PIXELS": math.prod(y[:3]),
    }


def lane_choices(device: Device) -> list[int]:
    return [lanes for lanes in (16, 8, 4) if lanes <= device.lanes]


def lanes_for(channels: int, device: Device) -> int:
    """The device's widest vector, unless half of it would do."""
    return min([device.lanes, *(lanes for lanes in lane_choices(device) if lanes >= channels)])


def gpu_group(device: Device, width: int, size: int = GPU_GROUP) -> Shape:
    """A work group of up to `size` items, as wide as divides `width` with little waste."""
    size = min(size, 2 ** int(math.log2(device.largest_group)))
    across = min((2**n for n in range(6) if 2**n <= size), key=lambda count: round_up(width, count) * (1 + 2 / count))
    return (across, size // across, 1)


def sweeping_schedule(device: Device, channels: int, others: int, rows: int = 1) -> Schedule:
    """For a kernel that uses FOR_EACH_VECTOR, and has `others` items along its further dimensions."""
    if not device.is_cpu:
        group = (
            gpu_group(device, ceil_div(channels, PORTABLE_LANES)) if others > 1 else linear_schedule(device).work_group
        )
        return Schedule(PORTABLE_LANES, work_group=group, specialized=True)
    lanes, parts = lanes_for(channels, device), ceil_div(8 * device.handle.max_compute_units, others)
    return Schedule(lanes, rows, sweep=ceil_div(channels, lanes * parts))


def row_schedule(device: Device, depth: int) -> Schedule:
    """For a kernel that uses kernels/sharing.cl: on a GPU, a work group shares a long row."""
    if device.is_cpu:
        return Schedule(lanes_for(depth, device))
    size = math.prod(gpu_group(device, 1))
    return Schedule(PORTABLE_LANES, work_group=(size, 1, 1) if depth >= size else (1, size, 1), specialized=True)


def linear_schedule(device: Device) -> Schedule:
    """For a scalar kernel whose items each take a run of values."""
    if device.is_cpu:
        return Schedule(PORTABLE_LANES, sweep=512)
    return Schedule(PORTABLE_LANES, work_group=(math.prod(gpu_group(device, 1)), 1, 1))
