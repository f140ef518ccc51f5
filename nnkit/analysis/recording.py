"""Running a network as it is deployed, with a clock on every step.

A workload may have the artifact "trace": a function that runs it once on the given inputs and returns events. An
event is a mapping with `kind` ("kernel" or "transfer"), `name`, `start` and `end`, in seconds since the call. A kernel
also has `layers` (the names of those it stands for), `queued`, `global_size`, `local_size` and `source`.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.formats.arrays import Arrays
from nnkit.runtime.backend import Workload
from nnkit.runtime.execution import Schedule
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.step import Step

Event = Mapping[str, Any]


@dataclass(frozen=True)
class Span:
    """One step in one run. `start` is in seconds since the run began. `untraced_seconds` is its time as deployed."""

    start: float
    seconds: float
    untraced_seconds: float
    events: Sequence[Event]


@dataclass(frozen=True)
class Recording:
    seconds: float
    spans: dict[Step, Span]


class Recorder:
    """A step that offers a trace runs twice: plainly, and then through it."""

    def __init__(self, loaded: LoadedNetwork) -> None:
        self._zero = 0.0
        self._spans: dict[Step, Span] = {}
        self._schedule = Schedule([self._clocked(step) for step in loaded.steps], loaded.network.sinks)

    def run(self, sources: Arrays) -> Recording:
        self._spans = {}
        self._zero = time.perf_counter()
        self._schedule.run(sources)
        return Recording(self._now(), self._spans)

    def _now(self) -> float:
        return time.perf_counter() - self._zero

    def _clocked(self, step: Step) -> Step:
        def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            start = self._now()
            outputs = step.workload.run(*arrays)
            seconds = self._now() - start
            if offers_trace(step):
                self._zero += seconds  # the traced run takes that one's place in the timeline
                events = step.workload.artifacts["trace"](*arrays)
                self._spans[step] = Span(start, self._now() - start, seconds, events)
            else:
                self._spans[step] = Span(start, seconds, seconds, ())
            return outputs

        return dataclasses.replace(step, workload=Workload(run))


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def offers_trace(step: Step) -> bool:
    return "trace" in step.workload.artifacts


def of_kind(kind: str, span: Span) -> list[Event]:
    return [event for event in span.events if event["kind"] == kind]


def duration(event: Event) -> float:
    return event["end"] - event["start"]


def total_duration(kind: str, span: Span) -> float:
    return sum(map(duration, of_kind(kind, span)))


def median_and_spread(seconds: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """In milliseconds. The spread is the interquartile range."""
    low, median, high = np.percentile(seconds, [25, 50, 75]) * 1e3
    return float(median), float(high - low)
