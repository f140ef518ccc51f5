"""The reference's tensors, as one candidate's network sees them."""

from dataclasses import dataclass, field

import numpy as np

from nnkit.candidates.deployment import outputs_among, state_after
from nnkit.candidates.pairing import Pairing
from nnkit.candidates.shelf import Shelf
from nnkit.comparison.real_run import is_definition
from nnkit.graph import Layer, Network
from nnkit.judging.measures import Difference, centre_of, measure
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork, run_step
from nnkit.tasks.reading import NO_ANSWERS, Reading
from nnkit.tensor import Arrays, Tensor


@dataclass(frozen=True)
class ReferenceRun:
    """`values` has every tensor of an unfused run, and `outputs` are those of the real one."""

    loaded: LoadedNetwork
    values: Arrays
    outputs: Arrays
    device: str = ""
    reading: Reading = NO_ANSWERS
    shelf: Shelf = field(default_factory=Shelf)  # it has `values`, and takes what candidates make

    @classmethod
    def of(cls, loaded: LoadedNetwork, sources: Arrays, progress: Progress) -> "ReferenceRun":
        shelf = Shelf(loaded.network)
        if shelf.has_files:
            values = {name: shelf.copy_of(array) for name, array in sources.items()}
            for step in loaded.steps_for(progress.track("Running the reference", loaded.network.layers)):
                values |= {name: shelf.copy_of(array) for name, array in run_step(step, values).items()}
        else:
            values = loaded.run_unfused(sources, progress, in_one_block=True)
        results = loaded.run(sources) if any(len(step.layers) > 1 for step in loaded.steps) else values
        outputs, device = outputs_among(results, loaded.network), ", ".join(loaded.devices.values())
        return cls(loaded, values, outputs, device, shelf=shelf)

    def next_step(self, progress: Progress) -> "ReferenceRun":
        """On the same inputs, from the state that this run left."""
        inputs = {name: self.values[name] for name in self.network.inputs}
        return self.of(self.loaded, inputs | state_after(self.network, self.values), progress)

    @property
    def network(self) -> Network:
        return self.loaded.network

    @property
    def sources(self) -> Arrays:
        return {tensor.name: self.values[tensor.name] for tensor in self.network.sources}

    @property
    def backend(self) -> str:
        return self.loaded.config.backends[0]

    @property
    def layers_run(self) -> int:
        """By the reference itself, and not by what it fell back to."""
        return sum(placement.backend == self.backend for placement in self.loaded.placements.values())

    @property
    def why_useless(self) -> str:
        """Why agreeing with this run would mean nothing, if so."""
        if self.network.layers and not self.layers_run:
            return f"the reference, {self.backend}, ran none of the layers"
        numbers = [self.outputs[t.name] for t in self.network.output_tensors if t.is_float and t.size]
        if numbers and not any(np.isfinite(values).any() for values in numbers):
            return "the reference's outputs are all NaN or infinite for this input"
        return ""

    def has(self, layer: Layer) -> bool:
        """Whether this very layer is the reference's, and not one that a pass or a converter made."""
        return self.network.producers.get(layer.outputs[0].name) is layer


@dataclass(frozen=True)
class Baseline:
    run: ReferenceRun
    pairing: Pairing

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.name in self.pairing

    def counterpart(self, tensor: Tensor) -> str:
        return self.pairing[tensor.name].tensor.name if tensor in self else ""

    def shares(self, layer: Layer) -> bool:
        """Whether this very layer is the reference's, and gets the same inputs there."""
        tensors = (*layer.variable_inputs, *layer.outputs)
        pairs = [self.pairing.get(tensor.name) for tensor in tensors]
        is_unmoved = all(
            one and one.tensor.name == t.name and not one.axes for t, one in zip(tensors, pairs, strict=True)
        )
        return is_unmoved and self.run.has(layer)

    def has_defined(self, layer: Layer) -> bool:
        """Whether the reference's outputs of it are what its definition gives."""
        loaded = self.run.loaded
        return self.shares(layer) and not loaded.compound_of(layer) and is_definition(loaded.step_for(layer))

    def stored(self, tensor: Tensor) -> np.ndarray:
        """The reference's values, as this tensor would store them."""
        return self.pairing[tensor.name].for_ours(tensor, self.run.values[self.counterpart(tensor)])

    def comparable(self, tensor: Tensor, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.pairing[tensor.name].comparable(tensor, actual, self.run.values[self.counterpart(tensor)])

    def measure(self, tensor: Tensor, actual: np.ndarray) -> Difference:
        return measure(*self.comparable(tensor, actual), centre_of(tensor))
