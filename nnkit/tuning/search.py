"""The search for the fastest schedules: building and checking each one, and ranking them by a noisy clock."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from nnkit.data.arrays import random_inputs
from nnkit.extras import Run, Trial
from nnkit.graph import Layer, Network
from nnkit.judging.standard import FAULT, Observation, Standard
from nnkit.judging.tolerance import Tolerance
from nnkit.runtime import NOT_THE_BACKENDS, InputOverwritten, Step, Workload, describe
from nnkit.runtime.guards import WeightGuard, run_guarded
from nnkit.runtime.step import as_workload
from nnkit.tensor import Tensor
from nnkit.tuning.kernel import TunableKernel

TOLERANCE = Tolerance(steps=0)  # another tile may add floats in another order, but integers stay exact
SHORTEST_SECONDS = 1e-9  # a clock may read zero

FIRST_ROUNDS = 5
CHECKPOINTS = (12, 24, 48, 96)
STANDARD_DEVIATIONS = 3.2  # over all the checkpoints, a tie passes about one time in 500
LEAST_GAIN = 1.02

GROUP_SIZE = 8  # how many are built together, and timed side by side; each holds a copy of the weights

COVERAGE = {1: 0.85, 2: 0.95}  # by level, the share of the time whose kernels are searched. Above, all are.
FEWEST_SEARCHES = 4


class Rejected(Exception):
    """A schedule may not take part. `status` is "failed" or "wrong"."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class KernelTester:
    """Every schedule must match the default's outputs on seeded inputs. `stack` closes what is built."""

    def __init__(self, kernel: TunableKernel, stack: ExitStack) -> None:
        self._kernel, self._stack, self.build_ahead = kernel, stack, kernel.build_ahead
        self._standard = Standard(_alone(kernel.layers[-1]), TOLERANCE)
        self._weights = WeightGuard(*map(_alone, kernel.layers))
        self.default = self._build(kernel.schedules(0)[0])
        # Two inputs, or an output that is never written could pass with what an earlier program left in its memory.
        self._inputs = [_seeded_inputs(kernel, seed) for seed in (0, 1)]
        self._expected = self._outputs_of(self.default)

    def admit(self, schedule: Any) -> Run:
        """The schedule's workload, built and checked."""
        try:
            outputs = self._outputs_of(run := self._build(schedule))
        except NOT_THE_BACKENDS:
            raise
        except InputOverwritten as breach:
            raise Rejected("wrong", f"it {breach}") from None
        except Exception as failure:
            raise Rejected("failed", " ".join(describe(failure).split())[:300]) from None
        for tensor, actual, expected in zip(self._kernel.outputs * 2, outputs, self._expected, strict=True):
            judgement = self._standard.judge(Observation(tensor, actual, expected))
            if judgement.verdict == FAULT:
                error, unit = judgement.difference[:2]
                raise Rejected("wrong", f"it differs from the default schedule by {error:.3g} {unit}")
        return run

    def time(self, run: Run) -> float:
        return max(self._kernel.time(run, self._inputs[0]), SHORTEST_SECONDS)

    def _build(self, schedule: Any) -> Run:
        if isinstance(run := self._kernel.build(schedule), Workload) and run.close:
            self._stack.callback(run.close)
        return run

    def _outputs_of(self, run: Run) -> list[np.ndarray]:
        """It is held to the contract of any workload, and what it spoils is put back."""
        kernel = self._kernel
        step = Step("it", kernel.layers, kernel.inputs, kernel.outputs, as_workload(run))
        given = ({t.name: array for t, array in zip(kernel.inputs, arrays, strict=True)} for arrays in self._inputs)
        try:
            outputs = [output.copy() for values in given for output in run_guarded(step, values).values()]
        finally:
            spoilt = self._weights.repair()
        if spoilt:
            raise InputOverwritten(min(spoilt.values()))
        return outputs


def _alone(layer: Layer) -> Network:
    return Network((layer,), _distinct(layer.variable_inputs), layer.outputs)


def _distinct(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple({tensor.name: tensor for tensor in tensors}.values())


def _seeded_inputs(kernel: TunableKernel, seed: int) -> list[np.ndarray]:
    arrays = random_inputs(Network((), _distinct(kernel.inputs), ()), seed)
    return [arrays[tensor.name] for tensor in kernel.inputs]


@dataclass(eq=False)
class Timed:
    """`measure` runs it once, and returns the seconds that it took."""

    measure: Callable[[], float]
    samples: list[float] = field(default_factory=list)

    def median(self, last: int = 0) -> float:
        return statistics.median(self.samples[-last:])


def fastest(timed: Sequence[Timed]) -> Timed:
    """Drops the slower half and doubles the rounds until one is left, so that close rivals get the most timings."""
    left, rounds = list(timed), 0
    while len(left) > 1:
        more = rounds or FIRST_ROUNDS
        _alternate(left, more)
        rounds += more
        left = sorted(left, key=lambda one: one.median(rounds))[: math.ceil(len(left) / 2)]
    return left[0]


def sign_test(default: Timed, challenger: Timed) -> tuple[float, float]:
    """The median seconds of the default, and of the winner: the challenger only if its lead is more than noise.

    The pairs of timings are fresh ones, since those that made a challenger are partly its luck.
    """
    rounds = 0
    for checkpoint in CHECKPOINTS:
        _alternate([default, challenger], checkpoint - rounds)
        rounds = checkpoint
        pairs = zip(default.samples[-rounds:], challenger.samples[-rounds:], strict=True)
        lead = sum(1 if challenged < held else -1 for held, challenged in pairs)
        is_clear = lead >= STANDARD_DEVIATIONS * math.sqrt(rounds)
        if is_clear or lead <= 0:
            break
    held, challenged = default.median(rounds), challenger.median(rounds)
    return held, challenged if is_clear and held >= LEAST_GAIN * challenged else held


def _alternate(timed: Sequence[Timed], rounds: int) -> None:
    """Everyone once in each round, forth and back, so that a drift or a busy spell falls on all alike."""
    for number in range(rounds):
        for one in timed[:: -1 if number % 2 else 1]:
            one.samples.append(one.measure())


@dataclass(frozen=True)
class SearchResult:
    schedule: Any
    default_seconds: float
    tuned_seconds: float
    trials: list[Trial]


def search(tester: KernelTester, candidates: Sequence[Any], before_trial: Callable[[], None]) -> SearchResult:
    """The first candidate is the default. It stays unless the fastest of the others then beats it in a sign test."""
    before_trial()
    default = Timed(partial(tester.time, tester.default))
    trials = [Trial(candidates[0], "default", default.samples)]
    group: dict[Timed, Trial] = {}
    for index, schedule in enumerate(candidates[1:], 1):
        before_trial()
        if index % GROUP_SIZE == 1:
            tester.build_ahead(candidates[index : index + GROUP_SIZE])
        try:
            one = Timed(partial(tester.time, tester.admit(schedule)))
        except Rejected as rejection:
            trials.append(Trial(schedule, rejection.status, detail=str(rejection)))
            continue
        trials.append(Trial(schedule, "slower", one.samples))
        group[one] = trials[-1]
        if len(group) == GROUP_SIZE:
            leader = fastest(list(group))
            group = {leader: group[leader]}

    if not group:
        default.samples.extend(default.measure() for _ in range(5))
        return SearchResult(candidates[0], default.median(), default.median(), trials)
    challenger = fastest(list(group))
    before, after = sign_test(default, challenger)
    if after < before:
        group[challenger].status = "won"
        return SearchResult(group[challenger].schedule, before, after, trials)
    for trial in trials[1:]:
        if trial.samples and np.median(trial.samples) <= default.median():
            trial.status = "within noise"
    return SearchResult(candidates[0], before, after, trials)


class Whole(Protocol):
    """Both take a schedule for each of the kernels that are being tuned, in their order."""

    def kernel_seconds(self, schedules: Sequence[Any]) -> Sequence[float]:
        """Each kernel's time within a run of all."""

    def timer(self, schedules: Sequence[Any]) -> Callable[[], float]:
        """A function that runs all once, and returns the seconds that it took."""


def is_faster(whole: Whole, after: Sequence[Any], before: Sequence[Any]) -> bool:
    held, challenged = sign_test(Timed(whole.timer(before)), Timed(whole.timer(after)))
    return challenged < held


def is_worth_going_on(level: int, seconds: Sequence[float], gains: Sequence[float]) -> bool:
    """`seconds` has every kernel's time, the longest first, and `gains` what the search of the first ones found."""
    if level not in COVERAGE or len(gains) < FEWEST_SEARCHES:
        return True
    before, after = sum(seconds[: len(gains)]), sum(time / gain for time, gain in zip(seconds, gains, strict=False))
    is_fruitless = before >= sum(seconds) / 2 and before < LEAST_GAIN * after
    return before < COVERAGE[level] * sum(seconds) and not is_fruitless
