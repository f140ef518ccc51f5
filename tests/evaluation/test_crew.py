"""A long evaluation shares its samples with processes of nnkit's own, and nothing but the time may tell."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nnkit as nk
from nnkit.evaluation import crew
from nnkit.evaluation.outcomes import SampleResult
from nnkit.evaluation.workers import WorkProcess

NETWORK = nk.examples.network()
IMAGES, LABELS = (array[::20] for array in nk.examples.samples())


class Assistants:
    """They are hired for any amount of work, and `samples` holds back all but the first few until one is ready."""

    def __init__(self, monkeypatch):
        self.taken, self.hired, self.on_task, self._has_tried = [], 0, lambda process: None, threading.Event()
        monkeypatch.setattr(crew, "WORTH_SECONDS", 1e-9)
        monkeypatch.setattr(crew, "TASK_SECONDS", 1e-9)
        monkeypatch.setattr(crew, "blas_threads", lambda: 2)
        outer = self

        class Watched(WorkProcess):
            def __init__(self):
                super().__init__()
                outer.hired += 1

            def ask(self, request):
                _, samples, package = request
                if not package:
                    outer.on_task(self)
                    outer.taken += [number for number, _ in samples]
                try:
                    return super().ask(request)
                finally:
                    outer._has_tried.set()

        monkeypatch.setattr(crew, "WorkProcess", Watched)

    def samples(self, images=IMAGES):
        for number, image in enumerate(images):
            assert number < 3 or self._has_tried.wait(60)
            yield image


@pytest.fixture
def assistants(monkeypatch):
    before = psutil.Process().children()
    yield Assistants(monkeypatch)
    assert set(psutil.Process().children()) <= set(before)


def assert_serial(result, candidates):
    with ThreadPoolExecutor(1) as one:
        serial = nk.evaluate(NETWORK, iter(IMAGES), candidates, labels=LABELS, executor=one)
    for table in ("samples", "scores", "layers"):
        pd.testing.assert_frame_equal(getattr(result, table), getattr(serial, table), check_exact=True)


def test_assistants_give_the_serial_results(assistants):
    result = nk.evaluate(NETWORK, assistants.samples(), ["EthosnRef", "LiteRT"], labels=LABELS)
    assert assistants.taken
    assert_serial(result, ["EthosnRef", "LiteRT"])


@pytest.mark.slow
def test_the_task_of_one_that_dies_is_done_here(assistants):
    assistants.on_task = lambda process: process._peer._process.interrupt()
    result = nk.evaluate(NETWORK, assistants.samples(), "EthosnRef", labels=LABELS)
    assert len(assistants.taken) == 1
    assert_serial(result, "EthosnRef")


@pytest.mark.slow
def test_one_that_computes_otherwise_gets_no_samples(assistants, monkeypatch):
    from nnkit.backends.ethosn_ref.backend import EthosnRef

    monkeypatch.setattr(EthosnRef, "probe", lambda _: "a device that only this process has")
    result = nk.evaluate(NETWORK, assistants.samples(), "EthosnRef", labels=LABELS)
    assert (assistants.hired, assistants.taken, result.count) == (1, [], len(IMAGES))


@pytest.mark.slow
def test_the_first_bad_sample_is_the_one_named(assistants):
    images = [image.ravel() if number in (9, 10) else image for number, image in enumerate(IMAGES)]
    with pytest.raises(nk.InputError, match="Sample 9: "):
        nk.evaluate(NETWORK, images, "EthosnRef")
    assert assistants.hired == 1


@pytest.mark.slow
def test_a_cancel_gives_the_first_samples_and_ends_them(assistants):
    progress = nk.Progress(lambda stage, done, _: done == 12 and progress.cancel())
    result = nk.evaluate(NETWORK, assistants.samples(), "EthosnRef", progress=progress)
    assert (result.interrupted, list(result.samples["sample"])) == (True, list(range(12)))


class OwnTask(nk.tasks.Classification):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"answer": lambda outputs: int(next(iter(outputs.values())).argmax())},
        {"task": OwnTask()},
        {"candidates": nk.Config(["EthosnRef", "CpuRef"], after_layer={}.setdefault)},
        {"candidates": nk.Config(["LiteRT"], nk.BackendOptions("LiteRT", Threads=2))},
        {"candidates": "Plugged"},
    ],
    ids=["answer", "task", "callback", "options", "plug-in"],
)
def test_the_users_code_and_settings_stay_in_this_process(assistants, register, options):
    register("Plugged", nk.Runtime().registrations["EthosnRef"].create)
    assert nk.evaluate(NETWORK, IMAGES[:4], **{"candidates": "EthosnRef"} | options).count == 4
    assert not assistants.hired


@pytest.mark.slow
def test_samples_are_read_here_once_each_and_in_order(assistants, tmp_path):
    buffer, read = np.empty_like(IMAGES[0]), []

    def preprocess(path):
        read.append(int(path.stem))
        if read[-1] == 10:
            raise OSError("damaged")
        buffer[:] = IMAGES[read[-1]]
        return buffer

    for number in range(len(IMAGES)):
        np.save(tmp_path / f"{number:02}.npy", 0)
    with pytest.warns(nk.NnkitWarning, match="damaged"):
        result = nk.evaluate(NETWORK, assistants.samples(nk.Dataset(tmp_path, preprocess=preprocess)), "EthosnRef")
    assert assistants.taken
    assert read[1 - len(IMAGES) :] == list(range(1, len(IMAGES)))
    assert list(result.samples.error) == list(nk.evaluate(NETWORK, np.delete(IMAGES, 10, 0), "EthosnRef").samples.error)


@pytest.mark.parametrize("given", [iter, list])
def test_labels_may_all_come_in_one_row(given):
    def rows():
        row = np.zeros(10)
        for label in LABELS:
            row[:] = np.arange(10) == label
            yield row

    expected = nk.evaluate(NETWORK, IMAGES, "CpuRef", labels=LABELS, layers=False).scores.accuracy[0]
    with ThreadPoolExecutor(1) as ahead:
        result = nk.evaluate(NETWORK, given(IMAGES), "CpuRef", labels=rows(), layers=False, executor=ahead)
    assert result.scores.accuracy[0] == expected > 0.8


def test_a_short_evaluation_starts_no_process(assistants, monkeypatch):
    monkeypatch.setattr(crew, "WORTH_SECONDS", 3600)
    assert nk.evaluate(NETWORK, IMAGES[:4], "EthosnRef").count == 4
    assert not assistants.hired


def test_results_of_other_samples_do_not_repeat_each_other():
    assert SampleResult({}, digest=b"a").repeats(SampleResult({}, digest=b"a"))
    assert not SampleResult({}, digest=b"a").repeats(SampleResult({}, digest=b"b"))


def test_figures_do_not_depend_on_the_threads_of_blas_which_are_given_back():
    rng, builder = np.random.default_rng(0), nk.Builder()
    x = builder.input("x", (1, 32, 32, 16))
    network = builder.build(builder.conv2d(x, rng.normal(size=(16, 3, 3, 16)).astype(np.float32), padding="same"))
    samples, tables = rng.normal(size=(2, 1, 32, 32, 16)).astype(np.float32), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            tables.append(nk.evaluate(network, samples, nk.Config("CpuRef", reduce_fp32_to_fp16=True)).layers)
            assert threadpool_info() == before
    pd.testing.assert_frame_equal(*tables, check_exact=True)
