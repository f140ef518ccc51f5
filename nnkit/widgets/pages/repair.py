"""The Repair tab."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from nnkit.display import html, text
from nnkit.errors import InputError, NnkitError
from nnkit.files import check_writable, one_command, protect, real_path
from nnkit.formats.saving import format_for
from nnkit.progress import Progress
from nnkit.repairs.repair import repair
from nnkit.repairs.result import Repair
from nnkit.repairs.scoring import METRICS
from nnkit.runtime import Runtime
from nnkit.widgets import code
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import code_of_unseen
from nnkit.widgets.messages import explain, story_html
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, button, markup, row, watch
from nnkit.widgets.picker import FALLBACK


class RepairPage(Page):
    title = action = "Repair"
    hint = (
        "Mends the form on the ticked backends, so that it follows the model on CpuRef more closely. Without a target, "
        "only what costs no size or time is changed. Cancel keeps the best so far."
    )

    def __init__(self, bench: Bench) -> None:
        self.metric = widgets.Dropdown(options=METRICS, description="Metric")
        self.target = widgets.Text(description="Target", placeholder="none, or like 0.95", continuous_update=False)
        self.file = widgets.Text(description="Save as", continuous_update=False)
        self.save = button(self._save, description="Save", icon="save")
        self._summary, self._saved, self._plot = markup(), markup(), Picture("Quality against size")
        self._replaceable = ""
        watch([self.file], self._forget_saving)
        body = [self._summary, self._plot, row(self.file, self.save, css="nnkit-file"), self._saved]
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
        arguments = f"net, data, {'(form, config)' if form.name else 'config'}", *keywords, "runtime=runtime"
        setup = [*code_of_unseen(form), f"config = {code.of_config(config)}"]
        body = [f"fix = {code.call('nk.repair', *arguments, indent=10)}"]
        return self.bench.job(compute, source.of_data_set, [config], setup, body)

    def show(self, value: Repair, job: Job) -> Repair:
        self._summary.value = story_html(value)
        self._plot.show(value.plot)
        self.file.value = f"{job.source.form.value.network(Progress()).name}_repaired.tflite"
        self._forget_saving()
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

    def _forget_saving(self) -> None:
        self._saved.value, self._replaceable, self.save.description = "", "", "Save"

    def _save(self) -> None:
        try:
            self._saved.value = self._write(self.file.value.strip().strip("\"'"))
        except NnkitError as error:
            self._saved.value = explain("Saving", error)
        self.bench.on_show()

    def _write(self, name: str) -> Markup:
        """A file that is there already takes a second click."""
        path = real_path(name)
        with one_command():
            for field in (self.bench.sources.model_field, self.bench.sources.form_field):
                protect(field.value.path)
            check_writable(path, format_for(name))
        if path.is_file() and name != self._replaceable:
            self._replaceable, self.save.description = name, "Replace"
            return html.note(f"{name} exists. Choose another name, or press Replace.", tone="warning")
        self.result.network.save(path)
        self._forget_saving()
        pins = ", ".join(f"{text.shorten(layer)} on {to}" for layer, to in self.result.config.pin.items())
        caveat = html.note(f"A file holds no pins. Where you deploy it, run {pins}.", tone="warning") if pins else ""
        return html.note(f"Saved {path}, {text.size(path.stat().st_size)}.", tone="good") + caveat
