"""A repair's steps, drawn."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from nnkit.display import style
from nnkit.display.axes import figure_of
from nnkit.display.colours import NEUTRAL, PLUGIN_COLOURS, verdict_colour
from nnkit.display.text import count


def plot_steps(
    rows: Sequence[Mapping[str, Any]], name: str, metric: str, target: float | None, samples: int, ax: Axes | None
) -> Figure:
    """The first row is the candidate as it was given."""
    ax = style.axes(ax, grid="both")
    by_pins = rows[0]["size"] == rows[-1]["size"] and rows[0]["elsewhere"] != rows[-1]["elsewhere"]
    by_time = (
        not by_pins and 0 < abs(rows[-1]["size"] / (rows[0]["size"] or 1) - 1) < 0.05 and rows[0]["time_ratio"] > 0
    )
    costs = [row["elsewhere" if by_pins else "time_ratio" if by_time else "size"] for row in rows]
    scores = [row["score"] if math.isfinite(row["score"]) else math.nan for row in rows]
    ax.plot(costs, scores, color=NEUTRAL, linewidth=1.3)
    for number, (row, cost, score) in enumerate(zip(rows, costs, scores, strict=True)):
        colour = PLUGIN_COLOURS[(number - 1) % len(PLUGIN_COLOURS)] if number else "#444444"
        label = f"{number}: {row['change']}" if number else row["change"]
        ax.plot(cost, score, "osD^vP"[number % 6], color=colour, markersize=7, label=textwrap.fill(label, 32))
    if target is not None:
        ax.axhline(target, color=verdict_colour("exact"), linestyle="--", linewidth=1.2, label="target")
    margin = max(0.08 * (max(costs) - min(costs)), 0.3 if by_pins else 0.02 * max(costs), 0.3 * (not by_time))
    ax.set_xlim(min(costs) - margin, max(costs) + margin)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if by_time:
        ax.xaxis.set(major_locator=MaxNLocator(6), major_formatter=PercentFormatter(1))
    elif not by_pins:
        ax.xaxis.set_major_formatter(EngFormatter("B"))
    if metric in ("agreement", "accuracy"):
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    cost = "Time, as a share of the reference's" if by_time else "Size of the constants"
    ax.set_xlabel("Layers on another backend" if by_pins else cost, fontsize=9)
    ax.set_ylabel(style.label(metric), fontsize=9)
    style.title(ax, f"{style.label(name)}, on {count(samples, 'held-out sample')}")
    style.legend(ax)
    return figure_of(ax)
