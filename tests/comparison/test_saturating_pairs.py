"""Products that are added in pairs, which saturate at 16 bits."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx_models import load, make_model
from PIL import Image
from planting import backend_with
from shared_files import load_shared, photo_for, shared
from small_layers import weighted

import nnkit as nk
from nnkit import ops
from nnkit.ops.fused import finish

CAUSE = "16-bit pair saturation"


def saturates_here():
    text = "(uint8[1, 16] a) => (int32[1, 16] y) { y = MatMulInteger (a, b) }"
    session = onnxruntime.InferenceSession(make_model(text, b=np.full((16, 16), 127, np.int8)).SerializeToString())
    return session.run(None, {"a": np.full((1, 16), 255, np.uint8)})[0].max() != 16 * 255 * 127


for_real = pytest.mark.skipif(not saturates_here(), reason="this CPU adds 8-bit products exactly")


def patches_of(layer, x):
    """A row for each output pixel, tap by tap."""
    if layer.op == "FullyConnected":
        return x
    conv, (_, height, width, _) = layer.attributes, layer.inputs[1].shape
    padded = np.pad(x, ((0, 0), *conv.padding, (0, 0)), constant_values=layer.inputs[0].zero_point)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (1, 2))
    return windows[:, :: conv.stride[0], :: conv.stride[1]].transpose(0, 1, 2, 4, 5, 3)


def with_pmaddubsw(layer):
    (data, weights, bias), (output,) = layer.inputs, layer.outputs
    kernels, offset = weights.value.reshape(len(weights.value), -1).astype(np.int32), -np.iinfo(data.dtype).min

    def run(x):
        rows = patches_of(layer, x).reshape(-1, kernels.shape[1]).astype(np.int32) + offset
        sums = bias.value - (data.zero_point + offset) * kernels.sum(axis=1)
        for start in range(0, kernels.shape[1], 2):
            sums = sums + (rows[:, start : start + 2] @ kernels[:, start : start + 2].T).clip(-32768, 32767)
        steps = np.rint(sums.astype(np.float32) * (np.float32(data.scale) * weights.scale / np.float32(output.scale)))
        return (finish(steps.astype(np.int64).reshape(output.shape), layer.attributes.activation, output),)

    return run


@pytest.fixture(scope="module")
def resnet():
    network = nk.load(shared("exports/resnet18_qdq.onnx"))
    pixels = np.asarray(Image.open(shared("inputs/photos/grace_hopper.bmp")).convert("RGB").resize((160, 160))) / 255
    image = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return network, image.transpose(2, 0, 1)[None].astype(np.float32)


def faults(result):
    return list(result.layers.query("verdict == 'fault'")[["layer", "cause", "confidence"]].itertuples(False, None))


LAYERS = [
    (ops.Convolution2d(stride=(2, 1), padding=((1, 1), (0, 2))), (1, 9, 9, 3), (8, 3, 3, 3)),
    (ops.Convolution2d(), (1, 6, 6, 16), (16, 1, 1, 16)),
    (ops.FullyConnected(), (8, 33), (16, 33)),
]


@pytest.mark.parametrize(("layer", "per_channel"), list(itertools.product(LAYERS, (False, True))))
def test_a_plug_in_that_saturates_is_explained(register, layer, per_channel):
    register("Avx2", backend_with({"y": with_pmaddubsw}))
    assert faults(nk.compare(weighted(*layer, per_channel=per_channel), None, ["Avx2"])) == [("y", CAUSE, "confirmed")]


@for_real
@pytest.mark.parametrize("layer", [*LAYERS, (ops.DepthwiseConvolution2d(), (1, 9, 9, 1), (1, 3, 3, 8))])
def test_onnx_runtimes_kernels_are_explained(layer):
    builder, (inner,) = nk.Builder(), weighted(*layer, per_channel=True).layers
    x, weights, bias = inner.inputs
    stored = builder.apply(ops.Quantize(), builder.input("x", x.shape), dtype="int8", quantization=x.quantization)
    y = builder.apply(inner.attributes, stored, weights, bias, name="y", quantization=inner.outputs[0].quantization)
    network, data = builder.build(builder.apply(ops.Dequantize(), y)), np.random.default_rng(0).uniform(-6, 6, x.shape)
    assert faults(nk.compare(network, data.astype(np.float32), ["OnnxRuntime"])) == [("y", CAUSE, "confirmed")]


def in_float(layer, seed):
    """With weights of one sign, and samples that are mostly at the top of their range."""
    (operator, x, shape), builder, random = layer, nk.Builder(), np.random.default_rng(seed)
    weights = nk.Tensor.constant("w", random.uniform(0.2, 1, shape).astype(np.float32))
    bias = nk.Tensor.constant("b", np.zeros(shape[operator.channel_axis], np.float32))
    network = builder.build(builder.apply(operator, builder.input("x", x), weights, bias, name="y"))
    return network, random.uniform(0, 3, (16, *x)).clip(0, 1).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_quantizing_leaves_no_pair_that_could_saturate(register, layer, per_channel, seed):
    register("Avx2", backend_with({"y": with_pmaddubsw}))
    network, samples = in_float(layer, seed)
    brightest = np.full(layer[1], 127, np.int8)
    plain, fitted = (
        nk.quantize(network, samples, method=method, per_channel_dense=per_channel) for method in ("plain", "fitted")
    )
    assert faults(nk.compare(plain, brightest, ["Avx2"])) == [("y", CAUSE, "confirmed")]
    assert nk.compare(fitted, brightest, ["Avx2"]).agrees
    rows = fitted.layer("y").inputs[1].value.reshape(layer[2][0], -1).astype(int)
    assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128


@for_real
@pytest.mark.parametrize("layer", [*LAYERS, (ops.DepthwiseConvolution2d(), (1, 9, 9, 1), (1, 3, 3, 8))])
def test_a_quantized_file_is_right_in_onnx_runtimes_default_kernels(layer):
    network, samples = in_float(layer, 0)
    nk.compare(network, samples[0], (nk.quantize(network, samples), "OnnxRuntime")).assert_close()


# Where the order of the products is the file's, or the runtime's.
GRAPHS = {
    "flattened": ("c = Conv (x, v)  f = Flatten (c)  y = Gemm <transB = 1> (f, w)", (1, 64), (64, 12), "onnx"),
    "transposed": ("c = Conv (x, v)  y = ConvTranspose (c, w)", (1, 64, 3, 3), (3, 64, 2, 2), "tflite"),
    "batched": ("c = Conv (x, v)  y = MatMul (c, w)", (1, 3, 2, 64), (3, 2, 64), "onnx"),
}
RUNTIMES = {"onnx": "OnnxRuntime", "tflite": "OpenVINO"}


def saved_in_int8(name, method, folder):
    """The float network, samples of which the first is white, and the file with its runtime."""
    (body, output, shape, suffix), random = GRAPHS[name], np.random.default_rng(0)
    weights = np.where(random.random(shape) < 0.3, 1, random.normal(0, 0.02, shape)).astype(np.float32)
    # ONNX Runtime has its integer kernels only between float ends.
    graph = f"(float[1,3,2,2] a) => (float{list(output)} z) {{ x = Ceil (a)  {body}  z = Neg (y) }}"
    network = load(make_model(graph, v=np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1), w=weights))
    samples = np.concatenate([np.ones((1, 1, 3, 2, 2)), random.uniform(-0.3, 1, (31, 1, 3, 2, 2))], dtype="f4")
    nk.quantize(network, samples, method=method, keep_float=["x", "z"]).save(path := folder / f"{method}.{suffix}")
    return network, samples, (path, RUNTIMES[suffix])


@for_real
@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_a_saved_file_is_clear_in_the_order_that_its_runtime_pairs(name, tmp_path):
    network, samples, plain = saved_in_int8(name, "plain", tmp_path)
    assert faults(nk.compare(network, samples[0], plain))
    nk.compare(network, samples[0], saved_in_int8(name, "fitted", tmp_path)[2]).assert_close()


@for_real
@pytest.mark.slow
@pytest.mark.parametrize("name", ["flattened", "transposed"])
def test_it_is_explained_and_mended_in_the_files_own_order_and_format(name, tmp_path):
    network, samples, (path, runtime) = saved_in_int8(name, "plain", tmp_path)
    ((_, *cause),) = faults(nk.compare(network, samples[0], (path, runtime)))
    assert cause == [CAUSE, "confirmed"]
    fix = nk.repair(network, samples, (path, runtime))
    fix.network.save(repaired := path.with_stem("repaired"))
    nk.compare(network, samples[0], (repaired, runtime)).assert_close()


@for_real
def test_a_repair_takes_the_saturation_out_of_another_converters_file():
    network, samples = in_float(LAYERS[1], 0)
    fix = nk.repair(network, samples, (nk.quantize(network, samples, method="plain"), "OnnxRuntime"))
    assert list(fix.steps.change)[-1] == "weights that cannot saturate"
    assert fix.network.layer("y").inputs[1].dtype == np.int8
    nk.compare(network, samples[0], (fix.network, "OnnxRuntime")).assert_close()


@for_real
@pytest.mark.slow
def test_a_few_saturated_values_are_enough():
    network = load_shared("vww_int8")
    result = nk.compare(network, photo_for(*network.inputs.values()), ["OnnxRuntime"])
    assert {cause for _, cause, _ in faults(result)} == {CAUSE}


@pytest.mark.slow
def test_the_resnet_through_a_plug_in(register, resnet):
    convolutions = [layer.name for layer in resnet[0].layers if layer.op == "Convolution2d"]
    register("Avx2", backend_with(dict.fromkeys(convolutions[:5], with_pmaddubsw)))
    assert faults(nk.compare(*resnet, ["Avx2"])) == [(convolutions[0], CAUSE, "confirmed")]


@for_real
@pytest.mark.slow
def test_the_resnet_in_onnx_runtime_and_the_setting_that_cures_it(resnet):
    assert faults(nk.compare(*resnet, ["OnnxRuntime"])) == [("node_Conv_291", CAUSE, "confirmed")]
    cure = nk.BackendOptions("OnnxRuntime", SessionSettings="session.x64quantprecision=1")
    assert nk.compare(*resnet, [nk.Config(["OnnxRuntime"], cure)]).agrees
