"""Ctrl-C at any moment leaves everything usable."""

import itertools
import json
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from everyday import BACKENDS, assert_close, tiny_network
from onnx_models import make_model
from tuning_helpers import assert_is_right, convolutions, gpu

import nnkit as nk
from nnkit.backends.gpu_acc.task import Task
from nnkit.formats.tflite import write_tflite

NETWORK = tiny_network()
INPUTS = nk.random_inputs(NETWORK)
PACKAGE = str(Path(nk.__file__).parent)

# Python cannot raise from a finalizer, so it reports an interrupt that lands in one and carries on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(params=[3, pytest.param(20, marks=pytest.mark.slow)])
def count(request):
    return request.param


def watch(work, interrupt_at=None):
    """Python delivers a signal as a function starts or a built-in returns. Returns each such place in nnkit."""
    places = []

    def hear(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE):
            places.append((frame.f_code, frame.f_lineno))
            if len(places) - 1 == interrupt_at:
                raise KeyboardInterrupt

    sys.setprofile(hear)
    try:
        work()
    finally:
        sys.setprofile(None)
    return places


def in_another_thread(work):
    """A lock that was left held would let its own thread through."""
    future = Future()

    def attempt():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=attempt, daemon=True).start()
    return future.result(timeout=120)


def assert_survives_interrupts(work, count):
    """`work` checks its own results. It is interrupted at `count` places spread over all that it passes."""
    work()
    moments = sorted({place: moment for moment, place in reversed(list(enumerate(watch(work))))}.values())
    tracebacks = []  # a notebook keeps the last one, with all that its frames hold
    for moment in moments[len(moments) // count // 2 :: max(len(moments) // count, 1)]:
        try:
            watch(work, moment)
        except KeyboardInterrupt as interrupt:
            tracebacks.append(interrupt)
        in_another_thread(work)
    assert tracebacks


def test_while_reading(count):
    onnx = make_model("(float[1,2,4,4] x) => (float[] y) { y = Conv (x, w) }", w=np.ones((2, 2, 1, 1)))

    def read():
        assert len(nk.load(write_tflite(NETWORK)).layers) == 3
        assert nk.load(onnx.SerializeToString()).outputs["y"].shape == (1, 2, 4, 4)

    assert_survives_interrupts(read, count)


@pytest.mark.parametrize("backend", BACKENDS)
def test_while_loading(runtime, backend, count):
    expected = runtime.load(NETWORK).run(INPUTS)
    assert_survives_interrupts(lambda: assert_close(runtime.load(NETWORK, backend).run(INPUTS), expected), count)


@pytest.mark.parametrize("backend", BACKENDS)
def test_while_running(runtime, backend, count):
    model = runtime.load(NETWORK, backend)
    samples = [nk.random_inputs(NETWORK, seed) for seed in range(2)]
    turns = itertools.cycle([(sample, model.run(sample)) for sample in samples])

    def run():
        sample, expected = next(turns)  # so that an answer left over from the last run is a wrong one
        np.testing.assert_equal(model.run(sample), expected)

    assert_survives_interrupts(run, count)


def test_while_comparing(runtime, count):
    assert_survives_interrupts(lambda: nk.compare(NETWORK, INPUTS, BACKENDS[1:], runtime=runtime).assert_close(), count)


def test_while_tuning(tmp_path, monkeypatch, count):
    candidates, path = Task.candidates, tmp_path / "tuning.json"
    monkeypatch.setattr(Task, "candidates", lambda task, level: candidates(task, level)[:2])  # to spare builds

    def tune():
        if path.exists():
            assert isinstance(json.loads(path.read_bytes())["entries"], list)
            path.unlink()
        with nk.Runtime() as runtime:
            assert_is_right(runtime.load(convolutions(4, 8), gpu(TuningLevel=1, TuningFile=path)))

    assert_survives_interrupts(tune, count)
