"""What the verdict, the impact and the headline say where a layer alone tells too little."""

import ctypes
import json
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from onnxruntime.quantization import quantize_dynamic
from planting import backend_with, editing
from shared_files import all_models, load_shared, shared

import nnkit as nk
from nnkit.comparison import fusion, impact

INT8, X = nk.examples.network(), nk.examples.sample()
FLOAT, FLOAT_X = nk.examples.network("float32"), nk.examples.sample("float32")


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def onnx_file(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    model.graph.initializer.extend(from_array(value, name) for name, value in constants.items())
    return model.SerializeToString()


def planted(workloads, network=FLOAT, inputs=FLOAT_X, others=(), **options):
    with nk.dynamic_backends(Npu=backend_with(workloads)):
        return nk.compare(network, inputs, ["Npu", *others], **options)


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer").cause.to_dict()


def words(result):
    return " ".join(repr(result).split())


def chain(depth, width=8):
    builder = nk.Builder()
    x = builder.input("x", (1, width))
    for index in range(depth):
        x = builder.dense(x, np.eye(width, dtype=np.float32), name=f"dense_{index}")
    return builder.build(x)


def test_a_real_run_that_gives_nan_is_a_fault_in_an_evaluation_too():
    nan = {"dense": lambda layer: nk.Workload(layer.reference, run_into=lambda _, out: out[0].fill(np.nan))}
    assert faults(planted(nan)) == {"dense": "real run only"}
    with nk.dynamic_backends(Npu=backend_with(nan)):
        assert nk.evaluate(FLOAT, [FLOAT_X], "Npu").scores.samples_with_faults.item() == 1


def test_a_search_that_stops_early_does_not_agree(monkeypatch):
    class Fusing(backend_with({})):
        def optimize_subgraph(self, graph):
            model = nk.Runtime().load(graph.as_network())
            gain = 2 if len(graph.layers) > 2 else 1
            return nk.OptimizationViews().substitute(graph, lambda x: [y * gain for y in model.run(x).values()])

    monkeypatch.setattr(fusion, "MOST_COMPILED_PER_LAYER", 0)
    with nk.dynamic_backends(Fusing):
        result = nk.compare(chain(6), None, "Fusing")
    assert not result.agrees
    assert "stopped early" in words(result)


@pytest.mark.parametrize("overwrites", ["data", "weights"])
def test_a_workload_that_overwrites_what_it_reads_harms_no_other(overwrites):
    def scribbling(layer):
        def run(x):
            y, target = layer.reference(x), x if overwrites == "data" else layer.inputs[1].value
            ctypes.memset(target.ctypes.data, 0, target.nbytes)
            return y

        return run

    network = nk.examples.network()
    weights = network.layer("conv_2").inputs[1].value.copy()
    result = planted({"conv_2": scribbling}, network, X, ["EthosnRef"])
    assert faults(result) == {"conv_2": "overwritten input"}
    np.testing.assert_equal(network.layer("conv_2").inputs[1].value, weights)


def test_impact_is_what_one_layers_error_does_to_the_output():
    """The first error is the larger, but lies in a value that the output hardly reads."""
    builder = nk.Builder()
    first = builder.dense(builder.input("x", (1, 2)), np.eye(2, dtype=np.float32), name="first")
    network = builder.build(builder.dense(first, np.float32([[1, 0.01]]), name="second"))
    edits = {"first": editing(lambda y: y * np.float32([1, 2])), "second": editing(lambda y: y * np.float32(1.1))}
    result = planted(edits, network, np.ones((1, 2), np.float32))
    np.testing.assert_allclose(result.layers.impact, [0.01 / 1.01, 0.1], rtol=1e-4)
    np.testing.assert_allclose(result.layers.mean_error, [0.5, 0.1], rtol=1e-4)
    assert result.detail().layer.name == "second"
    assert words(result).index("second (layer 1") < words(result).index("first (layer 0")


def test_probes_are_bounded_and_the_summary_says_who_got_none(monkeypatch):
    monkeypatch.setattr(impact, "MOST_PROBES", 16)
    gains = {f"dense_{index}": np.float32(2 if index == 37 else 1.001) for index in range(60)}
    result = planted({name: editing(lambda y, gain=gain: y * gain) for name, gain in gains.items()}, chain(60), None)
    assert result.detail().layer.name == "dense_37"
    assert f"Not measured for {result.layers.impact.isna().sum()} layers" in words(result)


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_excuses_no_error_beside_it(fill):
    network = nk.load(onnx_file("(float[1,4,8,8] s, float[1,1,8,8] m) => (float[1,4,8,8] y) { y = Add(s, m) }"))
    x = {"s": normal(1, 4, 8, 8), "m": np.triu(np.full((1, 1, 8, 8), fill, np.float32), 1)}
    assert list(faults(planted({"y": lambda _: lambda s, m: (s * np.float32(1.1) + m,)}, network, x))) == ["y"]
    assert planted({"y": editing(lambda y: np.where(y > -9, np.nextafter(y, 0), y))}, network, x).agrees


def test_one_step_on_every_value_is_a_fault_unless_the_user_allows_it():
    high = {"conv_2": editing(lambda y: np.minimum(y, 126) + np.int8(1))}
    assert faults(planted(high, INT8, X)) == {"conv_2": "zero-point offset"}
    assert planted(high, INT8, X, tolerance=1).agrees


def test_no_tolerance_in_steps_excuses_an_index():
    network = nk.load(onnx_file("(float[1,10] x) => (int64[1] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"))
    with pytest.warns(nk.NnkitWarning, match="tolerance 5 applies to no tensor"):
        assert not planted({"y": editing(lambda y: y ^ 1)}, network, normal(1, 10), tolerance=5).agrees


def test_a_near_tie_changes_the_answer_though_every_layer_only_rounds(tmp_path):
    nudged = {"dense_0": editing(lambda y: y + np.float32([0, 2e-6]))}
    result = planted(nudged, chain(1, 2), np.float32([[1.000001, 1]]), class_names=["cat", "dog"])
    assert result.agrees
    for phrase in "gives another answer than CpuRef", "is 1 (dog), where CpuRef has 0 (cat)", "nk.evaluate":
        assert phrase in words(result)
    result.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["candidates"][0]["changes_answer"]


def test_class_names_of_another_model_are_not_used():
    with pytest.warns(nk.NnkitWarning, match="12 class names .* 10 classes"):
        assert "(e)" not in str(nk.compare(INT8, X, "CpuRef", class_names=list("abcdefghijkl")))


def test_a_useless_reference_judges_nothing():
    for result, why in (
        (nk.compare(FLOAT, FLOAT_X * np.nan, "CpuRef"), "all NaN"),
        (nk.compare(FLOAT, FLOAT_X, "CpuRef", reference="EthosnRef"), "ran none of the layers"),
    ):
        assert not result.agrees
        assert "could not be compared" in words(result)
        assert why in words(result)


@pytest.mark.parametrize("spoil", [lambda weights: weights.transpose(0, 2, 1, 3).copy(), np.zeros_like])
@pytest.mark.parametrize("form", [INT8, FLOAT], ids=["int8", "float"])
def test_a_converter_that_spoils_weights_is_told_so(spoil, form):
    layer = form.layer("conv_2")
    x, weights, bias = layer.inputs
    spoilt = replace(layer, inputs=(x, replace(weights, value=spoil(weights.value)), bias))
    converted = replace(form, layers=[spoilt if other is layer else other for other in form.layers])
    assert faults(nk.compare(FLOAT, FLOAT_X, converted)) == {"conv_2": "wrong weights"}


def test_a_healthy_dynamic_range_file_has_no_fault(tmp_path, recwarn):
    """The positions are constant, so their quantized table is folded into floats."""
    text = """(int64[1,4] i) => (float[1,4,16] y) {
        e = Gather(t, i)  p = Gather(u, at)  s = Add(e, p)  h = MatMul(s, w)  r = Relu(h)  y = MatMul(r, v) }"""
    tables = {"t": normal(50, 384), "u": normal(8, 384), "at": np.arange(4)}
    (tmp_path / "a.onnx").write_bytes(onnx_file(text, **tables, w=normal(384, 32), v=normal(32, 16)))
    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert nk.compare(nk.load(tmp_path / "a.onnx"), [[1, 2, 3, 4]], nk.load(tmp_path / "b.onnx")).agrees
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]


def test_a_float16_infinity_is_an_overflow():
    wide, half = (
        nk.load(onnx_file(f"({t}[1,32] x) => ({t}[1,32] y) {{ y = Mul(x, x) }}")) for t in ("float", "float16")
    )
    assert faults(nk.compare(wide, normal(1, 32) * 300, half)) == {"y": "overflow"}


@pytest.mark.parametrize(("kind", "name"), [("float16", "float16"), ("bfloat16", "bfloat16"), ("float8_e4m3fn", "FP8")])
def test_each_narrow_float_goes_by_its_name(kind, name):
    narrow = editing(lambda y: y.astype(nk.dtypes.named(kind)).astype(np.float32))
    assert planted({"conv_2": narrow}).layers.set_index("layer").cause["conv_2"] == f"{name} precision"


def test_channels_first_is_compared_with_channels_last():
    w, k = normal(8, 3, 3, 3), normal(1, 8, 1, 1)
    text = "(float[1,3,12,10] x) => (float[1,8,12,10] y) { c = Conv<pads = [1,1,1,1]>(x, w)  y = Sub(k, c) }"
    source = nk.load(onnx_file(text, w=w, k=k))
    for order, expected in ((1, []), (-1, ["difference"])):
        builder = nk.Builder()
        y = builder.conv2d(builder.input("input", (1, 12, 10, 3)), w.transpose(0, 2, 3, 1), np.zeros(8))
        operands = [builder.constant(k.reshape(1, 1, 1, 8)), y][::order]
        converted = builder.build(builder.apply(nk.ops.Subtraction(), *operands, name="difference"))
        assert list(faults(nk.compare(source, normal(1, 3, 12, 10), converted))) == expected


LARGE = ("deeplab", "hand", "mobilenet_v2_224_uint8", "movenet", "selfie", "squeezenet", "ultraface", "yamnet")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * name.startswith(LARGE)) for name in all_models()]
)
def test_no_built_in_backend_raises_a_false_alarm(name):
    """A photo, where the model takes one. Other tests compare on random data."""
    network = load_shared(name)
    try:
        scaling = None if network.input_tensors[0].bits == 8 or network.metadata.normalization else "-1..1"
        inputs = nk.image_input(shared("inputs/photos/parrot.jpg"), network, scaling)
    except nk.NnkitError:
        inputs = None
    nk.compare(network, inputs).assert_close()


def test_labels_that_are_out_of_range_or_off_by_one_get_a_message():
    images, labels = (values[::25] for values in nk.examples.samples())
    with pytest.raises(nk.NnkitError, match="none of this model's classes"):
        nk.evaluate(INT8, images, "CpuRef", labels=labels + 10, layers=False)
    with pytest.warns(nk.NnkitWarning, match="one too high"):
        nk.evaluate(INT8, images, "CpuRef", labels=(labels + 1) % 10, layers=False)
