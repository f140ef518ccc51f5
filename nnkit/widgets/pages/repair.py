"""The Repair tab."""

from contextlib import suppress
from typing import Any

import ipywidgets as widgets

from nnkit.display import html, text
from nnkit.errors import InputError, NnkitError
from nnkit.evaluation.evaluate import evaluate
from nnkit.progress import Progress
from nnkit.repairs.repair import repair
from nnkit.repairs.result import Repair
from nnkit.repairs.scoring import METRICS
from nnkit.runtime import Runtime
from nnkit.tasks import Classification
from nnkit.widgets import code
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import code_of_unseen
from nnkit.widgets.messages import HOW_TO_SAVE, story_html
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, markup, reveal
from nnkit.widgets.picker import FALLBACK
from nnkit.widgets.saver import MODELS, REPORTS, Saver, model_file
from nnkit.widgets.sources import Source


class RepairPage(Page):
    title = action = "Repair"
    hint = (
        "Mends the form on the ticked backends, so that it follows the model on CpuRef more closely. Without a target, "
        "only what costs no size or time is changed. Cancel keeps the best so far."
    )

    def __init__(self, bench: Bench) -> None:
        self.metric = widgets.Dropdown(options=METRICS, description="Metric")
        self.target = widgets.Text(description="Target", placeholder="none, or like 0.95", continuous_update=False)
        self.model, self.report = Saver(bench, "Repaired model", MODELS), Saver(bench, "Report", REPORTS)
        self._summary, self._plot, self._answers = markup(), Picture("Quality against cost"), markup()
        body = [self._summary, self.model, self._plot, self._answers, self.report]
        super().__init__(bench, [self.metric, self.target], body, [bench.sources.samples_box, bench.sources.form_box])
        self.repaired: tuple | None = None  # the arguments of the last offer to save a model
        self.earlier_model = Saver(bench, "Repaired model", MODELS)
        self.children += (self.earlier_model,)
        reveal(self.earlier_model, False)

    def recall(self, repaired: tuple | None) -> None:
        """The repair from before the cell was run again can still be saved, if this kernel made it."""
        if repaired and self.recalled.value:
            self.repaired = repaired
            self.earlier_model.offer(*repaired)
            reveal(self.earlier_model, True)
        else:
            self.recalled.value = self.recalled.value.replace(HOW_TO_SAVE, "To save it, repair again.")

    def plan(self) -> Job:
        source, config, metric, target = self.bench.source, self.bench.picker.config, self.metric.value, self._target()
        data, form = source.data.value, source.form.value
        if not form.name and config.backends[0] == FALLBACK:
            raise InputError(f"The model on {FALLBACK} is the reference. Choose another Form, or put a backend first.")
        if metric == "accuracy" and data.labels is None:
            raise InputError("These Samples have no labels. Choose another Metric.")
        name = f"{form.name} on " * bool(form.name) + config.backends[0]

        def compute(runtime: Runtime, progress: Progress) -> tuple[Repair, str]:
            unseen, candidate = data[source.unseen], {name: (form.network(progress), config)}
            goal: dict[str, Any] = {"metric": metric, "target": target}
            fix = repair(source.network, unseen, candidate, runtime=runtime, progress=progress, **goal)
            return fix, _worst_photos(fix, source, runtime, progress)

        keywords = [f"metric={metric!r}", *[f"target={target}"] * (target is not None)]
        candidate = f"(form, {code.of_config(config)})" if form.name else code.of_config(config)
        choosing, samples = code_of_unseen(form)
        lines = [*choosing, self.bench.call("fix", "nk.repair", "net", samples, candidate, *keywords)]
        return self.bench.job(compute, source.of_data_set, [config], lines)

    def show(self, computed: tuple[Repair, str], job: Job) -> Repair:
        value, self._answers.value = computed
        self._summary.value = story_html(value)
        self._plot.show(value.plot)
        form = job.source.form.value.network(Progress())
        pins = ", ".join(f"{text.shorten(layer)} on {to}" for layer, to in value.config.pin.items())
        caveat = f"A file holds no pins. Where you deploy it, run {pins}." * bool(pins)
        file = model_file(f"{form.name}_repaired", form if form.source_file else job.source.network, job)
        self.repaired = file, value.network.save, caveat
        self.model.offer(*self.repaired)
        reveal(self.earlier_model, False)
        self.report.offer(f"{form.name}_repair.html", value.save)
        return value

    def _target(self) -> float | None:
        typed = self.target.value.strip().replace(",", ".")
        try:
            target = float(typed.removesuffix("%")) / (100 if typed.endswith("%") else 1) if typed else None
        except ValueError:
            target = -1
        if target is not None and not 0 <= target <= 1:
            raise InputError(f"Write the Target as a share, like 0.95 or 95%, not like {typed}")
        return target and round(target, 12)


def _worst_photos(fix: Repair, source: Source, runtime: Runtime, progress: Progress) -> str:
    """Of those that were held out, where there is something to draw. The repair stands without them."""
    data, name = source.data.value, "repaired"
    held_out = [number for number, sample in enumerate(data.names) if sample in fix._held_out]
    if data[0].is_photo and not (fix.interrupted or isinstance(fix._task, Classification)):
        with suppress(NnkitError):
            seen = evaluate(
                source.network, data[held_out], {name: fix}, runtime=runtime, progress=progress, layers=False
            )
            if seen._pictured[name] and not seen.interrupted:
                return html.heading("On the held-out samples") + seen._worst(name, held_out)._repr_html_()
    return ""
