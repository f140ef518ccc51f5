"""What crosses the link, and the features on a machine that has every runtime."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from far_side import faulty, kill_and_wait, over_bad_link
from shared_files import load_shared, model_path, photo_for
from tuning_helpers import assert_is_right, convolutions, entries_in

import nnkit as nk
from nnkit.comparison import comparator
from nnkit.repairs.search import Search
from nnkit.runtime.proxy.process import Machine

NET, IMAGE = nk.examples.network(), nk.examples.sample()
BOARD = Path(os.environ.get("NNKIT_TEST_BOARD", Path(sys.prefix) / "board"))


@pytest.fixture
def requests(monkeypatch):
    """The size of each request's header, which holds all but its input arrays."""
    sizes, send = [], Machine.send

    def counting(self, header, arrays):
        sizes.append(len(header))
        send(self, header, arrays)

    monkeypatch.setattr(Machine, "send", counting)
    return sizes


@pytest.mark.parametrize(
    "backend", ["CpuRef", *(pytest.param(b, marks=pytest.mark.slow) for b in ("LiteRT", "GpuAcc"))]
)
def test_a_comparison_takes_few_round_trips_and_weights_cross_once(backend, requests, monkeypatch):
    monkeypatch.setattr(comparator, "explain", lambda *_: None)
    network, file_size = load_shared("mobilenet_v2_224_int8"), model_path("mobilenet_v2_224_int8").stat().st_size
    with nk.remote(command=[sys.executable], name="pi"):
        assert nk.compare(network, photo_for(network.input_tensors[0]), f"{backend}@pi").agrees
        assert len(requests) <= 20
        with nk.Runtime() as runtime:
            runtime.load(load_shared("mobilenet_v2_224_int8"), "CpuRef@pi")
    assert file_size < sum(requests) < 1.25 * file_size


def test_a_run_on_several_backends_of_one_machine_is_one_round_trip(requests):
    with nk.remote(command=[sys.executable], name="pi"), nk.Runtime() as runtime:
        model = runtime.load(NET, ["EthosnRef@pi", "CpuRef@pi"])
        requests.clear()
        model.run(IMAGE)
        assert (len(requests), set(model.placement.backend)) == (1, {"EthosnRef@pi", "CpuRef@pi"})


@pytest.mark.slow
def test_a_profile_has_the_far_sides_times_without_the_links(plugins):
    with nk.remote(command=over_bad_link("delay", -1, [sys.executable]), plugins=plugins), nk.Runtime() as runtime:
        layers = runtime.load(NET, faulty("Faulty@remote", "slow")).profile(IMAGE, runs=3).layers.set_index("layer")
    assert layers.ms["conv_2"] >= 50 > layers.ms.drop("conv_2").median()


@pytest.mark.slow
def test_kernels_are_tuned_and_profiled_there_and_the_file_is_here(tmp_path):
    def on_pi(**options):
        return nk.Config("GpuAcc@pi", nk.BackendOptions("GpuAcc@pi", TuningFile=str(tmp_path / "t.json"), **options))

    network = convolutions(4, 8)
    with nk.remote(command=[sys.executable], name="pi"):
        with nk.Runtime() as runtime:
            assert_is_right(runtime.load(network, on_pi(TuningLevel=1)))
        assert len(entries_in(tmp_path / "t.json")) == 1
        with nk.Runtime(gpu_profiling=True) as runtime:
            model = runtime.load(network, on_pi())
            assert list(model.tuning.kernels.origin) == ["file"]
            assert len(model.profile(runs=2).kernels) == 1
            assert "kernel" in model.kernel_sources["conv_0"]


@pytest.mark.slow
def test_onnx_runtime_runs_the_users_own_file_there():
    network = load_shared("mnist_qdq.onnx")
    with nk.remote(command=[sys.executable], name="pi"), nk.Runtime() as runtime:
        assert nk.compare(network, None, "OnnxRuntime@pi", runtime=runtime).agrees
        model = runtime.load(network, "OnnxRuntime@pi")
        assert model.loaded.steps[0].workload.artifacts["onnx"] == network.source_file.content


@pytest.mark.slow
def test_a_repair_mends_a_fault_there_and_keeps_its_steps_if_the_machine_goes(plugins, tmp_path, monkeypatch):
    command = ["sh", "-c", 'test ! -e "$0" && exec "$@"', tmp_path / "gone", sys.executable]
    repair = partial(nk.repair, NET, nk.examples.samples()[0][:12], faulty("Faulty@pi", "raise"), metric="cosine")
    reach, others = Search.reach, set(psutil.Process().children())

    def reach_and_lose_it(search, *arguments, **options):
        reach(search, *arguments, **options)
        (tmp_path / "gone").touch()
        (supervisor,) = set(psutil.Process().children()) - others
        kill_and_wait(supervisor)
        search._score(search.path[0].candidate)

    monkeypatch.setattr(Search, "reach", reach_and_lose_it)
    with nk.remote(command=command, name="pi", plugins=plugins), pytest.warns(nk.NnkitWarning, match="no link to pi"):
        fix = repair(target=0.99999)
    assert (fix.interrupted, fix.config.pin) == (True, {"conv_2": "CpuRef"})


@pytest.mark.slow
def test_litert_on_an_aarch64_python_agrees_with_cpu_ref_here():
    if not (BOARD.exists() and shutil.which("qemu-aarch64")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("scripts/make_board.sh has not run")
    command = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", BOARD, BOARD / "usr/bin/python3", "-I"]
    network = load_shared("resnet8_int8")
    reference = nk.Config("LiteRT@board", nk.BackendOptions("LiteRT@board", Kernels="Reference"))
    with nk.remote(command=command, name="board"):
        result = nk.compare(network, None, {"xnnpack": "LiteRT@board", "reference": reference})
    assert result.agrees
    assert np.all(result.layers.query("candidate == 'reference'").verdict == "exact")
    assert set(result.layers.backend) == {"LiteRT@board"}
