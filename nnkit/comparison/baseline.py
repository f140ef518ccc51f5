"""The reference's tensors, as one candidate's network sees them."""

from dataclasses import dataclass

import numpy as np

from nnkit.candidates.deployment import outputs_among, state_after
from nnkit.candidates.pairing import Pairing
from nnkit.candidates.weights import precision_of
from nnkit.graph import Layer, Network
from nnkit.judging.measures import Difference, centre_of, measure, stored_alike
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork
from nnkit.tasks.reading import NO_ANSWERS, Reading
from nnkit.tensor import Arrays, Tensor

MOST_FOLDED = 6  # layers of the reference that one layer of a candidate may stand for


@dataclass(frozen=True)
class ReferenceRun:
    """`values` has every tensor of an unfused run, and `outputs` are those of the real one."""

    loaded: LoadedNetwork
    values: Arrays
    outputs: Arrays
    device: str = ""
    reading: Reading = NO_ANSWERS

    @classmethod
    def of(cls, loaded: LoadedNetwork, sources: Arrays, progress: Progress) -> "ReferenceRun":
        values = loaded.run_unfused(sources, progress, in_one_block=True)
        results = loaded.run(sources) if any(len(step.layers) > 1 for step in loaded.steps) else values
        return cls(loaded, values, outputs_among(results, loaded.network), ", ".join(loaded.devices.values()))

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

    def is_converted(self, tensor: Tensor) -> bool:
        """Whether the reference holds this tensor in another precision."""
        return tensor in self and not stored_alike(tensor, self.pairing[tensor.name].tensor)

    def twin(self, layer: Layer) -> Layer | None:
        """The reference's layer that does this one's work."""
        return next((self.pairing[t.name].twin for t in layer.outputs if t in self), None)

    def has_other_precision(self, layer: Layer) -> bool:
        """Whether the reference holds this layer's data or its weights in another precision."""
        if self.run.has(layer) or not any(tensor in self for tensor in layer.outputs):
            return False
        twin = self.twin(layer)
        has_other_weights = twin is not None and twin.op == layer.op and precision_of(twin) != precision_of(layer)
        was_rounded = any(self.pairing[tensor.name].was_rounded for tensor in layer.outputs if tensor in self)
        return has_other_weights or was_rounded or any(map(self.is_converted, (*layer.variable_inputs, *layer.outputs)))

    def involves_steps(self, layer: Layer) -> bool:
        """Whether either side quantizes here, so that small values have errors as large as large ones have."""
        tensors = (*layer.inputs, *layer.outputs)
        counterparts = [self.pairing[tensor.name] for tensor in tensors if tensor in self]
        twin = self.twin(layer)
        theirs = (*(counterpart.tensor for counterpart in counterparts), *(twin.inputs if twin else ()))
        was_rounded = any(c.was_rounded for c in counterparts) or precision_of(layer) == np.int8
        return was_rounded or any(t.quantization for t in (*tensors, *theirs))

    def stored(self, tensor: Tensor) -> np.ndarray:
        """The reference's values, as this tensor would store them."""
        return self.pairing[tensor.name].for_ours(tensor, self.run.values[self.counterpart(tensor)])

    def as_theirs(self, tensor: Tensor, values: np.ndarray) -> np.ndarray:
        return self.pairing[tensor.name].from_ours(tensor, values)

    def on_same_inputs(self, layer: Layer, inputs: Arrays, *, of_network: bool = False) -> Arrays | None:
        """What the reference makes of the inputs that a layer really got, if converting them lost something.

        That loss, such as clipping, belongs to the layer before. The network's own inputs have no such layer,
        so they count only with `of_network`.
        """
        network = self.run.network
        pairs = [(t, self.pairing[t.name].tensor) for t in layer.variable_inputs if self.is_converted(t)]
        wanted = ((t, new) for t, new in pairs if of_network or new.name in network.producers)
        values = {new.name: self.as_theirs(t, inputs[t.name]) for t, new in wanted}
        if not values:
            return None

        def value_of(name: str, depth: int) -> np.ndarray:
            if name not in values and depth and name not in same and (writer := network.producers.get(name)):
                results = writer.reference(*(value_of(tensor.name, depth - 1) for tensor in writer.variable_inputs))
                values.update(zip((tensor.name for tensor in writer.outputs), results, strict=True))
            return values.get(name, self.run.values[name])

        same = set(map(self.counterpart, layer.variable_inputs))
        return {name: value_of(name, MOST_FOLDED) for name in map(self.counterpart, layer.outputs) if name}

    def comparable(self, tensor: Tensor, actual: np.ndarray, among: Arrays | None = None) -> tuple[np.ndarray, ...]:
        return self.pairing[tensor.name].comparable(
            tensor, actual, (among or self.run.values)[self.counterpart(tensor)]
        )

    def measure(self, tensor: Tensor, actual: np.ndarray, among: Arrays | None = None) -> Difference:
        actual, expected = self.comparable(tensor, actual, among)
        return measure(actual, expected, centre_of(tensor))
