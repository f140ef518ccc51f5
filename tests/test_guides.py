"""The guides whose snippets need a reader's own files, or a board, run on small stand-ins."""

import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from detectors import small_detector
from digit_folders import save_digits
from plugin_files import build_library
from shared_files import shared

import nnkit as nk
from nnkit.cli import main

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nnkit.NnkitWarning")]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_my_int8_detector_finds_nothing():
    Path("coco").symlink_to(shared("data/coco"))
    small_detector().save("float.onnx")
    nk.quantize("float.onnx", nk.Dataset("coco", scaling="0..255")[:4], method="plain").save("int8.tflite")
    exec("\n".join(snippets("detector.md", "py")), names := {})
    assert names["result"].task.metric == "mAP"
    assert nk.load("detector.tflite").inputs == names["fix"].network.inputs


def test_it_is_wrong_on_my_board(monkeypatch, tmp_path):
    save_digits(Path(), 8)
    shutil.copy(next(Path("photos").rglob("*.png")), "cat.jpg")
    nk.load("digits.tflite").save("float.onnx")
    nk.quantize("float.onnx", nk.Dataset("photos", scaling="-1..1")).save("model.tflite")
    delegate = build_library(tmp_path / "libdelegate.so", (ROOT / "tests/backends/adding_delegate.c").read_text())
    here = partial(nk.remote, command=[sys.executable])
    monkeypatch.setattr(nk, "remote", lambda _, name: here(name=name))

    connecting, afterwards = snippets("board.md", "py")
    inside = "".join(f"    {line}\n" for line in afterwards.splitlines())
    exec((connecting + inside).replace("libarmnnDelegate.so", str(delegate)), names := {})
    assert names["result"].candidates == ["CPU", "delegate"]
    assert Path("bug/reproduce.py").exists()
    assert Path("repaired.tflite").exists()

    Path("board").mkdir()
    with nk.Runtime() as runtime:
        for name, values in runtime.load("model.tflite", "CpuRef").tensors(names["x"]).items():
            np.save(f"board/{name.replace('/', '_')}.npy", values)
    assert [main(shlex.split(command)[1:]) for command in snippets("board.md", "sh")] == [0, 0]
