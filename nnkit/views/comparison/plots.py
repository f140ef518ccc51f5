"""A whole comparison, drawn."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from nnkit.analysis.comparison.findings import CLOSE, EXACT, FALLBACK, FAULT, MISSING, Findings, LayerFinding
from nnkit.analysis.metrics import OF_RANGE, STEPS, Difference
from nnkit.views import style
from nnkit.views.colours import BACKEND_COLOURS, PLUGIN_COLOURS, backend_colour, ink_on, verdict_colour
from nnkit.views.text import figure

MARKERS = "osD^vP"
AXIS_LABELS = {STEPS: "Largest error, in steps", OF_RANGE: "Largest error, as a share of the range"}


def candidate_colours(names: Sequence[str]) -> list[str]:
    """A backend's own colour where the name is one, and no colour twice while there are enough."""
    colours: list[str] = []
    for name in names:
        choices = (backend_colour(name), *PLUGIN_COLOURS, *BACKEND_COLOURS.values())
        colours.append(next((colour for colour in choices if colour not in colours), choices[0]))
    return colours


def positions_of(findings: Findings) -> tuple[list[str], dict[str, list[int]]]:
    """The layers to lay along an axis, and where each candidate's lie. Another network goes by its counterparts."""
    candidates = findings.candidates.values()
    if len({tuple(finding.layer.name for finding in c.layers) for c in candidates if c.layers}) == 1:
        names = [finding.layer.name for finding in max((c.layers for c in candidates), key=len)]
        return names, {c.name: list(range(len(c.layers))) for c in candidates}
    layers = findings.network.layers
    writer = {tensor.name: index for index, layer in enumerate(layers) for tensor in layer.outputs}
    places = {c.name: [writer.get(finding.counterpart, 0) for finding in c.layers] for c in candidates}
    return [layer.name for layer in layers], places


def plot_errors(findings: Findings, ax: Axes | None = None) -> Any:
    names, places = positions_of(findings)
    ax = style.axes(ax, height=3.4 + (len(names) <= style.MOST_NAMED_TICKS))
    candidates = [c for c in findings.candidates.values() if c.was_tested]
    units = {finding.isolated.unit for c in candidates for finding in c.layers}
    unit = STEPS if units == {STEPS} else OF_RANGE
    handles = []
    for number, (candidate, colour) in enumerate(
        zip(candidates, candidate_colours([c.name for c in candidates]), strict=True)
    ):
        x = np.array(places[candidate.name]) + 0.5 * ((number + 0.5) / len(candidates) - 0.5)
        isolated, cumulative = (
            np.array([_height(getattr(finding, kind), finding, unit) for finding in candidate.layers])
            for kind in ("isolated", "cumulative")
        )
        isolated[[finding.verdict == FALLBACK for finding in candidate.layers]] = math.nan
        marker, known = MARKERS[number % len(MARKERS)], ~np.isnan(cumulative)
        ax.plot(x[known], cumulative[known], color=colour, linewidth=1.3, alpha=0.75)
        ax.plot(x, isolated, marker, color=colour, markersize=4, clip_on=False)
        faults = np.array([finding.verdict == FAULT for finding in candidate.layers], bool)
        _ring(ax, x[faults], isolated[faults])
        handles.append(Line2D([], [], color=colour, marker=marker, markersize=4, label=style.label(candidate.name, 26)))
    handles += [
        Line2D([], [], color="#444444", marker="o", markersize=4, linestyle="", label="isolated: its own"),
        Line2D([], [], color="#444444", linewidth=1.3, label="cumulative: so far"),
    ]
    if findings.has_fault:
        handles.append(Line2D([], [], **_RING, label="fault"))
    scale_for_errors(ax, unit)
    ax.set_xlim(-0.6, len(names) - 0.4)
    style.layer_axis(ax.xaxis, names)
    style.title(ax, f"Error against {style.label(findings.reference)}")
    style.legend(ax, handles=handles)
    return ax.figure


_RING: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "mec": verdict_colour(FAULT), "mew": 1.6, "ls": ""}


def _ring(ax: Axes, x: np.ndarray, errors: np.ndarray) -> None:
    """An infinite error has no height, so it sits on the top edge."""
    ax.plot(x, errors, clip_on=False, **_RING)
    endless = x[np.isinf(errors)]
    ax.plot(endless, np.ones(len(endless)), transform=ax.get_xaxis_transform(), clip_on=False, **_RING)
    for position in endless:
        ax.text(position, 1, "∞", transform=ax.get_xaxis_transform(), ha="center", va="center", fontsize=8)


def _height(difference: Difference, finding: LayerFinding, unit: str) -> float:
    """Where floats and integers share a plot, steps become a share of their type's range."""
    if difference.unit == unit:
        return difference.error
    return difference.error / (256 ** finding.layer.outputs[0].dtype.itemsize - 1)


def scale_for_errors(ax: Axes, unit: str) -> None:
    """Logarithmic, but with room for zero."""
    largest = max(ax.dataLim.y1, 0) if math.isfinite(ax.dataLim.y1) else 0
    if unit == STEPS:
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
        ticks = [0, *(digit * 10**power for power in range(10) for digit in ((1, 2, 5) if largest < 500 else (1,)))]
        ax.set_yticks([tick for tick in ticks if tick <= max(largest, 1) * 1.5])
        ax.set_ylim(-0.1, max(largest, 1) * 1.5)
    else:
        top = math.ceil(math.log10(largest or 1e-4))
        floor = 10.0 ** (top - 4 if top < -3 or top > 0 else min(top - 3, -3))
        ax.set_yscale("symlog", linthresh=floor, linscale=0.7)
        ax.set_ylim(-floor / 6, 10.0**top)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    ax.set_ylabel(AXIS_LABELS[unit], fontsize=9)


def plot_heatmap(findings: Findings, ax: Axes | None = None) -> Any:
    names, places = positions_of(findings)
    candidates = list(findings.candidates.values())
    is_named = len(names) <= style.MOST_NAMED_TICKS
    ax = style.axes(ax, height=max(1.1 + 0.36 * len(candidates), 1.7) + is_named, grid="")
    cells: dict[tuple[int, int], LayerFinding] = {}
    for row, candidate in enumerate(candidates):
        worst_last = sorted(zip(places[candidate.name], candidate.layers, strict=True), key=lambda p: p[1].severity)
        cells |= {(row, column): finding for column, finding in worst_last}
    image = np.ones((len(candidates), max(len(names), 1), 3))
    for (row, column), finding in cells.items():
        image[row, column] = to_rgb(colour := _cell_colour(finding.verdict))
        if is_named and finding.differs:
            text = _cell_text(finding.isolated, roomy=len(names) <= 20)
            ax.text(column, row, text, ha="center", va="center", fontsize=7, color=ink_on(colour))
    edges = np.arange(image.shape[1] + 1) - 0.5, np.arange(len(candidates) + 1) - 0.5
    ax.pcolormesh(*edges, image, edgecolors="white", linewidth=0.8 if len(names) < 150 else 0)
    ax.set_ylim(len(candidates) - 0.5, -0.5)
    ax.set_yticks(range(len(candidates)), [style.label(candidate.name, 26) for candidate in candidates])
    ax.spines[:].set_visible(False)
    style.layer_axis(ax.xaxis, names)
    style.title(ax, "Verdicts, with each layer's own error" if is_named else "Verdicts")
    present = {finding.verdict for finding in cells.values()}
    verdicts = (verdict for verdict in (EXACT, CLOSE, FAULT, FALLBACK, MISSING) if verdict in present)
    style.legend(ax, handles=[Patch(color=_cell_colour(verdict), label=verdict) for verdict in verdicts])
    return ax.figure


def _cell_colour(verdict: str) -> str:
    return "#E8E8E8" if verdict == MISSING else verdict_colour(verdict)


def _cell_text(difference: Difference, roomy: bool) -> str:
    if difference.error == math.inf:
        return "∞"
    if difference.unit == STEPS:
        return f"{difference.error:.0f}" if roomy or difference.error < 1000 else ""
    return f"{difference.error:.0e}".replace("e-0", "e-") if roomy else ""
