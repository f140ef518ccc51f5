"""Calling functions in another process, which may crash, hang or be cut off at any moment."""

import io
import itertools
import math
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import (
    BackendError,
    InputError,
    LinkLost,
    NnkitError,
    ResourceError,
    exhaustion_in,
    raise_if_exhausted,
    warn,
)
from nnkit.limits import limits
from nnkit.runtime.proxy import process, server
from nnkit.runtime.proxy.frames import Damaged
from nnkit.runtime.proxy.payloads import layout_of, reduced
from nnkit.runtime.proxy.plain import typed
from nnkit.runtime.proxy.printed import ending, news_in
from nnkit.runtime.proxy.process import Child, Machine, Overdue, Process, Silent

TIMEOUT = 60  # seconds that a plug-in or another machine's backend may work without any news, unless the user says
FarCall = tuple[Any, ...]  # a function that the far side can import, and its arguments
Listeners = Mapping[str, Callable[[Any], object]]  # for each kind of notice that a call may give
_serials = itertools.count(1)


class Died(BackendError):
    """The far process ended in the middle of a call."""


class Hung(Died):
    """It was ended, for taking too long."""


class Starved(ResourceError):
    """The far process ended for want of memory or room."""


class Reply(NamedTuple):
    value: Any
    payload: np.ndarray


class Handle:
    """An object on the far side, and the call that makes it. As an argument, it stands for that object.

    The call travels with the first request that needs the object, and so again after a restart. The object is dropped
    when the handle is.
    """

    def __init__(self, dropped: deque[int], call: FarCall) -> None:
        self.key, self.call = next(_serials), call
        weakref.finalize(self, dropped.append, self.key).atexit = False


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, known: set[int]) -> None:
        super().__init__(file, protocol=5)
        self._known = known
        self.defined: set[int] = set()

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, Handle):
            return reduced(value)
        if value.key in self._known:
            return server.recall, (value.key,)
        self.defined.add(value.key)
        return server.define, (value.key, value.call[0], value.call[1:])


@dataclass
class _Request:
    calls: Sequence[FarCall]
    kind: Any = Any
    arrays: Sequence[np.ndarray] = ()
    most_payload: int = 0
    listeners: Listeners = field(default_factory=dict)
    outcomes: list[Reply | NnkitError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    was_heard: bool = False


class Peer:
    """A child process or, with a `command`, another machine. It starts on first use, and again after a crash.

    A lost link stays lost until `ask_afresh`, so that work under way fails at once. A pickled peer is a new one.
    If it `echoes`, what a call prints there is printed here. One that `is_bare` runs only built-in file backends.
    """

    _process: Process | None
    _known: set[int]  # the handles whose objects the far side has
    _is_busy: bool

    def __init__(
        self,
        title: str,
        command: Sequence[str] = (),
        timeout: float | None = None,
        setting: str = "timeout",
        echoes: bool = False,
        is_bare: bool = False,
    ) -> None:
        self.title, self.command, self.timeout = title, tuple(command), timeout
        self._setting, self._echoes, self._is_bare = setting, echoes, is_bare
        self._ended = self._lost = ""
        self._holders = 0
        # Both go with the next request, since the garbage collector may add to them in the middle of one.
        self._dropped: deque[int] = deque()
        self._told: deque[FarCall] = deque()
        self._start_afresh()
        _peers.add(self)

    @classmethod
    def worker(cls, title: str, is_bare: bool = False) -> "Peer":
        """A child process that the user did not ask for, and so gave no timeout."""
        return cls(title, timeout=limits.worker_seconds, setting="nk.limits.worker_seconds", is_bare=is_bare)

    @property
    def is_remote(self) -> bool:
        return bool(self.command)

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def _subject(self) -> str:
        return f"its process on {self.title}" if self.is_remote else self.title

    @property
    def shortcoming(self) -> str:
        """Why only file backends can run there, if so. It is known once it has connected."""
        return getattr(self._process, "shortcoming", "")

    def handle(self, *call: Any) -> Handle:
        return Handle(self._dropped, call)

    def ask(self, call: FarCall, kind: Any = Any, **details: Any) -> Reply:
        """The function's value, as this type. `arrays` follow its arguments, and it may send back `most_payload`."""
        (outcome,) = self._exchange(_Request([call], kind, **details))
        if isinstance(outcome, NnkitError):
            raise outcome
        return outcome

    def ask_afresh(self, call: FarCall, kind: Any) -> Any:
        """For a new load, which is the moment to try a lost link again. It may also have gone while it was idle."""
        if self.is_running:
            with suppress(LinkLost):
                return self.ask(call, kind).value
        self._lost = ""
        return self.ask(call, kind).value

    def ask_each(self, calls: Sequence[FarCall], kind: Any, listeners: Listeners | None = None) -> list[Any]:
        """In one round trip: each call's value or error, as far as one that ends the process."""
        outcomes = self._exchange(_Request(calls, kind, listeners=listeners or {}))
        return [outcome.value if isinstance(outcome, Reply) else outcome for outcome in outcomes]

    def tell(self, function: Callable[..., object], handle: Handle, *arguments: object) -> None:
        """A call for later, and only if the object then exists. Its failure is a warning."""
        self._told.append((function, handle, *arguments))

    def flush(self) -> None:
        """Does what it was told now, unless it is busy."""
        if self._process and self._lock.acquire(blocking=False):
            try:
                if self._process and not self._is_busy:
                    with suppress(LinkLost):
                        self._exchange(_Request([(bool,)]), is_cleaning_up=True)
            finally:
                self._lock.release()

    def connect(self) -> None:
        """Now, and not at the first call."""
        with self._lock:
            self._attempt(_Request([]), is_cleaning_up=False)

    def hold(self) -> None:
        with self._counting:
            self._holders += 1

    def release(self) -> None:
        """The process stops when the last holder lets go."""
        with self._counting:
            self._holders -= 1
            if self._holders > 0:
                return
        self._interrupt()

    def end(self, reason: str) -> None:
        """For good."""
        self._ended = reason
        self._interrupt()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.title, self.command, self.timeout, self._setting, self._echoes, self._is_bare
        return Peer, arguments, {"_ended": self._ended}

    def _exchange(self, request: _Request, is_cleaning_up: bool = False) -> list[Reply | NnkitError]:
        with self._lock:
            if self._is_busy:
                raise BackendError(f"{self.title} cannot be used from a callback of its own work")
            self._is_busy, was_running = True, bool(self._process)
            try:
                self._attempt(request, is_cleaning_up)
                if was_running and not (request.was_heard or is_cleaning_up):  # it died idle, through no fault of this
                    request.outcomes.clear()
                    self._attempt(request, is_cleaning_up)
            finally:
                self._is_busy = False
        for message in request.warnings:
            warn(message)
        return request.outcomes

    def _attempt(self, request: _Request, is_cleaning_up: bool) -> None:
        if self._ended or self._lost:
            raise LinkLost(self._ended or self._lost)
        try:
            with self._explaining():
                far = self._process or self._start()
                far.is_cancellable = not is_cleaning_up
                if request.calls:
                    self._converse(far, request)
        except (Died, Starved) as error:
            self._stop()
            request.outcomes.append(error)
        except BaseException:
            self._stop()  # after an interrupt, its reply would be taken for the next request's
            raise

    def _start(self) -> Process:
        try:
            self._process = far = Machine(self.command) if self.command else Child(self.title, self._is_bare)
        except OSError as error:
            raise_if_exhausted(error, f"{self.title} cannot start")
            raise self._broken(f"cannot run {(self.command or [sys.executable])[0]!r}: {error.strerror}") from None
        self._finalizer = weakref.finalize(self, far.stop)
        try:
            far.meet()
        except EOFError:
            raise self._broken("it ended before nnkit had started") from None
        except Overdue:
            raise self._broken(f"Python did not answer within {process.START_SECONDS} s") from None
        return far

    def _converse(self, far: Process, request: _Request) -> None:
        serials = [next(_serials) for _ in request.calls]
        dropped = _drained(self._dropped)
        self._known.difference_update(dropped)
        told = [call for call in _drained(self._told) if call[1].key in self._known]
        calls = [(serial, call[0], call[1:]) for serial, call in zip(serials, request.calls, strict=True)]
        pickler = _Pickler(header := io.BytesIO(), self._known)
        pickler.dump((dropped, told, calls, layout_of(request.arrays)))
        self._wind_up(far)
        far.send(header.getvalue(), request.arrays)
        while len(request.outcomes) < len(serials):
            kind, content, payload = far.receive(request.most_payload)
            if kind == "beat":
                far.check_time()
                continue
            if kind == "ended":
                raise self._death(*typed(tuple[int, str], content))
            request.was_heard = True
            self._wind_up(far)
            if kind == "unreadable":  # as when the model needs a package. That is no layer's fault.
                raise (LinkLost if self.is_remote else Died)(f"{self.title} cannot take this: {typed(str, content)}")
            if kind in ("answer", "error"):
                serial, outcome = _outcome(kind, content, payload, request.kind)
                if serial != serials[len(request.outcomes)]:
                    raise Damaged("a reply is to another request")
                request.outcomes.append(outcome)
            elif kind == "printed":
                print(end=typed(str, content) * self._echoes)
            else:
                _hear(request, kind, content)
                far.check_time()
        self._known.update(pickler.defined)

    def _wind_up(self, far: Process) -> None:
        far.deadline = time.monotonic() + (self.timeout or math.inf)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            try:
                yield
            except (EOFError, Overdue) as error:
                assert self._process
                if self._ended or (self.is_remote and isinstance(error, EOFError)):
                    raise EOFError from None
                status, printed = self._process.last_words()
                if isinstance(error, EOFError):
                    raise self._death(status, printed) from None
                stopped = f"{self._subject} hung: it was stopped after {self._setting}={self.timeout:g} s without news."
                raise Hung(f"{stopped} {news_in(printed)}".strip()) from None
        except EOFError:
            raise LinkLost(self._ended) if self._ended else self._broken("the connection has closed") from None
        except Silent:
            raise self._broken(f"nothing has come for {process.SILENCE_SECONDS} s") from None
        except Damaged as error:
            raise self._broken(f"its reply is damaged: {error}") from None

    def _death(self, status: int, printed: str) -> NnkitError:
        message = f"{self._subject} died {ending(status)}. {news_in(printed)}".strip()
        if sys.platform != "win32" and status == -signal.SIGKILL:
            return Starved(f"{message} The system does that when memory runs out.")
        return Starved(message) if exhaustion_in(Died(message)) else Died(message)

    def _broken(self, cause: str) -> NnkitError:
        """Here it can only be the backend's doing. Between machines, no layer is to blame."""
        cause = f"{cause}. {news_in(self._process.printed()) if self._process else ''}".strip()
        if exhaustion_in(Died(cause)):
            return ResourceError(f"{self.title} failed: {cause}")
        if not self.is_remote:
            return Died(f"{self.title} failed: {cause}")
        self._lost = f"There is no link to {self.title}: {cause}"
        return LinkLost(self._lost)

    def _interrupt(self) -> None:
        if not self._lock.acquire(blocking=False):
            if far := self._process:
                far.interrupt()  # so that a call in another thread lets go of the lock
            self._lock.acquire()
        try:
            if not self._is_busy:
                self._stop()
        finally:
            self._lock.release()

    def _stop(self) -> None:
        far, self._process, self._known = self._process, None, set()
        self._told.clear()
        if far and self._finalizer.detach():
            far.stop()

    def _start_afresh(self) -> None:
        self._process, self._known = None, set()
        self._lock, self._counting, self._is_busy = threading.RLock(), threading.RLock(), False

    def _leave_to_parent(self) -> None:
        if self._process:
            self._finalizer.detach()
            self._process.disown()
        self._start_afresh()


def checked_timeout(timeout: object) -> float | None:
    if timeout is None or (isinstance(timeout, Real) and float(timeout) > 0):
        return None if timeout is None else float(timeout)
    raise InputError(f"timeout is a number of seconds above 0, or None, not {timeout!r}")


def _outcome(kind: str, content: Any, payload: np.ndarray, wanted: Any) -> tuple[int, Reply | NnkitError]:
    if kind == "answer":
        serial, value = typed(tuple[int, Any], content)
        return serial, Reply(typed(wanted, value), payload)
    serial, whose, message = typed(tuple[int, str, str], content)
    return serial, {"input": InputError, "machine": ResourceError}.get(whose, BackendError)(message)


def _hear(request: _Request, kind: str, content: Any) -> None:
    if kind == "warning":
        request.warnings.append(typed(str, content))
    elif kind in request.listeners:
        request.listeners[kind](content)


def _drained(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


_peers: weakref.WeakSet[Peer] = weakref.WeakSet()


def _after_fork() -> None:
    for peer in _peers:
        peer._leave_to_parent()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
