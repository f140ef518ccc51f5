import os
import signal
import sys
import threading
import time
from contextlib import suppress

import pytest
from toy_backends import Biased

import nnkit as nk
from nnkit.widgets.attempt import attempt


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("nnkit.widgets.attempt.GRACE_SECONDS", 0.3)


@pytest.mark.parametrize("tab", ["Run", "Compare"])
def test_its_prints_and_the_line_that_raised_are_shown(tab, shown, capsys):
    class Chatty(Biased):
        def create_workload(self, layer):
            print(f"<{layer.name}>")
            return lambda x: {}["scratch"]

    stdout = sys.stdout
    with nk.dynamic_backends(Chatty), nk.Workbench(backends=["Chatty", "CpuRef"]) as bench:
        bench.run(tab, wait=False)
        print("of a cell")
        bench.wait()
        assert "&lt;conv_1&gt;" in (page := shown(bench._page(tab)))
        assert "return lambda x: {}[&#34;scratch&#34;]" in page
    assert (capsys.readouterr().out, sys.stdout) == ("of a cell\n", stdout)


@pytest.mark.parametrize("way", ["spins", "blocks"])
def test_one_that_hangs_is_stopped_or_left_and_its_mended_form_takes_its_place(way, shown):
    started, released = threading.Event(), threading.Event()

    class Hanging(Biased):
        def create_workload(self, layer):
            started.set()
            while not released.wait(None if way == "blocks" else 0.01):
                pass
            return layer.reference

    config = nk.Config(["Mine", "CpuRef"], nk.BackendOptions("Mine", Gain=2.0))
    with nk.Workbench(backends="CpuRef") as bench:
        with nk.dynamic_backends(Mine=Hanging):
            bench.config = config
            bench.run("Run", wait=False)
            assert started.wait(60)
            bench.cancel()
            bench.wait()
            assert "while not released.wait" in shown(bench)
            assert ("is stuck" in shown(bench)) == (way == "blocks")
        assert "Mine is gone: its `with` block ended" in shown(bench)
        with nk.dynamic_backends(Mine=Biased):
            assert bench.config == config
            assert bench.run("Run")
            assert "is gone" not in shown(bench)
    released.set()
    for thread in threading.enumerate():
        if thread.name == "nnkit work":
            thread.join()


def test_work_that_heard_the_interrupt_has_time_to_clean_up():
    def unload():
        time.sleep(0.1)

    def work():
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.01)
        for _ in range(5):
            unload()
        return "so far"

    assert attempt(work, lambda _: True).value == "so far"


@pytest.mark.parametrize("method", ["probe", "is_layer_supported"])
def test_one_that_does_not_answer_holds_up_no_cell_and_is_heard_later(method, shown, monkeypatch):
    monkeypatch.setattr("nnkit.widgets.attempt.PATIENCE_SECONDS", 0.2)
    released = threading.Event()

    def hang(self, *arguments):
        released.wait()
        return getattr(Biased, method)(self, *arguments)

    with nk.Workbench(backends="CpuRef") as bench, nk.dynamic_backends(Mine=type("Mine", (Biased,), {method: hang})):
        bench.config = ["Mine", "CpuRef"]
        assert "have not yet said which layers they take" in shown(bench)
        released.set()
        assert set(bench.placement.backend) == {"Mine", "CpuRef"}
        assert "have not yet said" not in shown(bench)


def test_an_interrupted_wait_leaves_the_jobs_thread_alive_and_the_workbench_free():
    """A kernel closes the socket of a thread that passes for dead."""
    released = threading.Event()
    with nk.Workbench(backends="CpuRef") as bench:
        queue = bench._bench.queue
        queue.start("Waiting", lambda _: None, lambda _: released.wait())
        ((_, thread),) = queue._jobs.values()
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            bench.wait()
        is_alive = thread.is_alive()
        released.set()
        assert (is_alive, bool(bench.run("Run")), bench.busy) == (True, True, False)
