from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper, parser
from oracles import LiteRT
from saved_onnx import in_ort

import nnkit as nk
from nnkit import ops
from nnkit.display.text import short
from nnkit.formats.onnx.writing import write_onnx
from nnkit.formats.tflite import write_tflite
from nnkit.graph import run_reference

NET = nk.examples.network("float32")
IMAGES = nk.examples.samples("float32")[0]
RNG = np.random.default_rng(0)


def from_onnx(graph, **constants):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(v), name) for name, v in constants.items())
    return nk.load(model.SerializeToString())


def tensors(network, x):
    return run_reference(network.layers, {t.name: t.quantize(x).reshape(t.shape) for t in network.input_tensors})


def outputs(network, samples):
    output = network.output_tensors[0]
    return np.array([output.dequantize(tensors(network, x)[output.name]) for x in samples])


def error(network, quantized, samples):
    expected = outputs(network, samples)
    return np.linalg.norm(outputs(quantized, samples) - expected) / np.linalg.norm(expected)


def dense(inputs=64, bias=True):
    b, rng = nk.Builder(), np.random.default_rng(1)
    return b.build(b.dense(b.input("x", (1, inputs)), rng.normal(size=(32, inputs)), np.ones(32) if bias else None))


def test_fitting_beats_plain_rounding_on_unseen_samples():
    # By the logits, since one doubtful sample has most of the error in the probabilities.
    net = replace(NET, layers=NET.layers[:-1], output_tensors=NET.layers[-1].inputs)
    plain, fitted = (nk.quantize(net, IMAGES[:30], weights="int4", method=method) for method in ("plain", "fitted"))
    assert error(net, fitted, IMAGES[30:70]) < 0.6 * error(net, plain, IMAGES[30:70])


def test_biases_take_up_the_mean_error_of_rounded_weights():
    net, samples = dense(), RNG.normal(5, 0.1, (80, 1, 64))
    shifts = [
        np.abs((outputs(nk.quantize(net, samples[:50], activations="float", method=m), samples[50:])
                - outputs(net, samples[50:])).mean(axis=0)).mean()
        for m in ("plain", "fitted")
    ]  # fmt: skip
    assert shifts[1] < 0.1 * shifts[0]


def test_weights_make_up_for_each_other_where_inputs_are_correlated():
    net, samples = dense(bias=False), RNG.normal(size=(250, 1, 6)) @ RNG.normal(size=(6, 64))
    plain, fitted = (
        nk.quantize(net, samples[:200], activations="float", weights="int4", method=m) for m in ("plain", "fitted")
    )
    assert error(net, fitted, samples[200:]) < 0.5 * error(net, plain, samples[200:])


@pytest.mark.parametrize("spoilt", [np.s_[7], np.s_[7, 0, 3]], ids=["a sample", "a value"])
def test_an_outlier_does_not_ruin_the_ranges(spoilt):
    net, samples = dense(), RNG.normal(size=(90, 1, 64))
    clean = error(net, nk.quantize(net, samples[:60]), samples[60:])
    samples[spoilt] = 1000
    assert error(net, nk.quantize(net, samples[:60]), samples[60:]) < 4 * clean
    with pytest.warns(nk.NnkitWarning, match="loses the answers"):
        assert error(net, nk.quantize(net, samples[:60], method="plain"), samples[60:]) > 20 * clean


def test_a_generator_that_refills_one_buffer_gives_the_same_network():
    def refilled(buffer=np.zeros_like(IMAGES[0])):  # noqa: B008
        for image in IMAGES[:5]:
            buffer[...] = image
            yield buffer

    assert write_tflite(nk.quantize(NET, refilled())) == write_tflite(nk.quantize(NET, IMAGES[:5]))


@pytest.mark.parametrize("method", ["fitted", "plain"])
@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization(x, s)",
        "q = Mul(x, x)  m = ReduceMean(q)  a = Add(m, e)  r = Sqrt(a)  y = Div(x, r)",
        "p = Softmax(x)  y = Log(p)",
        "h = MatMul(x, w)  p = Sigmoid(h)  y = Reciprocal(p)",
        "h = MatMul(x, w)  r = Relu(h)  a = Add(r, e)  y = Log(a)",
        "h = MatMul(x, w)  y = Div(h, x)",
    ],
)
@pytest.mark.filterwarnings("ignore:Quantizing loses")
def test_finite_data_never_becomes_nan_or_infinite(body, method):
    net = from_onnx(f"(float[1,4,64] x) => (float[1,4,64] y) {{ {body} }}", s=np.ones(64), e=1e-6, w=np.eye(64))
    x = RNG.normal(size=(1, 4, 64)).astype(np.float32)
    x[0, 0, 0] = 80
    assert all(np.isfinite(value).all() for value in tensors(net, x).values())
    assert all(np.isfinite(value).all() for value in tensors(nk.quantize(net, [x], method=method), x).values())


def test_a_normalization_stays_whole_between_integer_layers():
    graph = "(float[4,64] x) => (float[4,64] y) { h = MatMul(x, w)  n = LayerNormalization(h, s, s)  y = MatMul(n, w) }"
    net = from_onnx(graph, s=np.full(64, 2), w=RNG.normal(size=(64, 64)))
    kinds = [layer.op for layer in nk.quantize(net, RNG.normal(size=(4, 4, 64))).layers]
    assert kinds[:2] + kinds[-2:] == ["FullyConnected", "Dequantize", "Quantize", "FullyConnected"]
    assert not {"Quantize", "Dequantize"} & set(kinds[2:-2])


def test_a_mask_of_ten_thousand_does_not_swallow_the_scores():
    graph = "(float[4,8] x) => (float[4,8] y) { h = MatMul(x, w)  a = Add(h, mask)  y = Softmax(a) }"
    net, samples = from_onnx(graph, w=np.eye(8), mask=np.triu(np.full((4, 8), -1e4), 3)), RNG.normal(size=(20, 4, 8))
    assert error(net, nk.quantize(net, samples), samples) < 0.02


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic", "float"])
def test_every_precision_runs_in_litert_as_on_cpuref(activations, weights):
    quantized = nk.quantize(NET, IMAGES[:8], activations=activations, weights=weights)
    for layer in quantized.layers:
        if ops.Trait.HAS_WEIGHTS in layer.attributes.traits:
            assert layer.inputs[0].dtype == (activations if "int" in activations else "float32")
            assert (layer.inputs[1].dtype.name, layer.attributes.weight_only) == (weights, activations == "float")
    x = quantized.inputs["image"].quantize(IMAGES[9]).reshape(NET.inputs["image"].shape)
    (theirs,) = LiteRT(quantized).run({"image": x}).values()
    np.testing.assert_allclose(theirs, tensors(quantized, IMAGES[9])["probabilities"], rtol=0, atol=1e-5)
    assert theirs.argmax() == outputs(NET, IMAGES[9:10]).argmax()


def test_int4_weights_come_in_blocks_and_stay_small():
    net, samples = dense(512), RNG.normal(size=(8, 1, 512)).astype(np.float32)
    blocks, rows = (nk.quantize(net, samples, activations="float", weights="int4", block_size=b) for b in (32, None))
    assert [q.layers[0].inputs[1].quantization.block_size for q in (blocks, rows)] == [32, None]
    assert len(write_tflite(blocks)) < 0.18 * len(write_tflite(net))
    (theirs,) = LiteRT(blocks).run({"x": samples[0]}).values()
    np.testing.assert_allclose(theirs, outputs(blocks, samples[:1])[0], atol=1e-4)


@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic", "float"])
def test_an_embedding_table_is_quantized(activations):
    graph = "(int64[5] x) => (float[5,32] y) { e = Gather(table, x)  y = MatMul(e, w) }"
    net, samples = from_onnx(graph, table=RNG.normal(size=(900, 32)), w=np.eye(32)), RNG.integers(0, 900, (30, 5))
    quantized = nk.quantize(net, samples, activations=activations)
    assert len(write_tflite(quantized)) < 0.3 * len(write_tflite(net))
    assert error(net, quantized, samples) < 0.03


def test_a_layers_choice_goes_before_its_operators_and_that_before_the_rest():
    chosen = {"conv_2": "float", "Convolution2d": "int16", "*": "int8"}
    quantized = nk.quantize(NET, IMAGES[:2], activations=chosen, weights={"conv_1": "int4"})
    types = {layer.name: [t.dtype.name for t in layer.inputs[:2]] for layer in quantized.layers}
    assert (types["conv_1"], types["conv_2"]) == (["int16", "int4"], ["float32", "int8"])
    assert types["probabilities"] == ["int8"]


def test_every_name_that_a_comparison_shows_is_accepted():
    b = nk.Builder()
    x = b.input("x", (1, 8))
    for index in range(2):
        x = b.dense(
            x, np.eye(8), name=f"a/long/way/into/the/model/block_{index}/with/a/dense/layer/of/its/very/own/MatMul"
        )
        x = b.apply(ops.Activation(function="relu"), x, name=f"relu_{index}")
        x = b.apply(ops.ElementwiseUnary(function="sin"), x, name=f"wave_{index}{'_wave' * 12}_{index}")
    net, samples = b.build(x), [np.ones((1, 8))]
    names = {layer.name for layer in (*net.layers, *nk.quantize(net, samples).layers)}
    for name in names | set(map(short, names)):
        nk.quantize(net, samples, keep_float=[name], method="plain")
    wide = nk.quantize(net, samples, activations={"relu_1": "int16"})
    assert [layer.inputs[0].dtype for layer in wide.layers if layer.op == "FullyConnected"] == [np.int8, np.int16]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activations": "int4"}, "activations can be"),
        ({"weights": {"conv_1": 8}}, "weights can be"),
        ({"weights": {"conv1": "int4"}}, "Did you mean 'conv_1'"),
        ({"method": "best"}, "method can be"),
        ({"block_size": 5}, "multiple of 32"),
    ],
)
def test_a_bad_choice_is_refused(options, cause):
    with pytest.raises(nk.NnkitError, match=cause):
        nk.quantize(NET, IMAGES[:1], **options)


def test_a_network_whose_weights_are_narrow_already_gets_integer_data():
    narrow = nk.quantize(NET, IMAGES[:8], activations="float", weights="int4", method="plain")
    quantized = nk.quantize(narrow, IMAGES[:16])
    assert all(layer.inputs[0].dtype == np.int8 for layer in quantized.layers)
    assert error(narrow, quantized, IMAGES[30:70]) < error(NET, narrow, IMAGES[30:70])


def test_a_float16_layer_that_stays_float_gets_float16():
    builder, weights = nk.Builder(), np.random.default_rng(0).normal(size=(8, 8)).astype(np.float16)
    first = builder.dense(builder.input("x", (1, 8), np.float16), weights)
    network = builder.build(builder.dense(first, weights, name="kept"))
    quantized = nk.quantize(network, [nk.random_inputs(network, seed) for seed in range(16)], keep_float=["kept"])
    assert quantized.layer("kept").inputs[0].dtype == np.float16
    nk.compare(quantized, None, ["GpuAcc", "TosaRef", "LiteRT", "OnnxRuntime"]).assert_close()
    nk.compare(network, None, quantized).assert_close()


HEAD = {"w": RNG.normal(size=(8, 4)) / 3, "v": RNG.normal(size=(8, 3)) / 3, "pixels": 640}
ROWS = RNG.normal(size=(12, 16, 8)).astype(np.float32)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("a = MatMul(x, w)  p = Sigmoid(a)  b = Mul(p, pixels)  c = MatMul(x, v)  s = Sigmoid(c)"
         "  y = Concat <axis = 1> (b, s)", HEAD),
        ("a = MatMul(x, w)  s = Sigmoid(a)  y = Mul(s, pixels)",
         {"w": np.c_[HEAD["w"], HEAD["v"]], "pixels": [640] * 4 + [1] * 3}),
        ("y = MatMul(x, w)", {"w": np.c_[640 * HEAD["w"], HEAD["v"] / 2]}),
    ],
    ids=["joined", "scaled", "dense"],
)  # fmt: skip
def test_scores_beside_boxes_in_pixels_survive(body, constants):
    net = from_onnx(f"(float[16,8] x) => (float[16,7] y) {{ {body} }}", **constants)
    quantized = nk.quantize(net, ROWS[:8])
    assert np.abs(outputs(quantized, ROWS[8:]) - outputs(net, ROWS[8:]))[..., 4:].mean() < 0.01
    assert "small values would be lost" in quantized.kept_float["y"]
    assert "a" not in quantized.kept_float


def test_outputs_of_like_sizes_stay_integer():
    graph = "(float[16,8] x) => (float[16,7] y) { a = MatMul(x, w)  c = MatMul(x, v)  s = Sigmoid(c)"
    quantized = nk.quantize(from_onnx(graph + " y = Concat <axis = 1> (a, s) }", **HEAD), ROWS)
    assert (quantized.kept_float, quantized.outputs["y"].dtype) == ({}, np.int8)


def test_lost_answers_are_warned_of_with_the_layer():
    graph = (
        "(float[16,8] x) => (float[16,8] y) { even = MatMul(x, e)  uneven = MatMul(even, w)  y = MatMul(uneven, v) }"
    )
    spread = np.diag([3000] + [1] * 7)
    net = from_onnx(graph, e=np.eye(8), w=spread, v=np.linalg.inv(spread))
    with pytest.warns(nk.NnkitWarning, match=r"loses the answers.* most in (y|uneven)\b.*nk\.repair"):
        nk.quantize(net, ROWS)
    assert error(net, nk.quantize(net, ROWS, keep_float=["uneven", "y"]), ROWS) < 0.03


def test_the_result_says_what_stayed_in_float_and_why():
    body = "h = MatMul(x, w)  n = LayerNormalization(h, s)  k = MatMul(n, w)  y = Sin(k)"
    net = from_onnx(f"(float[16,8] x) => (float[16,8] y) {{ {body} }}", w=np.eye(8), s=np.ones(8))
    quantized = nk.quantize(net, ROWS, keep_float=["k"])
    assert [quantized.kept_float.get(name) for name in "hnky"] == [
        *(None, "it is part of a normalization", "it was asked for", "it has no integer form")
    ]
    assert "it has no integer form" in quantized._repr_html_()


@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("a = Add(h, three)  c = Clip(a, zero, six)  m = Mul(h, c)  y = Div(m, six)", "hard_swish"),
        ("a = Add(h, three)  c = Clip(a, zero, six)  g = Div(c, six)  y = Mul(g, h)", "hard_swish"),
        ("g = HardSigmoid <alpha = 0.1666667> (h)  y = Mul(h, g)", "hard_swish"),
        ("g = HardSigmoid (h)  y = Mul(h, g)", None),
        ("n = Neg(h)  e = Exp(n)  d = Add(e, one)  y = Div(h, d)", "sigmoid"),
        ("g = Sigmoid(h)  y = Mul(h, g)", "sigmoid"),
        ("d = Div(h, root)  e = Erf(d)  a = Add(e, one)  m = Mul(h, a)  y = Div(m, two)", "gelu"),
        ("r = Tanh(h)  y = Div(r, six)", "tanh"),
    ],
)
def test_activations_stay_in_integers_however_they_are_spelt(body, function):
    numbers = {"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5}
    net = from_onnx(f"(float[16,8] x) => (float[16,8] y) {{ h = MatMul(x, w)  {body} }}", w=2 * np.eye(8), **numbers)
    saved = nk.load(write_tflite(nk.quantize(net, ROWS[:8])))
    assert {tensor.dtype.name for tensor in saved.activations} == {"int8"}
    assert [layer.attributes.function for layer in saved.layers if layer.op == "Activation"] == [function] * bool(
        function
    )
    assert error(net, saved, ROWS[8:]) < 0.04


@pytest.mark.parametrize("body", ["y = HardSwish(h)", "g = Sigmoid(h)  y = Mul(h, g)"])
def test_no_steps_are_spent_on_values_that_an_activation_ignores(body):
    graph = f"(float[16,8] x) => (float[16,8] y) {{ k = MatMul(x, w)  h = Add(k, b)  {body} }}"
    net = from_onnx(graph, w=np.eye(8), b=[-200] + [0] * 7)
    assert error(net, nk.quantize(net, ROWS[:8]), ROWS[8:]) < 0.05


def test_float16_keeps_what_would_overflow_in_float32():
    body = "fine = MatMul(x, e)  large = MatMul(fine, up)  back = MatMul(large, down)  y = MatMul(back, e)"
    net = from_onnx(
        f"(float[16,8] x) => (float[16,8] y) {{ {body} }}", e=np.eye(8), up=5e4 * np.eye(8), down=np.eye(8) / 5e4
    )
    half = nk.quantize(net, ROWS, activations="float16", weights="float16")
    assert half.kept_float == dict.fromkeys(["large", "back"], "its values are too large for float16")
    assert [half.layer(name).inputs[1].dtype for name in ("fine", "y")] == [np.float16] * 2
    for results in (in_ort(write_onnx(half), {"x": ROWS[0]}), LiteRT(half).run({"x": ROWS[0]})):
        np.testing.assert_allclose(results["y"], ROWS[0], atol=5e-3)


def test_float16_weights_halve_the_file_and_leave_the_data():
    net, samples = dense(512), RNG.normal(size=(2, 1, 512)).astype(np.float32)
    half = nk.quantize(net, samples, activations="float", weights="float16")
    assert {tensor.dtype.name for tensor in half.activations} == {"float32"}
    for write in (write_tflite, write_onnx):
        assert len(write(half)) < 0.52 * len(write(net))
        assert 0 < error(net, nk.load(write(half)), samples) < 1e-3


@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic"])
def test_a_dense_layer_can_have_one_scale(activations):
    net, samples = dense(), RNG.normal(size=(20, 1, 64))
    quantized = nk.quantize(net, samples, activations=activations, per_channel_dense=False)
    assert np.ndim(quantized.layers[0].inputs[1].scale) == 0
    assert error(net, quantized, samples) < 0.03


def test_progress_is_one_count_that_never_goes_back():
    reports = []
    nk.quantize(NET, IMAGES[:4], progress=nk.Progress(lambda _, *counts: reports.append(counts)))
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, 100), (100, 100))
