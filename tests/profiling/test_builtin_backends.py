import json
import re

import numpy as np
import pytest
from tuning_helpers import assert_is_right, convolutions, gpu

import nnkit as nk
from nnkit.backends.gpu_acc.device import Device, choose_device
from nnkit.cli import main

NET = convolutions(8, 24, 40)


@pytest.mark.parametrize("backend", ["CpuRef", "EthosnRef", "TosaRef"])
def test_every_layer_of_the_example_gets_a_time(runtime, backend):
    model = runtime.load(nk.examples.network(), [backend, "CpuRef"])
    profile = model.profile(nk.examples.sample(), runs=2)
    assert profile.layers[["layer", "op", "backend"]].equals(model.placement[["layer", "op", "backend"]])
    assert (profile.layers.ms > 0).all()
    assert profile.kernels.empty


def test_without_kernel_profiling_there_are_layer_times_but_no_kernels(runtime):
    profile = runtime.load(NET, "GpuAcc").profile(runs=2)
    assert (profile.layers.ms > 0).all()
    assert profile.kernels.empty
    assert "kernel" not in set(profile.timeline.kind)
    assert "KernelProfilingEnabled" in repr(profile)


@pytest.mark.parametrize("runtime_wide", [False, True])
def test_with_kernel_profiling_each_kernel_has_times_sizes_and_source(runtime_wide):
    with nk.Runtime(gpu_profiling=runtime_wide) as runtime:
        model = runtime.load(NET, gpu(KernelProfilingEnabled=not runtime_wide))
        kernels, sources = model.profile(runs=3).kernels, model.kernel_sources
    assert [name for names in kernels.layers for name in names] == ["conv_0", "conv_1"]
    assert (kernels.ms > 0).all()
    assert ((kernels.queued_ms <= kernels.start_ms) & (kernels.start_ms < kernels.end_ms)).all()
    assert all(np.prod(size) > 0 for size in (*kernels.global_size, *kernels.local_size))
    assert kernels.source[0] == sources["conv_0"]


def test_the_roofline_is_the_devices_own(runtime):
    profile = runtime.load(NET, nk.Config("GpuAcc", pin={"conv_1": "CpuRef"})).profile(runs=1)
    device, host = profile.peaks["GpuAcc"], profile.peaks["CpuRef"]
    assert device.device in profile.devices["GpuAcc"]
    assert host.is_host
    assert set(device.operations_per_second) == {"float32", "int8"}
    assert min(*device.operations_per_second.values(), device.bytes_per_second) > 0


def test_the_device_option_chooses_one_or_says_which_there_are(runtime):
    name = choose_device().device.handle.name.strip()
    assert name in runtime.load(NET, gpu(Device=name.upper())).devices["GpuAcc"]
    absent = nk.Config(["GpuAcc", "CpuRef"], options=[nk.BackendOptions("GpuAcc", Device="abacus")])
    with pytest.warns(nk.NnkitWarning, match="No OpenCL device matches 'abacus'"):
        assert list(runtime.load(NET, absent).devices) == ["CpuRef"]


def test_fast_math_reaches_the_driver_and_keeps_results_close(monkeypatch):
    build, builds = Device.build, []

    def spy(device, source, options=()):
        builds.append("-cl-fast-relaxed-math" in options)
        return build(device, source, options)

    monkeypatch.setattr(Device, "build", spy)
    with nk.Runtime() as runtime:
        for fast in (False, True):
            assert_is_right(runtime.load(NET, gpu(FastMathEnabled=fast)))
            assert builds[-1] == fast


def test_the_profile_command_prints_layers_and_writes_a_trace(tmp_path, capsys):
    NET.save(tmp_path / "tiny.tflite")
    assert main(["profile", str(tmp_path / "tiny.tflite"), "--runs", "2", "--trace", str(tmp_path / "t.json")]) == 0
    assert re.search(r"conv_1 .* GpuAcc +Convolution2d", capsys.readouterr().out)
    assert "kernel" in {event.get("cat") for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]}
