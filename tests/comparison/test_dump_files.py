"""Dumps as devices write them."""

import json
import re
from urllib.parse import quote

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx.numpy_helper import from_array
from planting import backend_with, editing

import nnkit as nk
from nnkit.cli import main
from nnkit.data.input_files import read_inputs

NETWORK, X = nk.examples.network(), nk.examples.sample()
TENSORS = {tensor.name: tensor for tensor in NETWORK.activations}
INPUT = next(iter(NETWORK.inputs))
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 8, 8)).astype(np.float32)


@pytest.fixture(scope="module")
def dump():
    shifting = backend_with({"conv_2": editing(lambda y: np.roll(y, 1, 2))})
    with nk.dynamic_backends(Board=shifting), nk.Runtime() as runtime:
        return runtime.load(NETWORK, "Board").tensors(X)


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer").cause.to_dict()


def channels_first(array):
    return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array


def real(name, array):
    return TENSORS[name].dequantize(array).astype(np.float32)


FORMS = {
    "flat": lambda name, array: array.ravel(),
    "without a batch": lambda name, array: array[0],
    "bytes": lambda name, array: array.tobytes(),
    "channels first": lambda name, array: channels_first(array),
    "flat, channels first": lambda name, array: channels_first(array).ravel(),
    "dequantized": real,
    "dequantized bytes, channels first": lambda name, array: channels_first(real(name, array)).tobytes(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("inputs", [X, None], ids=["given", "dumped"])
def test_every_form_gives_the_same_findings(dump, form, inputs):
    result = nk.compare(NETWORK, inputs, {name: FORMS[form](name, array) for name, array in dump.items()})
    assert faults(result) == {"conv_2": "shifted output"}
    assert (result.layers.verdict == "exact").sum() == len(NETWORK.layers) - 1
    assert ("read as channels_first" in str(result)) == ("first" in form and form != "channels first")


WRITERS = {
    ".raw": lambda path, array: array.tofile(path),
    ".BIN": lambda path, array: array.tofile(path),
    ".npy": np.save,
    ".pb": lambda path, array: path.write_bytes(from_array(array).SerializeToString()),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_is_a_dump_and_holds_the_input(dump, suffix, tmp_path, capsys):
    (folder := tmp_path / "board" / "Result_0").mkdir(parents=True)
    for name, array in dump.items():
        WRITERS[suffix](folder / f"{name}{suffix}", array)
    (folder / f"._conv_1{suffix}").write_bytes(b"from macOS")
    (folder / "log.txt").write_text("done")
    result = nk.compare(NETWORK, None, str(folder.parent))
    assert (result.candidates, faults(result)) == (["board"], {"conv_2": "shifted output"})
    for path in folder, folder / f"{INPUT}{suffix}":
        np.testing.assert_equal(read_inputs(NETWORK, path), {INPUT: X})
    assert main(["compare", "--dump", str(folder), "--input", str(folder / f"{INPUT}{suffix}")]) == 1
    assert "conv_2" in capsys.readouterr().out


def convolutions(pads, outputs, names="cry"):
    """With the names that PyTorch gives."""
    shapes = ", ".join(f"float[1,4,8,8] {name}" for name in outputs)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[1,3,8,8] x) => ({shapes})'
        f"{{ c = Conv<pads = {pads}>(x, v)  r = Relu(c)  y = Conv<pads = {pads}>(r, w) }}"
    )
    rng = np.random.default_rng(1)
    weights = {"v": rng.standard_normal((4, 3, 3, 3)), "w": rng.standard_normal((4, 4, 3, 3))}
    model.graph.initializer.extend(from_array(value.astype(np.float32), name) for name, value in weights.items())
    renamed = dict(zip("cry", names, strict=True))
    for listed in (names for node in model.graph.node for names in (node.input, node.output)):
        listed[:] = [renamed.get(name, name) for name in listed]
    for output in model.graph.output:
        output.name = renamed[output.name]
    return model.SerializeToString()


def onnx_dump(pads):
    return onnxruntime.InferenceSession(convolutions(pads, "cry")).run(None, {"x": IMAGE})


@pytest.mark.parametrize("form", [lambda a: a, np.ravel, lambda a: a.transpose(0, 2, 3, 1).ravel()])
def test_transposes_that_nnkit_added_take_no_blame_and_hide_no_cause(form):
    network = nk.load(convolutions([1, 1, 1, 1], "y"))
    wrong, right = (dict(zip("cry", map(form, onnx_dump(pads)), strict=True)) for pads in ([0, 0, 2, 2], [1] * 4))
    result = nk.compare(network, IMAGE, right)
    assert result.agrees
    assert "dumped)" not in str(result)
    layout = "channels_first" if np.array_equal(form(IMAGE).ravel(), IMAGE.ravel()) else "channels_last"
    assert faults(nk.compare(network, IMAGE, nk.Dump(wrong, layout=layout))) == {"c": "padding", "y": "padding"}


@pytest.mark.parametrize(
    "safe",
    [
        lambda name: re.sub(r"\W", "_", name),
        lambda name: name.replace("/", "-").replace(":", "."),
        lambda name: name.strip("/").replace("/", "__").replace(":", "_"),
        lambda name: quote(name, safe=""),
        lambda name: name.lstrip("/"),
    ],
)
def test_names_that_were_made_safe_for_a_file_system(safe, tmp_path):
    names = ["/block.0/conv/Conv_output_0", "/block.0/Relu_output_0", "head/logits:0"]
    for name, array in zip(names, onnx_dump([1] * 4), strict=True):
        (file := tmp_path / f"{safe(name)}.raw").parent.mkdir(parents=True, exist_ok=True)
        array.tofile(file)
    result = nk.compare(nk.load(convolutions([1] * 4, "y", names)), IMAGE, tmp_path)
    assert result.agrees
    assert "missing" not in set(result.layers.verdict)


def test_a_name_that_fits_two_tensors_asks_for_a_mapping(tmp_path):
    network, (c, r, y) = nk.load(convolutions([1] * 4, "y", ["a/b", "a:b", "y"])), onnx_dump([1] * 4)
    with pytest.raises(nk.NnkitError, match=r"may be any of .*names="):
        nk.compare(network, IMAGE, {"a_b": c, "y": y})
    (file := tmp_path / "names.json").write_text(json.dumps({"t0.raw": "a/b", "t1": "a:b"}), encoding="utf-8-sig")
    for names in file, {"t0": "a/b", "t1": "a:b"}:
        assert nk.compare(network, IMAGE, nk.Dump({"t0": c, "t1": r, "y": y}, names=names)).agrees
    with pytest.raises(nk.NnkitError, match="maps from the dump's names"):
        nk.compare(network, IMAGE, nk.Dump({"t0": c}, names={"a/b": "t0"}))


def test_one_tensor_in_the_other_layout_may_be_a_fault(runtime):
    flat = {"conv_1": channels_first(runtime.load(NETWORK).tensors(X)["conv_1"]).ravel()}
    with pytest.raises(nk.NnkitError, match="layout='channels_first'"):
        nk.compare(NETWORK, X, flat)
    assert list(faults(nk.compare(NETWORK, X, nk.Dump(flat, layout="channels_last")))) == ["conv_1"]
    result = nk.compare(NETWORK, X, nk.Dump(flat, layout="channels_first"))
    assert result.agrees
    assert "only 1 of 11 layers dumped" in str(result).splitlines()[0]


def test_memory_that_was_reused_is_no_fault_and_no_agreement(tmp_path):
    NETWORK.save(file := tmp_path / "digits.tflite")
    lite = Interpreter(str(file), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], X)
    lite.invoke()
    stale = {d["name"]: lite.get_tensor(d["index"]) for d in lite.get_tensor_details() if d["name"] in TENSORS}
    result = nk.compare(NETWORK, X, stale)
    assert not result.agrees
    assert faults(result) == {}
    assert "memory was reused" in " ".join(str(result).split())


def test_values_that_no_reading_fits_are_refused(dump):
    too_large = real("conv_1", dump["conv_1"]) * 50.1
    for value, message in ((b"\0" * 7, "came as 7 bytes"), (too_large, "holds only"), (too_large * np.nan, "nan")):
        with pytest.raises(nk.NnkitError, match=message):
            nk.compare(NETWORK, X, {"conv_1": value})
