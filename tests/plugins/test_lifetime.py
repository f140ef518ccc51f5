"""What blocks and runtimes own, and that they leave nothing behind."""

import gc
import pickle
import shutil
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import psutil
import pytest
from plugin_files import EXAMPLES, build_library, plugin_modules, skipping, write_plugin

import nnkit as nk

NET, IMAGE = nk.examples.network(), nk.examples.sample()


class InCell(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        return layer.reference


def device(runtime, backend="AcmeNpu"):
    with runtime.load(NET, [backend, "CpuRef"]) as model:
        model.run(IMAGE)
        return model.devices[backend]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_restores_the_registry_and_keeps_imported_modules(tmp_path, monkeypatch, error):
    (tmp_path / "acme_driver.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    write_plugin(tmp_path, extra="import acme_driver")
    before = nk.registry.list()

    def cell():
        with nk.dynamic_backends(tmp_path, InCell):
            assert nk.registry.list() == [*before, "AcmeNpu", "InCell"]
            assert plugin_modules()
            raise error

    with pytest.raises(error):
        cell()
    assert (nk.registry.list(), plugin_modules()) == (before, [])
    assert sys.modules.pop("acme_driver")


@pytest.mark.parametrize(("fault", "error"), [("raise KeyboardInterrupt", KeyboardInterrupt), ("1 / 0", Warning)])
def test_loading_that_is_cut_short_leaves_nothing(tmp_path, fault, error):
    write_plugin(tmp_path)
    write_plugin(tmp_path, "Z_Z_backend.py", extra=fault)
    with pytest.raises(error):  # these tests turn warnings into errors
        nk.dynamic_backends(tmp_path).__enter__()
    with pytest.raises(error):
        nk.Runtime(dynamic_backends_path=tmp_path)
    assert "AcmeNpu" not in nk.registry
    assert not plugin_modules()


def test_backends_from_a_cell():
    with nk.dynamic_backends([InCell, {"Made": lambda: InCell()}], Instance=InCell()) as loaded:
        assert loaded.ids == nk.Runtime().device_spec.dynamic_backends == ["InCell", "Made", "Instance"]
        assert set(loaded.ids) <= set(nk.available_backends())
    with pytest.raises(nk.NnkitError, match="but 7 came"):
        nk.dynamic_backends(7)


def test_a_runtime_keeps_its_backends_after_the_block(tmp_path):
    write_plugin(tmp_path)
    with nk.dynamic_backends(tmp_path):
        runtime = nk.Runtime()
    assert device(runtime) == "first"
    with pytest.raises(nk.NnkitError, match="no backend 'AcmeNpu'"):
        device(nk.Runtime())


def test_a_cell_runs_twenty_times_and_sees_each_edit(tmp_path):
    for edit in range(20):
        write_plugin(tmp_path, probe=f"edit {edit:02}")  # the same size, and within the same second
        runtime = nk.Runtime(dynamic_backends_path=tmp_path)
        assert device(runtime) == f"edit {edit:02}"
        with nk.dynamic_backends(tmp_path):
            assert device(nk.Runtime()) == f"edit {edit:02}"
    del runtime
    gc.collect()
    assert not plugin_modules()


def test_closing_one_runtime_leaves_the_other(tmp_path):
    write_plugin(tmp_path)
    first, second = nk.Runtime(dynamic_backends_path=tmp_path), nk.Runtime(dynamic_backends_path=tmp_path)
    first.close()
    with second:
        assert device(second) == "first"


def test_nested_blocks(tmp_path):
    write_plugin(tmp_path)
    with nk.dynamic_backends(tmp_path):
        with nk.dynamic_backends(tmp_path, InCell) as inner:
            assert inner.ids == ["InCell"]
        assert ("AcmeNpu" in nk.registry, "InCell" in nk.registry) == (True, False)
        write_plugin(tmp_path, probe="edited")
        with skipping("already taken"), nk.dynamic_backends(tmp_path):
            assert device(nk.Runtime()) == "first"
    assert "AcmeNpu" not in nk.registry


def test_blocks_that_overlap_do_not_disturb_each_other(tmp_path):
    write_plugin(tmp_path)
    first = nk.dynamic_backends(tmp_path).__enter__()
    with nk.dynamic_backends(tmp_path):
        first.__exit__()
        assert device(nk.Runtime()) == "first"
    assert "AcmeNpu" not in nk.registry


def test_listeners_hear_of_each_change():
    heard = []
    unsubscribe = nk.registry.subscribe(lambda: heard.append("InCell" in nk.registry))
    with nk.dynamic_backends(InCell):
        pass
    unsubscribe()
    nk.registry.deregister("Unknown")
    assert heard == [True, False]


def test_a_closed_runtime_says_so():
    with nk.Runtime() as runtime:
        model = runtime.load(NET)
    for use in (lambda: runtime.load(NET), lambda: runtime.device_spec, runtime.__enter__, lambda: model.run(IMAGE)):
        with pytest.raises(nk.NnkitError, match="closed"):
            use()
    runtime.close()
    model.unload()


def test_closing_unloads_a_library_though_the_model_is_still_held(tmp_path):
    def mapped():
        return sum("Held_Adder_backend.so" in region.path for region in psutil.Process().memory_maps())

    build_library(tmp_path / "Held_Adder_backend.so", (EXAMPLES / "adder.c").read_text())
    with nk.Runtime(dynamic_backends_path=tmp_path) as runtime:
        model = runtime.load(NET, ["NativeAdder", "CpuRef"])
        assert mapped()
    assert not mapped()
    assert "NativeAdder" in repr(model)


def test_a_recipe_carries_plug_ins_and_options_to_another_process(tmp_path):
    class Local(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(False)

    write_plugin(tmp_path / "plugins", extra="Npu.probe = lambda self: str(self.settings['Bits'])")
    build_library(tmp_path / "plugins" / "A_B_backend.so", (EXAMPLES / "adder.c").read_text())
    with nk.dynamic_backends(Local), nk.Runtime(nk.BackendOptions("AcmeNpu", Bits=5), tmp_path / "plugins") as runtime:
        packed = cloudpickle.dumps(runtime.recipe([nk.Config(["AcmeNpu", "NativeAdder", "Local"])]))
    shutil.rmtree(tmp_path / "plugins")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).build().device_spec)"
    said = subprocess.run([sys.executable, "-c", script], input=packed, capture_output=True, check=True).stdout
    assert {"NativeAdder: Additions in C", "AcmeNpu: 5", "Local: defined in Python"} < set(said.decode().splitlines())
    pickle.loads(packed)
    assert not plugin_modules()


def test_500_cycles_leave_nothing_behind(tmp_path):
    write_plugin(tmp_path)
    build_library(tmp_path / "Example_Adder_backend.so", (EXAMPLES / "adder.c").read_text())
    builder = nk.Builder()
    x = builder.input("x", (1, 4, 4, 2))
    net = builder.build(builder.softmax(builder.add(x, builder.conv2d(x, np.ones((2, 1, 1, 2))))))
    process = psutil.Process()

    def cycle():
        with nk.dynamic_backends(tmp_path, InCell), nk.Runtime() as runtime:
            model = runtime.load(net, ["AcmeNpu", "NativeAdder", "InCell"])
            assert model.run(np.ones(x.shape))["softmax"].mean() == 0.5
            assert list(model.devices) == ["AcmeNpu", "NativeAdder", "InCell"]

    def census():
        gc.collect()
        libraries = sum("_backend.so" in region.path for region in process.memory_maps())
        counts = threading.active_count(), process.num_threads(), len(process.children()), process.num_fds(), libraries
        return np.array([len(sys.modules), len(nk.Backend.__subclasses__()), *counts])

    cycle()
    before, objects = census(), len(gc.get_objects())
    for _ in range(500):
        cycle()
    assert list(np.maximum(census(), before)) == list(before)
    assert len(gc.get_objects()) - objects < 250
