"""A model's tuning in words."""

import numpy as np
import pandas as pd

from nnkit.display import html, text
from nnkit.display.story import Fact, Section, Story, Table
from nnkit.tuning.result import Tuning

LARGEST = 10


def tuning_story(tuning: Tuning) -> Story:
    improved = _improved(tuning)[["layer", "uses", "default_ms", "tuned_ms", "gain", "schedule"]]
    numbers = html.positions(layer.name for layer in tuning.network.layers)
    sections: list[Section | Table] = [
        Section("", _facts(tuning)),
        Table("The largest gains", improved, LARGEST, numbers=numbers),
    ]
    return Story(f"{text.shorten(tuning.network.name, 60)}: {headline(tuning)}", sections)


def headline(tuning: Tuning) -> str:
    if tuning.runs.empty:
        return "not tuned" if tuning.kernels.empty else "not timed, since the model was unloaded"
    before, after = (text.duration(ms / 1e3) for ms in (tuning.before_ms, tuning.after_ms))
    if _improved(tuning).empty:
        return f"{after} a run, with no schedule changed"
    signs = np.sign(tuning.runs.before_ms - tuning.runs.after_ms)
    doubt = ", within noise" if abs(signs.sum()) < 2 * np.sqrt(len(signs)) else ""
    return f"{before} before, {after} after ({tuning.speedup:.2f}x{doubt})"


def why_untuned(tuning: Tuning) -> str:
    if not tuning.file:
        return "Nothing is tuned. Give GpuAcc, or another tunable backend, a TuningLevel above 0 or a TuningFile."
    return (
        f"Nothing is tuned: {tuning.file} had no usable entry for these kernels. Entries from another device, driver "
        "or version of nnkit's kernels do not apply. A TuningLevel above 0 adds this device's beside them."
    )


def _facts(tuning: Tuning) -> list[Fact]:
    kernels, trials = tuning.kernels, tuning.trials
    if kernels.empty:
        return [("Why", why_untuned(tuning))]
    places = {"tuned": "searched now", "file": "from the file", "runtime": "from an earlier load"}
    origins = ", ".join(f"{count} {places[str(origin)]}" for origin, count in kernels.origin.value_counts().items())
    facts = [
        ("Kernels", f"{len(_improved(tuning))} of {text.count(len(kernels), 'kernel')} beat the default ({origins}).")
    ]
    if not trials.empty:
        statuses = ", ".join(f"{count} {status}" for status, count in trials.status.value_counts().items())
        facts.append(("Search", f"{text.count(len(trials), 'trial')}: {statuses}."))
    return facts


def _improved(tuning: Tuning) -> pd.DataFrame:
    """Those that save the most time come first."""
    kernels = tuning.kernels[tuning.kernels.gain > 1]
    return kernels.loc[((kernels.tuned_ms - kernels.default_ms) * kernels.uses).sort_values().index]
