"""The search for one kernel's schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnkit.extras import Trial
from nnkit.tuning.ranking import Timed, fastest, sign_test
from nnkit.tuning.tester import KernelTester, Rejected

GROUP_SIZE = 8  # how many are built together, and timed side by side; each holds a copy of the weights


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
