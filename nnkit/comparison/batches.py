"""Neighbouring layers that go to their device in one call, since a call can cost more than a small layer."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field

from nnkit.comparison.real_run import FAILURES
from nnkit.graph import Layer
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork, Step
from nnkit.runtime.guards import run_guarded
from nnkit.runtime.joining import can_join, join
from nnkit.tensor import Arrays

# A batch needs room for all of its tensors on the device, and cannot be cancelled.
MOST_BYTES, MOST_LAYERS = 4 << 20, 128


@dataclass(eq=False)
class LayerBatch:
    """A run returns the outputs of every layer in it."""

    paired: Container[str]  # the tensors that the reference has
    layers: list[Layer] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    nbytes: int = 0
    spent: list[str] = field(default_factory=list)  # the tensors inside fused steps that no later batch reads
    lasting: Container[str] = ()  # the tensors between steps, which none spends
    _isolated: Step | None = None
    _chained: Step | None = None

    def run_isolated(self, values: Arrays) -> Arrays:
        """Each layer reads `values`, but for a tensor that the reference lacks. A lone layer is not run."""
        if len(self.steps) < 2:
            return {}
        self._isolated = self._isolated or join(self.steps, fed=self.paired)
        return run_guarded(self._isolated, values)

    def run_chained(self, first: Layer, values: Arrays) -> Arrays:
        """Each layer reads what those before it made. The run starts at `first`, or where an earlier run did."""
        if not (self._chained and first in self._chained.layers):
            self._chained = join(self.steps[self.layers.index(first) :])
        return run_guarded(self._chained, values)

    def takes(self, step: Step, nbytes: int) -> bool:
        """Quantized layers keep apart from float ones, whose drift they seldom share, so as to run only once."""
        fits = 0 < len(self.steps) < MOST_LAYERS and self.nbytes + nbytes <= MOST_BYTES
        return fits and can_join(self.steps[0], step) and _is_quantized(self.steps[0]) == _is_quantized(step)


def find_batches(
    loaded: LoadedNetwork, paired: Container[str], load_failures: Container[str], progress: Progress
) -> list[LayerBatch]:
    """They cover the layers in order. A layer among `load_failures`, or that does not compile, has one to itself."""
    batches: list[LayerBatch] = []
    for layer in progress.track("Compiling single layers", loaded.network.layers):
        step = None if layer.name in load_failures else _alone(loaded, layer)
        nbytes = sum(tensor.nbytes for tensor in layer.outputs)
        if not (step and batches and batches[-1].takes(step, nbytes)):
            batches.append(LayerBatch(paired))
        batches[-1].layers.append(layer)
        batches[-1].steps += [step] if step else []
        batches[-1].nbytes += nbytes
    _mark_spent(batches, loaded)
    return batches


def _is_quantized(step: Step) -> bool:
    return any(tensor.quantization for tensor in step.inputs)


def _alone(loaded: LoadedNetwork, layer: Layer) -> Step | None:
    with suppress(*FAILURES):
        return loaded.step_for(layer)
    return None


def _mark_spent(batches: list[LayerBatch], loaded: LoadedNetwork) -> None:
    between_steps = {tensor.name for step in loaded.steps for tensor in (*step.inputs, *step.outputs)}
    last_use: dict[str, LayerBatch] = {}
    for batch in batches:
        batch.lasting = between_steps
        for layer in batch.layers:
            unit = loaded.compound_of(layer)  # it runs after the last of its layers
            for one in unit.layers if unit and layer is unit.layers[-1] else [layer]:
                last_use |= {tensor.name: batch for tensor in (*one.variable_inputs, *one.outputs)}
    for name in last_use.keys() - between_steps:
        last_use[name].spent.append(name)
