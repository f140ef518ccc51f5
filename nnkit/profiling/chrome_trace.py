"""A profile in the Trace Event Format, which Perfetto and Chrome open."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nnkit.files import Kind, write_file

if TYPE_CHECKING:
    from nnkit.profiling.result import Profile

VERSION = 1
KERNEL_DETAILS = ["kernel", "layers", "ms", "spread_ms", "queued_ms", "global_size", "local_size"]


def save_chrome_trace(profile: "Profile", path: str | os.PathLike[str]) -> None:
    about = {
        "nnkit_trace_version": VERSION,
        "network": profile.network.name,
        "devices": dict(profile.devices),
        "phases": profile.phases.to_dict("index"),
        "layers": profile.layers.to_dict("records"),
    }
    trace = {"traceEvents": list(_events(profile)), "displayTimeUnit": "ms", "otherData": about}
    write_file(path, json.dumps(trace).encode(), Kind.TRACE)


def _events(profile: "Profile") -> Iterator[dict[str, Any]]:
    layers = {row["layer"]: row for row in profile.layers.to_dict("records")}
    kernels = iter(profile.kernels[KERNEL_DETAILS].to_dict("records"))  # in the timeline's order
    tracks: dict[str, int] = {}
    for span in profile.timeline.to_dict("records"):
        kind = span["kind"]
        track = {"run": "Run", "kernel": f"{span['backend']} kernels"}.get(kind, span["backend"])
        details = next(kernels) if kind == "kernel" else layers[span["name"]] if kind == "layer" else {}
        # Whole nanoseconds, or rounding could make a span seem to overlap its neighbour.
        start, end = (round(span[moment] * 1e6) for moment in ("start_ms", "end_ms"))
        where = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 1)}
        when = {"ts": start / 1e3, "dur": (end - start) / 1e3}
        yield {"ph": "X", "name": span["name"], "cat": kind, **where, **when, "args": details}
    yield {"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "args": {"name": profile.network.name}}
    for track, number in tracks.items():
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
