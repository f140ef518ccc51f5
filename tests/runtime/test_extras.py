"""What a plug-in may offer beyond running: tuning, kernel times, and artifacts of its own."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
from tuning_helpers import convolutions

import nnkit as nk
from nnkit.cli import main

NET = convolutions(8, 24, 40)
X = nk.random_inputs(NET)


@dataclass(frozen=True)
class Tile:
    rows: int


class TiledKernel(nk.TunableKernel):
    """4 rows are the fastest that are right: 8 give another result, and 16 do not build."""

    def schedules(self, level):
        return [Tile(2**power) for power in range(5 if level else 1)]

    def build(self, schedule):
        if schedule.rows == 16:
            raise MemoryError("too many registers")
        (layer,) = self.layers
        return nk.Workload(lambda x: (layer.reference(x)[0] + (schedule.rows == 8),), {"rows": schedule.rows})

    def time(self, run, inputs):
        return 1e-3 / run.artifacts["rows"]


class Tiled(nk.Backend):
    options = nk.Tuner.options

    @cached_property
    def tuner(self):
        return nk.Tuner(self, device="Acme 1")

    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        kernel = TiledKernel(layer)
        self.tuner.tune([kernel])
        report = self.tuner.report([kernel], untuned=lambda: kernel.build(Tile(1)))
        return nk.Workload(kernel.build(self.tuner.schedule(kernel)), tuning=report)


def offering(**extras):
    class Npu(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return nk.Workload(layer.reference, **{name: make(layer) for name, make in extras.items()})

    return Npu


def test_a_plug_in_is_tuned_and_its_results_are_kept(register, tmp_path):
    register("Tiled", Tiled)
    with nk.Runtime(nk.BackendOptions("Tiled", TuningLevel=1)) as runtime:
        tuning = runtime.load(NET, "Tiled").tuning
        runtime.save_tuning(tmp_path / "tuning.json")
    assert list(tuning.trials.status) == ["default", "slower", "won", "wrong", "failed"] * 2
    assert list(tuning.kernels.gain) == [4, 4]
    assert tuning.speedup > 0
    with nk.Runtime(nk.BackendOptions("Tiled", TuningFile=tmp_path / "tuning.json")) as runtime:
        model = runtime.load(NET, "Tiled")
        assert model.tuning.kernels[["schedule", "origin"]].to_numpy().tolist() == [["rows=4", "file"]] * 2
        np.testing.assert_equal(model.run(X), runtime.load(NET).run(X))


def test_the_tune_command_takes_a_plug_in(register, tmp_path):
    register("Tiled", Tiled)
    NET.save(model := str(tmp_path / "net.tflite"))
    assert main(["tune", model, "--backend", "Tiled", "--tuning-file", str(tmp_path / "tuning.json")]) == 0
    assert {entry["device"] for entry in json.loads((tmp_path / "tuning.json").read_text())["entries"]} == {"Acme 1"}
    assert main(["tune", model, "--backend", "CpuRef", "--tuning-file", str(tmp_path / "tuning.json")]) == 2


def test_a_plug_in_reports_its_kernels_and_peaks(register):
    peaks = nk.Peaks("Acme 1", {"float32": 1e12}, 1e10)
    trace = lambda layer: lambda x: [nk.TransferEvent("in", 0, 1e-7), nk.KernelEvent("mac", 1e-7, 3e-7, [layer.name])]  # noqa: E731
    register("Npu", offering(trace=trace, peaks=lambda _: lambda: peaks))
    profile = nk.Runtime().load(NET, "Npu").profile(runs=3)
    assert list(profile.kernels.layers) == [("conv_0",), ("conv_1",)]
    assert list(profile.kernels.ms) == pytest.approx([2e-4] * 2)
    assert set(profile.layers.method) == {"kernel events"}
    assert profile.peaks == {"Npu": peaks}
    assert profile.plot_timeline().png()


@pytest.mark.parametrize("value", [3, "...", None, print])
def test_artifacts_are_the_backends_own(register, value):
    keys = "tuning untuned trace peaks kernel_profiling kernel_sources algorithm lower_to_tosa tosa_operators"
    register("Npu", offering(artifacts=lambda _: dict.fromkeys(keys.split(), value)))
    model = nk.Runtime().load(NET, "Npu")
    assert set(model.profile(runs=1).layers.method) == {"host clock"}
    assert model.tuning.kernels.empty
    assert model.kernel_sources == {}
    assert list(model.tosa_operators.operators) == [[], []]


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"tuning": lambda _: 3}, "tuning must be a TuningReport"),
        ({"trace": lambda _: "..."}, "trace must be a Callable"),
        ({"trace": lambda _: lambda x: [{"kind": "kernel"}]}, "must return a list of nk.KernelEvent"),
        ({"trace": lambda _: lambda x: [nk.KernelEvent("k", 0, 1, ["other"])]}, "not among the workload's layers"),
    ],
)
def test_an_extra_of_the_wrong_kind_is_named(register, extras, message):
    register("Npu", offering(**extras))
    with pytest.raises(nk.NnkitError, match=f"Npu failed.*{message}"):
        nk.Runtime().load(NET, "Npu").profile(runs=1)
