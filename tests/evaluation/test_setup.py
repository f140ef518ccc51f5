"""A wrong set-up is told as such, and a report is a record."""

import hashlib
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnkit as nk
from nnkit.cli import main

NET = nk.examples.network("float32")
IMAGES, LABELS = (array[::20] for array in nk.examples.samples("float32"))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def colours():
    """Red, green and blue photos, and a model that tells them apart only as BGR from -1 to 1."""
    for number in range(12):
        Path(f"photos/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), tuple(np.roll([200, 40, 40], number))).save(f"photos/{number % 3}/{number}.png")
    b, weights = nk.Builder(), np.r_[np.eye(3)[::-1], np.ones((7, 3))]
    return b.build(b.softmax(b.dense(b.mean(b.input("x", (1, 8, 8, 3)), (1, 2)), weights)))


def test_the_scaling_and_the_order_that_work_are_named():
    net = colours()
    with pytest.warns(nk.NnkitWarning, match=r"only 0.0%.* With scaling='-1..1' and channels='bgr' it has 100.0%"):
        result = nk.evaluate(net, nk.Dataset("photos", scaling="0..255"), "CpuRef")
    assert repr(result).index("Check the set-up first") < repr(result).index("CpuRef: no fault")
    assert nk.evaluate(net, nk.Dataset("photos", scaling="-1..1", channels="bgr"), "CpuRef").scores.accuracy[0] == 1


def test_a_reference_near_chance_is_told_so():
    with pytest.warns(nk.NnkitWarning, match="near chance"):
        nk.evaluate(NET, IMAGES, "CpuRef", labels=iter((LABELS + 5) % 10), layers=False)


def test_a_scaling_that_contradicts_the_metadata():
    net = colours()
    net = replace(net, metadata=replace(net.metadata, normalization=(("x", (127.5,), (127.5,)),)))
    wrong = nk.Dataset(sorted(Path().rglob("*.png")), scaling="0..1")
    for use in (
        lambda: nk.image_input("photos/0/0.png", net, "0..1"),
        lambda: nk.compare(net, wrong[0], "CpuRef"),
        lambda: nk.evaluate(net, wrong, "CpuRef", layers=False),
        lambda: nk.quantize(net, wrong),
    ):
        with pytest.warns(nk.NnkitWarning, match="contradicts the model's metadata"):
            use()
    assert nk.image_input("photos/0/0.png", net, (128, 128)).max() < 1


@pytest.mark.parametrize("flags", [[], ["--no-layers"]])
def test_a_report_is_a_record(flags):
    NET.save("m.tflite")
    nk.examples.network().save("q.tflite")
    np.savez("s.npz", x=IMAGES[:4], y=[*LABELS[:3], 9])
    words = ["evaluate", "m.tflite", "--quantized", "q.tflite", "--backends", "LiteRT", "--samples", "s.npz", *flags]
    for least, status in ((0.5, 0), (0.9, 1)):
        assert main(command := [*words, "--min-accuracy", str(least), "-o", "r.json", "-o", "r.html"]) == status
        report, page = json.loads(Path("r.json").read_text()), Path("r.html").read_text()
        assert (report["passed"], report["minimums"], len(report["shortfalls"])) == (
            not status,
            {"accuracy": least},
            status,
        )
        assert report["provenance"]["Command"] == " ".join(["nnkit", *command])
        assert "2.4.1" in report["provenance"]["Candidate 1"]
        assert ("Failed" if status else "Passed") in page
        for file in ("m.tflite", "q.tflite", "s.npz"):
            assert (digest := hashlib.sha256(Path(file).read_bytes()).hexdigest()) in str(report["provenance"])
            assert digest in page


def test_in_python_a_report_records_the_last_check_and_the_samples():
    reports = []
    for samples in (IMAGES[:2], IMAGES[1:3]):
        result = nk.evaluate(NET, samples, "CpuRef", layers=False)
        result.assert_close(min_agreement=0.75)
        result.save("r.json")
        reports.append(json.loads(Path("r.json").read_text()))
    assert reports[0]["minimums"] == {"agreement": 0.75}
    assert reports[0]["provenance"]["Samples"] != reports[1]["provenance"]["Samples"]
    for result in (nk.compare(NET, IMAGES[0], "CpuRef"), nk.repair(NET, IMAGES[:2], "CpuRef", target=0.9)):
        result.save("r.json")
        assert json.loads(Path("r.json").read_text())["passed"] is True


def test_a_repair_holds_only_so_many_samples_and_outputs(monkeypatch):
    b = nk.Builder()
    net = b.build(b.apply(nk.ops.Activation(function="relu"), b.input("x", (1, 128, 256))))
    monkeypatch.setattr("nnkit.repairs.repair.MOST_BYTES", 2**20)
    monkeypatch.setattr("nnkit.repairs.scoring.MOST_KEPT_BYTES", 2**19)
    for name in range(200):
        Path(f"{name}.raw").write_text("1")
    lazy = nk.Dataset(".", preprocess=lambda _: np.ones((1, 128, 256), np.float32))
    for samples in (lazy, (np.ones((1, 128, 256), np.float32) for _ in range(200))):
        tracemalloc.start()
        fix = nk.repair(net, samples, "CpuRef")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (fix.after, peak < 2**23) == (1, True)  # of 26 MB
