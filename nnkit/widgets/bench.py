"""What the pages share: the controls, and the jobs that those describe."""

import dataclasses
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import ipywidgets as widgets

from nnkit.errors import InputError
from nnkit.files import expanded, file_version
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.runtime import Config, Model, Runtime
from nnkit.widgets import code
from nnkit.widgets.background import JobQueue
from nnkit.widgets.data_sets import Form
from nnkit.widgets.parts import offer
from nnkit.widgets.picker import FALLBACK, BackendPicker
from nnkit.widgets.readings import Reading
from nnkit.widgets.sources import Source, Sources

MODULE = "the module"  # as a reference. No backend's id has a space.


@dataclass(frozen=True)
class Candidates:
    """Every candidate runs `form`, and the reference runs the model, unless it is a PyTorch `module`."""

    form: Form
    by_name: Mapping[str, Config]
    reference: Config
    module: Reading[Any] | None

    @property
    def variable(self) -> str:
        """The reference's, in code."""
        return "module" if self.module else "net"

    @property
    def readings(self) -> list[Reading]:
        return [self.module] if self.module else []

    @property
    def configs(self) -> list[Config]:
        return [*self.by_name.values(), self.reference]

    @property
    def code(self) -> list[str]:
        entry = f"{{!r}}: ({self.form.variable}, {{}})" if self.form.name or self.module else "{!r}: {}"
        entries = (entry.format(name, code.of_candidate(config)) for name, config in self.by_name.items())
        return [code.call("candidates = ", *entries, brackets="{}")]

    @property
    def arguments(self) -> list[str]:
        return ["candidates", *[f"reference={code.of_config(self.reference)}"] * (self.reference != Config(FALLBACK))]

    def runnable(self, progress: Progress) -> dict[str, tuple[Network, Config]]:
        return {name: (self.form.network(progress), config) for name, config in self.by_name.items()}


class CandidateControls:
    def __init__(self, picker: BackendPicker, module: Any) -> None:
        self._picker, self._modules = (
            picker,
            [] if module is None else [(f"{type(module).__name__} in PyTorch", MODULE)],
        )
        self.together = widgets.Dropdown(options=[("each backend alone", False), ("the backends together", True)])
        self.reference = widgets.Dropdown(options=self._modules or [(FALLBACK, FALLBACK)], description="with")

    def refresh(self) -> None:
        names = sorted(self._picker.available, key=lambda name: (name != FALLBACK, name))
        offer(self.reference, [*self._modules, *zip(names, names, strict=True)])

    def chosen(self, source: Source) -> Candidates:
        """The reference's backend is no part of a candidate, or its layers would be credited to those that are named.

        Only a second form, or a module's export, can be worth running on it.
        """
        picker, form, module = (
            self._picker,
            source.form.value,
            source.module if self.reference.value == MODULE else None,
        )
        config, reference = picker.config, FALLBACK if module else self.reference.value or FALLBACK
        other = form.name or source.network.name * bool(module)
        names = [name for name in config.backends if name != reference] or [reference] * bool(other)
        if not names:
            raise InputError(f"Tick a backend to compare with {reference}, or choose another Form.")
        candidates = {
            f"{other} on " * bool(other) + " + ".join(group): config.replace(
                backends=dict.fromkeys([*group, FALLBACK]),
                options=picker._options_of({*group, FALLBACK, *config.pin.values()}),
            )
            for group in ([names] if self.together.value else [[name] for name in names])
        }
        baseline = Config(dict.fromkeys([reference, FALLBACK]), picker._options_of({reference}))
        return Candidates(form, candidates, baseline, module)


@dataclass(frozen=True)
class Job:
    """A piece of work, and the Python that does the same. Two jobs are equal if they would give the same result.

    Whatever is on show belongs to a job, and is true for as long as the controls describe an equal one.
    """

    code: str
    readings: tuple[Reading, ...]
    backends: tuple[Hashable, ...]  # their versions
    files: Mapping[str, Hashable]  # those that options name, with their versions
    runs_former_code: bool
    formats: tuple[str, ...] = field(compare=False)  # of the files that its first backend takes
    source: Source = field(compare=False)
    compute: Callable[[Runtime, Progress], Any] = field(compare=False)

    def done(self) -> "Job":
        """What the job itself wrote, such as a tuning file, does not outdate it."""
        return dataclasses.replace(self, files=_versions(self.files))


class Bench:
    def __init__(self, sources: Sources, picker: BackendPicker, on_show: Callable[[], None]) -> None:
        self.sources, self.picker, self.queue = sources, picker, JobQueue()
        self.pages: dict[str, Any] = {}
        self.openers: dict[str, Callable[[], Any]] = {}  # for each tab on show: brings it forward, and returns it
        self.candidates = CandidateControls(picker, sources.module)
        self.last_started: Any = None
        self.lock = threading.RLock()  # pages are refreshed from several threads
        self.on_show, self.is_closed = on_show, False
        self._runtime_code = code.of_object("runtime", picker._runtime, "the runtime")

    @property
    def source(self) -> Source:
        if self.sources.busy:
            raise InputError("Reading the file…")
        return self.sources.source

    def job(
        self,
        compute: Callable[[Runtime, Progress], Any],
        readings: Sequence[Reading],
        configs: Iterable[Config],
        lines: list[str],
    ) -> Job:
        """`readings` and `configs` are all that `compute` depends on. `lines` of Python do the same, after theirs."""
        for reading in (readings := list({id(reading): reading for reading in readings}.values())):
            reading.value  # noqa: B018 (raises if it could not be read)
        configs = list(configs)
        names = dict.fromkeys(name for config in configs for name in config._backend_ids)
        rows = [self.picker._rows[name] for name in names if name in self.picker._rows]
        if self.picker._runtime:
            needs = [self._runtime_code]
        else:
            plugins = {
                line.backend_id: line.info.origin for line in rows if line.info.dynamic or "@" in line.backend_id
            }
            needs = [f"# These backends must be loaded: {plugins!r}"] if plugins else []
        data = [reading.code for reading in readings if reading.code]
        script = "\n".join([*code.imports("\n".join(data)), *data, *needs, *lines, ""])
        paths = (v for config in configs for group in config.options for _, v in group if isinstance(v, str))
        versions, is_former = tuple(line.version for line in rows), any(line.is_outdated for line in rows)
        formats, source = rows[0].info._formats if rows else (), self.sources.source
        return Job(script, tuple(readings), versions, _versions(paths), is_former, formats, source, compute)

    def call(self, variable: str, function: str, *arguments: str) -> str:
        """The line of a feature that takes a runtime."""
        return code.call(f"{variable} = {function}", *arguments, *["runtime=runtime"] * bool(self.picker._runtime))

    def model_job(
        self,
        config: Config,
        form: Form,
        readings: Sequence[Reading],
        use: Callable[[Model, Progress], Any],
        body: Mapping[str, str],
    ) -> Job:
        """Loads the form, uses it and unloads it. `body` has each result's expression."""

        def compute(runtime: Runtime, progress: Progress) -> Any:
            with runtime.load(form.network(progress), config, progress=progress) as model:
                return use(model, progress)

        lines = [f"model = runtime.load({form.variable}, config)", *(f"{name} = {one}" for name, one in body.items())]
        return self.job(compute, readings, [config], self.with_runtime(config, lines))

    def with_runtime(self, config: Config, lines: list[str]) -> list[str]:
        block = lines if self.picker._runtime else ["with nk.Runtime() as runtime:", code.indented(lines)]
        return [f"config = {code.of_config(config)}", *block]

    @contextmanager
    def runtime(self) -> Iterator[Runtime]:
        """The user's, or else a new one: a runtime remembers things, such as tuned kernels, that no control shows."""
        given = self.picker._runtime
        with self.picker._in_use(), nullcontext(given) if given else Runtime() as runtime:
            yield runtime

    def refresh(self) -> None:
        with self.lock:
            if self.is_closed:  # a backend answered late
                return
            self.candidates.refresh()
            for page in self.pages.values():
                page.refresh()
            self.on_show()

    def look_outside(self) -> None:
        """Takes in what has changed on disk and in the notebook."""
        self.sources.follow()
        self.picker._follow_code()
        with self.lock:
            if any(page.planned and page.planned != page.planned.done() for page in self.pages.values()):
                self.refresh()

    def close(self) -> None:
        self.queue.cancel()
        self.sources.stop()
        self.queue.wait()
        with self.lock:
            self.is_closed = True


def _versions(texts: Iterable[str]) -> dict[str, Hashable]:
    return {text: file_version(text) if os.path.isfile(expanded(text)) else None for text in texts}  # noqa: PTH113
