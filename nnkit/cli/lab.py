"""`nnkit lab`."""

import argparse
import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from nnkit.errors import NONSENSE, InputError
from nnkit.files import read_file, real_path, replace_file, writing

HELP = "Copy the tutorials to a folder, and open them or a model's workbench in JupyterLab"

_OWN_FLAGS = ("--dir", "--copy-only", "--no-browser", "--port", "--help", "-h")
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, and a checkout beside it.
TUTORIALS = _PACKAGE / "tutorials" if (_PACKAGE / "tutorials").is_dir() else _PACKAGE.parent / "notebooks"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any other flag, such as --allow-root or --ip 0.0.0.0, goes to JupyterLab."
    parser.add_argument("model", nargs="?", help="a .tflite or .onnx file to open in the workbench")
    parser.add_argument("--dir", default="nnkit-tutorials", help="where the notebooks go (default: %(default)s)")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parser.add_argument("--no-browser", action="store_true", help="only print JupyterLab's address")
    parser.add_argument("--port", type=int, help="the port to serve on")


def split_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """The command's own words, and JupyterLab's flags with their values."""
    own, foreign, unread = [], [], iter(words)
    for word in unread:
        if word == "--" or not word.startswith("-") or any(flag.startswith(word.split("=")[0]) for flag in _OWN_FLAGS):
            own.append(word)
            continue
        from jupyterlab.labapp import LabApp

        takes_value = "=" not in word and word.lstrip("-") not in LabApp.flags
        foreign += [word, *itertools.islice(unread, takes_value)]
    return own, foreign


def run(arguments: argparse.Namespace) -> int:
    folder = real_path(arguments.dir)
    notebooks = {path.name: path.read_bytes() for path in sorted(TUTORIALS.glob("*.ipynb"))}
    first = next(iter(notebooks))
    if arguments.model:
        first, content = _workbench_notebook(real_path(arguments.model), folder)
        notebooks[first] = content
    kept = _copy(notebooks, folder)
    print(
        f"The notebooks are in {folder}." + (f" Kept as you have them: {', '.join(kept)}." if kept else ""), flush=True
    )
    if arguments.copy_only:
        return 0
    flags = ["--no-browser"] * arguments.no_browser + ([] if arguments.port is None else [f"--port={arguments.port}"])
    if not any("default_url" in flag for flag in arguments.lab_flags):  # for the address that it prints
        flags.append(f"--LabApp.default_url=/lab/tree/{quote(first)}")
    flags += arguments.lab_flags
    return _become([sys.executable, "-m", "jupyterlab", str(folder / first), *flags], folder)


def _copy(notebooks: dict[str, bytes], folder: Path) -> list[str]:
    """Writes only what is absent. Returns the names of those that are there and differ."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in notebooks.items():
        if not os.path.lexists(folder / name):
            replace_file(folder / name, content)
    return [name for name, content in notebooks.items() if read_file(folder / name) != content]


def _workbench_notebook(model: Path, folder: Path) -> tuple[str, bytes]:
    """A name and a notebook. One that is there already serves again if it was made for this model."""
    import nbformat
    from nbformat import v4

    if not model.is_file():
        raise InputError(f"There is no model file {model}")
    # As a comment, since JupyterLab's default export shows a text cell's tags.
    advice = "# Select this cell and press Shift+Enter. Your settings come back with it.\nimport nnkit as nk"
    cells = [v4.new_code_cell(f"{advice}\n\nbench = nk.Workbench({str(model)!r})\nbench", id="workbench")]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "nnkit": {"version": 1, "model": str(model)}}
    content = nbformat.writes(v4.new_notebook(cells=cells, metadata=metadata)).encode()
    names = (f"{model.stem}{f'-{number}' if number > 1 else ''}.ipynb" for number in itertools.count(1))
    return next(name for name in names if not (folder / name).exists() or _is_for(model, folder / name)), content


def _is_for(model: Path, notebook: Path) -> bool:
    """By its metadata, which no edit of a cell changes. Without any, by whether its code names the model."""
    with suppress(*NONSENSE):
        content = json.loads(read_file(notebook))
        if "nnkit" in content["metadata"]:
            return bool(content["metadata"]["nnkit"]["model"] == str(model))
        source = "".join(line for cell in content["cells"] for line in cell["source"])
        return repr(str(model)) in source or json.dumps(str(model), ensure_ascii=False) in source
    return False


def _become(command: list[str], folder: Path) -> int:
    """JupyterLab takes over this process where it can, so that Ctrl+C and signals are its own to handle."""
    os.chdir(folder)
    return subprocess.call(command) if os.name == "nt" else os.execv(command[0], command)
