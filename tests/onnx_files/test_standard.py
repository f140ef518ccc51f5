"""Corners of the ONNX standard where a careless reader would give a wrong answer without a word."""

import numpy as np
import onnx
import pytest
from onnx_models import load, make_model, nnkit_tensors

import nnkit as nk

ONES = np.ones((1, 1, 1))


def result(model, x):
    return nnkit_tensors(load(model), {"x": x})["y"]


def test_einsum_broadcasts_the_axes_that_it_sums():
    x, w = np.float32([[1, 2, 3]]), np.float32([[4], [5], [7]])
    model = make_model('(float[1, 3] x) => (float y) { y = Einsum <equation="ij,ij->"> (x, w) }', w=w)
    assert result(model, x) == np.einsum("ij,ij->", x, w)


def test_l1_normalization_of_float16_zeros():
    model = make_model("(float16[2] x) => (float16[2] y) { y = LpNormalization <p=1> (x) }")
    assert result(model, np.zeros(2, np.float16)).tolist() == [0, 0]


@pytest.mark.filterwarnings("error")
def test_a_constant_overflows_quietly():
    model = make_model("(float16[1] x) => (float16[1] y) { y = Shrink <lambd=1e9> (x) }")
    assert result(model, np.ones(1, np.float16)) == 0


@pytest.mark.filterwarnings("error")
def test_the_mean_of_nothing():
    model = make_model("(float[1] x) => (float[1] y) { m = ReduceMean (empty) y = Add (x, m) }", empty=np.ones(0))
    assert np.isnan(result(model, np.ones(1, np.float32))).all()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Conv <kernel_shape=[3]> (x, one)", r"kernel_shape is \(3,\), not \(1,\)"),
        ('y = RNN <direction="bidirectional", activations=["Relu"]> (x, two, two)', "needs 2 activations"),
        ("y = RNN (x, two, two)", "do not fit the direction 'forward'"),
        ("y = Gemm <alpha=0.5> (whole, whole)", "fractional alpha"),
        ("y = MeanVarianceNormalization <axis=0> (x)", r"no attributes \['axis'\]"),
        ('y = Einsum <equation="ij,ij->"> (wide, tall)', "sizes to sum over differ"),
        ("y = BitwiseXor (x, x)", "needs plain integers"),
        ("y = acme.Greedy (x)", "Greedy.* needs more memory"),
        ('y = acme.Sum (x, "", x)', "leaving out an input"),
    ],
)
def test_refusals(nodes, message):
    constants = {"one": ONES, "two": np.ones((2, 1, 1)), "whole": [[3]], "wide": np.ones((2, 3))}
    model = make_model(f"(float[1, 1, 1] x) => (float[] y) {{ {nodes} }}", tall=np.ones((3, 2)), **constants)
    with pytest.raises(nk.NnkitError, match=message):
        load(model, operators={"acme.Sum": nk.ops.Addition, "acme.Greedy": lambda: np.empty(2**60, np.uint8)})


def test_a_transposed_convolution_that_is_huge_before_it_is_cut():
    node = 'y = ConvTranspose <dilations=[30000, 30000], auto_pad="SAME_UPPER"> (x, w)'
    with pytest.raises(nk.NnkitError, match=r"limits\.memory_bytes"):
        load(make_model(f"(float[1, 1, 4, 4] x) => (float[] y) {{ {node} }}", w=np.ones((1, 1, 3, 3))))


def test_an_opset_from_the_future():
    model = make_model("(float[1] x) => (float[1] y) { y = Relu (x) }", onnx.defs.onnx_opset_version() + 1)
    with pytest.raises(nk.NnkitError, match="installed onnx package"):
        load(model)


def test_a_loop_whose_condition_always_holds(monkeypatch):
    monkeypatch.setattr(nk.limits, "layers", 1000)
    body = "b (int64 i, bool go, float[1] h) => (bool on, float[1] h) { on = GreaterOrEqual (i, i) }"
    model = make_model(f'(float[1] x) => (float[1] y) {{ y = Loop ("", yes, x) <body = {body}> }}', yes=True)
    with pytest.raises(nk.NnkitError, match=r"not ended after 101 rounds.*limits\.layers"):
        load(model)
