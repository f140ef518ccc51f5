"""Launching kernels the usual way: one command each, on buffers that the device owns."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.builder import Library
from nnkit.backends.gpu_acc.device import Device, cl
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, copy_flipping_sign, flip_sign
from nnkit.backends.gpu_acc.launching import Times, Work
from nnkit.runtime.memory import Lifetime
from nnkit.tensor import Tensor


class QueuedLauncher:
    def __init__(self, work: Work, library: Library, device: Device) -> None:
        self._work, self._device = work, device
        self._constants: list[Any] = []  # a kernel does not keep its arguments alive
        self._queue = cl.CommandQueue(device.context)
        self._timed_queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._buffers = self._allocate_variables()
        self._launches = [
            (self._bind(kernel, library), kernel.global_size, kernel.local_size) for kernel in work.kernels
        ]

    def run(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._run(self._queue, arrays)

    def trace(self, arrays: Mapping[str, np.ndarray]) -> list[Times]:
        return [(e.profile.queued, e.profile.start, e.profile.end) for e in self._run(self._timed_queue, arrays)]

    def _run(self, queue: Any, arrays: Mapping[str, np.ndarray]) -> list[Any]:
        events = []
        try:
            for name in self._work.cleared:
                cl.enqueue_fill_buffer(queue, self._buffers[name], np.int32(0), 0, 4)
            for tensor in self._work.inputs:
                stored = np.ascontiguousarray(flip_sign(arrays[tensor.name]))
                events.append(cl.enqueue_copy(queue, self._buffers[tensor.name], stored, is_blocking=False))
            for handle, global_size, local_size in self._launches:
                events.append(cl.enqueue_nd_range_kernel(queue, handle, global_size, local_size))
            for tensor in self._work.outputs:
                events.append(
                    cl.enqueue_copy(queue, arrays[tensor.name], self._buffers[tensor.name], is_blocking=False)
                )
        finally:
            queue.finish()
        for tensor in self._work.outputs:
            copy_flipping_sign(arrays[tensor.name], arrays[tensor.name])
        return events

    def _allocate_variables(self) -> dict[str, Any]:
        """Tensors take turns in whole buffers. Parts of one arena would be tighter, but ask more of drivers."""
        buffers: dict[str, Any] = {}
        self.arena_bytes = 0
        for tenants in _share_buffers(self._work.lifetimes()):
            buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, tenants[0].nbytes)
            buffers |= {tenant.name: buffer for tenant in tenants}
            self.arena_bytes += tenants[0].nbytes
        return buffers

    def _bind(self, kernel: Kernel, library: Library) -> Any:
        handle = cl.Kernel(library.program, f"{kernel.name}_{library.numbers[kernel.source]}")
        limit = handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        if math.prod(kernel.local_size or ()) > limit:
            raise GroupTooLarge(kernel, f"the device runs its kernel in groups of at most {limit} items")
        for index, argument in enumerate(kernel.arguments):
            handle.set_arg(index, self._buffer(argument))
        return handle

    def _buffer(self, argument: Tensor | np.ndarray) -> Any:
        if isinstance(argument, Tensor):
            return self._buffers[argument.name] if argument.value is None else self._buffer(flip_sign(argument.value))
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        self._constants.append(cl.Buffer(self._device.context, flags, hostbuf=argument.tobytes() + bytes(SLACK)))
        return self._constants[-1]


def _share_buffers(lifetimes: Iterable[Lifetime]) -> list[list[Lifetime]]:
    """Groups whose members are never alive together, each with its largest first."""
    groups: list[tuple[list[Lifetime], set[int]]] = []
    for life in sorted(lifetimes, key=lambda life: -life.nbytes):
        steps = range(life.first, life.last + 1)
        if not (group := next((group for group in groups if group[1].isdisjoint(steps)), None)):
            groups.append(group := ([], set()))
        group[0].append(life)
        group[1].update(steps)
    return [tenants for tenants, _ in groups]


class GroupTooLarge(Exception):
    def __init__(self, kernel: Kernel, message: str) -> None:
        super().__init__(message)
        self.kernel = kernel
