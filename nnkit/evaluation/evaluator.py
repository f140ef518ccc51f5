"""Evaluating one sample, in whichever process it arrives."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment, outputs_among
from nnkit.candidates.modules import module_of
from nnkit.candidates.outputs import OutputFinding, judge_answers
from nnkit.comparison.baseline import ReferenceRun
from nnkit.comparison.comparator import Comparator, deploy_reference
from nnkit.comparison.real_run import FAILURES
from nnkit.data.dataset import reason_of
from nnkit.data.images import Unreadable
from nnkit.data.samples import Sample
from nnkit.errors import BackendError
from nnkit.evaluation.impacts import split_impacts, worth_probing
from nnkit.evaluation.outcomes import Answered, Outcome, SampleResult
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import Config, Runtime
from nnkit.tasks.reading import NO_ANSWERS, Reading
from nnkit.tensor import Arrays

IMPACT_SAMPLES = 8

Numbered = tuple[int, Sample]


@dataclass(frozen=True)
class Comparing:
    """The job of an evaluation."""

    reference: Candidate
    candidates: Mapping[str, Candidate]
    tolerance: Tolerance = field(default_factory=Tolerance)
    reading: Reading = NO_ANSWERS
    by_layer: bool = True
    impact_samples: int = IMPACT_SAMPLES
    probe: Arrays | None = None  # the inputs that other forms are aligned on, in every worker alike

    @property
    def configs(self) -> list[Config]:
        return [entry.config for entry in (self.reference, *self.candidates.values())]

    @property
    def reference_name(self) -> str:
        return "PyTorch" if module_of(self.reference.network) else self.reference.config.backends[0]

    def load(self, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Numbered], SampleResult]:
        return (_ByLayer if self.by_layer else _ByOutputs)(self, runtime, stack, progress)


class _Ran(NamedTuple):
    """One candidate's outputs, as the reference has them."""

    outcome: Outcome
    outputs: Arrays
    findings: Sequence[OutputFinding]


class _Evaluator:
    _job: Comparing

    def __call__(self, numbered: Numbered) -> SampleResult:
        (number, sample), reading = numbered, self._job.reading
        try:
            inputs, frame, digest = sample.load(self._job.reference.network)
            truths = reading.truths(sample.label, frame)
        except Unreadable as error:
            return SampleResult({}, skipped=reason_of(sample, error))
        run, candidates = self._run(number, inputs)
        if not reading.parts:
            return SampleResult({name: ran.outcome for name, ran in candidates.items()})
        theirs, outcomes = reading.read(run.outputs, run.sources), {}
        for name, (outcome, outputs, findings) in candidates.items():
            ours, verdict = judge_answers(reading, outputs, findings, theirs)
            worst, brief = verdict.worst, reading.main.brief(ours.parts[0])
            answered = Answered(brief, reading.score(ours, truths, frame), verdict.records, worst.state)
            picture = (
                reading.picture((self._job.reference_name, name), ours, theirs, verdict)
                if worst.words and outputs
                else None
            )
            outcomes[name] = outcome._replace(answered=answered, distance=worst.distance, picture=picture)
        reference = Answered(reading.main.brief(theirs.parts[0]), reading.score(theirs, truths, frame))
        label = None if truths[0] is None else reading.main.brief_truth(truths[0])
        return SampleResult(outcomes, reference, label, digest, run.device)

    def _run(self, number: int, inputs: Arrays) -> tuple[ReferenceRun, dict[str, _Ran]]:
        raise NotImplementedError


class _ByLayer(_Evaluator):
    def __init__(self, job: Comparing, runtime: Runtime, stack: ExitStack, progress: Progress) -> None:
        self._job = job
        self._comparator = Comparator(runtime, job.reference, job.candidates, job.tolerance, stack, progress, job.probe)

    def _run(self, number: int, inputs: Arrays) -> tuple[ReferenceRun, dict[str, _Ran]]:
        (run, *_), found = self._comparator.compare(inputs, Progress(), lambda _: self._job.reading, in_depth=False)
        candidates = {}
        for name, findings in found.items():
            probed = worth_probing(findings, number, self._job.impact_samples)
            impacts = split_impacts(probed, self._comparator.baseline(name, run)) if probed else {}
            outcome = Outcome.of_layers(findings, impacts)
            candidates[name] = _Ran(outcome, findings.outputs_as_reference, findings.output_findings)
        return run, candidates


class _ByOutputs(_Evaluator):
    def __init__(self, job: Comparing, runtime: Runtime, stack: ExitStack, progress: Progress) -> None:
        self._job, self._reference = job, deploy_reference(job.reference, runtime, stack, progress)
        probe = job.probe and self._reference.sources(job.probe)
        self._deployments: dict[str, Deployment | str] = {}
        for name, candidate in job.candidates.items():
            try:
                self._deployments[name] = Deployment(
                    candidate, self._reference.network, runtime, stack, progress, job.tolerance, probe
                )
            except BackendError as error:
                self._deployments[name] = str(error)

    def _run(self, number: int, inputs: Arrays) -> tuple[ReferenceRun, dict[str, _Ran]]:
        reference = self._reference
        outputs = outputs_among(reference.run(inputs), reference.network)
        run = ReferenceRun(reference.loaded, reference.sources(inputs), outputs, reference.device)
        return run, {name: self._ran(deployment, run) for name, deployment in self._deployments.items()}

    def _ran(self, deployment: Deployment | str, run: ReferenceRun) -> _Ran:
        if isinstance(deployment, str):
            return _Ran(Outcome.of_outputs((), False, deployment), {}, ())
        try:
            results, problem = deployment.run(run.values), deployment.why_untested or run.why_useless
        except FAILURES as error:
            results, problem = {}, str(error)
        findings = deployment.judge(results, run.outputs)
        outcome = Outcome.of_outputs(findings, not deployment.why_untested, problem, deployment.device)
        return _Ran(outcome, deployment.as_reference(results, run.outputs), findings)
