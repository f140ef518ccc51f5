"""The Tune tab."""

import ipywidgets as widgets

from nnkit.display import html
from nnkit.errors import InputError, NnkitError
from nnkit.runtime import BackendOptions
from nnkit.tuning.file import TuningFile
from nnkit.tuning.result import Tuning
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, markup, watch

LEVEL, FILE, DEFAULT_FILE = "TuningLevel", "TuningFile", "tuning.json"


class TunePage(Page):
    """File is a second view of the tuned backends' TuningFile. They differ only while File is refused."""

    title = action = "Tune"
    hint = (
        "Searches for faster schedules of a backend's kernels, and keeps them in the file. Cancel keeps what was found."
    )

    def __init__(self, bench: Bench) -> None:
        self.level = widgets.Dropdown(options=[("Rapid", 1), ("Normal", 2), ("Exhaustive", 3)], description="Level")
        self.file = widgets.Text(description="File", placeholder=f"none yet: {DEFAULT_FILE}", continuous_update=False)
        self._summary, self._remark, self._plot = markup(), markup(), Picture("Each kernel before and after")
        self._option_was = ""
        watch([self.file], self._hand_over)
        super().__init__(
            bench, [self.level, self.file], [self._summary, self._remark, self._plot], [bench.sources.form_box]
        )

    def plan(self) -> Job:
        source, picker = self.bench.source, self.bench.picker
        if not (tuned := picker._having(LEVEL)):
            able = [name for name in picker.available if LEVEL in picker._rows[name].options.controls]
            advice = f"Tick {' or '.join(able)}" if able else "Nor has any that is available here"
            raise InputError(f"No ticked backend has kernels to tune. {advice}.")
        if refusal := _refusal(path := self.file.value.strip() or DEFAULT_FILE):
            raise InputError(f"{refusal}. Choose another File.")
        config = picker.config
        options = [group for group in config.options if group.backend_id not in tuned]
        for name in tuned:
            controls = picker._rows[name].options
            settings = (
                controls.changed | {LEVEL: self.level.value} | ({FILE: path} if FILE in controls.controls else {})
            )
            options.append(BackendOptions(name, **dict(sorted(settings.items()))))
        config, form, body = config.replace(options=options), source.form.value, {"tuning": "model.tuning"}
        return self.bench.model_job(config, form, source.of_form, lambda model, _: model.tuning, body)

    def show(self, value: Tuning, job: Job) -> Tuning:
        self._summary.value = value._repr_html_()
        self._plot.show(None if value.kernels.empty else value.plot)
        if DEFAULT_FILE in job.files and not (self.file.value or value.kernels.empty):
            self.file.value = DEFAULT_FILE
        return value

    def refresh(self) -> None:
        if (option := next(iter(self._options), None)) and option.value != self._option_was:
            self._option_was = self.file.value = option.value
        super().refresh()
        is_used = option and self.job and option.value in self.job.files
        self._remark.value = html.note(f"The other tabs use {self._option_was}, as TuningFile.") if is_used else ""

    @property
    def _options(self) -> list[widgets.Text]:
        return [self.bench.picker._rows[name].options.controls[FILE] for name in self.bench.picker._having(FILE)]

    def _hand_over(self) -> None:
        if not ((path := self.file.value.strip()) and _refusal(path)):
            for option in self._options:
                option.value = path


def _refusal(path: str) -> str:
    try:
        file = TuningFile(path)
        file.read()
    except NnkitError as error:
        return str(error).rstrip(".")
    return "" if file.path.parent.is_dir() else f"There is no folder {file.path.parent}"
