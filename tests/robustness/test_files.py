"""No file of the user's is lost, and nnkit's own trouble is no verdict."""

import csv
import errno
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from matplotlib.figure import Figure
from planting import backend_with

import nnkit as nk
from nnkit.cli import main
from nnkit.display.style import NotebookFigure

FLOATS, IMAGES = nk.examples.network("float32"), nk.examples.samples("float32")[0][:4]
PROFILE = "profile --backends CpuRef --runs 1"


@pytest.fixture(autouse=True)
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FLOATS.save("m.tflite")
    FLOATS.save("m.onnx")
    onnx.save(onnx.load("m.onnx"), "big.onnx", save_as_external_data=True, location="weights.tflite")
    nk.examples.network().save("q.tflite")
    np.savez("s.npz", x=IMAGES)
    os.link("m.tflite", "hard.tflite")
    Path("soft.tflite").symlink_to("m.tflite")
    texts = {"labels.csv": "file,label\na.png,1\n", "config.json": '{"a": 1}', "index.html": "<html>", "notes": "mine"}
    texts |= {"layers.csv": "layer,op,note\na,b,c\n", "tuning.json": '{"format": "nnkit-tuning", "version": 1}'}
    for name, text in texts.items():
        Path(name).write_text(text)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"{PROFILE} --trace m.tflite",
        f"{PROFILE} --trace config.json",
        f"{PROFILE} --trace notes",
        "quantize --samples s.npz -o m.tflite",
        "quantize m.tflite --samples s.npz -o hard.tflite",
        "quantize m.tflite --samples s.npz -o soft.tflite",
        "quantize m.tflite --samples s.npz -o s.npz",
        "quantize big.onnx --samples s.npz -o weights.tflite",
        "repair m.tflite --quantized q.tflite --samples s.npz -o q.tflite",
        "estimate q.tflite -o labels.csv",
        "estimate q.tflite -o layers.csv",
        "estimate q.tflite -o tuning.json",
        "compare q.tflite --backends CpuRef -o index.html",
        "evaluate m.tflite --samples s.npz --backends CpuRef -o config.json",
        "export q.tflite -o s.npz",
    ],
)
def test_a_command_replaces_no_input_and_no_file_of_another_kind(command, capsys):
    before = contents()
    assert main(command.split()) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        f"{PROFILE} --trace out.json",
        "quantize m.tflite --samples s.npz -o out.onnx",
        "quantize --method plain -o out.tflite",
        *(f"estimate q.tflite -o out.{suffix}" for suffix in ("csv", "json", "html", "png")),
    ],
)
def test_a_command_can_be_run_again(command):
    assert main(command.split()) == main(command.split()) == 0


def test_python_keeps_files_of_another_kind_too():
    before = contents()
    detail = nk.compare(FLOATS, None, "CpuRef").detail()
    Path("inputs.npz").write_bytes(before[Path("s.npz")])
    for write in (
        lambda: nk.Runtime(capture_file="m.tflite"),
        lambda: FLOATS.save("s.npz"),
        lambda: nk.load("big.onnx").save("weights.tflite"),
        lambda: detail.save_reproducer("."),
    ):
        with pytest.raises(nk.InputError, match="would be overwritten"):
            write()
    assert before.items() <= contents().items()
    assert detail.save_reproducer("bug") == detail.save_reproducer("bug")


def test_an_interrupted_repair_writes_beside_an_earlier_one(monkeypatch):
    from nnkit.repairs.search import FREE_MENDS

    def interrupt(*_):
        raise KeyboardInterrupt

    nk.quantize(FLOATS, nk.examples.samples("float32")[0][::25], weights="int4", method="plain").save("int4.tflite")
    np.savez("s.npz", x=nk.examples.samples("float32")[0][::10])
    before = contents()
    monkeypatch.setitem(FREE_MENDS, "never done", interrupt)
    assert main(["repair", "m.tflite", "--quantized", "int4.tflite", "--samples", "s.npz", "-o", "q.tflite"]) == 130
    assert contents().keys() - before.keys() == {Path("q-2.tflite")}
    assert before.items() <= contents().items()


def test_onnx_metadata_outlasts_quantizing():
    model = onnx.load("m.onnx")
    model.doc_string, model.model_version = "Reads digits", 3
    onnx.helper.set_model_props(model, properties := {"stride": "32", "names": "['a', 'b']"})
    onnx.save(model, "m.onnx")
    nk.quantize("m.onnx", IMAGES).save("m.onnx")
    saved = onnx.load("m.onnx")
    assert (saved.doc_string, saved.model_version) == ("Reads digits", 3)
    assert {entry.key: entry.value for entry in saved.metadata_props} == properties


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, "No room"), RuntimeError("std::bad_alloc")])
@pytest.mark.parametrize("when", ["loading", "running"])
def test_want_of_memory_or_room_is_no_fault(error, when):
    def fail(*_):
        raise error

    with nk.dynamic_backends(Npu=backend_with({"conv_2": fail if when == "loading" else lambda layer: fail})):
        with pytest.raises(nk.ResourceError):
            nk.compare(FLOATS, None, "Npu")
        assert main(["evaluate", "--backends", "Npu", "--no-layers"]) == 2


def test_nor_is_a_workers_full_disk():
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    command = [sys.executable, "-m", "nnkit", "compare", "--backends", "LiteRT"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "File too large" in done.stderr


def far_side(kibibytes):
    prelude = f"ulimit -v {kibibytes}; export OPENBLAS_NUM_THREADS=1"
    return nk.remote(command=["sh", "-c", f'{prelude}; exec "$0" "$@"', sys.executable], name="pi", plugins="plugins")


def plug_in(body):
    Path("plugins").mkdir()
    Path("plugins/Acme_Npu_backend.py").write_text(f"""
import os, nnkit as nk
class Npu(nk.Backend):
    def is_layer_supported(self, layer): return nk.Support(True)
    def create_workload(self, layer): return lambda *arrays: {body}
def get_backend_id(): return "Npu"
def get_version(): return (1, 0)
backend_factory = Npu
""")


@pytest.mark.parametrize("body", ["os.abort()", "next(iter(()))"], ids=["dies", "fails"])
def test_nor_is_what_a_far_side_does_without_a_word_when_its_memory_is_low(body):
    plug_in(body)
    with far_side(500_000), pytest.raises(nk.ResourceError, match="of memory"):
        nk.compare(FLOATS, None, "Npu@pi")


def test_nor_is_a_workers_death_on_a_full_disk(monkeypatch):
    plug_in("os.abort()")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    with nk.dynamic_backends("plugins", isolated=True), pytest.raises(nk.ResourceError, match="4 KiB free"):
        nk.compare(FLOATS, None, "Npu")


def test_gpu_acc_does_not_compile_on_a_full_disk(monkeypatch, runtime, capsys):
    if "Portable Computing Language" not in runtime.device_spec.backends["GpuAcc"].description:
        pytest.skip("only PoCL compiles through files")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    assert main(["compare", "--backends", "GpuAcc"]) == 2
    assert "4 KiB free" in capsys.readouterr().err


def test_an_exception_while_a_far_backend_compiles_arrives():
    source = """
import nnkit as nk
class Npu(nk.Backend):
    def is_layer_supported(self, layer): return nk.Support(True)
    def optimize_subgraph(self, subgraph): raise ValueError("the compiler says no")
def get_backend_id(): return "Npu"
def get_version(): return (1, 0)
def backend_factory(): return Npu()
"""
    Path("Acme_Npu_backend.py").write_text(source)
    far = nk.dynamic_backends("Acme_Npu_backend.py", isolated=True, timeout=20)
    with far, nk.Runtime() as runtime, pytest.raises(nk.BackendError, match="ValueError: the compiler says no"):
        runtime.load(FLOATS, "Npu")


@pytest.mark.parametrize("option", ["EthosnRef.EnableWinogard=true", "EthosRef.EnableWinograd=true"])
@pytest.mark.parametrize("command", ["compare", "estimate"])
def test_a_misspelt_option_is_an_error(command, option, capsys):
    assert main([command, "--option", option]) == 2
    assert "Did you mean" in capsys.readouterr().err


def test_names_stay_text_in_csv_and_html():
    builder = nk.Builder()
    x = builder.softmax(builder.softmax(builder.input("x", (1, 4)), name="=1+1"), name="a\x1b[2J\u202eb\x00")
    network = builder.build(x)
    nk.estimate(network).save("e.csv")
    with Path("e.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["layer"] == "'=1+1"
    nk.compare(network, None, {"c\x07": "CpuRef"}).save("r.html")
    for page in (Path("r.html").read_text(), network._repr_html_(), nk.Runtime().load(network)._repr_html_()):
        assert not set(page) & set("\x1b\u202e\x00\x07")


def test_a_plot_replaces_only_a_plot_that_nnkit_wrote():
    Figure().savefig("mine.png")
    before = contents()
    assert main(["estimate", "-o", "mine.png"]) == 2
    assert contents() == before
    Path("plot.png").write_bytes(NotebookFigure().png())
    assert main(["estimate", "-o", "plot.png"]) == 0
