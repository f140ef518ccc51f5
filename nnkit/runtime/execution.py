"""Running steps in order, in planned memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.limits import limits
from nnkit.runtime.alignment import aligned, allocate_aligned
from nnkit.runtime.joining import DistantSteps, in_stages
from nnkit.runtime.memory import find_lifetimes, plan_memory
from nnkit.runtime.step import Step
from nnkit.tensor import Arrays, Tensor

Allocator = Callable[[int], Any]  # from a number of bytes to a writable buffer


class ExecutionPlan:
    """Steps in order, and the tensors to deliver, which get new arrays. The others live in an arena, as planned."""

    def __init__(
        self, steps: Sequence[Step], wanted: Iterable[Tensor], allocator: Allocator = allocate_aligned
    ) -> None:
        self.steps = steps
        self._wanted = {tensor.name: tensor for tensor in wanted}
        written = {tensor.name: tensor for step in steps for tensor in step.outputs}
        self._delivered = [tensor for name, tensor in written.items() if name in self._wanted]
        self._passed_on = [tensor for name, tensor in self._wanted.items() if name not in written]
        self._planned = [tensor for name, tensor in written.items() if name not in self._wanted]
        uses = ([tensor.name for tensor in (*step.inputs, *step.outputs)] for step in steps)
        self.memory = plan_memory(find_lifetimes(uses, {tensor.name: tensor.nbytes for tensor in self._planned}))
        needed = self.memory.size + sum(tensor.nbytes for tensor in self._delivered)
        limits.check("memory_bytes", needed, "The memory in bytes that a run needs")
        self._stages = list(in_stages(steps, self._wanted))
        self._allocator = allocator
        self._idle_arenas = [self._new_arena()]

    def run(self, sources: Mapping[str, np.ndarray], *, in_one_block: bool = False) -> Arrays:
        """Many results are made much sooner `in_one_block`, but then each keeps them all alive."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:  # other threads have them all
            arena = self._new_arena()
        try:
            values = {**sources, **arena}
            if in_one_block:
                values |= _side_by_side(self._delivered)
            else:
                values |= {tensor.name: np.empty(tensor.shape, tensor.dtype) for tensor in self._delivered}
            for step in self._stages:
                step.run_into(_read_only_inputs(step, values), [values[tensor.name] for tensor in step.outputs])
        finally:
            self._idle_arenas.append(arena)
        for tensor in self._passed_on:
            values[tensor.name] = np.array(values[tensor.name] if tensor.value is None else tensor.value, order="C")
        return {name: values[name] for name in self._wanted}

    def _new_arena(self) -> Arrays:
        """Each planned tensor's array, all in one block."""
        if not self._planned:
            return {}
        block = _as_bytes(self._allocator(self.memory.size), self.memory.size)
        return {t.name: np.ndarray(t.shape, t.dtype, block, self.memory.offsets[t.name]) for t in self._planned}


def run_step(step: Step, values: Mapping[str, np.ndarray]) -> Arrays:
    results = step(*_read_only_inputs(step, values))
    return {tensor.name: array for tensor, array in zip(step.outputs, results, strict=True)}


def _side_by_side(tensors: Sequence[Tensor]) -> Arrays:
    *starts, size = accumulate((aligned(tensor.nbytes) for tensor in tensors), initial=0)
    block = allocate_aligned(size)
    return {t.name: np.ndarray(t.shape, t.dtype, block, start) for t, start in zip(tensors, starts, strict=True)}


def _read_only_inputs(step: Step | DistantSteps, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """So that no workload can change a tensor that others read."""
    arrays = [values[tensor.name].view() for tensor in step.inputs]
    for array in arrays:
        array.setflags(write=False)
    return arrays


def _as_bytes(buffer: Any, nbytes: int) -> np.ndarray:
    demand = f"The allocator must return a writable buffer of {nbytes} bytes"
    try:
        block = np.frombuffer(buffer, np.uint8, nbytes)
    except (TypeError, ValueError, BufferError) as error:
        raise InputError(f"{demand}: {error}") from None
    if not block.flags.writeable:
        raise InputError(f"{demand}, but returned a read-only one")
    return block
