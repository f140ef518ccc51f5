"""The Evaluate tab."""

from functools import partial
from typing import Any

import ipywidgets as widgets

from nnkit.display import html, text
from nnkit.errors import InputError
from nnkit.evaluation.evaluate import evaluate
from nnkit.evaluation.result import Evaluation
from nnkit.progress import Progress
from nnkit.runtime import Runtime
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import code_of_unseen
from nnkit.widgets.messages import story_html
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, button, column, markup, offer, reveal, row
from nnkit.widgets.readings import Reading
from nnkit.widgets.saver import MODELS, REPORTS, Saver, model_file
from nnkit.widgets.sources import Source

COLUMNS = ["layer", "verdict", "impact", "weight_impact", "activation_impact", "isolated", "unit", "backend", "op"]
MOST_ROWS = 10
MOST_VALUES = 10**6  # in a model's tensors. Beyond that, following every layer takes minutes.


class EvaluatePage(Page):
    title = action = "Evaluate"
    hint = (
        "Runs every sample on both sides, for accuracy and the answers that flip. By layer, it adds each one's impact."
    )

    def __init__(self, bench: Bench) -> None:
        self.by_layer = widgets.Checkbox(True, description="by layer", indent=False)
        self.by_layer.tooltip = "Measures each layer's impact. For a large model that takes minutes."
        self._sized: Reading | None = None
        self.candidate = widgets.Dropdown(description="Candidate")
        self.flip = widgets.Dropdown(description="Sample")
        self.examine = button(self._open, description="Open in Compare")
        self._summary, self._gallery, self._table, self._classes = markup(), markup(), markup(), markup()
        self._impact = Picture("The layers with the most impact")
        self._browsed: tuple[Evaluation, Source] | None = None
        self._flips = row(self.flip, self.examine)
        self._by_layer = column(self._impact, row(button(self._to_graph, description="Show on the graph")), self._table)
        controls = [bench.candidates.together, bench.candidates.reference, self.by_layer]
        self.model, self.report = Saver(bench, "Int8 model", MODELS), Saver(bench, "Report", REPORTS)
        shown = [row(self.candidate), self._classes, self._flips, self._gallery, self._by_layer]
        body = [self._summary, self.model, *shown, self.report]
        super().__init__(bench, controls, body, [bench.sources.samples_box, bench.sources.form_box])
        self.on_view_change([self.candidate], self._show_candidate)

    def plan(self) -> Job:
        source, by_layer = self.bench.source, self.by_layer.value
        data, chosen = source.data.value, self.bench.candidates.chosen(source)
        if len(data) == len(chosen.form.fitted_to):
            raise InputError("Quantizing takes the only sample. Give more Samples.")

        def compute(runtime: Runtime, progress: Progress) -> Evaluation:
            unseen, candidates = data[source.unseen], chosen.runnable(progress)
            settings: dict[str, Any] = {"reference": chosen.reference, "layers": by_layer}
            reference = chosen.module.value if chosen.module else source.network
            return evaluate(reference, unseen, candidates, runtime=runtime, progress=progress, **settings)

        keywords = ["layers=False"] * (not by_layer)
        choosing, samples = code_of_unseen(chosen.form)
        call = self.bench.call("evaluation", "nk.evaluate", chosen.variable, samples, *chosen.arguments, *keywords)
        lines = [*choosing, *chosen.code, call]
        return self.bench.job(compute, [*source.of_data_set, *chosen.readings], chosen.configs, lines)

    def show(self, value: Evaluation, job: Job) -> Evaluation:
        self._browsed, remark = None, ""
        if seen := job.source.form.value.fitted_to:
            quantized = job.source.form.value.network(Progress())
            self.model.offer(model_file(quantized.name, job.source.network, job), quantized.save)
            remark = html.paragraph(html.muted(f"Quantizing was fitted to {text.count(len(seen), 'other sample')}."))
        self._summary.value = story_html(value) + remark
        reveal(self.model, seen)
        self.report.offer(f"{job.source.network.name}_evaluation.html", value.save)
        offer(self.candidate, value.candidates)
        reveal(self.candidate, len(value.candidates) > 1)
        self._browsed = value, job.source
        self._show_candidate()
        return value

    def refresh(self) -> None:
        if (model := self.bench.sources.source.model) != self._sized and model.key and not model.error:
            self._sized = model
            if sum(tensor.size for tensor in model.value.activations) > MOST_VALUES:
                self.by_layer.value = False
        super().refresh()
        self.examine.disabled = self.is_stale or "Compare" not in self.bench.openers

    def _show_candidate(self) -> None:
        if self._browsed is None:
            return
        (result, source), name = self._browsed, self.candidate.value
        flips, layers = (table[table.candidate == name] for table in (result.flips, result.layers))
        numbers, flipped, names = source.unseen, set(flips["sample"]), source.data.value.names
        captions = {numbers[one.number]: result._caption(one, name) for one in result._kept if one.number in flipped}
        offer(self.flip, [(f"{n} {names[n]}".removesuffix(f" Sample {n}") + words, n) for n, words in captions.items()])
        self._gallery.value = result._worst(name, numbers)._repr_html_() if result._pictured[name] else ""
        classes = result.classes[result.classes.candidate == name].drop(columns="candidate")
        table = html.frame(classes.dropna(axis="columns", how="all"))
        self._classes.value = html.details(f"Every class, by {result.task.metric}", table) if len(classes) else ""
        self._impact.show(partial(result.plot_impact, name) if len(layers) else None)
        ranked = layers.sort_values("impact", ascending=False)[COLUMNS]
        table = html.frame(ranked, limit=MOST_ROWS, numbers=html.positions(layers.layer))
        self._table.value = html.heading(f"Every layer of {name}, by impact") + table
        reveal(self._flips, len(flips))
        reveal(self._by_layer, len(layers))

    def _open(self) -> None:
        self.bench.sources.input_field.text.value = f"sample {self.flip.value}"
        self.bench.openers["Compare"]().start()

    def _to_graph(self) -> None:
        self.bench.openers["Network"]().colour.value = "Impact"
