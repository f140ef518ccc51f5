"""Arm's reference model in a process of its own, because it aborts on some errors."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnkit.errors import BackendError
from nnkit.runtime.backend import BackendContext


class _Process:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until `stop`
        self.child = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("serve.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "TOSA_MODEL_NO_BACKTRACE": "1"},
        )

    def ask(self, request: object) -> tuple[list[np.ndarray], str | None]:
        assert self.child.stdin
        assert self.child.stdout
        self._log.seek(0)
        self._log.truncate()
        pickle.dump(request, self.child.stdin)
        self.child.stdin.flush()
        return pickle.load(self.child.stdout)

    def printed(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()[-2000:]

    def stop(self) -> None:
        self.child.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self.child:
            pass  # leaving the block closes the pipes and reaps the child


class Worker(BackendContext):
    """Starts on first use, and again after a crash or an interrupt."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._lock = threading.Lock()

    def run(self, flatbuffer: bytes, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The graph's outputs, as bytes."""
        with self._lock:
            process = self._process = self._process or _Process()
            try:
                outputs, failure = process.ask((flatbuffer, [np.asarray(array, order="C") for array in inputs]))
            except (EOFError, OSError, pickle.UnpicklingError):
                message = f"The TOSA reference model died with status {process.child.wait()}. {process.printed()}"
                self.close()
                raise BackendError(message) from None
            except BaseException:
                self.close()  # its answer, when it came, would be taken for the next request's
                raise
            if failure:
                raise BackendError(f"The TOSA reference model says: {process.printed()} ({failure})")
            return outputs

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()
