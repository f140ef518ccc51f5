"""From a float model and a folder of labelled photos to a repaired int8 file."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from detectors import small_detector
from digit_folders import DIGITS, save_digits
from PIL import Image
from shared_files import model_path, shared

import nnkit as nk


def executed(code, **names):
    exec(code, names)
    return names


@pytest.fixture
def on_photos():
    save_digits(Path(), 16)
    with nk.Workbench("digits.tflite", backends="CpuRef", labels="names.txt", samples="photos", form="int8") as bench:
        yield bench


@pytest.mark.slow
def test_photos_are_quantized_evaluated_repaired_and_saved(on_photos, shown):
    bench = on_photos
    with pytest.raises(nk.NnkitError, match="needs the scaling"):
        bench.run("Evaluate")
    assert "Choose it under Scaling" in shown(bench._page("Evaluate"))
    bench._bench.sources.scaling.value = "0..1"
    evaluation = bench.run("Evaluate")
    assert (evaluation.count, evaluation.candidates) == (8, ["int8 on CpuRef"])  # half went to quantizing
    assert evaluation.scores.accuracy[0] > 0.8
    assert executed(bench.code())["evaluation"].samples.equals(evaluation.samples)

    bench._page("Evaluate")._to_graph()
    assert bench._page("Network").graph.svg.count("%</text>") > 5

    fix, page = bench.run("Repair"), bench._page("Repair")
    assert executed(bench.code())["fix"].after == fix.after
    Path("digits_int8_repaired.tflite").write_text("mine")
    page.model.save.click()
    assert Path("digits_int8_repaired.tflite").read_text() == "mine"
    page.model.replace.click()
    assert nk.load("digits_int8_repaired.tflite").inputs["image"].dtype == np.int8
    assert all(words in bench._static_html() for words in ("photos", "Accuracy", "the most impact", "Saved"))

    for page.model.file.value in ("digits.tflite", "x.h5"):
        page.model.save.click()
        page.model.replace.click()
    assert not Path("x.h5").exists()
    assert nk.load("digits.tflite").inputs["image"].dtype == np.float32

    next(Path("photos").rglob("*.png")).unlink()
    assert bench.stale == ["Evaluate", "Repair"]


def test_a_sample_that_flips_opens_in_compare(shown):
    net, (samples, labels) = nk.examples.network("float32"), nk.examples.samples("float32")
    data = samples[:12], labels[:12]

    def confuse(layer, outputs):
        is_confused = layer.op == "Softmax" and outputs[0].argmax() == labels[7]
        return (np.roll(outputs[0], 1),) if is_confused else outputs

    config = nk.Config("CpuRef", after_layer=confuse)
    with nk.Workbench(net, backends=config, labels=DIGITS, samples=data, form="int8") as bench:
        page = bench._page("Evaluate")
        page.by_layer.value = False
        bench.run("Evaluate")
        right, wrong = DIGITS[labels[7]], DIGITS[(labels[7] + 1) % 10]
        assert f"{right} → {wrong} (it is {right})" in shown(page)
        page.flip.value = 7
        page.examine.click()
        bench.wait()
        np.testing.assert_array_equal(bench.inputs["image"], samples[7])
        assert f"The answer is {wrong}, not {right}." in shown(bench._page(None))
        assert bench.stale == []


@pytest.mark.slow
def test_another_file_is_compared_and_its_code_does_the_same():
    nk.examples.network().save("small.tflite")
    with nk.Workbench(net := nk.examples.network("float32"), backends="CpuRef", form="small.tflite") as bench:
        comparison = bench.run("Compare")
        assert comparison.candidates == ["small on CpuRef"]
        assert executed(bench.code(), net=net)["comparison"].layers.equals(comparison.layers)


@pytest.mark.parametrize(
    ("control", "value", "words"),
    [("target", "95", "like 0.95 or 95%"), ("target", "high", "like 0.95 or 95%"), ("metric", "accuracy", "no labels")],
)
def test_a_goal_that_makes_no_sense_names_its_control(control, value, words):
    with nk.Workbench(backends=["EthosnRef", "CpuRef"], samples=nk.examples.samples()[0][:4]) as bench:
        getattr(bench._page("Repair"), control).value = value
        with pytest.raises(nk.NnkitError, match=words):
            bench.run("Repair")


@pytest.mark.slow
def test_remote_and_isolated_backends_are_listed_and_run(bench):
    plugin = Path(__file__).parents[2] / "examples/plugins/Example_Reference_backend.py"
    with nk.remote(command=[sys.executable], name="pi"), nk.dynamic_backends(plugin, isolated=True) as isolated:
        assert {"CpuRef@pi", *isolated.ids} < set(bench.picker.available)
        bench.config = ["CpuRef@pi", *isolated.ids]
        assert bench.run("Compare").agrees
    assert "CpuRef@pi" not in bench.picker.available


@pytest.mark.slow
def test_a_detector_is_evaluated_on_a_data_set_and_its_code_does_the_same(shown):
    data = nk.Dataset(shared("data/coco/data.yaml"))[102:105]
    with nk.Workbench(model_path("ssd_mobilenet_v1_uint8"), backends=["LiteRT", "CpuRef"], samples=data) as bench:
        bench._page("Evaluate").by_layer.value = False
        evaluation = bench.run("Evaluate")
        assert all(words in shown(bench._page("Evaluate")) for words in ("mAP", "the worst samples", "cake"))
        assert executed(bench.code(), data=data)["evaluation"].scores.equals(evaluation.scores)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "suffix"), [("LiteRT", ".tflite"), ("CpuRef", ".onnx")])
def test_the_suggested_file_is_one_that_the_backend_takes(backend, suffix, shown):
    nk.examples.network("float32").save("digits.onnx")
    with nk.Workbench(
        "digits.onnx", None, backend, samples=nk.examples.samples("float32")[0][:8], form="int8"
    ) as bench:
        bench.run("Repair")
        assert bench._page("Repair").model.file.value == f"digits_int8_repaired{suffix}"
        assert ("than float on LiteRT" in shown(bench)) == (backend == "LiteRT")


def test_a_large_model_is_not_followed_by_layer_until_its_impact_is_asked_for():
    builder = nk.Builder()
    with nk.Workbench(builder.build(builder.softmax(builder.input("x", (1000, 1000)))), backends="CpuRef") as bench:
        assert not bench._page("Evaluate").by_layer.value
        bench._page("Network").colour.value = "Impact"
        bench._page("Network")._measure.click()
        assert bench._page("Evaluate").by_layer.value


@pytest.mark.slow
def test_a_repaired_detector_is_drawn_on_photos_that_it_was_not_fitted_to(shown):
    data = nk.Dataset(shared("data/coco"), scaling="0..255")[:16]
    blind = nk.Config(
        "CpuRef", after_layer=lambda layer, made: (0 * made[0],) if layer.op == "Multiplication" else made
    )
    with nk.Workbench(small_detector(), backends=blind, samples=data, form="int8") as bench:
        held_out = set(bench.run("Repair")._held_out)
        pictured = set(re.findall(r"\d+\.jpg", shown(bench._page("Repair"))))
        assert pictured
        assert pictured <= held_out < set(data.names[1::2])


def test_every_tabs_code_is_short_and_public(on_photos):
    on_photos._bench.sources.scaling.value, on_photos.config = "0..1", ["GpuAcc", "CpuRef"]
    on_photos.wait()
    for code in map(on_photos.code, on_photos._TABS):
        assert set(re.findall(r"\bnk\.(\w+)", code)) <= set(nk.__all__)
        assert (re.findall(r"import .*|\._", code), len(code.splitlines()) < 14) == (["import nnkit as nk"], True)


@pytest.mark.slow
def test_profile_and_tune_take_the_form_on_a_board():
    builder = nk.Builder()
    net = builder.build(builder.conv2d(builder.input("x", (1, 8, 8, 4)), np.ones((4, 1, 1, 4))))
    names = {"net": net, "samples": [nk.random_inputs(net, seed) for seed in range(4)]}
    with (
        nk.remote(command=[sys.executable], name="pi"),
        nk.Workbench(net, backends="GpuAcc@pi", samples=names["samples"], form="int8") as bench,
    ):
        bench._page("Profile").runs.value = 2
        for profile in (bench.run("Profile"), executed(bench.code(), **names)["profile"]):
            assert (profile.network.inputs["x"].dtype, profile.kernels.empty) == (np.int8, False)
        assert len(bench.run("Tune").kernels) == len(executed(bench.code(), **names)["tuning"].kernels) == 1
        assert bench.config.options == (nk.BackendOptions("GpuAcc@pi", TuningFile="tuning.json"),)


def test_a_photo_is_letterboxed_in_bgr_and_its_code_does_the_same():
    builder = nk.Builder()
    builder.build(builder.mean(builder.input("x", (1, 8, 8, 3)), (1, 2))).save("colour.tflite")
    Image.new("RGB", (16, 8), (214, 114, 14)).save("wide.png")
    with nk.Workbench("colour.tflite", "wide.png", "CpuRef") as bench:
        sources = bench._bench.sources
        sources.scaling.value, sources.resize.value, sources.channels.value = "0..255", "letterbox", "bgr"
        assert (
            bench.run("Run")["mean"].tolist() == executed(bench.code())["outputs"]["mean"].tolist() == [[64, 114, 164]]
        )
        assert sources.source.sample.is_bgr
