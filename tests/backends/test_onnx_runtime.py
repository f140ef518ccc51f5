"""The backend that hands subgraphs to ONNX Runtime."""

import platform
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from far_side import bare_python
from onnx_models import growing, load, make_model, masking, ort_tensors
from oracles import assert_agrees, noise
from shared_files import load_shared, model_path
from small_layers import apply_to

import nnkit as nk
from nnkit.backends.onnx_runtime import OnnxRuntime
from nnkit.testing import check_backend

NET, IMAGE = nk.examples.network(), nk.examples.sample()
EXACT_SUMS = "session.x64quantprecision=1"

# CpuRef has TFLite's tables for these, and ONNX Runtime the real function.
TABLES = r"(Activation|ElementwiseUnary|Softmax), int16"


def on(*fallback, backend="OnnxRuntime", **options):
    return nk.Config([backend, *fallback], nk.BackendOptions(backend, **options))


def files_of(model):
    return [step.workload.artifacts["onnx"] for step in model.loaded.steps]


def test_a_whole_network_runs_as_the_users_own_file(runtime):
    path = model_path("mnist_qdq.onnx")
    model = runtime.load(network := nk.load(path), "OnnxRuntime")
    results = model.run(inputs := noise(network))
    assert files_of(model) == [path.read_bytes()]
    np.testing.assert_equal(list(results.values()), onnxruntime.InferenceSession(path).run(None, inputs))


def test_the_own_file_shows_what_only_it_does():
    """ONNX Runtime takes this end of a backward slice for the start of the axis. The standard takes nothing."""
    constants = {"first": np.int64([2]), "last": np.int64([2**63 - 1]), "zero": np.int64([0]), "back": np.int64([-1])}
    text = "(float[4] x) => (float[1] y) { s = Slice (x, first, last, zero, back) t = ReduceSum (s) y = Relu (t) }"
    result = nk.compare(load(make_model(text, **constants)), np.float32([1, 2, 3, 4]), ["OnnxRuntime"])
    assert not result.agrees


def test_external_data_is_the_own_files_as_it_was_at_loading(runtime, tmp_path):
    text = "(float[1, 64] x) => (float[1, 64] y) { h = MatMul (x, w) y = MatMul (h, v) }"
    model = make_model(text, w=3 * np.eye(64), v=2 * np.eye(64))
    (tmp_path / "weights").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights/m.data")
    network, data = nk.load(tmp_path / "m.onnx"), tmp_path / "weights/m.data"
    data.write_bytes(bytes(data.stat().st_size))
    loaded = runtime.load(network, "OnnxRuntime")
    assert (loaded.run(np.ones((1, 64), np.float32))["y"] == 6).all()
    assert files_of(loaded) == [(tmp_path / "m.onnx").read_bytes()]
    assert nk.compare(network, None, "OnnxRuntime", runtime=runtime).agrees


def test_a_size_that_the_file_leaves_open_is_given_to_the_own_file(runtime):
    model = make_model("(float[N, 4] x) => (float[N, 4] y) { y = Relu (x) }")
    loaded, x = runtime.load(load(model, shapes={"x": (2, 4)}), "OnnxRuntime"), np.float32([[1, -2, 3, -4]] * 2)
    assert_agrees(loaded.run(x)["y"], x.clip(0))
    assert files_of(loaded) == [model.SerializeToString()]


def test_a_changed_network_is_saved_anew_and_the_summary_says_so(runtime):
    model = make_model("(float[1, 4] x) => (float[1, 4] y) { y = Relu (x) }")
    result = nk.compare(load(model, shapes={"x": (2, 4)}), None, "OnnxRuntime", runtime=runtime)
    assert result.agrees
    assert "no ONNX file of its own, so nnkit saved one" in " ".join(str(result).split())


def test_a_file_that_onnx_runtime_cannot_open_does_not_agree(runtime):
    model = make_model("(float[2] x) => (float[2] y) { y = Relu (x) }")
    model.ir_version = 99
    result = nk.compare(load(model), None, "OnnxRuntime", runtime=runtime)
    assert not result.agrees
    assert re.search("IR version: 99.*A copy that nnkit saves does run there", " ".join(str(result).split()))


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_model("(float[2, 3] x, float[6] z) => (float[2, 3] y) { s = Shape (x) y = Reshape (z, s) }"),
        lambda: growing("few"),
        lambda: masking("y = Relu (kept)"),
    ],
    ids=["an input that gives its shape", "a loop that reads an outer value", "a size from the data"],
)
def test_files_whose_tensors_are_not_all_plain_values(runtime, make):
    model = make()
    assert nk.compare(load(model), None, "OnnxRuntime", runtime=runtime).agrees


def test_a_resize_that_picks_a_neighbour_is_blamed_and_not_a_transpose(runtime):
    text = (
        '(float[1, 2, 26, 26] x) => (float[1, 2, 64, 64] y) { r = Relu (x) y = Resize <mode="nearest"> (r, , , size) }'
    )
    model = make_model(text, size=np.int64([1, 2, 64, 64]))
    x = noise(network := load(model))
    is_right = np.array_equal(ort_tensors(model, x)["y"], runtime.load(network).run(x)["y"])
    faults = nk.compare(network, x, "OnnxRuntime", runtime=runtime).layers.query("verdict == 'fault'")
    assert faults[["op", "cause"]].values.tolist() == ([] if is_right else [["Resize", "sampling positions"]])


@pytest.mark.slow
@pytest.mark.parametrize("is_saved", [False, True])
def test_state_is_carried_from_run_to_run(runtime, tmp_path, is_saved):
    network = load_shared("mnist_lstm_f32")
    if is_saved:
        network.save(tmp_path / "m.onnx")
        network = nk.load(tmp_path / "m.onnx")
    inputs, (ours, theirs) = noise(network), (runtime.load(network, name) for name in ("CpuRef", "OnnxRuntime"))
    for _ in range(2):
        assert_agrees(*(next(iter(model.run(inputs).values())) for model in (theirs, ours)))


@pytest.mark.slow
def test_float32_between_float16_layers_is_no_fault():
    assert nk.compare(load_shared("squeezenet_f16.onnx"), None, ["OnnxRuntime"]).agrees


def test_options_reach_the_session():
    backend = OnnxRuntime()
    backend.settings = {option.name: option.default for option in backend.options} | {
        "OptimizationLevel": "Basic",
        "Threads": 2,
        "SessionSettings": f" {EXACT_SUMS}; a.b = c=d;",
        "Provider": "azure, CPU",
        "ProviderOptions": "first=1;cpu.second=2",
    }
    session = backend.open(str(model_path("mnist_qdq.onnx"))).session
    options = session.get_session_options()
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert options.intra_op_num_threads == 2
    assert [options.get_session_config_entry(key) for key in ("session.x64quantprecision", "a.b")] == ["1", "c=d"]
    assert session.get_providers() == ["AzureExecutionProvider", "CPUExecutionProvider"]
    assert backend._chosen("") == {"azure": {"first": "1"}, "cpu": {"second": "2"}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Provider": "Abacus"}, "no provider 'abacus', only .*CPUExecutionProvider"),
        ({"SessionSettings": "session.x64quantprecision"}, "SessionSettings takes key=value"),
        ({"ProviderLibrary": "libabsent.so"}, "libabsent.so|takes no plug-in providers"),
        ({"ProviderOptions": "=1"}, "ProviderOptions takes key=value"),
    ],
)
def test_wrong_options_are_named(runtime, options, message):
    with pytest.warns(nk.NnkitWarning, match=message):
        runtime.load(NET, on("CpuRef", **options))


@pytest.mark.slow
def test_a_provider_that_takes_nothing_does_not_agree(runtime):
    """Azure's provider comes with the package, and has kernels for none of the standard operators."""
    placement = runtime.load(NET, on("CpuRef", Provider="azure")).placement
    assert set(placement.backend) == {"CpuRef"}
    assert "AzureExecutionProvider takes none" in placement.reason[0]
    assert not nk.compare(NET, IMAGE, [on("CpuRef", Provider="azure")]).agrees


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with nk.Runtime() as runtime, pytest.warns(nk.NnkitWarning, match=re.escape("install 'nnkit[onnxruntime]'")):
        runtime.load(NET, on("CpuRef"))


def test_a_layer_that_onnx_runtime_rejects_falls_back_alone(runtime):
    builder = nk.Builder()
    x = builder.apply(nk.ops.ElementwiseUnary(function="abs"), builder.input("x", (4,), np.float64))
    network = builder.build(builder.apply(nk.ops.ElementwiseUnary(function="asinh"), x))
    placement = runtime.load(network, on("CpuRef")).placement
    assert list(placement.backend) == ["OnnxRuntime", "CpuRef"]
    assert "Asinh" in placement.reason[1]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs do not trap on this division")
def test_a_crash_is_an_error_and_other_models_go_on(runtime):
    other = runtime.load(NET, "OnnxRuntime")
    before = other.run(IMAGE)
    network, inputs = apply_to(nk.ops.Division(), np.int32([-(2**31)] * 3), np.int32([-1] * 3))
    with pytest.raises(nk.NnkitError, match="SIGFPE"):
        runtime.load(network, "OnnxRuntime").run(inputs)
    np.testing.assert_equal(other.run(IMAGE), before)


@pytest.mark.slow
def test_another_machine_needs_only_onnx_runtime(tmp_path):
    python, (packages,) = bare_python(tmp_path), tmp_path.glob("lib/*/site-packages")
    (packages / "onnxruntime").symlink_to(Path(onnxruntime.__file__).parent)
    with nk.remote(command=[str(python)], name="board"):
        assert nk.compare(load_shared("mnist_qdq.onnx"), None, ["OnnxRuntime@board"]).agrees


@pytest.mark.slow
def test_generated_layers(runtime):
    report = check_backend("OnnxRuntime", options=on(SessionSettings=EXACT_SUMS).options, runtime=runtime)
    assert [case for case in report.cases.query("verdict == 'fault'").case if not re.match(TABLES, case)] == []
    assert (report.cases.verdict == "refused").mean() < 0.02
