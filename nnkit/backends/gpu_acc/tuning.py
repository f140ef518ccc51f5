"""A task and a plan, as the tuner sees them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.compiler import Compiler
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.program import Program
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.data.arrays import random_inputs
from nnkit.errors import InputError
from nnkit.extras import KernelEvent
from nnkit.graph import Network
from nnkit.timing import seconds_of
from nnkit.tuning.kernel import TunableKernel

TRACES = 5


class TunableTask(TunableKernel):
    def __init__(self, task: Task, compiler: Compiler) -> None:
        self._tasks = (task.feeder, task) if task.feeder else (task,)  # so that fused and apart do the same work
        super().__init__(*(part for one in self._tasks for part in one.parts))
        self.layers, self._task, self._compiler = task.layers, task, compiler

    @property
    def key(self) -> str:
        return self._task.key

    def schedules(self, level: int) -> list[Schedule]:
        return self._task.candidates(level)

    def build(self, schedule: Schedule) -> Program:
        return Program(Plan(self._tasks, self.inputs, self.outputs), self._compiler, {self._task: schedule})

    def build_ahead(self, schedules: Sequence[Schedule]) -> None:
        kernels, fast_math = [*map(self._task.kernel, schedules)], self._task.fast_math
        if feeder := self._task.feeder:  # a trial needs both of its kernels in one program
            kernels.append(feeder.kernel(feeder.default))
        else:
            kernels = self._compiler.unbuilt(kernels, fast_math)
        self._compiler.prepare(kernels, fast_math, at_least=2)

    def time(self, run: Any, inputs: Sequence[np.ndarray]) -> float:
        """By the device's clock, without the transfers."""
        return sum(event.end - event.start for event in run.trace(*inputs) if isinstance(event, KernelEvent))


class WholePlan:
    """The tuner's `Whole`, on seeded inputs."""

    def __init__(self, plan: Plan, compiler: Compiler) -> None:
        self._plan, self._compiler = plan, compiler

    def kernel_seconds(self, schedules: Sequence[Schedule]) -> list[float]:
        program, inputs = self._build(schedules)
        traces = (program.trace(*inputs) for _ in range(TRACES))
        seconds = [[event.end - event.start for event in trace if isinstance(event, KernelEvent)] for trace in traces]
        medians = dict(zip(program.kernels, np.median(seconds, axis=0).tolist(), strict=True))
        return [medians.get(task, 0.0) for task in self._plan.tasks]

    def timer(self, schedules: Sequence[Schedule]) -> Callable[[], float]:
        program, inputs = self._build(schedules)

        def run() -> None:
            with suppress(InputError):  # a made-up index may be out of range
                program(*inputs)

        run()
        return partial(seconds_of, run)

    def _build(self, schedules: Sequence[Schedule]) -> tuple[Program, list[np.ndarray]]:
        program = Program(self._plan, self._compiler, dict(zip(self._plan.tasks, schedules, strict=True)))
        return program, [*random_inputs(Network((), self._plan.inputs, ())).values()]
