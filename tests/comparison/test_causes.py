from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from planting import backend_with, editing
from shared_files import model_path, photo_for

import nnkit as nk

NETWORK, X = nk.examples.network(), nk.examples.sample()


def rounding(mode):
    return nk.Config("CpuRef", nk.BackendOptions("CpuRef", Rounding=mode))


def differing(result):
    return result.layers[result.layers.verdict.isin(["close", "fault"])]


def cause_of(edit, dtype="int8"):
    with nk.dynamic_backends(Acme=backend_with({"conv_2": editing(edit)})):
        row = differing(nk.compare(nk.examples.network(dtype), nk.examples.sample(dtype), "Acme"))
    return row.cause.item(), row.confidence.item()


@pytest.mark.parametrize(("mode", "expected"), [("LiteRT", 12), ("double", 12), ("Single", 11), ("FLOAT", 11)])
def test_cpu_ref_rounds_as_asked(runtime, mode, expected):
    builder = nk.Builder()
    x = builder.input("x", (1, 1, 1, 1), np.int8, nk.Quantization(1583594044 / 2**40))
    weights = builder.constant(np.ones((1, 1, 1, 1), np.int8), nk.Quantization(1))
    y = builder.conv2d(x, weights, np.array([7984], np.int32), quantization=nk.Quantization(1))
    outputs = runtime.load(builder.build(y), rounding(mode)).run(np.zeros((1, 1, 1, 1), np.int8))
    assert outputs[y.name].item() == expected


def test_a_reference_that_rounds_otherwise_is_explained_too():
    rows = differing(nk.compare(NETWORK, X, {"usual": "CpuRef"}, reference=rounding("single")))
    assert set(rows.cause) == {"rounding mode"}
    assert rows.explanation.str.startswith("differs from a reference that").all()


def test_ethosn_refs_multiplier_and_winograd_are_confirmed():
    winograd = nk.Config(["EthosnRef", "CpuRef"], nk.BackendOptions("EthosnRef", EnableWinograd=True))
    result = nk.compare(nk.load(model_path("resnet8_int8")), None, {"direct": "EthosnRef", "winograd": winograd})
    convolutions = differing(result).query("op == 'Convolution2d'")
    causes = convolutions.groupby("candidate").cause.agg(set).to_dict()
    assert causes == {"direct": {"16-bit multiplier"}, "winograd": {"16-bit multiplier", "Winograd"}}
    assert set(convolutions.confidence) == {"confirmed"}
    result.assert_close()


@pytest.mark.parametrize("share", [0.002, 0.05, 1])
def test_noise_is_unknown_rather_than_guessed(share):
    def scramble(y):
        rng = np.random.default_rng(1)
        return np.where(rng.random(y.shape) < share, rng.integers(-128, 128, y.shape), y).astype(y.dtype)

    assert cause_of(scramble) == ("unknown", "")


def test_a_fault_is_confirmed_in_a_backend_that_also_rounds_otherwise():
    def without_zero_point(layer):
        forgetful = replace(layer.inputs[0], quantization=nk.Quantization(layer.inputs[0].scale, 0))
        return partial(replace(layer, inputs=(forgetful, *layer.inputs[1:])).reference, rounding="16-bit")

    with nk.dynamic_backends(Acme=backend_with({"conv_1": without_zero_point})):
        row = differing(nk.compare(NETWORK, None, "Acme"))
    assert (row.cause.item(), row.confidence.item()) == ("zero-point offset", "confirmed")


def test_a_mistake_in_nearly_all_channels_is_not_put_down_to_their_scales():
    with nk.dynamic_backends(Acme=backend_with({"conv_2": lambda x: replace(x, inputs=x.inputs[:2]).reference})):
        assert differing(nk.compare(NETWORK, None, "Acme")).cause.item() == "unknown"


def test_wrapping_is_confirmed_in_a_backend_that_also_rounds_otherwise():
    def wrapping(layer):
        output = replace(layer.outputs[0], dtype=np.int32)
        wide = replace(layer, attributes=replace(layer.attributes, activation=None), outputs=[output])
        return lambda x: (wide.reference(x, rounding="single")[0].astype(np.int8),)

    network = nk.load(model_path("person_detect_int8"))
    with nk.dynamic_backends(Acme=backend_with({network.layers[2].name: wrapping})):
        row = differing(nk.compare(network, None, "Acme"))
    assert (row.cause.item(), row.confidence.item()) == ("overflow", "confirmed")


@pytest.mark.parametrize("bits", [14, 16, 17])
def test_an_accumulator_that_saturates_on_the_way_is_given_its_width(bits):
    config = nk.Config(["NarrowAccumulator", "CpuRef"], nk.BackendOptions("NarrowAccumulator", AccumulatorBits=bits))
    with nk.dynamic_backends(Path(__file__).parents[2] / "examples/plugins/Example_Narrow_backend.py"):
        layers = nk.compare(NETWORK, X, config).layers.set_index("layer")
    assert layers.explanation["conv_2"].endswith(f"more than {bits} bits")


def test_a_pattern_alone_is_only_likely():
    def spoil(where):
        def edit(y):
            y[where] = 99
            return y

        return edit

    assert cause_of(spoil(np.s_[:, -1])) == ("padding", "likely")
    assert cause_of(spoil(np.s_[..., 3])) == ("per-channel scales", "likely")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda y: np.nextafter(y, np.float32(9)), ("float rounding", "likely")),
        (lambda y: y.astype(np.float16).astype(np.float32), ("float16 precision", "confirmed")),
        (lambda y: y * np.float32(1.5), ("wrong scale", "likely")),
        (lambda y: np.roll(y, 1, 2), ("shifted output", "confirmed")),
    ],
)
def test_causes_in_float_layers(edit, cause):
    assert cause_of(edit, "float32") == cause


@pytest.mark.slow
def test_xnnpack_differs_on_mobilenet_because_it_rescales_in_float():
    network = nk.load(model_path("mobilenet_v2_224_int8"))
    result = nk.compare(network, photo_for(network.input_tensors[0]), "LiteRT")
    rows = differing(result)
    assert len(rows) > 40
    assert set(zip(rows.verdict, rows.cause, rows.confidence, strict=True)) == {("close", "rounding mode", "confirmed")}
    assert rows.cumulative.max() > 1
    assert rows.explanation.str.contains("a single rounding, in float32 with ties to even").any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dscnn_dynrange", "dtln2_dynrange", "mnist_lstm_int8"])
def test_the_deployed_runtimes_raise_no_false_alarm(name):
    nk.compare(nk.load(model_path(name)), None, ["LiteRT", "OnnxRuntime"]).assert_close()


@pytest.mark.slow
def test_xnnpacks_dynamic_range_layers_are_explained():
    rows = differing(nk.compare(nk.load(model_path("dscnn_dynrange")), None, "LiteRT"))
    assert set(rows.cause[rows.isolated > 1e-4]) == {"dynamic-range quantization"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet8_int8", "resnet8_f32", "dscnn_int8"])
def test_no_built_in_backend_has_a_fault(name):
    nk.compare(nk.load(model_path(name)), None, ["CpuRef", "GpuAcc", "EthosnRef", "TosaRef"]).assert_close()


def to_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize(
    ("name", "rounded"),
    [
        ("float16", lambda x: x.astype(np.float16).astype(np.float32)),
        ("bfloat16", lambda x: x.astype(ml_dtypes.bfloat16).astype(np.float32)),
        ("TF32", to_tf32),
    ],
)
@pytest.mark.parametrize("victim", ["conv_2", NETWORK.layers[-2].name])
def test_operands_that_are_rounded_to_a_narrower_float(name, rounded, victim):
    def narrow(layer):
        x, weights, bias = layer.inputs
        twin = replace(layer, inputs=(x, replace(weights, value=rounded(weights.value)), bias))
        return lambda data: twin.reference(rounded(data))

    with nk.dynamic_backends(Gpu=backend_with({victim: narrow})):
        rows = differing(nk.compare(nk.examples.network("float32"), nk.examples.sample("float32"), "Gpu"))
    assert rows[["layer", "cause", "confidence"]].values.tolist() == [[victim, f"{name} precision", "confirmed"]]


def test_noise_of_that_size_is_not_confirmed_as_a_narrower_float():
    def noisy(y):
        return y * np.random.default_rng(0).normal(1, 3e-4, y.shape).astype(np.float32)

    assert cause_of(noisy, "float32")[1] != "confirmed"


@pytest.mark.parametrize(
    ("edit", "is_float16"),
    [(lambda y: y + np.float32(0.5) - np.float32(0.5), False), (lambda y: y.astype("f2").astype("f4"), True)],
)
def test_tiny_results_that_are_flushed_do_not_prove_float16(edit, is_float16):
    """ONNX Runtime's sigmoid adds a half to an odd function."""
    builder = nk.Builder()
    network = builder.build(builder.apply(nk.ops.Activation(function="sigmoid"), builder.input("x", (1, 64)), name="y"))
    with nk.dynamic_backends(Acme=backend_with({"y": editing(edit)})):
        row = nk.compare(network, np.linspace(-40, -20, 64, dtype=np.float32), "Acme").layers.iloc[0]
    assert ((row.cause, row.confidence) == ("float16 precision", "confirmed")) == is_float16
