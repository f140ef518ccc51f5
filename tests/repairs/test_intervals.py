"""A target that is called met is met on other samples too."""

import re

import numpy as np
import pytest

import nnkit as nk
from nnkit.repairs.intervals import Estimate, mean_of


def probabilities(logits):
    return (shares := np.exp(logits - logits.max(-1, keepdims=True))) / shares.sum(-1, keepdims=True)


def confident_classifier(rng):
    """The cosines of 8-bit probabilities from noisy logits. A few near ties hold nearly all of the loss."""
    logits = rng.normal(0, 1.5, (4000, 10)) + np.eye(10)[0] * rng.normal(11, 4, (4000, 1))
    right, ours = probabilities(logits), np.rint(255 * probabilities(logits + rng.normal(0, 0.4, logits.shape)))
    cosines = (right * ours).sum(-1) / np.linalg.norm(right, axis=-1) / np.linalg.norm(ours, axis=-1)
    return cosines, np.minimum(2 * (right * (1 - right)).sum(-1), 1)


def embeddings(rng, unevenness=0.4):
    losses = rng.lognormal(0, unevenness, 4000)
    return 1 - 0.006 * losses / losses.mean(), np.ones(4000)


def lower_ends(values, exposures, count, rng):
    draws = rng.integers(len(values), size=(200, count))
    return np.array([mean_of(values[drawn], exposures[drawn], 1, 0).interval[0] for drawn in draws])


@pytest.mark.parametrize("count", [4, 13, 50, 200])
@pytest.mark.parametrize("population", [confident_classifier, embeddings, lambda rng: embeddings(rng, 1)])
def test_the_interval_holds_the_mean_of_all_samples(population, count):
    values, exposures = population(rng := np.random.default_rng(0))
    assert np.mean(lower_ends(values, exposures, count, rng) <= values.mean()) >= 0.95


def test_an_ordinary_target_needs_only_a_few_hundred_samples():
    values, exposures = embeddings(rng := np.random.default_rng(0))
    assert (lower_ends(values, exposures, 300 // 4, rng) >= 0.99).all()


def test_the_samples_that_are_asked_for_would_tell():
    few = Estimate(0.995, count=10, standard_error=0.002, unseen=0.2)
    factor = few.growth_to_tell(0.99)
    more, fewer = (Estimate(0.995, 10 * f, 0.002 / f**0.5, 0.2).interval[0] for f in (factor, factor / 1.2))
    assert few.interval[0] < fewer < 0.99 <= more


def test_masks_that_all_agree_meet_no_high_target_on_few_samples():
    builder = nk.Builder()
    network = builder.build(builder.conv2d(builder.input("x", (1, 8, 8, 3)), np.eye(3).reshape(3, 1, 1, 3)))
    samples = np.eye(3, dtype=np.float32)[np.random.default_rng(0).integers(3, size=(16, 1, 8, 8))]
    goal = {"metric": "agreement", "task": nk.tasks.Segmentation, "target": 0.95}
    fix = nk.repair(network, samples, nk.quantize(network, samples, method="plain"), **goal)
    assert (fix.after, fix.reached) == (1, False)
    assert re.search(r"cannot tell .* needs about 3\d0 samples", " ".join(repr(fix).split()))


@pytest.mark.slow
def test_a_cosine_that_is_called_met_on_few_digits_holds_on_the_others():
    network, (images, _) = nk.examples.network("float32"), nk.examples.samples("float32")
    int4 = nk.quantize(network, images[::25], weights="int4", method="plain")
    for seed in range(2):
        few, others = np.split(np.random.default_rng(seed).permutation(images), [50])
        fix = nk.repair(network, few, int4, target=0.9999)
        assert nk.evaluate(network, others, fix.network, layers=False).scores.cosine.iloc[0] >= fix.interval[0]


@pytest.mark.slow
def test_inputs_with_a_long_tail_are_not_called_safe_from_clipping():
    builder, rng = nk.Builder(), np.random.default_rng(0)
    net = builder.build(builder.dense(builder.input("x", (12, 16)), rng.normal(0, 0.25, (16, 16)), np.zeros(16)))
    fresh = rng.standard_t(3, (1000, 12, 16)).astype(np.float32)
    with nk.Runtime() as runtime:
        for seed in range(4):
            samples = np.random.default_rng(seed).standard_t(3, (60, 12, 16)).astype(np.float32)
            fix = nk.repair(net, samples, nk.quantize(net, samples[:10], method="plain"), runtime=runtime)
            (x,), (y,), model = fix.network.input_tensors, fix.network.output_tensors, runtime.load(fix)
            ours = np.array([y.dequantize(model.run(x.quantize(one))[y.name]) for one in fresh]).reshape(1000, -1)
            right = (fresh @ net.layers[0].inputs[1].value.T).reshape(1000, -1)
            cosines = (ours * right).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(right, axis=1)
            assert fix.interval[0] <= cosines.mean()
