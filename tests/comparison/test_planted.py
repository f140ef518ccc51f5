"""Plants each kind of difference at random layers of real models, and checks the blame and the cause."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from planting import MISTAKES, backend_with
from shared_files import model_path

import nnkit as nk


def with_room_below_zero(network):
    """Converters end a ReLU layer's range at zero, so that its clamp does nothing. Here every clamp matters."""
    moved = {
        tensor.name: replace(tensor, quantization=nk.Quantization(tensor.scale, -100))
        for layer in network.layers
        for tensor in layer.outputs
        if getattr(layer.attributes, "activation", None) and tensor.zero_point == -128
    }

    def swap(tensors):
        return tuple(moved.get(tensor.name, tensor) for tensor in tensors)

    layers = [replace(layer, inputs=swap(layer.inputs), outputs=swap(layer.outputs)) for layer in network.layers]
    return replace(network, layers=layers)


def trials(network, cause, count, seed):
    """Yields each trial's planted layer and its result, skipping those in which nothing changes."""
    rng = np.random.default_rng(seed)
    inputs = nk.random_inputs(network, seed)
    with nk.Runtime() as runtime:
        tensors = runtime.load(network).tensors(inputs)
    for index in np.concatenate([rng.permutation(len(network.layers)) for _ in range(count)]):
        layer = network.layers[index]
        arrays = [tensors[tensor.name] for tensor in layer.variable_inputs]
        workload = MISTAKES[cause](layer, rng)
        if count and workload and not np.array_equal(workload(*arrays)[0], tensors[layer.outputs[0].name]):
            count -= 1
            backend_id = f"Npu{rng.integers(1000)}"
            with nk.dynamic_backends({backend_id: backend_with({layer.name: lambda _, run=workload: run})}):
                yield layer, nk.compare(network, inputs, backend_id)


def causes_found(network, cause, count, seed):
    found = []
    for layer, result in trials(with_room_below_zero(network) if "clamp" in cause else network, cause, count, seed):
        blamed = result.layers[result.layers.verdict != "exact"]
        assert list(blamed.layer) == [layer.name]
        found.append(blamed.cause.item())
    return found


@pytest.mark.parametrize("cause", MISTAKES)
def test_each_cause_is_found_in_the_example(cause):
    assert causes_found(nk.examples.network(), cause, count=2, seed=0) == [cause] * 2


@pytest.mark.slow
def test_causes_are_right_nine_times_in_ten_on_real_models():
    outcomes = Counter()
    for seed, name in enumerate(["resnet8_int8", "vww_int8", "dscnn_int8"]):
        network = nk.load(model_path(name))
        for cause in MISTAKES:
            outcomes.update((cause, found) for found in causes_found(network, cause, count=8, seed=seed))
    right = sum(count for (planted, found), count in outcomes.items() if planted == found)
    print(f"{right} of {outcomes.total()} right;", {pair: n for pair, n in outcomes.items() if pair[0] != pair[1]})
    assert {planted for planted, found in outcomes if planted == found} == set(MISTAKES)
    assert outcomes.total() >= 100
    assert right >= 0.9 * outcomes.total()
