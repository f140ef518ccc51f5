"""What comes after the verdict: plots, reports, the reproducer, what-if, and the command."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from everyday import tiny_network
from matplotlib.figure import Figure
from oracles import litert_tensors
from planting import backend_with, editing, flipping_bits
from shared_files import model_path

import nnkit as nk
from nnkit.cli import main

NETWORK, X = nk.examples.network(), nk.examples.sample()
PLUGIN = """
import nnkit as nk

class Npu(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        return (lambda x: (layer.reference(x)[0] ^ 21,)) if layer.name == "conv_2" else layer.reference

def get_backend_id(): return "Npu"
def get_version(): return (1, 0)
def backend_factory(): return Npu()
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "Acme_Npu_backend.py").write_text(PLUGIN)
    return tmp_path


def test_the_reproducer_shows_the_difference_with_and_without_the_plug_in(plugins):
    with nk.dynamic_backends(plugins):
        detail = nk.compare(NETWORK, X, "Npu").detail()
    folder = detail.save_reproducer(plugins / "bug" / "report")
    inputs, expected, actual = (np.load(folder / f"{name}.npz")["arr_0"] for name in ("inputs", "expected", "actual"))
    (layer,) = nk.load(folder / "layer.tflite").layers
    by_litert = litert_tensors(folder / "layer.tflite", {layer.inputs[0].name: inputs})
    np.testing.assert_array_equal(by_litert[layer.outputs[0].name], expected)
    np.testing.assert_array_equal(actual, expected ^ 21)

    for is_recorded in (False, True):
        done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (1, "")
        assert "In conv_2 (layer 0" in done.stdout
        assert ("recorded outputs stand in" in done.stdout) == is_recorded
        (plugins / "Acme_Npu_backend.py").unlink(missing_ok=True)


def test_a_recurrent_layer_has_a_reproducer(tmp_path):
    network = nk.load(model_path("mnist_lstm_int8"))
    (layer,) = (layer for layer in network.layers if "Lstm" in layer.op)
    nk.compare(network, None, "CpuRef").detail(layer.name).save_reproducer(tmp_path)
    inputs, expected = (np.load(tmp_path / f"{name}.npz")["arr_0"] for name in ("inputs", "expected"))
    alone = nk.load(tmp_path / "layer.tflite")
    by_litert = litert_tensors(tmp_path / "layer.tflite", dict.fromkeys(alone.inputs, inputs))
    np.testing.assert_array_equal(by_litert[alone.output_tensors[0].name], expected)


def test_what_if_pins_the_faults_and_leaves_what_is_harmless():
    def single(layer):
        return lambda *arrays: layer.reference(*arrays, rounding="single")

    guilty = ("conv_2", NETWORK.layers[-2].name)
    workloads = {layer.name: single for layer in NETWORK.layers} | dict.fromkeys(guilty, editing(np.flip))
    with nk.dynamic_backends(Acme=backend_with(workloads)):
        runtime, result = nk.Runtime(), nk.compare(NETWORK, X, "Acme")
    fix = result.what_if(tolerance=3)
    assert (fix.pinned, fix.reached) == (guilty, True)
    ((name, output),) = runtime.load(NETWORK, fix.config).run(X).items()
    assert abs(output.astype(int) - result.reference_outputs[name]).max() == fix.error_after <= 3 < fix.error_before
    assert min(fix.seconds_before, fix.seconds_after) > 0
    assert repr(fix).startswith("Pinning 2 layers to CpuRef")


def test_what_if_pins_a_layer_that_raises_and_nothing_if_nothing_is_wrong():
    with nk.dynamic_backends(Acme=backend_with({"conv_2": lambda layer: None}), Sound=backend_with({})):
        result = nk.compare(NETWORK, X, ["Acme", "Sound"])
    assert result.what_if("Acme").pinned == ("conv_2",)
    assert result.what_if("Sound").pinned == ()
    with pytest.raises(nk.NnkitError, match="Say which candidate"):
        result.what_if()


def test_hostile_and_long_names_stay_text(tmp_path):
    name = "<script>alert(1)</script> $\\frac{$ " + "block/" * 50
    layers = [replace(layer, name=name) if layer.name == "conv_2" else layer for layer in NETWORK.layers]
    with nk.dynamic_backends(Acme=backend_with({name: editing(flipping_bits)})):
        result = nk.compare(replace(NETWORK, layers=layers, name=name), X, {name: "Acme"})
    assert max(map(len, repr(result).splitlines())) <= 100
    assert len(repr(result)) < 1200
    result.save(tmp_path / "report.HTML")
    page = (tmp_path / "report.HTML").read_text()
    assert page.count('src="data:image/') == page.count("src=") == 4
    assert "<script" not in page + result._repr_html_() + result.detail()._repr_html_()
    compile((result.detail().save_reproducer(tmp_path) / "reproduce.py").read_text(), "reproduce.py", "exec")


def test_plots_draw_on_given_axes():
    result, figure = nk.compare(NETWORK, X, "EthosnRef"), Figure()
    errors, heat, *panels = figure.subplots(5)
    assert result.plot(errors) is result.plot_heatmap(heat) is result.detail(0).plot(panels) is figure
    assert list(errors.lines[0].get_ydata()) == list(result.layers.cumulative)
    assert all(ax.has_data() for ax in (heat, *panels))


def test_the_demo_compares_every_backend_and_names_the_device(capsys):
    assert main(["compare"]) == 0
    printed = capsys.readouterr().out
    assert all(f"\n{backend}: " in printed for backend in ("GpuAcc", "EthosnRef", "TosaRef"))
    assert "OpenCL on" in printed


def test_a_fault_exits_with_1_and_is_in_the_report(plugins):
    assert main(["compare", "--plugins", str(plugins), "--backends", "Npu", "-o", str(plugins / "r.json")]) == 1
    report = json.loads((plugins / "r.json").read_text())
    assert (report["version"], report["agrees"], report["candidates"][0]["status"]) == (1, False, "fault")
    assert [row["layer"] for row in report["layers"] if row["verdict"] == "fault"] == ["conv_2"]


def test_the_command_takes_a_quantized_model_and_a_dump(runtime, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    floats = nk.examples.network("float32")
    floats.save("float.tflite")
    NETWORK.save("int8.tflite")
    np.savez("board.npz", **runtime.load(floats).tensors(nk.examples.sample("float32")))
    assert main(["compare", "float.tflite", "--quantized", "int8.tflite", "--dump", "board.npz"]) == 0
    assert main(["compare", "float.tflite", "--backends", "EthosnRef"]) == 2


@pytest.mark.parametrize(
    "arguments",
    [["absent.tflite"], ["--backends", "Nope"], ["-o", "report.txt"], ["--backends", "CpuRef", "-o", "absent/r.json"]],
)
def test_bad_input_exits_with_2(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["compare", *arguments]) == 2
    assert capsys.readouterr().err.startswith("nnkit: ")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda result, _: result.save(3), "needs a path"),
        (lambda result, _: result.plot(Figure().subplots(2)), "one matplotlib Axes"),
        (lambda _, runtime: runtime.load(NETWORK, "TosaRef").export_tosa(3), "not a path"),
        (lambda *_: nk.optimize(3), "needs a Network"),
        (lambda *_: nk.quantize(None, [X]), "needs a Network"),
        (lambda *_: nk.quantize(NETWORK, None), "samples must be"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(runtime, mistake, message):
    with pytest.raises(nk.NnkitError, match=message):
        mistake(nk.compare(NETWORK, X, "CpuRef"), runtime)


def test_no_control_character_reaches_the_terminal(tmp_path, capsys):
    class Quoting(backend_with({})):
        def is_layer_supported(self, layer):
            return nk.Support(layer.op != "Convolution2d", f"not {layer.name}")

    network = tiny_network([f"n{index}\x1b[2J" for index in range(5)])
    network.save(path := tmp_path / "m.tflite")
    assert main(["compare", str(path), "--shape", "absent=1"]) == 2
    with nk.dynamic_backends(Quoting):
        shown = capsys.readouterr().err + repr(nk.compare(network, None, "Quoting").detail(0))
    assert shown.count("[2J") == 3
    assert "\x1b" not in shown
