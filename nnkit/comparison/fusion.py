"""Explaining what a deployed step gave by what its layers give alone, or finding the layers that it cannot be."""

import bisect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from nnkit.comparison.causes.cause import CONFIRMED, ERROR, FUSION, OVERWRITTEN, REAL_RUN, STALE_STATE, Cause
from nnkit.comparison.findings import Evidence
from nnkit.comparison.guards import run_guarded
from nnkit.comparison.real_run import Trace, run_traced
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph, run_reference
from nnkit.judging.measures import STEPS, identical, measure
from nnkit.judging.standard import FAULT, Judgement, Limit, Observation, Standard, worst_of
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork, Step, compile_subgraph
from nnkit.tensor import Arrays

NARROWING = "Narrowing down a fused group"
CLEARLY_NEARER = 20  # decibels. If other data brings an output no nearer to its definition, its step is compiled anew.
MOST_COMPILED_PER_LAYER = 200  # in one search. Bisection needs about twice the logarithm of the number of layers.


def declared_by(step: Step) -> Limit:
    return Limit(step.workload.tolerance, step.workload.tolerance_reason)


def failure_of(part: Subgraph, values: Arrays, standard: Standard, message: str, kind: str = ERROR) -> Evidence:
    """Of layers that made nothing. `values` has their inputs, and what they should have made."""
    tensor, cause = part.layers[-1].outputs[0], Cause(kind, CONFIRMED, message)
    if len(part.layers) > 1:
        cause = Cause(FUSION if kind == ERROR else kind, CONFIRMED, f"fails ({message}) {_when_fused(part.layers)}")
    inputs, expected = ({t.name: values[t.name] for t in side} for side in (part.inputs, part.outputs))
    judgement = standard.judge(Observation(tensor, None, values[tensor.name], breach=kind))
    return Evidence(judgement, part.layers, inputs, expected, cause=cause)


class SearchStopped(Exception):
    """It has used up its compilations."""


class _Cut(NamedTuple):
    """The tensors after a step's first `position` layers, as a fused run that ends there leaves them."""

    position: int
    values: Arrays


class _Runs(NamedTuple):
    """The outputs of a workload's first run and of a later one. `values` has their inputs, and what they should be."""

    values: Arrays
    first: Arrays
    later: Arrays


def _outputs_of(part: Subgraph, trace: Trace) -> Arrays:
    return {tensor.name: trace.values[tensor.name] for tensor in part.outputs}


def _has_followed(first: np.ndarray, later: np.ndarray, right: np.ndarray) -> bool:
    """Deep in a network other data may change little, so the error is set against that change."""
    return identical(later, right) or measure(later, right).sqnr > measure(first, right).sqnr + CLEARLY_NEARER


def narrowest(layers: Sequence[Layer], shows: Callable[[Sequence[Layer]], bool]) -> Sequence[Layer]:
    """Bisects for the first layer at which a problem shows, then for the last from which it still does."""
    end = bisect.bisect(range(len(layers)), False, lo=1, key=lambda end: shows(layers[:end]))
    start = bisect.bisect(range(end), False, lo=1, key=lambda start: not shows(layers[start:end]))
    return layers[start - 1 : end]


class Search:
    """In one step of the real run, which had these inputs. `culprits` keeps what was found, even if it stops early."""

    def __init__(
        self, loaded: LoadedNetwork, step: Step, inputs: Arrays, standard: Standard, progress: Progress
    ) -> None:
        self._loaded, self._step, self._layers, self._inputs = loaded, step, step.layers, inputs
        self._standard, self._progress = standard, progress
        self._tensors = {tensor.name: tensor for layer in step.layers for tensor in layer.outputs}
        self._budget = MOST_COMPILED_PER_LAYER * len(step.layers)
        self.culprits: list[Evidence] = []

    def assess(self, actual: Arrays, expected: Arrays) -> Judgement:
        """`expected` has every tensor that the layers read, too. Only `actual`'s tensors count."""
        inputs, declared = expected if len(self._layers) == 1 else None, declared_by(self._step)
        seen = (Observation(self._tensors[n], actual[n], expected[n], inputs, expected, declared) for n in actual)
        return worst_of(map(self._standard.judge, seen))

    def explain(self, outputs: Arrays, chained: Arrays) -> None:
        """Cuts the step in two for as long as a part's layers, run alone, do not give what it gave fused.

        `chained` has what they gave on nearly the same inputs, which for floats is mostly near enough.
        """
        are_floats = all(self._tensors[name].is_float for name in outputs)
        if are_floats and self.assess(outputs, chained | self._inputs).verdict != FAULT:
            return
        start = _Cut(0, self._inputs)
        self._explain(start, start, len(self._layers), outputs)

    def find_failure(self, message: str) -> None:
        part, values = self._narrowed(lambda traces, _: bool(traces[-1].failure))
        self.culprits.append(failure_of(part, values, self._standard, message))

    def find_overwriting(self, message: str) -> None:
        part, values = self._narrowed(lambda traces, _: any(trace.overwritten for trace in traces))
        self.culprits.append(failure_of(part, values, self._standard, message, OVERWRITTEN))

    def find_stale_state(self, first: Arrays, later: Arrays) -> None:
        """Given the outputs of two runs that differ, as they may by rounding."""

        def both_runs(traces: list[Trace], part: Subgraph) -> _Runs | None:
            first, later = (_outputs_of(part, trace) for trace in traces)
            return _Runs(self._alone, first, later)

        self._find_stale(_Runs(self._alone, first, later), both_runs)

    def find_kept_result(self, real_run: Sequence[Trace]) -> None:
        """A workload that keeps a result is right whenever it gets its first input again, so other data must tell."""

        def against_fresh(traces: Sequence[Trace], part: Subgraph) -> _Runs | None:
            if (trace := traces[-1].before) is None or trace.failure:
                return None
            later, given = _outputs_of(part, trace), {t.name: trace.values[t.name] for t in part.inputs}
            defined = given | run_reference(part.layers, given)
            if all(_has_followed(traces[0].values[name], array, defined[name]) for name, array in later.items()):
                return None
            fresh = self._run_fused(part.layers, given, again=False)
            return _Runs(defined, _outputs_of(part, fresh[0]), later) if fresh and not fresh[0].failure else None

        if runs := against_fresh(real_run, Subgraph.of(self._loaded.network, self._layers)):
            self._find_stale(runs, against_fresh)

    def _find_stale(self, whole: _Runs, runs_of: Callable[[list[Trace], Subgraph], _Runs | None]) -> None:
        shown = {self._layers: whole}

        def differ(runs: _Runs | None) -> bool:
            return runs is not None and self.assess(runs.later, runs.values | runs.first).verdict == FAULT

        def shows(traces: list[Trace], part: Subgraph) -> bool:
            if runs := None if traces[-1].failure else runs_of(traces, part):
                shown[part.layers] = runs
            return differ(runs)

        if not differ(whole):
            return
        group = self._narrowed(shows)[0].layers
        values, first, later = shown[group]
        actual = max(first, later, key=lambda outputs: self.assess(outputs, values).difference.error)
        found = max(self.assess(actual, values), self.assess(later, values | first), key=lambda a: a.verdict == FAULT)
        where = f", {_when_fused(group)}" if len(group) > 1 else ""
        why = f"gives other values when it runs again, as a stale accumulator or uninitialized memory would{where}"
        self._charge(group, Cause(STALE_STATE, CONFIRMED, why), found, values, values, actual)

    @cached_property
    def _alone(self) -> Arrays:
        return self._run_alone(self._layers, self._inputs)

    def _narrowed(self, shows: Callable[[list[Trace], Subgraph], bool]) -> tuple[Subgraph, Arrays]:
        """The whole step, if no part of it shows the problem when it is compiled anew."""

        @cache
        def shows_in(layers: tuple[Layer, ...]) -> bool:
            traces = self._run_fused(layers, self._alone, again=True)
            return bool(traces) and shows(traces, Subgraph.of(self._loaded.network, layers))

        group = self._layers if len(self._layers) == 1 else narrowest(self._layers, shows_in)
        is_shown = len(group) < len(self._layers) and shows_in(group)
        return Subgraph.of(self._loaded.network, group if is_shown else self._layers), self._alone

    def _explain(self, origin: _Cut, start: _Cut, end: int, outputs: Arrays) -> None:
        """`outputs` came from fusing the layers from `origin` to `end`. Those before `start` are explained already."""
        layers = self._layers[start.position : end]
        expected = self._run_alone(layers, start.values)
        found = self.assess(outputs, expected)
        # Floats differ a little in any other order of sums. Integers have no such excuse, and a step can hide more.
        if found.verdict != FAULT and not (found.difference.unit == STEPS and found.difference.error):
            return
        if len(layers) > 1:
            shorter = self._outputs(start, end) if start is not origin else None
            if shorter and all(identical(array, (expected | shorter)[name]) for name, array in outputs.items()):
                origin = start  # nothing is fused across the cut, so the parts can be compiled without what precedes it
            middle = (start.position + end) // 2
            for position in sorted(range(start.position + 1, end), key=lambda position: abs(position - middle))[:4]:
                if between := self._outputs(origin, position):
                    self._explain(origin, start, position, between)
                    self._explain(origin, _Cut(position, origin.values | between), end, outputs)
                    return
        self._blame(origin, start, end, found, expected, outputs)

    def _blame(self, origin: _Cut, start: _Cut, end: int, found: Judgement, expected: Arrays, outputs: Arrays) -> None:
        if len(self._layers) == 1:
            cause = Cause(
                REAL_RUN,
                CONFIRMED,
                "differs in the real run from what it gives alone, so its run_into may not match its run",
            )
            self._charge(self._layers, cause, found, start.values, expected, outputs)
            return
        if found.verdict != FAULT:  # too harmless to be worth finding its group
            cause = Cause(FUSION, CONFIRMED, "rounds otherwise when it is fused with the layers before it")
            self._charge(self._layers[start.position : end], cause, found, start.values, expected, outputs)
            return

        @cache
        def cut_at(position: int) -> _Cut:
            return _Cut(position, origin.values | (self._outputs(origin, position) or {}))

        def shows_from(back: int) -> bool:
            cut = cut_at(start.position - back)
            made = self._outputs(cut, end) if len(cut.values) > len(origin.values) else None
            return (
                bool(made)
                and self.assess({n: a for n, a in (made or {}).items() if n in outputs}, expected).verdict == FAULT
            )

        furthest = start.position - origin.position
        near = next((back for back in range(1, min(furthest, 4)) if shows_from(back)), None)
        back = near or bisect.bisect(range(furthest), False, lo=min(furthest, 4), key=shows_from)
        group = self._layers[start.position - back : end]
        given = origin.values if back == furthest else cut_at(start.position - back).values
        self._charge(group, Cause(FUSION, CONFIRMED, f"differs {_when_fused(group)}"), found, given, expected, outputs)

    def _charge(
        self, group: Sequence[Layer], cause: Cause, found: Judgement, given: Arrays, expected: Arrays, actual: Arrays
    ) -> None:
        part = Subgraph.of(self._loaded.network, group)
        names = [name for name in actual if name == found.tensor.name or name in {t.name for t in part.outputs}]
        inputs = {tensor.name: given[tensor.name] for tensor in part.inputs}
        expected, actual = ({name: side[name] for name in names} for side in (expected, actual))
        self.culprits.append(Evidence(found, part.layers, inputs, expected, actual, cause))

    def _run_alone(self, layers: Sequence[Layer], given: Arrays) -> Arrays:
        values = dict(given)
        for layer in layers:
            values |= {name: array.copy() for name, array in run_guarded(self._loaded.step_for(layer), values).items()}
        return values

    def _outputs(self, start: _Cut, end: int) -> Arrays | None:
        """Of a fused run, or None if the backend cannot compile or run just those layers."""
        layers = self._layers[start.position : end]
        traces = self._run_fused(layers, start.values, again=False) if layers else []
        if not traces or traces[0].failure:
            return None
        return _outputs_of(Subgraph.of(self._loaded.network, layers), traces[0])

    def _run_fused(self, layers: Sequence[Layer], values: Arrays, *, again: bool) -> list[Trace]:
        self._progress.report(NARROWING, 0, 0)
        self._budget -= len(layers)
        if self._budget < 0:
            raise SearchStopped
        part, backend_id = Subgraph.of(self._loaded.network, layers), self._step.backend
        with ExitStack() as stack:
            try:
                steps, failures = compile_subgraph(backend_id, self._loaded.backends[backend_id], part)
            except BackendError:
                return []
            for step in steps:
                stack.callback(step.close)
            return (
                []
                if failures
                else run_traced(steps, part.outputs, {t.name: values[t.name] for t in part.inputs}, again=again)
            )


def _when_fused(layers: Sequence[Layer]) -> str:
    names = [layer.name for layer in layers]
    if len(names) > 4:
        names = [names[0], f"{len(names) - 2} more", names[-1]]
    return f"only when fused, in the group {' + '.join(names)}"
