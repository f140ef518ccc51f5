"""Scoring a form of the network on the samples that are kept for that."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment
from nnkit.candidates.outputs import OutputFinding
from nnkit.errors import InputError
from nnkit.evaluation.answers import Answer, answer_of, has_answer
from nnkit.evaluation.workers import Workplace
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.runtime import Config, Runtime
from nnkit.tensor import Arrays

METRICS = ("cosine", "agreement", "accuracy")
REFERENCE = "CpuRef"

Sample = tuple[Arrays, Arrays]  # the reference's inputs, and its outputs once they are known
Judged = tuple[Arrays, list[OutputFinding]]
Metric = str | Callable[[Any, Any], float]


class Score(NamedTuple):
    """Means over the samples. `error` is the norm of the worst output's error, as a share of that output's own."""

    value: float
    error: float
    standard_error: float = 0.0  # of the value


FAILED = Score(-math.inf, math.inf)


def check_metric(network: Network, metric: Metric, has_labels: bool, answer: Answer | None) -> None:
    if not (callable(metric) or (isinstance(metric, str) and metric in METRICS)):
        raise InputError(f"metric can be {', '.join(METRICS)} or a function of (actual, expected), but not {metric!r}")
    if metric == "accuracy" and not has_labels:
        raise InputError("The metric accuracy needs labels")
    if metric == "agreement" and not has_answer(network, answer):
        raise InputError("The first output is no row of scores, so agreement needs answer=. Cosine needs nothing.")


@dataclass(frozen=True)
class _Outputs:
    reference: Network
    candidate: Candidate

    @property
    def configs(self) -> list[Config]:
        return [self.candidate.config]

    def load(self, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Sample], Judged]:
        deployment = Deployment(self.candidate, self.reference, runtime, stack, progress)

        def judged(sample: Sample) -> Judged:
            inputs, expected = sample
            results = deployment.run(inputs)
            return deployment.as_reference(results, expected), deployment.judge(results, expected or results)

        return judged


class Scorer:
    """Holds the reference's outputs, and nothing else of its runs. `ceiling` is the reference's own score."""

    def __init__(
        self,
        reference: Network,
        samples: Sequence[tuple[Arrays, Hashable]],
        metric: Metric,
        answer: Answer | None,
        workplace: Workplace,
    ) -> None:
        self._reference, self._metric, self._answer, self._workplace = reference, metric, answer, workplace
        self._inputs, self._labels = zip(*samples, strict=True)
        self._expected: list[Arrays] = [{}] * len(samples)
        own = self._judged(Candidate(reference, Config(REFERENCE)))
        self._expected = [outputs for outputs, _ in own]
        self.ceiling = self._score(own).value

    def score(self, candidate: Candidate) -> Score:
        return self._score(self._judged(candidate))

    def _judged(self, candidate: Candidate) -> list[Judged]:
        samples = list(zip(self._inputs, self._expected, strict=True))
        return list(self._workplace.results(_Outputs(self._reference, candidate), samples, "Checking"))

    def _score(self, judged: Sequence[Judged]) -> Score:
        values = np.array(list(map(self._value, judged, self._expected, self._labels)), np.float64)
        errors = np.array([max((one.difference.relative for one in found), default=0) for _, found in judged])
        if not np.isfinite(values).all():
            return Score(math.inf if (values > -math.inf).all() else FAILED.value, float(errors.mean()))
        return Score(
            float(values.mean()), float(errors.mean()), float(values.std()) / math.sqrt(max(len(values) - 1, 1))
        )

    def _value(self, judged: Judged, expected: Arrays, label: Hashable) -> float:
        outputs, found = judged
        if callable(self._metric):
            tensors = [tensor for tensor in self._reference.output_tensors if tensor.name in expected]
            sides = ({t.name: t.dequantize(side[t.name]) for t in tensors} for side in (outputs, expected))
            return _as_number(self._metric(*(side if len(side) > 1 else side[tensors[0].name] for side in sides)))
        if self._metric == "cosine":
            return min(-1 if o.difference.error == math.inf else np.nan_to_num(o.difference.cosine) for o in found)
        wanted = label if self._metric == "accuracy" else answer_of(self._reference, expected, self._answer)
        return answer_of(self._reference, outputs, self._answer) == wanted


def _as_number(value: Any) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"A metric returns one number for a sample, higher if better, but not {value!r}") from None
