"""A reference and its candidates, loaded and ready for inputs."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment
from nnkit.comparison.baseline import Baseline, ReferenceRun
from nnkit.comparison.batches import LayerBatch, find_batches
from nnkit.comparison.causes.cause import CONFIRMED, OVERWRITTEN, Cause
from nnkit.comparison.dump_reading import DeviceTensors
from nnkit.comparison.dumps import compare_dump
from nnkit.comparison.explanation import explain
from nnkit.comparison.findings import CandidateFindings, LayerFinding
from nnkit.comparison.forms import FormJudge
from nnkit.comparison.judge import Judge
from nnkit.comparison.layerwise import LayerwiseRun
from nnkit.comparison.load_failures import LoadFailures, find_load_failures, to_rescue
from nnkit.comparison.room import check_room
from nnkit.errors import BackendError, LinkLost, warn
from nnkit.graph import Layer, Network
from nnkit.judging.standard import FAULT, Standard
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import MEND, InputOverwritten, LoadedNetwork, Runtime
from nnkit.runtime.guards import WeightGuard
from nnkit.runtime.hooks import apply_passes
from nnkit.tasks.reading import Reading
from nnkit.tensor import Arrays

# Other data between two runs shows a kept result. After this many sound inputs, each is that for the next, which
# spares working out what it should give.
DOUBTED_INPUTS = 8


@dataclass(frozen=True)
class _Ready:
    deployment: Deployment
    forms: FormJudge
    load_failures: LoadFailures
    batches: Sequence[LayerBatch]
    device: str
    overwritten: dict[Layer, str]  # the constants that it spoilt while it loaded
    failure: str  # why it did not load as it was given


def deploy_reference(reference: Candidate, runtime: Runtime, stack: ExitStack, progress: Progress) -> Deployment:
    deployment = Deployment(reference, reference.network, runtime, stack, progress)
    if deployment.unavailable:
        raise BackendError(f"The reference, {deployment.backend}, is unavailable: {deployment.unavailable}")
    return deployment


def warn_of_idle_tolerance(tolerance: Tolerance, network: Network, candidates: Iterable[Candidate]) -> None:
    """Any other form of the network may be measured either way."""
    runnable = (candidate for candidate in candidates if not candidate.is_dump)
    forms = {network, *(apply_passes(one.network, one.config) for one in runnable)} if any(tolerance.stated) else ()
    measured = [
        tensor
        for form, standard in ((form, Standard(form, tolerance)) for form in forms)
        for layer in form.layers
        for tensor in layer.outputs
        if not standard.is_index(tensor)
    ]
    counts_steps = tolerance.steps is not None and any(tensor.is_integer for tensor in measured)
    counts_shares = tolerance.share is not None and (len(forms) > 1 or not all(t.is_integer for t in measured))
    if forms and not (counts_steps or counts_shares):
        warn(
            f"The tolerance {max(tolerance.stated):g} applies to no tensor of this model. "
            "From 1 on it counts the steps of integers, and below 1 it is a share of a float's range."
        )


class Comparator:
    """`stack` unloads the models. Other forms are aligned with the reference on the inputs in `probe`."""

    def __init__(
        self,
        runtime: Runtime,
        reference: Candidate,
        candidates: Mapping[str, Candidate | DeviceTensors],
        tolerance: Tolerance,
        stack: ExitStack,
        progress: Progress,
        probe: Arrays | None = None,
    ) -> None:
        self._runtime, self._progress, self._candidates, self._tolerance = runtime, progress, candidates, tolerance
        check_room(reference.network, [one.network for one in candidates.values() if isinstance(one, Candidate)])
        self._reference = deploy_reference(reference, runtime, stack, progress)
        self._deploy = functools.partial(
            Deployment,
            reference=self._reference.network,
            runtime=runtime,
            stack=stack,
            progress=progress,
            tolerance=tolerance,
            probe=probe and self._reference.sources(probe),
        )
        runnable = {name: candidate for name, candidate in candidates.items() if isinstance(candidate, Candidate)}
        self._weights = WeightGuard(self._reference.network, *(candidate.network for candidate in runnable.values()))
        self._sound_inputs = Counter[str]()  # in a row, for each candidate
        self._sound_runs: dict[str, Arrays] = {}
        self._ready = {name: self._enter(candidate) for name, candidate in runnable.items()}

    def compare(
        self,
        inputs: Arrays,
        progress: Progress,
        read: Callable[[ReferenceRun], Reading] = lambda run: run.reading,
        *,
        in_depth: bool = True,
    ) -> tuple[list[ReferenceRun], dict[str, CandidateFindings]]:
        """A recurrent network gets a second step. Causes and impacts are sought only `in_depth`."""
        with np.errstate(all="ignore"):  # infinities and NaNs are findings like any other
            runs = [ReferenceRun.of(self._reference.loaded, self._reference.sources(inputs), progress)]
            runs += [runs[0].next_step(progress)] if self._reference.network.states else []
            reading, found = read(runs[0]), {}
            runs = [replace(run, reading=reading) for run in runs]
            for name, candidate in self._candidates.items():
                try:
                    found[name] = self._compare(name, runs, progress, in_depth)
                except LinkLost as error:  # the other candidates' results are kept
                    if len(self._candidates) == 1 or not (in_depth and isinstance(candidate, Candidate)):
                        raise
                    warn(f"{name} is not judged. {error}")
                    found[name] = CandidateFindings(name, candidate.network, candidate.config, unjudged=str(error))
        for findings in found.values():
            findings.unjudged = runs[0].why_useless or findings.unjudged
        return runs, found

    def baseline(self, name: str, run: ReferenceRun) -> Baseline:
        """A run of the reference, as a candidate that has loaded sees it."""
        ready = self._ready[name]
        assert isinstance(ready, _Ready)
        return Baseline(run, ready.deployment.alignment.pairing)

    def _compare(self, name: str, runs: list[ReferenceRun], progress: Progress, in_depth: bool) -> CandidateFindings:
        candidate = self._candidates[name]
        if not isinstance(candidate, Candidate):
            return compare_dump(name, candidate, runs[0], self._tolerance, progress)
        if isinstance(ready := self._ready[name], str):
            return _with_mend(CandidateFindings(name, candidate.network, candidate.config, failure=ready))
        deployment, steps, layerwise = ready.deployment, [], None
        for run in runs:
            judge = Judge(deployment, self.baseline(name, run), ready.load_failures, ready.forms)
            layerwise = LayerwiseRun(name, judge, layerwise)
            steps.append(layerwise.run(ready.batches, progress, self._sound_runs.pop(name, None)))
            _blame_overwritten(steps[-1], ready.overwritten | self._weights.repair(), judge)
            if in_depth:
                explain(steps[-1], judge.baseline, layerwise.rerun, progress)
                self._weights.repair()
        findings = functools.reduce(_with_second_step, steps)
        is_sound = not (findings.has_fault or findings.failure or findings.unjudged)
        self._sound_inputs[name] = self._sound_inputs[name] + 1 if is_sound else 0
        if layerwise and len(runs) == 1 and self._sound_inputs[name] >= DOUBTED_INPUTS:
            self._sound_runs[name] = layerwise.deployed
        findings.config, findings.unavailable, findings.device = candidate.config, deployment.unavailable, ready.device
        findings.unjudged = findings.unjudged or _why_all_given_up(deployment.loaded)
        findings.failure = ready.failure or findings.failure
        findings.notes = [*deployment.alignment.notes, *findings.notes]
        if in_depth and not ready.failure:
            with suppress(BackendError):  # that is the real run's to tell
                findings.notes = [*findings.notes, *deployment.loaded.notes]
        return _with_mend(findings)

    def _enter(self, candidate: Candidate) -> _Ready | str:
        """If a backend raises while loading, the layers that make it do so go to CpuRef, and count as faults."""
        load_failures: LoadFailures = {}
        failure = ""
        try:
            deployment = self._deploy(candidate)
        except BackendError as error:
            failure, load_failures = str(error), self._load_failures(candidate)
            rescue = candidate.config.replace(
                pin=candidate.config.pin | dict.fromkeys(to_rescue(load_failures), "CpuRef")
            )
            try:
                deployment = self._deploy(Candidate(candidate.network, rescue))
            except BackendError:
                return failure
        device = "" if deployment.unavailable else deployment.loaded.backends[deployment.backend].probe()
        batches = find_batches(deployment.loaded, deployment.alignment.pairing, load_failures, self._progress)
        forms = FormJudge(deployment.alignment.regions, deployment.standard, bool(candidate.config.passes))
        return _Ready(deployment, forms, load_failures, batches, device, self._weights.repair(), failure)

    def _load_failures(self, candidate: Candidate) -> LoadFailures:
        config = candidate.config
        backends = {}
        for backend_id in config._backend_ids:
            with suppress(BackendError):
                backends[backend_id] = self._runtime.start(backend_id, config.options)
        return find_load_failures(apply_passes(candidate.network, config), config, backends, self._progress)


def _with_mend(findings: CandidateFindings) -> CandidateFindings:
    """A summary shortens a failure, or leaves it to the layers, so the way out gets a line of its own."""
    if MEND in findings.failure:
        findings.failure, findings.notes = findings.failure.replace(f" {MEND}.", ""), [*findings.notes, MEND]
    return findings


def _why_all_given_up(loaded: LoadedNetwork) -> str:
    """A backend that accepts layers and then runs none, as a delegate may, must not hide among others that agree."""
    preferred, placements = loaded.config.backends[0], loaded.placements
    if preferred in loaded.unavailable or any(p.pinned or p.backend == preferred for p in placements.values()):
        return ""
    accepted = next(filter(loaded.backends[preferred].is_layer_supported, loaded.network.layers), None)
    return f"it runs none of the layers: {placements[accepted.name].refusals[preferred]}" if accepted else ""


def _blame_overwritten(findings: CandidateFindings, overwritten: Mapping[Layer, str], judge: Judge) -> None:
    for finding in findings.layers:
        if name := overwritten.get(finding.layer):
            cause = Cause(OVERWRITTEN, CONFIRMED, str(InputOverwritten(name)))
            finding.observed.append(judge.breached(finding.evidence, cause))


def _with_second_step(first: CandidateFindings, second: CandidateFindings) -> CandidateFindings:
    """The first step's findings, but for what shows only with a state."""

    def worse(a: LayerFinding, b: LayerFinding) -> LayerFinding:
        if (b.verdict == FAULT, b.differs) <= (a.verdict == FAULT, a.differs):
            return a
        later = replace(b.evidence, occasion="on the second step, from the state that the first left")
        return replace(b, observed=[*a.observed, later])

    if second.has_fault and not first.has_fault:
        first.output_findings = second.output_findings
    first.layers = list(map(worse, first.layers, second.layers))
    first.notes = list(dict.fromkeys([*first.notes, *second.notes]))
    first.failure, first.unjudged = first.failure or second.failure, first.unjudged or second.unjudged
    return first
