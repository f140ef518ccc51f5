"""Layers that share a round trip to their device must be judged exactly as if each had gone alone."""

import numpy as np
import pandas as pd
import psutil
import pytest
from far_side import kill_and_wait
from shared_files import load_shared

import nnkit as nk
from nnkit import ops
from nnkit.comparison import batches

NETWORK, X = nk.examples.network(), nk.examples.sample()
FLOATS, FLOAT_X = nk.examples.network("float32"), nk.examples.sample("float32")
JOINING = ("GpuAcc", "TosaRef", "LiteRT")


def remote(trips, edit=lambda layer, y: y, wrap=lambda layer, run: run, joined=lambda results: results):
    """A backend whose workloads can be joined. `trips` gets the number of layers in each trip."""

    class Job:
        def __init__(self, layer):
            self.layer = layer

        def __call__(self, *arrays):
            return self.join_calls([(self, range(len(arrays)))], len(arrays))(*arrays)

        def join_calls(self, calls, given):
            def trip(*arrays):
                trips.append(len(calls))
                values = list(arrays)
                for job, reads in calls:
                    values += (edit(job.layer, y) for y in job.layer.reference(*(values[place] for place in reads)))
                return joined(values[given:]) if len(calls) > 1 else values[given:]

            return trip

    class Remote(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return wrap(layer, Job(layer))

    return nk.dynamic_backends(Remote)


def after_real_runs(trips, layers):
    """The three real runs come first, and send each layer by itself."""
    assert trips[: 3 * layers] == [1] * 3 * layers
    return trips[3 * layers :]


def shifted_at(name):
    return lambda layer, y: np.roll(y, 1, axis=2) if layer.name == name else y


def not_exact(result):
    return result.layers.set_index("layer").query("verdict != 'exact'").cause.to_dict()


def assert_joining_changes_nothing(monkeypatch, *arguments, most_layers=(128,), **keywords):
    """A join that failed would warn, which is an error here."""
    monkeypatch.setattr(batches, "MOST_LAYERS", 1)
    one_by_one = nk.compare(*arguments, **keywords).layers
    for count in most_layers:
        monkeypatch.setattr(batches, "MOST_LAYERS", count)
        pd.testing.assert_frame_equal(nk.compare(*arguments, **keywords).layers, one_by_one, check_exact=True)
    return one_by_one


def test_an_exact_candidate_makes_one_trip_besides_its_real_run():
    with remote(trips := []):
        assert not_exact(nk.compare(NETWORK, X, "Remote")) == {}
    assert after_real_runs(trips, len(NETWORK.layers)) == [len(NETWORK.layers)]


def test_a_fault_in_a_shared_trip_is_one_layers_and_grows_downstream(monkeypatch):
    with remote(trips := [], shifted_at("conv_2")):
        assert not_exact(nk.compare(NETWORK, X, "Remote")) == {"conv_2": "shifted output"}
        later = NETWORK.layers[NETWORK.layers.index(NETWORK.layer("conv_2")) + 1 :]
        assert after_real_runs(trips, len(NETWORK.layers))[:2] == [len(NETWORK.layers), len(later)]
        layers = assert_joining_changes_nothing(monkeypatch, NETWORK, X, "Remote", most_layers=(2, 3, 128))
    assert layers.isolated.iloc[-2] == 0 < layers.cumulative.iloc[-2]


def test_a_layer_that_raises_in_a_shared_trip_is_found(monkeypatch):
    with remote([], lambda layer, y: 1 / 0 if layer.name == "conv_2" else y):
        assert not_exact(nk.compare(NETWORK, X, "Remote")) == {"conv_2": "error"}
        assert_joining_changes_nothing(monkeypatch, NETWORK, X, "Remote", most_layers=(2, 128))


def test_a_function_around_a_joinable_workload_is_not_bypassed():
    with remote([], wrap=lambda layer, job: lambda *arrays: [shifted_at("conv_2")(layer, y) for y in job(*arrays)]):
        assert not_exact(nk.compare(NETWORK, X, "Remote")) == {"conv_2": "shifted output"}


def test_a_callback_still_sees_every_layer_alone():
    config = nk.Config("Remote", after_layer=lambda layer, outputs: [shifted_at("conv_2")(layer, y) for y in outputs])
    with remote(trips := []):
        assert not_exact(nk.compare(NETWORK, X, config)) == {"conv_2": "shifted output"}
    assert set(trips) == {1}


def test_a_broken_join_is_reported_and_blames_no_layer():
    with remote([], joined=lambda results: results[1:]), pytest.warns(nk.NnkitWarning, match="Remote.*one at a time"):
        assert not_exact(nk.compare(NETWORK, X, "Remote")) == {}


def test_a_trip_holds_a_limited_number_of_bytes(monkeypatch):
    builder = nk.Builder()
    x = builder.input("x", (256,))
    for _ in range(7):
        x = builder.add(x, x)
    monkeypatch.setattr(batches, "MOST_BYTES", 3 * x.nbytes)
    with remote(trips := []):
        nk.compare(builder.build(x), None, "Remote")
    assert after_real_runs(trips, 7) == [3, 3, 1]


def test_drift_that_a_quantization_ends_sends_no_quantized_layer_twice():
    builder, steps = nk.Builder(), nk.Quantization(0.5)
    x = builder.input("x", (4,))
    x = builder.apply(ops.Quantize(), builder.add(x, x, name="nudged"), dtype=np.int8, quantization=steps)
    for _ in range(3):
        x = builder.add(x, x, quantization=steps)
    with remote(trips := [], lambda layer, y: y + np.float32(1e-5) if layer.name == "nudged" else y):
        layers = nk.compare(builder.build(x), np.arange(4.0), "Remote").layers
    assert list(layers.cumulative > 0) == [True, False, False, False, False]
    assert after_real_runs(trips, 5)[:3] == [2, 1, 3]


def test_samples_may_start_to_drift_at_different_layers(monkeypatch):
    builder = nk.Builder()
    x = builder.input("x", (1,))
    for _ in range(5):
        x = builder.add(x, x)
    network, samples = builder.build(x), [np.float32([value]) for value in (2, 8, 1, 4, 3)]
    with remote([], lambda layer, y: y + (y == 16)):
        joined = nk.evaluate(network, samples, "Remote").layers
        monkeypatch.setattr(batches, "MOST_LAYERS", 1)
        pd.testing.assert_frame_equal(joined, nk.evaluate(network, samples, "Remote").layers, check_exact=True)
    assert list(joined.faults) == [1, 1, 1, 1, 0]


def of_many_types():
    """With views of views, a tensor read twice, a layer of two outputs, and indices and flags between layers."""
    builder = nk.Builder()
    x = builder.reshape(builder.reshape(builder.input("x", (24,)), (2, 12)), (4, 6))
    x = builder.softmax(x)
    left, right = builder.apply(ops.Splitter(axis=1, sizes=(3, 3)), builder.add(x, x))
    chosen = builder.apply(ops.Select(), builder.apply(ops.Comparison(function="greater"), left, right), left, right)
    rows = builder.apply(ops.Gather(axis=0), chosen, builder.apply(ops.ArgMinMax(function="max", axis=0), right))
    flat = builder.reshape(rows, (9,))
    return builder.build(builder.reshape(flat, (1, 9)), builder.apply(ops.Cast(dtype="int32"), builder.add(flat, flat)))


@pytest.mark.parametrize("backend", JOINING)
@pytest.mark.parametrize("network", [NETWORK, FLOATS, of_many_types()], ids=["int8", "float32", "mixed"])
def test_built_in_backends_find_the_same_joined_and_alone(monkeypatch, runtime, backend, network):
    layers = assert_joining_changes_nothing(monkeypatch, network, None, backend, runtime=runtime, most_layers=(3, 128))
    assert set(layers.backend) == {backend}


@pytest.mark.parametrize("backend", JOINING)
def test_so_do_layers_that_the_reference_lacks(monkeypatch, runtime, backend):
    quantized = nk.quantize(FLOATS, [FLOAT_X])
    assert_joining_changes_nothing(monkeypatch, quantized, X, {"floats": (FLOATS, backend)}, runtime=runtime)
    assert_joining_changes_nothing(monkeypatch, FLOATS, FLOAT_X, {"int8": (quantized, backend)}, runtime=runtime)


def test_a_restarted_litert_gets_every_layer_of_a_trip_again():
    others, killed = set(psutil.Process().children()), []

    def kill_worker(stage, done, total):
        if stage.startswith("Comparing") and not killed:
            killed.extend(set(psutil.Process().children()) - others)
            kill_and_wait(killed[-1])

    nk.compare(FLOATS, FLOAT_X, "LiteRT", progress=nk.Progress(kill_worker)).assert_close()
    assert len(killed) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["silero_vad_f32.onnx", "dtln2_dynrange", "blazeface_f16", "yamnet"])
def test_published_models_find_the_same_joined_and_alone(monkeypatch, runtime, name):
    assert_joining_changes_nothing(monkeypatch, load_shared(name), None, list(JOINING), runtime=runtime)
