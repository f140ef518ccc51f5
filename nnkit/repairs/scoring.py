"""Scoring a form of the network on the samples that are kept for that."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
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
from nnkit.runtime import Config, Runtime
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tasks.classes import Classification, wilson_interval
from nnkit.tasks.reading import Reading, Records
from nnkit.tasks.task import Z
from nnkit.tensor import Arrays

METRICS = ("cosine", "agreement", "accuracy")
REFERENCE = "CpuRef"
MOST_KEPT_BYTES = 2**28  # of the reference's outputs; for further samples it runs again

Metric = str | Callable[[Any, Any], float]


class Score(NamedTuple):
    """`error` is the worst output's mean error, as a share of its size. `elsewhere` is not on the first backend."""

    value: float
    error: float
    margins: tuple[float, float] = 0, 0  # below and above the value, for 95% confidence
    agreement: float = math.nan
    elsewhere: frozenset[str] = frozenset()

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - self.margins[0], self.value + self.margins[1]


FAILED = Score(-math.inf, math.inf)


class Checked(NamedTuple):
    """One sample's. `value` is the metric, if that is a mean over the samples."""

    value: float
    error: float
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
            return Checked(value, error, accuracy, verdict.records, deployment.device, elsewhere, kept)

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
        self.ceiling, self.own = self._score(own), [one.accuracy for one in own]
        if metric in ("accuracy", "agreement") and self.ceiling.value == FAILED.value:
            lacking = "labels" if metric == "accuracy" else "answer that the reference finds"
            raise InputError(f"The {len(samples)} samples that are kept for checking have no {lacking}")

    def score(self, candidate: Candidate) -> Score:
        return self._score(self._checked(candidate, self._tasks))

    def _checked(self, candidate: Candidate | None, tasks: Sequence[Any]) -> list[Checked]:
        job = _Checking(self._reference, candidate, self._reading, self._metric)
        checked = list(self._workplace.results(job, tasks, "Checking"))
        self.device = checked[0].device
        return checked

    def needed_to_tell(self, score: Score, target: float) -> float:
        """About how many samples to check on, for the interval to lie above the target if the score stays as it is."""
        count, lead = len(self._tasks), score.value - target
        if lead <= 0:
            return math.inf
        if self._metric in ("accuracy", "agreement") and isinstance(self._reading.main, Classification):
            counts = (math.ceil(count * 1.1**step) for step in range(1, 200))
            return next((more for more in counts if wilson_interval(score.value, more)[0] >= target), math.inf)
        spread = score.margins[0] / _allowance(count)
        return max(count * (spread / lead) ** 2 if count > 1 else 0, count + 4)

    def _score(self, checked: Sequence[Checked]) -> Score:
        error, elsewhere = float(np.mean([one.error for one in checked])), checked[0].elsewhere
        agreement = self._reading.weakest([one.agreement for one in checked])[0]
        if self._metric in ("accuracy", "agreement"):
            value, part, records = self._reading.weakest([getattr(one, str(self._metric)) for one in checked])
            if math.isnan(value):
                return FAILED
            low, high = part.interval(records)
            return Score(value, error, (value - low, high - value), agreement, elsewhere)
        values = np.array([one.value for one in checked])
        if not np.isfinite(values).all():
            return Score(math.inf if (values > -math.inf).all() else FAILED.value, error, elsewhere=elsewhere)
        value, count = float(values.mean()), len(values)
        if callable(self._metric) and np.isin(values, (0, 1)).all():  # a share, whose spread may well be 0 by luck
            low, high = wilson_interval(value, count)
            return Score(value, error, (value - low, high - value), agreement, elsewhere)
        spread = float(values.std(ddof=1)) if count > 1 else math.inf if error else 0
        half = Z * _allowance(count) * spread / math.sqrt(count)
        margins = (min(half, 1 + value), min(half, max(1 - value, 0))) if self._metric == "cosine" else (half, half)
        return Score(value, error, margins, agreement, elsewhere)


def _allowance(count: int) -> float:
    """Student's t over the normal quantile, to within 6%: so few samples do not tell their own spread."""
    return float(np.polyval([2.8, 1.44, 1.21, 1], 1 / max(count - 1, 1)))


def _as_number(value: Any) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"A metric returns one number for a sample, higher if better, but not {value!r}") from None
