"""Every way in holds a backend to the same standard, and says what it could not see."""

from functools import partial

import numpy as np
import pytest
from campaign import ALWAYS, FUSED, IN_THE_REAL_RUN, backend_of, network_of
from shared_files import load_shared

import nnkit as nk
from nnkit.cli import main

PLANTS = ALWAYS | IN_THE_REAL_RUN | {FUSED: ALWAYS["gain"]}
HEALTHY = {
    "exact": lambda layer, rng: None,
    "rounds otherwise": lambda layer, rng: partial(layer.reference, rounding="single"),
}
MODELS = {"NaN": "digits, float", "beside outliers": "transformer, float", "dropped state": "LSTM, float"}
MODELS |= {"swapped operands": "difference", "ignored operand": "transformer, float"}
OPERATORS = {"beside outliers": "Addition", "dropped state": "UnidirectionalSequenceLstm"}
OPERATORS |= {"swapped operands": "Subtraction", "ignored operand": "BatchMatMul"}
# The generated cases have no fused layers and no mask.
UNSEEN_BY_CHECK_BACKEND = (FUSED, "beside outliers")


class ByOperator(dict):
    """Plants in every layer of one operator, whatever its name, as a real kernel's bug would be."""

    def __init__(self, op, plant):
        self.plant = lambda layer, rng: layer.op == op and layer.variable_inputs and plant(layer, rng)

    def __contains__(self, name):
        return True

    def __getitem__(self, name):
        return self.plant


def difference():
    builder = nk.Builder()
    x = builder.input("x", (1, 16))
    return builder.build(builder.apply(nk.ops.Subtraction(), x, builder.softmax(x)))


def verdicts(network, op, folder):
    samples = [nk.random_inputs(network, seed) for seed in range(3)]
    network.save(model := folder / "model.tflite")
    (name,) = network.inputs
    np.save(folder / "x.npy", samples[0][name])
    np.savez(folder / "s.npz", x=np.stack([sample[name] for sample in samples]))
    evaluate = ["evaluate", str(model), "--samples", str(folder / "s.npz"), "--backends", "Npu"]
    with nk.Workbench(network, samples[0], ["Npu", "CpuRef"]) as bench:
        on_screen = bench.run("Compare").agrees
    quick = nk.evaluate(network, samples, "Npu", layers=False)
    return quick, {
        "compare": nk.compare(network, samples[0], "Npu").agrees,
        "evaluate": nk.evaluate(network, samples, "Npu", impact_samples=0).agrees,
        "nnkit compare": main(["compare", str(model), "--input", str(folder / "x.npy"), "--backends", "Npu"]) == 0,
        "nnkit evaluate": main(evaluate) == 0,
        "workbench": on_screen,
        "check_backend": nk.testing.check_backend("Npu", operators=op, cases=12).passed,
        "quick": quick.agrees,
        "nnkit evaluate --no-layers": main([*evaluate, "--no-layers"]) == 0,
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*HEALTHY, *PLANTS])
def test_they_never_contradict_each_other(kind, tmp_path):
    model = MODELS.get(kind, "digits, int8")
    network, op = difference() if model == "difference" else network_of(model), OPERATORS.get(kind, "Convolution2d")
    plants = ByOperator(op, (HEALTHY | PLANTS)[kind])
    with nk.dynamic_backends(Npu=backend_of(plants, kind == FUSED, seed=0)):
        quick, agrees = verdicts(network, op, tmp_path)
        if kind in UNSEEN_BY_CHECK_BACKEND and agrees.pop("check_backend"):
            assert "says nothing of" in repr(nk.testing.check_backend("Npu", operators=op, cases=1))
    if kind in PLANTS and quick.agrees:  # the bug reaches no output
        assert "Its layers were not compared" in repr(quick)
        del agrees["quick"], agrees["nnkit evaluate --no-layers"]
    assert agrees == dict.fromkeys(agrees, kind in HEALTHY)


def test_rounding_that_adds_up_is_no_fault_in_a_quick_evaluation():
    network = load_shared("resnet8_int8")
    quick = nk.evaluate(network, [nk.random_inputs(network, seed) for seed in range(6)], "EthosnRef", layers=False)
    assert not quick.samples.close.all()
    assert quick.agrees
    assert "only on the samples that differ most" in " ".join(repr(quick).split())


def test_a_quick_evaluation_does_not_forgive_what_it_cannot_reproduce():
    calls = []

    def once_wrong(layer, rng):
        def run(x):
            calls.append(1)
            return (layer.reference(x)[0] * (2 if len(calls) == 2 else 1),)

        return layer.name == "dense" and run

    network = network_of("digits, float")
    with nk.dynamic_backends(Npu=backend_of({"dense": once_wrong}, False, 0)):
        quick = nk.evaluate(network, [nk.random_inputs(network, seed) for seed in range(3)], "Npu", layers=False)
    assert not quick.agrees
    assert "sample 1 were wrong" in quick.scores.problem[0]
