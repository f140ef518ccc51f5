"""`nk.FileBackend`: which files a runtime is given, and what follows from what it does with them."""

import subprocess
import sys
from dataclasses import replace

import file_backends
import numpy as np
import onnx.parser
import pytest
from file_backends import (
    Caching,
    Crashing,
    Hanging,
    Interpreting,
    Misfolding,
    failing_alone,
    operators_in,
    refusing,
    wrong_with,
)
from tflite_files import File, accumulator

import nnkit as nk
from nnkit.widgets.fields import Choice
from nnkit.widgets.readings import read_model


@pytest.fixture(autouse=True, scope="module")
def importable():
    """A worker gets the backends' module by value, and imports what that does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", file_backends.__file__.rpartition("/")[0])
        yield


def content(gain=2):
    """nnkit would write its SPLIT as a SPLIT_V, and its ADD as version 1."""
    file = File()
    halves = [file.tensor((1, 4), name="left"), file.tensor((1, 4), name="right")]
    scaled = file.add(
        "MUL", file.input((1, 8), name="x"), np.float32([gain]), outputs=[file.tensor((1, 8), name="scaled")]
    )
    file.add("SPLIT", np.int32(1), scaled, outputs=halves, numSplits=2)
    bent = file.add("TANH", halves[0], outputs=[file.tensor((1, 4), name="bent")])
    total = file.add("ADD", bent, halves[1], outputs=[file.tensor((1, 4), name="total")], version=2)
    file.add("NEG", total, outputs=[file.tensor((1, 4), name="y")])
    return file.content()


KINDS = ("MUL", "SPLIT", "TANH", "ADD", "NEG")


def compared(backend, network=None, candidate="Acme"):
    with nk.dynamic_backends(Acme=backend):
        return nk.compare(network or nk.load(content()), None, candidate)


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer").cause.to_dict()


def summary(result):
    return " ".join(str(result).split())


def test_a_sound_runtime_agrees_and_gets_the_own_file():
    with nk.dynamic_backends(Acme=Interpreting), nk.Runtime() as runtime:
        result = nk.compare(network := nk.load(content()), None, "Acme", runtime=runtime)
        model = runtime.load(network, "Acme")
        assert [step.workload.artifacts for step in model.loaded.steps] == [{"tflite": content()}]
    assert (result.agrees, set(result.layers.verdict)) == (True, {"exact"})
    assert "saved" not in summary(result)


def test_a_layer_is_the_files_own_operator_and_so_is_its_reproducer(tmp_path):
    with nk.dynamic_backends(Acme=wrong_with("SPLIT")):
        result = nk.compare(nk.load(content()), None, "Acme")
        assert list(faults(result)) == ["left"]
        folder = result.detail().save_reproducer(tmp_path / "bug")
    assert operators_in(folder / "layer.tflite") == [("SPLIT", 1)]
    ran = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, "4 of 4 values differ" in ran.stdout) == (1, "", True)


def test_a_fault_that_needs_two_operators_is_narrowed_to_them(tmp_path):
    with nk.dynamic_backends(Acme=wrong_with("TANH", "ADD")):
        result = nk.compare(nk.load(content()), None, "Acme")
        assert faults(result) == {"total": "fusion"}
        assert operators_in(result.detail().save_reproducer(tmp_path) / "layer.tflite") == [("TANH", 1), ("ADD", 2)]


def test_a_fault_that_only_the_whole_file_shows_is_put_on_no_layer():
    result = compared(wrong_with(*KINDS))
    assert (result.agrees, faults(result)) == (False, {})


def test_a_refused_file_names_the_operator_quotes_the_runtime_and_offers_the_copy():
    result = compared(refusing("ADD", 2))
    assert (result.agrees, list(faults(result))) == (False, ["total"])
    assert "builtin opcode 'ADD' version '2'" in summary(result)
    assert "A copy that nnkit saves does run there" in summary(result)


@pytest.mark.slow
def test_no_copy_is_offered_that_would_not_run():
    result = compared(refusing("TANH", 1))
    assert (result.agrees, list(faults(result))) == (False, ["bent"])
    assert "copy" not in summary(result)


@pytest.mark.slow
def test_a_crash_ends_only_the_worker():
    result = compared(Crashing)
    assert (list(faults(result)), "SIGABRT" in summary(result)) == (["bent"], True)


@pytest.mark.slow
def test_a_worker_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(nk.limits, "worker_seconds", 5)
    result = compared(Hanging)
    assert (list(faults(result)), "nk.limits.worker_seconds=5 s" in summary(result)) == (["bent"], True)


@pytest.mark.parametrize("kinds", [["TANH"], pytest.param(KINDS, marks=pytest.mark.slow)])
def test_a_part_that_fails_only_alone_is_no_fault_and_hides_none(kinds):
    result = compared(failing_alone(*kinds))
    assert (result.agrees, result.layers.set_index("layer").verdict["bent"]) == (True, "missing")
    assert "too small a graph" in summary(result)
    result = compared(failing_alone(*kinds, base=wrong_with("TANH")))
    assert (result.agrees, list(faults(result))) == (False, ["bent"] * (len(kinds) == 1))


def test_an_output_that_nnkit_folds_is_checked_too():
    graph = "g (float[1,2] x) => (float[1,2] y, float[2] c) <float[2] k = {1, 2}> { y = Relu(x)  c = Exp(k) }"
    file = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}').SerializeToString()
    assert compared(Interpreting, nk.load(file)).agrees
    result = compared(Misfolding, nk.load(file))
    assert (result.agrees, "the constant output 'c'" in summary(result)) == (False, True)


def test_a_network_without_a_file_is_saved_and_the_summary_says_so():
    result = compared(Interpreting, replace(nk.load(content())))
    assert result.agrees
    assert "no TFLite file of its own, so nnkit saved one" in summary(result)


@pytest.mark.slow
def test_a_runtime_keeps_the_state_of_the_own_file():
    first, x = np.float32([1, 2]), np.float32([10, 10])
    with nk.dynamic_backends(Acme=Interpreting), nk.Runtime() as runtime:
        model = runtime.load(network := nk.load(accumulator(first)), "Acme")
        assert model.loaded.steps[0].workload.artifacts == {"tflite": accumulator(first)}
        assert [model.run(x)["total"].tolist() for _ in range(2)] == [[11, 12], [21, 22]]
        model.reset_state()
        assert model.run(x)["total"].tolist() == [11, 12]
        assert nk.compare(network, x, "Acme", runtime=runtime).agrees


@pytest.mark.slow
def test_a_runtime_that_forgets_the_state_does_not_agree():
    class Forgetful(Interpreting):
        def open(self, path):
            return lambda *arrays: Interpreting.open(self, path)(*arrays)

    assert not compared(Forgetful, nk.load(accumulator(np.float32([1, 2])))).agrees


@pytest.mark.slow
def test_parts_and_variants_share_no_cache(tmp_path):
    config = nk.Config("Acme", nk.BackendOptions("Acme", Vendor=f"cache_file_path:{tmp_path / 'graph.nb'}"))
    for gain in (2, 3, 2):
        assert compared(Caching, nk.load(content(gain)), config).agrees
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {content(2), content(3)}


def test_vendors_options_are_read_as_users_write_them(tmp_path):
    backend = Caching()
    backend.settings = {"Vendor": f" backends: GpuAcc,CpuAcc ; log=C:/a=b; trt_engine_cache_path={tmp_path};"}
    plain = {"backends": "GpuAcc,CpuAcc", "log": "C:/a=b"}
    assert backend.vendor_options("Vendor", "12ab.onnx") == plain | {"trt_engine_cache_path": str(tmp_path / "12ab")}
    backend.is_part = True
    assert backend.vendor_options("Vendor", "12ab.onnx") == plain
    backend.settings = {"Vendor": "fast"}
    with pytest.raises(nk.NnkitError, match="Vendor takes key=value pairs"):
        backend.vendor_options("Vendor")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opened", "message"),
    [
        (None, "its open must return a function"),
        (lambda x: [], "must return the file's 1 outputs"),
        (lambda x: [np.zeros((1, 4))], "as float64 in place of float32"),
        (lambda x: [np.zeros((2, 2), np.float32)], r"the shape \(2, 2\) in place of \(1, 4\)"),
    ],
)
def test_a_backend_that_breaks_the_contract_is_told_how(opened, message):
    class Careless(nk.FileBackend):
        format = "tflite"

        def open(self, path):
            return opened

    with nk.dynamic_backends(Acme=Careless), nk.Runtime() as runtime, pytest.raises(nk.NnkitError, match=message):
        runtime.load(nk.load(content()), "Acme").run(np.zeros((1, 8), np.float32))


def test_the_workbench_keeps_the_file(tmp_path):
    (path := tmp_path / "mine.tflite").write_bytes(content())
    network, _ = read_model(Choice(str(path), 0, None, None), "")
    assert (network.name, network.origin.file.content) == ("mine", content())
