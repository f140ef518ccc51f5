"""The backend that hands files to OpenVINO."""

import re
import sys
from pathlib import Path

import pytest
from shared_files import load_shared, model_path

import nnkit as nk

SLOW = ("mnist_qdq.onnx", "resnet8_int8", "dscnn_dynrange", "yamnet")


def on(*fallback, **options):
    return nk.Config(["OpenVINO", *fallback], nk.BackendOptions("OpenVINO", **options))


@pytest.mark.parametrize("name", ["resnet8_f32", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_in_float32_it_agrees_on_the_own_file_of_either_format(runtime, name):
    network, config = load_shared(name), on(Precision="float32")
    with runtime.load(network, config) as model:
        (step,) = model.loaded.steps
    assert list(step.workload.artifacts.values()) == [model_path(name).read_bytes()]
    result = nk.compare(network, None, config, runtime=runtime)
    if "16-bit pair saturation" in set(result.layers.cause) and "vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("OpenVINO's 8-bit products saturate on this CPU, which has no VNNI")
    assert result.agrees


@pytest.mark.slow
@pytest.mark.parametrize(("name", "format"), [("resnet8_f32", "tflite"), ("mnist_f32.onnx", "onnx")])
def test_a_changed_network_runs_in_the_format_that_it_came_from(runtime, name, format):
    network = load_shared(name)
    with runtime.load(nk.quantize(network, [nk.random_inputs(network)], weights="float16"), on()) as model:
        (step,) = model.loaded.steps
    assert list(step.workload.artifacts) == [format]


@pytest.mark.slow
def test_bfloat16_is_told_and_confirmed(runtime):
    network, config = load_shared("resnet8_f32"), on(Precision="bfloat16")
    if not any("in bfloat16" in note for note in runtime.load(network, config).notes):
        pytest.skip("this CPU has no bfloat16")
    faults = nk.compare(network, None, config, runtime=runtime).layers.query("verdict == 'fault'")
    convolutions = faults.query("op == 'Convolution2d'")
    assert set(zip(convolutions.cause, convolutions.confidence, strict=True)) == {("bfloat16 precision", "confirmed")}


@pytest.mark.slow
def test_a_device_that_it_lacks_is_named_in_its_own_words(runtime):
    with pytest.warns(nk.NnkitWarning, match='"Abacus" name is not registered'):
        runtime.load(nk.examples.network(), on("CpuRef", Device="Abacus"))


@pytest.mark.parametrize(
    ("backend", "module", "extra"),
    [("OpenVINO", "openvino", "openvino"), ("TFLiteMicro", "tflite_micro", "tflite-micro")],
)
def test_without_the_extra_it_says_what_to_install(monkeypatch, backend, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with nk.Runtime() as runtime, pytest.warns(nk.NnkitWarning, match=re.escape(f"install 'nnkit[{extra}]'")):
        runtime.load(nk.examples.network(), [backend, "CpuRef"])
