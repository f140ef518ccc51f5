"""A script in a process of its own."""

import os
import pickle
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nnkit.limits import limits
from nnkit.runtime.proxy.peer import Peer
from nnkit.runtime.proxy.server import Answer


class Worker:
    """A subclass names a `script` that defines `answer`. It is nnkit's own code, so its answers are unpickled."""

    title: ClassVar[str]
    script: ClassVar[Path]
    environment: ClassVar[dict[str, str]] = {}

    def __init__(self) -> None:
        self._peer = Peer.worker(self.title)
        self._answer = self._peer.handle(_load, str(self.script), self.environment)

    def ask(self, request: object) -> Any:
        """Calls the script's `answer(request)`."""
        return pickle.loads(
            self._peer.ask((_ask, self._answer, request), most_payload=limits.memory_bytes).payload.data
        )

    def close(self) -> None:
        self._peer.end(f"{self.title} is closed")


def _load(script: str, environment: dict[str, str]) -> Callable[[object], object]:
    os.environ.update(environment)
    return runpy.run_path(script)["answer"]


def _ask(answer: Callable[[object], object], request: object) -> Answer:
    return Answer(None, [np.frombuffer(pickle.dumps(answer(request), pickle.HIGHEST_PROTOCOL), np.uint8)])
