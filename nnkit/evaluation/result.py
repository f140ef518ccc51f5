"""A comparison over a data set: a row for each sample, and running statistics for each layer."""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from nnkit.candidates.deployment import RAN_NOTHING
from nnkit.display import html
from nnkit.display.results import Report
from nnkit.display.story import Story
from nnkit.errors import InputError, suggest
from nnkit.evaluation.evaluator import Comparing
from nnkit.evaluation.outcomes import IMPACTS, LayerTotals, Outcome, SampleResult
from nnkit.graph import Network

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CONFIDENCE = 0.95
MOST_FLIPS_SHOWN = 200
SAMPLE_COLUMNS = [
    "sample",
    "candidate",
    "label",
    "reference_answer",
    "answer",
    "flipped",
    "error",
    "faults",
    "cosine",
    "close",
]
LAYER_COLUMNS = [
    *("candidate", "layer", "op", "backend", "isolated", "cumulative", "unit", "verdict", "faults"),
    *("mean_isolated", "mean_cumulative", "differing", "sqnr", "saturation", *IMPACTS),
]


class Evaluation(Report):
    """Shows as a summary in words. If `interrupted`, it holds the `count` samples that were finished by then."""

    _FORMAT = "nnkit-evaluation", 1

    def __init__(self, job: Comparing, *, has_labels: bool = False, were_named: bool = True) -> None:
        self.network: Network = job.reference.network
        self.reference: str = job.reference.config.backends[0]
        self.candidates: list[str] = list(job.candidates)
        self.count = 0
        self.interrupted = False
        self._has_labels, self._by_layer, self._were_named = has_labels, job.by_layer, were_named
        self._rows: list[dict[str, Any]] = []
        self._totals: dict[str, LayerTotals] = {}
        self._problems: dict[str, str] = {}
        self._have_run: set[str] = set()

    def _add(self, result: SampleResult, label: Hashable) -> None:
        rows, totals, theirs = [], {}, result.reference_answer
        for name, outcome in result.outcomes.items():
            if self._by_layer:
                totals[name] = self._with_layers(name, outcome)
            if outcome.problem:
                self._problems.setdefault(name, outcome.problem)
            if outcome.has_run:
                self._have_run.add(name)
            answers = label, theirs, outcome.answer, bool(outcome.answer != theirs)
            measures = outcome.error, outcome.faults if self._by_layer else math.nan, outcome.cosine, outcome.is_close
            rows.append(dict(zip(SAMPLE_COLUMNS, (self.count, name, *answers, *measures), strict=True)))
        # No call lies between these, so an interrupt cannot leave half a sample behind.
        self._rows += rows
        self._totals, self.count = totals, self.count + 1

    def _add_layers(self, number: int, name: str, outcome: Outcome, problem: str) -> None:
        """To a sample whose outputs alone were compared."""
        self._rows[number * len(self.candidates) + self.candidates.index(name)]["faults"] = outcome.faults
        self._totals[name] = self._with_layers(name, outcome)
        if problem := outcome.problem or problem:
            self._problems.setdefault(name, problem)

    def _with_layers(self, name: str, outcome: Outcome) -> LayerTotals:
        return LayerTotals.of(outcome) + self._totals[name] if name in self._totals else LayerTotals.of(outcome)

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A row for each sample and candidate. `error` and `cosine` are the worst output's, `close` says whether all
        are within the tolerance, and `faults` counts layers, or is NaN if they were not compared.
        """
        import pandas as pd

        return pd.DataFrame(self._rows, columns=SAMPLE_COLUMNS)

    @property
    def flips(self) -> "pd.DataFrame":
        """The rows of `samples` where a candidate's answer is not the reference's."""
        return self.samples[self.samples.flipped.astype(bool)].reset_index(drop=True)

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """A row for each candidate. Accuracy needs labels, and agreement needs a model that gives an answer.

        `accuracy_low` and `accuracy_high` are Wilson's 95% confidence interval.
        """
        import pandas as pd

        return pd.DataFrame([self._score(name) for name in self.candidates])

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """A row for each candidate and layer. `isolated` and `cumulative` are the largest over the samples.

        `impact` is the mean change in the outputs that the layer's own error makes, as a share of their size.
        `weight_impact` is that of its rounded constants alone, and `activation_impact` that of all the rest.
        """
        return self._compared_layers if self._by_layer else self._compared_layers[:0]

    @property
    def _compared_layers(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [{"candidate": name} | row for name, totals in self._totals.items() for row in totals.rows()]
        return pd.DataFrame(rows, columns=LAYER_COLUMNS)

    @property
    def agrees(self) -> bool:
        """True if every candidate ran every sample, and no layer that was compared has a fault."""
        return not any(self._shortfalls(None, None))

    def assert_close(self, *, min_accuracy: float | None = None, min_agreement: float | None = None) -> None:
        """Raises an AssertionError unless the candidates agree or, if a minimum is given, all ran and reach it."""
        __tracebackhide__ = True
        if shortfalls := list(self._shortfalls(min_accuracy, min_agreement)):
            raise AssertionError("\n".join([*shortfalls, "", repr(self)]))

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
        if candidate not in self.candidates:
            raise InputError(f"There is no candidate {candidate!r}. {suggest(candidate, self.candidates)}")
        return plot_impact(layers[layers.candidate == candidate], candidate, ax)

    def _layers_to_plot(self) -> "pd.DataFrame":
        if not self._by_layer:
            raise InputError("Only the outputs were compared, so there is nothing to plot. Leave out layers=False.")
        return self.layers

    def _score(self, name: str) -> dict[str, Any]:
        rows, has_run = self.samples[self.samples.candidate == name], name in self._have_run and self.count > 0
        has_answers = has_run and rows.reference_answer.notna().any()
        accuracy = (rows.answer == rows.label).mean() if self._has_labels and has_run else math.nan
        low, high = wilson_interval(accuracy, max(len(rows), 1))
        return {
            "candidate": name,
            "samples": len(rows),
            "accuracy": accuracy,
            "reference_accuracy": (rows.reference_answer == rows.label).mean() if self._has_labels else math.nan,
            "agreement": (~rows.flipped).mean() if has_answers else math.nan,
            "flips": int(rows.flipped.sum()),
            "largest_error": rows.error.max() if has_run else math.nan,
            "samples_with_faults": int((rows.faults > 0).sum()) if rows.faults.notna().any() else math.nan,
            "problem": self._problems.get(name, "" if has_run or not self.count else RAN_NOTHING),
            "accuracy_low": low,
            "accuracy_high": high,
            "cosine": rows.cosine.mean() if has_run else math.nan,
        }

    @property
    def _binding_scores(self) -> "pd.DataFrame":
        """Without the default candidates that have no use for this model, unless that leaves none."""
        is_idle = self.scores.problem == RAN_NOTHING
        return self.scores if self._were_named or is_idle.all() else self.scores[~is_idle]

    def _shortfalls(self, min_accuracy: float | None, min_agreement: float | None) -> Iterator[str]:
        minimums = checked_minimums(min_accuracy, min_agreement, self._has_labels)
        if self.interrupted:
            yield "The evaluation was interrupted."
            return
        for score in self._binding_scores.to_dict("records"):
            name = score["candidate"]
            if score["problem"]:
                yield f"{name} was not judged in full: {score['problem']}"
            elif "agreement" in minimums and math.isnan(score["agreement"]):
                raise InputError("The first output is no row of scores, so agreement needs answer=")
            elif minimums:
                for what in (what for what, least in minimums.items() if score[what] < least):
                    yield f"{name}'s {what} is {score[what]:.2%}, which is below {minimums[what]:.2%}."
            elif score["samples_with_faults"] > 0:
                yield f"{name} has a fault."

    def _fields(self) -> dict[str, Any]:
        names = ("reference", "count", "interrupted", "agrees", "scores", "layers", "samples")
        return {"network": self.network.name, "confidence": CONFIDENCE} | {name: getattr(self, name) for name in names}

    def _exhibits(self) -> Iterator[Any]:
        if len(self.layers):
            yield html.paragraph(html.picture(self.plot(), "Isolated and cumulative error along the network"))
        for name in self.candidates:
            layers, flips = (t[t.candidate == name].drop(columns="candidate") for t in (self.layers, self.flips))
            if len(layers) or len(flips):
                yield html.title(name)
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


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Unlike the normal approximation, it stays honest for few samples and near 100%."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre, half = share + z * z / (2 * count), z * math.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    low, high = ((centre + side * half) / (1 + z * z / count) for side in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)
