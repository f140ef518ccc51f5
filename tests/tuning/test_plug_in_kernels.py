"""What the tuner asks of a schedule's results, and which of a plug-in's kernels share a search."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

import nnkit as nk
from nnkit.runtime.guards import restore


@dataclass(frozen=True)
class Hasty:
    on: bool


def tuned(net, error=0, hasty=lambda layer, x, y: (y,)):
    """On a backend whose faster schedule adds `error` to its results, and returns what `hasty` makes of them."""

    class Kernel(nk.TunableKernel):
        def schedules(self, level):
            return [Hasty(False), Hasty(True)][: level + 1]

        def build(self, schedule):
            (layer,) = self.layers
            run = (lambda x: hasty(layer, x, layer.reference(x)[0] + error)) if schedule.on else layer.reference
            return nk.Workload(run, vars(schedule))

        def time(self, run, inputs):
            return 1e-4 if run.artifacts["on"] else 1e-3

    class Acme(nk.Backend):
        options = nk.Tuner.options

        @cached_property
        def tuner(self):
            return nk.Tuner(self)

        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            self.tuner.tune([kernel := Kernel(layer)])
            report = self.tuner.report([kernel], untuned=lambda: kernel.build(Hasty(False)))
            return nk.Workload(kernel.build(self.tuner.schedule(kernel)), tuning=report)

    with nk.dynamic_backends(Acme), nk.Runtime(nk.BackendOptions("Acme", TuningLevel=1)) as runtime:
        return runtime.load(net, "Acme").tuning


def activations(*functions, storage=(np.float32, None)):
    builder = nk.Builder()
    x = builder.input("x", (64,), *storage)
    return builder.build(*(builder.apply(nk.ops.Activation(function=function), x) for function in functions))


@pytest.mark.parametrize(
    ("storage", "error", "status"),
    [
        ((np.int8, nk.Quantization(0.1)), 0, "won"),
        ((np.int8, nk.Quantization(0.1)), 1, "wrong"),
        ((np.float32, None), 5e-5, "won"),
        ((np.float32, None), 2e-4, "wrong"),
    ],
)
def test_integers_must_be_exact_and_floats_within_1e_4_of_their_range(storage, error, status):
    assert list(tuned(activations("relu6", storage=storage), error).trials.status) == ["default", status]


def test_kernels_of_one_shape_share_a_search_only_if_their_attributes_are_equal():
    assert list(tuned(activations("relu", "tanh", "relu"), 0).kernels.uses) == [2, 1]


@pytest.mark.parametrize(
    ("hasty", "detail"),
    [
        (lambda layer, x, y: (y.astype(np.float64),), "returned float64"),
        (lambda layer, x, y: (y, y), "returned 2"),
        (lambda layer, x, y: restore(x, x * 0) or (y,), "writes into its input 'x'"),
        (lambda layer, x, y: restore(layer.inputs[1].value, np.zeros((4, 4), np.float32)) or (y,), "writes into"),
    ],
)
def test_a_schedule_keeps_to_the_contract_of_a_workload(hasty, detail):
    builder = nk.Builder()
    net = builder.build(builder.dense(builder.input("x", (1, 4)), np.eye(4)))
    trial = tuned(net, hasty=hasty).trials.iloc[1]
    assert trial.status in ("failed", "wrong")
    assert detail in trial.detail
    np.testing.assert_array_equal(net.layers[0].inputs[1].value, np.eye(4))
