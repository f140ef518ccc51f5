"""The Run tab."""

from markupsafe import Markup

from nnkit.display import html
from nnkit.progress import Progress
from nnkit.runtime import Runtime
from nnkit.runtime.effects import warn_of_idle_options
from nnkit.tasks.answer import answer
from nnkit.tensor import Arrays
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.pages.page import Page
from nnkit.widgets.parts import markup
from nnkit.widgets.readings import Reading


class RunPage(Page):
    title = action = "Run"
    hint = "Runs the network once on the chosen backends, and shows its answer."

    def __init__(self, bench: Bench) -> None:
        self._answer = markup()
        self._named_by: Reading | None = None
        super().__init__(bench, [], [self._answer])

    def plan(self) -> Job:
        source, config = self.bench.source, self.bench.picker.config

        def compute(runtime: Runtime, progress: Progress) -> Arrays:
            with runtime.load(source.network, config, progress=progress) as model:
                outputs = model.run(source.inputs.value)
            warn_of_idle_options(runtime, source.network, source.inputs.value, config, outputs, progress)
            return outputs

        lines = self.bench.with_runtime(config, [f"outputs = runtime.load(net, config).run({source.input_code})"])
        return self.bench.job(compute, source.of_input, [config], lines)

    def show(self, value: Arrays, job: Job) -> Arrays:
        self._name(value, job)
        return value

    def refresh(self) -> None:
        super().refresh()
        if self.job and self.planned and not self.is_stale and self._named_by != self.planned.source.labels:
            self._name(self.result, self.planned)  # only a current result takes new names

    def _name(self, outputs: Arrays, job: Job) -> None:
        source, self._named_by = job.source, job.source.labels
        remark = html.note("The input is random data, so the outputs mean little.") if source.is_random else Markup()
        names = {} if source.labels.error else source.labels.value
        self._answer.value = remark + answer(source.network, source.sample, outputs, class_names=names)._repr_html_()
