"""What a reader does with a tutorial: runs it again, and tries what its text suggests."""

import re

import nbformat
import pytest
from tutorials import run, tutorial, with_own_files

import nnkit as nk
from nnkit.cli.lab import TUTORIALS

pytestmark = pytest.mark.slow

NAMES = sorted(path.stem for path in TUTORIALS.glob("*.ipynb"))
KEEPERS = {"04_elsewhere": "board.close()", "05_write_a_backend": "acme.close()"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in KEEPERS)) for name in NAMES[:7]]
)  # the eighth needs PyTorch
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
    assert run(with_own_files(name), afterwards) == []


def test_long_work_shows_no_bar_where_outputs_are_checked():
    work = "from nnkit import progress as p\np.QUIET_SECONDS = 0\nwith p.reporting(None) as bar: bar.report('', 0, 1)"
    run(notebook := nbformat.v4.new_notebook(), work)
    assert notebook.cells[0].outputs == []


def test_there_are_at_most_eight_and_their_links_lead_to_each_other():
    links = {
        link for name in NAMES for cell in tutorial(name).cells for link in re.findall(r"\((\w+)\.ipynb\)", cell.source)
    }
    assert (len(NAMES) <= 8, links) == (True, set(NAMES[1:]))
