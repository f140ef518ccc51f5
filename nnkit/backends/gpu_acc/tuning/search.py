"""The search for one kernel's schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.tuning.bench import Bench, Rejected
from nnkit.backends.gpu_acc.tuning.race import Contender, duel, fastest

HEAT = 8  # how many are built together, and timed side by side; each holds a copy of the weights


@dataclass
class Trial:
    """`status` is "default", "won", "within noise", "slower", "wrong" or "failed". The last two have no timings."""

    schedule: Schedule
    status: str
    samples: Sequence[float] = ()
    detail: str = ""


@dataclass(frozen=True)
class Outcome:
    schedule: Schedule
    default_seconds: float
    tuned_seconds: float
    trials: list[Trial]


def search(bench: Bench, candidates: Sequence[Schedule], before_trial: Callable[[], None]) -> Outcome:
    """The first candidate is the default. It stays unless the fastest of the others then beats it in a duel."""
    before_trial()
    default = Contender(partial(bench.time, bench.default))
    trials = [Trial(candidates[0], "default", default.samples)]
    heat: dict[Contender, Trial] = {}
    for index, schedule in enumerate(candidates[1:], 1):
        before_trial()
        if index % HEAT == 1:
            bench.build_ahead(candidates[index : index + HEAT])
        try:
            contender = Contender(partial(bench.time, bench.admit(schedule)))
        except Rejected as rejection:
            trials.append(Trial(schedule, rejection.status, detail=str(rejection)))
            continue
        trials.append(Trial(schedule, "slower", contender.samples))
        heat[contender] = trials[-1]
        if len(heat) == HEAT:
            leader = fastest(list(heat))
            heat = {leader: heat[leader]}

    if not heat:
        default.samples.extend(default.measure() for _ in range(5))
        return Outcome(candidates[0], default.median(), default.median(), trials)
    challenger = fastest(list(heat))
    result = duel(default, challenger)
    if result.challenger_won:
        heat[challenger].status = "won"
        return Outcome(heat[challenger].schedule, result.holder_seconds, result.challenger_seconds, trials)
    for trial in trials[1:]:
        if trial.samples and np.median(trial.samples) <= default.median():
            trial.status = "within noise"
    return Outcome(candidates[0], result.holder_seconds, result.holder_seconds, trials)
