"""Choosing a schedule for each kernel of one network: from the file, from the runtime's memory, or by a search."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from nnkit.errors import BackendError, InputError, warn
from nnkit.extras import Run, Trial, TunedKernel, TuningReport
from nnkit.graph import Layer
from nnkit.runtime import Backend, Option
from nnkit.tuning.file import TOP_LEVEL, Entry, ForeignContent, Key, TuningFile, is_setting
from nnkit.tuning.kernel import TunableKernel
from nnkit.tuning.search import (
    SHORTEST_SECONDS,
    KernelTester,
    SearchResult,
    Whole,
    is_faster,
    is_worth_going_on,
    search,
)

STAGE = "Tuning kernels"
_ONE_SEARCH_AT_A_TIME = threading.RLock()  # two would spoil each other's timings


@dataclass(frozen=True)
class Decision:
    """`origin` is "tuned" (in this load), "file" or "runtime"."""

    schedule: Any
    entry: Entry
    origin: str
    trials: Sequence[Trial] = ()


class Tuner:
    """Makes a backend tunable. Declare `Tuner.options`, and make one tuner for each instance of the backend.

    Results are kept under `device` and `driver`, and apply only where both are the same. `device` defaults to what the
    backend's `probe` says.
    """

    options = (
        Option(
            "TuningLevel",
            0,
            "How widely to search for each kernel's fastest schedule at loading. 0 only uses what is already known.",
            choices=("None", "Rapid", "Normal", "Exhaustive"),
        ),
        Option("TuningFile", "", "A JSON file of tuned schedules: read at loading, and added to as results arrive."),
    )

    def __init__(self, backend: Backend, device: str | None = None, driver: str = "") -> None:
        if any(option.name not in backend.settings for option in self.options):
            raise BackendError("a backend with a Tuner must declare nk.Tuner.options among its own")
        self._backend, self._device, self._driver = backend, backend.probe() if device is None else device, driver
        self._level, self._path = backend.settings["TuningLevel"], backend.settings["TuningFile"]
        self._memory: dict[Key, Entry] = backend._remembered
        self._file = TuningFile(self._path) if self._path else None
        self._stored = self._read_file()
        self._decisions: dict[Key, Decision | None] = {}
        self._seen: set[Layer] = set()

    def tune(self, kernels: Sequence[TunableKernel], whole: Whole | None = None) -> None:
        """Searches for each distinct kernel that has no result at the chosen level, the heaviest first.

        With `whole`, which runs the kernels together, the search stops when what is left cannot pay, and its winners
        stay only if they make the whole faster.
        """
        layers = {layer for kernel in kernels for layer in kernel.layers}
        # A layer that comes again, alone, is wanted for analysis, which should not wait for a search.
        if not self._level or (len(layers) == 1 and layers <= self._seen):
            return
        self._seen |= layers
        groups: dict[Key, list[TunableKernel]] = {}
        for kernel in kernels:
            if len(kernel.schedules(self._level)) > 1:
                groups.setdefault(self._key_of(kernel), []).append(kernel)
        answers = {key: self._answer(group[0]) for key, group in groups.items()}
        pending = [groups[key] for key, answer in answers.items() if not answer]
        unsaved = [answer.entry for answer in answers.values() if answer and answer.origin == "runtime"]
        if pending or unsaved:
            self._write_file(unsaved)  # which also finds an unwritable path, before any time is spent
        if not pending:
            return
        before = {kernel: self.schedule(kernel) for kernel in kernels}
        self._search_heaviest(pending, before, whole)
        after = [self.schedule(kernel) for kernel in kernels]
        if whole and after != [*before.values()]:
            self._backend.progress.report("Timing the winners together", 0, 1)
            with _ONE_SEARCH_AT_A_TIME:
                if not is_faster(whole, after, [*before.values()]):
                    self._write_file([self._take_back(kernel, before[kernel]) for kernel, *_ in pending])
            self._backend.progress.report("Timing the winners together", 1, 1)

    def schedule(self, kernel: TunableKernel) -> Any:
        """The best that is known, without any trial: from a search, the file or the runtime, or else the default."""
        known = self._decision(kernel)
        return known.schedule if known else kernel.schedules(0)[0]

    def report(self, kernels: Sequence[TunableKernel], untuned: Callable[[], Run]) -> TuningReport:
        """For `Workload(tuning=...)`. `untuned()` makes that workload with the default schedules."""
        tuned = [_reported(kernel, decision) for kernel in kernels if (decision := self._decision(kernel))]
        return TuningReport(tuned, self._path, untuned)

    def _key_of(self, kernel: TunableKernel) -> Key:
        inputs, outputs = (", ".join(f"{t.dtype}{list(t.shape)}" for t in ts) for ts in (kernel.inputs, kernel.outputs))
        shape = f"{' + '.join(layer.op for layer in kernel.layers)}: {inputs} -> {outputs}"
        return Key(self._device, self._driver, kernel.key, shape)

    def _decision(self, kernel: TunableKernel) -> Decision | None:
        if not (self._stored or self._memory):
            return None  # a key takes time to work out
        if (key := self._key_of(kernel)) not in self._decisions:
            self._decisions[key] = self._recall(kernel, key)
        return self._decisions[key]

    def _answer(self, kernel: TunableKernel) -> Decision | None:
        known = self._decision(kernel)
        return known if known and known.entry.level >= self._level else None

    def _search_heaviest(
        self, groups: list[list[TunableKernel]], schedules: dict[TunableKernel, Any], whole: Whole | None
    ) -> None:
        weights: dict[TunableKernel, float] = {k: sum(map(_operations, k.layers)) for k in schedules}
        if whole:
            weights = dict(zip(schedules, whole.kernel_seconds([*schedules.values()]), strict=True))
        totals = {group[0]: sum(weights[kernel] for kernel in group) for group in groups}
        order, gains = sorted(totals, key=totals.__getitem__, reverse=True), list[float]()
        total, started = sum(len(kernel.schedules(self._level)) for kernel in order), itertools.count()
        for kernel in order:
            if whole and not is_worth_going_on(self._level, [totals[one] for one in order], gains):
                break
            found = self._search(kernel, lambda: self._backend.progress.report(STAGE, next(started), total))
            gains.append(found.default_seconds / found.tuned_seconds)
        # The rest are noted as they are, so that a later load does not come back to them.
        if rest := order[len(gains) :]:
            self._write_file([self._decide(k, SearchResult(schedules[k], weights[k], weights[k], [])) for k in rest])
        self._backend.progress.report(STAGE, total, total)

    def _search(self, kernel: TunableKernel, before_trial: Callable[[], None]) -> SearchResult:
        schedules = kernel.schedules(self._level)
        if not all(dataclasses.is_dataclass(one) and all(map(is_setting, _values(one).values())) for one in schedules):
            raise BackendError("a schedule must be a dataclass of counts, flags, words and tuples of counts")
        with _ONE_SEARCH_AT_A_TIME, ExitStack() as stack:
            found = search(KernelTester(kernel, stack), schedules, before_trial)
        self._write_file([self._decide(kernel, found)])
        return found

    def _take_back(self, kernel: TunableKernel, earlier: Any) -> Entry:
        decision = self._decision(kernel)
        assert decision
        if decision.schedule == earlier:
            return decision.entry
        for trial in decision.trials:
            if trial.status == "won":
                trial.status, trial.detail = "within noise", "it won alone, but the whole model did not gain"
        seconds = decision.entry.default_ms / 1e3
        return self._decide(kernel, SearchResult(earlier, seconds, seconds, [*decision.trials]))

    def _decide(self, kernel: TunableKernel, found: SearchResult) -> Entry:
        times = (float(f"{max(s, SHORTEST_SECONDS) * 1e3:.4g}") for s in (found.default_seconds, found.tuned_seconds))
        entry = Entry(self._key_of(kernel), self._level, _values(found.schedule), *times)
        self._memory[entry.key] = entry
        self._decisions[entry.key] = Decision(found.schedule, entry, "tuned", found.trials)
        return entry

    def _recall(self, kernel: TunableKernel, key: Key) -> Decision | None:
        """Stored values only choose among the kernel's own schedules, so a file can put nothing else into a kernel."""
        sources = {"file": self._stored, "runtime": self._memory}
        known = [(origin, entries[key]) for origin, entries in sources.items() if key in entries]
        for origin, entry in sorted(known, key=lambda pair: -pair[1].level):
            for schedule in kernel.schedules(TOP_LEVEL):
                if _values(schedule) == _defaults(schedule) | entry.schedule:
                    self._memory[key] = entry
                    return Decision(schedule, entry, origin)
            problem = f"{str(entry.schedule)[:200]} is not among this kernel's schedules"
            warn(f"The tuning file's entry for {key.shape} is ignored: {problem}")
        return None

    def _read_file(self) -> dict[Key, Entry]:
        if not self._file:
            return {}
        try:
            entries = self._file.read()
        except InputError as error:
            if self._level and not isinstance(error, ForeignContent):
                raise
            self._do_without_file(error)
            return {}
        if not self._level and not self._file.path.exists():
            warn(f"The tuning file {self._file.path} does not exist. A TuningLevel above 0 would make it.")
        return entries

    def _write_file(self, entries: Sequence[Entry]) -> None:
        if self._file:
            try:
                self._file.add(entries)
            except ForeignContent as error:
                self._do_without_file(error)

    def _do_without_file(self, error: InputError) -> None:
        self._file = None
        advice = " Results stay in this runtime, whose save_tuning(path) writes them elsewhere." if self._level else ""
        warn(f"{error}. {type(self._backend).__name__} carries on without it.{advice}")


def _operations(layer: Layer) -> int:
    return layer.attributes.count_operations(layer.operands)


def _values(schedule: Any) -> dict[str, Any]:
    """As a file gives them back."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(schedule).items()}


def _defaults(schedule: Any) -> dict[str, Any]:
    """For the fields that a schedule has gained since a file was written."""
    return {field.name: field.default for field in dataclasses.fields(schedule) if isinstance(field.default, bool)}


def _reported(kernel: TunableKernel, decision: Decision) -> TunedKernel:
    entry = decision.entry
    return TunedKernel(
        key=entry.key,
        layer=max(kernel.layers, key=_operations).name,
        shape=entry.key.shape,
        schedule=_described(decision.schedule),
        is_default=decision.schedule == kernel.schedules(0)[0],
        default_ms=entry.default_ms,
        tuned_ms=entry.tuned_ms,
        level=entry.level,
        origin=decision.origin,
        trials=[dataclasses.replace(trial, schedule=_described(trial.schedule)) for trial in decision.trials],
    )


def _described(schedule: Any) -> str:
    """Leaves out the fields that have their default value."""
    values = ((field, getattr(schedule, field.name)) for field in dataclasses.fields(schedule))
    shown = {
        field.name: value if isinstance(value, tuple) else [value] for field, value in values if value != field.default
    }
    return " ".join(f"{name}={'x'.join(map(str, parts))}" for name, parts in shown.items())
