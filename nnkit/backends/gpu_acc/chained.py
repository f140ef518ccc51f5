"""Launching a whole plan at once on a CPU, through kernels/chain.cl. Kernels work in numpy's own arrays."""

import itertools
import math
import mmap
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.compiler import Library
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.driver import cl, usable_cores
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, copy_flipping_sign
from nnkit.backends.gpu_acc.launching import ALIGNMENT, Resident, Times, Work
from nnkit.runtime.memory import plan_memory
from nnkit.tensor import Tensor

CACHE_LINE = 64
CHUNKS = 12  # in each worker's share of a step: more balance the load better, fewer cost less
LARGEST_CHUNK, LARGEST_SCALAR_CHUNK = 64, 2048  # items, so that no worker waits long for another
WORTH_SHARING = 2**16  # bytes of an input or output, below which copying it is quicker than pointing kernels at it


class ChainedLauncher:
    def __init__(self, work: Work, resident: Resident, device: Device) -> None:
        self._work, self.resident = work, resident
        self._queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._workers = _worker_count(device)

        arena = plan_memory(work.lifetimes(outside={t.name for t in work.outputs if t.nbytes >= WORTH_SHARING}))
        self.arena_bytes, self._offsets = arena.size, arena.offsets
        self._arena = _aligned_like(np.empty(arena.size, np.uint8))
        self._arena_address = self._arena.ctypes.data
        self._places: dict[str, np.ndarray] = {
            tensor.name: np.ndarray(tensor.shape, tensor.dtype, self._arena, self._offsets[tensor.name])
            for tensor in (*work.inputs, *work.outputs)
            if tensor.name in self._offsets
        }
        arguments = [argument for kernel in work.kernels for argument in kernel.arguments]
        self._addresses = _aligned_copy(np.array([*map(self._address, arguments), 0], np.uint64))
        slots: dict[str, list[int]] = {name: [] for name in work.variables}
        for slot, argument in enumerate(arguments):
            if isinstance(argument, Tensor) and not argument.is_constant:
                slots[argument.name].append(slot)
        self._slots = {name: np.array(found, np.intp) for name, found in slots.items()}

        starts = np.cumsum([0, *(len(kernel.arguments) for kernel in work.kernels)])
        steps = [
            self._step(kernel, library.numbers[kernel.source], start)
            for kernel, library, start in zip(work.kernels, resident.libraries, starts, strict=False)
        ]
        self._counters = _aligned_copy(np.zeros((len(steps) + 1, self._workers + 1, CACHE_LINE), np.uint8))
        tables = (_aligned_copy(np.array(steps or [(0,)], np.uint32)), self._addresses, self._counters)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self._buffers = [cl.Buffer(device.context, flags, hostbuf=table) for table in tables]
        self._chains = [self._chain(*span) for span in _spans(resident.libraries)]
        for library in dict.fromkeys(resident.libraries):
            self._launch(self._chain(library, 0, 0)).wait()  # PoCL finishes compiling at the first launch

    def run(self, arrays: Mapping[str, np.ndarray]) -> None:
        for tensor in self._work.inputs:
            self._take_input(tensor, arrays[tensor.name])
        places = [self._place_output(tensor, arrays[tensor.name]) for tensor in self._work.outputs]
        self._counters.fill(0)
        try:
            for chain in self._chains:
                launch = self._launch(chain)
            if self._chains:
                launch.wait()  # which PoCL answers some 9 microseconds sooner than `finish`
        except BaseException:
            self._queue.finish()
            raise
        for tensor, place in zip(self._work.outputs, places, strict=True):
            copy_flipping_sign(place, arrays[tensor.name])

    def trace(self, arrays: Mapping[str, np.ndarray]) -> list[Times]:
        """Launches the steps one by one. Transfers, which are the host's work, are put before and after them."""
        uploads = [_duration(self._take_input, tensor, arrays[tensor.name]) for tensor in self._work.inputs]
        places = {tensor.name: self._place_output(tensor, arrays[tensor.name]) for tensor in self._work.outputs}
        self._counters.fill(0)
        chains = self._chains_of_one_step
        gate = cl.UserEvent(self._queue.context)  # or this thread, still queueing, would take a core from the first
        try:
            events = [self._launch(chain, [gate]) for chain in chains]
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
            self._queue.finish()
        kernels = [(event.profile.queued, event.profile.start, event.profile.end) for event in events]
        downloads = [_duration(copy_flipping_sign, place, arrays[name]) for name, place in places.items()]
        first, last = (kernels[0][0], kernels[-1][2]) if kernels else (0, 0)
        return [*_back_to_back(first - sum(uploads), uploads), *kernels, *_back_to_back(last, downloads)]

    @cached_property
    def _chains_of_one_step(self) -> list[Any]:
        return [self._chain(library, i, i + 1) for i, library in enumerate(self.resident.libraries)]

    def _take_input(self, tensor: Tensor, array: np.ndarray) -> None:
        if array.nbytes >= WORTH_SHARING:
            address = None if tensor.dtype == np.int8 else _address_if_shareable(array)
            self._addresses[self._slots[tensor.name]] = address or self._address(tensor)
            if address:
                return
        copy_flipping_sign(array, self._places[tensor.name].reshape(array.shape))

    def _place_output(self, tensor: Tensor, array: np.ndarray) -> np.ndarray:
        """The array that the kernels will write: this one, where that is possible and pays."""
        if (place := self._places.get(tensor.name)) is not None:
            if tensor.name in self._work.cleared:
                place.fill(0)
            return place.reshape(array.shape)
        address = _address_if_shareable(array)
        place = array if address else _aligned_like(array)
        self._addresses[self._slots[tensor.name]] = address or place.ctypes.data
        return place

    def _address(self, argument: Tensor | np.ndarray) -> int:
        if isinstance(argument, Tensor) and not argument.is_constant:
            return self._arena_address + self._offsets.get(argument.name, 0)  # each run sets those outside it
        return self.resident.constant(argument, _aligned_copy).ctypes.data

    def _step(self, kernel: Kernel, function: int, first_address: int) -> tuple[int, ...]:
        """A `chain_step`. A work group is the least that a worker takes at once."""
        width, height, *_ = (*kernel.global_size, 1)
        items = math.prod(kernel.global_size)
        largest = LARGEST_CHUNK if kernel.local_size else LARGEST_SCALAR_CHUNK
        chunk = max(min(items // (self._workers * CHUNKS), largest), math.prod(kernel.local_size or ()))
        return function, first_address, width, height, items, chunk

    def _chain(self, library: Library, first_step: int, end_step: int) -> Any:
        kernel = cl.Kernel(library.program, "chain")
        for index, argument in enumerate([*self._buffers, *np.array([first_step, end_step, self._workers], np.uint32)]):
            kernel.set_arg(index, argument)
        return kernel

    def _launch(self, chain: Any, after: Sequence[Any] | None = None) -> Any:
        return cl.enqueue_nd_range_kernel(self._queue, chain, (self._workers,), (1,), wait_for=after)


def _spans(libraries: Sequence[Library]) -> list[tuple[Library, int, int]]:
    """Each run of steps whose kernels are in one library, and so can share a launch."""
    runs = (list(steps) for _, steps in itertools.groupby(range(len(libraries)), libraries.__getitem__))
    return [(libraries[steps[0]], steps[0], steps[-1] + 1) for steps in runs]


def _worker_count(device: Device) -> int:
    return min(device.handle.max_compute_units, len(usable_cores()))


def _aligned_like(array: np.ndarray) -> np.ndarray:
    """An empty array, aligned, with slack after it."""
    memory = np.empty(array.nbytes + ALIGNMENT + SLACK, np.uint8)
    return np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % ALIGNMENT)


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = _aligned_like(array)
    copy[...] = array
    return copy


def _address_if_shareable(array: np.ndarray) -> int | None:
    """Kernels may work in an array if it is dense, and reading past its end stays on its last page."""
    address = array.ctypes.data
    has_slack = (address + array.nbytes - 1) % mmap.PAGESIZE + SLACK < mmap.PAGESIZE
    return address if has_slack and array.flags.c_contiguous and array.flags.aligned else None


def _duration(function: Any, *arguments: Any) -> int:
    start = time.perf_counter_ns()
    function(*arguments)
    return time.perf_counter_ns() - start


def _back_to_back(start: int, durations: Sequence[int]) -> list[Times]:
    ends = (start + np.cumsum(durations, dtype=np.int64)).tolist()
    return [(end - duration, end - duration, end) for end, duration in zip(ends, durations, strict=True)]
