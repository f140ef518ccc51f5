"""Boards as vendors ship them, and the real faults of the runtimes that they have."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import load, make_model
from plugin_files import EXAMPLES
from shared_files import load_shared
from tflite_files import File, pack, unpack

import nnkit as nk
from nnkit.formats.tflite import write_tflite

pytestmark = pytest.mark.slow
OLD, DEBIANS = Path(sys.prefix) / "old", "/usr/bin/python3"


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


@contextmanager
def board(name):
    if not (python := OLD / name / "bin/python").exists():
        missing("scripts/make_old_runtimes.sh has not run")
    with nk.remote(command=[python], name="board"):
        yield python


@contextmanager
def debian():
    if not Path("/usr/lib/python3/dist-packages/pyarmnn").exists():
        missing("python3-pyarmnn is not installed")
    with nk.remote(command=[DEBIANS], name="board", plugins=EXAMPLES / "Example_ArmNN_backend.py"):
        yield


def on(backend, **options):
    return nk.Config(f"{backend}@board", nk.BackendOptions(f"{backend}@board", **options))


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer").cause.to_dict()


def status_of(folder, python):
    ran = subprocess.run([python, "-I", folder / "reproduce.py"], capture_output=True, text=True)
    assert "values are off by more than" in ran.stdout, ran.stderr
    return ran.returncode


@pytest.mark.parametrize(
    ("name", "backend", "model", "version"),
    [
        ("oldest", "LiteRT", "resnet8_int8", "LiteRT 2.7.0 (tflite_runtime)"),
        ("jetpack", "LiteRT", "mnist_lstm_f32", "LiteRT 2.13.0 (tflite_runtime)"),
        ("jetpack", "OnnxRuntime", "mnist_qdq.onnx", "ONNX Runtime 1.16.3"),
    ],
)
def test_python_3_8_with_numpy_1_and_the_vendors_runtime_is_enough(name, backend, model, version):
    with board(name), nk.Runtime() as runtime:
        result = nk.compare(network := load_shared(model), None, on(backend), runtime=runtime)
        assert version in runtime.load(network, on(backend)).devices[f"{backend}@board"]
    assert (result.agrees, set(result.layers.backend)) == (True, {f"{backend}@board"})


def test_nnkits_own_backends_say_what_they_lack_and_advise_no_upgrade():
    with board("oldest"), pytest.warns(nk.NnkitWarning, match="runs only the backends that take a file") as told:
        assert not nk.compare(nk.examples.network(), None, "CpuRef@board").agrees
    assert "upgrade" not in str(told[0].message).lower()


@pytest.mark.parametrize("model", ["resnet8_int8", "resnet8_f32"])
def test_debians_arm_nn_agrees(model):
    with debian():
        result = nk.compare(load_shared(model), None, "ArmNN@board")
    assert (result.agrees, set(result.layers.backend)) == (True, {"ArmNN@board"})


@pytest.mark.parametrize("backend", ["CpuRef", "EthosnRef"])
def test_nnkits_own_backends_give_the_same_with_debians_numpy_1(backend):
    with debian():
        result = nk.compare(
            nk.examples.network(), None, [[f"{backend}@board", "CpuRef"]], reference=[backend, "CpuRef"]
        )
    assert set(result.layers.verdict) <= {"exact", "fallback"}
    assert f"{backend}@board" in set(result.layers.backend)


@pytest.mark.parametrize(
    "pooling",
    ["AveragePool <kernel_shape=[2, 2], pads=[0, 0, 0, 0]>", "MaxPool <kernel_shape=[2, 2]>"],
    ids=["microsoft/onnxruntime#26708", "microsoft/onnxruntime#24681"],
)
def test_padding_that_onnx_runtime_folds_wrongly_into_a_pooling(pooling, tmp_path):
    nodes = f"a = Conv (x, w) b = Tanh (a) padded = Pad (b, pads) pooled = {pooling} (padded) y = Exp (pooled)"
    weights = np.random.default_rng(0).normal(size=(3, 3, 1, 1))
    model = make_model(f"(float[1, 3, 6, 6] x) => (float[] y) {{ {nodes} }}", 19, w=weights, pads=[0] * 6 + [1, 1])
    with board("faulty") as python:
        result = nk.compare(load(model), None, on("OnnxRuntime"))
        assert nk.compare(load(model), None, on("OnnxRuntime", OptimizationLevel="Disabled")).agrees
        assert faults(result) == {"pooled": "fusion"}
        folder = result.detail().save_reproducer(tmp_path)
    assert [node.op_type for node in onnx.load(folder / "layer.onnx").graph.node] == ["Pad", pooling.split()[0]]
    assert status_of(folder, python) == 1
    script = folder / "reproduce.py"
    script.write_text(script.read_text().replace("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"))
    assert status_of(folder, python) == 0


def test_a_sum_that_overflows_in_litert(tmp_path):
    """google-ai-edge/LiteRT#4079"""
    file = File()
    x, rectified = file.input((4, 128), "int8", 0.1), file.tensor((4, 128), "int8", 0.1, name="rectified")
    total, y = file.tensor((4,), "int8", 0.1, name="total"), file.tensor((4,), "int8", 0.2, name="y")
    file.add("RELU", x, outputs=[rectified], version=2)
    file.add("SUM", rectified, [1], outputs=[total], keepDims=False, version=2)
    file.add("QUANTIZE", total, outputs=[y])
    with board("faulty") as python:
        result = nk.compare(nk.load(file.content()), None, on("LiteRT", Kernels="Reference"))
        assert list(faults(result)) == ["total"]
        folder = result.detail().save_reproducer(tmp_path)
    assert len(unpack((folder / "layer.tflite").read_bytes()).subgraphs[0].operators) == 1
    assert (status_of(folder, python), status_of(folder, sys.executable)) == (1, 0)


def test_a_scale_for_each_channel_that_an_old_tflite_runtime_ignores(tmp_path):
    """Newer converters give dense layers these. TFLite Micro had the same fault: tensorflow/tflite-micro#2602"""
    samples = nk.examples.samples("float32")[0][:20]
    model = unpack(write_tflite(nk.quantize(nk.examples.network("float32"), samples)))
    for code in model.operatorCodes:
        code.version = min(code.version, 5)  # as TensorFlow's converter marks it
    (path := tmp_path / "digits.tflite").write_bytes(pack(model))
    with board("oldest") as python:
        result = nk.compare(nk.load(path), None, on("LiteRT"))
        assert result.layers.query("verdict == 'fault'").op.tolist() == ["FullyConnected"]
        folder = result.detail().save_reproducer(tmp_path / "bug")
    assert (status_of(folder, python), status_of(folder, sys.executable)) == (1, 0)


@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic"])
@pytest.mark.parametrize("name", ["oldest", "jetpack"])
def test_an_old_runtime_is_right_on_a_quantized_file_or_refuses_it(name, activations):
    net, samples = nk.examples.network("float32"), nk.examples.samples("float32")[0][:8]
    with board(name):
        for per_channel in (True, False):
            content = write_tflite(nk.quantize(net, samples, activations=activations, per_channel_dense=per_channel))
            result = nk.compare(content, None, on("LiteRT"), tolerance=0.05 if activations == "dynamic" else 2)
            is_refused = "Didn't find op" in " ".join(repr(result).split())
            assert result.agrees or (is_refused and per_channel), result
            assert not (is_refused and name == "jetpack" and activations == "int8")


@pytest.mark.parametrize("name", ["provider", "plug-in"])
def test_what_a_real_provider_leaves_to_the_cpu_is_shown_as_that(name, tmp_path):
    """OpenVINO's before ONNX Runtime 1.24, and QNN's simulator from a plug-in library."""
    nodes = "a = Conv (x, w) b = Tanh (a) c = Conv (b, w) d = Relu (c) e = Conv (d, w) left = Hardmax (x) y = Neg (e)"
    weights = np.random.default_rng(0).normal(size=(3, 3, 1, 1))
    model = make_model(f"(float[1, 3, 6, 6] x) => (float[] y, float[] left) {{ {nodes} }}", w=weights)
    with board(name) as python:
        config = on("OnnxRuntime", Provider="OpenVINO,CPU")
        for library in python.parents[1].glob("lib/*/site-packages/*/libonnxruntime_providers_qnn.so"):
            config = on("OnnxRuntime", Provider="QNN", ProviderLibrary=str(library), ProviderOptions="backend_type=htp")
        result = nk.compare(load(model), None, config, tolerance=0.02)
        folder = result.detail("a").save_reproducer(tmp_path)
    layers = result.layers.set_index("layer")
    assert (result.agrees, layers.backend["a"]) == (True, "OnnxRuntime@board")
    assert (layers.verdict["left"], layers.backend["left"]) == ("fallback", "OnnxRuntime@board's CPU kernels")
    assert status_of(folder, python) == 0
