"""Running files that are open on the far side, on the network's own tensors."""

import hashlib
import itertools
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkit import dtypes
from nnkit.errors import BackendError
from nnkit.extras import Run
from nnkit.formats.parts import End, Part, carrier
from nnkit.graph import Network, Origin
from nnkit.judging.measures import identical, largest_error
from nnkit.runtime.backend import Call
from nnkit.runtime.guards import Harmless
from nnkit.runtime.proxy import opened
from nnkit.runtime.proxy.frames import Damaged
from nnkit.runtime.proxy.payloads import size_of
from nnkit.runtime.proxy.peer import Handle, Hung, Peer
from nnkit.runtime.proxy.shipping import shipments_to
from nnkit.runtime.proxy.workloads import believing, whole
from nnkit.tensor import Shape, Tensor
from nnkit.timing import clock, discount

Division = tuple[str, bool, list[tuple[str, int | str]]]  # as `Opened.division` gives it


class FileRun(Harmless):
    """A part of `origin`'s file. The far side opens it when it is first asked about, and again after a crash."""

    def __init__(
        self, peer: Peer, backend: Handle, settings: object, origin: Origin, part: Part, is_part: bool
    ) -> None:
        self.peer, self.part, self.hang = peer, part, ""
        self.inputs, self.outputs = (tuple(end.tensor for end in side) for side in (part.fed, part.results))
        self.handle: Handle | None = None
        if file := part.file:
            shapes = [end.info.shape for end in part.inputs]
            digest = hashlib.sha256(repr((settings, shapes)).encode())  # some vendors key their caches by the name
            for content in (file.content, *file.data.values()):
                digest.update(content)
            name = f"{digest.hexdigest()[:16]}.{origin.file.format}"
            pieces, sources = shipments_to(peer).pieces(name, file, origin.file.content)
            plan = opened.Plan(name, is_part, shapes, [_wanted(end) if end else None for end in part.outputs], pieces)
            self.handle = peer.handle(opened.Opened, backend, plan, *sources)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return _run_each([(self, tuple(range(len(arrays))))], *arrays)

    def join_calls(self, calls: Sequence[Call], given: int) -> Run:
        return _Joined(calls)

    @cached_property
    def division(self) -> Division:
        """Raises if the runtime refuses the file."""
        return self.peer.ask((opened.Opened.division, self.handle), Division).value if self.handle else ("", True, [])

    def notes(self) -> list[str]:
        return self.peer.ask((opened.Opened.notes, self.handle), list[str]).value if self.handle else []

    def close(self) -> None:
        self.handle, self.hang = None, "its file is closed"


@dataclass(frozen=True)
class _Joined(Harmless):
    calls: Sequence[Call]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return _run_each(self.calls, *arrays)


class StatefulRun:
    """A whole file whose runtime keeps the state to itself, made to take and give that as any workload does.

    `exposed` is the same operators, cut out with their state at the ends. It tells what the state has become, and
    alone runs from one that the file never reached.
    """

    def __init__(self, own: FileRun, exposed: FileRun, network: Network, goes_on: bool) -> None:
        self.own, self._exposed, self._goes_on = own, exposed, goes_on
        self.inputs = tuple({tensor.name: tensor for tensor in (*own.inputs, *exposed.inputs)}.values())
        self.outputs = exposed.outputs
        self._states, self._first, self._lock = network.states, network.zero_state(), threading.Lock()
        self._reached: dict[str, np.ndarray] | None = None

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        values, started = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}, clock()

        def results_of(run: FileRun) -> dict[str, np.ndarray]:
            made = run(*(values[tensor.name] for tensor in run.inputs))
            return {tensor.name: array for tensor, array in zip(run.outputs, made, strict=True)}

        def is_at(state: dict[str, np.ndarray] | None) -> bool:
            return state is not None and all(identical(values.get(name, a), a) for name, a in state.items())

        with self._lock:
            results, is_first = results_of(self._exposed), is_at(self._first)
            if (is_first or is_at(self._reached)) and self._resume(is_first):
                discount(clock() - started)  # a profile is of the file alone
                self._reached = None
                results |= results_of(self.own)
                if self._goes_on:
                    after = {a.name: (values | results).get(b.name, b.value) for a, b in self._states}
                    self._reached = {name: np.array(array) for name, array in after.items()}
        return [results[tensor.name] for tensor in self.outputs]

    def close(self) -> None:
        self.own.close()
        self._exposed.close()

    def _resume(self, from_start: bool) -> bool:
        return self.own.peer.ask((opened.Opened.resume, self.own.handle, from_start), bool).value


def _run_each(calls: Sequence[Call], *arrays: np.ndarray) -> list[np.ndarray]:
    """In one round trip. A tensor passes from one part to the next as the file has it, in a slot on the far side."""
    fresh, places = itertools.count(), itertools.count(len(arrays))
    values: dict[int, np.ndarray] = {}
    slots: dict[int, int] = {}  # by place
    made: dict[int, End] = {}
    runs, wiring, results = [], [], []

    def slot_for(array: np.ndarray) -> int:
        values[slot := next(fresh)] = array
        return slot

    for run, reads in calls:
        if run.hang:
            raise BackendError(run.hang)
        for end, place in zip(run.part.fed, reads, strict=True):
            slots[place] = slots[place] if place in slots else slot_for(end.to_file(arrays[place]))
        by_key = {end.key: slots[place] for end, place in zip(run.part.fed, reads, strict=True)}
        if run.handle:
            read = [by_key[end.key] if end.key in by_key else slot_for(end.blank()) for end in run.part.inputs]
            written = {next(fresh): end for end in run.part.outputs if end}
            made |= written
            by_key |= {end.key: slot for slot, end in written.items()}
            runs.append(run)
            wiring.append((read, list(written)))
        for end in run.part.results:
            slots[next(places)] = by_key[end.key]
            results.append((end, by_key[end.key]))
    if runs:
        values |= zip(made, _exchange(runs, wiring, values, list(made.values())), strict=True)
    for slot, end in made.items():
        if end.tensor.value is not None and largest_error(values[slot], end.tensor.value) > _leeway(end.tensor):
            raise BackendError(f"it gives the constant output {end.tensor.name!r} other values than the file defines")
    return [end.from_file(values[slot]) for end, slot in results]


def _exchange(
    runs: Sequence[FileRun], wiring: object, given: dict[int, np.ndarray], ends: Sequence[End]
) -> list[np.ndarray]:
    peer, started = runs[0].peer, time.perf_counter()
    arrays = [array.view(carrier(array.dtype)) for array in given.values()]
    call = (opened.run_each, wiring, list(given), *(run.handle for run in runs))
    most = size_of([(end.info.shape, end.info.dtype) for end in ends])
    try:
        (seconds, shapes), payload = peer.ask(call, tuple[float, list[Shape]], arrays=arrays, most_payload=most)
    except Hung as error:
        if len(runs) == 1:  # so that it costs one timeout
            runs[0].hang = str(error)
        raise
    discount(max(time.perf_counter() - started - max(seconds, 0), 0))  # a deployed runtime is in no other process
    with believing(peer):
        for end, shape in zip(ends, shapes, strict=True):
            sizes = enumerate(zip(shape, end.info.shape, strict=True))
            if not all(size == room or (axis == end.open_axis and 0 <= size < room) for axis, (size, room) in sizes):
                raise Damaged(f"an output has {math.prod(shape):,} values")
        return whole(payload, [(shape, end.info.dtype) for end, shape in zip(ends, shapes, strict=True)])


def _leeway(constant: Tensor) -> float:
    """A runtime may fold constants in bfloat16."""
    return 2**-6 if constant.is_float else int(bool(constant.quantization))


def _wanted(end: End) -> opened.Wanted:
    dtype = end.info.dtype
    return opened.Wanted(end.tensor.name, carrier(dtype).str, end.info.shape, end.open_axis, dtypes.is_narrow(dtype))
