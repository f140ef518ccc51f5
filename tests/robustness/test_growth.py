"""Work grows linearly with the layers. Calls are counted, since a clock would make the test flaky."""

import cProfile
import runpy
from pathlib import Path

import pytest
from everyday import BACKENDS

import nnkit as nk

SCALING = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "scaling.py")


def calls(job):
    with cProfile.Profile() as profile:
        job()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
def test_ten_times_the_layers_take_ten_times_the_calls(runtime):
    few, many = (dict(SCALING["by_layers"](runtime, BACKENDS, layers)) for layers in (10, 100))
    for job in few.values():
        job()  # imports and caches
    growth = {work: calls(many[work]) / calls(few[work]) for work in few}
    assert {work: ratio for work, ratio in growth.items() if ratio > 11.5} == {}


def test_many_tensors_alive_at_once_are_planned_in_linear_time(runtime):
    def calls_to_load(branches):
        builder = nk.Builder()
        x = builder.input("x", (1, 8))
        joined = builder.apply(nk.ops.Concat(axis=1), *(builder.add(x, x) for _ in range(branches)))
        return calls(lambda: runtime.load(builder.build(joined)))

    assert calls_to_load(1500) < 3 * calls_to_load(500)
