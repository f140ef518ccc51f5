"""The Repair tab."""

from typing import Any

import ipywidgets as widgets

from nnkit.display import text
from nnkit.errors import InputError
from nnkit.progress import Progress
from nnkit.repairs.repair import repair
from nnkit.repairs.result import Repair
from nnkit.repairs.scoring import METRICS
from nnkit.runtime import Runtime
from nnkit.widgets import code
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import code_of_unseen
from nnkit.widgets.messages import story_html
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, markup
from nnkit.widgets.picker import FALLBACK
from nnkit.widgets.saver import MODELS, REPORTS, Saver, model_file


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
        self._summary, self._plot = markup(), Picture("Quality against size")
        body = [self._summary, self.model, self._plot, self.report]
        super().__init__(bench, [self.metric, self.target], body, [bench.sources.samples_box, bench.sources.form_box])

    def plan(self) -> Job:
        source, config, metric, target = self.bench.source, self.bench.picker.config, self.metric.value, self._target()
        data, form = source.data.value, source.form.value
        if not form.name and config.backends[0] == FALLBACK:
            raise InputError(f"The model on {FALLBACK} is the reference. Choose another Form, or put a backend first.")
        if metric == "accuracy" and data.labels is None:
            raise InputError("These Samples have no labels. Choose another Metric.")
        name = f"{form.name} on " * bool(form.name) + config.backends[0]

        def compute(runtime: Runtime, progress: Progress) -> Repair:
            unseen, candidate = data[source.unseen], {name: (form.network(progress), config)}
            goal: dict[str, Any] = {"metric": metric, "target": target}
            return repair(source.network, unseen, candidate, runtime=runtime, progress=progress, **goal)

        keywords = [f"metric={metric!r}", *[f"target={target}"] * (target is not None)]
        candidate = f"(form, {code.of_config(config)})" if form.name else code.of_config(config)
        lines = [*code_of_unseen(form), self.bench.call("fix", "nk.repair", "net", "data", candidate, *keywords)]
        return self.bench.job(compute, source.of_data_set, [config], lines)

    def show(self, value: Repair, job: Job) -> Repair:
        self._summary.value = story_html(value)
        self._plot.show(value.plot)
        form = job.source.form.value.network(Progress())
        pins = ", ".join(f"{text.shorten(layer)} on {to}" for layer, to in value.config.pin.items())
        caveat = f"A file holds no pins. Where you deploy it, run {pins}." * bool(pins)
        file = model_file(f"{form.name}_repaired", form if form.source_file else job.source.network, job)
        self.model.offer(file, value.network.save, caveat)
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
