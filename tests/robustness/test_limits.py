"""A small file cannot ask for more memory or work than the limits allow."""

import tracemalloc

import numpy as np
import pytest
from everyday import BACKENDS
from onnx_models import load, make_model

import nnkit as nk
from nnkit.ops import convolution

GREEDY = {
    ("1,1,1000000,1000000", "y = Relu (x)"): "tensor 'x'.*memory_bytes",
    ("1,1,16000,16000", "a = Neg (x) b = Abs (x) c = Exp (x) d = Sin (x) y = Sum (a, b, c, d, x)"): "a run needs",
    ("1,1,4,4", "y = Conv <pads=[99999,99999,0,0], strides=[99999,99999]> (x, w)"): "padding.*memory_bytes",
    ("1,1,4,4", 'y = MaxPool <kernel_shape=[9999,9999], auto_pad="SAME_UPPER"> (x)'): "far larger than the input",
    ("1,1,4,4", 'y = ConvTranspose <dilations=[99999,99999], auto_pad="SAME_UPPER"> (x, w)'): "memory_bytes",
    ("1", "a = ConstantOfShape (square) b = MatMul (a, a) y = Add (x, b)"): "folding_operations",
}


@pytest.mark.parametrize(("shape", "nodes"), GREEDY)
def test_greed_is_refused_as_the_file_is_read(shape, nodes):
    constants = {"w": np.ones((1, 1, 2, 2)), "square": [2000, 2000]}
    with pytest.raises(nk.NnkitError, match=GREEDY[shape, nodes]):
        load(make_model(f"(float[{shape}] x) => (float[] y) {{ {nodes} }}", **constants))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_tensors_inside_a_backends_subgraph_count(runtime, monkeypatch, backend):
    builder = nk.Builder()
    x = builder.input("x", (1, 1000))
    branches = [builder.add(x, float(index)) for index in range(10)]
    network = builder.build(builder.mean(builder.apply(nk.ops.Concat(axis=1), *branches), [1]))
    monkeypatch.setattr(nk.limits, "memory_bytes", 15 * x.nbytes)
    with pytest.raises(nk.NnkitError, match="a run needs is 80,000"):
        runtime.load(network, [backend, "CpuRef"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_index_out_of_range_is_an_error_and_the_model_runs_on(runtime, backend):
    builder, table = nk.Builder(), np.arange(12, dtype=np.float32).reshape(4, 3)
    gathered = builder.apply(nk.ops.Gather(), table, builder.input("indices", (2,), np.int32))
    model = runtime.load(builder.build(gathered), [backend, "CpuRef"])
    for index in (4, -5, 2**31 - 1, -(2**31)):
        with pytest.raises(nk.NnkitError):
            model.run([0, index])
        np.testing.assert_equal(model.run([3, 1])["gather"], table[[3, 1]])


def test_a_large_kernel_does_not_multiply_the_memory(runtime, monkeypatch):
    builder = nk.Builder()
    x = builder.input("x", (1, 100, 100, 2))
    network = builder.build(builder.conv2d(x, np.random.default_rng(0).integers(-3, 3, (3, 19, 21, 2)).astype(float)))
    model, ones = runtime.load(network), np.ones(x.shape, np.float32)
    expected = model.run(ones)
    monkeypatch.setattr(convolution, "MOST_PATCH_VALUES", 4 * x.size)
    tracemalloc.start()
    try:
        np.testing.assert_equal(model.run(ones), expected)
        assert tracemalloc.get_traced_memory()[1] < 40 * x.nbytes
    finally:
        tracemalloc.stop()
