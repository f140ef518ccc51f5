"""Building, checking and timing one kernel's schedules."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from nnkit.data.arrays import random_inputs
from nnkit.extras import Run
from nnkit.graph import Network
from nnkit.judging.standard import FAULT, Observation, Standard
from nnkit.judging.tolerance import Tolerance
from nnkit.runtime import NOT_THE_BACKENDS, Workload, describe
from nnkit.tensor import Tensor
from nnkit.tuning.kernel import TunableKernel

TOLERANCE = Tolerance(steps=0)  # another tile may add floats in another order, but integers stay exact
SHORTEST_SECONDS = 1e-9  # a clock may read zero


class Rejected(Exception):
    """A schedule may not take part. `status` is "failed" or "wrong"."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class KernelTester:
    """Every schedule must match the default's outputs on seeded inputs. `stack` closes what is built."""

    def __init__(self, kernel: TunableKernel, stack: ExitStack) -> None:
        self._kernel, self._stack, self.build_ahead = kernel, stack, kernel.build_ahead
        last = kernel.layers[-1]
        self._standard = Standard(Network((last,), _distinct(last.variable_inputs), last.outputs), TOLERANCE)
        self.default = self._build(kernel.schedules(0)[0])
        # Two inputs, or an output that is never written could pass with what an earlier program left in its memory.
        self._inputs = [_seeded_inputs(kernel, seed) for seed in (0, 1)]
        self._expected = self._outputs_of(self.default)

    def admit(self, schedule: Any) -> Run:
        """The schedule's workload, built and checked."""
        try:
            outputs = self._outputs_of(run := self._build(schedule))
        except NOT_THE_BACKENDS:
            raise
        except Exception as failure:
            raise Rejected("failed", " ".join(describe(failure).split())[:300]) from None
        for tensor, actual, expected in zip(self._kernel.outputs * 2, outputs, self._expected, strict=True):
            judgement = self._standard.judge(Observation(tensor, actual, expected))
            if judgement.verdict == FAULT:
                error, unit = judgement.difference[:2]
                raise Rejected("wrong", f"it differs from the default schedule by {error:.3g} {unit}")
        return run

    def time(self, run: Run) -> float:
        return max(self._kernel.time(run, self._inputs[0]), SHORTEST_SECONDS)

    def _build(self, schedule: Any) -> Run:
        if isinstance(run := self._kernel.build(schedule), Workload) and run.close:
            self._stack.callback(run.close)
        return run

    def _outputs_of(self, run: Run) -> list[np.ndarray]:
        return [np.array(output) for arrays in self._inputs for output in run(*arrays)]


def _distinct(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple({tensor.name: tensor for tensor in tensors}.values())


def _seeded_inputs(kernel: TunableKernel, seed: int) -> list[np.ndarray]:
    arrays = random_inputs(Network((), _distinct(kernel.inputs), ()), seed)
    return [arrays[tensor.name] for tensor in kernel.inputs]
