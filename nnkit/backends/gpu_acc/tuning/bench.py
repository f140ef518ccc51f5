"""One task alone on the device, to try its schedules."""

import contextlib
from collections.abc import Sequence

import numpy as np

from nnkit.backends.gpu_acc.builder import Builder
from nnkit.backends.gpu_acc.driver import cl
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.program import Program
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.errors import BackendError
from nnkit.formats.arrays import random_inputs
from nnkit.graph.network import Network

FLOAT_TOLERANCE = 1e-4  # of an output's largest magnitude: another tile may add in another order


class Rejected(Exception):
    """A schedule may not take part. `status` is "failed" or "wrong"."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Bench:
    """Has the default schedule's program, whose outputs on seeded inputs every other must match.

    `built` has the sources that this bench and earlier ones have built.
    """

    def __init__(self, task: Task, builder: Builder, built: set[str]) -> None:
        self._task, self._builder, self._built = task, builder, built
        self.default = Program(Plan.of(task), builder)
        # Two inputs, or an output that is never written could pass with what an earlier program left in its memory.
        self._inputs = [_seeded_inputs(task, seed) for seed in (0, 1)]
        self._expected = [self.default(*arrays) for arrays in self._inputs]

    def build_ahead(self, schedules: Sequence[Schedule]) -> None:
        """Builds together the kernels that no bench has built yet, which is faster than one by one."""
        kernels = [kernel for kernel in map(self._task.kernel, schedules) if kernel.source not in self._built]
        self._built.update(kernel.source for kernel in kernels)
        if len(kernels) > 1:
            with contextlib.suppress(cl.Error):  # `admit` will find which one the driver refuses
                self._builder.library(kernels, self._task.fast_math)

    def admit(self, schedule: Schedule) -> Program:
        """The schedule's program, built and checked."""
        try:
            program = Program(Plan.of(self._task), self._builder, {self._task: schedule})
            results = [program(*arrays) for arrays in self._inputs]
        except (BackendError, cl.Error) as error:
            raise Rejected("failed", " ".join(str(error).split())[:300]) from None
        for outputs, expected in zip(results, self._expected, strict=True):
            if wrong := sum(map(_count_mismatches, outputs, expected)):
                raise Rejected("wrong", f"{wrong} values differ from the default schedule's")
        return program

    def time(self, program: Program) -> float:
        """The seconds of one run by the device's clock, without the transfers."""
        events = program.trace(*self._inputs[0])
        return max(sum(event.end - event.start for event in events if event.kind == "kernel"), 1) / 1e9


def _seeded_inputs(task: Task, seed: int) -> list[np.ndarray]:
    distinct = {tensor.name: tensor for tensor in task.inputs}
    arrays = random_inputs(Network((), tuple(distinct.values()), ()), seed)
    return [arrays[tensor.name] for tensor in task.inputs]


def _count_mismatches(output: np.ndarray, expected: np.ndarray) -> int:
    if expected.dtype.kind != "f":
        return int(np.count_nonzero(output != expected))
    allowed = FLOAT_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return int(np.count_nonzero(~np.isclose(output, expected, rtol=0, atol=allowed, equal_nan=True)))
