"""Saving what today's exporters write: decoders, samplers, loops, and results whose size depends on the data."""

import numpy as np
import pytest
from onnx_models import load, make_model
from saved_onnx import checked, in_ort
from shared_files import shared

import nnkit as nk
from nnkit.judging.measures import largest_error

CACHES = dict.fromkeys(("k0", "v0", "k1", "v1"), (1, 2, 64, 32))
ONE_STEP = {"input_ids": (1, 1), "attention_mask": (1, 65), **CACHES}


def assert_round_trip(runtime, network, inputs):
    content, expected = checked(network), dict(runtime.load(network, "CpuRef").run(inputs))
    back = nk.load(content)
    for actual in (
        in_ort(content, inputs),
        runtime.load(back, "CpuRef").run(inputs),
        runtime.load(network, "OnnxRuntime").run(inputs),
    ):
        assert {name: array.shape for name, array in actual.items()} == {n: a.shape for n, a in expected.items()}
        assert all(largest_error(actual[name], array) <= 1e-4 for name, array in expected.items())
    return content


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"{name}.onnx" for name in ("llama_kv", "llama_kv_int4", "llama_kv_ortfused", "vit", "mobilenetv3")),
        *("detector_nms.onnx", "gridsample.onnx", "stft.onnx", "mlp_int4_blocks.tflite"),
    ],
)
def test_exports(runtime, name):
    path = shared(f"exports/{name}")
    network = nk.load(path, shapes=ONE_STEP if "llama" in name else None)
    inputs = nk.random_inputs(network) | ({"attention_mask": np.ones((1, 65), np.int64)} if "llama" in name else {})
    content = assert_round_trip(runtime, network, inputs)
    assert "int4" not in name or len(content) < 1.2 * path.stat().st_size + 3000


@pytest.mark.parametrize("x", [[0, 3, 0, -1], [0, 0, 0, 0], [1, 2, 3, 4]])
def test_an_output_is_cut_to_what_was_found(runtime, x):
    network = load(make_model("(float[4] x) => (int64[1, n] y) { y = NonZero (x) }"))
    assert_round_trip(runtime, network, {"x": np.float32(x)})


@pytest.mark.parametrize("start", [1, 30, 200])
def test_a_loop_that_its_data_ends(runtime, start):
    text = """(float x, float limit, int64 most) => (float y, float[n] steps) {
        going = Less (x, limit)
        y, steps = Loop (most, going, x) <body = twice (int64 turn, bool was, float a) => (bool is, float b, float c) {
            b = Add (a, a)
            c = Neg (b)
            is = Less (b, limit)
        }>
    }"""
    inputs = {"x": np.array(start, np.float32), "limit": np.array(100, np.float32), "most": np.array(5, np.int64)}
    network = load(make_model(text))
    assert "Loop" in [layer.op for layer in network.layers]
    assert_round_trip(runtime, network, inputs)


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ('GridSample <mode = "cubic", padding_mode = "reflection"> (a, b)', ("1, 3, 5, 6", "1, 4, 4, 2")),
        ("GridSample <align_corners = 1> (a, b)", ("1, 2, 3, 4, 5", "1, 2, 2, 2, 3")),
        ("RoiAlign <output_height = 2, output_width = 3, spatial_scale = 4.0> (a, b, images)", ("2, 3, 6, 6", "2, 4")),
        ("DFT <inverse = 1> (a)", ("2, 12, 2", "1")),
    ],
)
def test_samplers_and_transforms(runtime, node, shapes):
    text = f"(float[{shapes[0]}] a, float[{shapes[1]}] b) => (float[] y) {{ y = {node} }}"
    network = load(make_model(text, opset=20, images=np.int64([1, 0])))
    assert_round_trip(runtime, network, nk.random_inputs(network))
