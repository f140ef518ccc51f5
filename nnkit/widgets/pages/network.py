"""The Network tab, whose drawing is coloured by backend, time, error or impact."""

import math
from concurrent.futures import Future
from typing import Any

import ipywidgets as widgets
import pandas as pd
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnkit.display import html, text
from nnkit.display.colours import verdict_colour
from nnkit.errors import warn
from nnkit.graph import Layer
from nnkit.graph.card import full_name, layer_html, size_of
from nnkit.graph.drawing import Drawing, Paint, strip
from nnkit.runtime.cards import backend_counts, by_backend, placement_html
from nnkit.runtime.tables import placement_frame
from nnkit.widgets.attempt import Outcome, after, ask
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.code import for_notebook
from nnkit.widgets.data_sets import Form
from nnkit.widgets.messages import report
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Graph, button, column, markup, offer, reveal, row

_SEVERITY = {"fault": 3, "close": 2, "exact": 1}
PLACING_SECONDS = 20


def by_time(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From a profile's layers, the paints and their legend."""
    timed = layers.dropna(subset="ms")
    slowest = max(timed.ms, default=0) or 1
    paints = {
        layer: Paint(_heat(ms / slowest), text.duration(ms / 1e3))
        for layer, ms in zip(timed.layer, timed.ms, strict=True)
    }
    return paints, _ramp(text.duration(slowest / 1e3), "for each layer")


def by_error(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From a comparison's layers. Each layer shows its worst candidate."""
    rows: list[Any] = list(layers.itertuples())
    worst = {row.layer: row for row in sorted(rows, key=lambda row: (_SEVERITY.get(row.verdict, 0), row.isolated))}
    paints = {
        layer: Paint(verdict_colour(row.verdict), _error(row.isolated, row.unit) if row.isolated > 0 else row.verdict)
        for layer, row in worst.items()
    }
    verdicts = [row.verdict for row in worst.values()]
    counts = (html.verdict_badge(verdict) + f" {verdicts.count(verdict)}" for verdict in dict.fromkeys(verdicts))
    return paints, html.join([*counts, html.muted("by each layer's own error")], "\N{EM SPACE}")


def by_impact(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From an evaluation's layers. Each layer shows its worst candidate."""
    impacts = layers.groupby("layer").impact.max().dropna()
    largest = max(impacts[impacts < math.inf], default=0) or 1
    paints = {
        str(layer): Paint(_heat(min(impact / largest, 1)), text.percent(impact)) for layer, impact in impacts.items()
    }
    return paints, _ramp(text.percent(largest), "of the outputs, by each layer alone")


def impacts_of(layers: pd.DataFrame, layer: str) -> Markup:
    rows: list[Any] = list(layers[layers.layer == layer].dropna(subset="impact").itertuples())
    return html.join(
        html.element("div", "", f"{row.candidate}: {text.percent(row.impact)} of the outputs") for row in rows
    )


def time_of(layers: pd.DataFrame, layer: str) -> Markup:
    rows: list[Any] = list(layers[layers.layer == layer].dropna(subset="ms").itertuples())
    return html.join(
        html.join(
            [f"{text.duration(row.ms / 1e3)}, {row.share:.1%} of the layers' time", html.muted(f"({row.method})")], " "
        )
        for row in rows
    )


def errors_of(layers: pd.DataFrame, layer: str) -> Markup:
    """A line for each candidate."""
    rows: list[Any] = list(layers[layers.layer == layer].itertuples())
    lines = (html.verdict_badge(row.verdict) + f" {row.candidate}: {_finding(row)}" for row in rows)
    return html.join(html.element("div", "margin-bottom:2px", line) for line in lines)


def _finding(row: Any) -> str:
    if row.verdict not in _SEVERITY:
        return "did not run it"
    cause = f" ({row.cause})" if row.cause else ""
    return f"{_error(row.isolated, row.unit)} of its own{cause}, {text.figure(row.cumulative)} cumulative"


def _error(value: float, unit: str) -> str:
    return f"{value:.2g} {unit}" if unit != "steps" else "1 step" if value == 1 else f"{text.figure(value)} steps"


def _ramp(top: str, meaning: str) -> Markup:
    steps = html.join(html.element("span", f"padding:0 6px;background:{_heat(step / 9)}") for step in range(10))
    return html.join(["0", steps, top, html.muted(meaning)], "\N{EN SPACE}")


def _heat(share: float) -> str:
    return to_hex(colormaps["YlOrBr"](0.05 + 0.85 * max(share, 0)))


# For each measure: the tab that takes it, how it paints the graph, and what it says of one layer.
MEASURES = {
    "Time": ("Profile", by_time, time_of),
    "Error": ("Compare", by_error, errors_of),
    "Impact": ("Evaluate", by_impact, impacts_of),
}


class NetworkPage(Page):
    """Follows the controls at once, on the backends' word. Compiling confirms that, and gives the kernels' source."""

    title, action = "Network", "Compile"

    def __init__(self, bench: Bench) -> None:
        self.placement: pd.DataFrame | None = None
        self.colour = widgets.ToggleButtons(options=["Backend", *MEASURES], description="Colour by")
        self.graph = Graph()
        self.pin = widgets.Dropdown(description="Pin to")
        self._drawing: Drawing | None = None
        self._placed: Job | None = None
        self._problems = Markup()
        self._question: Future[Outcome] | None = None
        self._is_inspecting = False
        self._legend, self._heading, self._facts = markup(), markup(), markup()
        self._measure = button(self._take_measure, icon="play")
        inspector = column(self._heading, row(self.pin), self._facts, css="nnkit-inspector")
        drawing = column(row(self._legend, self._measure, css="nnkit-row nnkit-legend"), self.graph)
        super().__init__(bench, [self.colour], [row(drawing, inspector, css="nnkit-split")])
        self.button.button_style, self.button.tooltip = "", "Confirm the placement, and get the kernels' source"
        self.graph.observe(lambda _: self._select(), "selected")
        self.on_view_change([self.pin], self._pin_selected)

    @property
    def layer(self) -> Layer | None:
        index = self.graph.selected
        return self._drawing.network.layers[index] if self._drawing and index is not None else None

    def plan(self) -> Job:
        return self.bench.model_job(
            self.bench.picker.config,
            Form.itself(self.bench.source.network),
            [self.bench.source.model],
            lambda model, _: (model.placement, model.kernel_sources),
            {"placement": "model.placement", "kernel_sources": "model.kernel_sources"},
        )

    def wait(self) -> None:
        """Until the backends have said which layers they take, or their time is up."""
        while (question := self._question) and not self.bench.is_closed:
            question.result()
            self.bench.refresh()

    def static_html(self) -> Markup:
        if self._drawing is None or self.placement is None:
            return self._problems
        return placement_html(self._drawing.network, self.placement)

    def _present(self, obstacle: str) -> None:
        model, planned = self.bench.sources.source.model, self.planned
        network = None if model.error else model.value
        if network is not None and (self._drawing is None or self._drawing.network is not network):
            self.graph.selected = None
            self._drawing = Drawing(network)
        if planned is None:
            self.placement, self._placed, self._question, self._problems = None, None, None, html.note(obstacle)
        elif planned != self._placed:
            self._ask(planned)
        if self._question and self._question.done():
            self._take_answer(self._question.result())
        if self._is_compiled:
            self.placement = self.result[0]
        self._banner.value = self._failure_html() or self._problems
        self.copy.text = for_notebook(planned.code) if planned else ""
        reveal(self._body, network is not None)
        reveal(self._remarks, self._is_compiled)
        if self._drawing:
            paints, self._legend.value = self._paints()
            with self.graph.hold_sync():
                self.graph.strip, self.graph.svg = strip(self._drawing.network, paints), self._drawing.svg(paints)
            self._inspect()

    @property
    def _is_compiled(self) -> bool:
        return self.job is not None and not self.is_stale

    def _ask(self, planned: Job) -> None:
        network, config, is_overdue = planned.source.network, self.bench.picker.config, after(PLACING_SECONDS)

        def place() -> pd.DataFrame:
            with self.bench.runtime() as runtime:
                placement = placement_frame(network, runtime.place(network, config))
            for name in sorted({group.backend_id for group in config.options} - set(placement.backend)):
                warn(f"{name} takes no layer, so its options have no effect.")
            return placement

        def should_stop(so_far: Outcome) -> bool:
            return self._placed is not planned or self.comm is None or is_overdue(so_far)

        self.placement, self._placed = None, planned
        self._problems = html.note("The backends have not yet said which layers they take.")
        self._question = ask(place, should_stop, self.bench.refresh, is_patient=self._question is None)

    def _take_answer(self, outcome: Outcome) -> None:
        if outcome.was_cancelled:
            outcome.warnings.append(f"The backends did not say within {PLACING_SECONDS} s which layers they take.")
        self.placement, self._question, self._problems = outcome.value, None, report("Placing the layers", outcome)

    def _paints(self) -> tuple[dict[str, Paint], Markup]:
        if self.colour.value not in MEASURES:
            reveal(self._measure, False)
            placement = self.placement
            return ({}, Markup()) if placement is None else (by_backend(placement), backend_counts(placement))
        title, paint, _ = MEASURES[self.colour.value]
        page, layers = self.bench.pages[title], self._measured(title)
        self._measure.description, self._measure.disabled = page.action, page.button.disabled
        reveal(self._measure, layers is None or page.is_stale)
        if layers is None:
            return {}, html.muted("Not measured yet.")
        paints, legend = paint(layers)
        assert self._drawing
        if unplaced := len(paints.keys() - {layer.name for layer in self._drawing.network.layers}):
            legend += html.muted(f" The other form has {text.count(unplaced, 'layer')} that this graph lacks.")
        return paints, legend + self._stale_mark(title)

    def _measured(self, title: str) -> pd.DataFrame | None:
        """Another tab's table of layers, if it is of this network."""
        page = self.bench.pages[title]
        is_of_this = page.job and self._drawing and page.job.source.model == self.bench.sources.source.model
        return page.result.layers if is_of_this and len(page.result.layers) else None

    def _stale_mark(self, title: str) -> Markup:
        return html.join([" ", html.badge("stale", "#666666")]) if self.bench.pages[title].is_stale else Markup()

    def _take_measure(self) -> None:
        """If the tab lacks something, it comes forward to say so."""
        page = self.bench.pages[title := MEASURES[self.colour.value][0]]
        if title == "Evaluate":
            page.by_layer.value = True
        if page.planned is None and title in self.bench.openers:
            self.bench.openers[title]()
        else:
            page.start()

    def _select(self) -> None:
        with self.bench.lock:
            self._inspect()
        has_kernel = self.layer and self._placement_of(self.layer).get("backend", "").startswith("GpuAcc")
        if has_kernel and not (self._is_compiled or self.is_pending):
            self.start()

    def _inspect(self) -> None:
        reveal(self.pin, layer := self.layer)
        if layer is None:
            self._heading.value, self._facts.value = self._overview(), ""
            return
        picker = self.bench.picker
        self._is_inspecting = True
        offer(self.pin, [("no backend", ""), *((name, name) for name in picker.available)])
        pinned = picker._pin.get(layer.name)
        self.pin.index = picker.available.index(pinned) + 1 if pinned in picker.available else 0
        self._is_inspecting = False
        self._heading.value = html.heading(f"Layer {self.graph.selected}: {layer.op}") + full_name(layer.name)
        self._facts.value = html.facts(self._findings(layer)) + layer_html(layer) + self._kernel(layer)

    def _overview(self) -> Markup:
        if self._drawing is None:
            return Markup()
        network = self._drawing.network
        advice = html.muted("Click a layer to see its tensors, time, error and kernel, or to pin it to a backend.")
        return html.heading(html.name(network.name)) + html.paragraph(size_of(network)) + html.paragraph(advice)

    def _findings(self, layer: Layer) -> dict[str, Any]:
        placed = self._placement_of(layer)
        findings = {"Runs on": html.backend_badge(placed["backend"])} if placed else {}
        if placed.get("reason"):
            findings["Because"] = placed["reason"]
        for measure, (title, _, describe) in MEASURES.items():
            layers, absent = self._measured(title), html.muted(f"{title} to see it")
            findings[measure] = absent if layers is None else describe(layers, layer.name) + self._stale_mark(title)
        return findings

    def _kernel(self, layer: Layer) -> Markup:
        source = self.result[1].get(layer.name) if self._is_compiled else None
        return html.details("Kernel source", html.code(source), expanded=True) if source else Markup()

    def _placement_of(self, layer: Layer) -> dict[Any, Any]:
        rows = [] if self.placement is None else self.placement[self.placement.layer == layer.name].to_dict("records")
        return rows[0] if rows else {}

    def _pin_selected(self) -> None:
        if self.layer and not self._is_inspecting:
            self.bench.picker.pin(self.layer.name, self.pin.value or None)
