"""Neither a second try, nor a second click, nor a second run of the cell loses anything."""

import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import nbformat.sign
import pytest
from toy_backends import Biased

import nnkit as nk
from nnkit.widgets import memory


@pytest.mark.parametrize("tab", ["Evaluate", pytest.param("Repair", marks=pytest.mark.slow)])
def test_a_cancelled_job_leaves_the_finished_result_and_keeps_its_own_beside_it(tab, shown):
    class Cancelling(Biased):
        runs_left = 10**6

        def create_workload(self, layer):
            def run(x):
                Cancelling.runs_left -= 1
                if Cancelling.runs_left == 0:
                    bench.cancel()
                return layer.reference(x)

            return run

    samples = nk.examples.samples()[0][:8]
    with nk.dynamic_backends(Cancelling), nk.Workbench(backends=["Cancelling", "CpuRef"], samples=samples) as bench:
        bench._page("Evaluate").by_layer.value = False
        finished, page = bench.run(tab), bench._page(tab)
        Cancelling.runs_left = 1
        assert bench.run(tab) is finished
        assert "The last finished result stays" in shown(page)
        page.swap.click()
        assert page.result.interrupted
        page.swap.click()
        assert page.result is finished


@pytest.mark.slow
def test_saving_never_replaces_by_a_double_click_and_goes_by_the_suffix(bench, shown):
    bench.run("Compare")
    saver = bench._page("Compare").report
    for _ in range(2):
        saver.save.click()
        assert "Saved" in shown(saver)
    assert "EthosnRef agrees" in Path("digits_int8_comparison.html").read_text()
    Path("old.json").write_text("mine")
    for saver.file.value, words in (("x.h5", "must end in .html or .json"), ("old.json", "old.json exists")):
        saver.save.click()
        saver.save.click()
        assert words in shown(saver)
    assert (Path("x.h5").exists(), Path("old.json").read_text()) == (False, "mine")
    saver.replace.click()
    assert '"nnkit-comparison"' in Path("old.json").read_text()


@pytest.mark.slow
def test_a_cell_that_runs_again_brings_back_what_was_set_by_hand_unless_its_code_says_otherwise():
    script = """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()

        def run(arguments):
            shell.run_cell(f"import nnkit as nk; bench = nk.Workbench({arguments}); bench", cell_id="a").raise_error()
            return shell.user_ns["bench"], shell.user_ns["bench"]._page("Profile")

        bench, page = run("backends='CpuRef'")
        page.runs.value, bench.picker._rows["EthosnRef"].chosen.value = 2, True
        bench.picker._rows["EthosnRef"].options.controls["EnableWinograd"].value = True
        config = bench.config
        bench.run("Run")
        for _ in range(2):
            bench, page = run("backends='CpuRef'")
            assert (page.runs.value, bench.config) == (2, config)
            assert "probabilities" in bench._page("Run").static_html()
        bench, page = run("backends='GpuAcc'")
        assert (page.runs.value, bench.config.backends) == (2, ("GpuAcc",))
        shell.run_cell("bench.config = 'EthosnRef'", cell_id="b")
        assert run("backends='GpuAcc'")[0].config.backends == ("GpuAcc",)
        bench, page = run("nk.examples.network('float32'), backends='GpuAcc'")
        assert (page.runs.value, bench._page("Run").static_html()) == (20, "")
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("is_signed", [True, False])
def test_only_a_trusted_notebook_brings_its_html_and_its_options(is_signed, monkeypatch, tmp_path):
    settings = {"given": {}, "changed": {"Scaling": "0..1", "Backends": [["LiteRT", {"Delegate": "a.so"}]]}}
    data = {"text/html": str(memory.marked("Run", "a result")), memory.SETTINGS: settings}
    cell = nbformat.v4.new_code_cell(id="a", outputs=[nbformat.v4.new_output("display_data", data)])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "saved.ipynb")
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("JPY_SESSION_NAME", "saved.ipynb")
    if is_signed:
        nbformat.sign.NotebookNotary().sign(nbformat.read("saved.ipynb", 4))
    (found,) = memory.by_cell.__wrapped__()["a"]
    assert (found.changed["Scaling"], found.changed["Backends"][0][0]) == ("0..1", "LiteRT")
    assert (bool(found.pages), bool(found.changed["Backends"][0][1])) == (is_signed, is_signed)


@pytest.mark.slow
def test_a_repair_can_still_be_saved_after_its_cell_ran_again():
    script = """
        import nnkit as nk
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.user_ns.update(nk=nk, net=nk.examples.network("float32"), data=nk.examples.samples("float32")[0][:16])

        def run():
            cell = "bench = nk.Workbench(net, None, 'CpuRef', samples=data, form='int8'); bench"
            shell.run_cell(cell, cell_id="a").raise_error()
            return shell.user_ns["bench"]._page("Repair")

        run()
        shell.user_ns["bench"].run("Repair").network.save("first.tflite")
        for _ in range(2):
            page = run()
        assert "Save, below" in page.recalled.value and page.earlier_model.layout.display != "none"
        page.earlier_model.save.click()
        assert open(page.earlier_model.file.value, "rb").read() == open("first.tflite", "rb").read()

        page.repaired = None  # as under a new kernel
        page = run()
        assert "repair again" in page.recalled.value and "Save, below" not in page.recalled.value
        assert page.earlier_model.layout.display == "none"
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, stdout=subprocess.DEVNULL)
