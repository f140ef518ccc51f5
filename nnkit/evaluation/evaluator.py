"""Evaluating one sample, in whichever process it arrives."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment, outputs_among
from nnkit.comparison.baseline import ReferenceRun
from nnkit.comparison.comparator import Comparator, deploy_reference
from nnkit.comparison.real_run import FAILURES
from nnkit.errors import BackendError
from nnkit.evaluation.answers import Answer, answer_of
from nnkit.evaluation.impacts import split_impacts, worth_probing
from nnkit.evaluation.outcomes import Outcome, SampleResult
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import Config, Runtime
from nnkit.tensor import Arrays

IMPACT_SAMPLES = 8

Numbered = tuple[int, Arrays]


@dataclass(frozen=True)
class Comparing:
    """The job of an evaluation."""

    reference: Candidate
    candidates: Mapping[str, Candidate]
    tolerance: Tolerance = field(default_factory=Tolerance)
    answer: Answer | None = None
    by_layer: bool = True
    impact_samples: int = IMPACT_SAMPLES

    @property
    def configs(self) -> list[Config]:
        return [entry.config for entry in (self.reference, *self.candidates.values())]

    def load(self, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Numbered], SampleResult]:
        return (_ByLayer if self.by_layer else _ByOutputs)(self, runtime, stack, progress)


class _ByLayer:
    def __init__(self, job: Comparing, runtime: Runtime, stack: ExitStack, progress: Progress) -> None:
        self._job = job
        self._comparator = Comparator(runtime, job.reference, job.candidates, job.tolerance, stack, progress)

    def __call__(self, sample: Numbered) -> SampleResult:
        (number, inputs), job, outcomes = sample, self._job, {}
        (run, *_), found = self._comparator.compare(inputs, Progress(), in_depth=False)
        for name, findings in found.items():
            probed = worth_probing(findings, number, job.impact_samples)
            impacts = split_impacts(probed, self._comparator.baseline(name, run)) if probed else {}
            answer = answer_of(run.network, findings.outputs_as_reference, job.answer)
            outcomes[name] = Outcome.of_layers(findings, answer, impacts)
        return SampleResult(answer_of(run.network, run.outputs, job.answer), outcomes)


class _ByOutputs:
    def __init__(self, job: Comparing, runtime: Runtime, stack: ExitStack, progress: Progress) -> None:
        self._job, self._reference = job, deploy_reference(job.reference, runtime, stack, progress)
        self._deployments: dict[str, Deployment | str] = {}
        for name, candidate in job.candidates.items():
            try:
                self._deployments[name] = Deployment(
                    candidate, self._reference.network, runtime, stack, progress, job.tolerance, job.reference.network
                )
            except BackendError as error:
                self._deployments[name] = str(error)

    def __call__(self, sample: Numbered) -> SampleResult:
        reference, (_, given) = self._reference, sample
        outputs = outputs_among(reference.run(given), reference.network)
        run = ReferenceRun(reference.loaded, reference.sources(given), outputs)
        outcomes = {name: self._outcome(deployment, run) for name, deployment in self._deployments.items()}
        return SampleResult(answer_of(run.network, run.outputs, self._job.answer), outcomes)

    def _outcome(self, deployment: Deployment | str, run: ReferenceRun) -> Outcome:
        if isinstance(deployment, str):
            return Outcome.of_outputs((), None, False, deployment)
        try:
            results, problem = deployment.run(run.values), deployment.why_untested or run.why_useless
        except FAILURES as error:
            results, problem = {}, str(error)
        answer = answer_of(run.network, deployment.as_reference(results, run.outputs), self._job.answer)
        return Outcome.of_outputs(deployment.judge(results, run.outputs), answer, not deployment.why_untested, problem)
