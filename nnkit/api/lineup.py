"""A reference and its candidates, loaded and ready for inputs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from nnkit.analysis.comparison.baseline import Baseline, ReferenceRun
from nnkit.analysis.comparison.dumps import DumpExamination
from nnkit.analysis.comparison.examination import Broken, Examination
from nnkit.analysis.comparison.findings import CandidateFindings
from nnkit.analysis.comparison.pairing import Pairing, pair_by_name, pair_by_structure
from nnkit.analysis.metrics import Tolerance
from nnkit.api.candidates import Candidate, Runnable
from nnkit.api.runtime import Runtime
from nnkit.errors import BackendError
from nnkit.formats.arrays import Arrays
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend
from nnkit.runtime.blame import blaming
from nnkit.runtime.compilation import compile_subgraph
from nnkit.runtime.hooks import apply_passes
from nnkit.runtime.loaded import LoadedNetwork


@dataclass(frozen=True)
class _Entrant:
    loaded: LoadedNetwork
    pairing: Pairing
    broken: Broken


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
        findings = Examination(name, entrant.loaded, baseline, entrant.broken).run(progress, with_causes=with_causes)
        findings.config, findings.unavailable = candidate.config, entrant.loaded.unavailable.get(preferred, "")
        findings.device = "" if findings.unavailable else entrant.loaded.backends[preferred].probe()
        return findings

    def _load(self, runnable: Runnable) -> LoadedNetwork:
        model = self._runtime.load(runnable.network, runnable.config, progress=self._progress)
        return self._stack.enter_context(model)._loaded

    def _enter(self, candidate: Runnable) -> _Entrant | str:
        """If a backend raises while loading, the layers that make it do so go to CpuRef, and count as faults."""
        broken: Broken = {}
        try:
            loaded = self._load(candidate)
        except BackendError as error:
            broken = self._unloadable(candidate)
            rescue = candidate.config.replace(pin=candidate.config.pin | dict.fromkeys(broken, "CpuRef"))
            try:
                loaded = self._load(Runnable(candidate.network, rescue))
            except BackendError:
                return str(error)
        ours, theirs = loaded.network, self.reference.network
        pairing = {} if ours is theirs else pair_by_structure(theirs, ours)
        return _Entrant(
            loaded, pairing | (pair_by_name(theirs, ours) if candidate.network is self._network else {}), broken
        )

    def _unloadable(self, candidate: Runnable) -> Broken:
        config, broken = candidate.config, {}
        network, pin = apply_passes(candidate.network, config), config.pin
        usable = set(self._runtime.device_spec.supported_backends) & {*config.backends, *pin.values()}
        backends = {backend_id: self._runtime._host.start(backend_id, config.options) for backend_id in usable}
        for layer in self._progress.track("Finding the layers that fail to load", network.layers):
            for backend_id in (key for key in (pin.get(layer.name, ""), *config.backends) if key in usable):
                try:
                    if _takes(backend_id, backends[backend_id], network, layer):
                        break
                except BackendError as error:
                    broken[layer.name] = backend_id, str(error)
                    break
        return broken


def _takes(backend_id: str, backend: Backend, network: Network, layer: Layer) -> bool:
    with blaming(backend_id, f"to say whether it supports layer {layer.name!r}"):
        if not backend.is_layer_supported(layer):
            return False
    steps, failures = compile_subgraph(backend_id, backend, Subgraph.of(network, [layer]))
    for step in steps:
        step.close()
    return not failures
