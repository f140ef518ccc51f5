"""What a reader does with a tutorial: runs it again, and tries what its text suggests."""

import re
from pathlib import Path

import nbformat
import pytest
from digit_folders import save_digits
from nbclient import NotebookClient

import nnkit as nk
from nnkit.cli.lab import TUTORIALS

pytestmark = pytest.mark.slow

NAMES = sorted(path.stem for path in TUTORIALS.glob("*.ipynb"))
KEEPERS = {"04_elsewhere": "board.close()", "05_write_a_backend": "acme.close()"}


def tutorial(name):
    return nbformat.read(TUTORIALS / f"{name}.ipynb", 4)


def run(notebook, *afterwards, times=1):
    """Returns what it warned of."""
    notebook.cells += map(nbformat.v4.new_code_cell, afterwards)
    client, warnings = NotebookClient(notebook, kernel_name="python3", store_widget_state=False), []
    with client.setup_kernel():
        for number, cell in [*enumerate(notebook.cells[: -len(afterwards) or None])] * (times - 1):
            client.execute_cell(cell, number)
        for number, cell in enumerate(notebook.cells):
            client.execute_cell(cell, number)
            warnings += [output.text for output in cell.get("outputs", ()) if output.get("name") == "stderr"]
    return warnings


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in KEEPERS)) for name in NAMES]
)
def test_it_runs_twice_in_one_kernel_and_cleans_up(name):
    closing = [KEEPERS[name]] if name in KEEPERS else []
    assert run(tutorial(name), *closing, f"assert nk.registry.list() == {nk.registry.list()}", times=2) == []


@pytest.mark.parametrize(
    ("name", "afterwards"),
    [
        ("01_quickstart", "assert bench.run('Evaluate').count == 16"),
        ("06_your_own_model", "nk.Workbench(net, quantized_x, class_names=names).run('Run')"),
        ("07_repair", "wider.network.save('digits.tflite')"),
    ],
)
def test_it_takes_the_readers_own_files_as_it_says(name, afterwards):
    save_digits(Path(), 16)
    for number, folder in enumerate(sorted(Path("photos").iterdir())):  # as labels, their names would need a list
        for photo in folder.iterdir():
            photo.rename(f"photos/{number}_{photo.name}")
        folder.rmdir()
    Path("digits.tflite").rename("model.tflite")
    nk.examples.network().save("model_int8.tflite")
    notebook = tutorial(name)
    (own,) = (cell for cell in notebook.cells if "yours" in cell.metadata.get("tags", ()))
    own.source = re.search(r"```python\n(.*?)```", notebook.cells[0].source, re.DOTALL)[1]
    assert run(notebook, afterwards) == []


def test_long_work_shows_no_bar_where_outputs_are_checked():
    work = "from nnkit import progress as p\np.QUIET_SECONDS = 0\nwith p.reporting(None) as bar: bar.report('', 0, 1)"
    run(notebook := nbformat.v4.new_notebook(), work)
    assert notebook.cells[0].outputs == []


def test_there_are_at_most_eight_and_their_links_lead_to_each_other():
    links = {
        link for name in NAMES for cell in tutorial(name).cells for link in re.findall(r"\((\w+)\.ipynb\)", cell.source)
    }
    assert (len(NAMES) <= 8, links) == (True, set(NAMES[1:]))
