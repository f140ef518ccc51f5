"""Launching kernels the usual way: one command each, on buffers that the device owns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.builder import Library
from nnkit.backends.gpu_acc.device import Device, cl
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, copy_flipping_sign, flip_sign
from nnkit.backends.gpu_acc.launching import Times, Work
from nnkit.tensor import Shape, Tensor


class QueuedLauncher:
    def __init__(self, work: Work, library: Library, device: Device) -> None:
        self._work, self._device = work, device
        self._launches: list[tuple[Any, Shape, Shape | None]] = []
        self._buffers: dict[str, Any] = {}
        self._owned: list[Any] = []  # the arena and the constants, which kernels do not keep alive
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

    def __del__(self) -> None:
        """Releases whatever refers to a buffer before the buffer itself."""
        self._launches.clear()
        self._buffers.clear()
        self._owned.clear()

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
        """Parts of one buffer if the device allows one so large, and otherwise a buffer each."""
        handle, context = self._device.handle, self._device.context
        sizes = {name: tensor.nbytes + SLACK for name, tensor in self._work.variables.items()}
        arena = self._work.plan_arena(handle.mem_base_addr_align // 8)
        if not 0 < arena.size <= handle.max_mem_alloc_size:
            self.arena_bytes = sum(sizes.values())
            return {name: cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for name, size in sizes.items()}
        self.arena_bytes, block = arena.size, cl.Buffer(context, cl.mem_flags.READ_WRITE, arena.size)
        self._owned.append(block)
        return {name: block.get_sub_region(arena.offsets[name], size) for name, size in sizes.items()}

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
        self._owned.append(cl.Buffer(self._device.context, flags, hostbuf=argument.tobytes() + bytes(SLACK)))
        return self._owned[-1]


class GroupTooLarge(Exception):
    def __init__(self, kernel: Kernel, message: str) -> None:
        super().__init__(message)
        self.kernel = kernel
