"""Runs the tutorials, or those named, and saves them with outputs that are fit to commit.

Without PyTorch, one that needs it is left as it is. `.venv/converters/bin/python` has it.
"""

import importlib.util
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
WIDGET = "application/vnd.jupyter.widget-view+json"
METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True).execute(
            cwd=folder
        )
        if litter := sorted(file.name for file in Path(folder).iterdir()):
            sys.exit(f"{path.name} left files behind: {litter}")
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_transient(output)]
            for output in cell.outputs:
                if output.get("name") == "stderr":
                    sys.exit(f"{path.name} warned: {output.text}")
    text = nbformat.writes(notebook)
    text = re.sub(r"nnkit-[0-9a-f]{32}", "nnkit-static", text)  # a widget's id is new at every run
    for place in (ROOT, Path.home(), tempfile.gettempdir(), sys.prefix):
        if f"{place}/" in text:
            sys.exit(f"{path.name} shows a path of this machine, under {place}")
    path.write_text(text + "\n", encoding="utf-8")


def is_transient(output: nbformat.NotebookNode) -> bool:
    """A live widget, whose static form follows it, or the place where a progress bar was."""
    return "data" in output and (WIDGET in output.data or not any(output.data.values()))


if __name__ == "__main__":
    for notebook_path in [*map(Path, sys.argv[1:])] or sorted((ROOT / "notebooks").glob("*.ipynb")):
        lacks_torch = b"import torch" in notebook_path.read_bytes() and not importlib.util.find_spec("torch")
        print(notebook_path.name + ", which needs PyTorch, is left as it is" * lacks_torch, flush=True)
        if not lacks_torch:
            refresh(notebook_path)
