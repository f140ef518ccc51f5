"""The estimates as plots."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from nnkit.display import style
from nnkit.display.axes import figure_of, layer_axes
from nnkit.display.colours import NEUTRAL, backend_colour
from nnkit.targets.ethos_n78.result import Estimate
from nnkit.targets.ethos_u.result import VelaEstimate

NPU_COLOUR, WINOGRAD_COLOUR = backend_colour("EthosnRef"), "#B34700"
PLE_COLOUR = WAITING_COLOUR = "#5B6B7F"


def plot_ethos_n78(estimate: Estimate, ax: Axes | None = None) -> Figure:
    layers = estimate.layers
    ax = layer_axes(ax, list(layers.layer))
    positions, winograd = np.arange(len(layers)), layers.algorithm == "winograd"
    for label, shown, cycles, offset, colour in (
        ("MCE", layers.accepted & ~winograd, layers.mce_cycles, -0.2, NPU_COLOUR),
        ("MCE, Winograd", winograd, layers.mce_cycles, -0.2, WINOGRAD_COLOUR),
        ("PLE", layers.accepted, layers.ple_cycles, 0.2, PLE_COLOUR),
    ):
        if shown.any():
            ax.bar(positions[shown] + offset, cycles[shown], 0.4, color=colour, label=label)
    title = f"Ethos-N78 {estimate.variant.name}: about {estimate.cycles:,} cycles, without memory traffic"
    return _finished(ax, layers, "Estimated compute cycles", title)


def plot_ethos_u(estimate: VelaEstimate, ax: Axes | None = None) -> Figure:
    layers = estimate.layers
    ax, positions = layer_axes(ax, list(layers.layer)), np.arange(len(layers))
    computing = np.minimum(layers.compute_cycles, layers.cycles)
    if layers.cycles.any():
        ax.bar(positions, computing, 0.8, color=NPU_COLOUR, label="Computing")
        ax.bar(positions, layers.cycles - computing, 0.8, computing, color=WAITING_COLOUR, label="Waiting for memory")
    return _finished(ax, layers, "Estimated cycles", f"{estimate.variant.title()}: about {estimate.cycles:,} cycles")


def _finished(ax: Axes, layers: pd.DataFrame, label: str, title: str) -> Figure:
    """Shades the layers that the NPU does not accept, and labels the plot."""
    if spans := [(position - 0.5, 1) for position in np.flatnonzero(~layers.accepted).tolist()]:
        band = ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), label="Not accepted")
        band.set(color=NEUTRAL, alpha=0.4, linewidth=0, zorder=0)
    ax.set(ylabel=label, ylim=(0, 1.05 * max([*layers.cycles, 1])))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    style.title(ax, title)
    if len(layers):
        style.legend(ax)
    return figure_of(ax)
