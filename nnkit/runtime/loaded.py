"""A network that has been placed and compiled."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from nnkit.errors import BackendError, NnkitError
from nnkit.graph import Layer, Network, Subgraph, Unit
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend, Workload
from nnkit.runtime.compilation import compile_subgraph
from nnkit.runtime.config import Config
from nnkit.runtime.execution import Allocator, ExecutionPlan
from nnkit.runtime.placement import Placement
from nnkit.runtime.step import Step
from nnkit.tensor import Arrays
from nnkit.timing import clock


class LoadedNetwork:
    """Runs fused, as deployed, or a layer at a time for analysis. It keeps nothing from one run to the next."""

    def __init__(
        self,
        network: Network,
        config: Config,
        backends: Mapping[str, Backend],
        unavailable: Mapping[str, str],
        placements: Mapping[str, Placement],
        steps: Sequence[Step],
        units: Sequence[Unit],
        allocator: Allocator,
    ) -> None:
        self.network = network
        self.config = config
        self.backends = backends
        self.unavailable = unavailable
        self.placements = placements
        self.steps = steps
        self.unit_of = {layer: unit for unit in units for layer in unit.layers}
        self.left_to_cpu = {name: why for s in steps for name, why in (s.workload.left_to_cpu or dict)().items()}
        self.load_seconds = 0.0
        self.first_run_seconds: float | None = None
        self._fused = ExecutionPlan(steps, network.sinks, allocator)
        self.memory_plan = self._fused.memory
        self._lock = threading.RLock()
        self._closed = False
        # A whole file also takes the inputs that only give it their shapes, which a layer alone is not given.
        self._single_steps = {s.layers: s for s in steps if all(network.consumers[t.name] for t in s.inputs)}

    @property
    def devices(self) -> dict[str, str]:
        """What computes for each backend that has layers."""
        working = dict.fromkeys(step.backend for step in self.steps)
        return {backend: str(self.backends[backend].probe() or "") for backend in working}

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for step in self.steps for note in (step.workload.notes or list)()))

    def run(self, sources: Mapping[str, np.ndarray]) -> Arrays:
        """From the inputs and the state to the outputs and the next state."""
        started = clock()
        results = self._complete(self._fused, sources)
        if self.first_run_seconds is None:
            self.first_run_seconds = clock() - started
        return results

    def run_unfused(self, sources: Mapping[str, np.ndarray], progress: Progress, in_one_block: bool = False) -> Arrays:
        """Every tensor that is not constant."""
        steps = list(self.steps_for(progress.track("Compiling single layers", self.network.layers)))
        return self._complete(ExecutionPlan(steps, self.network.activations), sources, in_one_block)

    def compound_of(self, layer: Layer) -> Unit | None:
        """Its unit, if its backend can run only that, and not the layer alone."""
        return unit if (unit := self.unit_of.get(layer)) and not unit.is_one_layer else None

    def step_for(self, layer: Layer) -> Step:
        """The layer alone, on the backend where it was placed. Within a compound, it is the layer's definition."""
        layer = self.network.layer(layer.name)
        return self._definitions.get(layer) or self.step_of((layer,))

    def steps_for(self, layers: Iterable[Layer]) -> Iterator[Step]:
        """Each layer's step. A compound follows its layers, and its outputs replace what their definitions gave."""
        for layer in layers:
            yield self.step_for(layer)
            if (unit := self.compound_of(layer)) and layer is unit.layers[-1]:
                yield self.step_of(unit.layers)

    def step_of(self, layers: tuple[Layer, ...]) -> Step:
        """A layer or a unit, alone. Compiled on first use."""
        with self._lock:
            self._check_open()
            if layers not in self._single_steps:
                self._single_steps[layers] = self._compile_alone(layers)
            return self._single_steps[layers]

    def close(self) -> None:
        """Releases every workload, even if some raise."""
        with self._lock, ExitStack() as stack:
            self._closed = True
            for step in dict.fromkeys((*self.steps, *self._single_steps.values())):
                stack.callback(step.close)
            # A model may outlive this in a notebook's variables, and must not hold on to plug-ins or memory.
            self.backends, self.steps, self._single_steps, self._fused = {}, (), {}, ExecutionPlan((), ())

    @cached_property
    def _definitions(self) -> dict[Layer, Step]:
        """Of the layers within compounds."""
        return {
            layer: Step("nnkit", (layer,), layer.variable_inputs, layer.outputs, Workload(layer.reference))
            for layer in filter(self.compound_of, self.unit_of)
        }

    def _compile_alone(self, layers: tuple[Layer, ...]) -> Step:
        backend_id = self.placements[layers[0].name].backend
        steps, failures = compile_subgraph(backend_id, self.backends[backend_id], Subgraph.of(self.network, layers))
        if failures:
            raise BackendError(f"{backend_id} cannot run layer {layers[0].name!r} alone: {failures[0][1]}")
        return steps[0]

    def _complete(self, plan: ExecutionPlan, sources: Mapping[str, np.ndarray], in_one_block: bool = False) -> Arrays:
        try:
            return plan.run(sources, in_one_block=in_one_block)
        finally:
            self._check_open()  # if another thread unloaded the network meanwhile, the results are worthless

    def _check_open(self) -> None:
        if self._closed:
            raise NnkitError("This model was unloaded, or its runtime is closed. Load the network again.")
