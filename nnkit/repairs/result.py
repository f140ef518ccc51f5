"""What `nk.repair` returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from nnkit.candidates.candidate import Candidate
from nnkit.display import html
from nnkit.display.results import Record, Report
from nnkit.display.story import Fact, Section, Story
from nnkit.display.text import count, listed, percent, short, size
from nnkit.evaluation.summary import doubts_section
from nnkit.graph import Network
from nnkit.repairs.moves import ENDS, PIN, constant_bytes
from nnkit.repairs.scoring import REFERENCE
from nnkit.repairs.search import Scored, changed_layers
from nnkit.runtime import Config
from nnkit.tasks import Classification, Task

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STEP_COLUMNS = ["change", "layers", "score", "gain", "error", "size", "elsewhere"]


class Repair(Report):
    """`network` is to be run with `config`. If nothing helped, they are the ones that were given.

    `before` and `after` are the metric's values on the samples that nothing was fitted to. `reached` says whether the
    target is met there; without one, it is True unless the repair was `interrupted`.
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
        counts: tuple[int, int],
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
        self.reached = not interrupted if target is None else bool(self.after >= target)
        self._name, self._ceiling, self._counts = name, ceiling, counts
        self._data, self._doubts, self._task, self._provenance = data, doubts, task, provenance
        self._agreements = path[0].score.agreement, path[-1].score.agreement
        self._has_new_ends = any(
            getattr(best.network, ends) != getattr(given.network, ends) for ends in ("inputs", "outputs")
        )
        changes = [{"change": "as given", "layers": (), "gain": 0.0}, *(_change(*pair) for pair in pairwise(path))]
        self._rows: list[dict[str, Any]] = [
            change
            | {"score": trial.score.value, "error": trial.score.error}
            | {"size": constant_bytes(trial.candidate.network)}
            | {"elsewhere": len(trial.candidate.network.layers) - len(trial.placed)}
            for change, trial in zip(changes, path, strict=True)
        ]

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each change, with the layers that it touched, and the state of the network after it.

        `gain` is in the metric, `error` is the outputs' as a share of their size, and `size` is the constants' in
        bytes. `elsewhere` counts the layers that do not run on the first backend.
        """
        import pandas as pd

        return pd.DataFrame(self._rows[1:], columns=STEP_COLUMNS)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Quality against size, step by step. If only pins were paid for, their number stands in for the size."""
        from nnkit.repairs.plot import plot_steps

        return plot_steps(self._rows, self._name, self.metric, self.target, self._counts[1], ax)

    def _record(self) -> Record:
        minimums = {} if self.target is None else {self.metric: self.target}
        return Record(self.reached, self._provenance, minimums, [] if self.reached else [self._headline()])

    def _fields(self) -> dict[str, Any]:
        names = ("metric", "target", "before", "after", "reached", "interrupted", "steps")
        about = {"candidate": self._name, "fitted_to": self._counts[0], "checked_on": self._counts[1]}
        return about | {name: getattr(self, name) for name in names} | {"pin": self.config.pin}

    def _exhibits(self) -> Iterator[Any]:
        if not math.isnan(self.before):
            yield html.paragraph(html.picture(self.plot(), "Quality against size, step by step"))

    def _story(self) -> Story:
        (fitted, checked), tone = self._counts, "good" if self.reached else "warning"
        notes = [f"Fitted to {count(fitted, 'sample')}. These figures are from {checked} others."]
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
        if self.target is None and len(self._rows) == 1 and not self.interrupted:
            notes.append("No mend that costs nothing helped. With a target, layers may get wider types.")
        if self._has_new_ends:
            notes.append("Its inputs or outputs have a new type or scale. Read them from the repaired network.")
        return Story(
            self._headline(), [doubts_section(self._doubts), Section("", list(self._facts()), tone), self._data], notes
        )

    def _headline(self) -> str:
        name, stopped = short(self._name), "Interrupted. " if self.interrupted else ""
        if math.isnan(self.before):
            return f"{stopped}{name} is as it was."
        if len(self._rows) > 1:
            outcome = f"{name}'s {self.metric} goes from {self._figure(self.before)} to {self._figure(self.after)}"
        else:
            outcome = f"{name} is left as it was. Its {self.metric} is {self._figure(self.before)}"
        if self.target is None:
            return f"{stopped}{outcome}."
        verdict = f"which {'meets' if self.reached else 'misses'} the target of {self._figure(self.target)}."
        beyond = f" The reference itself has {self._figure(self._ceiling)}." if self.target > self._ceiling else ""
        return f"{stopped}{outcome}, {verdict}{beyond}"

    def _facts(self) -> Iterator[Fact]:
        for number, row in enumerate(self._rows):
            state = "does not run" if row["score"] == -math.inf else self._state(row)
            names = row["layers"]
            layers = f" in {listed(map(short, names)) if len(names) <= 3 else count(len(names), 'layer')}" * bool(names)
            yield (f"Step {number}", f"{row['change']}{layers}: {state}") if number else ("Given", state)

    def _state(self, row: dict[str, Any]) -> str:
        error = percent(row["error"]) if math.isfinite(row["error"]) else "beyond measure"
        moved = f", {count(row['elsewhere'], 'layer')} on another backend" if row["elsewhere"] else ""
        return f"{self.metric} {self._figure(row['score'])}, error {error}, {size(row['size'])}{moved}"

    def _figure(self, value: float) -> str:
        if value == -math.inf:
            return "nothing"
        return f"{100 * value:.4g}%" if self.metric in ("agreement", "accuracy") else f"{value:.7g}"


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
