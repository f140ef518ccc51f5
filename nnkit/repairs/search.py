"""Trying mends, and keeping those that the held-out samples bear out."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from nnkit.candidates.candidate import Candidate
from nnkit.errors import BackendError, UnsupportedError
from nnkit.graph import Layer, Network
from nnkit.judging.measures import identical
from nnkit.passes.dequantizing import converts
from nnkit.progress import Item
from nnkit.repairs.mender import Mender
from nnkit.repairs.moves import PIN, Move
from nnkit.repairs.scoring import FAILED, Score
from nnkit.runtime import Runtime

LEAST_GAIN = 0.01  # of the error; a mend that removes less is not worth a changed file
ROUNDING = 1e-5  # an error that float32 alone may cause
WHOLE = "types that the runtime has"
ROOM = "float32 against overflow"
MOST_TRIALS = 12  # each fits the biases and checks the result
FREE_MENDS = {
    "new ranges": Mender.with_ranges,
    "corrected biases": Mender.with_biases,
    "weights rounded anew": Mender.with_weights,
    "weights that cannot saturate": Mender.without_saturation,  # last, or it would get the credit for fitting them
}

Moves = frozenset[Move]


class Scored(NamedTuple):
    """`mend` names a free one. `moves` are all the costly ones so far. `placed` run on the first backend."""

    candidate: Candidate
    score: Score
    placed: frozenset[str]
    mend: str = ""
    moves: Moves = frozenset()


class Search:
    """`path` leads from the candidate as it was given to the best form so far, whenever the search is stopped."""

    def __init__(self, given: Candidate, runtime: Runtime) -> None:
        self._runtime = runtime
        self.path = [Scored(given, Score(math.nan, math.nan), self._placed(given))]

    def start(self, score: Callable[[Candidate], Score], may_fail: bool) -> None:
        """A candidate that cannot run `may_fail` where pins could help."""
        self._score, given = score, self.path[0]
        try:
            self.path = [given._replace(score=score(given.candidate))]
        except BackendError:
            if not may_fail:
                raise
            self.path = [given._replace(score=FAILED)]

    def make_whole(self, mender: Mender) -> None:
        """Widens the layers that a runtime refuses, since a file has no other backend to fall back to."""
        given = self.path[-1]
        if given.score.elsewhere or given.score == FAILED:
            for moves in mender.ways_to_run_whole(given.candidate):
                trial = self._tried(given, partial(mender.with_moves, moves=moves))
                if trial.score != FAILED and not _computing(trial.candidate, trial.score.elsewhere):
                    self.path.append(trial._replace(mend=WHOLE))
                    return

    def _make_room(self, mender: Mender) -> None:
        """Gives float32 to the float16 layers that overflow, whether or not that shows on this backend."""
        if moves := mender.against_overflow(self.path[-1].candidate):
            trial = self._tried(self.path[-1], partial(mender.with_moves, moves=moves))
            if trial.score != FAILED and trial.score.elsewhere <= self.path[-1].score.elsewhere:
                self.path.append(trial._replace(mend=ROOM))

    def mend(self, mender: Mender, target: float | None, ceiling: Score) -> None:
        """`ceiling` is the reference's own score."""
        if target is not None:
            self._make_room(mender)
        for name, mend in FREE_MENDS.items():
            if (best := self.path[-1]).score.error > ROUNDING:
                trial = self._tried(best, partial(mend, mender))
                if _is_gain(best.score, trial.score) and trial.placed >= best.placed:
                    self.path.append(trial._replace(mend=name))
        if target is not None:
            best, goal = self.path[-1], min(target, ceiling.value)
            if best.score.likely < goal or best.score.interval[0] < goal <= ceiling.interval[0]:
                self.reach(goal, mender.tiers(best.candidate), mender.with_moves)

    def reach(
        self,
        goal: float,
        tiers: Sequence[Sequence[Move]],
        with_moves: Callable[[Candidate, Moves], Candidate],
        most_trials: float = MOST_TRIALS,
    ) -> Scored:
        """With few moves of the first tier that will do. Failing that, returns all of the last tier's."""
        free, start = list(self.path), self.path[-1]
        trials: dict[Moves, Scored] = {frozenset(): start}

        def merit(moves: Moves) -> tuple[float, bool, bool, int]:
            return min(score(moves).value, goal), is_likely(moves), is_sure(moves), -len(moves)

        def score(moves: Moves) -> Score:
            if moves not in trials and len(trials) <= most_trials:
                trial = self._tried(start, lambda candidate: with_moves(candidate, moves))
                pinned = {move.layers[0] for move in moves if move.what == PIN}
                driven_off = _computing(trial.candidate, trial.score.elsewhere - start.score.elsewhere - pinned)
                is_fair = not driven_off or start.score == FAILED
                trials[moves] = trial._replace(score=trial.score if is_fair else FAILED, mend="", moves=moves)
                self.path = [*free, *_way_to(max(trials, key=merit), trials)]
            return trials[moves].score if moves in trials else FAILED

        def is_sure(moves: Moves) -> bool:
            return score(moves).interval[0] >= goal

        def is_likely(moves: Moves) -> bool:
            """The smallest set that just meets the goal on these samples would miss it on half of all others."""
            return score(moves).likely >= goal or is_sure(moves)

        # A doubt that more samples would remove is worth more moves, but not a costlier kind of them.
        for suffices in (is_likely, lambda moves: score(moves).value >= goal):
            for ranked in [()] if is_sure(frozenset()) else tiers:
                if suffices(frozenset()) or suffices(frozenset(ranked)):
                    enough = is_sure if is_sure(frozenset(ranked)) else suffices
                    few_enough(() if enough(frozenset()) else ranked, enough)
                    return self.path[-1]
        return trials.get(frozenset(tiers[-1] if tiers else ()), start)

    def _tried(self, start: Scored, mend: Callable[[Candidate], Candidate]) -> Scored:
        """A backend may fail on a form, which is then as bad as can be."""
        try:
            if _is_unchanged(start.candidate, candidate := mend(start.candidate)):
                return start
            return Scored(candidate, self._score(candidate), self._placed(candidate))
        except (BackendError, UnsupportedError):
            return start._replace(score=FAILED)

    def _placed(self, form: Candidate) -> frozenset[str]:
        placements = self._runtime.place(form.network, form.config)
        return frozenset(name for name, placement in placements.items() if placement.backend == form.config.backends[0])


def few_enough(ranked: Sequence[Item], suffices: Callable[[frozenset[Item]], bool]) -> frozenset[Item]:
    """The shortest head of the list that suffices, less each item that it can do without. The whole must suffice."""
    short, length = 0, len(ranked)
    while length - short > 1:  # by ratios, since a few often suffice
        middle = min(max(round(math.sqrt(max(short, 0.5) * length)), short + 1), length - 1)
        short, length = (short, middle) if suffices(frozenset(ranked[:middle])) else (middle, length)
    chosen = frozenset(ranked[:length])
    for name in reversed(ranked[:length]):
        if suffices(chosen - {name}):
            chosen -= {name}
    return chosen


def _is_gain(before: Score, after: Score) -> bool:
    """The error decides, since a count of right answers is mostly chance. But the metric must not fall."""
    return after.value >= before.value and after.error < (1 - LEAST_GAIN) * before.error


def _computing(form: Candidate, names: Iterable[str]) -> list[str]:
    """Conversions may well be left to the host."""
    return [name for name in names if not converts(form.network.layer(name))]


def _way_to(end: Moves, trials: dict[Moves, Scored]) -> list[Scored]:
    """The trials on the way there, each with more moves and a better score than the last."""
    way = [trials[frozenset()]]
    for moves in sorted((moves for moves in trials if moves < end), key=len):
        if way[-1].moves < moves and way[-1].score.value < trials[moves].score.value < trials[end].score.value:
            way.append(trials[moves])
    return [*way[1:], trials[end]] if end else []


def _is_unchanged(before: Candidate, after: Candidate) -> bool:
    old, new = before.network, after.network
    return before.config == after.config and len(old.layers) == len(new.layers) and not changed_layers(old, new)


def changed_layers(before: Network, after: Network) -> list[str]:
    """Those of `after` with other types, scales or constants. New conversions do not count."""
    old = {layer.name: layer for layer in before.layers}
    return [
        new.name for new in after.layers if (not _is_same(old[new.name], new) if new.name in old else not converts(new))
    ]


def _is_same(a: Layer, b: Layer) -> bool:
    if a.attributes != b.attributes or len(a.inputs) != len(b.inputs):
        return False
    pairs = list(zip((*a.inputs, *a.outputs), (*b.inputs, *b.outputs), strict=True))
    constants = ((x.value, y.value) for x, y in pairs if x.value is not None and y.value is not None)
    return all(x.info == y.info for x, y in pairs) and all(identical(x, y) for x, y in constants)
