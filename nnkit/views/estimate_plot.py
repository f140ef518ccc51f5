"""The Ethos-N78 estimate as a plot."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from nnkit.analysis.estimate import Estimate
from nnkit.views import style
from nnkit.views.colours import NEUTRAL, backend_colour

WINOGRAD_COLOUR, PLE_COLOUR = "#B34700", "#5B6B7F"


def plot_cycles(estimate: Estimate, ax: Any = None) -> Any:
    layers = estimate.layers
    ax = style.axes(ax, height=style.HEIGHT + (len(layers) <= style.MOST_NAMED_TICKS))
    positions, winograd = np.arange(len(layers)), layers.algorithm == "winograd"
    for label, shown, cycles, offset, colour in (
        ("MCE", layers.accepted & ~winograd, layers.mce_cycles, -0.2, backend_colour("EthosnRef")),
        ("MCE, Winograd", winograd, layers.mce_cycles, -0.2, WINOGRAD_COLOUR),
        ("PLE", layers.accepted, layers.ple_cycles, 0.2, PLE_COLOUR),
    ):
        if shown.any():
            ax.bar(positions[shown] + offset, cycles[shown], 0.4, color=colour, label=label)
    if spans := [(position - 0.5, 1) for position in positions[~layers.accepted]]:
        look = {"color": NEUTRAL, "alpha": 0.4, "linewidth": 0, "zorder": 0}
        ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), label="Not accepted", **look)
    ax.set(ylabel="Estimated compute cycles", xlim=(-0.6, len(layers) - 0.4), ylim=(0, 1.05 * max([*layers.cycles, 1])))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    style.layer_axis(ax.xaxis, list(layers.layer))
    style.title(ax, f"Ethos-N78 {estimate.variant.name}: about {estimate.cycles:,} cycles, without memory traffic")
    if len(layers):
        style.legend(ax)
    return ax.figure
