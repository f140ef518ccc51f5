"""Running a tutorial as its reader does."""

import re
from pathlib import Path

import nbformat
from digit_folders import save_digits
from nbclient import NotebookClient

import nnkit as nk
from nnkit.cli.lab import TUTORIALS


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


def with_own_files(name):
    """With the cell that its first text suggests, and files for that in the working folder."""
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
    return notebook
