"""What a layer's own error does to the outputs, when it alone is put into the reference's run.

Any disturbance at all reshuffles the roundings after it, which would give every error the same large impact. So later
layers pass on the change that the error makes to their exact result, and round no differently than they did. Where a
file quantizes in its own operators, a change thus passes through integer tensors as real values.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from nnkit import dtypes, ops
from nnkit.candidates.deployment import outputs_among
from nnkit.candidates.modules import module_of
from nnkit.comparison.baseline import Baseline
from nnkit.comparison.causes.diagnosis import is_float_noise
from nnkit.comparison.findings import Evidence
from nnkit.errors import NONSENSE, BackendError, InputError, NnkitError
from nnkit.graph import Layer
from nnkit.judging.measures import identical, measure
from nnkit.judging.standard import EXACT, FAULT
from nnkit.judging.unrounded import UNBOUNDED, held_bounds, stored
from nnkit.ops.base import is_built_in
from nnkit.passes.dequantizing import converts, in_float, is_rounded
from nnkit.progress import Progress
from nnkit.runtime import run_step
from nnkit.tasks.reading import Answers
from nnkit.tensor import Arrays, Tensor, ceil_div

MOST_PROBES = 128  # each runs the reference from the error on
NEGLIGIBLE = 1e-5
BRANCHES = 8  # of a group that is too large to probe one by one

Errors = Mapping[str, tuple[Evidence, Tensor]]  # for tensors of the reference, where the candidate's own are found


class Probe:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._run = baseline, baseline.run
        self._unrounded: dict[Layer, tuple[Layer, list[np.ndarray]] | None] = {}  # with its outputs in this run

    def impacts(self, evidence: Iterable[Evidence], progress: Progress) -> dict[Evidence, float]:
        """In a bounded number of probes, faults first. Whatever no probe was left for gets NaN."""
        impacts: dict[Evidence, float] = {}
        faults, others, noise = (list[Evidence]() for _ in range(3))
        for one in evidence:
            judgement = one.judgement
            impacts[one] = 0.0 if judgement.verdict == EXACT else math.nan
            if judgement.verdict == EXACT:
                continue
            if not one.is_comparable or (judgement.breach and not one.is_other_form):  # no values tell of it
                impacts[one] = math.inf
            elif any(self._paired(one)):
                is_noise = is_float_noise(judgement.difference.error, one.expected[one.tensor].dtype)
                (faults if judgement.verdict == FAULT else noise if is_noise else others).append(one)
        likely, done = min(len(faults) + len(others) + len(noise), MOST_PROBES), itertools.count()

        def probe(part: list[Evidence]) -> float:
            progress.report("Measuring impact", min(next(done), likely), likely)
            return self._impact_of({self._baseline.counterpart(t): (one, t) for one in part for t in self._paired(one)})

        left = MOST_PROBES
        for group in (faults, others, noise):
            left = self._take_apart(group, impacts, left, probe, may_share=group is noise)
        return impacts

    @staticmethod
    def _take_apart(
        whole: list[Evidence], impacts: dict[Evidence, float], left: int, probe: Callable[..., float], may_share: bool
    ) -> int:
        """Parts with more impact go first. Errors can cancel, so only float noise may share a group's figure."""

        def split(group: list[Evidence]) -> list[list[Evidence]]:
            size = 1 if len(group) <= left else ceil_div(len(group), BRANCHES)
            return [group[start : start + size] for start in range(0, len(group), size)]

        waiting: list[tuple[float, int, list[Evidence]]] = []
        parts = [whole] if may_share and whole else split(whole)
        while parts and left:
            for part in parts[:left]:
                impact, left = probe(part), left - 1
                if len(part) == 1 or (may_share and impact <= NEGLIGIBLE):
                    impacts |= dict.fromkeys(part, impact)
                else:
                    heapq.heappush(waiting, (-impact, -left, part))
            parts = split(heapq.heappop(waiting)[-1]) if waiting else []
        return left

    def _paired(self, evidence: Evidence) -> list[Tensor]:
        made = (tensor for layer in evidence.group for tensor in layer.outputs)
        return [tensor for tensor in made if tensor.name in evidence.actual and tensor in self._baseline]

    def _sides(self, evidence: Evidence, tensor: Tensor) -> list[np.ndarray]:
        """The real actual and expected values, in the reference's layout."""
        counterpart, sides = self._baseline.pairing[tensor.name], (evidence.actual, evidence.expected)
        return [counterpart.as_theirs(_real(tensor, side[tensor.name])) for side in sides]

    def _impact_of(self, errors: Errors) -> float:
        """The change in an output, as a share of its size, for the output that changes most."""
        network = self._run.network
        changed = {
            t.name: _moved(self._original(t), *self._sides(*errors[t.name]))
            for t in network.sources
            if t.name in errors
        }
        if module := module_of(network):
            inputs = [self._run.values[name] for name in network.inputs]
            gaps = {name: np.subtract(*self._sides(*one), dtype=np.float32) for name, one in errors.items()}
            changed = module.run(inputs, gaps)
        for layer in () if module else network.layers:
            if any(tensor.name in changed for tensor in layer.variable_inputs):
                try:
                    changed |= self._passed_on(layer, changed)
                except (BackendError, InputError):  # such as an index that is now out of range
                    return math.inf
            for tensor in (t for t in layer.outputs if t.name in errors):
                before = changed[tensor.name] if tensor.name in changed else self._original(tensor)
                changed[tensor.name] = _moved(before, *self._sides(*errors[tensor.name]))
            self._run.shelf.release()
            for name in (t.name for t in layer.variable_inputs if network.consumers[t.name][-1] is layer):
                if name not in network.sink_names:
                    changed.pop(name, None)
        changed = {t.name: _whole(t, changed[t.name]) for t in network.sinks if t.name in changed}
        changes = {t.name: _change(changed[t.name], self._original(t)) for t in network.sinks if t.name in changed}
        if self._run.reading.parts and 0 < max(changes.values(), default=0) < math.inf:
            changes |= self._run.reading.movements(self._answers(changed), self._original_answers, {})
        return max(changes.values(), default=0.0)

    def _answers(self, changed: Arrays) -> Answers:
        network = self._run.network
        sinks = {t.name: changed.get(t.name, self._original(t)) for t in network.sinks if not t.is_constant}
        return self._run.reading.read_real(outputs_among(sinks, network))

    @cached_property
    def _original_answers(self) -> Answers:
        return self._answers({})

    def _passed_on(self, layer: Layer, changed: Arrays) -> Arrays:
        """Those of the layer's outputs that change."""
        inputs = [changed[t.name] if t.name in changed else self._original(t) for t in layer.variable_inputs]
        if (moved := self._through_steps(layer, inputs)) is not None:
            return {layer.outputs[0].name: moved}
        inputs = list(map(_whole, layer.variable_inputs, inputs))
        if layer not in self._unrounded:
            self._unrounded[layer] = self._without_rounding(layer)
        if unrounded := self._unrounded[layer]:
            results = zip(layer.outputs, _exact_results(layer, unrounded[0], inputs), unrounded[1], strict=True)
            return {t.name: _moved(self._original(t), new, old) for t, new, old in results if not identical(new, old)}
        given = {t.name: stored(t, array) for t, array in zip(layer.variable_inputs, inputs, strict=True)}
        made = run_step(self._run.loaded.step_for(layer), given)
        differing = (t for t in layer.outputs if not identical(made[t.name], self._run.values[t.name]))
        return {tensor.name: _real(tensor, made[tensor.name].copy()) for tensor in differing}

    def _through_steps(self, layer: Layer, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """For a rounding to whole numbers, and the casts and moves that those then go through."""
        (x, *_), (y, *others) = layer.inputs, layer.outputs
        if others or layer.variable_inputs != (x,) or x.quantization or y.quantization or inputs[0].dtype.kind != "f":
            return None
        before, after = self._original(x), self._original(y)
        if isinstance(layer.attributes, ops.ElementwiseUnary) and layer.attributes.function == "round":
            return _moved(after, inputs[0], before)
        if layer.op == "Cast" and (x.is_integer or y.is_integer) and y.dtype != bool and np.array_equal(before, after):
            return inputs[0].astype(after.dtype if y.is_float else np.float64)
        if x.is_integer and layer.attributes.traits & ops.Trait.REARRANGES:
            return layer.reference(inputs[0])[0]
        return None

    def _without_rounding(self, layer: Layer) -> tuple[Layer, list[np.ndarray]] | None:
        """None if the layer rounds nothing, or has no form in real numbers."""
        if is_built_in(layer.attributes) and any(map(is_rounded, (*layer.inputs, *layer.outputs))):
            with suppress(NnkitError, *NONSENSE):
                twin = layer if converts(layer) else in_float(layer)
                results = _exact_results(layer, twin, [*map(self._original, layer.variable_inputs)])
                return twin, list(map(self._run.shelf.kept, results))
        return None

    def _original(self, tensor: Tensor) -> np.ndarray:
        return _real(tensor, self._run.values[tensor.name])


def _real(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return tensor.dequantize(values) if is_rounded(tensor) and values.dtype == tensor.dtype else values


def _whole(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """As integers again, where a plain integer tensor has carried real values."""
    is_carried = tensor.is_integer and not tensor.quantization and values.dtype.kind == "f"
    return np.rint(np.nan_to_num(values)).astype(tensor.dtype) if is_carried else values


def _exact_results(layer: Layer, twin: Layer, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """They saturate as the layer's own do, since a converter may have left an activation to a tensor's range."""

    def saturated(tensor: Tensor, real: np.ndarray) -> np.ndarray:
        bounds = held_bounds(tensor)
        return real if bounds == UNBOUNDED else real.clip(*bounds)

    return list(map(saturated, layer.outputs, inputs[:1] if converts(layer) else twin.reference(*inputs)))


def _moved(values: np.ndarray, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The values, with the difference between the other two."""
    if not dtypes.is_inexact(values.dtype):  # an index or a flag has no small change
        return np.where(actual == expected, values, actual).astype(values.dtype)
    if actual.dtype.kind in "iu":
        actual, expected = actual.astype(values.dtype), expected.astype(values.dtype)
    if identical(values, expected):
        return actual.astype(values.dtype, copy=False)
    moved = (values + (actual - expected)).astype(values.dtype, copy=False)
    if np.isfinite(moved).all():
        return moved
    return np.where(actual == expected, values, np.where(values == expected, actual, moved)).astype(values.dtype)


def _change(values: np.ndarray, original: np.ndarray) -> float:
    return measure(values, original).relative if dtypes.is_inexact(values.dtype) else float(np.mean(values != original))
