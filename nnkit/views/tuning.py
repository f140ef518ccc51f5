"""A model's tuning in words, as HTML and as a plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nnkit.analysis.tuning import Tuning
from nnkit.views import html, text
from nnkit.views.colours import NEUTRAL, backend_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LARGEST = 5
NOTHING = "Nothing is tuned. Load the network on GpuAcc with a TuningLevel above 0, or with a TuningFile for it."


def tuning_text(tuning: Tuning) -> str:
    lines = [f"{text.shorten(tuning.network.name, 60)}: {_headline(tuning)}", *_facts(tuning)]
    for row in _improved(tuning).head(LARGEST).to_dict("records"):
        times = " -> ".join(text.duration(row[column] / 1e3) for column in ("default_ms", "tuned_ms"))
        lines.append(f"  {row['gain']:.2f}x  {times}  {text.shorten(row['layer'])}: {row['schedule']}")
    return "\n".join(lines)


def tuning_html(tuning: Tuning) -> str:
    improved = _improved(tuning)[["layer", "uses", "default_ms", "tuned_ms", "gain", "schedule"]]
    return html.card(
        html.name(tuning.network.name, 60),
        *map(html.paragraph, _facts(tuning)),
        "" if improved.empty else html.frame(improved, limit=2 * LARGEST),
        subtitle=_headline(tuning),
    )


def plot_tuning(tuning: Tuning, ax: "Axes | None" = None) -> Any:
    from nnkit.views import style
    from nnkit.views.profile_plots import FEWEST_SLOTS, time_axis

    kernels, trials = tuning.kernels, tuning.trials
    ax = style.axes(ax, height=style.HEIGHT + (0 < len(kernels) <= style.MOST_NAMED_TICKS))
    if kernels.empty:
        ax.set_axis_off()
        ax.text(0.5, 0.5, NOTHING, ha="center", wrap=True, transform=ax.transAxes)
        return ax.figure
    ax.bar(kernels.kernel - 0.2, kernels.default_ms, 0.4, color=NEUTRAL, alpha=0.5, label="before")
    ax.bar(kernels.kernel + 0.2, kernels.tuned_ms, 0.4, color=backend_colour("GpuAcc"), label="after")
    if not trials.empty:
        _mark_trials(ax, trials, kernels.default_ms.max())
    time_axis(ax.yaxis, "Kernel's time", kernels.default_ms.max())
    ax.set_xlim(-0.8, max(len(kernels), FEWEST_SLOTS) - 0.2)
    style.layer_axis(ax.xaxis, list(kernels.layer))
    if len(kernels) > style.MOST_NAMED_TICKS:
        ax.set_xlabel("Kernel, in order of first use")
    style.title(ax, f"Tuning {style.label(tuning.network.name, 24)}: {_headline(tuning)}")
    style.legend(ax)
    return ax.figure


def _mark_trials(ax: "Axes", trials: pd.DataFrame, slowest_default: float) -> None:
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


def _headline(tuning: Tuning) -> str:
    if tuning.runs.empty:
        return "not tuned" if tuning.kernels.empty else "not timed, since the model was unloaded"
    before, after = (text.duration(ms / 1e3) for ms in (tuning.before_ms, tuning.after_ms))
    if _improved(tuning).empty:
        return f"{after} a run, with no schedule changed"
    signs = np.sign(tuning.runs.before_ms - tuning.runs.after_ms)
    doubt = ", within noise" if abs(signs.sum()) < 2 * np.sqrt(len(signs)) else ""
    return f"{before} before, {after} after ({tuning.speedup:.2f}x{doubt})"


def _facts(tuning: Tuning) -> list[str]:
    kernels, trials = tuning.kernels, tuning.trials
    if kernels.empty:
        return [NOTHING]
    places = {"tuned": "searched now", "file": "from the file", "runtime": "from an earlier load"}
    origins = ", ".join(f"{count} {places[str(origin)]}" for origin, count in kernels.origin.value_counts().items())
    facts = [f"{len(_improved(tuning))} of {text.count(len(kernels), 'kernel')} beat the default ({origins})."]
    if not trials.empty:
        statuses = ", ".join(f"{count} {status}" for status, count in trials.status.value_counts().items())
        facts.append(f"{text.count(len(trials), 'trial')}: {statuses}.")
    return facts


def _improved(tuning: Tuning) -> pd.DataFrame:
    """Those that save the most time come first."""
    kernels = tuning.kernels[tuning.kernels.gain > 1]
    return kernels.loc[((kernels.tuned_ms - kernels.default_ms) * kernels.uses).sort_values().index]
