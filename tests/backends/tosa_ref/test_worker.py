"""The life of the reference model's process."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from far_side import kill_and_wait
from small_layers import apply_to

import nnkit as nk
from nnkit.backends.tosa_ref.backend import run_graph
from nnkit.backends.tosa_ref.flatbuffer import serialize
from nnkit.backends.tosa_ref.graph import Value, apply
from nnkit.runtime.proxy.peer import Peer

LONG_RUN = """
import numpy as np, nnkit as nk
builder = nk.Builder()
x = builder.input("x", (1, 256, 256, 64))
for _ in range(60):
    x = builder.conv2d(x, np.zeros((64, 5, 5, 64)))
slow = builder.build(x)
"""


def workers(parent=None):
    children = (parent or psutil.Process()).children()
    return {child for child in children if child.status() != "zombie" and "TOSA" in " ".join(child.cmdline())}


@pytest.fixture
def started():
    """A runtime, a check that it computes, and its worker."""
    before, image = workers(), nk.examples.sample()
    with nk.Runtime() as runtime:
        expected = runtime.load(nk.examples.network(), "CpuRef").run(image)
        model = runtime.load(nk.examples.network(), "TosaRef")

        def check():
            np.testing.assert_equal(model.run(image), expected)

        check()
        (worker,) = workers() - before
        yield runtime, check, worker


def wait_until_busy(worker):
    start = worker.cpu_times().user
    while worker.cpu_times().user < start + 0.5:
        threading.Event().wait(0.05)


def test_one_quiet_worker_serves_every_model_and_thread_until_the_runtime_ends(started, capfd):
    runtime, check, worker = started
    before = workers()
    runtime.load(nk.examples.network("float32"), "TosaRef").run(nk.examples.sample("float32"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check(), range(8)))
    assert workers() == before
    runtime.close()
    assert not worker.is_running()
    assert capfd.readouterr() == ("", "")


def test_it_is_restarted_after_a_crash(started):
    _, check, worker = started
    kill_and_wait(worker)
    check()


def test_an_interrupt_leaves_the_runtime_usable(started):
    runtime, check, worker = started
    worker.send_signal(signal.SIGINT)
    check()
    assert worker.is_running()

    scope = {}
    exec(LONG_RUN, scope)
    model, main = runtime.load(scope["slow"], "TosaRef"), threading.get_ident()
    threading.Thread(target=lambda: (wait_until_busy(worker), signal.pthread_kill(main, signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        model.run(np.zeros((1, 256, 256, 64), np.float32))
    check()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own(started):
    _, check, worker = started
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    check()
    assert (child.exitcode, worker.is_running()) == (0, True)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it ends when its run does")
def test_it_dies_with_a_parent_that_is_killed_during_a_run():
    script = LONG_RUN + "model = nk.Runtime().load(slow, 'TosaRef'); model.run(np.zeros((1, 256, 256, 64)))"
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        while not (found := workers(psutil.Process(parent.pid))) and parent.poll() is None:
            threading.Event().wait(0.05)
        wait_until_busy(worker := found.pop())
        parent.kill()
    for _ in range(200):
        try:
            if worker.status() == "zombie":
                return
        except psutil.NoSuchProcess:
            return
        threading.Event().wait(0.05)
    worker.kill()
    pytest.fail("the worker outlived its parent")


def test_the_reference_models_complaint_is_the_errors_text(capfd):
    x = Value((2, 3), np.dtype(np.float32))
    wrong, right = (serialize({x: "x"}, {apply("ABS", [x], shape, x.dtype): "y"}) for shape in ((3, 3), (2, 3)))
    worker, ones = Peer("The TOSA reference model"), [-np.ones((2, 3), np.float32)]
    with pytest.raises(nk.NnkitError, match=r"(?i)reference model.*(shape|size|match)") as caught:
        worker.ask((run_graph, wrong, ones))
    assert "WARNING" not in str(caught.value)
    assert worker.ask((run_graph, right, ones)).value == [[[1] * 3] * 2]
    worker.end("The test is over")
    assert capfd.readouterr() == ("", "")


def test_without_tosa_tools_the_backend_says_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "tosa_tools", None)
    net, _ = apply_to(nk.ops.Softmax(), np.zeros(3, np.float32))
    with nk.Runtime() as runtime, pytest.warns(nk.NnkitWarning, match="TosaRef is unavailable: it needs .* tosa-tools"):
        assert set(runtime.load(net, ["TosaRef", "CpuRef"]).placement.backend) == {"CpuRef"}
