"""A comparison over a data set: a row for each sample, and running statistics for each layer."""

import hashlib
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nnkit.candidates.deployment import RAN_NOTHING
from nnkit.comparison.provenance import Ran, provenance
from nnkit.data.images import Unreadable
from nnkit.data.layouts import is_few
from nnkit.data.samples import Sample
from nnkit.display import html
from nnkit.display.results import Record, Report
from nnkit.display.story import Story
from nnkit.display.text import count
from nnkit.errors import InputError, suggest
from nnkit.evaluation.data import Examples
from nnkit.evaluation.evaluator import Comparing
from nnkit.evaluation.outcomes import Answered, LayerTotals, Outcome, SampleResult, layer_table
from nnkit.graph import Network
from nnkit.runtime import BackendOptions
from nnkit.tasks import Classification, Task, Tokens
from nnkit.tasks.reading import Records, photo_of
from nnkit.tasks.side import Row
from nnkit.tasks.task import CONFIDENCE, SAME, TIE

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nnkit.tasks.answer import Answer

MOST_FLIPS_SHOWN, MOST_PICTURES = 200, 6
SAMPLE_COLUMNS = [
    *("sample", "candidate", "label", "reference_answer", "answer", "flipped", "error", "faults", "cosine", "close"),
    *("near_tie", "name"),
]
CLASS_COLUMNS = ["candidate", "class", "name", "accuracy", "reference_accuracy", "agreement"]


class Measured(NamedTuple):
    """What is kept of one candidate's outcome."""

    answered: Answered
    error: float
    cosine: float
    is_close: bool
    faults: float


class Kept(NamedTuple):
    number: int
    label: Hashable
    reference: Answered
    candidates: tuple[Measured, ...]


class Pictured(NamedTuple):
    rank: tuple[int, float]
    kept: Kept
    sample: Sample
    row: Row


class Evaluation(Report):
    """Shows as a summary in words. If `interrupted`, it holds the `count` samples that were finished by then.

    `task` is the one that the scores are for. `skipped` says why each sample that could not be read was left out.
    """

    _FORMAT = "nnkit-evaluation", 1

    def __init__(
        self,
        job: Comparing,
        examples: Examples,
        options: Sequence[BackendOptions],
        minimums: tuple[float | None, float | None],
        were_named: bool,
    ) -> None:
        self.network: Network = job.reference.network
        self.reference: str = job.reference_name
        self.candidates: list[str] = list(job.candidates)
        self.task: Task = job.reading.main
        self.skipped: dict[str, str] = examples.skipped
        self.interrupted = False
        self._job, self._examples, self._options, self._were_named = job, examples, options, were_named
        self._minimums = self._gate = checked_minimums(*minimums, bool(examples.label_origin))
        self._kept: list[Kept] = []
        self._totals: dict[str, LayerTotals] = {}
        self._faults: dict[tuple[int, str], int] = {}  # of samples whose layers were compared afterwards
        self._pictured: dict[str, list[Pictured]] = {name: [] for name in self.candidates}
        self._problems: dict[str, str] = {}
        self._devices: dict[str | None, str] = {}
        self._have_run: set[str] = set()
        self._digest = b""

    @property
    def count(self) -> int:
        """Of the samples that were evaluated."""
        return len(self._kept)

    def _add(self, number: int, sample: Sample, result: SampleResult) -> None:
        measured, totals, self._devices[None] = [], {}, result.device
        for name, outcome in result.outcomes.items():
            if self._job.by_layer:
                totals[name] = self._with_layers(name, outcome)
            if outcome.problem:
                self._problems.setdefault(name, outcome.problem)
            if outcome.has_run:
                self._have_run.add(name)
            self._devices[name], faults = outcome.device, outcome.faults if self._job.by_layer else math.nan
            measured.append(Measured(outcome.answered, outcome.error, outcome.cosine, outcome.is_close, faults))
        kept = [Kept(number, result.label, result.reference, tuple(measured))]
        digest = hashlib.sha256(self._digest + result.digest).digest()
        # No call lies between these, so an interrupt cannot leave half a sample behind.
        self._kept += kept
        self._totals, self._digest = totals, digest
        for name, outcome in result.outcomes.items():
            if outcome.picture:
                new = Pictured((outcome.answered.state, outcome.distance), kept[0], sample, outcome.picture)
                ranked = sorted([*self._pictured[name], new], key=lambda one: one.rank, reverse=True)
                self._pictured[name] = ranked[:MOST_PICTURES]

    def _add_layers(self, number: int, name: str, outcome: Outcome, problem: str) -> None:
        """To a sample whose outputs alone were compared."""
        self._faults[number, name], self._totals[name] = outcome.faults, self._with_layers(name, outcome)
        if problem := outcome.problem or problem:
            self._problems.setdefault(name, problem)

    def _with_layers(self, name: str, outcome: Outcome) -> LayerTotals:
        return LayerTotals.of(outcome) + self._totals[name] if name in self._totals else LayerTotals.of(outcome)

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A row for each sample and candidate. `error` and `cosine` are the worst output's, `close` says whether all
        are within the tolerance, and `faults` counts layers, or is NaN if they were not compared. `flipped` says that
        the answer is not the reference's, and `near_tie` that the reference itself could hardly choose.
        """
        import pandas as pd

        names = self._examples.dataset.names if self._examples.dataset else None
        rows = (
            (
                *(number, name, label, reference.brief, one.answered.brief, one.answered.state != SAME, one.error),
                *(self._faults.get((number, name), one.faults), one.cosine, one.is_close, one.answered.state == TIE),
                names and names[number],
            )
            for number, label, reference, candidates in self._kept
            for name, one in zip(self.candidates, candidates, strict=True)
        )
        return pd.DataFrame(rows, columns=SAMPLE_COLUMNS)

    @property
    def flips(self) -> "pd.DataFrame":
        """The rows of `samples` where a candidate's answer is not the reference's."""
        return self.samples[self.samples.flipped.astype(bool)].reset_index(drop=True)

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """A row for each candidate. `accuracy` is the `metric` against the labels, and `agreement` the same against
        the reference's answers. `accuracy_low` and `accuracy_high` are a 95% confidence interval.

        `changed` counts the `flips` that were no near ties. `divergence` is a language model's, in nats.
        """
        import pandas as pd

        return pd.DataFrame([self._score(name) for name in self.candidates])

    @cached_property
    def classes(self) -> "pd.DataFrame":
        """A row for each candidate and class, with its IoU for masks and its AP for boxes. Otherwise empty."""
        import pandas as pd

        def by_class(samples: Sequence[Records]) -> dict[int, float]:
            records = [sample[0] for sample in samples if sample[0] is not None]
            return self.task.by_class(records) if records else {}

        rows, theirs = [], by_class([kept.reference.accuracy for kept in self._kept])
        for name in (name for name in self.candidates if name in self._have_run):
            columns = by_class(self._records(name, "accuracy")), theirs, by_class(self._records(name, "agreement"))
            for index in sorted(set().union(*columns)):
                rows.append((name, index, self.task.name(index), *(one.get(index, math.nan) for one in columns)))
        return pd.DataFrame(rows, columns=CLASS_COLUMNS)

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """A row for each candidate and layer. `isolated` and `cumulative` are the largest over the samples.

        `impact` is the mean change in the outputs that the layer's own error makes, as a share of their size.
        `weight_impact` is that of its rounded constants alone, and `activation_impact` that of all the rest.
        """
        return self._compared_layers if self._job.by_layer else self._compared_layers[:0]

    @property
    def _compared_layers(self) -> "pd.DataFrame":
        return layer_table(self._totals)

    @property
    def agrees(self) -> bool:
        """True if every candidate ran every sample, no layer that was compared has a fault, and no answer changed
        except at a near tie.
        """
        return not any(self._shortfalls({}))

    @property
    def passed(self) -> bool:
        """Whether the minimums that `evaluate` was given are met. Without any, whether it `agrees`."""
        return not any(self._shortfalls(self._minimums))

    def assert_close(self, *, min_accuracy: float | None = None, min_agreement: float | None = None) -> None:
        """Raises an AssertionError unless it `passed` or, if a minimum is given, all candidates ran and reach it.

        A report that is saved afterwards records this check.
        """
        __tracebackhide__ = True
        self._gate = checked_minimums(min_accuracy, min_agreement, bool(self._examples.label_origin)) or self._minimums
        if shortfalls := list(self._shortfalls(self._gate)):
            raise AssertionError("\n".join([*shortfalls, "", repr(self)]))

    def worst(self, candidate: str | None = None) -> "Answer":
        """The samples on which a candidate's answer is furthest from the reference's, as `nk.answer` shows them."""
        ranks = {name: [one.rank for one in pictured] for name, pictured in self._pictured.items()}
        return self._worst(self._named(max(ranks, key=ranks.__getitem__) if candidate is None else candidate))

    def _worst(self, name: str, numbers: Sequence[int] = ()) -> "Answer":
        """`numbers` are the samples' in a larger set."""
        from nnkit.tasks.answer import Answer

        rows = []
        for _, kept, sample, row in self._pictured[name]:
            title = f"Sample {numbers[kept.number] if numbers else kept.number}"
            title += f" ({sample.name})" * isinstance(sample.content, Path)
            title += self._caption(kept, name)
            try:
                photo = photo_of(self.network, sample.inputs_for(self.network), sample.is_bgr)
            except Unreadable:  # by now
                photo = None
            rows.append(row._replace(photo=photo, sample=title))
        return Answer(rows, f"{name}: {'the worst samples' if rows else 'no answer differs'}")

    def _caption(self, kept: Kept, name: str) -> str:
        """For a classifier, from which class to which."""
        answers = kept.reference.brief, kept.candidates[self.candidates.index(name)].answered.brief, kept.label
        if not isinstance(self.task, Classification) or any(isinstance(one, tuple) for one in answers):
            return ""
        was, now, label = (
            self.task.name(one).partition(", ")[0] if isinstance(one, int) else "none" for one in answers
        )
        return f": {was} → {now}" * (was != now) + f" (it is {label})" * (kept.label is not None)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Each layer's largest isolated error over the samples, and its mean cumulative error."""
        from nnkit.evaluation.plots import plot_errors

        return plot_errors(self._layers_to_plot(), self.reference, self.count, ax)

    def plot_impact(self, candidate: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """The layers with the most impact, by weights and by activations. The default candidate has the most."""
        from nnkit.evaluation.plots import plot_impact

        layers = self._layers_to_plot()
        if candidate is None:
            candidate = max(self.candidates, key=lambda name: layers.impact[layers.candidate == name].sum())
        return plot_impact(layers[layers.candidate == self._named(candidate)], candidate, ax)

    def _named(self, candidate: str) -> str:
        if candidate not in self.candidates:
            raise InputError(f"There is no candidate {candidate!r}. {suggest(candidate, self.candidates)}")
        return candidate

    def _layers_to_plot(self) -> "pd.DataFrame":
        if not self._job.by_layer:
            raise InputError("Only the outputs were compared, so there is nothing to plot. Leave out layers=False.")
        return self.layers

    def _records(self, name: str, against: str) -> list[Records]:
        at = self.candidates.index(name)
        return [getattr(kept.candidates[at].answered, against) for kept in self._kept if name in self._have_run]

    @cached_property
    def _reference_accuracy(self) -> float:
        return self._job.reading.weakest([kept.reference.accuracy for kept in self._kept])[0]

    def _score(self, name: str) -> dict[str, Any]:
        rows, has_run = self.samples[self.samples.candidate == name], name in self._have_run and self.count > 0
        accuracy, part, records = self._job.reading.weakest(self._records(name, "accuracy"))
        low, high = part.interval(records) if records else (math.nan, math.nan)
        agreement, task = self._records(name, "agreement"), self.task
        return {
            "candidate": name,
            "samples": len(rows),
            "metric": task.metric,
            "accuracy": accuracy,
            "reference_accuracy": self._reference_accuracy,
            "agreement": self._job.reading.weakest(agreement)[0],
            "flips": int(rows.flipped.sum()),
            "changed": int(rows.flipped.sum() - rows.near_tie.sum()),
            "largest_error": rows.error.max() if has_run else math.nan,
            "samples_with_faults": int((rows.faults > 0).sum()) if rows.faults.notna().any() else math.nan,
            "problem": self._problems.get(name, "" if has_run or not self.count else RAN_NOTHING),
            "accuracy_low": low,
            "accuracy_high": high,
            "cosine": rows.cosine.mean() if has_run else math.nan,
            "divergence": task.divergence([one[0] for one in agreement])
            if has_run and isinstance(task, Tokens)
            else math.nan,
        }

    @property
    def _binding_scores(self) -> "pd.DataFrame":
        """Without the default candidates that have no use for this model, unless that leaves none."""
        is_idle = self.scores.problem == RAN_NOTHING
        return self.scores if self._were_named or is_idle.all() else self.scores[~is_idle]

    def _drift(self, name: str) -> str:
        return self._job.reading.drift(self._records(name, "agreement"))

    def _shortfalls(self, minimums: Mapping[str, float]) -> Iterator[str]:
        if self.interrupted:
            yield "The evaluation was interrupted."
            return
        if not is_few(len(self.skipped), total := self.count + len(self.skipped)):
            yield f"{len(self.skipped):,} of {total:,} samples were skipped, which is more than a tenth."
        for score in self._binding_scores.to_dict("records"):
            name = score["candidate"]
            if score["problem"]:
                yield f"{name} was not judged in full: {score['problem']}"
            elif minimums:
                for what, least in minimums.items():
                    if math.isnan(score[what]):
                        yield f"{name}'s {what} is unknown, since there was nothing to find in these samples."
                    elif score[what] < least:
                        yield f"{name}'s {what} is {score[what]:.2%} ({self.task.metric}), which is below {least:.2%}."
            elif score["samples_with_faults"] > 0:
                yield f"{name} has a fault."
            elif score["changed"]:
                yield f"{name} changes the answer on {count(score['changed'], 'sample')}. A minimum allows for some."
            elif drift := self._drift(name):
                yield f"{name} changes the answers: {drift}."

    def _record(self) -> Record:
        inputs = self._examples.described(self.count, self._digest)
        reference = Ran(self.network, self._job.reference.config, self._devices.get(None, ""))
        ran = {name: Ran(c.network, c.config, self._devices.get(name, "")) for name, c in self._job.candidates.items()}
        shortfalls = list(self._shortfalls(self._gate))
        return Record(not shortfalls, provenance(reference, inputs, ran, self._options), self._gate, shortfalls)

    def _fields(self) -> dict[str, Any]:
        names = ("reference", "count", "skipped", "interrupted", "agrees", "scores", "classes", "layers", "samples")
        about = {"network": self.network.name, "task": self._job.reading.assumed, "warnings": self._examples.doubts}
        return about | {"confidence": CONFIDENCE} | {name: getattr(self, name) for name in names}

    def _exhibits(self) -> Iterator[Any]:
        if len(self.layers):
            yield html.paragraph(html.picture(self.plot(), "Isolated and cumulative error along the network"))
        for name in self.candidates:
            tables = self.layers, self.flips, self.classes
            layers, flips, classes = (table[table.candidate == name].drop(columns="candidate") for table in tables)
            if len(layers) or len(flips) or len(classes) or self._pictured[name]:
                yield html.title(name)
            if self._pictured[name]:
                yield html.paragraph(self.worst(name)._repr_html_())
            if len(classes):
                yield html.details("Every class", html.frame(classes.dropna(axis="columns", how="all")))
            if (layers.impact > 0).any():
                yield html.paragraph(html.picture(self.plot_impact(name), "The layers with the most impact"))
            if len(flips):
                table = flips.drop(columns="flipped").dropna(axis="columns", how="all")
                yield html.details("Samples that flip", html.frame(table, limit=MOST_FLIPS_SHOWN))
            if len(layers):
                yield html.details("Every layer", html.frame(layers))

    def _story(self) -> Story:
        from nnkit.evaluation.summary import evaluation_story

        return evaluation_story(self)


def checked_minimums(accuracy: float | None, agreement: float | None, has_labels: bool) -> dict[str, float]:
    """Those that are given."""
    minimums = {what: least for what, least in (("accuracy", accuracy), ("agreement", agreement)) if least is not None}
    for what, least in minimums.items():
        if not (isinstance(least, Real) and 0 <= least <= 1):
            raise InputError(f"The least {what} is a share from 0 to 1, such as 0.95, not {least!r}")
    if accuracy is not None and not has_labels:
        raise InputError("Accuracy needs labels, and these samples have none")
    return minimums
