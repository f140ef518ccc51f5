"""Published models, against LiteRT."""

import numpy as np
import pytest
from oracles import LiteRT, assert_agrees, assert_all_agree, litert_tensors, noise
from PIL import Image
from shared_files import model_path, photo_for, shared

import nnkit as nk


def marked(quick, slow):
    return [*quick.split(), *(pytest.param(name, marks=pytest.mark.slow) for name in slow.split())]


CLASSIFIERS = marked(
    "autoenc_f32 blazeface_f16 dscnn_dynrange dscnn_int8 micro_speech_int8 mnist_lstm_f32 mnist_lstm_int8 "
    "mobilenet_v1_025_224_f32 resnet8_f32 resnet8_int16x8 resnet8_int8 vww_int8",
    "deeplabv3_257_f32 hand_landmark_f16 mobilenet_v2_224_int8 mobilenet_v2_224_uint8 ssd_mobilenet_v1_uint8",
)
MODELS = [*CLASSIFIERS, *marked("dtln2_dynrange yamnet", "movenet_lightning_int8")]


@pytest.mark.parametrize("name", MODELS)
def test_every_tensor_equals_the_reference_kernels(runtime, name):
    network = nk.load(model_path(name))
    inputs = noise(network)
    expected, actual = litert_tensors(model_path(name), inputs), runtime.load(network, "CpuRef").tensors(inputs)
    for layer in network.layers:
        for tensor in layer.outputs:
            assert_agrees(actual[tensor.name], expected[tensor.name], tensor.name)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_the_same_results(tmp_path, name):
    network = nk.load(model_path(name))
    network.save(tmp_path / "copy.tflite")
    original, copy = (LiteRT(path.read_bytes()) for path in (model_path(name), tmp_path / "copy.tflite"))
    for seed in range(1 + bool(network.states)):
        assert_all_agree(copy.run(noise(network, seed)), original.run(noise(network, seed)))
    assert [layer.op for layer in nk.load(tmp_path / "copy.tflite").layers] == [layer.op for layer in network.layers]


def assert_batch_agrees(runtime, name):
    single = runtime.load(nk.load(model_path(name)), "CpuRef")
    shapes = {key: (4, *info.shape[1:]) for key, info in single.network.inputs.items()}
    network = nk.load(model_path(name), shapes=shapes)
    inputs = noise(network)
    together = runtime.load(network, "CpuRef").run(inputs)
    for entry in range(4):
        single.reset_state()
        alone = single.run({key: array[entry : entry + 1] for key, array in inputs.items()})
        assert_all_agree({key: array[entry : entry + 1] for key, array in together.items()}, alone)


@pytest.mark.parametrize("name", [*CLASSIFIERS, *marked("person_detect_int8", "selfie_seg_f16")])
def test_a_batch_of_four_agrees_with_four_runs(runtime, name):
    assert_batch_agrees(runtime, name)


@pytest.mark.parametrize("name", marked("dtln2_dynrange", "movenet_lightning_int8"))
def test_a_model_with_its_batch_built_in_is_repeated(runtime, name):
    with pytest.warns(nk.NnkitWarning, match="repeated 4 times. Layer"):
        assert_batch_agrees(runtime, name)


def test_inputs_with_different_batches_are_refused():
    with pytest.raises(nk.NnkitError, match="batch size built in"):
        nk.load(model_path("dtln2_dynrange"), shapes={"input_4": (4, 1, 512)})


def test_a_file_that_litert_now_refuses_runs_as_it_would_if_mended(runtime):
    network = nk.load(model_path("person_detect_int8"))
    ((name, info),), model = network.inputs.items(), runtime.load(network, "CpuRef")
    for path in sorted(shared("inputs/vww").glob("*.bmp")):
        pixels = np.asarray(Image.open(path).convert("L")).view(np.int8).reshape(info.shape)
        assert_all_agree(outputs := model.run(pixels), LiteRT(network).run({name: pixels}))
        assert next(iter(outputs.values())).argmax() == ("no_person" not in path.name)
    assert outputs


def test_mediapipes_transposed_convolution_agrees_with_xnnpack(runtime):
    network = nk.load(model_path("selfie_seg_f16"))
    inputs = {name: (photo_for(info) + 1) / 2 for name, info in network.inputs.items()}
    expected = LiteRT(model_path("selfie_seg_f16").read_bytes(), "AUTO").run(inputs)
    assert_all_agree(runtime.load(network, "CpuRef").run(inputs), expected)
    assert_all_agree(LiteRT(network).run(inputs), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist_f32", "mnist_qdq", "ppocr_cls_f32", "silero_vad_f32", "ultraface_f32"])
def test_an_onnx_model_is_saved_as_tflite(runtime, name):
    shapes = {"ppocr_cls_f32": {"x": (1, 3, 48, 192)}, "silero_vad_f32": {"input": (1, 576), "state": (2, 1, 128)}}
    network = nk.load(model_path(f"{name}.onnx"), shapes=shapes.get(name))
    inputs = noise(network)
    assert_all_agree(LiteRT(network).run(inputs), runtime.load(network, "CpuRef").run(inputs))
