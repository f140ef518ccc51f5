import numpy as np
import pytest
from planting import backend_with, editing
from shared_files import model_path, photo_for

import nnkit as nk

NETWORK, X = nk.examples.network(), nk.examples.sample()
WRITTEN = {layer.name: layer.outputs[0].name for layer in NETWORK.layers}


@pytest.fixture(scope="module")
def dump():
    shifting = backend_with({"conv_2": editing(lambda y: np.roll(y, 1, 2))})
    with nk.dynamic_backends(Board=shifting), nk.Runtime() as runtime:
        return runtime.load(NETWORK, "Board").tensors(X)


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer").cause.to_dict()


def test_a_dict_or_a_file_finds_the_guilty_layer(dump, tmp_path):
    np.savez(tmp_path / "board.npz", **dump)
    for candidates, name in ((dump, "dump"), ({"mine": dump}, "mine"), (str(tmp_path / "board.npz"), "board")):
        result = nk.compare(NETWORK, None, candidates)
        assert faults(result) == {"conv_2": "shifted output"}
        assert (result.layers.verdict == "exact").sum() == len(NETWORK.layers) - 1
        np.testing.assert_equal(result.outputs[name], {key: dump[key] for key in NETWORK.outputs})


def test_a_gap_in_the_dump_is_blamed_as_a_whole(dump):
    names = list(WRITTEN)
    after = names[names.index("conv_2") + 1]
    result = nk.compare(NETWORK, X, {name: array for name, array in dump.items() if name != WRITTEN["conv_2"]})
    layers = result.layers.set_index("layer")
    assert (layers.verdict["conv_2"], layers.verdict[after]) == ("missing", "fault")
    assert "in the 2 layers from conv_2 on" in layers.explanation[after]


def test_outputs_alone_can_be_cleared_as_rounding(runtime):
    network = nk.load(model_path("resnet8_int8"))
    network = nk.Network(network.layers[:7], network.input_tensors, network.layers[6].outputs)
    x = nk.random_inputs(network)
    outputs = runtime.load(network, nk.Config("CpuRef", nk.BackendOptions("CpuRef", Rounding="single"))).run(x)
    last = nk.compare(network, x, outputs).layers.iloc[-1]
    assert (last.verdict, last.cause) == ("close", "rounding mode")
    strict = nk.compare(network, x, outputs, tolerance=0).layers.iloc[-1]
    assert (strict.verdict, strict.cause) == ("fault", "rounding mode")


def test_float_outputs_alone_can_be_cleared_as_float_rounding(runtime):
    network, x = nk.examples.network("float32"), nk.examples.sample("float32")
    outputs = {name: np.nextafter(y, np.float32(0)) for name, y in runtime.load(network).run(x).items()}
    last = nk.compare(network, x, outputs).layers.iloc[-1]
    assert (last.verdict, last.cause) == ("close", "float rounding")


def test_a_stray_index_in_the_dump_is_blamed_and_the_comparison_goes_on(runtime):
    builder = nk.Builder()
    best = builder.apply(nk.ops.ArgMinMax(function="max", axis=1), builder.input("x", (2, 4)), name="best")
    rows = builder.apply(nk.ops.Gather(axis=0), builder.constant(np.eye(4, dtype=np.float32)), best, name="rows")
    network = builder.build(builder.softmax(rows))
    tensors = runtime.load(network).tensors(nk.random_inputs(network))
    layers = nk.compare(network, None, tensors | {"best": np.array([0, 99])}).layers
    assert list(layers.verdict) == ["fault", "missing", "exact"]
    assert "cannot run on the dumped inputs" in layers.explanation[1]


def test_a_wrong_shape_is_a_fault_of_that_layer(runtime):
    tensors = runtime.load(NETWORK).tensors(X)
    result = nk.compare(NETWORK, X, tensors | {WRITTEN["conv_2"]: tensors[WRITTEN["conv_2"]][..., 1:]})
    assert faults(result) == {"conv_2": "wrong shape"}
    assert result.detail().plot().axes


def test_an_onnx_dump_is_in_the_files_layout(runtime):
    network = nk.load(model_path("mnist_f32.onnx"))
    tensors = runtime.load(network).tensors(nk.random_inputs(network))
    assert set(nk.compare(network, None, tensors).layers.verdict) == {"exact"}


def test_a_dump_that_does_not_fit_says_why(dump):
    name = WRITTEN["conv_2"]
    for inputs, given, message in (
        (X, {name.upper(): dump[name]}, f"Did you mean {name!r}"),
        (X, {name: dump[name].astype(np.float32)}, "as float32"),
        (None, {name: dump[name]}, "Give the inputs"),
        (nk.examples.sample(index=1), dump, "other values"),
        (X, "absent.npz", "Cannot read"),
    ):
        with pytest.raises(nk.NnkitError, match=message):
            nk.compare(NETWORK, inputs, given)
    with pytest.warns(nk.NnkitWarning, match="no 'scratch'"):
        nk.compare(NETWORK, X, dump | {"scratch": X})


def as_int8(pixels):
    return (pixels.astype(int) - 128).astype(np.int8)


MISTAKES = {
    "scaled by 2 and offset by -1": ("resnet8_f32", lambda p: p / np.float32(255), lambda p: p / np.float32(127.5) - 1),
    "channel order is reversed": ("resnet8_int8", as_int8, lambda p: as_int8(p[..., ::-1])),
    "has the channels first": ("resnet8_int8", as_int8, lambda p: as_int8(p.transpose(0, 3, 1, 2).reshape(p.shape))),
    "bytes are unsigned": ("resnet8_int8", as_int8, lambda p: p.view(np.int8)),
}


@pytest.mark.parametrize("has_input", [True, False])
@pytest.mark.parametrize("how", MISTAKES)
def test_an_app_whose_input_is_not_the_users_is_told_how_and_no_layer_is_blamed(runtime, how, has_input):
    name, ours, theirs = MISTAKES[how]
    network, pixels = nk.load(model_path(name)), photo_for(nk.TensorInfo((1, 32, 32, 3), np.dtype(np.uint8)))
    dump = runtime.load(network).tensors(theirs(pixels))
    dump = {name: array for name, array in dump.items() if has_input or name not in network.inputs}
    result = nk.compare(network, ours(pixels), dump)
    assert (result.agrees, faults(result)) == (False, {})
    assert how in " ".join(str(result).split())


def test_state_that_the_last_call_left_is_told_and_no_layer_is_blamed(runtime):
    network = nk.load(model_path("mnist_lstm_f32"))
    model, x = runtime.load(network), nk.random_inputs(network)
    model.run(x)
    result = nk.compare(network, x, model.run(x))
    assert (result.agrees, faults(result)) == (False, {})
    assert "state that an earlier call left" in " ".join(str(result).split())
