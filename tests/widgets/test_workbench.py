import io
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shared_files import model_path, shared
from toy_backends import Biased, Endless, Locked

import nnkit as nk
from nnkit.errors import warn


def executed(code, **names):
    exec(code, names)
    return names


def upload(field, name, content):
    for start in range(0, len(content), 16):
        field.upload.receive({"name": name, "size": len(content), "start": start}, content[start : start + 16])


def click_layer(bench, name):
    page = bench._bench.pages["Network"]
    page.graph.selected = bench.network.layers.index(bench.network.layer(name))
    return page


def test_run_ranks_classes_and_its_code_gives_the_same_outputs(shown):
    names = "zero one two three four five six seven eight nine"
    config = nk.Config(
        ["EthosnRef", "CpuRef"], nk.BackendOptions("EthosnRef", EnableWinograd=True), {"conv_3": "CpuRef"}
    )
    with nk.Workbench(backends=config, labels=names.split()) as bench:
        outputs = bench.run("Run")
        assert outputs is bench.outputs
        assert f">{names.split()[nk.examples.samples()[1][0]]}<" in shown(bench)
    again = executed(bench.code("Run"))
    assert again["config"] == config
    np.testing.assert_array_equal(again["outputs"]["probabilities"], outputs["probabilities"])


def test_compare_opens_at_the_guilty_layer_and_a_pin_cures_it(shown):
    config = nk.Config(["Biased", "CpuRef"], nk.BackendOptions("Biased", Offset=9))
    with nk.dynamic_backends(Biased), nk.Workbench(backends=config) as bench:
        layers = bench.run("Compare").layers
        assert list(layers[layers.verdict == "fault"].layer) == [bench._page("Compare").layer.value] == ["conv_2"]
        assert executed(bench.code())["comparison"].layers.equals(layers)

        page = click_layer(bench, "conv_2")
        page.colour.value = "Error"
        assert page.graph.svg.count("9 steps") == 1
        assert "Biased: 9 steps of its own" in shown(page)
        page.pin.value = "CpuRef"
        assert bench.config.pin == {"conv_2": "CpuRef"}
        assert bench.stale == ["Compare"]
        assert "fault" not in set(bench.run("Compare").layers.verdict)
        page.pin.index = 0
        assert (bench.config.pin, page.pin.label) == ({}, "no backend")


def test_a_click_shows_tensors_and_the_reason_for_a_fallback(bench, shown):
    text = shown(click_layer(bench, "residual"))
    assert str(bench.network.layer("residual").outputs[0].quantization) in text
    assert bench.placement.set_index("layer").reason["residual"] in text
    assert bench.placement.equals(executed(bench.code("Network"))["placement"])


def test_a_result_is_stale_only_while_the_controls_differ(bench, shown):
    bench.run("Run")
    winograd = bench.picker._rows["EthosnRef"].options.controls["EnableWinograd"]
    winograd.value = True
    assert bench.stale == ["Run"]
    assert "Stale" in shown(bench)
    assert "Winograd" not in bench.code("Run")
    winograd.value = False
    assert bench.stale == []


def test_a_plugin_that_comes_back_may_be_other_code(bench):
    config = nk.Config(["Biased", "CpuRef"])
    with nk.dynamic_backends(Biased):
        bench.config = config
        bench.run("Run")
    with nk.dynamic_backends(Biased):
        bench.config = config
        assert bench.stale == ["Run"]


def test_profile_keeps_the_previous_run_and_colours_the_graph(bench):
    bench._page("Profile").runs.value = 2
    first, second = bench.run("Profile"), bench.run("Profile")
    assert (bench.previous_profile, bench.profile) == (first, second)
    assert list(executed(bench.code())["profile"].layers.backend) == list(second.layers.backend)
    page = bench._page("Network")
    page.colour.value = "Time"
    assert page.graph.svg.count("s</text></g>") == len(bench.network.layers)


def test_cancel_stops_the_running_job_and_those_that_wait(shown):
    backend = Endless()
    with nk.dynamic_backends(Slow=lambda: backend), nk.Workbench(backends=["Slow", "CpuRef"]) as bench:
        bench.run("Run", wait=False)
        bench.run("Profile", wait=False)
        assert backend.started.wait(60)
        assert "Thinking" in shown(bench)
        bench.cancel()
        bench.wait()
        assert "Run was cancelled" in shown(bench)
        assert (bench.outputs, bench.profile, bench.busy) == (None, None, False)
        bench.config = nk.Config("CpuRef")
        assert bench.run("Run")


def test_errors_and_warnings_show_in_the_panel(shown):
    class Violations(Biased):
        def create_workload(self, layer):
            warn("the fan is loud")
            return lambda x: 1 / 0

    with nk.dynamic_backends(Violations), nk.Workbench(backends=["Violations", "CpuRef"]) as bench:
        bench._page("Run").button.click()
        bench.wait()
        assert "division by zero" in str(bench.error)
        assert "division by zero" in shown(bench)
        assert shown(bench._page("Run")).count("the fan is loud") == 1
        bench.config = nk.Config("Violations")
        assert "Add one to fall back to" in shown(bench._page("Network"))
        bench.picker._rows["Violations"].chosen.value = False
        with pytest.raises(nk.NnkitError, match="No backend is chosen"):
            bench.run("Run")


def test_a_detector_names_what_it_found(shown):
    photo, labels = shared("inputs/photos/bird.bmp"), shared("inputs/labels/coco_labels.txt")
    with nk.widgets.RunPanel(model_path("ssd_mobilenet_v1_uint8"), photo, "CpuRef", labels=labels) as panel:
        panel.run()
        assert ">bird<" in shown(panel)


def test_a_bad_path_can_be_put_right(shown):
    with nk.Workbench("missing.tflite", backends="CpuRef") as bench:
        assert bench.network is None
        assert "Cannot read missing.tflite" in shown(bench)
        nk.examples.network("float32").save("it's.tflite")
        bench._bench.sources.model_field.text.value = ' "it\'s.tflite" '
        bench.wait()
        assert bench.error is None
        assert "random data" in (bench.run("Run") and shown(bench))
        np.testing.assert_equal(executed(bench.code())["outputs"], bench.outputs)


def test_a_model_is_read_off_the_main_thread_and_a_click_meanwhile_waits_for_it(bench, shown, monkeypatch):
    may_finish = threading.Event()

    def slowly(*_, **__):
        assert threading.current_thread() is not threading.main_thread()
        may_finish.wait()
        return nk.examples.network("float32")

    monkeypatch.setattr("nnkit.widgets.readings.load", slowly)
    bench._bench.sources.model_field.text.value = "large.onnx"
    bench._page("Run").button.click()
    meanwhile = bench.busy, "Reading the file" in shown(bench._page("Run"))
    may_finish.set()
    bench.wait()
    assert meanwhile == (True, True)
    assert bench.outputs["probabilities"].dtype == np.float32
    assert "failed" not in shown(bench)


def test_a_candidate_that_cannot_load_at_all_still_gets_its_summary(shown):
    with nk.dynamic_backends(Locked), nk.Workbench(backends=["Locked", "CpuRef"]) as bench:
        assert not bench.run("Compare").agrees
        assert "the board is locked" in shown(bench._page("Compare"))


def test_shapes_change_the_batch_and_reach_the_code(shown):
    nk.examples.network().save("digits.tflite")
    with nk.Workbench("digits.tflite", backends="CpuRef") as bench:
        bench._bench.sources.shapes.value = "image: 2"
        bench.wait()
        assert "Write the shapes like" in shown(bench)
        bench._bench.sources.shapes.value = "shapes={'image': (2, 28, 28, 1)}"
        bench.wait()
        assert bench.network.inputs["image"].shape == (2, 28, 28, 1)
        assert executed(bench.code())["net"].inputs == bench.network.inputs


def test_uploads_replace_the_model_the_input_and_the_labels(bench, shown):
    sources, photo = bench._bench.sources, io.BytesIO()
    bench.picker.pin("conv_1", "CpuRef")
    bench.run("Run")
    builder = nk.Builder()
    builder.build(builder.mean(builder.input("x", (1, 8, 8, 3)), (1, 2))).save("colour.tflite")
    Image.new("RGB", (20, 10), "lime").save(photo, "PNG")
    Path("lime.png").write_bytes(photo.getvalue())
    upload(sources.model_field, "colour.tflite", Path("colour.tflite").read_bytes())
    upload(sources.input_field, "lime.png", photo.getvalue())
    bench.wait()
    assert (bench.config.pin, bench.stale) == ({}, ["Run"])
    assert "Choose it under Scaling" in shown(bench)

    sources.scaling.value = "0..1"
    assert bench.run("Run")["mean"].tolist() == executed(bench.code())["outputs"]["mean"].tolist() == [[0, 1, 0]]
    upload(sources.labels_field, "names.txt", b"\xef\xbb\xbfcherry\r\ngrass\r\nsky\r\n")
    bench.wait()
    assert ">grass<" in shown(bench)


@pytest.mark.parametrize("save", [np.save, np.savez, lambda file, x: np.savez(file, image=x)])
def test_an_input_file_is_read_again_by_the_code(save):
    x = nk.examples.sample(index=7)
    save("x", x)
    with nk.widgets.RunPanel(None, next(Path().glob("x.np*")), "CpuRef") as panel:
        np.testing.assert_array_equal(panel.inputs["image"], x)
        np.testing.assert_equal(executed(panel.code())["outputs"], panel.run())


def test_the_code_calls_objects_by_the_users_names(monkeypatch):
    network, x = nk.examples.network(), nk.examples.sample(index=3)
    monkeypatch.setattr("__main__.my_net", network, raising=False)
    with nk.widgets.RunPanel(network, x, "CpuRef") as panel:
        np.testing.assert_equal(executed(panel.code(), my_net=network, x=x)["outputs"], panel.run())


def test_an_input_that_does_not_fit_is_never_replaced_by_another():
    with (
        nk.Workbench(nk.examples.network(), np.zeros(3), "CpuRef") as bench,
        pytest.raises(nk.NnkitError, match="must be int8"),
    ):
        bench.run("Run")


def test_panels_follow_a_picker_that_they_share():
    with nk.widgets.BackendPicker("CpuRef") as picker:
        with nk.widgets.NetworkPanel(backends=picker) as panel:
            picker.config = nk.Config(["EthosnRef", "CpuRef"])
            assert set(panel.placement.backend) == {"EthosnRef", "CpuRef"}
        assert not picker.closed


def test_the_static_form_holds_the_results(bench):
    bench.run("Run")
    bundle = bench._repr_mimebundle_()
    assert bundle["text/plain"] == "<Workbench 'digits_int8'>"
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert all(word in bundle["text/html"] for word in ("EthosnRef", "conv_1", "Output"))
    bench.close()
    assert bench._repr_mimebundle_() == {key: bundle[key] for key in ("text/plain", "text/html")}


@pytest.mark.slow
def test_tuning_hands_its_file_to_the_other_tabs():
    with nk.Workbench(backends=["EthosnRef", "GpuAcc"]) as bench:
        bench.run("Run")
        assert not bench.run("Tune").trials.empty
        assert bench.config.options == (nk.BackendOptions("GpuAcc", TuningFile="tuning.json"),)
        assert bench.stale == ["Run"]
        assert executed(bench.code())["tuning"].trials.empty
        bench._page("Tune").file.value = ""
        assert (bench.config.options, bench.stale) == ((), [])
        with bench._bench.runtime() as runtime:  # which Profile would use
            assert runtime.load(bench.network, bench.config).tuning.kernels.empty


@pytest.mark.parametrize("kind", [list, nk.Dataset])
def test_the_code_leaves_the_variables_that_it_reads(kind, monkeypatch):
    held = {"form": nk.examples.network("float32"), "data": kind(nk.examples.samples("float32")[0][:4])}
    with nk.Workbench(held["form"], None, "CpuRef", samples=held["data"], form="int8") as bench:
        for name, value in held.items():
            monkeypatch.setattr(f"__main__.{name}", value, raising=False)
        bench._page("Evaluate").by_layer.value = False
        after = executed(bench.code("Evaluate"), **held)
        assert all(after[name] is value for name, value in held.items())
        assert after["evaluation"].count == 2


def test_the_code_takes_no_variable_that_holds_something_else(monkeypatch):
    samples, labels = nk.examples.samples()
    monkeypatch.setattr("__main__.samples", samples, raising=False)
    monkeypatch.setattr("__main__.labels", labels, raising=False)
    with nk.Workbench(backends="EthosnRef", samples=(samples[:2], labels[:2])) as bench:
        bench._page("Evaluate").by_layer.value = False
        code = bench.code("Evaluate")
        assert "# Set given_labels to the labels that" in code
        with pytest.raises(NameError, match="given_samples"):
            executed(code, samples=samples, labels=labels)
        assert executed(code, given_samples=samples[:2], given_labels=labels[:2])["evaluation"].count == 2
