"""Arm's reference model in a process of its own, because it aborts on some errors."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.errors import BackendError
from nnkit.runtime.backend import BackendContext

LONGEST_MESSAGE = 2000


class _Died(Exception):
    pass


class _Process:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives until `stop`
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb", buffering=0)
        with os.fdopen(watched, "rb"):
            self.child: Any = subprocess.Popen(
                [sys.executable, "-P", "-u", Path(__file__).with_name("serve.py"), str(watched)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                pass_fds=[watched] if sys.platform == "linux" else [],
                env={**os.environ, "TOSA_MODEL_NO_BACKTRACE": "1"},
            )

    def ask(self, request: object) -> tuple[list[np.ndarray], str | None]:
        """The outputs and, if the graph failed, what the reference model said."""
        try:
            self._log.seek(0)
            self._log.truncate()
            pickle.dump(request, self.child.stdin)
            self.child.stdin.flush()
            outputs, failure = pickle.load(self.child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.child.kill()
            raise _Died(f"The TOSA reference model died with status {self.child.wait()}. {self._printed()}") from None
        return outputs, failure and f"The TOSA reference model says: {self._printed()} ({failure})"

    def stop(self) -> None:
        self.child.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self._lifeline, self.child:
            pass  # leaving the block closes the pipes and reaps the child

    def disown(self) -> None:
        """After a fork: lets go of the parent's worker, without flushing anything to it."""
        for file in (self.child.stdin.raw, self.child.stdout.raw, self._lifeline, self._log):
            file.close()
        self.child.returncode = 0

    def _printed(self) -> str:
        self._log.seek(0)
        lines = self._log.read(100 * LONGEST_MESSAGE).decode(errors="replace").splitlines()
        # It warns about the version of every 1.0 graph, and repeats a complaint for every value at fault.
        news = dict.fromkeys(line.strip() for line in lines if not ("WARNING" in line and "version" in line))
        return " ".join(filter(None, news))[:LONGEST_MESSAGE]


class Worker(BackendContext):
    """Starts on first use, and again after a crash or an interrupt."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._lock = threading.RLock()
        self._closed = False
        _workers.add(self)

    def run(self, flatbuffer: bytes, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The graph's outputs, as bytes."""
        request = flatbuffer, [np.asarray(array, order="C") for array in inputs]
        with self._lock:
            if self._process:
                with contextlib.suppress(_Died):  # it may have died idle, through no fault of this graph
                    return self._ask(request)
            try:
                return self._ask(request)
            except _Died as death:
                raise BackendError(str(death)) from None

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.child.kill()  # so that a run in another thread lets go of the lock
        with self._lock:
            self._stop()

    def _ask(self, request: object) -> list[np.ndarray]:
        if self._closed:
            raise BackendError("Its runtime is closed")
        self._process = self._process or _Process()
        try:
            outputs, failure = self._process.ask(request)
        except BaseException:
            self._stop()  # after an interrupt, its answer would be taken for the next request's
            raise
        if failure:
            raise BackendError(failure)
        return outputs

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
