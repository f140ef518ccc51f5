from pathlib import Path

import nbformat
import pytest

import nnkit as nk
from nnkit.cli import lab, main
from nnkit.cli.lab import TUTORIALS

FOLDER = Path("nnkit-tutorials")


def test_tutorials_are_copied_but_never_over_edits(capsys):
    assert main(["lab", "--copy-only"]) == 0
    edited, deleted, *_ = copies = sorted(FOLDER.iterdir())
    assert [path.name for path in copies] == sorted(path.name for path in TUTORIALS.glob("*.ipynb"))
    edited.write_text("mine")
    deleted.unlink()
    assert main(["lab", "--copy-only"]) == 0
    assert edited.read_text() == "mine"
    assert deleted.read_bytes() == (TUTORIALS / deleted.name).read_bytes()
    assert f"Kept as you have them: {edited.name}." in capsys.readouterr().out


def test_each_model_gets_a_notebook_of_its_own():
    for folder, dtype in (("a", "int8"), ("b", "float32"), ("a", "int8")):
        Path(folder).mkdir(exist_ok=True)
        nk.examples.network(dtype).save(f"{folder}/né's.tflite")
        assert main(["lab", "--copy-only", f"{folder}/né's.tflite"]) == 0
    assert sorted(path.name for path in FOLDER.glob("né*")) == ["né's-2.ipynb", "né's.ipynb"]
    names = {}
    exec(nbformat.read(FOLDER / "né's-2.ipynb", 4).cells[-1].source, names)
    with names["bench"] as bench:
        assert bench.network.inputs["image"].dtype == "float32"


@pytest.mark.parametrize("has_metadata", [True, False], ids=["present", "released"])
def test_an_edited_notebook_is_opened_again(has_metadata):
    nk.examples.network().save("digits.tflite")
    main(["lab", "--copy-only", "digits.tflite"])
    notebook = nbformat.read(FOLDER / "digits.ipynb", 4)
    path = "../digits.tflite" if has_metadata else notebook.metadata.pop("nnkit").model
    notebook.cells[-1].source = f'bench = nk.Workbench(\n    "{path}", "cat.jpg"\n)'
    nbformat.write(notebook, FOLDER / "digits.ipynb")
    main(["lab", "--copy-only", "digits.tflite"])
    assert [path.name for path in FOLDER.glob("digits*")] == ["digits.ipynb"]


def test_bad_arguments_are_named(capsys):
    Path("taken").touch()
    assert main(["lab", "missing.tflite"]) == main(["lab", "--dir", "taken"]) == 2
    errors = capsys.readouterr().err
    assert "There is no model file" in errors
    assert "Cannot write" in errors
    assert not FOLDER.exists()


@pytest.mark.parametrize(
    "flags",
    [["--allow-root"], ["--ip", "0.0.0.0", "--allow-root"], ["--ServerApp.base_url=/a b"], ["--LabApp.name", "x.onnx"]],
)
def test_other_flags_go_to_jupyterlab_with_their_values(monkeypatch, flags):
    commands = []
    monkeypatch.setattr(lab, "_become", lambda command, folder: commands.append(command))
    nk.examples.network().save("digits.tflite")
    main(["lab", "--port", "8899", *flags, "digits.tflite"])
    main(["lab", "digits.tflite", *flags, "--port=8899"])
    address = "--LabApp.default_url=/lab/tree/digits.ipynb"
    notebook = str((FOLDER / "digits.ipynb").resolve())
    assert [command[3:] for command in commands] == [[notebook, "--port=8899", address, *flags]] * 2
