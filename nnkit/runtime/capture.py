"""Recording a whole program: every load, run and unload, and counters at a period, as a trace that Perfetto opens.

The file is the Trace Event Format's array, whose closing bracket is optional. Each event is one line and one write,
so nothing gathers in memory, and a process that is killed loses nothing.
"""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from numbers import Real
from typing import Any

import psutil

from nnkit.errors import InputError, warn
from nnkit.files import Kind, check_writable, real_path, writing
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.runtime.config import Config
from nnkit.runtime.host import Host
from nnkit.runtime.loaded import LoadedNetwork

HEADER, VERSION = "nnkit_capture", 1
SHORTEST_PERIOD, LONGEST_PERIOD = 0.01, 86_400  # seconds


class Recorder:
    """Writes spans as they end, and counters from a thread of its own. Any thread may use it."""

    def __init__(self, path: str | os.PathLike[str], period: object) -> None:
        if not (isinstance(period, Real) and SHORTEST_PERIOD <= float(period) <= LONGEST_PERIOD):
            raise InputError(
                f"capture_period is in seconds, from {SHORTEST_PERIOD} to {LONGEST_PERIOD}, not {period!r}"
            )
        self._path, self._period = real_path(path), float(period)
        self._started, self._process = time.perf_counter_ns(), psutil.Process()
        self._counts = dict.fromkeys(("load", "run", "unload"), 0)
        self._lock = threading.RLock()  # the garbage collector may unload a model in the middle of a write
        self._stopped = threading.Event()
        about = {"version": VERSION, "started": datetime.now(UTC).isoformat(), "period": self._period}
        check_writable(path, Kind.CAPTURE)
        with writing(self._path):
            self._file = self._path.open("wb", buffering=0)
            self._file.write(f"[{self._encoded({'ph': 'M', 'name': HEADER, 'args': about})}\n".encode())
        self._count()
        threading.Thread(target=self._keep_counting, name="nnkit capture", daemon=True).start()

    @contextmanager
    def span(self, kind: str, details: Mapping[str, Any]) -> Iterator[None]:
        """One that raises is recorded with its error, and is not counted."""
        start, failure = self._now(), {}
        try:
            yield
        except BaseException as error:
            failure = {"error": type(error).__name__}
            raise
        finally:
            when = {"ts": start, "dur": round(self._now() - start, 3), "tid": threading.get_native_id()}
            with self._lock:
                self._counts[kind] += not failure
                name = f"{kind} {details['network']}"
                self._write({"ph": "X", "name": name, "cat": kind, **when, "args": {**details, **failure}})

    def close(self) -> None:
        self._stopped.set()
        with self._lock:
            self._count()
            self._append("]")
            self._file.close()

    def _keep_counting(self) -> None:
        while not self._stopped.wait(self._period):
            self._count()

    def _count(self) -> None:
        loaded = self._counts["load"] - self._counts["unload"]
        counters = {"runs": self._counts["run"], "loaded_models": loaded, **_machine_counters(self._process)}
        now = self._now()
        for name, value in counters.items():
            self._write({"ph": "C", "name": name, "ts": now, "args": {"value": value}})

    def _now(self) -> float:
        return (time.perf_counter_ns() - self._started) / 1e3

    def _encoded(self, event: Mapping[str, Any]) -> str:
        return json.dumps({"pid": self._process.pid, **event}, separators=(",", ":"))

    def _write(self, event: Mapping[str, Any]) -> None:
        self._append(f",{self._encoded(event)}")

    def _append(self, line: str) -> None:
        with self._lock:
            if self._file.closed:
                return
            try:
                self._file.write(f"{line}\n".encode())
            except OSError as error:  # a full disk should not stop the program that is being watched
                self._file.close()
                self._stopped.set()
                warn(f"The capture ends here. Cannot write {self._path}: {error.strerror or error}")


def _machine_counters(process: psutil.Process) -> dict[str, float]:
    """A clock rate and a temperature are there only where the system tells them."""
    counters = {"memory_mib": round(process.memory_info().rss / 2**20, 1), "cpu_percent": process.cpu_percent()}
    with suppress(AttributeError, NotImplementedError, OSError):
        counters["cpu_mhz"] = round(psutil.cpu_freq().current)
    with suppress(AttributeError, ValueError, OSError):
        counters["celsius"] = max(one.current for chip in psutil.sensors_temperatures().values() for one in chip)
    return counters


class RecordedHost(Host):
    """A host whose networks are numbered, from 1, in the order of their loading."""

    def __init__(self, recorder: Recorder, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._recorder, self._numbers = recorder, itertools.count(1)
        self._details: dict[LoadedNetwork, dict[str, Any]] = {}

    def load(self, network: Network, config: Config, progress: Progress) -> LoadedNetwork:
        details = {"model": next(self._numbers), "network": network.name}
        with self._recorder.span("load", {**details, "backends": list(config.backends)}):
            loaded = super().load(network, config, progress)
        self._details[loaded] = details
        vars(loaded).update(run=partial(self._run, loaded.run, details))  # so that other runtimes pay nothing
        return loaded

    def unload(self, loaded: LoadedNetwork) -> None:
        if details := self._details.pop(loaded, None):
            with self._recorder.span("unload", details):
                super().unload(loaded)
        else:
            super().unload(loaded)

    def _run(self, run: Callable[[Any], Any], details: Mapping[str, Any], sources: Any) -> Any:
        with self._recorder.span("run", details):
            return run(sources)
