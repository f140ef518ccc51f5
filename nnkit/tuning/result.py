"""What tuning tried, and what it bought."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nnkit.data.arrays import random_inputs
from nnkit.display import html, text
from nnkit.display.results import Result
from nnkit.display.story import Fact, Section, Story, Table
from nnkit.extras import TunedKernel
from nnkit.graph import Network
from nnkit.progress import Progress, reporting
from nnkit.runtime import ExecutionPlan, LoadedNetwork, Step, as_workload
from nnkit.timing import median_and_spread, seconds_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KERNEL_COLUMNS = ["kernel", "layer", "shape", "uses", "default_ms", "tuned_ms", "gain", "schedule", "level", "origin"]
TRIAL_COLUMNS = ["kernel", "layer", "schedule", "ms", "spread_ms", "timings", "status", "detail"]
MOST_RUNS, FEWEST_RUNS, ENOUGH_SECONDS = 100, 5, 1.0
MOST_GAINS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """`Model.tuning`. `kernels` has a row for each distinct kernel with a tuning result, from this load or an earlier
    one, and `trials` a row for each schedule that this load tried. Their column `kernel` joins them.

    `runs` has whole runs of the model on seeded random input, with the default schedules and the tuned ones in turn.
    `file` is the `TuningFile` that was given, if any.
    """

    network: Network
    kernels: pd.DataFrame
    trials: pd.DataFrame
    runs: pd.DataFrame
    file: str

    @property
    def before_ms(self) -> float:
        """The whole model's median time with the default schedules. NaN if nothing was tuned."""
        return float(self.runs.before_ms.median())

    @property
    def after_ms(self) -> float:
        """The whole model's median time with the tuned schedules."""
        return float(self.runs.after_ms.median())

    @property
    def speedup(self) -> float:
        """`before_ms / after_ms`."""
        return self.before_ms / self.after_ms

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Each kernel's time before and after, with every trial."""
        from nnkit.tuning.plot import plot_tuning

        return plot_tuning(self, ax)

    def _story(self) -> Story:
        improved = _improved(self)[["layer", "uses", "default_ms", "tuned_ms", "gain", "schedule"]]
        numbers = html.positions(layer.name for layer in self.network.layers)
        sections: list[Section | Table] = [
            Section("", _facts(self)),
            Table("The largest gains", improved, MOST_GAINS_SHOWN, numbers=numbers),
        ]
        return Story(f"{text.shorten(self.network.name, 60)}: {headline(self)}", sections)


def summarize_tuning(loaded: LoadedNetwork, launches: Sequence[TunedKernel], file: str, can_run: bool) -> Tuning:
    uses = Counter(launch.key for launch in launches)
    first = {launch.key: launch for launch in reversed(launches)}
    rows = [vars(first[key]) | {"kernel": number, "uses": uses[key]} for number, key in enumerate(uses)]
    kernels = pd.DataFrame(rows, columns=KERNEL_COLUMNS)
    trials = [row for number, key in enumerate(uses) for row in _trial_rows(number, first[key])]
    with reporting(None) as progress:
        runs = _time_both(loaded, progress) if launches and can_run else []
    return Tuning(
        network=loaded.network,
        kernels=kernels.assign(gain=kernels.default_ms / kernels.tuned_ms),
        trials=pd.DataFrame(trials, columns=TRIAL_COLUMNS),
        runs=pd.DataFrame(runs, columns=["before_ms", "after_ms"], dtype=float),
        file=file,
    )


def _trial_rows(number: int, kernel: TunedKernel) -> Iterator[tuple]:
    for trial in kernel.trials:
        times = median_and_spread(trial.samples) if trial.samples else (math.nan, math.nan)
        yield number, kernel.layer, trial.schedule, *times, len(trial.samples), trial.status, trial.detail


def _time_both(loaded: LoadedNetwork, progress: Progress) -> list[Sequence[float]]:
    sources = random_inputs(loaded.network) | loaded.network.zero_state()
    with ExitStack() as stack:

        def untuned(step: Step) -> Step:
            if not (report := step.workload.tuning) or all(kernel.is_default for kernel in report.kernels):
                return step
            twin = dataclasses.replace(step, workload=as_workload(report.untuned()))
            stack.callback(twin.close)
            return twin

        steps = [untuned(step) for step in progress.track("Building the untuned model", loaded.steps)]
        before, after = (ExecutionPlan(each, loaded.network.sinks) for each in (steps, loaded.steps))
        before.run(sources)
        after.run(sources)
        rows: list[Sequence[float]] = []
        deadline = time.monotonic() + ENOUGH_SECONDS
        for number in progress.track("Timing before and after", range(MOST_RUNS)):
            order = -1 if number % 2 else 1
            rows.append([seconds_of(each.run, sources) * 1e3 for each in (before, after)[::order]][::order])
            if len(rows) >= FEWEST_RUNS and time.monotonic() > deadline:
                break
        return rows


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
