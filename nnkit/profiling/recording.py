"""Running a network as it is deployed, with a clock on every step."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.errors import BackendError
from nnkit.extras import Event, KernelEvent, TransferEvent
from nnkit.runtime import ExecutionPlan, LoadedNetwork, Step, Workload
from nnkit.tensor import Arrays
from nnkit.timing import clock


@dataclass(frozen=True)
class Span:
    """One step in one run. `start` is in seconds since the run began. `untraced_seconds` is its time as deployed."""

    start: float
    seconds: float
    untraced_seconds: float
    events: Sequence[Event]

    @property
    def kernels(self) -> list[KernelEvent]:
        return [event for event in self.events if isinstance(event, KernelEvent)]

    @property
    def transfer_seconds(self) -> float:
        return sum(duration(event) for event in self.events if isinstance(event, TransferEvent))


@dataclass(frozen=True)
class Recording:
    seconds: float
    spans: dict[Step, Span]


class Recorder:
    """A step that offers a trace runs twice: plainly, and then through it."""

    def __init__(self, loaded: LoadedNetwork) -> None:
        self._zero = 0.0
        self._spans: dict[Step, Span] = {}
        self._plan = ExecutionPlan([self._clocked(step) for step in loaded.steps], loaded.network.sinks)

    def run(self, sources: Arrays) -> Recording:
        self._spans = {}
        self._zero = clock()
        self._plan.run(sources)
        return Recording(self._now(), self._spans)

    def _now(self) -> float:
        return clock() - self._zero

    def _clocked(self, step: Step) -> Step:
        def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            start = self._now()
            outputs = step.workload.run(*arrays)
            seconds = self._now() - start
            if step.workload.trace:
                self._zero += seconds  # the traced run takes that one's place in the timeline
                events = _checked(step, step.workload.trace(*arrays))
                self._spans[step] = Span(start, self._now() - start, seconds, events)
            else:
                self._spans[step] = Span(start, seconds, seconds, ())
            return outputs

        return dataclasses.replace(step, workload=Workload(run))


def duration(event: Event) -> float:
    return event.end - event.start


def _checked(step: Step, events: Sequence[Event]) -> Sequence[Event]:
    if not (isinstance(events, Sequence) and all(isinstance(event, Event) for event in events)):
        raise BackendError("its trace must return a list of nk.KernelEvent and nk.TransferEvent")
    named = {name for event in events if isinstance(event, KernelEvent) for name in event.layers}
    if strays := named - {layer.name for layer in step.layers}:
        raise BackendError(f"its trace names {sorted(strays)}, which are not among the workload's layers")
    return events
