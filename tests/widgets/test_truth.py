"""Whatever is on show belongs to what the controls, the files and the backends are now."""

import json
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from digit_folders import DIGITS
from PIL import Image
from plugin_files import write_adding_plugin
from toy_backends import Biased

import nnkit as nk
from nnkit.widgets.pages.profile import tell_apart


def colour_model(path):
    builder = nk.Builder()
    builder.build(builder.mean(builder.input("x", (1, 8, 8, 3)), (1, 2))).save(path)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_files_that_are_overwritten_are_read_again(shown):
    colour_model("m.tflite")
    Image.new("RGB", (8, 8), "red").save("photo.png")
    with nk.Workbench("m.tflite", "photo.png", "CpuRef") as bench:
        bench._bench.sources.scaling.value = "0..1"
        assert bench.run("Run")["mean"].tolist() == [[1, 0, 0]]
        Image.new("RGB", (8, 8), "blue").save("photo.png")
        eventually(lambda: "Stale" in shown(bench))  # with no click and no call
        assert bench.run("Run")["mean"].tolist() == [[0, 0, 1]]
        assert bench.stale == []
        nk.examples.network("float32").save("m.tflite")
        assert bench.stale == ["Run"]
        assert list(bench.run("Run")) == ["probabilities"]


def test_editing_the_array_that_was_passed_in_changes_nothing_behind_a_result():
    x = nk.examples.sample().copy()
    with nk.Workbench(None, x, "CpuRef") as bench:
        x[:] = 0
        np.testing.assert_array_equal(bench.inputs["image"], nk.examples.sample())


@pytest.mark.parametrize("role", ["candidate", pytest.param("reference", marks=pytest.mark.slow)])
def test_a_backend_whose_cell_changes_is_stale(role, shown, monkeypatch):
    cell = vars(sys.modules["__main__"])
    for name in ("Mine", "helper", "Biased"):
        monkeypatch.setitem(cell, name, Biased)
    helper, backend = (
        "def helper(layer): return layer.reference",
        "class Mine(Biased):\n def create_workload(s, l): return helper(l)",
    )
    exec(f"{helper}\n{backend}", cell)
    with nk.dynamic_backends(cell["Mine"]), nk.Workbench(backends="Mine" if role == "candidate" else "CpuRef") as bench:
        bench._page("Compare").reference.value = "Mine" if role == "reference" else "CpuRef"
        bench.run("Compare")
        exec(f"{helper}\n{backend}", cell)
        assert bench.stale == []
        exec(f"{helper} or 0", cell)
        assert bench.stale == ["Compare"]
        exec(f"{backend} or 0", cell)
        bench.wait()
        assert ("its former code still runs" in shown(bench)) == (role == "candidate")


def test_what_described_the_last_model_is_cleared_and_can_be_had_back(shown):
    nk.examples.network().save("digits.tflite")
    colour_model("colour.tflite")
    Image.new("RGB", (8, 8), "red").save("photo.png")
    with nk.Workbench("digits.tflite", "photo.png", "CpuRef", labels=DIGITS) as bench:
        sources = bench._bench.sources
        sources.scaling.value, sources.shapes.value = "0..255", "{'image': (1, 28, 28, 1)}"
        bench.run("Run")
        assert "the Scaling 0..255 clips the photo" in shown(bench)
        before = bench._page("Run")._answer.value

        sources.model_field.text.value = "slip.tflite"
        assert sources.scaling.value == "0..255"
        sources.model_field.text.value = "colour.tflite"
        bench.wait()
        assert (sources.scaling.value, sources.shapes.value, sources.source.labels.value) == ("", "", {})
        assert "Cleared for this model: Shapes, Scaling, Class names." in shown(bench)
        sources._use_again()
        bench.wait()
        assert (sources.scaling.value, sources.source.labels.value[1]) == ("0..255", "one")

        Path("other.txt").write_text("\n".join("abcdefghij"))
        sources.labels_field.text.value = "other.txt"
        assert (bench.stale, bench._page("Run")._answer.value) == (["Run"], before)


def test_the_reference_runs_no_layer_of_the_backends_together():
    with nk.dynamic_backends(Biased), nk.Workbench(backends=["EthosnRef", "Biased", "CpuRef"]) as bench:
        page = bench._page("Compare")
        page.together.value, page.reference.value = True, "EthosnRef"
        layers = bench.run("Compare").layers
        assert (set(layers.candidate), set(layers.backend)) == ({"Biased + CpuRef"}, {"Biased", "CpuRef"})


def test_an_error_shows_on_its_own_tab_until_it_is_put_right(shown):
    class Fragile(Biased):
        def create_workload(self, layer):
            return (lambda x: 1 / 0) if self.settings["Loud"] else layer.reference

    config = nk.Config(["Fragile", "CpuRef"], nk.BackendOptions("Fragile", Loud=True))
    with nk.dynamic_backends(Fragile), nk.Workbench(backends=config) as bench:
        with pytest.raises(nk.NnkitError, match="division by zero"):
            bench.run("Run")
        assert [tab for tab in bench._TABS if "division by zero" in shown(bench._page(tab))] == ["Run"]
        bench.config = ["Fragile", "CpuRef"]
        assert ("division by zero" in shown(bench), bench.error) == (False, None)


def test_messages_name_controls_and_no_python(shown):
    net = nk.examples.network()
    np.save("real.npy", net.inputs["image"].dequantize(nk.examples.sample()))
    np.save("batch.npy", np.zeros((2, 28, 28, 1), np.int8))
    np.save("bytes.npy", np.zeros((1, 28, 28, 1), np.uint8))
    with nk.Workbench(backends="CpuRef") as bench:
        sources = bench._bench.sources
        for file, control in (("batch", "under Shapes"), ("bytes", "as Input"), ("real", "tick Quantize real values")):
            sources.input_field.text.value = f"{file}.npy"
            bench.wait()
            assert control in (said := shown(sources))
            assert not any(python in said for python in ("nk.", "net.", "shapes="))
        sources.is_real.value = True
        bench.wait()
        np.testing.assert_array_equal(bench.inputs["image"], nk.examples.sample())
        exec(bench.code("Run"), names := {})
        np.testing.assert_array_equal(names["x"], nk.examples.sample())


@pytest.mark.parametrize("tab", ["Run", "Compare"])
def test_an_option_with_no_effect_is_pointed_out(tab, shown):
    config = nk.Config(["Biased", "CpuRef"], nk.BackendOptions("Biased", Offset=50, Loud=True))
    with nk.dynamic_backends(Biased), nk.Workbench(backends=config) as bench:
        bench.run(tab)
        assert "Loud=True has no effect" in shown(bench)
        assert "Offset=50 has no effect" not in shown(bench)
        bench.config = config.replace(backends=["CpuRef", "Biased"])
        assert "Biased takes no layer, so its options have no effect" in shown(bench)


def test_tunes_file_and_the_option_are_one_and_a_refused_file_replaces_nothing(shown):
    Path("notes.txt").write_text("mine")
    with nk.Workbench(backends="GpuAcc") as bench:
        page, option = bench._page("Tune"), bench.picker._rows["GpuAcc"].options.controls["TuningFile"]
        option.value = "first.json"
        assert page.file.value == "first.json"
        page.file.value = "good.json"
        page.file.value = "notes.txt"
        with pytest.raises(nk.NnkitError, match="Choose another File"):
            bench.run("Tune")
        assert (option.value, Path("notes.txt").read_text()) == ("good.json", "mine")
        assert "other tabs" not in shown(bench)


def test_two_profiles_are_named_by_what_differs(bench):
    bench._page("Profile").runs.value = 1
    bench.run("Profile")
    bench.config = bench.config.replace(options=nk.BackendOptions("EthosnRef", EnableWinograd=True))
    bench.run("Profile")
    legend = bench._page("Profile")._beside._draw().axes[0].get_legend()
    names = [entry.get_text().partition(" (")[0] for entry in legend.get_texts()[:2]]
    assert names == ["EnableWinograd=True", "without EnableWinograd=True"]


def test_a_models_own_class_names_serve_until_another_model_is_chosen(shown):
    colour_model("plain.tflite")
    plain = nk.load("plain.tflite")
    replace(plain, metadata=replace(plain.metadata, class_names=("ruby", "jade", "azure"))).save("named.tflite")
    with nk.Workbench("named.tflite", backends=["CpuRef"]) as bench:
        bench.run("Run")
        assert "jade" in shown(bench)
        bench._bench.sources.model_field.text.value = "plain.tflite"
        bench.run("Run")
        assert "jade" not in shown(bench)


def test_two_profiles_with_files_of_one_name_are_told_apart():
    now, before = ([f"TuningFile=/home/me/{run}/a/long/way/down/to/the/same/tuning.json"] for run in ("new", "old"))
    assert tell_apart(now, before) == ("TuningFile=…/new/…", "TuningFile=…/old/…")


def test_a_kept_plug_in_that_is_edited_runs_its_new_code(tmp_path):
    kept = nk.dynamic_backends(write_adding_plugin(tmp_path, 90)).keep()
    with nk.Workbench(backends=["Adding", "CpuRef"]) as bench:
        bench.run("Run")
        write_adding_plugin(tmp_path, 0)
        assert bench.stale == ["Run"]
        with nk.Runtime() as runtime:
            np.testing.assert_equal(bench.run("Run"), runtime.load(bench.network).run(bench.inputs))
        assert bench.stale == []
    kept.close()


def test_a_result_of_a_plug_ins_former_code_stays_stale(tmp_path, shown):
    with nk.dynamic_backends(write_adding_plugin(tmp_path, 9)), nk.Workbench(backends=["Adding", "CpuRef"]) as bench:
        write_adding_plugin(tmp_path, 0)
        bench.run("Run")
        assert bench.stale == ["Run"]
        assert "Run the cell that loads it again" in shown(bench)


@pytest.mark.parametrize("edit", ["BIAS = 3", "table[1] = 5", "knobs['gain'] = 2", "Mine.shift = 1"])
def test_a_variable_that_a_backend_reads_outdates_its_result_but_its_own_log_does_not(edit, monkeypatch):
    cell = vars(sys.modules["__main__"])
    variables = {"Mine": None, "Biased": Biased, "BIAS": 0, "table": np.zeros(3), "knobs": {}, "log": [], "name": 0}
    for name, value in variables.items():
        monkeypatch.setitem(cell, name, value)
    exec(
        "class Mine(Biased):\n shift = 0\n def create_workload(self, layer):\n"
        "  log.append((layer.name, BIAS, table, knobs.get('gain'), self.shift)[0])\n  return layer.reference",
        cell,
    )
    with nk.dynamic_backends(cell["Mine"]), nk.Workbench(backends=["Mine", "CpuRef"]) as bench:
        bench.run("Run")
        cell["name"] = "is only an attribute there"
        assert (bool(cell["log"]), bench.stale) == (True, [])
        exec(edit, cell)
        assert bench.stale == ["Run"]


def test_another_upload_under_the_same_name_is_another_model():
    with nk.Workbench(backends=["EthosnRef", "CpuRef"]) as bench:
        sources = bench._bench.sources
        for dtype in ("int8", "float32"):
            sources.scaling.value, sources.channels.value = "0..1", "bgr"
            bench.picker.pin("conv_1", "CpuRef")
            sources.model_field._receive("model.tflite", nk.examples.network(dtype).source_file.content)
            bench.wait()
            assert (sources.scaling.value, sources.channels.value, bench.config.pin) == ("", "", {})
        sources._use_again()
        assert bench.config.pin == {"conv_1": "CpuRef"}


def test_a_result_is_stale_once_the_same_job_has_failed():
    link = {"is up": True}

    class Far(Biased):
        def create_workload(self, layer):
            if not link["is up"]:
                raise nk.LinkLost("There is no link to pi")
            return layer.reference

    with nk.dynamic_backends(Far), nk.Workbench(backends=["Far", "CpuRef"]) as bench:
        bench.run("Run")
        link["is up"] = False
        with pytest.raises(nk.NnkitError, match="no link"):
            bench.run("Run")
        assert bench.stale == ["Run"]
        assert "nnkit-stale" in bench._page("Run")._body._dom_classes
        assert "the result below is from before" in bench._static_html()


@pytest.mark.parametrize("described", ["set/data.yaml", "set/coco.json", "set/table.csv"])
def test_a_data_set_follows_the_files_that_its_description_leads_to(described):
    colour_model("m.tflite")
    Path("set/images").mkdir(parents=True)
    Image.new("RGB", (8, 8), "red").save("set/images/a.png")
    Path("set/data.yaml").write_text("val: images\nnames: [cat, dog]")
    Path("set/table.csv").write_text("file,label\nimages/a.png,0\nimages/b.png,1")
    photos = [{"id": name, "file_name": f"{name}.png", "width": 8, "height": 8} for name in "ab"]
    Path("set/coco.json").write_text(json.dumps({"images": photos, "annotations": [], "categories": []}))
    with nk.Workbench("m.tflite", backends="CpuRef", samples=described) as bench:
        bench._bench.sources.scaling.value = "0..1"

        def data():
            bench.wait()
            return bench._bench.sources.source.data

        first = data()
        Path("set/notebook.ipynb").touch()
        assert data() is first
        Image.new("RGB", (8, 8), "blue").save("set/images/a.png")
        assert data() != first  # and so is every job that reads it
        Image.new("RGB", (8, 8), "blue").save("set/images/b.png")
        assert len(data().value) == 2
        if described.endswith("yaml"):
            Path("set/labels").mkdir()
            Path("set/labels/a.txt").write_text("0 a slip")
            assert data().error
            for label in (0, 1):
                Path("set/labels/a.txt").write_text(f"{label} 0.5 0.5 0.2 0.2")
                assert data().value.labels[0].classes.tolist() == [label]


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_module_beside_a_plug_in_is_part_of_its_code(isolated, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    plugin = write_adding_plugin(tmp_path, "acme_tools.STEPS")
    plugin.write_text(f"import acme_tools{plugin.read_text()}")
    Path("acme_tools.py").write_text("from acme_steps import STEPS")
    Path("acme_steps.py").write_text("STEPS = 00")
    kept = nk.dynamic_backends(plugin, isolated=isolated).keep()
    with closing(kept), nk.Workbench(backends=["Adding", "CpuRef"]) as bench:
        right = bench.run("Run")["probabilities"]
        Path("acme_steps.py").write_text("STEPS = 90")
        assert bench.stale == ["Run"]
        assert not np.array_equal(bench.run("Run")["probabilities"], right)
        assert bench.stale == []
    for name in ("acme_tools", "acme_steps"):
        sys.modules.pop(name, None)
