"""Hundreds of cycles of load, run, compare and close leave the process as they found it."""

import gc
import threading

import psutil
import pytest
from everyday import BACKENDS, tiny_network

import nnkit as nk
from nnkit.formats.tflite import write_tflite

CONTENT = write_tflite(tiny_network())
CYCLES = 300
pytestmark = pytest.mark.slow


def census():
    gc.collect()
    process = psutil.Process()
    children = process.children(recursive=True)
    return {
        "Python threads": threading.active_count(),
        "threads": process.num_threads(),
        "processes": len(children),
        "open files": process.num_fds(),
        "objects": len(gc.get_objects()),
        "bytes": sum(each.memory_info().rss for each in (process, *children)),
    }


def assert_flat(cycle, cycles):
    for _ in range(min(cycles, 20)):  # caches fill
        cycle()
    before = census()
    for _ in range(cycles):
        cycle()
    slack = {"objects": 250, "bytes": 6 * 2**20}
    growth = {what: count - before[what] for what, count in census().items()}
    assert {what: count for what, count in growth.items() if count > slack.get(what, 0)} == {}


def use(runtime, backend):
    network = nk.load(CONTENT)
    with runtime.load(network, backend) as model:
        model.run(nk.random_inputs(network))
    nk.compare(network, None, [backend], runtime=runtime).assert_close()


@pytest.mark.parametrize("backend", BACKENDS)
def test_models_come_and_go_on_one_runtime(runtime, backend):
    assert_flat(lambda: use(runtime, backend), CYCLES)


@pytest.mark.parametrize("backend", BACKENDS)
def test_runtimes_come_and_go(backend):
    def cycle():
        with nk.Runtime() as runtime:
            use(runtime, backend)

    # Each runtime starts a process for these two, and one that it left behind would show at once.
    assert_flat(cycle, 10 if backend in ("TosaRef", "LiteRT") else 60)
