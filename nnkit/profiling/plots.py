"""Plots of a profile, and of a captured program's latency."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nnkit.display import html, style, text
from nnkit.display.axes import figure_of, layer_axes, time_axis
from nnkit.display.colours import NEUTRAL, backend_colour
from nnkit.extras import Peaks
from nnkit.profiling.capture import Capture
from nnkit.profiling.result import Profile

INK = "#333333"
SIDES = (("left", -0.2, 1), ("right", 0.2, 0.45))  # with each bar's offset and opacity

MARKERS = "osD^v"
OTHER = "other"

SLICES = 120  # of the time, each drawn as one point
MOST_MODELS = 8
SIGNS_OF_THROTTLING = {"celsius": "Temperature (°C)", "cpu_mhz": "Clock rate (MHz)"}


def plot_layers(profile: Profile, ax: Axes | None = None) -> Figure:
    layers = profile.layers
    ax = layer_axes(ax, list(layers.layer))
    time_axis(ax.yaxis, "Median time", layers.ms.max())
    bars = {"yerr": layers.spread_ms / 2, "error_kw": {"elinewidth": 0.7, "ecolor": "#444444"}}
    ax.bar(range(len(layers)), layers.ms, color=list(map(backend_colour, layers.backend)), **bars)  # type: ignore[arg-type]
    ax.set_ylim(0, 1.25 * max(layers.ms, default=0) or None)  # so that one noisy error bar does not flatten the bars
    style.title(ax, f"Time by layer: {style.label(profile.network.name)}, {text.duration(profile.ms / 1e3)} a run")
    style.backend_legend(ax, layers.backend)
    return figure_of(ax)


def plot_side_by_side(
    first: Profile, second: Profile, ax: Axes | None = None, labels: tuple[str, str] | None = None
) -> Figure:
    """Layers are matched by name. One that a profile lacks has no bar on that side."""
    names = pd.Index(dict.fromkeys([*first.layers.layer, *second.layers.layer]))
    ax, handles = layer_axes(ax, list(names)), []
    backends = [" + ".join(profile.devices) for profile in (first, second)]
    labels = labels or (("this", "other") if backends[0] == backends[1] else (backends[0], backends[1]))
    for profile, name, (side, offset, alpha) in zip((first, second), labels, SIDES, strict=True):
        colours = list(map(backend_colour, profile.layers.backend))
        positions = names.get_indexer(pd.Index(profile.layers.layer)) + offset
        ax.bar(positions, profile.layers.ms, 0.4, color=colours, alpha=alpha)
        caption = f"{style.label(name, 40)} ({side}): {text.duration(profile.ms / 1e3)}"
        handles.append(Patch(facecolor=INK, alpha=alpha, label=caption))
    if max(first.ms, second.ms) > 10 * min(first.ms, second.ms):
        ax.set_yscale("log")
    time_axis(ax.yaxis, "Median time", max(first.layers.ms.max(), second.layers.ms.max()))
    style.title(ax, "Time by layer, side by side")
    style.legend(ax, handles=[*handles, *_backend_patches([*first.devices, *second.devices])])
    return figure_of(ax)


def _backend_patches(backends: Iterable[str]) -> list[Artist]:
    return [Patch(color=backend_colour(name), label=style.label(name)) for name in dict.fromkeys(backends)]


def plot_timeline(profile: Profile, ax: Axes | None = None) -> Figure:
    """A row for each span. A subgraph whose kernels are known gives way to them."""
    spans = profile.timeline
    replaced = spans.kind.isin(["layer", "subgraph"]) & spans.backend.isin(profile.kernels.backend)
    spans = spans[(spans.kind != "run") & ~replaced]
    is_named = len(spans) <= style.MOST_NAMED_TICKS
    ax = style.axes(ax, height=max(2.4, 1 + 0.2 * len(spans)) if is_named else 4.6, grid="x")
    rows, is_kernel, is_transfer = np.arange(len(spans)), spans.kind == "kernel", spans.kind == "transfer"
    handles = _backend_patches(spans.backend)
    if is_kernel.any():
        waits = rows[is_kernel], profile.kernels.queued_ms, profile.kernels.start_ms
        handles.append(ax.hlines(*waits, color=NEUTRAL, linewidth=0.6, alpha=0.6, label="queued"))
    colours = np.where(is_transfer, INK, spans.backend.map(backend_colour))
    ax.barh(rows, spans.end_ms - spans.start_ms, 0.7, spans.start_ms, color=colours, edgecolor=colours, linewidth=0.6)
    if is_transfer.any():
        handles.append(Patch(color=INK, label="transfer"))
    numbers = _layer_numbers(profile, spans)
    if is_named:
        ticks = [f"{number} {style.label(name, 28)}" for number, name in zip(numbers, spans.name, strict=True)]
        ax.set_yticks(rows, ticks, fontsize=8)
    else:
        ax.yaxis.set_major_formatter(lambda row, _: numbers[round(row)] if 0 <= round(row) < len(numbers) else "")
        ax.set_ylabel("Layer, in execution order")
    time_axis(ax.xaxis, "Time since the run began", profile.timeline.end_ms.max())
    ax.set(xlim=(0, profile.timeline.end_ms.max()), ylim=(len(spans), -1))
    style.title(ax, f"One typical run of {style.label(profile.network.name)}")
    style.legend(ax, handles=handles)
    return figure_of(ax)


def _layer_numbers(profile: Profile, spans: pd.DataFrame) -> list[str]:
    """Of each span's first layer. A transfer or a whole subgraph has none."""
    numbers, launches = html.positions(profile.layers.layer), iter(profile.kernels.layers)
    layers = (
        next(iter(next(launches)), "") if kind == "kernel" else name if kind == "layer" else ""
        for kind, name in zip(spans.kind, spans.name, strict=True)
    )
    return [str(numbers.get(layer, "")) for layer in layers]


def plot_roofline(profile: Profile, ax: Axes | None = None) -> Figure:
    ax, points = style.axes(ax, height=4.2, grid="both"), _points(profile.layers)
    ax.set(xscale="log", yscale="log", xlabel="Operations per byte", ylabel="Billion operations per second")
    main_ops = points.groupby("op").ms.sum().nlargest(len(MARKERS) - 1).index
    markers = dict(zip([*main_ops, OTHER], MARKERS, strict=False))
    for (backend, op), rows in points.groupby([points.backend, points.op.where(points.op.isin(main_ops), OTHER)]):
        looks = {"color": backend_colour(str(backend)), "alpha": 0.7, "edgecolors": "white", "linewidths": 0.5}
        area = 20 + 160 * rows.ms / points.ms.max()
        ax.scatter(rows.intensity, rows.speed, area, marker=markers[op], **looks)  # type: ignore[arg-type]
    span = np.geomspace(min([0.2, *points.intensity / 2]), max([200, *points.intensity * 2]), 200)
    for backend, peaks in profile.peaks.items():
        _draw_roofs(ax, backend, peaks, span)
    for op, marker in markers.items():
        if op != OTHER or not points.op.isin(main_ops).all():
            ax.plot([], [], marker, color=NEUTRAL, label=op)
    ax.set_xlim(span[0], span[-1])
    style.title(ax, f"Roofline of {style.label(profile.network.name)}")
    if profile.peaks:
        style.legend(ax, title="A marker's area shows its time", title_fontsize=9, alignment="left")
    return figure_of(ax)


def _points(layers: pd.DataFrame) -> pd.DataFrame:
    """A row for each layer that does arithmetic. Fused layers, whose times are only shares, make one row."""
    kernel = [min((name, *others)) for name, others in zip(layers.layer, layers.fused_with, strict=True)]
    groups = layers.assign(kernel=kernel).sort_values("operations", ascending=False).groupby("kernel")
    points = groups.agg({"op": "first", "backend": "first", "ms": "sum", "operations": "sum", "bytes": "sum"})
    points = points[(points.ms > 0) & (points.operations > 0) & (points.bytes > 0)]
    return points.assign(intensity=points.operations / points.bytes, speed=points.operations / points.ms / 1e6)


def _draw_roofs(ax: Axes, backend: str, peaks: Peaks, span: np.ndarray) -> None:
    bandwidth, owner = peaks.bytes_per_second / 1e9, style.label(f"{backend}{' (host)' if peaks.is_host else ''}")
    for (dtype, rate), line in zip(peaks.operations_per_second.items(), itertools.cycle(["-", "--"])):
        caption = f"{owner} {dtype}:\n{text.figure(rate / 1e9)} Gop/s, {text.figure(bandwidth)} GB/s"
        ax.plot(span, np.minimum(rate / 1e9, span * bandwidth), line, color=backend_colour(backend), label=caption)


def plot_latency(capture: Capture, ax: Axes | None = None) -> Figure:
    ax, runs = style.axes(ax), capture.runs
    busiest = runs[runs.model.isin(runs.model.value_counts().index[:MOST_MODELS])]
    handles: list[Artist] = []
    for (model, network), own in busiest.groupby(["model", "network"]):
        slices = own.groupby(np.digitize(own.seconds, np.linspace(0, runs.seconds.max(), SLICES)))
        when, label = slices.seconds.median(), f"{model}. {style.label(str(network))}"
        handles += ax.plot(when, slices.ms.median(), ".-", markersize=3, linewidth=1.2, label=label)
        low, high = slices.ms.quantile(0.05), slices.ms.quantile(0.95)
        ax.fill_between(when, low, high, color=ax.lines[-1].get_color(), alpha=0.2, linewidth=0)
    medians = busiest.groupby("model").ms.median()
    if medians.max() > 10 * medians.min():
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    time_axis(ax.yaxis, "Median, and 5% to 95%", max(medians, default=1))
    ax.set_xlabel("Time since the runtime was made (s)")
    style.title(ax, "Latency over time" if len(runs) else "Latency over time: nothing ran")
    handles += _sign_of_throttling(capture.counters, ax)
    if handles:
        style.legend(ax, handles=handles, bbox_to_anchor=(1.1, 1))
    return figure_of(ax)


def _sign_of_throttling(counters: pd.DataFrame, ax: Axes) -> list[Artist]:
    for name, label in SIGNS_OF_THROTTLING.items():
        if name in counters and counters[name].nunique() > 1:
            right = ax.twinx()
            right.spines["top"].set_visible(False)
            right.tick_params(labelsize=9)
            right.set_ylabel(label)
            return [*right.plot(counters.seconds, counters[name], ":", color="#555555", linewidth=1.2, label=label)]
    return []
