"""Sharing a long evaluation's samples with processes of nnkit's own, on the cores that would lie idle.

They only save time. The calling process works too, and does whatever one of them fails at, so that results, warnings
and errors are those of a serial run.
"""

import io
import itertools
import math
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from types import FunctionType
from typing import NamedTuple

import cloudpickle
import psutil

from nnkit.data.samples import Loaded, Sample
from nnkit.errors import InputError, collecting_warnings, warn
from nnkit.evaluation.blas import blas_threads
from nnkit.evaluation.evaluator import Comparing, Numbered
from nnkit.evaluation.outcomes import SampleResult
from nnkit.evaluation.workers import POLL_SECONDS, WorkProcess
from nnkit.graph import Network
from nnkit.runtime import Recipe

WORTH_SECONDS = 2.0  # of work left for each assistant, which needs about half of that to start
TASK_SECONDS = 0.04  # of work in a task, beside which its round trip is nothing
MOST_ASSISTANTS, MOST_IN_A_TASK = 7, 32
TASKS_AHEAD = 3  # for each process
SPARE_MEMORY = 0.5  # the share of what is free that assistants may take
STOCK_PACKAGES = {"nnkit", "numpy", "ml_dtypes", "cloudpickle", *sys.stdlib_module_names}

Do = Callable[[Numbered], SampleResult]


class _Task(NamedTuple):
    """Its future gets the results, and the warnings that came with them."""

    samples: Sequence[Numbered]
    future: Future[tuple[list[SampleResult], list[str]]]

    def run(self, work: Callable[[Sequence[Numbered]], list[SampleResult]]) -> None:
        with collecting_warnings() as warnings:
            self.future.set_result((work(self.samples), warnings))


@dataclass(frozen=True, eq=False)
class _ReadSample(Sample):
    """Reading stays in this process and in order, with the user's `preprocess` and settings of Pillow."""

    content: Loaded | InputError

    @classmethod
    def of(cls, sample: Sample, network: Network) -> "_ReadSample":
        try:
            inputs, frame, digest = sample.load(network)
        except InputError as error:
            return cls(sample.name, error, label=sample.label)
        copies = {name: array.copy() for name, array in inputs.items()}  # the next may come in the same buffer
        return cls(sample.name, Loaded(copies, frame, digest), label=sample.label)

    def load(self, network: Network) -> Loaded:
        if isinstance(self.content, InputError):
            raise self.content
        return self.content


class Crew:
    """For a job on stock backends. `total` is the number of samples, or 0 if that is unknown."""

    def __init__(self, job: Comparing, recipe: Recipe, total: int) -> None:
        self._job, self._recipe, self._total = job, recipe, total
        self._open: SimpleQueue[_Task | None] = SimpleQueue()

    def results(
        self, do: Do, samples: Iterable[Numbered], tick: Callable[[], None]
    ) -> Generator[SampleResult, None, None]:
        stream = ((number, _ReadSample.of(sample, self._job.reference.network)) for number, sample in samples)
        room, seconds = min(blas_threads() - 1, MOST_ASSISTANTS), deque[float](maxlen=4)
        for done, sample in enumerate(stream, 1):
            started = time.perf_counter()
            result = do(sample)
            seconds.append(time.perf_counter() - started)
            yield result
            each = min(seconds)  # a first sample also waits for things to be compiled
            wanted = min(room, int(each * (self._total - done if self._total else done) / WORTH_SECONDS))
            if done == 1 or not wanted or result.skipped:
                continue
            if (count := min(wanted, _as_many_as_fit())) and (package := _packed(self._job, self._recipe)):
                with ExitStack() as stack:
                    self._hire(count, package, sample, result, stack)
                    size = min(math.ceil(TASK_SECONDS / each), MOST_IN_A_TASK)
                    yield from self._together(do, stream, size, TASKS_AHEAD * (count + 1), tick)
            break
        yield from map(do, stream)

    def _hire(self, count: int, package: bytes, sample: Numbered, result: SampleResult, stack: ExitStack) -> None:
        for _ in range(count):
            process = WorkProcess()
            thread = threading.Thread(target=self._assist, args=(process, package, sample, result), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(process.close)
        for _ in range(count):
            stack.callback(self._open.put, None)

    def _assist(self, process: WorkProcess, package: bytes, sample: Numbered, result: SampleResult) -> None:
        """It gets tasks only if it repeats a result of this process, as it would not on another device."""

        def work(samples: Sequence[Numbered], package: bytes | None = None) -> list[SampleResult]:
            if (results := process.ask(("crew", samples, package))) is None:
                raise ChildProcessError("It has started afresh, without the job")
            if any(result.skipped for result in results):
                raise ChildProcessError("It cannot read a label's file, which this process may")
            return results

        task = None
        try:
            with collecting_warnings():  # this process has given them already
                is_trusted = result.repeats(*work([sample], package))
            while is_trusted and (task := self._open.get()):
                task.run(work)
        except Exception:
            if task:
                self._open.put(task)
        process.close()

    def _together(
        self, do: Do, stream: Iterator[Numbered], size: int, ahead: int, tick: Callable[[], None]
    ) -> Iterator[SampleResult]:
        chunks, pending = iter(lambda: list(itertools.islice(stream, size)), []), deque[_Task]()
        while True:
            for chunk in itertools.islice(chunks, ahead - len(pending)):
                pending.append(task := _Task(chunk, Future()))
                if all(isinstance(sample.content, Loaded) for _, sample in chunk):
                    self._open.put(task)
                else:
                    _do_here(task, do)
            if not pending:
                return
            if pending[0].future.done():
                results, warnings = pending.popleft().future.result()
                for message in warnings:
                    warn(message)
                yield from results
                continue
            try:
                _do_here(self._open.get_nowait(), do)
            except Empty:
                wait([pending[0].future], POLL_SECONDS)
            tick()


def _do_here(task: _Task | None, do: Do) -> None:
    """An error waits for its turn, behind the results of the samples before it."""
    assert task
    try:
        task.run(lambda samples: list(map(do, samples)))
    except Exception as error:
        task.future.set_exception(error)


class _StockPickler(cloudpickle.Pickler):
    """The user's code may count, log or draw random numbers, so it stays in the user's process."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, type | FunctionType) and str(value.__module__).partition(".")[0] not in STOCK_PACKAGES:
            raise pickle.PicklingError(f"{value} is the user's")
        return super().reducer_override(value)


def _packed(job: Comparing, recipe: Recipe) -> bytes:
    """Empty if it cannot travel."""
    with suppress(pickle.PicklingError, TypeError):
        _StockPickler(package := io.BytesIO()).dump((job, recipe))
        return package.getvalue()
    return b""


def _as_many_as_fit() -> int:
    """Each is taken to need all that this process and its workers have."""
    needed = (process := psutil.Process()).memory_info().rss
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            needed += child.memory_info().rss
    return int(SPARE_MEMORY * psutil.virtual_memory().available / needed)
