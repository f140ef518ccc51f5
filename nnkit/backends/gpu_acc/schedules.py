"""The schedule that each kernel gets by default."""

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.kernel import Schedule, ceil_div, round_up

GPU_LANES = 4


def _cpu_registers(device: Device) -> tuple[int, int]:
    """The lanes of a vector register, and how many registers can hold accumulators."""
    return (16, 16) if device.instructions == "avx512_vnni" else (8, 8)


def convolution_schedule(device: Device, pixels: int, channels: int) -> Schedule:
    if not device.is_cpu:
        return Schedule(GPU_LANES, rows=min(2, pixels), work_group=(8, 8))
    lanes, accumulators = _cpu_registers(device)
    needed = ceil_div(channels, lanes)
    vectors = min(range(1, accumulators // 4 + 1), key=lambda count: round_up(needed, count) * (1 + 0.3 / count))
    return Schedule(lanes, rows=min(accumulators // vectors, 8, pixels), vectors=vectors)


def depthwise_schedule(device: Device, width: int) -> Schedule:
    if not device.is_cpu:
        return Schedule(GPU_LANES, rows=min(2, width), work_group=(16, 4, 1))
    return Schedule(_cpu_registers(device)[0], rows=ceil_div(width, ceil_div(width, 8)))


def simple_schedule(device: Device) -> Schedule:
    return Schedule(_cpu_registers(device)[0], vectors=32) if device.is_cpu else Schedule(GPU_LANES, work_group=(64, 1))


def convolution_alternatives(default: Schedule, level: int) -> list[Schedule]:
    return [Schedule(default.lanes, rows, level, default.work_group) for rows in (2, 4, 6)]
