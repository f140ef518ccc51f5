"""Sizes and loops that depend on the data, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import growing, load, make_model, masking, ops_of, ort_tensors

import nnkit as nk
from nnkit.data.arrays import random_inputs
from nnkit.errors import UnsupportedError
from nnkit.passes.half_precision import reduce_to_float16

# Pads `best` to a static shape, which the last sum needs.
UP_TO_THREE = """n = Shape <end=1> (best) spare = Sub (three, n) pads = Concat <axis=0> (zero, zero, spare, zero)
    full = Pad (best, pads) fixed = Transpose (w) y = Add (full, fixed)"""


def assert_as_in_onnx_runtime(model, runtime, *runs):
    network = load(model)
    for loaded in (runtime.load(network, "CpuRef"), runtime.load(nk.optimize(network), "CpuRef")):
        for inputs in (*runs, *(random_inputs(network, seed) for seed in range(4))):
            expected = ort_tensors(model, inputs)
            for name, array in loaded.run(inputs).items():
                np.testing.assert_allclose(array, expected[name], rtol=1e-5, atol=1e-5, strict=True, err_msg=name)
    return network


@pytest.mark.parametrize(
    ("nodes", "dtype"),
    [
        ("y = Identity (found)", "int64"),
        ("m = Greater (x, nought) y = NonZero (m)", "int64"),
        ("y = Shape (kept)", "int64"),
        ("y = Size (kept)", "int64"),
        ("y = ArgMax <axis=1> (kept)", "int64"),
        ("m = Greater (kept, nought) y = NonZero (m)", "int64"),
        ("n = Size (rows) first = Squeeze (zero) step = Squeeze (one) y = Range (first, n, step)", "int64"),
        ("n = Shape (rows) s = Gather (sums, rows) sorted, y = TopK <largest=0> (s, n)", "int64"),
        ("n = Shape (rows) k = Min (n, three) y, at = TopK <axis=0> (kept, k)", "float"),
        ("all = Concat <axis=0> (kept, x) y = ReduceMean (all)", "float"),
        (f"best = Identity (kept) {UP_TO_THREE}", "float"),
        (f"best = Slice (kept, zero, two, zero) {UP_TO_THREE}", "float"),
        ("y = Compress <axis=0> (x, mask)", "float"),
        ("y = MatMul (kept, w)", "float"),
        ("y = Softmax (kept)", "float"),
        ("y = Transpose (kept)", "float"),
        ("y = Reshape (kept, rest)", "float"),
        ("e = Exp (kept) y = ReduceSum (e, zero)", "float"),
        ("y = Concat <axis=0> (kept, x, kept)", "float"),
        ("y = Concat <axis=1> (kept, kept)", "float"),
        ("y = Slice (kept, zero, two, zero)", "float"),
        ("y = Slice (kept, zero, rest, zero)", "float"),
        ("y = Slice (kept, one, three, one)", "float"),
        ("y, other = Split <axis=1, num_outputs=2> (kept)", "float"),
        ("s = Shape (kept) z = ConstantOfShape (s) y = Sub (z, kept)", "float"),
        ("at = Transpose (found) n = Neg (kept) y = ScatterND (x, at, n)", "float"),
        ("at = Transpose (found) y = GatherND (x, at)", "float"),
    ],
)
def test_what_follows_a_mask(nodes, dtype, runtime):
    all_or_none = ({"x": np.full((7, 4), value, np.float32)} for value in (1, -1))
    assert_as_in_onnx_runtime(masking(nodes, dtype), runtime, *all_or_none)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax <axis=0> (kept)",
        "n = Shape <end=1> (kept) pads = Concat <axis=0> (zero, zero, n, zero) y = Pad (kept, pads)",
        "y = Add (kept, x)",
        "y = Slice (kept, one, three, zero)",
        "y = Gather (kept, one)",
        "y = Trilu (kept)",
    ],
)
def test_spare_rows_never_count(nodes):
    with pytest.raises(UnsupportedError, match=r"(?s)depends? on the data.*outputs=\["):
        load(masking(nodes))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("settings", ["most", "most, overlap", "most, overlap, least"])
def test_suppression(centred, settings, runtime):
    nodes = f"sized = Abs (boxes) y = NonMaxSuppression <center_point_box={centred}> (sized, scores, {settings})"
    text = f"(float[2, 20, 4] boxes, float[2, 3, 20] scores) => (int64[] y) {{ {nodes} }}"
    assert_as_in_onnx_runtime(make_model(text, most=np.int64([6]), overlap=[0.2], least=[0.5]), runtime)


@pytest.mark.parametrize("most", ['""', "few"])
def test_a_loop_that_the_data_ends(most, runtime):
    network = assert_as_in_onnx_runtime(growing(most), runtime, {"x": np.float32([30])})
    assert ops_of(network).count("Loop") == 1


def test_a_loop_keeps_its_types_in_half_precision(runtime):
    model, x = growing(), np.float32([1.5])
    outputs = runtime.load(reduce_to_float16(load(model)), "CpuRef").run(x)
    np.testing.assert_array_equal(outputs["all"], ort_tensors(model, {"x": x})["all"], strict=True)


def test_a_loop_that_never_ends(runtime, monkeypatch):
    monkeypatch.setattr(nk.limits, "loop_turns", 40)
    with pytest.raises(nk.NnkitError, match=r"not ended after 40 turns.*loop_turns"):
        runtime.load(load(growing()), "CpuRef").run(np.zeros(1, np.float32))
