"""The far side: does the calls that come on its standard input, until that closes."""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import math
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import InputError, NnkitError, causes_of, collecting_warnings, exhaustion_in
from nnkit.headroom import shortage
from nnkit.runtime.alignment import allocate_aligned
from nnkit.runtime.blame import describe
from nnkit.runtime.proxy import frames
from nnkit.runtime.proxy.payloads import NO_MEMORY, arrays_in, lay_out, shared_memory
from nnkit.runtime.proxy.printed import MOST_PRINTED, news_in

PACKAGE_OF = {"google": "protobuf", "PIL": "pillow"}  # where pip knows a module by another name


class Answer(NamedTuple):
    """What a function returns if it has arrays to send."""

    value: object
    arrays: Sequence[np.ndarray]


class Held:
    """The object behind a `Handle`. It is made when a call first needs it, so that a failure is that call's."""

    def __init__(self, make: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._recipe: Any = make, arguments
        self.is_made = False

    def get(self) -> Any:
        if not self.is_made:
            self._value, self._recipe, self.is_made = _call(*self._recipe), None, True
        return self._value


_held: dict[int, Held] = {}
_server: Server


def define(key: int, make: Callable[..., Any], arguments: Sequence[Any]) -> Held:
    return _held.setdefault(key, Held(make, arguments))


def recall(key: int) -> Held:
    return _held[key]


def notify(kind: str, content: object) -> None:
    """Tells the host something in the middle of a call."""
    _server.say(kind, content)


def how_to_get(modules: Sequence[str]) -> str:
    packages = " ".join(PACKAGE_OF.get(module, module.replace("_", "-")) for module in modules)
    return f"it cannot import {' or '.join(modules)}. If that is on PyPI: `{sys.executable} -m pip install {packages}`."


class Server:
    """Standard output and error lead to a log. `turns` is a file to lock, if a supervisor writes to `replies` too."""

    def __init__(self, replies: int, turns: int | None = None, shared: Sequence[np.ndarray] = (NO_MEMORY,) * 2) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(replies, "wb")
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)  # or a backend that asks a question would eat a request
        self._shared_requests, self._shared_replies = shared
        self._turns, self._lock = turns, threading.Lock()

    def serve(self) -> None:
        global _server
        _server = self
        faulthandler.enable(all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)  # where it hangs
        while self._requests.peek(1):
            self._answer(*frames.unpack(self._read, self._shared_requests, math.inf, math.inf))

    def say(self, kind: str, content: object, payload: np.ndarray = NO_MEMORY, is_shared: bool = False) -> None:
        with self._lock, self._turn():
            header = json.dumps([kind, content], default=_plainer, skipkeys=True).encode()
            self._replies.writelines(frames.pack(header, payload, is_shared))
            self._replies.flush()

    def _answer(self, header: bytes, payload: np.ndarray) -> None:
        self.say("at", 0)
        try:
            dropped, told, calls, layout = pickle.loads(header)
        except Exception as error:
            return self.say("unreadable", _explained(error))
        for function, held, *arguments in told:
            if held.is_made:
                with self._reporting_failure("warning"):
                    _call(function, [held, *arguments])
        for key in dropped:
            _held.pop(key, None)
        payload.setflags(write=False)
        for number, (serial, function, arguments) in enumerate(calls, 1):
            with self._reporting_failure("error", serial):
                result = _call(function, [*arguments, *arrays_in(payload, layout)])
                value, arrays = result if isinstance(result, Answer) else (result, ())
                room = self._shared_replies if number == len(calls) else NO_MEMORY  # no later reply may overwrite it
                self._pass_on_warnings()
                if os.lseek(2, 0, os.SEEK_CUR):
                    self.say("printed", _log())
                self.say("answer", [serial, value], *lay_out(arrays, room))
        return None

    @contextmanager
    def _reporting_failure(self, kind: str, serial: int = 0) -> Iterator[None]:
        os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))
        with collecting_warnings() as self._warnings:
            try:
                yield
            except (Exception, SystemExit) as error:
                self._pass_on_warnings()
                lack = "" if isinstance([*causes_of(error)][-1], (NnkitError, ModuleNotFoundError)) else shortage()
                message = " ".join(filter(None, (_explained(error), _printed(), lack)))
                self.say(kind, [serial, "machine" if lack else _whose(error), message] if serial else message)
            self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        while self._warnings:
            self.say("warning", self._warnings.pop(0))

    def _read(self, size: int) -> np.ndarray:
        block = allocate_aligned(size)
        if self._requests.readinto(block.data) < size:
            sys.exit()
        return block

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self._turns is None:
            yield
            return
        import fcntl

        fcntl.lockf(self._turns, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._turns, fcntl.LOCK_UN)


def serve_parent() -> None:
    """The start of a child process. Its first argument only names it, for `ps`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal interrupts the whole group; the parent decides
    lifeline, shared_file = map(int, sys.argv[2:4])
    tempfile.tempdir = sys.argv[4]
    if sys.platform == "linux":
        _die_when_closed(lifeline)
    replies = os.dup(1)
    os.dup2(2, 1)  # libraries print from C
    os.write(replies, frames.GREETING)
    Server(replies, shared=shared_memory(shared_file)).serve()


def _die_when_closed(pipe: int) -> None:
    """By SIGIO. A library may hold the GIL, so no thread could notice the parent's death during a run."""
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _call(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    return function(*(argument.get() if isinstance(argument, Held) else argument for argument in arguments))


def _plainer(value: Any) -> Any:
    """A value that JSON cannot hold becomes its `repr`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, bytes) else repr(value)


def _whose(error: BaseException) -> str:
    return "input" if isinstance(error, InputError) else "machine" if exhaustion_in(error) else "backend"


def _explained(error: BaseException) -> str:
    """With the way to get a missing package, or with the plug-in's own part of the traceback."""
    chain = list(causes_of(error))
    root = next((cause for cause in chain if isinstance(cause, ModuleNotFoundError)), chain[-1])
    if isinstance(root, ModuleNotFoundError) and root.name and not root.name.startswith("nnkit"):
        return how_to_get([root.name.partition(".")[0]])
    if isinstance(root, NnkitError):
        return describe(error)
    ours = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(root.__traceback__)
    theirs = [frame for frame in frames if not (frame.filename.startswith(ours) or "-packages" in frame.filename)]
    places = [f'File "{frame.filename}", line {frame.lineno} in {frame.name}' for frame in reversed(theirs)]
    return " ".join(f"{describe(error)} {news_in(os.linesep.join(places))}".split())


def _printed() -> str:
    return news_in(_log())


def _log() -> str:
    """What the present call has printed."""
    os.lseek(2, 0, os.SEEK_SET)
    return os.read(2, MOST_PRINTED).decode(errors="replace")
