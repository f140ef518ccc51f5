"""The Profile tab."""

from collections.abc import Container
from functools import partial
from itertools import groupby

import ipywidgets as widgets

from nnkit.display import html, text
from nnkit.errors import warn
from nnkit.files import Kind
from nnkit.profiling.result import Profile
from nnkit.progress import Progress
from nnkit.runtime import BackendOptions, Config, Model
from nnkit.runtime.backend import KERNEL_PROFILING
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.data_sets import Form
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, markup
from nnkit.widgets.saver import Saver

LEGEND_WIDTH = 40
PLOTS = ("Time by layer", "The timeline", "The roofline", "This run beside the previous one")


class ProfilePage(Page):
    title = action = "Profile"
    hint = "Times every layer, and GpuAcc's kernels. Change something and profile again, to see both side by side."

    def __init__(self, bench: Bench) -> None:
        self.previous: Profile | None = None
        self._settings: list[str] = []  # of the result
        self.runs = widgets.BoundedIntText(20, min=1, max=10_000, description="Runs")
        self._summary = markup()
        self._layers, self._timeline, self._roofline, self._beside = map(Picture, PLOTS)
        self.trace = Saver(bench, "Trace", [Kind.TRACE])
        body = [self._summary, self._beside, self._layers, self._timeline, self._roofline, self.trace]
        super().__init__(bench, [self.runs], body, [bench.sources.form_box])

    def plan(self) -> Job:
        """Another form may have other inputs, so it is timed on random ones."""
        source, runs, picker = self.bench.source, self.runs.value, self.bench.picker
        form, chosen = source.form.value, picker.config
        clocks = [BackendOptions(name, KernelProfilingEnabled=True) for name in picker._having(KERNEL_PROFILING)]
        config = chosen.replace(options=[*chosen.options, *clocks])
        if is_tuned := bool(picker._runtime and picker._runtime.remembers):
            is_tuned = not any("TuningFile" in group for group in chosen.options)

        def use(model: Model, progress: Progress) -> tuple[Profile, list[str]]:
            if is_tuned:
                warn("The runtime that was passed in remembers tuned kernels, and uses them without a TuningFile.")
            inputs = None if form.name else source.inputs.value
            return model.profile(inputs, runs=runs, progress=progress), _settings(form, chosen)

        body = {"profile": f"model.profile({f'{source.input_code}, ' * (not form.name)}runs={runs})"}
        return self.bench.model_job(config, form, source.of_form if form.name else source.of_input, use, body)

    def show(self, value: tuple[Profile, list[str]], job: Job) -> Profile:
        result, settings = value
        self.previous = self.result if self.job and self.job.source.model == job.source.model else None
        self._summary.value, (now, before) = result._repr_html_(), tell_apart(settings, self._settings)
        self._beside.show(self.previous and partial(result.plot_beside, self.previous, labels=(now, before)))
        if self.previous:
            ours, theirs = (text.duration(one.ms / 1e3) for one in (result, self.previous))
            self._summary.value = html.note(f"{ours} a run ({now}), after {theirs} ({before}).") + result._repr_html_()
        self._layers.show(result.plot)
        self._timeline.show(result.plot_timeline)
        self._roofline.show(result.plot_roofline)
        self.trace.offer(f"{result.network.name}_trace.json", result.save)
        self._settings = settings
        return result


def tell_apart(now: list[str], before: list[str]) -> tuple[str, str]:
    """Names two runs by what differs between their settings. Of two paths, only the parts that differ are told."""

    def only(ours: list[str], theirs: list[str]) -> str:
        others = {name: value.split("/") for name, _, value in (setting.partition("=") for setting in theirs)}
        differing = (setting.partition("=") for setting in ours if setting not in theirs)
        return ", ".join(name + sign + _own_parts(value, others.get(name, ())) for name, sign, value in differing)

    ours, theirs = only(now, before), only(before, now)
    names = ours or f"without {theirs}", theirs or f"without {ours}"
    return names if len({text.shorten(name, LEGEND_WIDTH) for name in names}) > 1 else ("this run", "previous run")


def _own_parts(path: str, shared: Container[str]) -> str:
    parts = ("…" if part in shared else part for part in path.split("/"))
    return "/".join(part for part, _ in groupby(parts))


def _settings(form: Form, config: Config) -> list[str]:
    options = [f"{name}={value}" for group in config.options for name, value in group]
    pins = [f"{layer} on {backend}" for layer, backend in config.pin.items()]
    halves = ["float16"] * config.reduce_fp32_to_fp16
    return [form.name or "the model itself", " + ".join(config.backends), *options, *pins, *halves]
