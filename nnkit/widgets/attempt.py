"""Calling code that may print, raise or hang: a backend that is still being written in a cell."""

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, TextIO

from nnkit.errors import Cancelled, collecting_warnings

GRACE_SECONDS = 1.5  # for work to stop by itself, and as long again after it is interrupted
MOST_GRACES = 10  # for work that goes on after the interrupt, and is not stuck in one place
PATIENCE_SECONDS = 2  # that a cell or a click waits for a backend's answer
MOST_PRINTED = 20_000  # characters; the last are kept
_POLL_SECONDS = 0.1


@dataclass
class Outcome:
    value: Any = None
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)
    printed: str = ""

    @property
    def was_cancelled(self) -> bool:
        return isinstance(self.error, Cancelled)


class Abandoned(Cancelled):
    """The work did not stop, and nothing waits for it any more."""

    def __init__(self, stack: traceback.StackSummary) -> None:
        super().__init__("The work was cancelled, but did not stop")
        self.stack = stack


def attempt(work: Callable[[], Any], should_stop: Callable[[Outcome], bool]) -> Outcome:
    """Does the work on a thread of its own, and asks `should_stop` meanwhile, with the outcome so far.

    Work that goes on after that gets a KeyboardInterrupt. If it is blocked where Python cannot reach it, it is left.
    """
    outcome = Outcome()

    def perform() -> None:
        with suppress(KeyboardInterrupt), collecting_warnings() as outcome.warnings:
            try:
                outcome.value = work()
            except KeyboardInterrupt as interrupt:
                outcome.error = Cancelled("Interrupted")
                outcome.error.__cause__ = interrupt
            except BaseException as error:  # it would end the thread unseen
                outcome.error = error

    thread = threading.Thread(target=perform, name="nnkit work", daemon=True)
    with _capturing(thread, outcome):
        thread.start()
        while thread.is_alive() and not should_stop(outcome):
            thread.join(_POLL_SECONDS)
        thread.join(GRACE_SECONDS)
        if thread.is_alive():
            _interrupt(thread)
            _wait_while_it_moves(thread)
    if frame := _frame_of(thread):
        return Outcome(None, Abandoned(traceback.extract_stack(frame)), list(outcome.warnings), outcome.printed)
    if outcome.error:
        traceback.clear_frames(outcome.error.__traceback__)
    return outcome


def ask(
    work: Callable[[], Any], should_stop: Callable[[Outcome], bool], on_late: Callable[[], None], is_patient: bool
) -> "Future[Outcome]":
    """An `attempt` that holds up its caller for a moment at most. `on_late` is called if it ends after that."""
    future: Future[Outcome] = Future()
    thread = threading.Thread(
        target=lambda: future.set_result(attempt(work, should_stop)), name="nnkit question", daemon=True
    )
    thread.start()
    if wait([future], PATIENCE_SECONDS * is_patient).done:
        thread.join()
    else:
        future.add_done_callback(lambda _: on_late())
    return future


def after(seconds: float) -> Callable[[Outcome], bool]:
    """A `should_stop` that sets a time limit."""
    deadline = time.monotonic() + seconds
    return lambda _: time.monotonic() > deadline


def _wait_while_it_moves(thread: threading.Thread) -> None:
    """Work that heard the interrupt may have much to unload before it returns what it has."""
    for _ in range(MOST_GRACES):
        before = _frame_of(thread)
        thread.join(GRACE_SECONDS)
        if _frame_of(thread) is before:
            return


def _frame_of(thread: threading.Thread) -> FrameType | None:
    return sys._current_frames().get(thread.ident or 0) if thread.is_alive() else None


def _interrupt(thread: threading.Thread) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt))


_listeners: dict[threading.Thread, Outcome] = {}
_streams = threading.Lock()


class _Divider:
    """Stands in for a stream. A notebook would lose what these threads print, or show it under some other cell."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if (outcome := _listeners.get(threading.current_thread())) is None:
            return self.stream.write(text)
        outcome.printed = (outcome.printed + text)[-MOST_PRINTED:]
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def _capturing(thread: threading.Thread, outcome: Outcome) -> Iterator[None]:
    with _streams:
        _listeners[thread] = outcome
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Divider):
                setattr(sys, name, _Divider(stream))
    try:
        yield
    finally:
        with _streams:
            del _listeners[thread]
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Divider) and not _listeners:
                    setattr(sys, name, stream.stream)
