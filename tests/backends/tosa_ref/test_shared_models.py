"""Each layer of each shared model, on CpuRef's inputs for it."""

import numpy as np
import pytest
from shared_files import model_path

import nnkit as nk
from nnkit.data.arrays import random_inputs

QUICK = ["dscnn_dynrange", "micro_speech_int8", "mnist_lstm_int8", "resnet8_int16x8", "resnet8_int8", "mnist_qdq.onnx"]
SLOW = """autoenc_f32 blazeface_f16 deeplabv3_257_f32 dscnn_int8 dtln2_dynrange hand_landmark_f16 mnist_lstm_f32
mobilenet_v1_025_224_f32 mobilenet_v2_224_int8 mobilenet_v2_224_uint8 movenet_lightning_int8 person_detect_int8
resnet8_f32 selfie_seg_f16 ssd_mobilenet_v1_uint8 vww_int8 yamnet mnist_f32.onnx
squeezenet_f16.onnx ultraface_f32.onnx"""
ONE_STEP_ALLOWED = {"FullyConnected", "Quantize"}


@pytest.mark.parametrize("name", QUICK + [pytest.param(name, marks=pytest.mark.slow) for name in SLOW.split()])
def test_a_model_runs_on_tosa_within_its_bounds(runtime, name):
    net = nk.load(model_path(name))
    layers = nk.compare(net, random_inputs(net), "TosaRef", runtime=runtime).layers
    assert set(layers[layers.backend != "TosaRef"].op) <= {"DetectionPostProcess"}
    assert set(layers[layers.backend == "TosaRef"].verdict) <= {"exact", "close"}
    integer = layers[[np.issubdtype(net.layer(layer).outputs[0].dtype, np.integer) for layer in layers.layer]]
    assert set(integer[integer.verdict != "exact"].op) <= ONE_STEP_ALLOWED


@pytest.mark.parametrize("name", ["mnist_lstm_int8", "resnet8_int16x8"])
def test_a_whole_graph_equals_cpu_ref_from_run_to_run(runtime, name):
    net = nk.load(model_path(name))
    ours, theirs = runtime.load(net, "TosaRef"), runtime.load(net, "CpuRef")
    for seed in range(2):
        np.testing.assert_equal(ours.run(random_inputs(net, seed)), theirs.run(random_inputs(net, seed)))
