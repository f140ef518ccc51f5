"""Measuring a loaded network, whatever its backends, and tabulating what was seen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nnkit.analysis.attribution import LayerCost, attribute, count_bytes, count_operations
from nnkit.analysis.peaks import measure_peaks
from nnkit.analysis.profile import Profile
from nnkit.analysis.recording import (
    Recorder,
    Recording,
    Span,
    duration,
    median_and_spread,
    of_kind,
    offers_trace,
    seconds_of,
    total_duration,
)
from nnkit.formats.arrays import Arrays
from nnkit.progress import Progress
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.step import Step

PHASE_COLUMNS = ["ms", "spread_ms", "min_ms", "max_ms", "runs"]
LAYER_COLUMNS = ["layer", "op", "backend", "ms", "spread_ms", "share", "operations", "bytes", "method", "fused_with"]
KERNEL_COLUMNS = [
    *("kernel", "layers", "backend", "ms", "spread_ms", "queued_ms", "start_ms", "end_ms"),
    *("global_size", "local_size", "source"),
]
TIMELINE_COLUMNS = ["kind", "name", "backend", "start_ms", "end_ms"]


def profile_network(
    loaded: LoadedNetwork, inputs: Arrays, runs: int, random_input: bool, progress: Progress
) -> Profile:
    sources = inputs | loaded.network.zero_state()
    loaded.run(sources)  # the first run, if there has been none, and otherwise a warm-up
    steady, detailed = _record(loaded, sources, runs, progress)
    spans = {step: [recording.spans[step] for recording in detailed] for step in loaded.steps}
    typical = sorted(detailed, key=lambda recording: recording.seconds)[len(detailed) // 2]
    costs = attribute(loaded, spans, sources, progress)
    return Profile(
        network=loaded.network,
        phases=_phases(loaded, steady, detailed, costs),
        layers=_layers(loaded, costs),
        kernels=pd.DataFrame(_kernel_rows(spans, typical), columns=KERNEL_COLUMNS),
        timeline=pd.DataFrame(_timeline_rows(typical), columns=TIMELINE_COLUMNS),
        run_ms=np.array(steady) * 1e3,
        devices=loaded.devices,
        peaks=measure_peaks(loaded),
        random_input=random_input,
    )


def _record(
    loaded: LoadedNetwork, sources: Arrays, runs: int, progress: Progress
) -> tuple[list[float], list[Recording]]:
    """The seconds of plain runs, and recorded runs. Where tracing makes them differ, they take turns."""
    recorder, is_traced = Recorder(loaded), any(map(offers_trace, loaded.steps))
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
    transfers = [sum(total_duration("transfer", span) for span in recording.spans.values()) for recording in detailed]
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


def _shows_kernels(step: Step) -> bool:
    return bool(step.workload.artifacts.get("kernel_profiling"))


def _kernel_rows(spans: Mapping[Step, list[Span]], typical: Recording) -> Iterator[tuple]:
    for step in filter(_shows_kernels, spans):
        shown = typical.spans[step]
        every_run = (of_kind("kernel", span) for span in spans[step])
        for event, *launches in zip(of_kind("kernel", shown), *every_run, strict=True):
            yield (
                *(event["name"], tuple(event["layers"]), step.backend),
                *median_and_spread([duration(launch) for launch in launches]),
                *((shown.start + event[moment]) * 1e3 for moment in ("queued", "start", "end")),
                *(event["global_size"], event["local_size"], event["source"]),
            )


def _timeline_rows(typical: Recording) -> Iterator[tuple]:
    yield "run", "run", "", 0.0, typical.seconds * 1e3
    for step, span in typical.spans.items():
        kind, name = ("layer", step.layers[0].name) if len(step.layers) == 1 else ("subgraph", step.label)
        yield kind, name, step.backend, span.start * 1e3, (span.start + span.seconds) * 1e3
        for event in span.events:
            if event["kind"] == "transfer" or _shows_kernels(step):
                name = " + ".join(event.get("layers") or [event["name"]])
                start, end = ((span.start + event[moment]) * 1e3 for moment in ("start", "end"))
                yield event["kind"], name, step.backend, start, end
