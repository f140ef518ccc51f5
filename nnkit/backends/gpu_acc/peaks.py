"""Measuring a device's peaks, for a roofline."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.driver import cl
from nnkit.backends.gpu_acc.source import source_of
from nnkit.extras import Peaks

CHAINS = 12  # independent sums in each work item: enough to hide an instruction's latency
REPEATS = 12
LONG_ENOUGH = 0.001  # seconds for one launch, beside which its overhead is small
Launch = tuple[Any, int, tuple[Any, ...], int]  # a kernel, its items, its arguments, and its operations or bytes


@functools.cache
def measure_peaks(device: Device) -> Peaks:
    """The best rates of small kernels that do nothing but multiply and add, or nothing but copy."""
    defines = {**device.defines, "LANES": device.lanes, "PACK": device.pack, "CHAINS": CHAINS, "RAGGED": False}
    floats, integers = (
        device.build(source_of({**defines, "QUANTIZED": quantized}, ["common", "dot", "peaks"]))
        for quantized in (False, True)
    )
    rates = {
        "float32": _best_rate(device, _arithmetic(device, floats)),
        "int8": _best_rate(device, _arithmetic(device, integers)) * device.pack,
    }
    return Peaks(str(device), rates, _best_rate(device, _copies(device, floats)))


def _arithmetic(device: Device, program: Any) -> Iterator[Launch]:
    items = device.handle.max_compute_units * (16 if device.is_cpu else 2048)
    kernel, sums = cl.Kernel(program, "arithmetic"), _zeros(device, items * device.lanes * 4)
    for steps in (4**power for power in range(11)):
        yield kernel, items, (sums, np.int32(steps)), 2 * items * steps * CHAINS * device.lanes


def _copies(device: Device, program: Any) -> Iterator[Launch]:
    for size in (4**power for power in range(8, 14)):
        vectors = size // (4 * device.lanes)
        items = 64 if device.is_cpu else vectors
        arguments = _zeros(device, size), _zeros(device, size), np.int32(vectors // items)
        yield cl.Kernel(program, "copy"), items, arguments, 2 * size


def _best_rate(device: Device, growing: Iterable[Launch]) -> float:
    """A long launch hides its overhead, but on a busy machine only a short one has the cores to itself."""
    queue, best = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE), 0.0
    for kernel, items, arguments, work in growing:
        kernel.set_args(*arguments)
        group = (1,) if device.is_cpu else None
        events = [cl.enqueue_nd_range_kernel(queue, kernel, (items,), group) for _ in range(REPEATS)]
        queue.finish()
        seconds = max(min(event.profile.end - event.profile.start for event in events), 1) / 1e9
        best = max(best, work / seconds)
        if seconds > LONG_ENOUGH:
            break
    return best


def _zeros(device: Device, size: int) -> Any:
    return cl.Buffer(device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(size))
