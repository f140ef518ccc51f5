"""One layer's differences: how large, where in the image, and in which channels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nnkit.comparison.findings import LayerFinding
from nnkit.display import style
from nnkit.display.axes import figure_of
from nnkit.display.colours import backend_colour, verdict_colour
from nnkit.judging.measures import STEPS
from nnkit.judging.standard import FAULT

MOST_BINS = 61


def plot_layer(candidate: str, finding: LayerFinding, ax: Sequence[Axes] | Axes | None = None) -> Figure:
    if ax is None:
        figure = style.new_figure(height=3.1)
        title = f"{style.label(finding.layer.name, 48)} on {style.label(candidate)}: {finding.verdict}"
        figure.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
        ax = figure.subplots(1, 3 if finding.evidence.is_comparable else 1, gridspec_kw={"wspace": 0.08})
    panels = np.ravel(np.asarray(ax, object))
    if not finding.evidence.is_comparable or not finding.evidence.actual[finding.evidence.tensor].size:
        for panel in panels:
            panel.set_axis_off()
        panels[0].text(0.5, 0.5, "There are no values to compare.", ha="center", transform=panels[0].transAxes)
        return figure_of(panels[0])

    differences, unit = _differences(finding), "steps" if finding.isolated.unit == STEPS else "real value"
    colour = verdict_colour(FAULT) if finding.verdict == FAULT else backend_colour(finding.backend)
    for panel, draw in zip(panels, (_histogram, _by_position, _by_channel), strict=False):
        draw(style.axes(panel, grid=""), differences, unit, colour)
        panel.xaxis.label.set_size(9)
        panel.yaxis.label.set_size(9)
    return figure_of(panels[0])


def _differences(finding: LayerFinding) -> np.ndarray:
    """A NaN or an infinity on one side counts as the largest difference, so that its place shows."""
    actual, expected = (
        np.atleast_1d(side[finding.evidence.tensor]).real
        for side in (finding.evidence.actual, finding.evidence.expected)
    )
    with np.errstate(invalid="ignore"):
        differences = actual.astype(np.float64) - expected
    differences[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    finite = np.isfinite(differences)
    return np.where(finite, differences, np.abs(differences[finite]).max(initial=0) or 1)


def _histogram(ax: Axes, differences: np.ndarray, unit: str, colour: str) -> None:
    reach = np.abs(differences).max() or 1
    if unit == "steps":
        width = np.ceil((2 * reach + 1) / MOST_BINS) // 2 * 2 + 1
        half = np.ceil(reach / width) + 1
        edges = (np.arange(-half, half + 2) - 0.5) * width
    else:
        edges = np.linspace(-reach, reach, MOST_BINS + 1)
    counts, _ = np.histogram(differences, edges)
    ax.bar(
        (edges[:-1] + edges[1:]) / 2, counts, np.diff(edges) * (0.9 if len(counts) < 20 else 1), color=colour, log=True
    )
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=unit == "steps"))
    ax.set(xlabel=f"Candidate minus reference ({unit})", ylabel="Values", ylim=(0.5, None))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.tick_params(axis="y", which="minor", labelleft=False)
    ax.set_title("By size", fontsize=10)


def _by_position(ax: Axes, differences: np.ndarray, unit: str, _: str) -> None:
    sizes = np.abs(differences)
    if is_image := sizes.ndim == 4 and sizes.shape[1:3] != (1, 1):
        sizes = sizes.max(axis=(0, 3))
    else:
        sizes = sizes.reshape(-1, sizes.shape[-1])
    image = ax.imshow(sizes, cmap="Oranges", vmin=0, vmax=sizes.max() or 1, aspect="auto", interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, ticks=MaxNLocator(5, integer=unit == "steps"))
    bar.ax.tick_params(labelsize=8)
    ax.spines[:].set_visible(True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set(xlabel="Column" if is_image else "Index on the last axis", ylabel="Row")
    ax.set_title("Largest, by position", fontsize=10)


def _by_channel(ax: Axes, differences: np.ndarray, unit: str, colour: str) -> None:
    means = np.abs(differences).reshape(-1, differences.shape[-1]).mean(axis=0)
    ax.stairs(means, np.arange(len(means) + 1) - 0.5, fill=True, color=colour, edgecolor=colour, linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set(xlabel="Channel", ylabel=f"Mean size ({unit})", ylim=(0, None))
    ax.set_title("By channel", fontsize=10)
