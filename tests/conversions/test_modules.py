"""A PyTorch module as the reference. `make test-conversions` runs these, in an environment that has torch."""

import copy
import re
import subprocess
import sys

import numpy as np
import pytest
from conversions import Source, ort_dynamic, ort_static
from shared_files import shared

import nnkit as nk

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]


class Block(nn.Module):
    """It calls one activation twice, and in place."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2, self.act = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        y += x
        return self.act(y)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(3, 8, 3, 2, 1), nn.Sequential(Block(), Block())
        self.norm, self.hidden, self.gelu, self.head = nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 10)

    def forward(self, image):
        tokens = self.blocks(self.stem(image)).flatten(2).transpose(1, 2)
        return self.head(self.gelu(self.hidden(self.norm(tokens))).mean(1))


def exported(module, inputs, path, **options):
    torch.onnx.export(module, inputs, path, verbose=False, **{"dynamo": False, "opset_version": 20} | options)
    return path


def faults(result):
    return result.layers.query("verdict == 'fault'")


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    module = Small()
    for norm in (one for one in module.modules() if isinstance(one, nn.BatchNorm2d)):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.2, 1)
    return module.eval()


X = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_agrees_and_names_its_modules(small, tmp_path, dynamo):
    file = exported(small, (X,), tmp_path / "m.onnx", dynamo=dynamo)
    result = nk.compare(small, X, {"here": file, "there": (file, "OnnxRuntime")})
    result.assert_close()
    assert {"stem", "blocks.0.act", "blocks.1", "norm", "head"} <= set(result.layers.source)
    assert "hidden" in set(nk.compare(file, X.numpy(), "CpuRef").layers.source)


@pytest.mark.parametrize("form", ["float.tflite", "int8.tflite", "int8.onnx"])
def test_other_formats_and_precisions_agree(small, tmp_path, form):
    network, samples = nk.load(exported(small, (X,), tmp_path / "m.onnx")), torch.randn(12, 1, 3, 16, 16)
    (nk.quantize(network, [X.numpy(), *samples.numpy()]) if "int8" in form else network).save(tmp_path / form)
    result = nk.compare(small, X, (tmp_path / form, "LiteRT" if form.endswith("tflite") else "CpuRef"))
    assert faults(result).empty
    assert result.layers.impact.max() > 0 or "float" in form
    assert nk.evaluate(small, samples[:3], tmp_path / form).scores.samples_with_faults[0] == 0


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        ("norm", {"eps": 0.01}, "epsilon 0.01 where the reference has 1e-05"),
        ("blocks.1.bn1", {"eps": 0.1}, "for each channel"),
        ("blocks.1.conv2", {"padding_mode": "reflect", "_reversed_padding_repeated_twice": [2, 0, 2, 0]}, ""),
        ("gelu", {"forward": torch.relu}, "relu where the reference has GELU"),
        ("hidden", {"bias": None}, "lacks the reference's bias"),
    ],
)
def test_a_change_is_traced_to_its_module(small, tmp_path, path, change, words):
    other = copy.deepcopy(small)
    for name, value in change.items():
        setattr(other.get_submodule(path), name, value)
    result = nk.compare(small, X, exported(other, (X,), tmp_path / "m.onnx"))
    (fault,) = faults(result).itertuples()
    assert fault.source == path
    assert words in fault.explanation
    assert re.search(rf"{path} \({type(small.get_submodule(path)).__name__}, \w+\.py line \d+\)", fault.explanation)
    assert fault.impact > 0


@pytest.mark.parametrize("form", [lambda source, _: source.path, ort_static, ort_dynamic], ids=["f32", "i8", "dynamic"])
@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("self_attn.in_proj_weight", lambda values: values.roll(1, 0), "wrong weights"),
        ("self_attn.out_proj.weight", lambda values: values * 1.25, "wrong weights"),
        ("linear1.bias", torch.zeros_like, "wrong bias"),
        ("norm1.weight", lambda values: values.flip(0), "wrong constant"),
        ("norm1.weight", torch.clone, None),
    ],
)
def test_a_change_within_torchs_attention_is_traced(tmp_path, form, name, change, cause):
    torch.manual_seed(0)
    module = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)).eval()
    samples = torch.randn(8, 1, 6, 16)
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    other = copy.deepcopy(module)
    other[0].get_parameter(name).data = change(other[0].get_parameter(name).data)
    file = exported(other, (samples[0],), tmp_path / "m.onnx", input_names=["x"], opset_version=17)
    source = Source("encoder", file, None, None, [{"x": x} for x in samples.numpy()], {})
    found = faults(nk.compare(module, samples[0], form(source, tmp_path)))
    assert found[["source", "cause"]].values.tolist() == ([["0." + name.split(".")[0], cause]] if cause else [])


class Around(nn.Module):
    def __init__(self, inner, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after

    def forward(self, x):
        return self.after(self.inner(self.before(x)))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [({}, {"before": lambda x: x.flip(1)}), ({"after": lambda y: y > 0}, {"after": lambda y: y > 0.2})],
    ids=["reordered input", "flags"],
)
def test_a_change_outside_the_submodules_is_a_fault(small, tmp_path, right, wrong):
    file = exported(Around(small, **wrong).eval(), (X,), tmp_path / "m.onnx")
    assert len(faults(nk.compare(Around(small, **right).eval(), X, file))) == 1


def test_the_module_is_left_as_it_was_and_training_mode_is_pointed_out(small, tmp_path):
    file, training, x = exported(small, (X,), tmp_path / "m.onnx"), copy.deepcopy(small).train(), X.clone()
    random_state = torch.get_rng_state()
    with pytest.warns(nk.NnkitWarning, match="training mode"):
        assert not nk.compare(training, x, file).agrees
    assert all(map(torch.equal, training.state_dict().values(), small.state_dict().values()))
    assert torch.equal(random_state, torch.get_rng_state())
    assert torch.equal(x, X)
    assert training.training
    assert not any(one._forward_hooks or one._forward_pre_hooks for one in training.modules())


def test_photos_and_no_input_are_made_to_fit_the_file(small, tmp_path):
    file, photos = exported(small, (X,), tmp_path / "m.onnx"), nk.Dataset(shared("data/imagenet"), scaling="-1..1")
    assert nk.compare(small, None, file).agrees
    assert nk.compare(small, photos[0], file).agrees
    assert nk.evaluate(small, [photo for photo in photos[:3]], file, layers=False).agrees  # noqa: C416 - no labels


def test_a_module_needs_an_export(small):
    with pytest.raises(nk.NnkitError, match="compared with its exports"):
        nk.compare(small, X)


def test_saved_modules_are_not_unpickled(small, tmp_path):
    torch.save(small.state_dict(), tmp_path / "m.pt")
    torch.export.save(torch.export.export(small, (X,)), tmp_path / "m.pt2")
    for name in ("m.pt", "m.pt2"):
        with pytest.raises(nk.NnkitError, match="load the module yourself"):
            nk.compare(tmp_path / name, X.numpy(), "CpuRef")


def test_torch_is_imported_only_by_the_user():
    script = (
        "import sys, nnkit as nk; nk.compare(nk.examples.network(), None, 'CpuRef'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels)[0]


def pretrained(name):
    if name == "resnet18":
        return pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    return Logits(pytest.importorskip("transformers").AutoModel.from_pretrained("facebook/dinov2-small")).eval()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "resnet18",
            {"layer2.0.conv1": {"padding": (2, 2), "dilation": (2, 2)}, "layer3.1.act1": {"forward": torch.tanh}},
        ),
        (
            "dinov2",
            {
                "model.encoder.layer.2.norm2": {"eps": 1e-2},
                "model.encoder.layer.9.mlp.activation_fn": {"forward": torch.relu},
            },
        ),
    ],
)
def test_pretrained_models(name, changes, tmp_path):
    from PIL import Image

    module, photo = pretrained(name), Image.open(shared("inputs/photos/cat.bmp")).convert("RGB").resize((112, 112))
    x = torch.from_numpy(np.asarray(photo, np.float32) / 64 - 2).permute(2, 0, 1)[None]
    nk.compare(module, x, exported(module, (x,), tmp_path / "right.onnx", dynamo=name == "resnet18")).assert_close()
    other = copy.deepcopy(module)
    for path, change in changes.items():
        vars(other.get_submodule(path)).update(change)
    found = faults(nk.compare(module, x, exported(other, (x,), tmp_path / "wrong.onnx")))
    assert list(found.source) == list(changes)
    assert set(found.confidence) == {"confirmed"}
