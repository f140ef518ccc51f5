"""What `nk.compare` returns."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit.comparison import report
from nnkit.comparison.findings import CandidateFindings, Findings, LayerFinding
from nnkit.comparison.reproducer import save_reproducer
from nnkit.comparison.summary import comparison_story, layer_story
from nnkit.comparison.table import COLUMNS
from nnkit.data.labels import ClassNamesLike, class_names_of
from nnkit.display.results import Record, Report, Result
from nnkit.display.story import Story
from nnkit.errors import InputError, suggest
from nnkit.graph import Layer
from nnkit.judging.tolerance import ToleranceLike
from nnkit.progress import Progress, reporting
from nnkit.runtime import Recipe
from nnkit.tensor import Arrays

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nnkit.repairs.what_if import WhatIf
    from nnkit.tasks.answer import Answer


class Comparison(Report):
    """Shows as a summary in words.

    A layer's isolated error is what it adds when fed the reference's inputs, and its verdict rests on that. Its
    cumulative error is what is left after every layer before it has run on the candidate too.
    """

    _FORMAT = "nnkit-comparison", 1

    def __init__(self, findings: Findings, rows: Sequence[dict[str, Any]], recipe: Recipe) -> None:
        self._findings, self._rows, self._recipe = findings, rows, recipe
        self.candidates: list[str] = list(findings.candidates)
        self.outputs: dict[str, Arrays] = {name: found.outputs for name, found in findings.candidates.items()}
        self.reference_outputs: Arrays = findings.run.outputs

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """A row for each candidate and layer."""
        import pandas as pd

        return pd.DataFrame(self._rows, columns=None if self._rows else ["candidate", *COLUMNS])

    @property
    def agrees(self) -> bool:
        """True if something was judged, there is no fault, and no answer changed except at a near tie."""
        return self._findings.agrees

    def assert_close(self) -> None:
        """Raises an AssertionError with the summary, unless the candidates agree."""
        __tracebackhide__ = True
        if not self.agrees:
            raise AssertionError(repr(self))

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Isolated and cumulative error along the network."""
        from nnkit.comparison.plots.errors import plot_errors

        return plot_errors(self._findings, ax)

    def plot_heatmap(self, ax: "Axes | None" = None) -> "Figure":
        """Each layer's verdict, for each candidate."""
        from nnkit.comparison.plots.heatmap import plot_heatmap

        return plot_heatmap(self._findings, ax)

    def detail(self, layer: Layer | str | int | None = None, candidate: str | None = None) -> "LayerDetail":
        """One layer, or its name or number, of one candidate. What is left out is chosen to show the worst."""
        layer = layer.name if isinstance(layer, Layer) else layer
        among = self._findings.candidates.values() if candidate is None else [self._candidate(candidate)]
        pairs = [
            (found, finding)
            for found in among
            for number, finding in enumerate(found.layers)
            if layer in (None, number, finding.layer.name)
        ]
        if not pairs:
            names = (finding.layer.name for found in among for finding in found.layers)
            raise InputError(f"There is no layer {layer!r}. {suggest(str(layer), names)}")
        return LayerDetail(self, *max(pairs, key=lambda pair: pair[1].severity))

    def answer(self, class_names: ClassNamesLike = None) -> "Answer":
        """Each side's answer as `nk.answer` shows it, with what differs from the reference's marked."""
        from nnkit.comparison.answers import answers_of

        return answers_of(self._findings, class_names_of(class_names))

    def what_if(
        self, candidate: str | None = None, tolerance: ToleranceLike = None, *, progress: Progress | None = None
    ) -> "WhatIf":
        """Finds few layers to pin to the reference, so that the outputs come within the tolerance."""
        from nnkit.repairs.what_if import what_if

        if candidate is None and len(self.candidates) > 1:
            raise InputError(f"Say which candidate: {', '.join(self.candidates)}")
        found = self._candidate(self.candidates[0] if candidate is None else candidate)
        with reporting(progress) as reporter:
            return what_if(
                self._findings, found, self._findings.tolerance.changed_by(tolerance), self._recipe, reporter
            )

    def _fields(self) -> dict[str, Any]:
        return report.fields(self._findings, self._rows)

    def _exhibits(self) -> Iterable[Any]:
        return report.exhibits(self._findings, self._rows)

    def _record(self) -> Record:
        return Record(self.agrees, report.provenance_of(self._findings, self._recipe))

    def _candidate(self, name: str) -> CandidateFindings:
        if name not in self.candidates:
            raise InputError(f"There is no candidate {name!r}. {suggest(name, self.candidates)}")
        return self._findings.candidates[name]

    def _story(self) -> Story:
        return comparison_story(self._findings)


class LayerDetail(Result):
    """One layer in isolation: its `inputs`, and its `expected` and `actual` outputs, each by tensor name."""

    def __init__(self, comparison: Comparison, candidate: CandidateFindings, finding: LayerFinding) -> None:
        self._comparison, self._candidate, self._finding = comparison, candidate, finding
        self.candidate, self.layer = candidate.name, finding.layer
        self.inputs, self.expected, self.actual = (
            finding.evidence.inputs,
            finding.evidence.expected,
            finding.evidence.actual,
        )

    def plot(self, ax: "Sequence[Axes] | Axes | None" = None) -> "Figure":
        """A histogram of the differences, and maps of them by position and by channel. `ax` takes up to three axes."""
        from nnkit.comparison.plots.layer import plot_layer

        return plot_layer(self._candidate.name, self._finding, ax)

    def save_reproducer(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the layer as a model file, its inputs, both outputs and `reproduce.py`. Returns the folder."""
        return save_reproducer(
            folder, self._comparison._findings, self._candidate, self._finding, self._comparison._recipe
        )

    def _story(self) -> Story:
        return layer_story(self._candidate, self._finding)
