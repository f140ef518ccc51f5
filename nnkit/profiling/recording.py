"""Running a network as it is deployed, with a clock on every step, and sharing that time among its layers."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.errors import BackendError
from nnkit.extras import Event, KernelEvent, TransferEvent
from nnkit.graph import Layer, Network
from nnkit.progress import Progress
from nnkit.runtime import ExecutionPlan, LoadedNetwork, Step, Workload, run_step
from nnkit.tensor import Arrays
from nnkit.timing import clock, seconds_of

RUNS_ALONE = 3
METHODS = {
    "host clock": "the layer's own workload, timed from the host",
    "kernel events": "the layer's own kernels, timed by the device",
    "share of a fused kernel": "a fused kernel's time on the device, divided among its layers by their operations",
    "no kernel": "the layer needs no work on the device",
    "share by runs alone": "a precompiled subgraph's time, divided by how long each of its layers takes when run alone",
    "share by operations": "a precompiled subgraph's time, divided among its layers by their operations",
}


@dataclass(frozen=True)
class Span:
    """One step in one run. `start` is in seconds since the run began. `untraced_seconds` is its time as deployed."""

    start: float
    seconds: float
    untraced_seconds: float
    events: Sequence[Event]

    @property
    def kernels(self) -> list[KernelEvent]:
        return [event for event in self.events if isinstance(event, KernelEvent)]

    @property
    def transfer_seconds(self) -> float:
        return sum(duration(event) for event in self.events if isinstance(event, TransferEvent))


@dataclass(frozen=True)
class Recording:
    seconds: float
    spans: dict[Step, Span]


class Recorder:
    """A step that offers a trace runs twice: plainly, and then through it."""

    def __init__(self, loaded: LoadedNetwork) -> None:
        self._zero = 0.0
        self._spans: dict[Step, Span] = {}
        self._plan = ExecutionPlan([self._clocked(step) for step in loaded.steps], loaded.network.sinks)

    def run(self, sources: Arrays) -> Recording:
        self._spans = {}
        self._zero = clock()
        self._plan.run(sources)
        return Recording(self._now(), self._spans)

    def _now(self) -> float:
        return clock() - self._zero

    def _clocked(self, step: Step) -> Step:
        def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            start = self._now()
            outputs = step.workload.run(*arrays)
            seconds = self._now() - start
            if step.workload.trace:
                self._zero += seconds  # the traced run takes that one's place in the timeline
                events = _checked(step, step.workload.trace(*arrays))
                self._spans[step] = Span(start, self._now() - start, seconds, events)
            else:
                self._spans[step] = Span(start, seconds, seconds, ())
            return outputs

        return dataclasses.replace(step, workload=Workload(run))


def duration(event: Event) -> float:
    return event.end - event.start


def _checked(step: Step, events: Sequence[Event]) -> Sequence[Event]:
    if not (isinstance(events, Sequence) and all(isinstance(event, Event) for event in events)):
        raise BackendError("its trace must return a list of nk.KernelEvent and nk.TransferEvent")
    named = {name for event in events if isinstance(event, KernelEvent) for name in event.layers}
    if strays := named - {layer.name for layer in step.layers}:
        raise BackendError(f"its trace names {sorted(strays)}, which are not among the workload's layers")
    return events


@dataclass(frozen=True)
class LayerCost:
    """`seconds` has a value for each run. `fused` has the layers that share a kernel, this one among them."""

    layer: Layer
    seconds: np.ndarray
    method: str
    fused: tuple[Layer, ...]


def count_operations(layer: Layer) -> int:
    return layer.attributes.count_operations(layer.operands)


def count_bytes(network: Network, layer: Layer, fused: Sequence[Layer]) -> int:
    """What the layer reads and writes, weights included, less the tensors that never leave its fused kernel."""
    tensors = {tensor.name: tensor for tensor in (*layer.inputs, *layer.outputs)}
    if len(fused) > 1:
        for tensor in (tensor for member in fused for tensor in member.outputs):
            readers = network.consumers[tensor.name]
            needed_outside = tensor.name in network.sink_names or not set(readers) <= set(fused)
            if not (needed_outside and tensor in layer.outputs):
                tensors.pop(tensor.name, None)
    return sum(tensor.nbytes for tensor in tensors.values())


def attribute(
    loaded: LoadedNetwork, spans: dict[Step, list[Span]], sources: Arrays, progress: Progress
) -> dict[str, LayerCost]:
    """Each layer's cost, by its name, from every run's span of each step."""
    opaque = [step for step in loaded.steps if len(step.layers) > 1 and not step.workload.trace]
    alone = _time_alone(loaded, opaque, sources, progress) if opaque else {}
    costs: list[LayerCost] = []
    for step, runs in spans.items():
        seconds = np.array([span.seconds for span in runs])
        if step.workload.trace:
            costs += _from_kernels(loaded.network, step, runs)
        elif len(step.layers) == 1:
            costs.append(LayerCost(step.layers[0], seconds, "host clock", step.layers))
        else:
            method = "share by runs alone" if step in alone else "share by operations"
            shares = _shares(alone.get(step) or [count_operations(layer) for layer in step.layers])
            pairs = zip(step.layers, shares, strict=True)
            costs += [LayerCost(layer, seconds * share, method, (layer,)) for layer, share in pairs]
    return {cost.layer.name: cost for cost in costs}


def _from_kernels(network: Network, step: Step, runs: list[Span]) -> Iterator[LayerCost]:
    seconds = {layer: np.zeros(len(runs)) for layer in step.layers}
    fused: dict[Layer, tuple[Layer, ...]] = {}
    for launches in zip(*(span.kernels for span in runs), strict=True):
        layers = tuple(map(network.layer, launches[0].layers))
        for layer, share in zip(layers, _shares([count_operations(layer) for layer in layers]), strict=True):
            seconds[layer] += share * np.array([duration(launch) for launch in launches])
            fused[layer] = max(fused.get(layer, ()), layers, key=len)
    scale = _scale_to_fit(runs)
    for layer in step.layers:
        company = fused.get(layer, ())
        method = "share of a fused kernel" if len(company) > 1 else "kernel events" if company else "no kernel"
        yield LayerCost(layer, scale * seconds[layer], method, company or (layer,))


def _scale_to_fit(runs: list[Span]) -> float:
    """Tracing can slow kernels, by launching them one by one. Their layers may not take longer than an untraced run."""
    kernels = np.median([sum(map(duration, span.kernels)) for span in runs])
    room = np.median([span.untraced_seconds - span.transfer_seconds for span in runs])
    return float(room / kernels) if 0 < room < kernels else 1.0


def _shares(weights: Sequence[float]) -> list[float]:
    total = sum(weights)
    return [weight / total if total else 1 / len(weights) for weight in weights]


def _time_alone(
    loaded: LoadedNetwork, opaque: Sequence[Step], sources: Arrays, progress: Progress
) -> dict[Step, list[float]]:
    """Each layer's best time on its real input, for the steps whose backend can run every layer by itself."""
    values, wanted, times = dict(sources), set(opaque), {}
    for step in loaded.steps:
        if step in wanted:
            try:
                layers = progress.track(f"Timing {step.backend}'s layers alone", step.layers)
                times[step] = [_time_of(loaded, layer, values) for layer in layers]
                continue
            except BackendError:
                pass  # the layers' method will say that they were shared by operations
        values.update(run_step(step, values))
    return times


def _time_of(loaded: LoadedNetwork, layer: Layer, values: Arrays) -> float:
    """Where a backend can only run several layers as one, their chief gets the time."""
    if not (unit := loaded.compound_of(layer)):
        return _best_time(loaded.step_for(layer), values)
    return _best_time(loaded.step_of(unit.layers), values) if layer is unit.chief else 0


def _best_time(step: Step, values: Arrays) -> float:
    values.update(run_step(step, values))
    return min(seconds_of(run_step, step, values) for _ in range(RUNS_ALONE))
