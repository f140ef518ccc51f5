"""Constants that one scale, or a 32-bit accumulator, does not hold."""

import numpy as np
import pytest

import nnkit as nk

RNG = np.random.default_rng(0)
SAMPLES = RNG.normal(size=(40, 1, 16)).astype(np.float32)


def dividing(divisor):
    builder = nk.Builder()
    x = builder.apply(nk.ops.Division(), builder.input("x", (1, 16)), builder.constant(divisor.astype(np.float32)))
    return builder.build(builder.dense(x, RNG.normal(size=(8, 16))))


@pytest.mark.parametrize(("most", "operator"), [(3, "Multiplication"), (1e5, "Division")])
def test_a_division_becomes_a_product_only_if_one_scale_holds_the_factors(most, operator):
    assert operator in {layer.op for layer in nk.quantize(dividing(np.geomspace(1, most, 16)), SAMPLES).layers}


def test_a_repair_restores_the_factors_of_a_division():
    network = dividing(np.geomspace(1, 3, 16))
    fix = nk.repair(network, SAMPLES, nk.quantize(network, SAMPLES), target=1 - 1e-7)
    assert fix.after > 1 - 1e-6


def test_an_int16_bias_fits_onnx_runtimes_accumulator(tmp_path):
    builder, weights = nk.Builder(), RNG.normal(size=(8, 16)) * np.repeat([1e-4, 0.25], 4)[:, None]
    network = builder.build(builder.dense(builder.input("x", (1, 16)), weights, np.ones(8)))
    nk.quantize(network, SAMPLES, activations="int16").save(tmp_path / "q.onnx")
    nk.compare(network, SAMPLES[0], (tmp_path / "q.onnx", "OnnxRuntime")).assert_close()


def test_a_metric_that_is_always_1_meets_no_target_on_few_samples():
    network = dividing(np.ones(16))
    fix = nk.repair(network, SAMPLES[:16], nk.quantize(network, SAMPLES), metric=lambda a, b: 1, target=0.999)
    assert not fix.reached


def test_weights_that_are_all_tiny_keep_their_steps():
    builder, rng = nk.Builder(), np.random.default_rng(0)
    weights = rng.normal(0, 1e-9, (4, 16))
    net = builder.build(builder.dense(builder.input("x", (1, 16)), weights, np.zeros(4)))
    stored = nk.quantize(net, rng.normal(0, 1e4, (8, 1, 16)).astype(np.float32)).layers[0].inputs[1]
    assert np.linalg.norm(stored.dequantize(stored.value) - weights) < 0.02 * np.linalg.norm(weights)
