"""What `nk.repair` returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from nnkit.candidates.candidate import Candidate
from nnkit.display import html
from nnkit.display.results import Record, Report
from nnkit.display.story import NEXT, Fact, Section, Story, Table
from nnkit.display.text import count, duration, listed, percent, short, size
from nnkit.evaluation.summary import doubts_section
from nnkit.graph import Network
from nnkit.passes.dequantizing import converts
from nnkit.repairs.moves import ENDS, PIN, constant_bytes
from nnkit.repairs.scoring import REFERENCE
from nnkit.repairs.search import Scored, changed_layers
from nnkit.repairs.widening import precision_of
from nnkit.runtime import Config
from nnkit.tasks import Classification, Task

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STEP_COLUMNS = [
    "change",
    "layers",
    "score",
    "gain",
    "error",
    "size",
    "elsewhere",
    "seconds",
    "size_ratio",
    "time_ratio",
]
LAYER_COLUMNS = ["layer", "op", "activations", "weights", "widened", "elsewhere"]
AS_SLOW = 0.97  # of float's time: what timing cannot tell from it


class Counts(NamedTuple):
    """Of samples. `needed` is how many in all would tell whether the target is met."""

    fitted: int
    checked: int
    copies: int
    needed: float


class Costs(NamedTuple):
    """The reference's, and each step's time on the candidate's backend."""

    backend: str
    is_device: bool
    is_float: bool
    reference_size: int
    reference_seconds: float = math.nan
    seconds: Sequence[float] = ()


class Repair(Report):
    """`network` is to be run with `config`. If nothing helped, they are the ones that were given.

    `before` and `after` are the metric's values on the samples that nothing was fitted to. `interval` holds `after`
    with 95% confidence, and `reference_score` is the reference's own value. `reached` says whether the whole interval
    meets the target; without one, it is True unless the repair was `interrupted`. `seconds` and `reference_seconds`
    are the times of a run on the candidate's backend, or NaN.
    """

    _FORMAT = "nnkit-repair", 1

    def __init__(
        self,
        name: str,
        given: Candidate,
        path: Sequence[Scored],
        *,
        metric: str,
        target: float | None,
        ceiling: float,
        counts: Counts,
        held_out: Sequence[str],
        costs: Costs,
        interrupted: bool,
        data: Section,
        doubts: Sequence[str],
        task: Task,
        provenance: Mapping[str, str],
    ) -> None:
        best = path[-1].candidate if len(path) > 1 else given
        self.network: Network = best.network
        self.config: Config = best.config
        self.metric, self.target, self.interrupted = metric, target, interrupted
        self.before, self.after = path[0].score.value, path[-1].score.value
        self.interval, self.reference_score = path[-1].score.interval, ceiling
        self.reached = not interrupted if target is None else bool(self.interval[0] >= target)
        seconds = costs.seconds or [math.nan] * len(path)
        self.seconds, self.reference_seconds = seconds[-1], costs.reference_seconds
        self._name, self._counts, self._held_out, self._costs = name, counts, held_out, costs
        self._given, self._best = path[0], path[-1]
        self._data, self._doubts, self._task, self._provenance = data, doubts, task, provenance
        self._agreements = path[0].score.agreement, path[-1].score.agreement
        self._has_new_ends = any(
            getattr(best.network, ends) != getattr(given.network, ends) for ends in ("inputs", "outputs")
        )
        changes = [{"change": "as given", "layers": (), "gain": 0.0}, *(_change(*pair) for pair in pairwise(path))]
        self._rows: list[dict[str, Any]] = [
            change
            | {"score": trial.score.value, "error": trial.score.error}
            | {"size": constant_bytes(trial.candidate.network), "elsewhere": len(_elsewhere(trial))}
            | {"seconds": time, "time_ratio": time / costs.reference_seconds}
            for change, trial, time in zip(changes, path, seconds, strict=True)
        ]
        for row in self._rows:
            row["size_ratio"] = row["size"] / (costs.reference_size or math.nan)

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each change, with the layers that it touched, and the state of the network after it.

        `gain` is in the metric, `error` is the outputs' as a share of their size, and `size` is the constants' in
        bytes. `elsewhere` counts the layers that do not run on the first backend, and `seconds` is a run's time there.
        `size_ratio` and `time_ratio` are to the reference's.
        """
        import pandas as pd

        return pd.DataFrame(self._rows[1:], columns=STEP_COLUMNS)

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """A row for each layer but the conversions: its types, whether they are wider now, and if it runs elsewhere."""
        import pandas as pd

        was = {layer.name: precision_of(layer) for layer in self._given.candidate.network.layers}
        rows, elsewhere = [], _elsewhere(self._best)
        for layer in self._best.candidate.network.layers:
            if not converts(layer):
                now, has_constants = precision_of(layer), len(layer.inputs) > len(layer.variable_inputs)
                types = now.activations, now.weights if has_constants else ""
                rows.append((layer.name, layer.op, *types, was.get(layer.name, now) != now, layer.name in elsewhere))
        return pd.DataFrame(rows, columns=LAYER_COLUMNS)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Quality against size, step by step. Where that hardly changes, it is against the pins or the time."""
        from nnkit.repairs.plot import plot_steps

        rows = self._rows if self._costs.is_device else [row | {"time_ratio": math.nan} for row in self._rows]
        return plot_steps(rows, self._name, self.metric, self.target, self._counts[1], ax)

    def _record(self) -> Record:
        minimums = {} if self.target is None else {self.metric: self.target}
        return Record(self.reached, self._provenance, minimums, [] if self.reached else [self._headline()])

    def _fields(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("metric", "target", "before", "after", "reached", "interrupted", "steps", "layers")
        names += ("interval", "reference_score", "seconds", "reference_seconds")
        about = {"candidate": self._name, "fitted_to": self._counts[0], "checked_on": self._counts[1]}
        return about | {name: getattr(self, name) for name in names} | {"pin": self.config.pin}

    def _exhibits(self) -> Iterator[Any]:
        if not math.isnan(self.before):
            yield html.paragraph(html.picture(self.plot(), "Quality against cost, step by step"))

    def _story(self) -> Story:
        (fitted, checked, copies, _), tone = self._counts, "good" if self.reached else "warning"
        notes = [f"Fitted to {count(fitted, 'sample')}. These figures are from {checked} others."]
        notes[0] += f" {count(copies, 'sample')} only repeated others, and had no part in either." * bool(copies)
        if self.metric in ("agreement", "accuracy"):
            is_share = isinstance(self._task, Classification)
            notes[0] += (
                f" One of them counts for {percent(1 / checked)}."
                if is_share
                else f" The measure is {self._task.metric}."
            )
        if self.metric != "agreement" and not math.isnan(sum(self._agreements)):
            figures = " to ".join(dict.fromkeys(map(percent, self._agreements)))
            notes[0] += f" Its agreement on them, by {self._task.metric}: {figures}."
        if self.target is None and len(self._rows) == 1 and fitted and not self.interrupted:
            notes.append("No mend that costs nothing helped. With a target, layers may get wider types.")
        if self._has_new_ends:
            notes.append("Its inputs or outputs have a new type or scale. Read them from the repaired network.")
        if not (self._costs.is_device or math.isnan(self.seconds)):
            notes.append(f"The times are {REFERENCE}'s. Name the backend that you deploy on, and its own are used.")
        steps, types = Section("", list(self._facts()), tone), Table("Each layer's types", self.layers, is_folded=True)
        return Story(self._headline(), [doubts_section(self._doubts), steps, self._data, types], notes)

    def _headline(self) -> str:
        name, stopped = short(self._name), "Interrupted. " if self.interrupted else ""
        if math.isnan(self.before):
            return f"{stopped}{name} is as it was."
        if len(self._rows) > 1:
            outcome = f"{name}'s {self.metric} goes from {self._figure(self.before)} to {self._figure(self.after)}"
        else:
            outcome = f"{name} is left as it was. Its {self.metric} is {self._figure(self.before)}"
        if math.isfinite(self.after) and self.interval[0] < self.interval[1]:
            outcome += f" (95% interval: {' to '.join(map(self._figure, self.interval))})"
        return " ".join(filter(None, [f"{stopped}{outcome}{self._verdict()}", self._own_score(), self._speed()]))

    def _verdict(self) -> str:
        if self.target is None:
            return "."
        target, (_, checked, _, needed) = self._figure(self.target), self._counts
        if self.reached or self.after < self.target:
            return f", which {'meets' if self.reached else 'misses'} the target of {target}."
        unsure = (
            f". With {count(checked, 'sample')} to check on, nnkit cannot tell whether it meets the target of {target}"
        )
        if needed == math.inf:
            is_equal = self.after == self.target
            return f"{unsure}{', and no number of samples can if the score only equals it' * is_equal}."
        return f"{unsure}. That needs about {float(f'{needed:.2g}'):,.0f} samples in all."

    def _own_score(self) -> str:
        is_news = self.metric not in ("cosine", "agreement") and math.isfinite(self.reference_score)
        return f"The reference itself has {self._figure(self.reference_score)}." * is_news

    def _speed(self) -> str:
        backend, is_device, is_float, *_ = self._costs
        ratio, is_changed = self.seconds / self.reference_seconds, self._rows[-1]["size_ratio"] != 1 or self.config.pin
        if not (is_device and is_float and is_changed and ratio > 0):
            return ""
        times = f"{duration(self.seconds)} against {duration(self.reference_seconds)}"
        speed = "slower" if ratio > 1 else "no faster" if ratio > AS_SLOW else "faster"
        return f"It is {speed} than float on {backend}: {times}."

    def _facts(self) -> Iterator[Fact]:
        if not math.isnan(self.reference_score):
            own = f"{self.metric} {self._figure(self.reference_score)}"
            costs = _costs_in_words(self._costs.reference_size, self.reference_seconds)
            yield "Float" if self._costs.is_float else "Reference", f"{own}, {costs}"
        for number, row in enumerate(self._rows):
            state = "does not run, or has no score" if row["score"] == -math.inf else self._state(row)
            names = row["layers"]
            layers = f" in {listed(map(short, names)) if len(names) <= 3 else count(len(names), 'layer')}" * bool(names)
            yield (f"Step {number}", f"{row['change']}{layers}: {state}") if number else ("Given", state)
        if len(self._rows) > 1:
            further = "With a target, layers may get wider types. " * (self.target is None)
            yield NEXT, f"{further}`.network.save(path)` writes it, and `nk.evaluate` confirms it on new samples."

    def _state(self, row: dict[str, Any]) -> str:
        error = percent(row["error"]) if math.isfinite(row["error"]) else "beyond measure"
        moved = f", {count(row['elsewhere'], 'layer')} on another backend" if row["elsewhere"] else ""
        costs = _costs_in_words(row["size"], row["seconds"])
        return f"{self.metric} {self._figure(row['score'])}, error {error}, {costs}{moved}"

    def _figure(self, value: float) -> str:
        if value == -math.inf:
            return "nothing"
        write = percent if self.metric in ("agreement", "accuracy") else _near_one
        if self.target is not None and (value == self.target or write(value) == write(self.target)):  # tell them apart
            return f"{100 * value:.7g}%" if write is percent else f"{value:.7g}"
        return write(value)


def _near_one(value: float) -> str:
    """With two digits of what it lacks to 1, as a cosine needs."""
    digits = 1 - math.floor(math.log10(1 - value)) if 0.9 < value < 1 else 3
    return f"{value:.{min(max(digits, 3), 7)}g}"


def _costs_in_words(size_in_bytes: int, seconds: float) -> str:
    return size(size_in_bytes) + ("" if math.isnan(seconds) else f", {duration(seconds)}")


def _elsewhere(trial: Scored) -> frozenset[str]:
    return trial.score.elsewhere | {layer.name for layer in trial.candidate.network.layers} - trial.placed


def _change(before: Scored, after: Scored) -> dict[str, Any]:
    network, gain = after.candidate.network, after.score.value - before.score.value
    if after.mend:
        layers = changed_layers(before.candidate.network, network)
        return {"change": after.mend, "layers": tuple(layers), "gain": gain}
    moves = after.moves - before.moves
    kinds = sorted({(move.what, move.to) for move in moves})
    words = {PIN: f"pins to {REFERENCE}", ENDS: "float inputs and outputs"}
    touched = {name for move in moves for name in move.layers}
    return {
        "change": listed((words.get(what, f"{to} {what}") for what, to in kinds), most=len(kinds)),
        "layers": tuple(layer.name for layer in network.layers if layer.name in touched),
        "gain": gain,
    }
