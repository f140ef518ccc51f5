"""Where a model's time goes."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nnkit.display.results import Result
from nnkit.display.story import Story
from nnkit.errors import InputError
from nnkit.extras import Peaks
from nnkit.files import Kind, write_file
from nnkit.graph import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TRACE_VERSION = 1
KERNEL_DETAILS = ["kernel", "layers", "ms", "spread_ms", "queued_ms", "global_size", "local_size"]


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """Made by `Model.profile`. Every `ms` is a median over the runs, and `spread_ms` its interquartile range.

    `phases` keeps apart compilation, the first run and the steady state, and splits the last into layers, transfers
    and overhead. `layers` has a row for each layer, whose `method` says how its time was found. `kernels` has a row
    for each launch, and is empty unless kernel profiling is on. `timeline` has the spans of one typical run, and
    `run_ms` the time of each steady run.
    """

    network: Network
    phases: pd.DataFrame
    layers: pd.DataFrame
    kernels: pd.DataFrame
    timeline: pd.DataFrame
    run_ms: np.ndarray
    devices: Mapping[str, str]
    peaks: Mapping[str, Peaks]
    random_input: bool

    @property
    def ms(self) -> float:
        """The time of one run in the steady state."""
        return float(np.median(self.run_ms))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline as a Chrome trace, which ui.perfetto.dev opens."""
        about = {
            "nnkit_trace_version": TRACE_VERSION,
            "network": self.network.name,
            "devices": dict(self.devices),
            "phases": self.phases.to_dict("index"),
            "layers": self.layers.to_dict("records"),
        }
        trace = {"traceEvents": list(_trace_events(self)), "displayTimeUnit": "ms", "otherData": about}
        write_file(path, json.dumps(trace).encode(), Kind.TRACE)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Time by layer, coloured by backend."""
        from nnkit.profiling.plots import plot_layers

        return plot_layers(self, ax)

    def plot_timeline(self, ax: "Axes | None" = None) -> "Figure":
        """One typical run: each backend's work and, with kernel profiling, when each kernel was queued and ran."""
        from nnkit.profiling.plots import plot_timeline

        return plot_timeline(self, ax)

    def plot_roofline(self, ax: "Axes | None" = None) -> "Figure":
        """Each layer's speed against its operations per byte, under the measured peaks of its device."""
        from nnkit.profiling.plots import plot_roofline

        return plot_roofline(self, ax)

    def plot_beside(
        self, other: "Profile", ax: "Axes | None" = None, labels: tuple[str, str] | None = None
    ) -> "Figure":
        """Time by layer for this profile and another. The labels default to their backends."""
        from nnkit.profiling.plots import plot_side_by_side

        if not isinstance(other, Profile):
            raise InputError(f"This needs a Profile, such as model.profile() returns, not {type(other).__name__}")
        return plot_side_by_side(self, other, ax, labels)

    def _story(self) -> Story:
        from nnkit.profiling.summary import profile_story

        return profile_story(self)


def _trace_events(profile: Profile) -> Iterator[dict[str, Any]]:
    """In the Trace Event Format, which Perfetto and Chrome open."""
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
