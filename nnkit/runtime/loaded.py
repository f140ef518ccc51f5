"""A network that has been placed and compiled."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend
from nnkit.runtime.compilation import compile_subgraph
from nnkit.runtime.config import Config
from nnkit.runtime.execution import Arrays, Schedule
from nnkit.runtime.placement import Placement
from nnkit.runtime.step import Step


class LoadedNetwork:
    """Runs fused, as deployed, or a layer at a time for analysis. It keeps nothing from one run to the next."""

    def __init__(
        self,
        network: Network,
        config: Config,
        backends: Mapping[str, Backend],
        placements: Mapping[str, Placement],
        steps: Sequence[Step],
    ) -> None:
        self.network = network
        self.config = config
        self.backends = backends
        self.placements = placements
        self.steps = steps
        self._fused = Schedule(steps, network.sinks)
        self._single_steps = {step.layers[0].name: step for step in steps if len(step.layers) == 1}

    @property
    def devices(self) -> dict[str, str]:
        """What computes for each backend that has layers."""
        return {backend: self.backends[backend].probe() for backend in dict.fromkeys(s.backend for s in self.steps)}

    def zero_state(self) -> Arrays:
        return {t.name: np.full(t.shape, t.zero_point, t.dtype) for t, _ in self.network.states}

    def run(self, sources: Mapping[str, np.ndarray]) -> Arrays:
        """From the inputs and the state to the outputs and the next state."""
        return self._fused.run(sources)

    def run_unfused(self, sources: Mapping[str, np.ndarray], progress: Progress) -> Arrays:
        """Every tensor that is not constant."""
        steps = [self.step_for(layer) for layer in progress.track("Compiling single layers", self.network.layers)]
        return Schedule(steps, self.network.activations).run(sources)

    def step_for(self, layer: Layer) -> Step:
        """The layer alone, on the backend where it was placed. Compiled on first use."""
        if layer.name not in self._single_steps:
            backend_id = self.placements[layer.name].backend
            steps, failures = compile_subgraph(
                backend_id, self.backends[backend_id], Subgraph.of(self.network, [layer])
            )
            if failures:
                raise BackendError(f"{backend_id} cannot run layer {layer.name!r} alone: {failures[0][1]}")
            self._single_steps[layer.name] = steps[0]
        return self._single_steps[layer.name]

    def close(self) -> None:
        for step in {*self.steps, *self._single_steps.values()}:
            step.close()
