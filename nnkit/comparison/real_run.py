"""Running steps as they are deployed, more than once, and keeping what passes between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnkit import dtypes
from nnkit.candidates.shelf import Shelf
from nnkit.errors import BackendError, InputError
from nnkit.ops.base import is_built_in
from nnkit.runtime import ExecutionPlan, InputOverwritten, Step, run_step
from nnkit.runtime.guards import has_same_bytes, is_harmless, restore, run_guarded
from nnkit.runtime.joining import DistantSteps, in_stages
from nnkit.runtime.step import poison
from nnkit.tensor import Arrays, Tensor

# The reference took the same inputs, so an InputError, such as a bad index, is the candidate's doing too.
FAILURES = (BackendError, InputError)


@dataclass
class Trace:
    """One run. `values` has the sources and each step's outputs, up to the step that failed, if one did."""

    values: Arrays
    keep: Callable[[str, np.ndarray], np.ndarray]  # from a tensor's name and its passing array to a lasting one
    poisons: bool = False  # whether outputs are filled with rubbish first, as memory that is used again may be
    overwritten: dict[Step, InputOverwritten] = field(default_factory=dict)
    failed: Step | None = None
    failure: str = ""
    before: "Trace | None" = None  # the run on other data that came before it, unless that is known to be right

    def record(self, tensors: Sequence[Tensor], arrays: Sequence[np.ndarray]) -> None:
        self.values |= {t.name: self.keep(t.name, array) for t, array in zip(tensors, arrays, strict=True)}


class _Recorder:
    """Stands in for a step in the plan, which lays out the memory as it does for a model."""

    def __init__(self, step: Step, traces: list[Trace]) -> None:
        self.inputs, self.outputs, self._step, self._traces = step.inputs, step.outputs, step, traces

    def run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        trace = self._traces[-1]
        poison(outputs if trace.poisons else ())
        trace.failed = self._step
        self._step.run_into(inputs, outputs)
        trace.failed = None
        trace.record(self.outputs, outputs)
        for tensor, array in zip(self.inputs, inputs, strict=True):
            if not has_same_bytes(array, trace.values[tensor.name]):
                trace.overwritten[self._step] = InputOverwritten(tensor.name)
                restore(array, trace.values[tensor.name])  # or its other readers would seem to be at fault


class _DistantRecorder:
    """Likewise for steps in another process, which itself poisons their outputs and guards their inputs."""

    def __init__(self, distant: DistantSteps, traces: list[Trace]) -> None:
        self.inputs, self.outputs, self._distant, self._traces = distant.inputs, distant.outputs, distant, traces

    def run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        trace, failed = self._traces[-1], [0]
        try:
            self._distant.run_into(inputs, outputs, failed)
        except FAILURES as error:
            trace.failed = self._distant.steps[failed[-1]]
            if isinstance(error, InputOverwritten):
                trace.overwritten[trace.failed] = error
            # What the steps before it made did not come back.
            (redone,) = run_traced(self._distant.steps[: failed[-1]], (), trace.values, again=False)
            trace.values, trace.failed = redone.values, redone.failed or trace.failed
            raise
        trace.record(self.outputs, outputs)


def run_traced(
    steps: Sequence[Step],
    wanted: Iterable[Tensor],
    sources: Arrays,
    *,
    again: bool = True,
    sound: Arrays | None = None,
    likely: Arrays | None = None,
    shelf: Shelf | None = None,
) -> list[Trace]:
    """The first run and, after one on other data, a later run: stale state and uninitialized memory show only then.

    The other data is made up, or that of an earlier run whose tensors were `sound`, and which it then need only repeat.
    A tensor that has its `likely` values, or those of the first run, is not kept twice.
    """
    traces: list[Trace] = []
    stages = in_stages(steps, {tensor.name for step in steps for tensor in step.outputs}, is_watched=True)
    recorders = [
        _DistantRecorder(one, traces) if isinstance(one, DistantSteps) else _Recorder(one, traces) for one in stages
    ]
    plan = ExecutionPlan(recorders, wanted)  # type: ignore[arg-type]

    shelf = shelf or Shelf()

    def keep(known: Arrays, name: str, array: np.ndarray) -> np.ndarray:
        shelf.release()
        return known[name] if name in known and has_same_bytes(array, known[name]) else shelf.copy_of(array)

    def run(trace: Trace) -> Trace:
        traces.append(trace)
        try:
            plan.run({name: array.copy() for name, array in trace.values.items()})
        except FAILURES as error:
            trace.failure = str(error)
        return trace

    first = run(Trace(dict(sources), partial(keep, likely or {})))
    if first.failure or not again:
        return [first]
    if sound and not all(has_same_bytes(array, sound[name]) for name, array in sources.items()):
        other = run(Trace({name: sound[name] for name in sources}, partial(keep, sound)))
    else:
        other = run(Trace(other_data(sources), partial(keep, {})))
    is_repeated = sound and all(other.values.get(name) is array for name, array in sound.items())
    before = None if is_repeated else other
    return [first, run(Trace(dict(sources), partial(keep, first.values), poisons=True, before=before))]


def is_definition(step: Step) -> bool:
    """Such a step has no state, and no memory of its own, for a later run to show."""
    layer = step.layers[0]
    is_bare = step.after_layer is None and step.workload.run_into is None
    return is_bare and step.workload.run == layer.reference and is_built_in(layer.attributes)


def run_alone(step: Step, values: Arrays) -> Arrays:
    """Outputs that last. Any workload but nnkit's own may write into its inputs, or use its buffers again."""
    if is_definition(step):
        return {name: np.asarray(array, order="C") for name, array in run_step(step, values).items()}
    made = run_guarded(step, values)
    return made if is_harmless(step) else {name: array.copy() for name, array in made.items()}


def other_data(arrays: Arrays) -> Arrays:
    """The same values in reverse, which are as valid as they were. Blank data needs more to make it differ."""
    return {name: _other_values(array) for name, array in arrays.items()}


def _other_values(array: np.ndarray) -> np.ndarray:
    other = np.flip(array).copy()
    if array.size < 2 or not has_same_bytes(other, array):
        return other
    return other + 1 if dtypes.is_float(array.dtype) else ~other if array.dtype in (np.int8, np.uint8) else other
