"""`nk.estimate` for Ethos-U. Vela, run on the same file as a user would run it, is the oracle."""

import csv
import importlib.metadata
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from shared_files import model_path
from tflite_files import File, pack, unpack

import nnkit as nk
from nnkit import ops
from nnkit.cli import main
from nnkit.errors import BackendError, InputError, UnsupportedError

U55 = "ethos-u55-128"


def vela(path, folder, variant, *flags):
    command = [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config", variant, "--output-dir", folder]
    printed = subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout
    (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    return summary, printed


def assert_equals_velas(result, path, folder, *flags):
    summary, printed = vela(path, folder, result.variant, *flags)
    assert {key: str(value) for key, value in result.summary.items()} == summary
    assert result.cycles == result.layers.cycles.sum() == result.subgraphs.cycles.sum() == int(summary["cycles_total"])
    assert result.layers.macs.sum() == int(summary["nn_macs"])
    assert result.seconds == pytest.approx(float(summary["inference_time"]))
    for memory, used in (("SRAM", result.sram_bytes), ("Flash", result.flash_bytes), ("DRAM", result.dram_bytes)):
        kib = sum(float(value) for key, value in summary.items() if key.endswith(f"{memory.lower()}_memory_used"))
        assert used == 1024 * kib
    assert f"CPU operators = {(~result.layers.accepted).sum()} " in printed


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("dscnn_int8", U55),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("movenet_lightning_int8", "ethos-u55-256"),
                ("ssd_mobilenet_v1_uint8", "ethos-u65-256"),
                ("resnet8_int16x8", "ethos-u65-512"),
                ("mnist_lstm_int8", "ethos-u85-256"),
                ("person_detect_int8", "ethos-u85-2048"),
                ("resnet8_f32", "ethos-u55-32"),
            ]
        ),
    ],
)
def test_the_figures_are_velas(tmp_path, name, variant):
    assert_equals_velas(nk.estimate(nk.load(model_path(name)), variant), model_path(name), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"MemoryMode": "Sram_Only"}, ["--memory-mode=Sram_Only"]),
        ({"SystemConfig": "Ethos_U55_Deep_Embedded"}, ["--system-config=Ethos_U55_Deep_Embedded"]),
        ({"Optimise": "size"}, ["--optimise=Size"]),
        ({"sram_kib": 48}, ["--arena-cache-size=49152"]),
    ],
)
def test_options_reach_vela(tmp_path, settings, flags):
    path = model_path("vww_int8")
    assert_equals_velas(nk.estimate(nk.load(path), U55, **settings), path, tmp_path, *flags)


def test_a_boards_own_configuration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.ini").write_text(
        "[System_Config.Board]\ncore_clock=160e6\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
        "Sram_clock_scale=1.0\nOffChipFlash_clock_scale=0.125\n"
        "[Memory_Mode.Mode]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
    )
    result = nk.estimate(nk.examples.network(), U55, ConfigFile="board.ini", SystemConfig="Board", MemoryMode="Mode")
    assert result.seconds == result.cycles / 160e6


ODD_NAME = 'it\'s <b>"odd", $1$\n]]>'


@pytest.fixture(scope="module")
def mixed():
    """The middle layer is saved as three operators, of which the NPU has none."""
    builder, steps = nk.Builder(), nk.Quantization(0.05)
    x = builder.input("x", (1, 8, 8, 4), np.int8, steps)
    x = builder.apply(ops.Addition(), x, x, name="first", quantization=steps)
    x = builder.apply(ops.ElementwiseUnary(function="sin"), x, name=ODD_NAME, quantization=steps)
    return nk.estimate(builder.build(builder.apply(ops.Addition(), x, x, name="last", quantization=steps)), "U55 128")


def test_a_layer_that_stays_on_the_host_has_a_reason(mixed):
    assert list(mixed.layers.layer) == ["first", ODD_NAME, "last"]
    assert list(mixed.layers.accepted) == list(mixed.layers.cycles > 0) == [True, False, True]
    assert mixed.layers.reason[1].startswith("The NPU has no DEQUANTIZE; The NPU has no SIN; ")
    assert list(mixed.layers.reason[::2]) == ["", ""]
    assert list(mixed.subgraphs.runs_on) == ["NPU", "host", "NPU"]


def test_views(mixed):
    assert f"{mixed.cycles:,} cycles" in repr(mixed)
    assert "<b>&#34;odd" not in mixed._repr_html_()
    assert "&lt;b&gt;" in mixed._repr_html_()
    (ax,) = mixed.plot().axes
    assert sum(bar.get_height() for bar in ax.patches) == mixed.cycles


def test_tensors_without_names_are_told_apart():
    model = unpack(model_path("dscnn_int8").read_bytes())
    for tensor in model.subgraphs[0].tensors:
        tensor.name = b"same"
    nameless, named = (nk.estimate(nk.load(source), U55).layers for source in (pack(model), model_path("dscnn_int8")))
    assert list(nameless.cycles) == list(named.cycles)


def test_another_batch_is_not_estimated_from_the_file():
    network = nk.load(path := model_path("dscnn_int8"))
    ((name, info),) = network.inputs.items()
    double = nk.estimate(nk.load(path, shapes={name: (2, *info.shape[1:])}), "ethos-u85-256")
    assert double.subgraphs.input_bytes[0] == 2 * info.size
    assert double.cycles != nk.estimate(network, "ethos-u85-256").cycles


def test_a_float_network_is_sent_to_quantize():
    result = nk.estimate(nk.examples.network("float32"), U55)
    assert not result.layers.accepted.any()
    assert "nk.quantize" in repr(result)


@pytest.mark.parametrize(
    ("variant", "settings", "error", "message"),
    [
        ("ethos-u55", {}, InputError, "Choose from ethos-u55-32, ethos-u55-64, ethos-u55-128, ethos-u55-256."),
        ("ethos-u75-128", {}, InputError, "ethos-u85-2048"),
        (U55, {"sram_kib": -1}, InputError, "positive integer"),
        (U55, {"ConfigFile": "absent.ini"}, InputError, "'absent.ini' is not a file"),
        (U55, {"MemoryMode": "Roomy"}, BackendError, "Memory_Mode.Roomy"),
    ],
)
def test_wrong_arguments_are_named(variant, settings, error, message):
    with pytest.raises(error, match=re.escape(message)):
        nk.estimate(nk.examples.network(), variant, **settings)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", absent)
    with pytest.raises(BackendError, match=re.escape("pip install 'nnkit[vela]'")):
        nk.estimate(nk.examples.network(), U55)


def test_the_command(tmp_path, capsys):
    report = tmp_path / "report.json"
    assert main(["estimate", "--variant", U55, "--option", "Vela.MemoryMode=Sram_Only", "-o", str(report)]) == 0
    stored = json.loads(report.read_text())
    assert (stored["variant"], stored["options"]["MemoryMode"]) == (U55, "Sram_Only")
    assert f"{stored['cycles']:,} cycles" in capsys.readouterr().out


def test_a_file_that_vela_compiled_asks_for_the_one_from_before(tmp_path):
    vela(model_path("micro_speech_int8"), tmp_path, U55)
    with pytest.raises(UnsupportedError, match=r"already compiled for an Ethos-U.*from before Vela ran"):
        nk.load(tmp_path / "micro_speech_int8_vela.tflite")


def test_so_does_one_for_the_edge_tpu():
    file = File()
    file.graph.outputs = [file.add("edgetpu-custom-op", file.input((1, 4)), custom=b"DWN1")]
    with pytest.raises(UnsupportedError, match=r"already compiled for the Edge TPU.*from before edgetpu_compiler ran"):
        nk.load(pack(file.model))


@pytest.mark.slow
def test_the_layer_that_vela_dies_of_is_named():
    net, samples = nk.examples.network("float32"), nk.examples.samples("float32")[0][:2]
    with pytest.raises(BackendError, match=r"Vela died of SIGFPE.* layer 'conv_2' \(Convolution2d, int8 and int4\)"):
        nk.estimate(nk.quantize(net, samples, weights={"conv_2": "int4"}), U55)
