"""A candidate means the same, however it is spelt and wherever it is given."""

import json

import numpy as np
import pytest
from planting import backend_with, editing

import nnkit as nk
from nnkit.cli import main

FLOATS, INT8 = nk.examples.network("float32"), nk.examples.network()
IMAGES = nk.examples.samples("float32")[0][::100]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FLOATS.save("float.onnx")
    INT8.save("int8.tflite")


@pytest.fixture
def shifted():
    with nk.dynamic_backends(Npu=backend_with({"conv_2": editing(lambda y: np.roll(y, 1, 2))})):
        yield


@pytest.mark.parametrize(
    "spelling",
    [("int8.tflite", "Npu"), [(INT8, "Npu")], nk.Candidate("int8.tflite", "Npu"), {"x": (INT8, ["Npu", "CpuRef"])}],
    ids=["path", "list", "candidate", "dict"],
)
@pytest.mark.usefixtures("shifted")
def test_every_function_takes_every_spelling(spelling):
    assert not nk.compare("float.onnx", IMAGES[0], spelling).agrees
    assert not nk.evaluate("float.onnx", IMAGES[:1], spelling, impact_samples=0).agrees
    assert nk.repair("float.onnx", IMAGES, spelling).config.backends == ("Npu", "CpuRef")


def test_a_candidate_keeps_its_name_and_the_references_own_file_is_no_other_form():
    result = nk.compare("int8.tflite", None, [nk.Candidate("int8.tflite", name="shipped"), nk.Candidate("EthosnRef")])
    assert result.candidates == ["shipped", "EthosnRef"]
    assert set(result.layers.query("candidate == 'shipped'").verdict) == {"exact"}


def test_a_list_is_several_candidates_for_a_repair_too():
    with pytest.raises(nk.InputError, match="one candidate"):
        nk.repair(INT8, nk.examples.samples()[0][:4], ["EthosnRef", "CpuRef"])


def test_a_path_and_a_repair_serve_as_a_network(runtime):
    fix = nk.repair(FLOATS, IMAGES, nk.quantize("float.onnx", IMAGES, weights="int4", method="plain"))
    assert isinstance(fix, nk.Repair)
    assert nk.compare(FLOATS, IMAGES[0], fix).candidates == [fix.network.name]
    for model in ("int8.tflite", fix):
        x = nk.random_inputs(model)
        assert repr(nk.answer(model, x, runtime.load(model).run(x)))
        assert nk.estimate(model).layers.size
        assert nk.optimize(model).outputs
    fix.save("repair.html")
    fix.save("repair.json")
    with open("repair.json") as file:  # noqa: PTH123
        report = json.load(file)
    assert (report["format"], report["version"], report["after"]) == ("nnkit-repair", 1, fix.after)


@pytest.mark.usefixtures("shifted")
def test_the_commands_run_the_quantized_file_on_the_backend():
    np.save("x.npy", IMAGES[0])
    np.savez("s.npz", x=IMAGES[:1])
    form = ["float.onnx", "--quantized", "int8.tflite"]
    for command in (["compare", *form, "--input", "x.npy"], ["evaluate", *form, "--samples", "s.npz"]):
        assert (main(command), main([*command, "--backends", "Npu"])) == (0, 1)
