"""Explaining what a deployed step gave by what its layers give alone, or finding the layers that it cannot be."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from nnkit.candidates.shelf import Shelf
from nnkit.comparison.causes.cause import CONFIRMED, ERROR, FUSION, LIKELY, OVERWRITTEN, REAL_RUN, STALE_STATE, Cause
from nnkit.comparison.findings import Evidence
from nnkit.comparison.real_run import Trace, run_traced
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph, Unit, run_reference
from nnkit.judging.measures import STEPS, identical, measure
from nnkit.judging.standard import FAULT, Judgement, Limit, Observation, Standard, worst_of
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork, Step, compile_subgraph
from nnkit.runtime.guards import run_guarded
from nnkit.tensor import Arrays

NARROWING = "Narrowing down a fused group"
CLEARLY_NEARER = 20  # decibels. If other data brings an output no nearer to its definition, its step is compiled anew.
MOST_COMPILED_PER_LAYER = 200  # in one search. Bisection needs about twice the logarithm of the number of layers.
MOST_NAMED = 4  # layers of a group. A larger one that is the whole network has not been narrowed down at all.
MOST_THINNED = 16  # layers of a group that are each left out in turn
# Ending a run at a tensor makes a runtime round it. So a difference may start before the group that seems to have it.
MOST_WIDENED = 3
T = TypeVar("T")


class Piece(NamedTuple):
    """The least that a backend can be given: a layer or a unit, with any transposes that nnkit added beside it."""

    layers: tuple[Layer, ...]
    chief: Layer


def pieces_of(layers: Sequence[Layer], unit_of: Mapping[Layer, Unit]) -> tuple[Piece, ...]:
    units = dict.fromkeys(unit_of.get(layer, layer) for layer in layers)
    pieces: list[Piece] = []
    added: tuple[Layer, ...] = ()  # before the first operator
    for unit in units:
        if isinstance(unit, Layer) or unit.operators:
            own = Piece((unit,), unit) if isinstance(unit, Layer) else Piece(unit.layers, unit.chief)
            pieces.append(own if pieces else Piece(added + own.layers, own.chief))
        elif pieces:
            pieces[-1] = Piece(pieces[-1].layers + unit.layers, pieces[-1].chief)
        else:
            added += unit.layers
    return tuple(pieces) or (Piece(added, added[-1]),)


def layers_in(pieces: Iterable[Piece]) -> tuple[Layer, ...]:
    return tuple(layer for piece in pieces for layer in piece.layers)


def declared_by(step: Step) -> Limit:
    return Limit(step.workload.tolerance, step.workload.tolerance_reason)


def failure_of(
    part: Subgraph, values: Arrays, standard: Standard, message: str, kind: str = ERROR, fused: Sequence[Layer] = ()
) -> Evidence:
    """Of layers that made nothing, or did only when several were `fused`. `values` has what they read."""
    tensor, cause = part.layers[-1].outputs[0], Cause(kind, CONFIRMED, message)
    if len(fused) > 1:
        cause = Cause(FUSION if kind == ERROR else kind, CONFIRMED, f"fails ({message}) {_when_fused(fused)}")
    if any(made.name not in values for made in (tensor, *part.outputs)):
        values = values | run_reference(part.layers, values)
    inputs, expected = ({t.name: values[t.name] for t in side} for side in (part.inputs, part.outputs))
    judgement = standard.judge(Observation(tensor, None, values[tensor.name], breach=kind))
    return Evidence(judgement, part.layers, inputs, expected, cause=cause)


class SearchStopped(Exception):
    """It has used up its compilations."""


class _Cut(NamedTuple):
    """The tensors after a step's first `position` pieces, as a fused run that ends there leaves them."""

    position: int
    values: Arrays


class _Runs(NamedTuple):
    """The outputs of a workload's first run and of a later one. `values` has their inputs, and what they should be."""

    values: Arrays
    first: Arrays
    later: Arrays


class _Seen(NamedTuple):
    found: Judgement
    given: Arrays
    expected: Arrays
    actual: Arrays


def _outputs_of(part: Subgraph, trace: Trace) -> Arrays:
    """A file need not give a tensor that nothing reads."""
    return {tensor.name: trace.values[tensor.name] for tensor in part.outputs if tensor.name in trace.values}


def _defined_outputs(part: Subgraph, given: Arrays) -> Arrays:
    """No other tensor is kept past its last reader."""
    values, wanted = dict(given), {tensor.name for tensor in part.outputs}
    last_readers = {tensor.name: layer for layer in part.layers for tensor in layer.variable_inputs}
    for layer in part.layers:
        values |= run_reference([layer], values)
        for name in {t.name for t in layer.variable_inputs if last_readers[t.name] is layer} - wanted:
            del values[name]
    return values


def _has_followed(first: np.ndarray, later: np.ndarray, right: np.ndarray) -> bool:
    """Deep in a network other data may change little, so the error is set against that change."""
    return identical(later, right) or measure(later, right).sqnr > measure(first, right).sqnr + CLEARLY_NEARER


def narrowest(layers: Sequence[T], shows: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """Bisects for the first layer at which a problem shows, then for the last from which it still does."""
    end = bisect.bisect(range(len(layers)), False, lo=1, key=lambda end: shows(layers[:end]))
    start = bisect.bisect(range(end), False, lo=1, key=lambda start: not shows(layers[start:end]))
    return layers[start - 1 : end]


class Search:
    """In one step of the real run, which had these inputs.

    `culprits` keeps what was found, even if it stops early, each with the layer to blame, if any one is.
    """

    def __init__(
        self, loaded: LoadedNetwork, step: Step, inputs: Arrays, standard: Standard, shelf: Shelf, progress: Progress
    ) -> None:
        self._loaded, self._step, self._inputs = loaded, step, inputs
        self._pieces = pieces_of(step.layers, loaded.unit_of)
        self._standard, self._shelf, self._progress = standard, shelf, progress
        self._tensors = {tensor.name: tensor for layer in step.layers for tensor in layer.outputs}
        self._budget = MOST_COMPILED_PER_LAYER * len(step.layers)
        self.defined: set[Layer] = set()  # they cannot run alone, so their definitions stand in
        self.culprits: list[tuple[Layer | None, Evidence]] = []

    def assess(self, actual: Arrays, expected: Arrays, group: tuple[Layer, ...] = ()) -> Judgement:
        """`expected` has every tensor that the layers read, too. Only `actual`'s tensors count."""
        inputs, declared = expected if len(self._step.layers) == 1 else None, declared_by(self._step)
        seen = (
            Observation(self._tensors[name], actual[name], expected[name], inputs, expected, declared, group=group)
            for name in actual
        )
        return worst_of(map(self._standard.judge, seen))

    def explain(self, outputs: Arrays, chained: Arrays) -> None:
        """Cuts the step in two for as long as a part's layers, run alone, do not give what it gave fused.

        `chained` has what they gave on nearly the same inputs, which for floats is mostly near enough.
        """
        are_floats = all(self._tensors[name].is_float for name in outputs)
        if are_floats and self.assess(outputs, chained | self._inputs).verdict != FAULT:
            return
        start = _Cut(0, self._inputs)
        self._explain(start, start, len(self._pieces), outputs)

    def judge_whole(self, outputs: Arrays) -> Evidence:
        """For a step of which no piece runs alone."""
        expected = {name: self._alone[name] for name in outputs}
        return Evidence(self.assess(outputs, self._alone), self._step.layers, self._inputs, expected, outputs)

    def find_failure(self, message: str) -> None:
        self._charge_failure(self._narrowed(lambda traces, _: bool(traces[-1].failure)), message, ERROR)

    def find_overwriting(self, message: str) -> None:
        group = self._narrowed(lambda traces, _: any(trace.overwritten for trace in traces))
        self._charge_failure(group, message, OVERWRITTEN)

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
            right = _defined_outputs(part, given)
            if all(_has_followed(traces[0].values[name], array, right[name]) for name, array in later.items()):
                return None
            defined = self._shelf.run(part.layers, given)
            fresh = self._run_fused(part.layers, given, again=False)
            return _Runs(defined, _outputs_of(part, fresh[0]), later) if fresh and not fresh[0].failure else None

        if runs := against_fresh(real_run, self._part(self._pieces)):
            self._find_stale(runs, against_fresh)

    def _find_stale(self, whole: _Runs, runs_of: Callable[[list[Trace], Subgraph], _Runs | None]) -> None:
        shown = {self._step.layers: whole}

        def differ(runs: _Runs | None) -> bool:
            return runs is not None and self.assess(runs.later, runs.values | runs.first).verdict == FAULT

        def shows(traces: list[Trace], part: Subgraph) -> bool:
            if runs := None if traces[-1].failure else runs_of(traces, part):
                shown.setdefault(part.layers, runs)
            return differ(runs)

        if not differ(whole):
            return
        group = self._narrowed(shows)
        values, first, later = shown[layers_in(group)]
        actual = max(first, later, key=lambda outputs: self.assess(outputs, values).difference.error)
        found = max(self.assess(actual, values), self.assess(later, values | first), key=lambda a: a.verdict == FAULT)
        where = f", {_when_fused([piece.chief for piece in group])}" if len(group) > 1 else ""
        why = f"gives other values when it runs again, as a stale accumulator or uninitialized memory would{where}"
        states = {before.name for before, _ in self._loaded.network.states}
        stateful = [piece for piece in group if states & {tensor.name for tensor in self._part([piece]).inputs}]
        if is_of_state := stateful and len(group) == len(self._pieces) > 1 and self._loaded.unit_of:
            why = "does not go on from the state that the last call left, in the file as a whole"
        cause = Cause(STALE_STATE, CONFIRMED, why)
        self._charge(group, cause, found, values, values, actual, stateful[0].chief if is_of_state else None)

    @cached_property
    def _alone(self) -> Arrays:
        return self._run_alone(self._pieces, self._inputs)

    def _part(self, pieces: Iterable[Piece]) -> Subgraph:
        return Subgraph.of(self._loaded.network, layers_in(pieces))

    def _narrowed(self, shows: Callable[[list[Trace], Subgraph], bool]) -> Sequence[Piece]:
        """The whole step, if no part of it shows the problem when it is compiled anew."""

        @cache
        def shows_in(pieces: tuple[Piece, ...]) -> bool:
            traces = self._run_fused(layers_in(pieces), self._alone, again=True)
            return bool(traces) and shows(traces, self._part(pieces))

        group = self._pieces if len(self._pieces) == 1 else narrowest(self._pieces, shows_in)
        is_shown = len(group) < len(self._pieces) and shows_in(group)
        return self._thinned(group, shows_in) if is_shown else self._pieces

    def _thinned(self, group: Sequence[Piece], shows: Callable[[tuple[Piece, ...]], bool]) -> Sequence[Piece]:
        """Without the layers that only happen to lie between those that it takes."""
        if len(group) > 2:
            needed, leading = {tensor.name for tensor in self._part(group[-1:]).inputs}, [group[-1]]
            for piece in reversed(group[:-1]):
                if any(tensor.name in needed for layer in piece.layers for tensor in layer.outputs):
                    needed.update(tensor.name for tensor in self._part([piece]).inputs)
                    leading.insert(0, piece)
            group = leading if len(leading) < len(group) and shows(tuple(leading)) else group
        for piece in group[:-1] if len(group) <= MOST_THINNED else ():
            rest = tuple(other for other in group if other is not piece)
            group = rest if len(rest) > 1 and shows(rest) else group
        return group

    def _explain(self, origin: _Cut, start: _Cut, end: int, outputs: Arrays) -> None:
        """`outputs` came from fusing the pieces from `origin` to `end`. Those before `start` are explained already."""
        pieces = self._pieces[start.position : end]
        expected = self._run_alone(pieces, start.values)
        found = self.assess(outputs, expected)
        # Floats differ a little in any other order of sums. Integers have no such excuse, and a step can hide more.
        if found.verdict != FAULT and not (found.difference.unit == STEPS and found.difference.error):
            return
        if len(pieces) > 1:
            shorter = self._outputs(start, end) if start is not origin and not self.defined else None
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
        if len(self._pieces) == 1:
            why = "differs in the real run from what it gives alone, so its run_into may not match its run"
            self._charge(self._pieces, Cause(REAL_RUN, CONFIRMED, why), found, start.values, expected, outputs)
            return
        if found.verdict != FAULT:  # too harmless to be worth finding its group
            cause = Cause(FUSION, CONFIRMED, "rounds otherwise when it is fused with the layers before it")
            self._charge(self._pieces[start.position : end], cause, found, start.values, expected, outputs)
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
        for position in range(start.position - back, origin.position - 1, -1)[: MOST_WIDENED * (back <= MOST_THINNED)]:
            group, given = self._pieces[position:end], cut_at(position).values
            if not all(tensor.name in given for tensor in self._part(group).inputs):
                break
            seen = self._seen(group, given, outputs, as_one=True)
            if seen and found.tensor.name in seen.actual and seen.found.verdict != FAULT:
                why = f"rounds otherwise {_when_fused([piece.chief for piece in group])}"
                self._charge(group, Cause(FUSION, CONFIRMED, why), *seen)
                return
            if (seen := self._seen(group, given, as_one=True)) and seen.found.verdict == FAULT:
                break
        suspects, given = self._pieces[start.position - back : end], cut_at(start.position - back).values
        shown, alone = (
            {suspects: _Seen(found, given, expected, outputs)},
            cache(lambda: self._run_alone(suspects, given)),
        )

        def shows(pieces: tuple[Piece, ...]) -> bool:
            if seen := self._seen(pieces, alone()):
                shown[pieces] = seen
            return bool(seen and seen.found.verdict == FAULT)

        guilty = tuple(self._thinned(suspects, shows))
        cause = Cause(FUSION, CONFIRMED, f"differs {_when_fused([piece.chief for piece in guilty])}")
        self._charge(guilty, cause, *shown[guilty])

    def _seen(
        self, group: Sequence[Piece], given: Arrays, made: Arrays | None = None, *, as_one: bool = False
    ) -> _Seen | None:
        """What the group `made`, or makes now, beside its layers alone. `as_one`, it need not round between them."""
        part = self._part(group)
        if made is None:
            traces = self._run_fused(part.layers, given, again=False)
            made = {} if not traces or traces[0].failure else traces[0].values
        if not (made := {tensor.name: made[tensor.name] for tensor in part.outputs if tensor.name in made}):
            return None
        alone = self._run_alone(group, given)
        return _Seen(self.assess(made, alone, part.layers if as_one else ()), given, alone, made)

    def _charge(
        self,
        group: Sequence[Piece],
        cause: Cause,
        found: Judgement,
        given: Arrays,
        expected: Arrays,
        actual: Arrays,
        blamed: Layer | None = None,
    ) -> None:
        part = self._part(group)
        names = [name for name in actual if name == found.tensor.name or name in {t.name for t in part.outputs}]
        inputs = {tensor.name: given[tensor.name] for tensor in part.inputs}
        expected, actual = ({name: side[name] for name in names} for side in (expected, actual))
        if cause.name == FUSION and (unseen := [piece.chief for piece in group if piece.chief in self.defined]):
            blamed, cause = unseen[-1], Cause(REAL_RUN, LIKELY, "differs among its neighbours, and cannot run alone")
        evidence = Evidence(found, part.layers, inputs, expected, actual, cause)
        self.culprits.append((blamed or self._blamed_in(group), evidence))

    def _charge_failure(self, group: Sequence[Piece], message: str, kind: str) -> None:
        chiefs = [piece.chief for piece in group]
        evidence = failure_of(self._part(group), self._alone, self._standard, message, kind, chiefs)
        self.culprits.append((self._blamed_in(group), evidence))

    def _blamed_in(self, group: Sequence[Piece]) -> Layer | None:
        """The last, without which there is no fault. If only the whole file has it, that says nothing of this layer."""
        is_whole_file = self._loaded.unit_of and len(layers_in(group)) == len(self._loaded.network.layers)
        return None if is_whole_file and len(group) > MOST_NAMED else group[-1].chief

    def _run_alone(self, pieces: Sequence[Piece], given: Arrays) -> Arrays:
        values = dict(given)
        for step in self._loaded.steps_for(layers_in(pieces)):
            made = run_reference(step.layers, values) if step.layers[0] in self.defined else run_guarded(step, values)
            values |= {name: self._shelf.copy_of(array) for name, array in made.items()}
        return values

    def _outputs(self, start: _Cut, end: int) -> Arrays | None:
        """Of a fused run, or None if the backend cannot compile or run just those layers."""
        pieces = self._pieces[start.position : end]
        traces = self._run_fused(layers_in(pieces), start.values, again=False) if pieces else []
        if not traces or traces[0].failure:
            return None
        return _outputs_of(self._part(pieces), traces[0])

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
            made = [tensor for step in steps for tensor in step.outputs]
            given = {tensor.name: values[tensor.name] for tensor in part.inputs}
            wanted = {tensor.name for tensor in part.outputs}
            return [] if failures else run_traced(steps, [t for t in made if t.name in wanted], given, again=again)


def _when_fused(layers: Sequence[Layer]) -> str:
    names = [layer.name for layer in layers]
    if len(names) > MOST_NAMED:
        names = [names[0], f"{len(names) - 2} more", names[-1]]
    return f"only when fused, in the group {' + '.join(names)}"
