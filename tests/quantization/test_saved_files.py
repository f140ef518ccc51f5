"""What runtimes make of the files."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx_models import load, make_model
from oracles import LiteRT
from saved_onnx import checked, in_ort
from tflite_files import unpack

import nnkit as nk
from nnkit import Quantization, Tensor, ops
from nnkit.formats.tflite import write_tflite
from nnkit.graph import Layer, Network, run_reference
from nnkit.graph.network import Metadata

RNG = np.random.default_rng(0)
TOKENS = RNG.normal(size=(8, 1, 6, 32)).astype(np.float32)
NORMALIZATIONS = {
    "n = LayerNormalization (h, s, s)": "LayerNormalization",
    "m = ReduceMean (h, last)  c = Sub (h, m)  q = Pow (c, two)  v = ReduceMean (q, last)  a = Add (v, e)"
    "  r = Sqrt (a)  d = Div (c, r)  k = Mul (d, s)  n = Add (k, s)": "LayerNormalization",
    "q = Mul (h, h)  v = ReduceMean (q, last)  a = Add (v, e)  r = Sqrt (a)  d = Div (h, r)  n = Mul (s, d)": (
        "SimplifiedLayerNormalization"
    ),
}


def kernels(content, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 3
    onnxruntime.InferenceSession(content, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def versions(network):
    return {code.builtinCode: code.version for code in unpack(write_tflite(network)).operatorCodes}


@pytest.mark.parametrize("normalization", NORMALIZATIONS, ids=["whole", "spelt out", "RMS"])
def test_onnx_runtime_runs_each_part_of_a_transformer_as_one_kernel(normalization, tmp_path):
    gelu = "t = Div (u, root)  f = Erf (t)  o = Add (f, one)  p = Mul (u, o)  y = Mul (p, half)"
    graph = (
        f"(float[1,6,32] x) => (float[1,6,32] y) {{ h = MatMul (x, w)  {normalization}  u = MatMul (n, w)  {gelu} }}"
    )
    numbers = {"two": 2, "e": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5, "w": RNG.normal(size=(32, 32)) / 6}
    constants = {name: np.float32(value) for name, value in (numbers | {"s": RNG.uniform(0.5, 1, 32)}).items()}
    net = load(make_model(graph, last=np.int64([-1]), **constants))
    right = run_reference(net.layers, {"x": TOKENS[0]})["y"]
    np.testing.assert_allclose(in_ort(checked(net), {"x": TOKENS[0]})["y"], right, atol=1e-5)
    quantized = nk.quantize(net, TOKENS, activations="dynamic")
    content = checked(quantized)
    assert kernels(content, tmp_path) == {"DynamicQuantizeMatMul": 2, NORMALIZATIONS[normalization]: 1, "Gelu": 1}
    np.testing.assert_allclose(onnxruntime.InferenceSession(content).run(None, {"x": TOKENS[0]})[0], right, atol=0.1)


def test_dynamic_weights_do_not_saturate_pairs_of_products():
    b = nk.Builder()
    net = b.build(b.dense(b.input("x", (4, 64)), np.ones((16, 64)), name="y"))
    x = np.ones((4, 64), np.float32)
    session = onnxruntime.InferenceSession(checked(nk.quantize(net, [x], activations="dynamic", method="plain")))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], 64, rtol=0.01)


@pytest.mark.parametrize("activations", ["dynamic", "float"])
def test_onnx_runtime_folds_the_weights_of_a_convolution_on_float_data(activations, tmp_path):
    graph = "(float[1,4,8,8] x) => (float[1,4,4,4] y) { c = Conv (x, w)  y = Conv <group = 4> (c, d) }"
    net = load(make_model(graph, w=RNG.normal(size=(4, 4, 3, 3)), d=RNG.normal(size=(4, 1, 3, 3))))
    image = {"x": RNG.normal(size=(1, 4, 8, 8)).astype(np.float32)}
    quantized = nk.quantize(net, [image], activations=activations, method="plain")
    content, right = checked(quantized), run_reference(net.layers, image)["y"]
    assert [layer.inputs[1].dtype for layer in nk.load(content).layers if "Conv" in layer.op] == [np.int8] * 2
    assert kernels(content, tmp_path).keys() <= {"Conv", "ReorderInput", "ReorderOutput"}
    np.testing.assert_allclose(in_ort(content, image)["y"], right, atol=0.02 * np.abs(right).max())


@pytest.mark.parametrize(("activations", "depth"), [("int16", 4096), ("int8", 80_000), ("dynamic", 160_000)])
def test_a_long_sum_does_not_wrap_around_in_litert(activations, depth):
    builder, x = nk.Builder(), np.ones((1, depth), np.float32)
    net = builder.build(builder.dense(builder.input("x", x.shape), np.ones((2, depth)), name="y"))
    quantized = nk.quantize(net, [x], activations=activations, method="plain")
    interpreter = Interpreter(model_content=write_tflite(quantized))
    (y,) = interpreter.get_signature_runner()(x=quantized.inputs["x"].quantize(x)).values()
    np.testing.assert_allclose(quantized.output_tensors[0].dequantize(y), depth, rtol=0.03)


@pytest.mark.parametrize(
    ("corners", "is_transpose"), [("00 10 01 11", True), ("00 10 11 01", False), ("00 10 01 01", False)]
)
def test_the_slices_of_a_focus_layer_become_one_transpose(corners, is_transpose, tmp_path):
    slices = "  ".join(f"p{n} = Slice (x, s{n}, end, axes, two)" for n in range(4))
    body = f"{slices}  c = Concat <axis = 1> (p0, p1, p2, p3)  y = Conv (c, w)"
    graph = f"(float[1,3,8,6] x) => (float[1,2,4,3] y) {{ {body} }}"
    starts = {f"s{n}": np.int64(list(corner)) for n, corner in enumerate(corners.split())}
    steps = {"end": np.int64([8, 6]), "axes": np.int64([2, 3]), "two": np.int64([2, 2])}
    net = load(make_model(graph, w=RNG.normal(size=(2, 12, 1, 1)), **starts, **steps))
    image = RNG.normal(size=(1, 3, 8, 6)).astype(np.float32)
    quantized, right = nk.quantize(net, [image], method="plain"), run_reference(net.layers, {"x": image})["y"]
    for channels_last, axes in ((False, (0, 1, 2, 3)), (True, (0, 2, 3, 1))):
        quantized.save(path := tmp_path / "focus.tflite", channels_last=channels_last)
        assert ("StridedSlice" not in [layer.op for layer in nk.load(path).layers]) == is_transpose
        y = LiteRT(path.read_bytes()).run({"x": quantized.inputs["x"].quantize(image).transpose(axes)})["y"]
        np.testing.assert_allclose(quantized.outputs["y"].dequantize(y), right, atol=0.03 * np.abs(right).max())


def test_integer_layers_with_int4_weights_come_back_from_onnx():
    net = nk.examples.network("float32")
    quantized = nk.quantize(net, nk.examples.samples("float32")[0][:2], weights="int4", method="plain")
    weighted = [layer for layer in nk.load(checked(quantized)).layers if len(layer.inputs) == 3]
    assert {(layer.inputs[0].dtype.name, layer.inputs[1].dtype.name) for layer in weighted} == {("int8", "int4")}


def test_versions_are_raised_for_dense_scales_by_channel_and_for_nothing_else():
    net, samples = nk.examples.network("float32"), nk.examples.samples("float32")[0][:2]
    newest = {
        (activations, per_channel): max(
            versions(nk.quantize(net, samples, activations=activations, per_channel_dense=per_channel)).values()
        )
        for activations in ("int8", "int16")
        for per_channel in (True, False)
    }
    assert newest == {("int8", True): 10, ("int8", False): 4, ("int16", True): 10, ("int16", False): 7}


def test_a_bias_near_the_limit_does_not_wrap_around_in_litert():
    x, y = (Tensor((1, 1, 1, size), np.int8, Quantization(0.1), name=name) for name, size in (("x", 8), ("y", 2)))
    weights = Tensor.constant("w", np.full((2, 1, 1, 8), 127, np.int8), Quantization([1e-8, 1e-3], 0, 0))
    bias = Tensor.constant("b", np.int32([2**31 - 9, 5]), Quantization([1e-9, 1e-4], 0, 0))
    net = Network((Layer("y", ops.Convolution2d(), (x, weights, bias), (y,)),), (x,), (y,))
    inputs = {"x": np.full(x.shape, 100, np.int8)}
    assert LiteRT(net).run(inputs)["y"].ravel().tolist() == [21, 102]


@pytest.mark.parametrize("first", ["h = Identity (x)", "h = Mul (x, s)"])
def test_an_image_can_come_channels_last(first, tmp_path):
    graph = (
        f"(float[1,3,8,6] x) => (float[1,4] y) {{ {first}  c = Conv (h, w)  p = GlobalMaxPool (c)  y = Flatten (p) }}"
    )
    net = load(make_model(graph, w=RNG.normal(size=(4, 3, 3, 3)), s=RNG.normal(size=(3, 1, 1))))
    image = RNG.normal(size=(1, 3, 8, 6)).astype(np.float32)
    for form in (net, nk.quantize(net, [image])):
        form.save(tmp_path / "last.tflite", channels_last=True)
        saved, stored = nk.load(tmp_path / "last.tflite"), form.inputs["x"].quantize(image)
        assert "Transpose" not in [layer.op for layer in saved.layers]
        theirs = LiteRT((tmp_path / "last.tflite").read_bytes()).run({"x": stored.transpose(0, 2, 3, 1)})["y"]
        np.testing.assert_allclose(theirs, run_reference(form.layers, {"x": stored})["y"], atol=1e-5)


def test_onnx_keeps_the_normalization_and_the_graphs_doc_string():
    metadata = Metadata(normalization=(("image", (127.5,), (64.0,)),), graph_doc_string="Reads digits.")
    once = nk.load(checked(replace(nk.examples.network("float32"), metadata=metadata)))
    assert onnx.load_from_string(checked(once)).graph.doc_string == "Reads digits."
    assert nk.load(write_tflite(once)).metadata.normalization == metadata.normalization
