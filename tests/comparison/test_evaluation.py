import itertools
import multiprocessing
import os
import signal
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planting import backend_with, editing
from toy_backends import Locked

import nnkit as nk

NETWORK = nk.examples.network()
IMAGES, LABELS = (array[::10] for array in nk.examples.samples())
PLUGIN = """
import os
import numpy as np
import nnkit as nk

class Npu(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        if layer.name != "conv_2":
            return layer.reference
        with open({log!r}, "a") as log:
            print(os.getpid(), file=log)
        return lambda x: (np.roll(layer.reference(x)[0], 2, 3),)

def get_backend_id(): return "Npu"
def get_version(): return (1, 0)
def backend_factory(): return Npu()
"""


def test_the_scores_are_those_of_plain_runs():
    with nk.dynamic_backends(Acme=backend_with({"conv_2": editing(np.flip)})), nk.Runtime() as runtime:
        result = nk.evaluate(NETWORK, iter(IMAGES), ["Acme", "EthosnRef"], labels=iter(LABELS), runtime=runtime)
        models = [runtime.load(NETWORK, backend) for backend in ("Acme", "CpuRef")]
        ours, theirs = (np.array([next(iter(m.run(x).values())).argmax() for x in IMAGES]) for m in models)
        each = pd.concat(nk.compare(NETWORK, x, "Acme").layers for x in IMAGES[:3])
        few = nk.evaluate(NETWORK, IMAGES[:3], "Acme").layers.set_index("layer")
    score = result.scores.iloc[0]
    assert (score.accuracy, score.reference_accuracy) == (np.mean(ours == LABELS), np.mean(theirs == LABELS))
    assert score.agreement == pytest.approx(np.mean(ours == theirs))
    assert list(result.flips.query("candidate == 'Acme'")["sample"]) == list(np.flatnonzero(ours != theirs)) != []
    assert result.layers.query("verdict == 'fault'").set_index("layer").faults.to_dict() == {"conv_2": len(IMAGES)}
    assert few.cumulative.to_dict() == each.groupby("layer").cumulative.max().to_dict()
    assert few.mean_isolated.to_dict() == pytest.approx(each.groupby("layer").isolated.mean().to_dict())
    assert "Samples that flip" in repr(result)
    assert "Accuracy" in result._repr_html_()
    assert result.plot().axes


def test_a_quantized_network_and_an_answer_of_ones_own():
    images, labels = nk.examples.samples("float32")

    def is_odd(outputs):
        return next(iter(outputs.values())).argmax() % 2

    floats = nk.examples.network("float32")
    scores = nk.evaluate(floats, images[::25], NETWORK, labels=labels[::25] % 2, answer=is_odd).scores
    assert scores.accuracy.item() > 0.8


def test_an_answer_is_read_from_outputs_named_and_stored_as_the_references():
    last = NETWORK.layers[-1]
    renamed = replace(last, outputs=[replace(last.outputs[0], name="Identity_int8")])
    converted = replace(NETWORK, layers=[*NETWORK.layers[:-1], renamed], output_tensors=renamed.outputs)
    images = nk.examples.samples("float32")[0][:5]
    result = nk.evaluate(
        nk.examples.network("float32"), images, converted, answer=lambda outputs: outputs["probabilities"].max() > 1.5
    )
    assert list(result.samples.answer) == [False] * 5


def test_a_candidate_that_cannot_load_at_all_leaves_usable_tables():
    with nk.dynamic_backends(Locked):
        result = nk.evaluate(NETWORK, IMAGES[:1], "Locked")
    assert "the board is locked" in repr(result)
    assert list(result.layers.verdict) == []
    assert result.plot().axes


def test_a_candidate_that_ran_nothing_gets_no_score():
    result = nk.evaluate(nk.examples.network("float32"), [nk.examples.sample("float32")], "EthosnRef", labels=[4])
    assert result.scores[["accuracy", "agreement"]].isna().all(axis=None)
    assert "not compared" in repr(result)


def test_an_interrupt_keeps_the_results_so_far():
    def five_then_interrupt():
        yield from IMAGES[:5]
        raise KeyboardInterrupt

    progress = nk.Progress(lambda stage, done, _: stage == "Evaluating" and done == 5 and progress.cancel())
    whole = nk.evaluate(NETWORK, IMAGES[:5], "EthosnRef")
    for partial in (
        nk.evaluate(NETWORK, five_then_interrupt(), "EthosnRef"),
        nk.evaluate(NETWORK, IMAGES, "EthosnRef", progress=progress),
    ):
        assert partial.interrupted
        assert "interrupted after 5 samples" in repr(partial)
        assert_same(partial, whole)


def test_memory_grows_by_a_row_for_each_sample():
    builder, sizes = nk.Builder(), {}
    network = builder.build(builder.softmax(builder.input("x", (1, 4096))))

    def note(stage, done, _):
        if done in (50, 250):
            sizes[done] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        samples = itertools.repeat(np.ones((1, 4096), np.float32), 250)
        nk.evaluate(network, samples, "CpuRef", progress=nk.Progress(note))
    finally:
        tracemalloc.stop()
    assert (sizes[250] - sizes[50]) / 200 < 1000


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no samples"),
        (IMAGES, {"labels": LABELS[1:]}, "but 49 labels"),
        (IMAGES, {"labels": iter(LABELS[:2])}, "ran out at sample 2"),
        ([IMAGES[0], IMAGES[0].ravel()], {}, "Sample 1: Input 'image'"),
        (IMAGES, {"executor": 4}, "must be a concurrent.futures.Executor"),
    ],
)
def test_bad_data_is_named(samples, options, message):
    with pytest.raises(nk.NnkitError, match=message):
        nk.evaluate(NETWORK, samples, "CpuRef", **options)


def assert_same(a, b):
    for table in ("samples", "scores", "layers"):
        pd.testing.assert_frame_equal(getattr(a, table), getattr(b, table), check_exact=True)


class Experiment:
    """A plug-in file that logs the process of each load, beside a backend that exists only in this process."""

    def __init__(self, folder):
        self._folder, self._log = folder, folder / "loads"
        (folder / "Acme_Npu_backend.py").write_text(PLUGIN.format(log=str(self._log)))
        self.serial = self.run(None)
        self._log.unlink()

    @property
    def loads(self):
        return [int(line) for line in self._log.read_text().split()]

    def run(self, executor, *, kill=False):
        parent, calls, killed = os.getpid(), [], self._folder / "killed"
        killed.unlink(missing_ok=True)

        def die_once_midway():
            """From within a task, since a worker that is killed from outside may have finished them all."""
            calls.append(None)
            if kill and os.getpid() != parent and len(calls) == len(IMAGES) // 2:
                with suppress(FileExistsError):
                    killed.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

        class FromACell(nk.Backend):
            def is_layer_supported(self, layer):
                return nk.Support(True)

            def create_workload(self, layer):
                def run(*arrays):
                    die_once_midway()
                    return layer.reference(*arrays, rounding="single")

                return run

        with nk.dynamic_backends(self._folder, FromACell):
            result = nk.evaluate(NETWORK, IMAGES, ["Npu", "FromACell"], labels=LABELS, executor=executor)
        assert killed.exists() == kill
        return result


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return Experiment(tmp_path_factory.mktemp("plugins"))


@pytest.fixture
def experiment(prepared):
    prepared._log.unlink(missing_ok=True)
    return prepared


@pytest.mark.slow
def test_threads_give_the_serial_results(experiment):
    with ThreadPoolExecutor(2) as pool:
        assert_same(experiment.run(pool), experiment.serial)
    assert experiment.loads == [os.getpid()]


@pytest.mark.slow
def test_a_process_pool_loads_once_for_each_worker_and_may_lose_one(experiment):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same(experiment.run(pool), experiment.serial)
        assert len(experiment.loads) == len(set(experiment.loads) - {os.getpid()})
        with pytest.warns(nk.NnkitWarning, match="A worker died"):
            assert_same(experiment.run(pool, kill=True), experiment.serial)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_pool_that_forks_after_opencl_has_run():
    serial = nk.evaluate(NETWORK, IMAGES[:6], "GpuAcc")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert_same(nk.evaluate(NETWORK, IMAGES[:6], "GpuAcc", executor=pool), serial)


@pytest.mark.slow
def test_a_dask_cluster_may_lose_a_worker(experiment):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        assert_same(experiment.run(client, kill=True), experiment.serial)
    assert len(experiment.loads) == len(set(experiment.loads) - {os.getpid()})


def test_an_unavailable_default_candidate_is_not_left_out_silently():
    class Unplugged(nk.Backend):
        def probe(self):
            raise OSError("no board")

        def is_layer_supported(self, layer):
            return nk.Support(True)

    builder = nk.Builder("tiny")
    x = builder.dense(builder.input("x", (1, 4)), np.eye(4), np.zeros(4))
    with nk.dynamic_backends(Unplugged), pytest.warns(nk.NnkitWarning, match="Unplugged is not evaluated.*no board"):
        evaluation = nk.evaluate(builder.build(x), [np.ones((1, 4), np.float32)])
    assert "Unplugged" not in evaluation.candidates


@pytest.mark.parametrize("written", [lambda y: np.eye(10)[y], lambda y: [f" {n}\r\n" for n in y], lambda y: y * 1.0])
def test_labels_may_be_one_hot_or_text(written):
    images, labels = (values[:200:50] for values in nk.examples.samples())
    evaluation = nk.evaluate(nk.examples.network(), images, "CpuRef", labels=written(labels))
    assert list(evaluation.samples.label) == list(labels)
    assert evaluation.scores.accuracy[0] > 0.5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"labels": ["seven"]}, "class's index"),
        ({"labels": [None]}, "class's index"),
        ({"labels": 7}, "Labels come as"),
        ({"answer": 7}, "answer is a function"),
        ({"runtime": "CpuRef"}, "must be an nk.Runtime"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(wrong, message):
    with pytest.raises(nk.NnkitError, match=message):
        nk.evaluate(nk.examples.network(), [nk.examples.sample()], "CpuRef", **wrong)
