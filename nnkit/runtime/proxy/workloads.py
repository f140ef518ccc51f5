"""Running far steps, alone or in a chain."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit.errors import NONSENSE, BackendError, NnkitError
from nnkit.extras import Run
from nnkit.graph import Subgraph
from nnkit.runtime.backend import Call
from nnkit.runtime.blame import InputOverwritten
from nnkit.runtime.joining import Chained, Distant
from nnkit.runtime.proxy.chains import Chain, Manner
from nnkit.runtime.proxy.frames import Damaged
from nnkit.runtime.proxy.payloads import arrays_in, size_of
from nnkit.runtime.proxy.peer import Handle, Hung, Peer
from nnkit.runtime.proxy.plain import typed
from nnkit.timing import discount


class FarRun(Distant):
    """A step that has hung is not run again, so that it costs one timeout."""

    peer: Peer

    def __init__(self, peer: Peer, step: Handle, part: Subgraph) -> None:
        self.peer, self.step, self.part, self.hang = peer, step, part, ""
        self._alone: _FarChain | None = None

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        self._alone = self._alone or _FarChain("call", [(self, tuple(range(len(arrays))))], len(arrays))
        return self._alone(*arrays)

    def join_calls(self, calls: Sequence[Call], given: int) -> Run:
        return _FarChain("join", calls, given)

    def chain(self, calls: Sequence[Call], given: int, wanted: Sequence[int], is_watched: bool) -> Chained:
        return _FarChain("watch" if is_watched else "deploy", calls, given, wanted).run

    def release(self) -> None:
        self._alone = None  # it refers back to this, and would keep the weights until the next collection


class _FarChain:
    def __init__(self, manner: Manner, calls: Sequence[Call], given: int, wanted: Sequence[int] | None = None) -> None:
        self._runs: list[FarRun] = [run for run, _ in calls]
        self._peer, self._is_joined = self._runs[0].peer, manner == "join"
        made = dict(enumerate((tensor for run in self._runs for tensor in run.part.outputs), given))
        places = list(made if wanted is None else wanted)
        self._layout = [(made[place].shape, made[place].dtype) for place in places]
        self._size = size_of(self._layout)
        steps = (run.step for run in self._runs)
        self._handle = self._peer.handle(Chain, manner, [reads for _, reads in calls], given, places, *steps)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.run(arrays, lambda index: None)

    def run(self, arrays: Sequence[np.ndarray], listener: Callable[[int], object]) -> list[np.ndarray]:
        for index, run in enumerate(self._runs):
            if run.hang:
                listener(index)
                raise BackendError(run.hang)
        started, reached, overwritten = time.perf_counter(), [0], []
        listeners = {
            "at": lambda index: reached.append(self._checked(index)),
            "overwrote": lambda name: overwritten.append(typed(str, name)),
        }
        try:
            seconds, payload = self._peer.ask(
                (Chain.__call__, self._handle), float, arrays=arrays, most_payload=self._size, listeners=listeners
            )
        except NnkitError as error:
            listener(reached[-1])
            # A backend that joins the steps itself tells of none but the first.
            if isinstance(error, Hung) and (reached[-1] or not self._is_joined):
                self._runs[reached[-1]].hang = str(error)
            if overwritten:
                raise InputOverwritten(overwritten[0]) from None
            raise
        leave_out_transit(self._peer, started, seconds)
        with believing(self._peer):
            return whole(payload, self._layout)

    def _checked(self, index: object) -> int:
        if typed(int, index) not in range(len(self._runs)):
            raise Damaged("it is at a step that does not exist")
        return typed(int, index)


@contextmanager
def believing(peer: Peer) -> Iterator[None]:
    """For using a reply that has the right types, but may still name what does not exist."""
    try:
        yield
    except (Damaged, *NONSENSE) as error:
        raise BackendError(f"the reply from {peer.title} does not fit the request: {error}") from None


def whole(payload: np.ndarray, layout: Any) -> list[np.ndarray]:
    if payload.size != size_of(layout):
        raise Damaged(f"{payload.size:,} bytes came in place of {size_of(layout):,}")
    return arrays_in(payload, layout)


def leave_out_transit(peer: Peer, started: float, far_seconds: float) -> None:
    """So that profiles show another machine's own times."""
    if peer.is_remote:
        discount(max(time.perf_counter() - started - max(far_seconds, 0), 0))
