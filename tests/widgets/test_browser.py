"""The workbench in real JupyterLab, judged by what the page shows."""

import re
from pathlib import Path

import numpy as np
import pytest
from digit_folders import save_digits
from jupyter_lab import CHROMIUM, expect, jupyter_lab, run_cell
from nbconvert import HTMLExporter

import nnkit as nk
from nnkit.display.colours import backend_colour

pytestmark = pytest.mark.slow

SUPPORT = Path(__file__).resolve().parents[1] / "support"
OPEN = "import nnkit as nk\nbench = nk.Workbench()\nbench"
PLUG_IN = f"import sys; sys.path.append({str(SUPPORT)!r})\nfrom toy_backends import *\n"
PLUG_IN += "nk.registry.register('Endless', Endless); nk.registry.register('Absent', Absent)"
UNPLUG = "nk.registry.deregister('Endless')"
COUNT = "import ipywidgets; print(len(ipywidgets.widgets.widget._instances), 'widgets')"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    assert CHROMIUM, "Install Chromium, or set NNKIT_CHROMIUM to its path"
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.close_pages()


class Bench:
    """The parts of a workbench on a page."""

    def __init__(self, output):
        self.root = output.locator(".nnkit").first
        self.page = self.root.locator(".nnkit-page:visible")
        expect(self.root.locator("g[data-layer]").first).to_be_visible()

    def tab(self, title):
        self.root.locator(".lm-TabBar-tab", has_text=title).click()

    def button(self, name):
        return self.page.get_by_role("button", name=re.compile(rf"\b{name}$"))

    def backend(self, backend_id):
        return self.root.locator(".nnkit-backend", has=self.root.page.get_by_text(backend_id, exact=True))

    def layer(self, name):
        return self.root.locator(f'g[data-name="{name}"]')

    def expect_on(self, layer, backend_id):
        expect(self.layer(layer).locator("rect")).to_have_attribute("fill", backend_colour(backend_id))


def test_choose_compare_click_tune_and_cancel(lab):
    page = lab.open([OPEN], height=1400)
    bench = Bench(run_cell(page, 0))
    bench.expect_on("conv_2", "GpuAcc")

    bench.backend("EthosnRef").get_by_role("checkbox").check()
    bench.root.get_by_title("Move EthosnRef up").click()
    bench.expect_on("conv_2", "EthosnRef")
    bench.root.get_by_title("EthosnRef's options").click()
    winograd = bench.root.locator(".nnkit-option:visible", has_text="EnableWinograd").get_by_role("checkbox")
    winograd.check()
    expect(bench.backend("EthosnRef")).to_contain_text("Options (1)")

    bench.tab("Compare")
    bench.button("Compare").click()
    expect(bench.page.locator("img:visible")).to_have_count(4)
    expect(bench.page).to_contain_text(re.compile("winograd", re.IGNORECASE))
    bench.button("Copy as code").click()
    expect(bench.page.locator(".nnkit-code")).to_contain_text("nk.compare(")
    assert "EnableWinograd=True" in page.evaluate("navigator.clipboard.readText()")
    winograd.uncheck()
    expect(bench.page).to_contain_text("Stale")

    bench.tab("Network")
    bench.layer("residual").click()
    inspector = bench.page.locator(".nnkit-inspector")
    for fact in ("Addition", "zero point -128", "EthosnRef: only", "GpuAcc: 0 steps of its own", "Kernel source"):
        expect(inspector).to_contain_text(fact)
    inspector.get_by_role("combobox").select_option("CpuRef")
    bench.expect_on("residual", "CpuRef")

    bench.tab("Tune")
    bench.button("Tune").click()
    expect(bench.page).to_contain_text(re.compile(r"\d+ trials"))
    assert (lab.folder / "tuning.json").exists()

    bench.backend("EthosnRef").get_by_role("checkbox").uncheck()
    bench.page.get_by_label("Level").select_option("Exhaustive")
    bench.button("Tune").click()
    expect(bench.page.locator(".nnkit-status")).to_contain_text(re.compile(r"Tuning.*\d+ of \d+"))
    bench.button("Cancel").click()
    expect(bench.page).to_contain_text("Tune was cancelled")
    expect(bench.button("Tune")).to_be_enabled()


def test_plugins_come_and_go_and_a_second_run_of_the_cell_leaks_nothing(lab):
    page = lab.open([OPEN, PLUG_IN, UNPLUG, COUNT], height=1400)
    bench = Bench(run_cell(page, 0))
    run_cell(page, 1)
    expect(bench.backend("Endless")).to_be_visible()
    expect(bench.backend("Absent").get_by_role("checkbox")).to_be_disabled()
    expect(bench.backend("Absent")).to_contain_text("no <b>board</b> is plugged in")
    run_cell(page, 2)
    expect(bench.backend("Endless")).to_have_count(0)

    expect(count := run_cell(page, 3)).to_contain_text("widgets")
    before = count.inner_text()
    Bench(run_cell(page, 0))
    expect(run_cell(page, 3)).to_have_text(before)


def test_a_large_upload_of_500_layers_can_be_searched_and_zoomed(lab, tmp_path):
    builder = nk.Builder()
    x = builder.input("x", (1, 4))
    for index in range(500):
        x = builder.softmax(x, name=f"<i>${index}$</i>")
    builder.build(builder.dense(x, np.random.default_rng(0).random((800_000, 4)))).save(tmp_path / "deep.tflite")
    assert (tmp_path / "deep.tflite").stat().st_size > 10 * 2**20
    page = lab.open([OPEN], theme="Dark")
    bench = Bench(run_cell(page, 0))
    with page.expect_file_chooser() as chooser:
        bench.root.get_by_title("Upload the model").click()
    chooser.value.set_files(tmp_path / "deep.tflite")
    expect(bench.root.locator("g[data-layer]")).to_have_count(501)

    bench.backend("GpuAcc").get_by_role("checkbox").uncheck()
    bench.expect_on("<i>$480$</i>", "CpuRef")
    bench.page.get_by_label("Find a layer").fill("$480$")
    expect(bench.page.locator(".nnkit-inspector")).to_contain_text("<i>$480$</i>")
    expect(found := bench.layer("<i>$480$</i>")).to_be_in_viewport()
    width = found.bounding_box()["width"]
    bench.page.get_by_title("Zoom out").click()
    assert found.bounding_box()["width"] == pytest.approx(0.8 * width, rel=0.02)


def test_on_a_dark_laptop_results_fit_and_outlive_the_kernel(lab):
    slow = "import time\nfrom nnkit.progress import reporting\nwith reporting(None) as progress:\n"
    slow += "    for _ in progress.track('Counting', range(40)): time.sleep(0.1)"
    page = lab.open([OPEN, slow], width=900, height=2400, theme="Dark", mode="lab")
    bench = Bench(run_cell(page, 0))
    expect(run_cell(page, 1)).to_have_text("")

    bench.backend("GpuAcc").get_by_role("checkbox").uncheck()
    bench.backend("EthosnRef").get_by_role("checkbox").check()
    arrow = bench.root.get_by_title("Move EthosnRef up")
    arrow.press("Enter")
    expect(bench.root.locator(".nnkit-backend").first).to_contain_text("EthosnRef")
    expect(arrow).to_be_focused()

    np.save(lab.folder / "seven.npy", nk.examples.sample(index=7))
    bench.tab("Run")
    bench.root.get_by_label("Input", exact=True).fill("seven.npy")
    bench.button("Run").click()  # with no Enter before it
    expect(bench.page).to_contain_text("Output probabilities")
    expect(bench.page).not_to_contain_text(re.compile("Stale|failed"))
    bench.tab("Compare")
    bench.button("Compare").click()
    expect(plots := bench.page.locator(".nnkit-plot")).to_have_count(3)
    panel = bench.page.bounding_box()
    for plot in plots.all():
        assert plot.bounding_box()["width"] == pytest.approx(int(plot.get_attribute("width")), abs=1)
        expect(plot).to_have_css("filter", re.compile("invert"))
    verdict = bench.page.get_by_role("columnheader", name="verdict").bounding_box()
    assert verdict["x"] + verdict["width"] < panel["x"] + panel["width"]
    expect(saved := page.locator(".nnkit-saved")).to_contain_text("Every layer on EthosnRef")
    expect(saved).to_be_hidden()

    export, _ = HTMLExporter().from_notebook_node(lab.save(page))
    assert all(words in export for words in ("seven.npy", "Every layer on EthosnRef", 'alt="Error along the network"'))
    assert "Counting:" not in export
    lab.reopen_with_a_new_kernel(page)
    expect(saved.get_by_alt_text("Error along the network")).to_be_visible()
    expect(dead := page.get_by_text("Error displaying widget")).to_have_count(1)
    expect(dead).to_be_hidden()


def test_a_backend_in_a_cell_prints_hangs_is_stopped_and_is_mended(lab):
    backend = """
import time, nnkit as nk
class Mine(nk.Backend):
    def is_layer_supported(self, layer): return nk.Support(True)
    def create_workload(self, layer):
        print("compiling", layer.name)
        while self.hangs: time.sleep(0.01)
        return layer.reference
    hangs = True
nk.registry.register("Mine", Mine)
"""
    mend = "nk.registry.deregister('Mine'); Mine.hangs = False"
    cells = [backend, "nk.Workbench(backends='Mine')", mend, "nk.registry.register('Mine', Mine)"]
    page = lab.open(cells, width=900, height=2000, mode="lab")
    run_cell(page, 0)
    bench = Bench(run_cell(page, 1))
    bench.tab("Run")
    bench.button("Run").click()
    expect(bench.page).to_contain_text("compiling conv_1")
    assert bench.page.locator(".nnkit-stage").bounding_box()["width"] > 150
    bench.button("Cancel").click(trial=True)
    page.locator('[data-command="notebook:interrupt-kernel"]').click()
    expect(bench.page).to_contain_text(re.compile(r"Run was cancelled.*A cell, line 6.*while self.hangs", re.DOTALL))
    run_cell(page, 2)
    expect(bench.root).to_contain_text("Mine is gone")
    run_cell(page, 3)
    bench.button("Run").click()
    expect(bench.page).to_contain_text("Output probabilities")

    lab.save(page)
    lab.reload(page)
    bench.backend("CpuRef").get_by_role("checkbox").check()
    expect(bench.root).to_contain_text("saving does not keep new results")


def test_from_a_float_model_and_photos_to_a_repaired_file_with_no_code_and_on_to_the_next_day(lab):
    save_digits(lab.folder, 16)
    page = lab.open(["import nnkit as nk\nnk.Workbench('digits.tflite', backends='CpuRef')"], height=2000)
    bench = Bench(run_cell(page, 0))
    bench.root.get_by_label("Class names", exact=True).fill("names.txt")
    bench.tab("Evaluate")
    bench.page.get_by_label("Samples").fill("photos")
    bench.page.get_by_label("Form", exact=True).focus()
    bench.page.get_by_label("Form", exact=True).select_option("the model, quantized to int8")
    expect(bench.page).to_contain_text("Choose it under Scaling")
    bench.root.get_by_label("Scaling").select_option("0..1")
    bench.button("Evaluate").click()
    bench.button("Show on the graph").click()
    expect(bench.layer("conv_1")).to_contain_text("%")
    bench.tab("Repair")
    bench.button("Repair").click()
    bench.page.get_by_title("Save the repaired model").filter(visible=True).dblclick()
    expect(page.locator(".nnkit-saved")).to_contain_text("Saved")
    assert nk.load(lab.folder / "digits_int8_repaired.tflite").inputs["image"].dtype == np.int8
    saved = lab.save(page).cells[0].outputs[1].data["text/html"]
    assert all(words in saved for words in ("Accuracy", "Quality against cost", "digits_int8_repaired.tflite"))

    export = lab.exported(page)
    expect(export.locator("body")).to_contain_text("Accuracy", use_inner_text=True)
    assert not re.search(r"</?[a-z]+[ >]", export.locator("body").inner_text())
    expect(export.locator(".jp-OutputArea img:visible")).to_have_count(1)
    expect(page.locator('img[width="901"]')).to_be_hidden()

    lab.reopen_with_a_new_kernel(page)
    bench = Bench(run_cell(page, 0))
    expect(bench.root.get_by_label("Scaling")).to_have_value("0..1")
    bench.tab("Evaluate")
    expect(bench.page.get_by_label("Samples")).to_have_value("photos")
    expect(bench.page).to_contain_text(re.compile("from before this cell was run again.*Accuracy", re.DOTALL))
    assert "Quality against cost" in lab.save(page).cells[0].outputs[1].data["text/html"]

    lab.restart_kernel(page)
    expect(bench.root).to_be_hidden()
    expect(page.locator(".nnkit-saved").get_by_alt_text("Quality against cost")).to_be_visible()


def test_the_printed_address_opens_the_first_notebook(lab):
    assert "/lab/tree/01_quickstart.ipynb?token=" in (lab.folder / ".log").read_text()
