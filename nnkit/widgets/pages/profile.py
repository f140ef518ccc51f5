"""The Profile tab."""

from functools import partial

import ipywidgets as widgets

from nnkit.errors import warn
from nnkit.profiling.result import Profile
from nnkit.progress import Progress
from nnkit.runtime import BackendOptions, Config, Model
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import Picture, markup

PLOTS = ("Time by layer", "The timeline", "The roofline", "This run beside the previous one")


class ProfilePage(Page):
    title = action = "Profile"
    hint = "Times every layer, and GpuAcc's kernels. Change something and profile again, to see both side by side."

    def __init__(self, bench: Bench) -> None:
        self.previous: Profile | None = None
        self._config: Config | None = None  # of the result
        self.runs = widgets.BoundedIntText(20, min=1, max=10_000, description="Runs")
        self._summary = markup()
        self._layers, self._timeline, self._roofline, self._beside = map(Picture, PLOTS)
        body = [self._summary, self._beside, self._layers, self._timeline, self._roofline]
        super().__init__(bench, [self.runs], body)

    def plan(self) -> Job:
        source, runs = self.bench.source, self.runs.value
        config = chosen = self.bench.picker.config
        if "GpuAcc" in (*config.backends, *config.pin.values()):
            config = config.replace(options=[*config.options, BackendOptions("GpuAcc", KernelProfilingEnabled=True)])
        given = self.bench.picker._runtime
        if is_tuned := bool(given and given.remembers):
            is_tuned = not any("TuningFile" in group for group in chosen.options)

        def use(model: Model, progress: Progress) -> tuple[Profile, Config]:
            if is_tuned:
                warn("The runtime that was passed in remembers tuned kernels, and uses them without a TuningFile.")
            return model.profile(source.inputs.value, runs=runs, progress=progress), chosen

        body = {"profile": f"model.profile(x, runs={runs})"}
        return self.bench.model_job(config, source.of_input, use, body)

    def show(self, value: tuple[Profile, Config], job: Job) -> Profile:
        result, config = value
        self.previous = self.result if self.job and self.job.source.model == job.source.model else None
        self._summary.value = result._repr_html_()
        if self.previous and self._config:
            self._beside.show(partial(result.plot_beside, self.previous, labels=tell_apart(config, self._config)))
        else:
            self._beside.show(None)
        self._layers.show(result.plot)
        self._timeline.show(result.plot_timeline)
        self._roofline.show(result.plot_roofline)
        self._config = config
        return result


def tell_apart(now: Config, before: Config) -> tuple[str, str]:
    """Names two runs by what differs between them."""
    ours, theirs = _settings(now), _settings(before)
    if ours == theirs:
        return "this run", "previous run"
    only_ours, only_theirs = (", ".join(s for s in a if s not in b) for a, b in ((ours, theirs), (theirs, ours)))
    return only_ours or f"without {only_theirs}", only_theirs or f"without {only_ours}"


def _settings(config: Config) -> list[str]:
    options = [f"{name}={value}" for group in config.options for name, value in group]
    pins = [f"{layer} on {backend}" for layer, backend in config.pin.items()]
    return [" + ".join(config.backends), *options, *pins, *["float16"] * config.reduce_fp32_to_fp16]
