"""Doing a job on each sample, here or on the workers of an executor."""

import itertools
import os
import pickle
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from nnkit.errors import InputError, warn
from nnkit.evaluation.blas import one_blas_thread
from nnkit.progress import Progress
from nnkit.runtime import Config, Recipe, Runtime, Worker

CHUNK = 4  # samples in a task
POLL_SECONDS = 0.1

# From a job's function, the samples, and what to call while it waits, to the results.
Spread = Callable[[Callable[[Any], Any], Iterable[Any], Callable[[], None]], Generator[Any, None, None]]


class Job(Protocol):
    @property
    def configs(self) -> Sequence[Config]:
        """Their backends travel to the workers."""

    def load(self, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Any], Any]:
        """The function from a sample to its result. `stack` unloads what that needs."""


def load_job(job: Job, runtime: Runtime, stack: ExitStack, progress: Progress) -> Callable[[Any], Any]:
    """A far backend's products keep their threads. Then ours do too, or equal layers would differ in the last bit."""
    if runtime.has_far_layers(job.configs):
        return job.load(runtime, stack, progress)
    with one_blas_thread():
        return one_blas_thread()(job.load(runtime, stack, progress))


@dataclass(frozen=True)
class Workplace:
    runtime: Runtime
    executor: Executor | None
    progress: Progress

    def results(
        self, job: Job, samples: Iterable[Any], stage: str, total: int = 0, spread: Spread | None = None
    ) -> Generator[Any, None, None]:
        """In the samples' order, wherever they are worked on. Without an executor, `spread` stands for `map`."""
        done, total = 0, len(samples) if isinstance(samples, Sized) else total

        def report() -> None:
            self.progress.report(stage, done, total)

        with ExitStack() as stack:
            if self.executor is None:
                do = load_job(job, self.runtime, stack, self.progress)
                results = stack.enter_context(closing(spread(do, samples, report))) if spread else map(do, samples)
            else:
                executor, workers = _with_size(self.executor)
                dispatcher = Dispatcher(executor, job, self.runtime.recipe(job.configs), report)
                results = stack.enter_context(closing(dispatcher.results(samples, workers)))
            report()
            for result in results:
                yield result
                done += 1
                report()


def _with_size(executor: Any) -> tuple[Executor, int]:
    """The executor and how many workers to keep busy, which the `Executor` interface does not tell."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(), sum(executor.nthreads().values())
    if not isinstance(executor, Executor):
        raise InputError(f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}")
    return executor, 16


# What this process has loaded as a worker. Only the latest job is kept, and its runtime closes when it is dropped.
_loaded: dict[str, tuple[Callable[[Any], Any], Runtime]] = {}
_loading = threading.Lock()


class WorkProcess(Worker):
    """It is asked with the arguments of `work`."""

    title = "A worker's own process"
    script = Path(__file__).with_name("worker_script.py")


class _FreshProcess(WorkProcess):
    """An OpenCL driver's threads do not survive a fork, and it would wait for them for ever."""

    in_use: ClassVar["_FreshProcess | None"] = None

    @classmethod
    def after_fork(cls) -> None:
        if "pyopencl" in sys.modules:
            cls.environment = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            cls.in_use = cls()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_FreshProcess.after_fork)


def work(token: str, samples: Sequence[Any], package: bytes | None) -> list[Any] | None:
    """Runs on a worker. None asks for the package, so that a model travels only while some worker lacks it."""
    if _FreshProcess.in_use:
        return _FreshProcess.in_use.ask((token, samples, package))
    with _loading:
        if token not in _loaded:
            if package is None:
                return None
            job, recipe = pickle.loads(package)
            _loaded.clear()
            runtime = recipe.build()
            _loaded[token] = load_job(job, runtime, ExitStack(), Progress()), runtime
        do, runtime = _loaded[token]
    return [do(sample) for sample in samples]


@dataclass(frozen=True)
class _Task:
    samples: Sequence[Any]
    future: Future

    @property
    def wants_package(self) -> bool:
        future = self.future
        return future.done() and not future.cancelled() and not future.exception() and future.result() is None


class Dispatcher:
    """Keeps a bounded number of tasks under way, and gives their results in the samples' order.

    `tick` is called while it waits, and may raise to stop it.
    """

    def __init__(self, executor: Executor, job: Job, recipe: Recipe, tick: Callable[[], None]) -> None:
        import cloudpickle

        try:
            self._package = cloudpickle.dumps((job, recipe))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(f"A backend or a function cannot be sent to the workers: {error}") from error
        self._executor, self._tick, self._token = executor, tick, uuid.uuid4().hex
        self._pending: deque[_Task] = deque()
        self._is_broken = False

    def results(self, samples: Iterable[Any], workers: int) -> Generator[Any, None, None]:
        stream = iter(samples)
        chunks = iter(lambda: list(itertools.islice(stream, CHUNK)), [])
        window = 2 * max(workers, os.cpu_count() or 1)
        try:
            while True:
                self._pending += [self._submit(c, None) for c in itertools.islice(chunks, window - len(self._pending))]
                if not self._pending:
                    return
                yield from self._finish_first()
        finally:
            for task in self._pending:
                task.future.cancel()
            _loaded.pop(self._token, None)  # threads, and the stand-in for a broken pool, load into this process

    def _submit(self, samples: Sequence[Any], package: bytes | None) -> _Task:
        future: Future = Future()
        try:
            future = self._executor.submit(work, self._token, samples, package)
        except BrokenExecutor as error:
            future.set_exception(error)
        return _Task(samples, future)

    def _finish_first(self) -> list[Any]:
        while not self._pending[0].future.done() or self._pending[0].wants_package:
            self._tick()
            for index, task in enumerate(list(self._pending)):
                if task.wants_package:
                    self._pending[index] = self._submit(task.samples, self._package)
            wait([self._pending[0].future], POLL_SECONDS)
        task = self._pending.popleft()
        with suppress(BrokenExecutor):
            return task.future.result()
        if not self._is_broken:
            self._is_broken = True
            warn("A worker died and took its pool with it, so the remaining samples run in this process")
        return work(self._token, task.samples, self._package) or []
