"""A process of its own for a library that aborts on some errors, which would end the user's notebook."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nnkit.errors import BackendError
from nnkit.runtime.backend import BackendContext
from nnkit.runtime.execution import allocate_aligned
from nnkit.runtime.shared_arrays import Parcel, SharedArrays

LONGEST_MESSAGE = 2000
Requests = Sequence[tuple[object, Sequence[int]]]
Reply = tuple[Any, str | None]  # the answer and, if the request failed, what the library said


class WorkerDied(BackendError):
    """The library ended its process."""


class _Process:
    def __init__(self, worker: "Worker") -> None:
        self._title, self._is_noise = worker.title, worker.is_noise
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives until `stop`
        self._shared = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._inputs, self._outputs = (SharedArrays(self._shared.fileno(), part) for part in range(2))
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb", buffering=0)
        inherited = [watched, self._shared.fileno()]
        with os.fdopen(watched, "rb"):
            self.child: Any = subprocess.Popen(
                [sys.executable, "-P", "-u", Path(__file__).with_name("serve.py"), worker.script, *map(str, inherited)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                pass_fds=inherited if sys.platform == "linux" else [],
                env={**os.environ, **worker.environment},
            )

    def ask(self, request: object, parcels: list[Parcel] | None = None) -> Reply:
        try:
            self._log.seek(0)
            self._log.truncate()
            pickle.dump((request, parcels), self.child.stdin, pickle.HIGHEST_PROTOCOL)
            self.child.stdin.flush()
            answer, failure = pickle.load(self.child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.child.kill()
            raise WorkerDied(f"{self._title} died with status {self.child.wait()}. {self._printed()}") from None
        return answer, failure and f"{self._title} says: {failure} {self._printed()}".strip()

    def compute(self, requests: Requests, arrays: Sequence[np.ndarray]) -> Reply:
        self._inputs.clear()
        parcels, failure = self.ask(requests, list(map(self._inputs.put, arrays)))
        return self._outputs.copies(parcels or [], allocate_aligned), failure

    def stop(self) -> None:
        self.child.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self._shared, self._lifeline, self.child:
            pass  # leaving the block closes the pipes and reaps the child

    def disown(self) -> None:
        """After a fork: lets go of the parent's worker, without flushing anything to it."""
        for file in (self.child.stdin.raw, self.child.stdout.raw, self._lifeline, self._log, self._shared):
            file.close()
        self.child.returncode = 0

    def _printed(self) -> str:
        self._log.seek(0)
        lines = self._log.read(100 * LONGEST_MESSAGE).decode(errors="replace").splitlines()
        # A library may repeat a complaint for every value at fault.
        news = dict.fromkeys(line.strip() for line in lines if not self._is_noise(line))
        return " ".join(filter(None, news))[:LONGEST_MESSAGE]


class Worker(BackendContext):
    """Starts on first use, and again after a crash or an interrupt.

    A subclass names a `script` that defines `answer`. The less that it imports, the sooner it starts.
    """

    title: ClassVar[str]
    script: ClassVar[Path]
    environment: ClassVar[dict[str, str]] = {}

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._lock = threading.RLock()
        self._closed = False
        _workers.add(self)

    @staticmethod
    def is_noise(line: str) -> bool:
        """Whether to leave a line that the library printed out of an error message."""
        return False

    def ask(self, request: object) -> Any:
        """Calls the script's `answer(request)`."""
        return self._exchange(lambda process: process.ask(request))

    def compute(self, requests: Requests, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Calls `answer(request, inputs)` for each request, and returns all of their arrays, or none if any gave none.

        A request comes with the places of its inputs, among `arrays` and the answers before its own.
        """
        return self._exchange(lambda process: process.compute(requests, arrays))

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.child.kill()  # so that a run in another thread lets go of the lock
        with self._lock:
            self._stop()

    def _exchange(self, exchange: Callable[[_Process], Reply]) -> Any:
        with self._lock:
            if self._process:
                with contextlib.suppress(WorkerDied):  # it may have died idle, through no fault of this request
                    return self._attempt(exchange)
            return self._attempt(exchange)

    def _attempt(self, exchange: Callable[[_Process], Reply]) -> Any:
        if self._closed:
            raise BackendError("Its runtime is closed")
        self._process = self._process or _Process(self)
        try:
            answer, failure = exchange(self._process)
        except BaseException:
            self._stop()  # after an interrupt, its answer would be taken for the next request's
            raise
        if failure:
            raise BackendError(failure)
        return answer

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()

    def _leave_to_parent(self) -> None:
        if self._process:
            self._process.disown()
        self._process, self._lock = None, threading.RLock()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def _after_fork() -> None:
    for worker in _workers:
        worker._leave_to_parent()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
