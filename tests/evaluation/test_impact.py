import numpy as np
import onnx.parser
import pytest
from planting import backend_with, editing

import nnkit as nk

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(size=(2, 16, 16)).astype(np.float32)
SAMPLES = RNG.normal(size=(8, 1, 16)).astype(np.float32)


def two_layers():
    b = nk.Builder()
    return b.build(b.dense(b.dense(b.input("x", (1, 16)), FIRST, activation="relu", name="a"), SECOND, name="b"))


NET = two_layers()


def hidden(weights=FIRST, x=SAMPLES):
    return np.maximum(x @ weights.T, 0)


def change(values):
    """In the outputs, if these were the hidden values."""
    norms = (np.linalg.norm(part @ SECOND.T, axis=-1) for part in (values - hidden(), hidden()))
    return np.divide(*norms).mean()


def impacts(candidate, samples=SAMPLES, **options):
    return nk.evaluate(NET, samples, candidate, **options).layers.set_index("layer")


def test_weights_and_activations_are_told_apart():
    quantized = nk.quantize(NET, SAMPLES, weights={"a": "int4"}, method="plain")
    (x, weights), y = quantized.layer("a").inputs, quantized.layer("a").outputs[0]
    rounded = weights.dequantize(weights.value)
    stored = y.dequantize(y.quantize(hidden(rounded, x.dequantize(x.quantize(SAMPLES)))))
    found = impacts(quantized).loc["a"]
    assert found.impact == pytest.approx(change(stored), rel=0.02)
    assert found.weight_impact == pytest.approx(change(hidden(rounded)), rel=0.02)
    assert found.activation_impact == pytest.approx(change(hidden() + stored - hidden(rounded)), rel=0.05)
    assert found.weight_impact > 5 * found.activation_impact


def test_float_data_leaves_all_the_impact_to_the_weights():
    found = impacts(nk.quantize(NET, SAMPLES, activations="float"))
    assert (found.activation_impact < 1e-5).all()
    np.testing.assert_allclose(found.weight_impact, found.impact, rtol=1e-3)


def test_a_backends_impact_is_the_mean_of_the_comparisons():
    with nk.dynamic_backends(Acme=backend_with({"a": editing(lambda y: y + 1)})):
        found, each = impacts("Acme"), [nk.compare(NET, x, "Acme").layers.impact[0] for x in SAMPLES]
        assert impacts("Acme", impact_samples=0).impact.isna().tolist() == [True, False]
    assert found.impact.tolist() == pytest.approx([np.mean(each), 0])
    assert found.impact["a"] == pytest.approx(change(hidden() + 1), rel=1e-4)
    assert found.weight_impact.tolist() == [0, 0]


def test_a_fault_on_one_late_sample_counts_for_its_share():
    samples = np.concatenate([SAMPLES, SAMPLES, SAMPLES[:4]])
    samples[13] *= 1000
    with nk.dynamic_backends(Acme=backend_with({"a": editing(lambda y: y * 2 if y.max() > 100 else y)})):
        assert impacts("Acme", samples).impact["a"] == pytest.approx(1 / 20, rel=1e-4)


def test_the_summary_and_the_plot_lead_with_the_most_impact():
    result = nk.evaluate(NET, SAMPLES, {"q": nk.quantize(NET, SAMPLES, weights={"b": "int4"}, method="plain")})
    assert [tick.get_text() for tick in result.plot_impact().axes[0].get_yticklabels()] == ["1 b", "0 a"]
    assert repr(result).index("b changes the outputs") < repr(result).index("Next most: a (")
    with pytest.raises(nk.NnkitError, match="no candidate 'r'"):
        result.plot_impact("r")


@pytest.mark.parametrize(("operator", "shape"), [("MatMulInteger", (8, 8)), ("ConvInteger", (8, 8, 1, 1))])
def test_a_file_that_quantizes_as_it_runs_has_no_floor_of_reshuffled_roundings(operator, shape):
    blocks = "".join(
        f"q{n}, s{n}, z{n} = DynamicQuantizeLinear(x{n})  i{n} = {operator}(q{n}, w, z{n})  f{n} = Cast<to = 1>(i{n}) "
        f"t{n} = Mul(s{n}, k)  x{n + 1} = Mul(f{n}, t{n}) "
        for n in range(4)
    )
    graph = f"g (float[1,8,32,8] x) => (float[1,8,32,8] x4) <float k = {{0.01}}> {{ x0 = Tanh(x) {blocks} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.integers(-60, 60, shape, np.int8), "w"))
    for size in (1e-5, 1e-3):
        noisy = editing(lambda y, size=size: y * (1 + size * np.sin(1e4 * y)).astype(np.float32))
        with nk.dynamic_backends(Npu=backend_with({"x0": noisy})):
            impact = nk.compare(nk.load(model.SerializeToString()), None, "Npu").layers.set_index("layer").impact["x0"]
        assert size / 3 < impact < 2 * size
