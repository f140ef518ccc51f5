"""The Compare tab."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from nnkit.comparison.answers import answers_of
from nnkit.comparison.compare import compare
from nnkit.comparison.result import Comparison
from nnkit.display import html, text
from nnkit.errors import NnkitError, collecting_warnings
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.runtime import Config, Runtime
from nnkit.runtime.effects import warn_of_idle_options
from nnkit.tensor import Arrays
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import stated_names
from nnkit.widgets.messages import story_html, where_raised
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, column, markup, offer, reveal, row
from nnkit.widgets.readings import Reading
from nnkit.widgets.saver import REPORTS, Saver

COLUMNS = ["layer", "verdict", "impact", "isolated", "cumulative", "unit", "cause", "backend", "op"]
MOST_ROWS = 15


class ComparePage(Page):
    title = action = "Compare"
    hint = "Runs the chosen backends beside the reference, layer by layer, to find where they differ and why."

    def __init__(self, bench: Bench) -> None:
        self.together, self.reference = bench.candidates.together, bench.candidates.reference
        self.candidate = widgets.Dropdown(description="Candidate")
        self.layer = widgets.Dropdown(description="Layer")
        self._summary, self._table, self._detail = markup(), markup(), markup()
        self._errors, self._heat_map = Picture("Error along the network"), Picture("Each layer's verdict")
        self._detail_plot = Picture("The layer's differences")
        self._browsed: Comparison | None = None
        closer = [markup(html.heading("One layer")), row(self.candidate, self.layer), self._detail, self._detail_plot]
        self._by_layer = column(self._errors, self._heat_map, *closer, self._table)
        self.report = Saver(bench, "Report", REPORTS)
        body = [self._summary, self._by_layer, self.report]
        super().__init__(bench, [self.together, self.reference], body, [bench.sources.form_box])
        self.on_view_change([self.candidate], self._show_candidate)
        self.on_view_change([self.layer], self._show_layer)

    def plan(self) -> Job:
        source = self.bench.source
        chosen = self.bench.candidates.chosen(source)
        stated = stated_names(source.model, source.labels)

        def compute(runtime: Runtime, progress: Progress) -> tuple[Comparison, Markup]:
            inputs, candidates = None if source.is_random else source.sample, chosen.runnable(progress)
            model = chosen.module.value if chosen.module else source.network
            inputs = source.shared.value.for_module if chosen.module else inputs
            settings: dict[str, Any] = {"reference": chosen.reference, "class_names": stated}
            result = compare(model, inputs, candidates, runtime=runtime, progress=progress, **settings)
            raised = Markup()
            for name, (network, config) in candidates.items():
                if network is not model:  # its inputs are of its own type, which only the comparison knows
                    continue
                if outputs := result.outputs[name]:
                    warn_of_idle_options(runtime, network, source.inputs.value, config, outputs, progress)
                else:
                    raised += _line_that_raises(runtime, network, source.inputs.value, config, progress)
            return result, raised

        names = ["class_names=names"] * bool(stated)
        x = ("None" if source.is_random else "x") if chosen.module else source.input_code
        call = self.bench.call("comparison", "nk.compare", chosen.variable, x, *chosen.arguments, *names)
        readings: list[Reading] = [source.model, source.labels, *source.of_input, *source.of_form, *chosen.readings]
        return self.bench.job(compute, readings, chosen.configs, [*chosen.code, call])

    def show(self, value: tuple[Comparison, Markup], job: Job) -> Comparison:
        result, raised = value
        self._browsed = None  # until both dropdowns belong to the new result
        answers = answers_of(result._findings, job.source.labels.value)._repr_html_()
        self._summary.value = story_html(result) + raised + html.paragraph(answers)
        self.report.offer(f"{job.source.network.name}_comparison.html", result.save)
        reveal(self._by_layer, not result.layers.empty)
        if not result.layers.empty:  # or no candidate could even be loaded, and the summary says why
            self._errors.show(result.plot)
            self._heat_map.show(result.plot_heatmap)
            offer(self.candidate, dict.fromkeys(result.layers.candidate))
            self.candidate.value = result.detail().candidate
            self._browsed = result
            self._show_candidate()
        return result

    def _show_candidate(self) -> None:
        if (result := self._browsed) is None:
            return
        rows = result.layers[result.layers.candidate == self.candidate.value]
        numbers, self._browsed = html.positions(rows.layer), None
        brief = text.brief_names(numbers, 44)
        offer(self.layer, [(f"{number}: {brief[name]}", name) for name, number in numbers.items()])
        self.layer.value, self._browsed = result.detail(None, self.candidate.value).layer.name, result
        table = html.frame(rows[COLUMNS], limit=MOST_ROWS, numbers=numbers)
        self._table.value = html.heading(f"Every layer on {self.candidate.value}") + table
        self._show_layer()

    def _show_layer(self) -> None:
        if result := self._browsed:
            detail = result.detail(self.layer.value, self.candidate.value)
            self._detail.value = detail._repr_html_()
            self._detail_plot.show(detail.plot)


def _line_that_raises(runtime: Runtime, network: Network, inputs: Arrays, config: Config, progress: Progress) -> Markup:
    """A comparison keeps only an error's words."""
    try:
        with collecting_warnings(), runtime.load(network, config, progress=progress) as model:
            model.run(inputs)
    except NnkitError as error:
        return where_raised(error.__cause__)
    return Markup()
