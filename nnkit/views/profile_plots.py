"""A profile's time by layer and its timeline, as plots."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from nnkit.analysis.profile import Profile
from nnkit.views import style, text
from nnkit.views.colours import NEUTRAL, backend_colour


def plot_layers(profile: Profile, ax: Axes | None = None) -> Any:
    layers = profile.layers
    ax = _layer_axes(ax, list(layers.layer))
    bars = {"yerr": layers.spread_ms / 2, "error_kw": {"elinewidth": 0.7, "ecolor": "#444444"}}
    ax.bar(range(len(layers)), layers.ms, color=list(map(backend_colour, layers.backend)), **bars)  # type: ignore[arg-type]
    ax.set_ylim(bottom=0)
    style.title(ax, f"Time by layer: {style.label(profile.network.name)}, {text.duration(profile.ms / 1e3)} a run")
    style.backend_legend(ax, layers.backend)
    return ax.figure


def plot_side_by_side(
    first: Profile, second: Profile, ax: Axes | None = None, labels: tuple[str, str] | None = None
) -> Any:
    """Layers are matched by name. One that a profile lacks has no bar on that side."""
    names = pd.Index(dict.fromkeys([*first.layers.layer, *second.layers.layer]))
    ax, handles = _layer_axes(ax, list(names)), []
    backends = [" + ".join(profile.devices) for profile in (first, second)]
    labels = labels or (("this", "other") if backends[0] == backends[1] else (backends[0], backends[1]))
    for profile, name, offset, alpha in zip((first, second), labels, (-0.2, 0.2), (1, 0.45), strict=True):
        colours = list(map(backend_colour, profile.layers.backend))
        positions = names.get_indexer(pd.Index(profile.layers.layer)) + offset
        ax.bar(positions, profile.layers.ms, 0.4, color=colours, alpha=alpha)
        caption = f"{style.label(name)}: {text.duration(profile.ms / 1e3)}"
        handles.append(Patch(facecolor=max(colours, key=colours.count, default=NEUTRAL), alpha=alpha, label=caption))
    if max(first.ms, second.ms) > 10 * min(first.ms, second.ms):
        ax.set_yscale("log")
    style.title(ax, "Time by layer, side by side")
    style.legend(ax, handles=handles)
    return ax.figure


def _layer_axes(ax: Axes | None, names: list[str]) -> Axes:
    ax = style.axes(ax, height=style.HEIGHT + (len(names) <= style.MOST_NAMED_TICKS))
    ax.set(ylabel="Median time (ms)", xlim=(-0.8, len(names) - 0.2))
    style.layer_axis(ax.xaxis, names)
    return ax


def plot_timeline(profile: Profile, ax: Axes | None = None) -> Any:
    """A row for each span. A subgraph whose kernels are known gives way to them."""
    spans = profile.timeline
    replaced = spans.kind.isin(["layer", "subgraph"]) & spans.backend.isin(profile.kernels.backend)
    spans = spans[(spans.kind != "run") & ~replaced]
    is_named = len(spans) <= style.MOST_NAMED_TICKS
    ax = style.axes(ax, height=max(2.4, 1 + 0.2 * len(spans)) if is_named else 4.6, grid="x")
    rows, is_kernel, is_transfer = np.arange(len(spans)), spans.kind == "kernel", spans.kind == "transfer"
    handles: list[Any] = [Patch(color=backend_colour(name), label=style.label(name)) for name in spans.backend.unique()]
    if is_kernel.any():
        waits = rows[is_kernel], profile.kernels.queued_ms, profile.kernels.start_ms
        handles.append(ax.hlines(*waits, color=NEUTRAL, linewidth=0.6, alpha=0.6, label="queued"))
    colours = np.where(is_transfer, "#333333", spans.backend.map(backend_colour))
    ax.barh(rows, spans.end_ms - spans.start_ms, 0.7, spans.start_ms, color=colours, edgecolor=colours, linewidth=0.6)
    if is_transfer.any():
        handles.append(Patch(color="#333333", label="transfer"))
    if is_named:
        ax.set_yticks(rows, [style.label(name, 36) for name in spans.name], fontsize=8)
    else:
        ax.set_ylabel("Kernel or layer, in order")
    ax.set(xlabel="Time since the run began (ms)", xlim=(0, profile.timeline.end_ms.max()), ylim=(len(spans), -1))
    style.title(ax, f"One typical run of {style.label(profile.network.name)}")
    style.legend(ax, handles=handles)
    return ax.figure
