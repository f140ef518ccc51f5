import json

import numpy as np
import pytest
from PIL import Image

import nnkit as nk
from nnkit.cli import main

FLOATS = nk.examples.network("float32")
DIGITS = nk.examples.samples("float32")
IMAGES, LABELS = (array[np.unique(DIGITS[1], return_index=True)[1][::-1]] for array in DIGITS)
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FLOATS.save("float.tflite")
    np.savez("digits.npz", samples=IMAGES, labels=LABELS)
    return tmp_path


def photos(folder, name_of):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        path = folder / "photos" / name_of(index, label)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(image[0, ..., 0] * 255).astype(np.uint8)).save(path)
    (folder / "photos" / "._0.png").write_bytes(b"a resource fork")


def evaluate(*words, samples="photos"):
    common = ["--scaling=0..1", "--backends", "CpuRef", "--no-layers", "-o", "report.json"]
    return main(["evaluate", "float.tflite", "--samples", samples, *common, *words])


def labelled_answers(folder):
    return sorted((row["label"], row["answer"]) for row in json.loads((folder / "report.json").read_text())["samples"])


@pytest.fixture(scope="module")
def expected():
    with nk.Runtime() as runtime:
        model = runtime.load(FLOATS)
        return sorted((y, model.run(x)["probabilities"].argmax()) for x, y in zip(IMAGES, LABELS, strict=True))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,label\n", "{index}.png,{label}\n"),
        ("", "{index}.png,{label}\n"),
        ("\ufeffLabel;Image\r\n", "{label}; C:\\data\\{index}.png\r\n"),
        (",id,class_id,size\n", "7,{index},{label}.0,28\n"),
        ("", "{label}\n"),
    ],
)
def test_labels_from_a_csv(folder, expected, header, row):
    photos(folder, lambda index, _: f"{3 * index}.png")
    rows = [row.format(index=3 * index, label=label) for index, label in enumerate(LABELS)]
    (folder / "photos/labels.csv").write_bytes((header + "".join(rows[:: -1 if "index" in row else 1])).encode())
    assert evaluate() == 0
    assert labelled_answers(folder) == expected


@pytest.mark.parametrize(
    ("name_of", "words"),
    [(str, []), (lambda label: f"class {'abcdefghij'[label]}", []), (WORDS.__getitem__, ["--classes", "names.txt"])],
    ids=["numbers", "in alphabetical order", "by a file"],
)
def test_labels_from_the_folders_names(folder, expected, name_of, words):
    photos(folder, lambda index, label: f"{name_of(label)}/{index}.PNG")
    (folder / "names.txt").write_text("\n".join(WORDS).title())
    assert evaluate(*words) == 0
    assert labelled_answers(folder) == expected


@pytest.mark.parametrize("keys", [("image", "labels"), ("x", "y"), ("arr_0", "arr_1")])
def test_an_npz_under_the_usual_names(folder, expected, keys):
    np.savez("other.npz", **dict(zip(keys, (IMAGES[:, 0], LABELS), strict=True)))
    assert evaluate(samples="other.npz") == 0
    assert labelled_answers(folder) == expected


def test_quantize_then_gate_then_repair(folder, capsys):
    data = ["float.tflite", "--samples", "digits.npz"]
    assert main(["quantize", *data, "--weights", "int4", "--weights", "conv_1=int8", "--method", "plain"]) == 0
    given = nk.load("float_quantized.tflite")
    assert [given.layer(name).inputs[1].dtype.name for name in ("conv_1", "conv_2")] == ["int8", "int4"]
    gate = ["evaluate", *data, "--quantized", "float_quantized.tflite", "--no-layers"]
    assert main([*gate, "--min-accuracy", "50%", "--min-agreement", "0.5"]) == 0
    np.savez("wrong.npz", samples=IMAGES, labels=(LABELS + 5) % 10)
    assert main([*gate, "--samples", "wrong.npz", "--min-accuracy", "0.5"]) == 1
    assert "which is below 50.00%" in capsys.readouterr().out
    mend = ["repair", *data, "--quantized", "float_quantized.tflite"]
    assert main([*mend, "--samples", "wrong.npz", "--min-accuracy", "0.5", "-o", "missed.tflite"]) == 1
    assert "misses the target" in capsys.readouterr().out
    assert main(mend) == 0
    assert nk.load("float_quantized_repaired.tflite").inputs == given.inputs


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate float.tflite", "needs --samples"),
        ("evaluate float.tflite --samples photos --scaling=0..1 --min-accuracy 0.5", "needs labels"),
        ("evaluate float.tflite --samples photos --backends CpuRef", "0.png: A float32 input needs the scaling"),
        ("evaluate float.tflite --samples photos --labels some.csv", "does not for 2.png"),
        ("evaluate float.tflite --samples digits.npz --labels some.csv", "10 samples, but some.csv has 2"),
        ("evaluate float.tflite --samples digits.npz --backends EthosnRef --min-agreement 0", "none of the layers"),
        ("evaluate float.tflite --samples digits.npz -o nowhere/report.json", "no such folder"),
        ("quantize float.tflite --samples digits.npz -o ./float.tflite", "would be overwritten"),
        ("quantize float.tflite --samples float.tflite", "none of those"),
        ("repair float.tflite --samples digits.npz", "Say what to repair"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(folder, capsys, words, message):
    photos(folder, lambda index, _: f"{index}.png")
    (folder / "some.csv").write_text("0.png,1\n1.png,1\n")
    assert main(words.split()) == 2
    assert message in "".join(capsys.readouterr())


def test_an_interrupted_repair_leaves_an_earlier_report(folder, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    nk.quantize(FLOATS, IMAGES[:2], weights="int4", method="plain").save("int4.tflite")
    mend = ["repair", "float.tflite", "--samples", "digits.npz", "--quantized", "int4.tflite", "--report", "fix.json"]
    assert main(mend) == 0
    whole = (folder / "fix.json").read_bytes()
    monkeypatch.setattr("nnkit.repairs.mender.Mender.tiers", interrupted)
    assert main([*mend, "--target", "1"]) == 130
    assert (folder / "fix.json").read_bytes() == whole
    assert json.loads((folder / "fix-2.json").read_text())["interrupted"]
