"""The rules, through the entry points that users have."""

from ctypes import POINTER, c_float

import numpy as np
import pytest
from planting import backend_with, editing
from shared_files import load_shared

import nnkit as nk
from nnkit.judging import rounding

FLOATS, X = nk.examples.network("float32"), nk.examples.sample("float32")


def chain(*operators, shape=(4, 16)):
    builder = nk.Builder()
    x = builder.input("x", shape)
    for number, operator in enumerate(operators):
        x = builder.apply(operator, x, name=f"l{number}")
    return builder.build(x)


def compared(network, x, workloads, **options):
    with nk.dynamic_backends(Npu=backend_with(workloads)):
        return nk.compare(network, x, "Npu", **options).layers.set_index("layer")


@pytest.mark.parametrize(("error", "verdict"), [(1e-7, "close"), (1e-5, "fault")])
def test_a_sigmoid_is_held_to_the_precision_of_its_whole_range(error, verdict):
    network, x = chain(nk.ops.Activation(function="sigmoid")), np.full((4, 16), -15, np.float32)
    assert compared(network, x, {"l0": editing(lambda y: y + np.float32(error))}).verdict["l0"] == verdict


def test_a_breach_leaves_the_measured_error_as_it_is():
    def spoiling_its_weights(layer):
        def run(x):
            weights = layer.inputs[1].value
            result, spoilt = layer.reference(x), np.ctypeslib.as_array(weights.ctypes.data_as(POINTER(c_float)), (1,))
            spoilt[0] = np.nextafter(spoilt[0], np.float32(9))
            return result

        return run

    row = compared(nk.examples.network("float32"), X, {"conv_2": spoiling_its_weights}).loc["conv_2"]
    assert (row.verdict, row.cause) == ("fault", "overwritten input")
    assert row.isolated < 1e-4


@pytest.mark.parametrize(("kind", "tolerance"), [("float32", 2), ("int8", 0.01)])
def test_a_tolerance_that_applies_to_no_tensor_is_pointed_out(kind, tolerance):
    network, x = nk.examples.network(kind), nk.examples.sample(kind)
    with pytest.warns(nk.NnkitWarning, match="applies to no tensor"):
        nk.compare(network, x, "CpuRef", tolerance=tolerance)
    with pytest.warns(nk.NnkitWarning, match="applies to no tensor"):
        nk.evaluate(network, [x], "CpuRef", tolerance=tolerance)


def test_errors_that_cancel_have_an_impact_each():
    builder = nk.Builder()
    x = builder.input("x", (4, 16))
    a, b = (builder.apply(nk.ops.Activation(function=name), x, name=name) for name in ("tanh", "sigmoid"))
    offsets = {"tanh": editing(lambda y: y + np.float32(0.5)), "sigmoid": editing(lambda y: y - np.float32(0.5))}
    impact = compared(builder.build(builder.add(a, b)), None, offsets).impact
    assert impact["tanh"] == pytest.approx(impact["sigmoid"])
    assert impact["tanh"] > 0.3


def test_a_tiny_error_is_not_given_the_impact_of_reshuffled_roundings():
    network = load_shared("dscnn_dynrange")
    nudged = {
        layer.name: editing(lambda y: y * np.float32(1 + 2e-5) + np.float32(1e-5)) for layer in network.layers[:6]
    }
    impact = compared(network, None, nudged).impact
    assert 0 < impact.max() < 1e-3


def test_each_rounding_layer_has_an_impact_of_its_own():
    rows = nk.compare(load_shared("vww_int8"), None, "EthosnRef").layers.query("verdict == 'close'")
    assert rows.impact.nunique() > len(rows) / 2


@pytest.mark.parametrize(("share", "verdict"), [(0, "close"), (-2, "fault")])
def test_a_result_nearer_the_true_function_than_the_references_table_is_no_fault(share, verdict):
    """`share` is how much of the table's own error the candidate has."""
    builder, steps = nk.Builder(), nk.Quantization(1 / 32768)
    x = builder.input("x", (4, 16), np.int16, nk.Quantization(8 / 32768))
    network = builder.build(builder.softmax(x, quantization=steps, name="l0"))

    def truthful(layer):
        def run(x):
            powers = np.exp(layer.inputs[0].dequantize(x).astype(np.float64))
            true = powers / powers.sum(-1, keepdims=True) * 32768
            return (np.rint(true + share * (layer.reference(x)[0] - true)).astype(np.int16),)

        return run

    row = compared(network, None, {"l0": truthful}).loc["l0"]
    assert (row.verdict, row.isolated > 1) == (verdict, True)


@pytest.mark.parametrize("op", ["conv2d", "depthwise_conv2d", "dense"])
def test_the_cheap_bound_clears_only_what_the_term_sizes_do(op):
    rng, builder, verdicts = np.random.default_rng(0), nk.Builder(), set()
    shape = {"conv2d": (8, 3, 3, 8), "depthwise_conv2d": (1, 3, 3, 8), "dense": (8, 8)}[op]
    weights = (
        rng.normal(size=shape) * np.logspace(-4, 0, 8).reshape(-1, *[1] * (len(shape) - 1) * (shape[0] > 1))
    ).astype("f4")
    y = getattr(builder, op)(builder.input("x", (1, 6, 6, 8)), weights, rng.normal(0, 1e-4, 8).astype("f4"))
    (layer,), inputs = builder.build(y).layers, {"x": rng.normal(size=(1, 6, 6, 8)).astype("f4")}
    (expected,) = layer.reference(inputs["x"])
    sizes = rounding.term_sizes(layer, inputs, y, expected)
    for share in np.logspace(-9, -3, 40):
        actual = expected + (share * sizes * rng.uniform(0.5, 1, expected.shape)).astype("f4")
        is_right = rounding.limit_beside_outliers(1e-4, actual, expected, sizes) is None
        verdicts.add((rounding.is_plainly_within(1e-4, layer, inputs, actual, expected), is_right))
    assert verdicts == {(True, True), (False, True), (False, False)}
