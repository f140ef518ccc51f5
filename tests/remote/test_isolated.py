"""Plug-ins in a child process."""

import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
from far_side import faulty
from plugin_files import EXAMPLES, build_library, plugin_modules, skipping, write_plugin
from toy_backends import Biased

import nnkit as nk
from nnkit.cli import main
from nnkit.runtime.proxy.payloads import SHARED_BYTES

NET, IMAGE = nk.examples.network(), nk.examples.sample()
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash", ["SIGSEGV", "Test_Faulty_backend.py", "in compute"]),
        ("raise", ["KeyError: 'no such tile'", "in compute"]),
        ("overwrite", ["writes into its input"]),
        ("unwritten", []),
        pytest.param("hang", ["timeout=3", "in compute"], marks=slow),
        pytest.param("exit", ["status 3"], marks=slow),
        pytest.param("crash once", ["SIGSEGV"], marks=slow),
        pytest.param("crash when compiling", ["SIGABRT", "in create_workload"], marks=slow),
        pytest.param("crash when asked", ["SIGSEGV", "in is_layer_supported"], marks=slow),
    ],
)
def test_trouble_in_one_layer_is_its_fault_and_the_comparison_goes_on(plugins, tmp_path, fault, words):
    with nk.dynamic_backends(plugins, isolated=True, timeout=3 if fault == "hang" else 60):
        result = nk.compare(NET, IMAGE, faulty("Faulty", fault, Note=str(tmp_path / "note")))
    layers = result.layers.set_index("layer")
    assert layers.verdict.to_dict() == {layer.name: "exact" for layer in NET.layers} | {"conv_2": "fault"}
    assert [word for word in words if word not in layers.explanation["conv_2"]] == []


def test_none_of_its_code_runs_here_and_its_process_ends_with_its_last_user(plugins, capfd):
    with nk.dynamic_backends(plugins, isolated=True):
        runtime = nk.Runtime()
    assert plugin_modules() == []
    model = runtime.load(NET, "Faulty")
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(model.run, [IMAGE] * 6)), [runtime.load(NET).run(IMAGE)] * 6)
    child = psutil.Process(int(model.devices["Faulty"].split()[1]))
    assert child.ppid() == os.getpid()
    runtime.close()
    assert not child.is_running()
    printed, complaints = capfd.readouterr()
    assert ({*printed.splitlines()}, complaints) == ({"a plug-in that prints as it loads", "and as it runs"}, "")


def test_one_that_crashes_as_it_loads_is_skipped(tmp_path):
    write_plugin(tmp_path, extra="import ctypes; ctypes.string_at(0)")
    with skipping("SIGSEGV"), nk.dynamic_backends(tmp_path, isolated=True) as loaded:
        assert loaded.ids == []


def test_a_class_from_a_cell_keeps_its_options():
    with nk.dynamic_backends(Biased, isolated=True):
        result = nk.compare(NET, IMAGE, nk.Config(["Biased", "CpuRef"], nk.BackendOptions("Biased", Offset=9)))
    assert list(result.layers.query("verdict == 'fault'").layer) == ["conv_2"]


@slow
def test_a_crash_in_a_native_library_is_an_error(tmp_path):
    source = (EXAMPLES / "adder.c").read_text().replace("const addition *add = (", "abort(); const addition *add = (")
    with nk.dynamic_backends(build_library(tmp_path / "Bad_Adder_backend.so", source), isolated=True):
        runtime = nk.Runtime()
    with runtime, pytest.raises(nk.NnkitError, match=r"NativeAdder failed to run layer .*SIGABRT"):
        runtime.load(NET, ["NativeAdder", "CpuRef"]).run(IMAGE)


def test_arrays_of_any_type_size_and_layout_come_back_and_stay(plugins):
    grid = np.arange(24).reshape(4, 6)
    arrays = [grid.astype(dtype) for dtype in (bool, np.int8, np.float16, np.int64, np.complex64)]
    arrays += [grid.T, grid[::2, ::3], grid[:0], np.resize(np.uint8([1, 2, 3]), (1, SHARED_BYTES + 1))]
    results = []
    with nk.dynamic_backends(plugins, isolated=True), nk.Runtime() as runtime:
        for array in arrays:
            builder = nk.Builder()
            flipped = builder.apply(nk.ops.Transpose(permutation=(1, 0)), builder.input("x", array.shape, array.dtype))
            results += runtime.load(builder.build(flipped), "Faulty").run(array).values()
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array.T, strict=True)


@slow
def test_each_worker_of_an_evaluation_starts_its_own(plugins):
    with nk.dynamic_backends(plugins, isolated=True), ProcessPoolExecutor(2, get_context("spawn")) as pool:
        assert nk.evaluate(NET, [IMAGE] * 4, "Faulty", executor=pool).count == 4


@slow
def test_the_command_line(plugins, capsys):
    flags = ["--isolated", "--plugins", str(plugins), "--backends", "Faulty", "--option", "Faulty.Fault=raise"]
    assert main(["compare", *flags]) == 1
    assert "no such tile" in " ".join(capsys.readouterr().out.split())
