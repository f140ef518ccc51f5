"""Choosing a schedule for each task of one network: from the file, from the runtime's memory, or by a search."""

import dataclasses
import itertools
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnkit.backends.gpu_acc.builder import Builder
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.task import Task
from nnkit.backends.gpu_acc.tuning.bench import Bench
from nnkit.backends.gpu_acc.tuning.entries import Entry, ForeignContent, Key
from nnkit.backends.gpu_acc.tuning.file import TuningFile
from nnkit.backends.gpu_acc.tuning.search import Trial, search
from nnkit.errors import InputError, warn
from nnkit.progress import Progress

STAGE = "Tuning kernels"
_ONE_SEARCH_AT_A_TIME = threading.RLock()  # two would spoil each other's timings


@dataclass(frozen=True)
class Decision:
    """`origin` is "tuned" (in this load), "file" or "runtime"."""

    schedule: Schedule
    entry: Entry
    origin: str
    trials: Sequence[Trial] = ()


class Tuner:
    """Serves one load. `memory` is the runtime's, and gains every entry that is found or used."""

    def __init__(self, builder: Builder, memory: dict[Key, Entry], level: int, path: str) -> None:
        self._builder, self._memory, self._level = builder, memory, level
        self._file = TuningFile(path) if path else None
        self._stored = self._read_file()
        self._decisions: dict[Key, Decision | None] = {}
        self._built: set[str] = set()

    def key_of(self, task: Task) -> Key:
        handle = self._builder.device.handle
        inputs, outputs = (", ".join(f"{t.dtype}{list(t.shape)}" for t in ts) for ts in (task.inputs, task.outputs))
        shape = f"{' + '.join(layer.op for layer in task.layers)}: {inputs} -> {outputs}"
        return Key(handle.name.strip(), f"{handle.platform.name} {handle.driver_version}", task.key, shape)

    def decision(self, task: Task) -> Decision | None:
        """The best that is known, without any trial."""
        if not (self._stored or self._memory):
            return None  # a key takes time to work out
        if (key := self.key_of(task)) not in self._decisions:
            self._decisions[key] = self._recall(task, key)
        return self._decisions[key]

    def tune(self, tasks: Sequence[Task], progress: Progress) -> None:
        """Searches for each distinct task that has no answer at this level, the heaviest first."""
        if not self._level:
            return
        groups: dict[Key, list[Task]] = {}
        for task in tasks:
            if len(task.candidates(self._level)) > 1:
                groups.setdefault(self.key_of(task), []).append(task)
        answers = {key: self._answer(group[0]) for key, group in groups.items()}
        pending = [groups[key] for key, answer in answers.items() if not answer]
        unsaved = [answer.entry for answer in answers.values() if answer and answer.origin == "runtime"]
        if pending or unsaved:
            self._write_file(unsaved)  # which also finds an unwritable path, before any time is spent
        if not pending:
            return
        total, started = sum(len(group[0].candidates(self._level)) for group in pending), itertools.count()
        for task, *_ in sorted(pending, key=_operations, reverse=True):
            self._search(task, lambda: progress.report(STAGE, next(started), total))
        progress.report(STAGE, total, total)

    def _answer(self, task: Task) -> Decision | None:
        known = self.decision(task)
        return known if known and known.entry.level >= self._level else None

    def _search(self, task: Task, before_trial: Callable[[], None]) -> None:
        with _ONE_SEARCH_AT_A_TIME:
            found = search(Bench(task, self._builder, self._built), task.candidates(self._level), before_trial)
        values = json.loads(json.dumps(dataclasses.asdict(found.schedule)))  # as a file would give them back
        times = (float(f"{seconds * 1e3:.4g}") for seconds in (found.default_seconds, found.tuned_seconds))
        entry = Entry(self.key_of(task), self._level, values, *times)
        self._memory[entry.key] = entry
        self._decisions[entry.key] = Decision(found.schedule, entry, "tuned", found.trials)
        self._write_file([entry])

    def _recall(self, task: Task, key: Key) -> Decision | None:
        sources = {"file": self._stored, "runtime": self._memory}
        known = [(origin, entries[key]) for origin, entries in sources.items() if key in entries]
        for origin, entry in sorted(known, key=lambda pair: -pair[1].level):
            try:
                schedule = task.validate(entry.schedule)
            except InputError as error:
                warn(f"The tuning file's entry for {key.shape} is ignored: {error}")
            else:
                self._memory[key] = entry
                return Decision(schedule, entry, origin)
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
        warn(f"{error}. GpuAcc carries on without it.{advice}")


def _operations(tasks: Sequence[Task]) -> int:
    return sum(layer.attributes.count_operations(layer.operands) for task in tasks for layer in task.layers)
