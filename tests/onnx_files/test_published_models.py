"""Published models against ONNX Runtime, at every tensor."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx_models import assert_matches_ort, load, nnkit_tensors, ops_of, ort_tensors
from oracles import assert_agrees, litert_tensors
from shared_files import model_path

import nnkit as nk
from nnkit.data.arrays import random_inputs

FLOAT_MODELS = {
    "mnist_f32.onnx": {},
    "ppocr_cls_f32.onnx": {"x": (1, 3, 48, 192)},
    "silero_vad_f32.onnx": {"input": (1, 576)},
    "ultraface_f32.onnx": {},
}
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
# "the quick brown fox jumps over the lazy dog", and a shorter sentence that is padded
TOKENS = np.array(
    [[101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 102], [101, 7592, 2088, 102, *[0] * 7]]
)
SENTENCES = {"input_ids": TOKENS, "attention_mask": np.sign(TOKENS), "token_type_ids": 0 * TOKENS}


def shared_model(name):
    return onnx.load(model_path(name))


def digit():
    return {"Input3": np.random.default_rng(0).integers(0, 256, (1, 1, 28, 28)).astype(np.float32)}


def share_of_file_tensors(model, network):
    """How many of the file's variable tensors the network has. Shape arithmetic does not count as variable."""
    variable = set(network.inputs)
    for node in model.graph.node:
        if node.op_type != "Shape" and variable.intersection(node.input):
            variable.update(node.output[:1])
    return len(variable & {tensor.name for tensor in network.activations}) / len(variable)


@pytest.mark.parametrize(("name", "shapes"), FLOAT_MODELS.items())
def test_float_models(name, shapes):
    model = shared_model(name)
    network = assert_matches_ort(model, shapes=shapes)
    assert share_of_file_tensors(model, network) > 0.9


def test_float16_model():
    model = shared_model("squeezenet_f16.onnx")
    network = load(model)
    inputs = random_inputs(network)
    actual, expected = nnkit_tensors(network, inputs), ort_tensors(model, inputs)
    assert len(actual.keys() & expected.keys()) == 65
    for name in actual.keys() & expected.keys():
        assert actual[name].dtype == np.float16
        span = np.ptp(np.append(expected[name], 0))
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=5e-3 * span, err_msg=name)


def test_qdq_model():
    network = assert_matches_ort(shared_model("mnist_qdq.onnx"), digit(), steps=1)
    assert ops_of(network)[0] == "Quantize"
    assert ops_of(network)[-1] == "Dequantize"
    assert {layer.outputs[0].dtype for layer in network.layers[:-1]} == {np.dtype(np.int8)}


@pytest.mark.parametrize(("backend", "taken"), [("EthosnRef", "Convolution"), ("TosaRef", "")])
def test_integer_backends_take_the_qdq_model(runtime, backend, taken):
    network = nk.load(model_path("mnist_qdq.onnx"))
    model = runtime.load(network, [backend, "CpuRef"])
    assert set(model.placement.backend[model.placement.op.str.contains(taken)]) == {backend}
    (actual,), (expected,) = model.run(digit()).values(), runtime.load(network, "CpuRef").run(digit()).values()
    assert abs(actual - expected).max() <= 1.01 * network.layers[-1].inputs[0].scale


@pytest.mark.parametrize("name", ["ppocr_cls_f32.onnx", "ultraface_f32.onnx", "squeezenet_f16.onnx"])
def test_a_cnn_transposes_only_its_input(name):
    ops = ops_of(nk.load(model_path(name), shapes=FLOAT_MODELS.get(name)))
    assert ops[0] == "Transpose"
    assert "Transpose" not in ops[1:]


def test_batch_normalization_is_a_layer_until_fusion():
    network = nk.load(model_path("ultraface_f32.onnx"))
    assert ops_of(network)[1:5] == ["Convolution2d", "Multiplication", "Addition", "Activation"]
    fused = nk.optimize(network)
    assert ops_of(fused)[1:4] == ["Convolution2d", "DepthwiseConvolution2d", "Convolution2d"]
    assert fused.layers[1].attributes.activation == "relu"


@pytest.mark.parametrize("name", [*FLOAT_MODELS, "mnist_qdq.onnx"])
def test_a_batch_of_four_agrees_with_single_runs(runtime, name):
    single = nk.load(model_path(name), shapes=FLOAT_MODELS.get(name))
    first, info = next(iter(single.inputs.items()))
    batched = nk.load(model_path(name), shapes={first: (4, *info.shape[1:])})
    inputs = random_inputs(batched)

    def row(arrays, infos, index):
        return {
            key: array if array.shape == infos[key].shape else array.take([index], array.shape.index(4))
            for key, array in arrays.items()
        }

    together = runtime.load(batched, "CpuRef").run(inputs)
    for index in range(4):
        alone = runtime.load(single, "CpuRef").run(row(inputs, single.inputs, index))
        for key, array in row(together, single.outputs, index).items():
            assert_agrees(array, alone[key], key)


def with_random_weights(model):
    """The light models make their weights with ConstantOfShape. These keep values near 1 from layer to layer."""
    rng, graph = np.random.default_rng(0), model.graph
    shapes = {entry.name: entry for entry in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(shapes[node.input[0]]).tolist()
        values = rng.random(shape, np.float32)
        depth = math.prod([size for size in shape if size > 1][1:])
        values = (values - 0.5) * np.float32(math.sqrt(16 / depth)) if depth > 1 else values / 2 + 0.5
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4  # from which initializers need not be inputs
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_MODELS.split())
def test_light_models(name):
    model = with_random_weights(onnx.load(LIGHT / f"light_{name}.onnx"))
    network = assert_matches_ort(model)
    assert share_of_file_tensors(model, network) > 0.85
    if name != "shufflenet":  # whose channel shuffles are transposes
        assert "Transpose" not in ops_of(network)[1:]


@pytest.mark.slow
@pytest.mark.parametrize(("file", "steps"), [("model.onnx", None), ("model_quantized.onnx", 0)])
def test_minilm(file, steps):
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    network = assert_matches_ort(model, SENTENCES, shapes={"input_ids": TOKENS.shape}, steps=steps)
    assert share_of_file_tensors(model, network) > 0.99
    actual, expected = (
        tensors["last_hidden_state"] for tensors in (nnkit_tensors(network, SENTENCES), ort_tensors(model, SENTENCES))
    )
    assert abs(actual - expected).max() < 0.02 * np.ptp(expected)


@pytest.mark.parametrize(("name", "shapes"), FLOAT_MODELS.items())
def test_saved_as_tflite(name, shapes):
    network = nk.load(model_path(name), shapes=shapes)
    inputs = random_inputs(network)
    actual, expected = litert_tensors(network, inputs), ort_tensors(shared_model(name), inputs)
    for output in network.outputs:
        assert_agrees(actual[output], expected[output], output)
