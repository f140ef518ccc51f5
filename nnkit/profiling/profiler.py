"""Measuring a loaded network, whatever its backends, and tabulating what was seen."""

from collections.abc import Container, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from nnkit.data.arrays import bind_inputs, random_inputs
from nnkit.errors import InputError
from nnkit.extras import KernelEvent, Peaks
from nnkit.profiling.recording import (
    LayerCost,
    Recorder,
    Recording,
    Span,
    attribute,
    count_bytes,
    count_operations,
    duration,
)
from nnkit.profiling.result import Profile
from nnkit.progress import Progress, reporting
from nnkit.runtime import KERNEL_PROFILING, LoadedNetwork, Step
from nnkit.runtime.host_peaks import host_peaks
from nnkit.tensor import Arrays
from nnkit.timing import median_and_spread, seconds_of

PHASE_COLUMNS = ["ms", "spread_ms", "min_ms", "max_ms", "runs"]
LAYER_COLUMNS = ["layer", "op", "backend", "ms", "spread_ms", "share", "operations", "bytes", "method", "fused_with"]
KERNEL_COLUMNS = [
    *("kernel", "layers", "backend", "ms", "spread_ms", "queued_ms", "start_ms", "end_ms"),
    *("global_size", "local_size", "source"),
]
TIMELINE_COLUMNS = ["kind", "name", "backend", "start_ms", "end_ms"]


def profile(loaded: LoadedNetwork, inputs: Any, runs: int, progress: Progress | None) -> Profile:
    if not isinstance(runs, Integral) or runs < 1:
        raise InputError(f"runs must be a whole number, 1 or more, not {runs!r}")
    network = loaded.network
    sources = (random_inputs(network) if inputs is None else bind_inputs(network, inputs)) | network.zero_state()
    with reporting(progress) as progress:
        loaded.run(sources)  # the first run, if there has been none, and otherwise a warm-up
        steady, detailed = _record(loaded, sources, runs, progress)
        spans = {step: [recording.spans[step] for recording in detailed] for step in loaded.steps}
        costs = attribute(loaded, spans, sources, progress)
    typical = sorted(detailed, key=lambda recording: recording.seconds)[len(detailed) // 2]
    listed = {s: spans[s] for s in spans if loaded.backends[s.backend].settings.get(KERNEL_PROFILING, True)}
    return Profile(
        network=network,
        phases=_phases(loaded, steady, detailed, costs),
        layers=_layers(loaded, costs),
        kernels=pd.DataFrame(_kernel_rows(listed, typical), columns=KERNEL_COLUMNS),
        timeline=pd.DataFrame(_timeline_rows(listed, typical), columns=TIMELINE_COLUMNS),
        run_ms=np.array(steady) * 1e3,
        devices=loaded.devices,
        peaks=_peaks(loaded),
        random_input=inputs is None,
    )


def _record(
    loaded: LoadedNetwork, sources: Arrays, runs: int, progress: Progress
) -> tuple[list[float], list[Recording]]:
    """The seconds of plain runs, and recorded runs. Where tracing makes them differ, they take turns."""
    recorder, is_traced = Recorder(loaded), any(step.workload.trace for step in loaded.steps)
    if is_traced:
        recorder.run(sources)  # tracing has a first run of its own
    steady, detailed = [], []
    for _ in progress.track("Profiling", range(runs)):
        detailed.append(recorder.run(sources))
        steady.append(seconds_of(loaded.run, sources) if is_traced else detailed[-1].seconds)
    return steady, detailed


def _phases(
    loaded: LoadedNetwork, steady: Sequence[float], detailed: Sequence[Recording], costs: Mapping[str, LayerCost]
) -> pd.DataFrame:
    transfers = [sum(span.transfer_seconds for span in recording.spans.values()) for recording in detailed]
    in_layers = sum((cost.seconds for cost in costs.values()), np.zeros(len(steady)))
    seconds: dict[str, Any] = {
        "compilation": [loaded.load_seconds],
        "first run": [loaded.first_run_seconds],
        "steady state": steady,
        "layers": in_layers,
        "transfers": transfers,
        "overhead": np.maximum(np.array(steady) - in_layers - transfers, 0),
    }
    rows = [(*median_and_spread(each), min(each) * 1e3, max(each) * 1e3, len(each)) for each in seconds.values()]
    return pd.DataFrame(rows, pd.Index(seconds, name="phase"), PHASE_COLUMNS)


def _layers(loaded: LoadedNetwork, costs: Mapping[str, LayerCost]) -> pd.DataFrame:
    def row(cost: LayerCost) -> dict[str, object]:
        layer = cost.layer
        ms, spread_ms = median_and_spread(cost.seconds)
        return {
            "layer": layer.name,
            "op": layer.op,
            "backend": loaded.placements[layer.name].backend,
            "ms": ms,
            "spread_ms": spread_ms,
            "operations": count_operations(layer),
            "bytes": 0 if cost.method == "no kernel" else count_bytes(loaded.network, layer, cost.fused),
            "method": cost.method,
            "fused_with": tuple(other.name for other in cost.fused if other is not layer),
        }

    table = pd.DataFrame([row(costs[layer.name]) for layer in loaded.network.layers], columns=LAYER_COLUMNS)
    table = table.astype({"ms": float, "operations": int, "bytes": int})  # even if there are no rows
    return table.assign(share=table.ms / (table.ms.sum() or 1))


def _kernel_rows(listed: Mapping[Step, list[Span]], typical: Recording) -> Iterator[tuple]:
    for step, spans in listed.items():
        shown = typical.spans[step]
        for event, *launches in zip(shown.kernels, *(span.kernels for span in spans), strict=True):
            moments = event.start if event.queued is None else event.queued, event.start, event.end
            yield (
                *(event.name, tuple(event.layers), step.backend),
                *median_and_spread([duration(launch) for launch in launches]),
                *((shown.start + moment) * 1e3 for moment in moments),
                *(event.global_size, event.local_size, event.source),
            )


def _timeline_rows(listed: Container[Step], typical: Recording) -> Iterator[tuple]:
    yield "run", "run", "", 0.0, typical.seconds * 1e3
    for step, span in typical.spans.items():
        kind, name = ("layer", step.layers[0].name) if len(step.layers) == 1 else ("subgraph", step.label)
        yield kind, name, step.backend, span.start * 1e3, (span.start + span.seconds) * 1e3
        for event in span.events:
            times = (span.start + event.start) * 1e3, (span.start + event.end) * 1e3
            if not isinstance(event, KernelEvent):
                yield "transfer", event.name, step.backend, *times
            elif step in listed:
                yield "kernel", " + ".join(event.layers) or event.name, step.backend, *times


def _peaks(loaded: LoadedNetwork) -> dict[str, Peaks]:
    """For each backend in use: its own device's peaks if its workloads offer them, and otherwise the host's."""
    offered = {step.backend: step.workload.peaks for step in loaded.steps}
    return {backend: (measure or host_peaks)() for backend, measure in offered.items()}
