"""Isolated and cumulative error along the network, drawn."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from nnkit.comparison.findings import FALLBACK, JUDGED, Findings
from nnkit.display import style
from nnkit.display.axes import figure_of
from nnkit.display.colours import backend_colour, verdict_colour
from nnkit.display.text import figure, percent
from nnkit.judging.measures import OF_RANGE, STEPS
from nnkit.judging.standard import FAULT

LONGEST_TICK = 22
LINES = ("-", "--", ":")
MARKERS = "osD^vP"
HALO_AREA = 520  # in square points, for the layer with the most impact
UNIT_NAMES = {STEPS: "steps", OF_RANGE: "share of the range"}


class Series(NamedTuple):
    """One candidate's errors, with an item for each layer."""

    name: str
    backend: str
    positions: Sequence[int]
    isolated: Sequence[float]
    cumulative: Sequence[float]
    units: Sequence[str]
    verdicts: Sequence[str]
    impacts: Sequence[float] = ()


def _looks(series: Sequence[Series]) -> Iterator[dict[str, Any]]:
    """A candidate has its backend's colour. Further ones on the same backend are darker, with broken lines."""
    seen: Counter[str] = Counter()
    for number, one in enumerate(series):
        repeat = seen[colour := backend_colour(one.backend)]
        seen[colour] += 1
        shade = tuple(channel * 0.68 ** (repeat % len(LINES)) for channel in to_rgb(colour))
        yield {"color": shade, "linestyle": LINES[repeat % len(LINES)], "marker": MARKERS[number % len(MARKERS)]}


def tick_names(layers: Sequence[tuple[str, str]]) -> list[str]:
    """From names and operators. A converter's long names say nothing once cut short, so operators stand in."""
    if all(len(name) <= LONGEST_TICK for name, _ in layers):
        return [name for name, _ in layers]
    return [op.replace("Convolution", "Conv") for _, op in layers]


def positions_of(findings: Findings) -> tuple[list[str], dict[str, list[int]]]:
    """The layers to lay along an axis, and where each candidate's lie. Another network goes by its counterparts."""
    candidates = findings.candidates.values()
    if len({tuple(finding.layer.name for finding in c.layers) for c in candidates if c.layers}) == 1:
        names = tick_names(
            [(f.source or f.layer.name, f.layer.op) for f in max((c.layers for c in candidates), key=len)]
        )
        return names, {c.name: list(range(len(c.layers))) for c in candidates}
    layers = findings.network.layers
    writer = {tensor.name: index for index, layer in enumerate(layers) for tensor in layer.outputs}
    places = {c.name: [writer.get(finding.counterpart, 0) for finding in c.layers] for c in candidates}
    return tick_names([(layer.name, layer.op) for layer in layers]), places


def plot_errors(findings: Findings, ax: Axes | None = None) -> Figure:
    names, places = positions_of(findings)
    series = []
    for name, candidate in findings.candidates.items():
        if (layers := candidate.layers) and candidate.having(*JUDGED):
            rows = ((f.isolated.error, f.cumulative.error, f.isolated.unit, f.verdict, f.impact) for f in layers)
            series.append(Series(name, candidate.having(*JUDGED)[0].backend, places[name], *zip(*rows, strict=True)))
    title = f"Error against {findings.reference}"
    return plot_series(series, names, title, ("isolated: its own", "cumulative: so far"), ax)


def plot_series(
    series: Sequence[Series], names: Sequence[str], title: str, meanings: tuple[str, str], ax: Axes | None
) -> Figure:
    """Markers for isolated errors, halos for their impact, and lines for cumulative errors."""
    ax = style.axes(ax, height=3.4 + (len(names) <= style.MOST_NAMED_TICKS))
    handles = []
    most = max((impact for one in series for impact in one.impacts if 0 < impact < math.inf), default=0)
    for number, (one, look) in enumerate(zip(series, _looks(series), strict=True)):
        x = np.array(one.positions) + 0.5 * ((number + 0.5) / len(series) - 0.5)
        verdicts, cumulative = np.array(one.verdicts), np.array(one.cumulative)
        isolated, known = np.where(verdicts == FALLBACK, math.nan, one.isolated), ~np.isnan(cumulative)
        ax.plot(x[known], cumulative[known], look["linestyle"], color=look["color"], linewidth=1.3, alpha=0.75)
        ax.plot(x, isolated, look["marker"], color=look["color"], markersize=4)
        if most and len(one.impacts):
            areas = HALO_AREA * np.nan_to_num(np.array(one.impacts) / most).clip(max=1)
            ax.scatter(x, isolated, areas, color=look["color"], **_HALO)
        _ring(ax, x[verdicts == FAULT], isolated[verdicts == FAULT])
        handles.append(Line2D([], [], markersize=4, label=style.label(one.name), **look))
    handles += [
        Line2D([], [], color="#444444", marker="o", markersize=4, linestyle="", label=meanings[0]),
        Line2D([], [], color="#444444", linewidth=1.3, label=meanings[1]),
    ]
    if most:
        label = f"impact on the outputs, up to {percent(most)}"
        handles.append(Line2D([], [], color="#444444", marker="o", markersize=12, linestyle="", label=label, **_HALO))
    if any(FAULT in one.verdicts for one in series):
        handles.append(Line2D([], [], **_RING, label="fault"))
    _scale_for_errors(ax, series)
    ax.set_xlim(-0.6, len(names) - 0.4)
    style.layer_axis(ax.xaxis, names)
    style.title(ax, style.plain(title))
    style.legend(ax, handles=handles)
    return figure_of(ax)


_HALO: dict[str, Any] = {"alpha": 0.22, "linewidth": 0}
_RING: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "mec": verdict_colour(FAULT), "mew": 1.6, "ls": ""}


def _ring(ax: Axes, x: np.ndarray, errors: np.ndarray) -> None:
    """An infinite error has no height, so it sits at the top."""
    ax.plot(x, errors, **_RING)
    for position in x[np.isinf(errors)]:
        ax.plot(position, 0.96, transform=ax.get_xaxis_transform(), **_RING)
        ax.text(position, 0.96, "∞", transform=ax.get_xaxis_transform(), ha="center", va="center", fontsize=8)


def _scale_for_errors(ax: Axes, series: Sequence[Series]) -> None:
    """Logarithmic, but with room for zero. Steps and shares can have one axis, since a share is seldom above 1."""
    units = {unit for one in series for unit in one.units} or {STEPS}
    errors = [error for one in series for error in (*one.isolated, *one.cumulative) if 0 < error < math.inf]
    largest = max(errors, default=1 if units == {STEPS} else 1e-4)
    if units == {STEPS}:
        floor, top = 1.0, max(largest, 1) * 1.5
        ax.set_yscale("symlog", linthresh=floor, linscale=0.4)
        ticks = [0, *(digit * 10**power for power in range(10) for digit in ((1, 2, 5) if largest < 500 else (1,)))]
        ax.set_yticks([tick for tick in ticks if tick <= top])
    else:
        top = 10.0 ** math.ceil(math.log10(largest * 1.1))
        floor = max(10.0 ** math.floor(math.log10(min(errors, default=largest))), top * 1e-8)
        ax.set_yscale("symlog", linthresh=floor, linscale=0.5)
    ax.set_ylim(-floor / 6, top)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    ax.set_ylabel(f"Largest error ({' or '.join(UNIT_NAMES[unit] for unit in sorted(units))})", fontsize=9)
