"""Each layer's speed under its device's measured peaks."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnkit.display import style, text
from nnkit.display.axes import figure_of
from nnkit.display.colours import NEUTRAL, backend_colour
from nnkit.extras import Peaks
from nnkit.profiling.result import Profile

MARKERS = "osD^v"
OTHER = "other"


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
