"""Each tuned kernel's time before and after, with its trials."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnkit.display import html, style
from nnkit.display.axes import figure_of, layer_axes, time_axis
from nnkit.display.colours import NEUTRAL, backend_colour
from nnkit.tuning.result import Tuning, headline, why_untuned


def plot_tuning(tuning: Tuning, ax: Axes | None = None) -> Figure:
    kernels, trials = tuning.kernels, tuning.trials
    if kernels.empty:
        ax = style.axes(ax)
        ax.set_axis_off()
        ax.text(0.5, 0.5, style.plain(why_untuned(tuning)), ha="center", wrap=True, transform=ax.transAxes)
        return figure_of(ax)
    numbers = html.positions(layer.name for layer in tuning.network.layers)
    ax = layer_axes(ax, list(kernels.layer), [numbers.get(name, -1) for name in kernels.layer])
    ax.bar(kernels.kernel - 0.2, kernels.default_ms, 0.4, color=NEUTRAL, alpha=0.5, label="before")
    ax.bar(kernels.kernel + 0.2, kernels.tuned_ms, 0.4, color=backend_colour("GpuAcc"), label="after")
    if not trials.empty:
        _mark_trials(ax, trials, kernels.default_ms.max())
    time_axis(ax.yaxis, "Kernel's time", kernels.default_ms.max())
    if len(kernels) > style.MOST_NAMED_TICKS:
        ax.set_xlabel("Layer that first uses the kernel")
    style.title(ax, f"Tuning {style.label(tuning.network.name, 24)}: {headline(tuning)}")
    style.legend(ax)
    return figure_of(ax)


def _mark_trials(ax: Axes, trials: pd.DataFrame, slowest_default: float) -> None:
    """A very slow trial sits near the upper edge, so that it does not flatten the bars."""
    top = np.clip(1.05 * trials.ms.max(), 1.05 * slowest_default, 2 * slowest_default)
    heights = trials.ms.clip(upper=top).fillna(0)
    marks = {
        "a trial": (trials.ms <= top, ".", "#222222"),
        "a trial off the scale": (trials.ms > top, "^", "#222222"),
        "wrong or failed": (trials.ms.isna(), "x", "#D55E00"),
    }
    for name, (chosen, marker, colour) in marks.items():
        if chosen.any():
            looks: dict[str, Any] = {"color": colour, "markersize": 4, "alpha": 0.6, "clip_on": False}
            ax.plot(trials.kernel[chosen], heights[chosen], marker, label=name, **looks)
    ax.set_ylim(0, 1.04 * top)
