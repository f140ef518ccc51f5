"""Each layer's verdict for each candidate, as a grid of colours."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nnkit.comparison.findings import FALLBACK, MISSING, Findings, LayerFinding
from nnkit.comparison.plots.errors import UNIT_NAMES, positions_of
from nnkit.display import style
from nnkit.display.axes import figure_of
from nnkit.display.colours import ink_on, verdict_colour
from nnkit.judging.measures import STEPS, Difference
from nnkit.judging.standard import CLOSE, EXACT, FAULT


def plot_heatmap(findings: Findings, ax: Axes | None = None) -> Figure:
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
    ax.set_yticks(range(len(candidates)), [style.label(candidate.name) for candidate in candidates])
    ax.spines[:].set_visible(False)
    style.layer_axis(ax.xaxis, names)
    units = " or ".join(UNIT_NAMES[unit] for unit in sorted({finding.isolated.unit for finding in cells.values()}))
    style.title(ax, f"Verdicts, with each layer's own error ({units})" if is_named else "Verdicts")
    present = {finding.verdict for finding in cells.values()}
    verdicts = (verdict for verdict in (EXACT, CLOSE, FAULT, FALLBACK, MISSING) if verdict in present)
    style.legend(ax, handles=[Patch(color=_cell_colour(verdict), label=verdict) for verdict in verdicts])
    return figure_of(ax)


def _cell_colour(verdict: str) -> str:
    return "#E8E8E8" if verdict == MISSING else verdict_colour(verdict)


def _cell_text(difference: Difference, roomy: bool) -> str:
    if difference.error == math.inf:
        return "∞"
    if difference.unit == STEPS:
        return f"{difference.error:.0f}" if roomy or difference.error < 1000 else ""
    return f"{difference.error:.0e}".replace("e-0", "e-") if roomy else ""
