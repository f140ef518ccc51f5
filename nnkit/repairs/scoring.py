"""Scoring a form of the network on the samples that are kept for that."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment, outputs_among
from nnkit.candidates.outputs import judge_answers, spans_of
from nnkit.data.samples import Sample
from nnkit.errors import InputError
from nnkit.evaluation.workers import Workplace
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.repairs.intervals import Estimate, far_sample, mean_of, unseen_loss
from nnkit.runtime import Config, Runtime
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tasks.classes import Choosing, Classification, OwnAnswer
from nnkit.tasks.reading import Reading, Records
from nnkit.tasks.task import Record, Task, Z
from nnkit.tasks.values import Values
from nnkit.tensor import Arrays

METRICS = ("cosine", "agreement", "accuracy")
REFERENCE = "CpuRef"
MOST_KEPT_BYTES = 2**27  # of the reference's outputs; for further samples it runs again

Metric = str | Callable[[Any, Any], float]


class Score(NamedTuple):
    """`error` is the worst output's mean error, as a share of its size. `elsewhere` is not on the first backend."""

    value: float
    error: float
    agreement: float = math.nan
    elsewhere: frozenset[str] = frozenset()
    estimate: Estimate | None = None

    @property
    def interval(self) -> tuple[float, float]:
        return self.estimate.interval if self.estimate else (self.value, self.value)

    @property
    def likely(self) -> float:
        """The least that the spread among these samples suggests."""
        return self.value - Z * (self.estimate.standard_error if self.estimate else 0)


FAILED = Score(-math.inf, math.inf)


class Checked(NamedTuple):
    """One sample's. `value` is the metric, if that is a mean over the samples."""

    value: float
    error: float
    exposure: float
    accuracy: Records
    agreement: Records
    device: str
    elsewhere: frozenset[str]
    expected: Arrays | None


def layers_elsewhere(loaded: LoadedNetwork) -> frozenset[str]:
    """Those on another backend than the first, and those that its delegate or provider leaves to the CPU."""
    moved = (name for name, placement in loaded.placements.items() if placement.backend != loaded.config.backends[0])
    return frozenset([*moved, *loaded.left_to_cpu])


@dataclass(frozen=True)
class _Checking:
    """Without a candidate, the reference stands against itself, and gives its outputs if it is asked to."""

    reference: Network
    candidate: Candidate | None
    reading: Reading
    metric: Metric

    @property
    def configs(self) -> list[Config]:
        return [Config(REFERENCE), *([self.candidate.config] if self.candidate else [])]

    def load(self, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Any], Checked]:
        @cache
        def deployed(is_reference: bool) -> Deployment:
            one = Candidate(self.reference, Config(REFERENCE)) if is_reference else self.candidate
            return Deployment(one, self.reference, runtime, stack, progress) if one else deployed(True)

        def check(task: tuple[Sample, Arrays | None, bool]) -> Checked:
            (sample, expected, is_wanted), reading = task, self.reading
            inputs, frame, _ = sample.load(self.reference)
            expected = expected or outputs_among(deployed(True).run(inputs), self.reference)
            results = deployment.run(inputs) if self.candidate else expected
            outputs, found = deployment.as_reference(results, expected), deployment.judge(results, expected)
            ours, verdict = judge_answers(reading, outputs, found, theirs := reading.read(expected))
            if callable(self.metric):
                sides = ({t.name: t.dequantize(side[t.name]) for t in reading.tensors} for side in (outputs, expected))
                value = _as_number(self.metric(*(side if len(side) > 1 else side.popitem()[1] for side in sides)))
            else:
                value = reading.cosine(ours, theirs, spans_of(found))
            errors = {one.counterpart: one.difference.relative for one in found}
            errors |= {} if ours.is_spoilt else reading.movements(ours, theirs, spans_of(found))
            error = max(errors.values(), default=0)
            accuracy = reading.score(ours, reading.truths(sample.label, frame), frame)
            kept = expected if is_wanted else None
            exposure = min(_exposure(part, theirs.real) for part in reading.parts)
            return Checked(value, error, exposure, accuracy, verdict.records, deployment.device, elsewhere, kept)

        deployment = deployed(False)
        elsewhere = layers_elsewhere(deployment.loaded)
        return check


class Scorer:
    """`ceiling` is the reference's own score, and `own` are its records against the labels."""

    def __init__(
        self, reference: Network, samples: Sequence[Sample], metric: Metric, reading: Reading, workplace: Workplace
    ) -> None:
        self._reference, self._metric, self._reading, self._workplace = reference, metric, reading, workplace
        kept = MOST_KEPT_BYTES // max(sum(tensor.nbytes for tensor in reference.output_tensors), 1)
        own = self._checked(None, [(sample, None, number < kept) for number, sample in enumerate(samples)])
        self._tasks = [(sample, one.expected, False) for sample, one in zip(samples, own, strict=True)]
        self._far = [(one, None, False) for one in far_sample(reference, samples)] if metric == "cosine" else []
        self._best = np.array([one.value for one in own])
        self.ceiling, self.own = self._score(own), [one.accuracy for one in own]
        if metric in ("accuracy", "agreement") and self.ceiling.value == FAILED.value:
            lacking = "labels" if metric == "accuracy" else "answer that the reference finds"
            raise InputError(f"The {len(samples)} samples that are kept for checking have no {lacking}")

    def score(self, candidate: Candidate) -> Score:
        checked = self._checked(candidate, [*self._tasks, *self._far])
        score = self._score(checked[: len(self._tasks)])
        if not (self._far and score.estimate and math.isfinite(checked[-1].value)):
            return score
        unseen = max(score.estimate.unseen or 0, min(1 - checked[-1].value, 1))
        return score._replace(estimate=replace(score.estimate, unseen=unseen))

    def _checked(self, candidate: Candidate | None, tasks: Sequence[Any]) -> list[Checked]:
        job = _Checking(self._reference, candidate, self._reading, self._metric)
        checked = list(self._workplace.results(job, tasks, "Checking"))
        self.device = checked[0].device
        return checked

    def needed_to_tell(self, score: Score, target: float) -> float:
        """About how many samples to check on, for the interval to lie above the target if the score stays as it is."""
        return len(self._tasks) * score.estimate.growth_to_tell(target) if score.estimate else math.inf

    def _score(self, checked: Sequence[Checked]) -> Score:
        errors, exposures, values = np.array([(one.error, one.exposure, one.value) for one in checked]).T
        error, elsewhere = float(errors.mean()), checked[0].elsewhere
        if self._metric in ("accuracy", "agreement"):
            value, part, records = self._reading.weakest([getattr(one, str(self._metric)) for one in checked])
            if math.isnan(value):
                return FAILED
            estimate = _of_task(part, value, records)
        elif not np.isfinite(values).all():
            return Score(math.inf if (values > -math.inf).all() else FAILED.value, error, elsewhere=elsewhere)
        elif self._metric == "cosine":
            values = np.maximum(values, 1 - errors**2)  # which leaves out the noise of measuring a cosine
            estimate = mean_of(values, exposures, best=1, worst=0)
        elif np.isin(values, (0, 1)).all():  # a share, whose spread may well be 0 by luck
            estimate = Estimate(float(values.mean()), len(values), unseen=None)
        else:
            best = max(values.max(), np.max(self._best, where=np.isfinite(self._best), initial=-math.inf))
            estimate = mean_of(values, np.ones(1), float(best))
        agreement = self._reading.weakest([one.agreement for one in checked])[0]
        return Score(estimate.value, error, agreement, elsewhere, estimate)


def _of_task(part: Task, value: float, records: Sequence[Record]) -> Estimate:
    """A measure that counts boxes, pixels or points can find a whole sample wrong, however well the others did."""
    standard_error, unseen = part.standard_error(records), 1.0
    if isinstance(part, Classification | OwnAnswer):
        return Estimate(value, max(sum(record[1] for record in records), 1), standard_error, None)
    if isinstance(part, Values):
        unseen = min(unseen_loss(np.array([1 - part.measure([record]) for record in records]), np.ones(1)), 1)
    return Estimate(value, len(records), standard_error, unseen)


def _exposure(part: Task, expected: Arrays) -> float:
    """The share of the noise before it that an output shows. Probabilities hide it unless they are near a tie."""
    if not isinstance(part, Choosing):
        return 1
    answer = part.read(expected)
    if answer.scores is None:
        return 0
    rows = answer.scores.astype(np.float64)
    return min(2 * float(np.mean(np.sum(rows * (1 - rows), -1))), 1) if part.holds_probabilities(rows) else 1


def _as_number(value: Any) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"A metric returns one number for a sample, higher if better, but not {value!r}") from None
