"""What a profile needs from the device: the events of one run, and the peaks for a roofline."""

import functools
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.device import Device, cl
from nnkit.backends.gpu_acc.program import Event, Program
from nnkit.backends.gpu_acc.source import source_of

CHAINS = 12  # independent sums in each work item: enough to hide an instruction's latency
LAUNCHES = 12
LONG_ENOUGH = 0.002  # seconds for one launch, beside which its overhead is small


def trace(program: Program, *arrays: np.ndarray) -> list[dict[str, Any]]:
    """One run's events, in seconds since the first was queued."""
    events = program.trace(*arrays)
    zero = min((event.queued for event in events), default=0)
    return [
        _describe(event) | {moment: (getattr(event, moment) - zero) / 1e9 for moment in ("queued", "start", "end")}
        for event in events
    ]


def _describe(event: Event) -> dict[str, Any]:
    if not (event.task and event.kernel):
        return {"kind": "transfer", "name": f"{event.kind} {event.name}"}
    return {
        "kind": "kernel",
        "name": event.name,
        "layers": [layer.name for layer in event.task.layers],
        "global_size": event.kernel.global_size,
        "local_size": event.kernel.local_size,
        "source": event.kernel.source,
    }


@functools.cache
def measure_peaks(device: Device) -> dict[str, Any]:
    """The best rates of small kernels that do nothing but multiply and add, or nothing but copy."""
    lanes = device.lanes
    defines = {**device.defines, "LANES": lanes, "CHAINS": CHAINS, "RAGGED": False}
    floats, integers = (
        device.build(source_of({**defines, "QUANTIZED": quantized}, ["common", "dot", "peaks"]))
        for quantized in (False, True)
    )
    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    items = device.handle.max_compute_units * (16 if device.is_cpu else 2048)
    group = (1,) if device.is_cpu else None

    def buffer(size: int) -> Any:
        return cl.Buffer(device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(size))

    def best_seconds(kernel: Any, count: int, *arguments: Any) -> float:
        kernel.set_args(*arguments)
        launches = [cl.enqueue_nd_range_kernel(queue, kernel, (count,), group) for _ in range(LAUNCHES)]
        queue.finish()
        return max(min(launch.profile.end - launch.profile.start for launch in launches), 1) / 1e9

    def multiply_adds(program: Any) -> float:
        kernel, sums, rates = cl.Kernel(program, "arithmetic"), buffer(items * lanes * 4), []
        for steps in (4**power for power in range(1, 11)):
            seconds = best_seconds(kernel, items, sums, np.int32(steps))
            rates.append(2 * items * steps * CHAINS * lanes / seconds)
            if seconds > LONG_ENOUGH:
                break
        return max(rates)  # on a busy machine only a short launch gets the cores to itself

    def copied_bytes(size: int) -> float:
        vectors = size // (4 * lanes)
        count = 16 if device.is_cpu else vectors
        arguments = buffer(size), buffer(size), np.int32(vectors // count)
        return 2 * size / best_seconds(cl.Kernel(floats, "copy"), count, *arguments)

    return {
        "device": str(device),
        "operations_per_second": {"float32": multiply_adds(floats), "int8": device.pack * multiply_adds(integers)},
        "bytes_per_second": max(copied_bytes(size) for size in (2**19, 2**21, 2**24)),
    }
