"""Launching a whole plan at once on a CPU, through kernels/chain.cl. Kernels work in numpy's own arrays."""

import math
import mmap
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.builder import Library
from nnkit.backends.gpu_acc.device import Device, cl
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, flip_sign
from nnkit.backends.gpu_acc.launching import Times, Work
from nnkit.tensor import Tensor

CACHE_LINE = 64
ALIGNMENT = 128  # of the widest vector type
CHUNKS = 12  # in each worker's share of a step: more balance the load better, fewer cost less
WORTH_SHARING = 2**14  # bytes of an input, below which copying it is quicker than pointing kernels at it


class ChainedLauncher:
    def __init__(self, work: Work, library: Library, device: Device) -> None:
        self._work = work
        self._queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._workers = min(device.handle.max_compute_units, _usable_cores())

        arena = work.plan_arena(CACHE_LINE, outside={tensor.name for tensor in work.outputs})
        self.arena_bytes, self._offsets = arena.size, arena.offsets
        self._arena, self._arena_address = _allocate(arena.size)
        self._constants: list[np.ndarray] = []
        arguments = [argument for kernel in work.kernels for argument in kernel.arguments]
        self._addresses = _aligned_copy(np.array([*map(self._address, arguments), 0], np.uint64))
        slots: dict[str, list[int]] = {name: [] for name in work.variables}
        for slot, argument in enumerate(arguments):
            if isinstance(argument, Tensor) and not argument.is_constant:
                slots[argument.name].append(slot)
        self._slots = {name: np.array(found, np.intp) for name, found in slots.items()}

        starts = np.cumsum([0, *(len(kernel.arguments) for kernel in work.kernels)])
        steps = [
            self._step(k, library.numbers[k.source], start) for k, start in zip(work.kernels, starts, strict=False)
        ]
        self._counters = _aligned_copy(np.zeros((len(steps) + 1, self._workers + 1, CACHE_LINE), np.uint8))
        tables = (_aligned_copy(np.array(steps or [0], np.uint32)), self._addresses, self._counters)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self._buffers = [cl.Buffer(device.context, flags, hostbuf=table) for table in tables]
        self._whole, self._part = (self._kernel(library, end) for end in (len(steps), 0))
        self._launch(self._part).wait()  # PoCL finishes compiling at the first launch

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for tensor, array in zip(self._work.inputs, inputs, strict=True):
            self._take_input(tensor, array)
        outputs = [self._make_output(tensor) for tensor in self._work.outputs]
        self._counters.fill(0)
        try:
            self._launch(self._whole)
        finally:
            self._queue.finish()
        return [_restore_sign(output) for output in outputs]

    def trace(self, inputs: Sequence[np.ndarray]) -> list[Times]:
        """Launches the steps one by one. Transfers, which are the host's work, are put before and after them."""
        uploads = [_duration(self._take_input, *pair) for pair in zip(self._work.inputs, inputs, strict=True)]
        outputs, events = [self._make_output(tensor) for tensor in self._work.outputs], []
        self._counters.fill(0)
        try:
            for index in range(len(self._work.kernels)):
                self._part.set_arg(3, np.uint32(index))
                self._part.set_arg(4, np.uint32(index + 1))
                events.append(self._launch(self._part))
        finally:
            self._queue.finish()
        kernels = [(event.profile.queued, event.profile.start, event.profile.end) for event in events]
        downloads = [_duration(_restore_sign, output) for output in outputs]
        first, last = (kernels[0][0], kernels[-1][2]) if kernels else (0, 0)
        return [*_back_to_back(first - sum(uploads), uploads), *kernels, *_back_to_back(last, downloads)]

    def _take_input(self, tensor: Tensor, array: np.ndarray) -> None:
        if (address := _address_if_shareable(array)) is None:
            offset = self._offsets[tensor.name]
            place = np.ndarray(tensor.shape, tensor.dtype, self._arena, offset)
            if tensor.dtype == np.int8:
                np.bitwise_xor(array, np.int8(-128), out=place)
            else:
                place[...] = array
            address = self._arena_address + offset
        self._addresses[self._slots[tensor.name]] = address

    def _make_output(self, tensor: Tensor) -> np.ndarray:
        memory, self._addresses[self._slots[tensor.name]] = _allocate(tensor.nbytes)
        if tensor.name in self._work.cleared:
            memory.fill(0)
        return np.ndarray(tensor.shape, tensor.dtype, memory)

    def _address(self, argument: Tensor | np.ndarray) -> int:
        if not isinstance(argument, Tensor):
            self._constants.append(_aligned_copy(argument))
            return self._constants[-1].ctypes.data
        if argument.value is not None:
            return self._address(flip_sign(argument.value))
        return self._arena_address + self._offsets.get(argument.name, 0)  # each run sets the outputs' own

    def _step(self, kernel: Kernel, function: int, first_address: int) -> tuple[int, ...]:
        """A `chain_step`. A work group is the least that a worker takes at once."""
        width, height, *_ = (*kernel.global_size, 1)
        items = math.prod(kernel.global_size)
        chunk = max(items // (self._workers * CHUNKS), math.prod(kernel.local_size or ()))
        return function, first_address, width, height, items, chunk

    def _kernel(self, library: Library, end_step: int) -> Any:
        kernel = cl.Kernel(library.program, "chain")
        for index, argument in enumerate([*self._buffers, *np.array([0, end_step, self._workers], np.uint32)]):
            kernel.set_arg(index, argument)
        return kernel

    def _launch(self, kernel: Any) -> Any:
        return cl.enqueue_nd_range_kernel(self._queue, kernel, (self._workers,), (1,))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _allocate(nbytes: int) -> tuple[np.ndarray, int]:
    """Aligned bytes with slack after them, and their address."""
    memory = np.empty(nbytes + ALIGNMENT + SLACK, np.uint8)
    address = memory.ctypes.data
    start = -address % ALIGNMENT
    return memory[start : start + nbytes], address + start


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy: np.ndarray = np.ndarray(array.shape, array.dtype, _allocate(array.nbytes)[0])
    copy[...] = array
    return copy


def _address_if_shareable(array: np.ndarray) -> int | None:
    """Kernels may read an array in place if it is stored their way, and reading past its end stays on its last page."""
    if array.nbytes < WORTH_SHARING or array.dtype == np.int8 or not (array.flags.c_contiguous and array.flags.aligned):
        return None
    address = array.ctypes.data
    return address if (address + array.nbytes - 1) % mmap.PAGESIZE + SLACK < mmap.PAGESIZE else None


def _restore_sign(output: np.ndarray) -> np.ndarray:
    return np.bitwise_xor(output, np.int8(-128), out=output) if output.dtype == np.int8 else output


def _duration(function: Any, *arguments: Any) -> int:
    start = time.perf_counter_ns()
    function(*arguments)
    return time.perf_counter_ns() - start


def _back_to_back(start: int, durations: Sequence[int]) -> list[Times]:
    ends = (start + np.cumsum(durations, dtype=np.int64)).tolist()
    return [(end - duration, end - duration, end) for end, duration in zip(ends, durations, strict=True)]
