"""Models from ONNX Runtime's own quantizer, in each form that it writes."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_matches_ort, load, make_model, nnkit_tensors, ops_of, ort_tensors
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from oracles import litert_tensors

import nnkit as nk
from nnkit.data.arrays import random_inputs

RNG = np.random.default_rng(0)
SIGNED, UNSIGNED = QuantType.QInt8, QuantType.QUInt8
# With full-range int8 weights, ONNX Runtime's AVX2 kernels saturate partial sums at 16 bits and give wrong answers.
SEVEN_BITS = {"reduce_range": True}
CNN = make_model(
    """(float[1,3,12,12] x) => (float[1,5] y) {
        a = Conv <pads=[1, 1, 1, 1]> (x, w1, b1) r = Relu (a)
        d = Conv <group=8, pads=[1, 1, 1, 1]> (r, w2, b1) c = Clip (d, zero, six)
        s = Add (r, c) g = Sigmoid (s) m = Mul (s, g) j = Concat <axis=1> (m, r)
        p = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (j)
        v = AveragePool <kernel_shape=[2, 2], strides=[2, 2]> (p)
        e = Conv (v, w3) o = GlobalAveragePool (e) f = Flatten (o)
        h = Gemm <transB=1> (f, w4, b4) y = MatMul (h, w5) }""",
    zero=0.0,
    six=6.0,
    **{
        name: RNG.normal(0, 0.4, shape)
        for name, shape in {
            "w1": (8, 3, 3, 3),
            "b1": 8,
            "w2": (8, 1, 3, 3),
            "w3": (8, 16, 1, 1),
            "w4": (6, 8),
            "b4": 6,
            "w5": (6, 5),
        }.items()
    },
)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.remaining = (random_inputs(load(model), seed) for seed in range(4))

    def get_next(self):
        return next(self.remaining, None)


def quantized(folder, form, data=SIGNED, weights=SIGNED, per_channel=True):
    onnx.save(CNN, folder / "float.onnx")
    options = {"quant_format": form, "activation_type": data, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(folder / "float.onnx", folder / "static.onnx", Samples(CNN), **options, **SEVEN_BITS)
    return onnx.load(folder / "static.onnx")


@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize(
    ("data", "weights", "per_channel"),
    [(SIGNED, SIGNED, True), (UNSIGNED, UNSIGNED, False), (UNSIGNED, SIGNED, False), (UNSIGNED, SIGNED, True)],
)
def test_static_quantization_leaves_no_float_arithmetic(tmp_path, form, data, weights, per_channel):
    model = quantized(tmp_path, form, data, weights, per_channel)
    network = assert_matches_ort(model, steps=1)
    working = {node.name or node.output[0] for node in model.graph.node if "uantizeLinear" not in node.op_type}
    assert working <= {layer.name for layer in network.layers}
    in_float = {layer.op for layer in network.layers if layer.outputs[0].dtype.kind == "f"}
    assert in_float <= {"Dequantize", "Reshape"}
    assert ops_of(network).count("Transpose") == 1


@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize(("data", "per_channel"), [(SIGNED, True), (UNSIGNED, False), (UNSIGNED, True)])
def test_litert_runs_the_quantized_layers(tmp_path, form, data, per_channel):
    network = load(quantized(tmp_path, form, data, SIGNED, per_channel))
    inputs = random_inputs(network)
    np.testing.assert_array_equal(nnkit_tensors(network, inputs)["y"], litert_tensors(network, inputs)["y"])


@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize("backend", ["EthosnRef", "TosaRef"])
@pytest.mark.parametrize("data", [SIGNED, UNSIGNED])
def test_integer_backends_take_the_layers(tmp_path, runtime, form, backend, data):
    placement = runtime.load(load(quantized(tmp_path, form, data)), [backend, "CpuRef"]).placement
    taken = placement[placement.op.str.contains("Convolution" if backend == "EthosnRef" else "")]
    assert set(taken.backend) == {backend}, placement.to_string()


@pytest.mark.parametrize("weights", [SIGNED, UNSIGNED])
def test_dynamic_quantization(tmp_path, weights):
    onnx.save(CNN, tmp_path / "float.onnx")
    quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx", weight_type=weights, **SEVEN_BITS)
    model = onnx.load(tmp_path / "dynamic.onnx")
    assert {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"} <= {node.op_type for node in model.graph.node}
    assert_matches_ort(model, steps=0)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(tmp_path, per_channel):
    graph = '(float[6,2,8] x) => (float[6,2,2,4] y) { y = LSTM <hidden_size=4, direction="bidirectional"> (x, w, r) }'
    onnx.save(make_model(graph, w=RNG.normal(0, 0.4, (2, 16, 8)), r=RNG.normal(0, 0.4, (2, 16, 4))), tmp_path / "a")
    quantization.quantize_dynamic(tmp_path / "a", tmp_path / "b", per_channel=per_channel, **SEVEN_BITS)
    model = onnx.load(tmp_path / "b")
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    inputs = random_inputs(network := load(model))
    expected = ort_tensors(model, inputs)["y"]
    np.testing.assert_allclose(nnkit_tensors(network, inputs)["y"], expected, atol=0.005 * np.ptp(expected))


def test_integer_products_are_exact_beyond_float32():
    graph = "(uint8[2,2048] x) => (int32[2,3] y) { y = MatMulInteger (x, w) }"
    assert_matches_ort(make_model(graph, w=RNG.integers(128, 256, (2048, 3), np.uint8)))


def test_a_quantized_input_carries_its_quantization():
    graph = "(int8[4] x) => (int8[4] y) { r = DequantizeLinear (x, s, z) t = Relu (r) y = QuantizeLinear (t, s, z) }"
    network = assert_matches_ort(make_model(graph, s=0.5, z=np.int8(3)))
    assert (network.inputs["x"].scale, network.inputs["x"].zero_point) == (0.5, 3)
    assert ops_of(network) == ["Activation"]


def test_each_reader_gives_stored_integers_its_own_meaning():
    graph = """(float[64] x) => (float[64] y, float[64] twice, int8[64] raw) {
        q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z) twice = DequantizeLinear (q, t)
        raw = Add (q, z) }"""
    assert_matches_ort(make_model(graph, s=0.125, t=0.25, z=np.int8(3)), {"x": np.arange(64, dtype="f") / 16 - 2})


def test_a_float_layer_between_quantized_ones_stays_float():
    graph = """(float[1,2,4,4] x) => (float[] y, float[] c) {
        q = QuantizeLinear (x, s) d = DequantizeLinear (q, s) c = Conv (d, w) e = Erf (c)
        p = QuantizeLinear (e, s) y = DequantizeLinear (p, s) }"""
    network = assert_matches_ort(make_model(graph, s=0.01, w=RNG.normal(size=(2, 2, 1, 1))), steps=1)
    assert network.layer("c").inputs[0].dtype == np.float32


def between_conversions(node, dtype, output_span, **constants):
    """The node reads `a`, which spans 8, and its result is quantized."""
    limits = np.iinfo(dtype)
    graph = f"""({dtype}[1,2,50,50] x) => ({dtype}[] y) {{
        a = DequantizeLinear (x, s, z) b = {node} y = QuantizeLinear (b, t, z) }}"""
    steps = limits.max - limits.min
    zero_point = np.array(limits.min + steps // 2, dtype)
    return make_model(graph, opset=21, s=8 / steps, t=output_span / steps, z=zero_point, **constants)


@pytest.mark.parametrize("node", ["Add (a, a)", "Gelu (a)", "MatMul (a, a)"])
def test_uint16_layers_stay_float(node):
    network = assert_matches_ort(between_conversions(node, "uint16", 20), steps=1)
    assert network.layer("b").outputs[0].dtype == np.float32


def test_padding_with_a_value_may_change_the_scale():
    model = between_conversions("Pad (a, pads, nine)", "int8", 20, pads=[0, 0, 1, 1, 0, 0, 0, 0], nine=9.0)
    assert assert_matches_ort(model, steps=1).layer("b").outputs[0].dtype == np.int8


@pytest.mark.parametrize(("factor", "dtype"), [(2.0, np.int8), (3.0, np.float32)])
def test_resizing_is_quantized_only_where_tflites_positions_are_exact(factor, dtype):
    model = between_conversions('Resize <mode="linear"> (a, , factors)', "int8", 8, factors=[1, 1, factor, factor])
    assert assert_matches_ort(model, steps=1).layer("b").outputs[0].dtype == dtype


def test_a_huge_quantized_resize_is_refused_before_its_positions_are_made():
    model = between_conversions('Resize <mode="linear"> (a, , , sizes)', "int8", 8, sizes=[1, 2, 2**40, 1])
    with pytest.raises(nk.NnkitError, match="memory_bytes"):
        load(model)
