"""A reference and its candidates, loaded and ready for inputs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from nnkit.analysis.comparison.baseline import Baseline, ReferenceRun
from nnkit.analysis.comparison.dumps import DumpExamination
from nnkit.analysis.comparison.examination import Examination
from nnkit.analysis.comparison.findings import CandidateFindings
from nnkit.analysis.comparison.load_failures import LoadFailures, find_load_failures
from nnkit.analysis.comparison.pairing import Pairing, pair_by_name, pair_by_structure
from nnkit.analysis.comparison.stretches import Stretch, find_stretches
from nnkit.analysis.metrics import Tolerance
from nnkit.api.candidates import Candidate, Runnable
from nnkit.api.runtime import Runtime
from nnkit.errors import BackendError
from nnkit.formats.arrays import Arrays
from nnkit.progress import Progress
from nnkit.runtime.hooks import apply_passes
from nnkit.runtime.loaded import LoadedNetwork


@dataclass(frozen=True)
class _Entrant:
    loaded: LoadedNetwork
    pairing: Pairing
    broken: LoadFailures
    stretches: Sequence[Stretch]
    device: str


class Lineup:
    """`stack` unloads the models."""

    def __init__(
        self,
        runtime: Runtime,
        reference: Runnable,
        candidates: Mapping[str, Candidate],
        tolerance: Tolerance,
        stack: ExitStack,
        progress: Progress,
    ) -> None:
        self._runtime, self._stack, self._progress = runtime, stack, progress
        self._network, self._candidates, self._tolerance = reference.network, candidates, tolerance
        self.reference = self._load(reference)
        if reason := self.reference.unavailable.get(reference.config.backends[0]):
            raise BackendError(f"The reference, {reference.config.backends[0]}, is unavailable: {reason}")
        self._entrants = {name: self._enter(c) for name, c in candidates.items() if isinstance(c, Runnable)}

    def examine(
        self, inputs: Arrays, progress: Progress, *, with_causes: bool = True
    ) -> tuple[ReferenceRun, dict[str, CandidateFindings]]:
        run = ReferenceRun.of(self.reference, self._network, inputs, progress)
        return run, {name: self._examine(name, run, progress, with_causes) for name in self._candidates}

    def _examine(self, name: str, run: ReferenceRun, progress: Progress, with_causes: bool) -> CandidateFindings:
        candidate, network = self._candidates[name], self.reference.network
        if not isinstance(candidate, Runnable):
            baseline = Baseline(run, pair_by_name(network, network), self._tolerance)
            return DumpExamination(name, candidate, self.reference, baseline).run(progress)
        entrant, preferred = self._entrants[name], candidate.config.backends[0]
        if isinstance(entrant, str):
            return CandidateFindings(name, candidate.network, candidate.config, failure=entrant)
        baseline = Baseline(run, entrant.pairing, self._tolerance)
        examination = Examination(name, entrant.loaded, baseline, entrant.broken)
        findings = examination.run(entrant.stretches, progress, with_causes=with_causes)
        findings.config, findings.unavailable = candidate.config, entrant.loaded.unavailable.get(preferred, "")
        findings.device = entrant.device
        return findings

    def _load(self, runnable: Runnable) -> LoadedNetwork:
        model = self._runtime.load(runnable.network, runnable.config, progress=self._progress)
        return self._stack.enter_context(model)._loaded

    def _enter(self, candidate: Runnable) -> _Entrant | str:
        """If a backend raises while loading, the layers that make it do so go to CpuRef, and count as faults."""
        broken: LoadFailures = {}
        try:
            loaded = self._load(candidate)
        except BackendError as error:
            broken = self._load_failures(candidate)
            rescue = candidate.config.replace(pin=candidate.config.pin | dict.fromkeys(broken, "CpuRef"))
            try:
                loaded = self._load(Runnable(candidate.network, rescue))
            except BackendError:
                return str(error)
        ours, theirs = loaded.network, self.reference.network
        pairing = {} if ours is theirs else pair_by_structure(theirs, ours)
        if candidate.network is self._network:
            pairing |= pair_by_name(theirs, ours)
        preferred = candidate.config.backends[0]
        device = "" if preferred in loaded.unavailable else loaded.backends[preferred].probe()
        return _Entrant(loaded, pairing, broken, find_stretches(loaded, pairing, broken, self._progress), device)

    def _load_failures(self, candidate: Runnable) -> LoadFailures:
        config = candidate.config
        usable = set(self._runtime.device_spec.supported_backends) & {*config.backends, *config.pin.values()}
        backends = {backend_id: self._runtime._host.start(backend_id, config.options) for backend_id in usable}
        return find_load_failures(apply_passes(candidate.network, config), config, backends, self._progress)
