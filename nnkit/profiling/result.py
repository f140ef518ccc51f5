"""Where a model's time goes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nnkit.display.results import Result
from nnkit.display.story import Story
from nnkit.errors import InputError
from nnkit.extras import Peaks
from nnkit.graph import Network
from nnkit.profiling.chrome_trace import save_chrome_trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
        save_chrome_trace(self, path)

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
        from nnkit.profiling.roofline import plot_roofline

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
