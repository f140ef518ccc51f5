"""Evaluating one sample, in whichever process it arrives."""

from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from nnkit.analysis.comparison.baseline import top_index
from nnkit.analysis.comparison.evaluation import Answer, Outcome, SampleResult
from nnkit.analysis.metrics import Tolerance
from nnkit.api.candidates import Runnable
from nnkit.api.lineup import Lineup
from nnkit.api.runtime import Runtime
from nnkit.formats.arrays import Arrays
from nnkit.progress import Progress


@dataclass(frozen=True)
class Job:
    reference: Runnable
    candidates: Mapping[str, Runnable]
    tolerance: Tolerance
    answer: Answer | None


class Evaluator:
    """A job, loaded. `stack` unloads it."""

    def __init__(self, job: Job, runtime: Runtime, stack: ExitStack, progress: Progress) -> None:
        self._job = job
        self._lineup = Lineup(runtime, job.reference, job.candidates, job.tolerance, stack, progress)

    def __call__(self, inputs: Arrays) -> SampleResult:
        run, found = self._lineup.examine(inputs, Progress(), with_causes=False)
        outcomes = {name: Outcome.of(findings, self._answer(findings.outputs)) for name, findings in found.items()}
        return SampleResult(self._answer(run.outputs), outcomes)

    def _answer(self, outputs: Arrays) -> Hashable:
        if not outputs:
            return None
        if self._job.answer is None:
            return top_index(next(iter(outputs.values())))
        return plain_value(self._job.answer(outputs))


def plain_value(value: Hashable | np.ndarray | list) -> Hashable:
    """So that answers and labels compare with `==`, whether they are numpy's or Python's."""
    if isinstance(value, np.ndarray | np.generic | list):
        array = np.asarray(value)
        return array.item() if array.size == 1 else tuple(array.ravel().tolist())
    return value
