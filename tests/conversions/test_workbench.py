"""The workbench with a PyTorch module as the reference."""

import sys
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nnkit as nk

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]

IMAGES = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))
X = IMAGES[:1]


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(4, 4)

    def forward(self, values, mask):
        return self.dense(values) * mask


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.LeakyReLU(0.1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    torch.onnx.export(module := nn.Sequential(*layers).eval(), (X,), "export.onnx", dynamo=False)
    nk.quantize(nk.load("export.onnx"), IMAGES[:, None].numpy()).save("int8.tflite")
    Image.fromarray((255 * X[0]).permute(1, 2, 0).byte().numpy()).save("photo.png")
    return module


def copied(bench, tab, **variables):
    """Runs a tab's code among a notebook's variables."""
    exec(bench.code(tab), variables)
    return variables


@pytest.mark.parametrize(
    ("given", "export"),
    [(X, "int8.tflite"), (None, "export.onnx"), ("photo.png", "int8.tflite"), ("sample 3", "export.onnx")],
    ids=["tensor", "random", "photo", "sample"],
)
def test_the_code_gives_what_is_on_screen(module, export, given):
    with nk.Workbench(
        module, given, "OnnxRuntime" if "onnx" in export else "LiteRT", form=export, samples=IMAGES
    ) as bench:
        bench._bench.sources.scaling.value = "0..1"
        result, outputs = bench.run("Compare"), bench.run("Run")
        assert repr(result).startswith("Sequential (a module")
        assert "fault" not in set(result.layers.verdict)
        again = copied(bench, "Compare", module=module, x=given, samples=IMAGES)["comparison"]
        pd.testing.assert_frame_equal(again.layers, result.layers)
        np.testing.assert_equal(dict(copied(bench, "Run", x=given, samples=IMAGES)["outputs"]), dict(outputs))


@pytest.mark.parametrize("by_keyword", [False, True])
def test_it_takes_several_inputs(module, by_keyword):
    masked, x = Masked().eval(), (torch.rand(1, 4), torch.tensor([[1.0, 0, 1, 0]]))
    torch.onnx.export(masked, x, "masked.onnx", dynamo=False, input_names=["values", "mask"])
    x = {"mask": x[1], "values": x[0]} if by_keyword else x
    with nk.Workbench(masked, x, "CpuRef", form="masked.onnx") as bench:
        bench.run("Compare").assert_close()
        (output,) = bench.run("Run").values()
        np.testing.assert_equal(*copied(bench, "Run", x=x)["outputs"].values(), output)
        assert (output == 0).tolist() == [[False, True, False, True]]


def test_the_export_is_quantized_and_evaluated_against_the_module(module, monkeypatch):
    labels = module(IMAGES).argmax(1)
    monkeypatch.setattr(sys.modules["__main__"], "trained", module, raising=False)
    with nk.Workbench(module, X, "LiteRT", form="int8", samples=(IMAGES, labels)) as bench:
        assert "Give as Model" in str(bench.error)
        bench._bench.sources.model_field.text.value = "export.onnx"
        result = bench.run("Evaluate")
        assert (result.network.name, result.count, result.scores.reference_accuracy[0]) == ("Sequential", 4, 1)
        again = copied(bench, "Evaluate", trained=module, samples=IMAGES, labels=labels)["evaluation"]
        pd.testing.assert_frame_equal(again.scores, result.scores)
        assert bench.run("Repair").after > 0.99


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module[0].weight.data.copy_(module[0].weight.data.transpose(2, 3).clone()),
        lambda module: setattr(module[1], "negative_slope", 0.3),
        lambda module: module.__setitem__(1, nn.ReLU().eval()),
    ],
    ids=["weights", "setting", "part"],
)
def test_a_change_to_the_module_makes_its_results_stale(module, change):
    with nk.Workbench(module, X, "CpuRef", form="export.onnx") as bench:
        bench.run("Compare").assert_close()
        bench.run("Run")
        module(X)
        assert bench.stale == []
        change(module)
        assert bench.stale == ["Compare"]
        assert "fault" in set(bench.run("Compare").layers.verdict)
        assert bench.stale == []


def test_a_cell_may_call_the_module_while_it_is_compared(module):
    def call_from_elsewhere(*_):
        if threading.current_thread() is threading.main_thread():
            (cell := threading.Thread(target=module, args=[IMAGES])).start()
            cell.join()

    module[1].register_forward_hook(call_from_elsewhere)
    result = nk.compare(module, X, "export.onnx")
    result.assert_close()
    assert {tensor.shape[0] for tensor in result._findings.network.activations} == {1}
