"""No planted bug that moves an output may end in agreement."""

import numpy as np
import pytest
from campaign import KINDS, MODELS, backend_of, campaign, first_result

import nnkit as nk


def judged(outcomes):
    misplaced = [outcome for outcome in outcomes if outcome.named_first not in outcome.planted]
    print(f"{len(outcomes)} bugs of {len({outcome.kind for outcome in outcomes})} kinds; misplaced: {misplaced}")
    assert [outcome for outcome in outcomes if outcome.agrees] == []
    assert len(misplaced) <= 0.02 * len(outcomes), misplaced
    return outcomes


def test_a_bug_of_each_kind():
    assert len(judged(list(campaign(["digits, int8", "transformer, float"], per_kind=1, seed=0)))) >= 40


@pytest.mark.slow
def test_a_bug_of_each_kind_in_deep_and_recurrent_models():
    assert len(judged(list(campaign(["ResNet, int8", "ResNet, float", "LSTM, float"], per_kind=1, seed=2)))) >= 60


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_whole_campaign():
    outcomes = judged(list(campaign(MODELS, per_kind=4, seed=1)))
    assert len(outcomes) >= 500
    assert {outcome.kind for outcome in outcomes} == set(KINDS)


@pytest.mark.parametrize("fused", [False, True])
def test_a_kept_result_is_found_where_other_data_changes_little(fused):
    builder = nk.Builder()
    shifted = builder.add(builder.input("x", (1, 16)), np.float32(50), name="shifted")
    network = builder.build(builder.apply(nk.ops.Activation(function="relu"), shifted, name="last"))
    with nk.dynamic_backends(Npu=backend_of({"last": first_result}, fused, 0)):
        faults = nk.compare(network, None, "Npu").layers.query("verdict == 'fault'")
    assert (list(faults.layer), list(faults.cause)) == (["last"], ["stale state"])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("lag", ["for good", "by one run"])
def test_an_evaluation_finds_a_result_that_is_kept_only_from_a_late_sample_on(fused, lag):
    builder, samples, results = nk.Builder(), np.random.default_rng(0).random((20, 1, 16), np.float32), []
    shifted = builder.add(builder.input("x", (1, 16)), np.float32(50), name="shifted")
    network = builder.build(builder.apply(nk.ops.Activation(function="relu"), shifted, name="last"))

    def keeping_late(layer, *_):
        def run(x):
            results.append(layer.reference(x))
            late = next((at for at, (y,) in enumerate(results) if np.array_equal(y, samples[12] + 50)), None)
            return results[-1 if late is None else late if lag == "for good" else -2]

        return run

    with nk.dynamic_backends(Npu=backend_of({"last": keeping_late}, fused, 0)):
        result = nk.evaluate(network, samples, "Npu")
    assert not result.passed
    assert list(result.layers.query("verdict == 'fault'").layer) == ["last"]


@pytest.mark.parametrize("stale", ["input", "result"])
def test_and_one_that_is_kept_only_while_the_device_runs_the_same_program(stale):
    """As in deployment, while a comparison runs single layers in between."""
    builder, samples = nk.Builder(), np.random.default_rng(0).random((24, 1, 16), np.float32)
    shifted = builder.add(builder.input("x", (1, 16)), np.float32(50), name="shifted")
    network, jobs = builder.build(builder.apply(nk.ops.Activation(function="relu"), shifted, name="last")), []

    class Device(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def optimize_subgraph(self, subgraph):
            def run(x):
                jobs.append((subgraph, x.copy()))
                at = len(jobs) - 1
                while at > 100 and jobs[at - 1][0] is subgraph and (stale == "result" or at == len(jobs) - 1):
                    at -= 1
                x = jobs[at][1]
                for layer in subgraph.layers:
                    (x,) = layer.reference(x)
                return (x,)

            return nk.OptimizationViews().substitute(subgraph, run)

    with nk.dynamic_backends(Device):
        assert nk.evaluate(network, samples[:10], "Device").agrees
        jobs.clear()
        assert not nk.evaluate(network, samples, "Device").agrees
