"""The search's choices, by a fake clock with noise, slow drift and sudden stalls."""

import numpy as np
import pytest

from nnkit.tuning.search import Rejected, search

SEEDS = range(40)


class NoisyTester:
    """Schedules are indices into the true costs. A cost of None is a wrong result."""

    default = 0

    def __init__(self, costs, seed, noise=0.08):
        self.costs, self.noise, self.rng, self.ticks = costs, noise, np.random.default_rng(seed), 0

    def build_ahead(self, schedules):
        pass

    def admit(self, schedule):
        if self.costs[schedule] is None:
            raise Rejected("wrong", "it differs")
        return schedule

    def time(self, program):
        self.ticks += 1
        drift = 1.25 + 0.25 * np.sin(self.ticks / 150)
        stall = 5 if self.rng.random() < 0.05 else 1
        return self.costs[program] * drift * stall * self.rng.lognormal(0, self.noise)


def run(costs, seed=0, **options):
    return search(NoisyTester(costs, seed, **options), range(len(costs)), lambda: None)


@pytest.mark.parametrize("best", [1, 6, 20])
def test_the_truly_best_candidate_wins_every_time(best):
    costs = [1.0, *np.linspace(0.85, 1.6, 20)]
    costs[best] = 0.68
    assert {run(costs, seed).schedule for seed in SEEDS} == {best}


def test_a_tie_keeps_the_default_although_some_candidate_always_looks_faster():
    outcomes = [run([1.0] * 12, seed) for seed in SEEDS]
    assert {outcome.schedule for outcome in outcomes} == {0}
    assert all(outcome.default_seconds == outcome.tuned_seconds for outcome in outcomes)
    assert any(trial.status == "within noise" for outcome in outcomes for trial in outcome.trials)


def test_the_same_gain_wins_on_a_quiet_clock_and_not_on_a_noisy_one():
    assert run([1.0, 0.95], noise=0.005).schedule == 1
    assert run([1.0, 0.95], noise=0.5).schedule == 0


def test_a_gain_too_small_to_matter_keeps_the_default():
    assert run([1.0, 0.995], noise=0).schedule == 0


def test_every_candidate_is_recorded_and_timed_repeatedly():
    trials = run([1.0, 2.0, None, 0.5]).trials
    assert [trial.status for trial in trials] == ["default", "slower", "wrong", "won"]
    assert [len(trial.samples) >= 5 for trial in trials] == [True, True, False, True]


def test_the_default_stays_when_every_other_is_rejected():
    outcome = run([1.0, None, None])
    assert outcome.schedule == 0
    assert outcome.default_seconds > 0
