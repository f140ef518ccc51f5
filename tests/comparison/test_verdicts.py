import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from planting import backend_with, editing, flipping_bits
from shared_files import model_path

import nnkit as nk
from nnkit.candidates.candidate import default_candidates
from nnkit.judging.measures import measure

NETWORK, X = nk.examples.network(), nk.examples.sample()
FLOAT_NETWORK, FLOAT_X = nk.examples.network("float32"), nk.examples.sample("float32")


def compare_planted(workloads, network=NETWORK, x=X, **options):
    with nk.dynamic_backends(Acme=backend_with(workloads)):
        return nk.compare(network, x, ["Acme"], **options)


def blamed(result):
    return result.layers[result.layers.verdict != "exact"].set_index("layer")


def words(result):
    return " ".join(repr(result).split())


def nudge(steps):
    def edit(y):
        y.flat[y.argmin()] += steps
        return y

    return editing(edit)


def raising(*_):
    raise RuntimeError("DMA timed out")


def test_isolated_error_blames_one_layer_where_cumulative_error_blames_many():
    result = compare_planted({"conv_2": editing(flipping_bits)})
    assert blamed(result).verdict.to_dict() == {"conv_2": "fault"}
    assert (result.layers.cumulative > 0).sum() > 3
    assert "Acme disagrees with CpuRef" in words(result)
    assert "In conv_2 (layer 2" in words(result)
    with pytest.raises(AssertionError, match="conv_2"):
        result.assert_close()


def test_the_measures_follow_their_definitions():
    rng = np.random.default_rng(0)
    expected = rng.integers(-100, 100, 1000).astype(np.int8)
    actual = (expected + rng.integers(-3, 4, 1000)).astype(np.int8)
    ours, theirs = actual + 7.0, expected + 7.0
    error, unit, differing, sqnr, cosine, mean = measure(actual, expected, zero_point=-7)
    assert mean == pytest.approx(np.mean(ours - theirs))
    assert (error, unit, differing) == (3, "steps", np.mean(ours != theirs))
    assert sqnr == pytest.approx(10 * np.log10((theirs**2).sum() / ((ours - theirs) ** 2).sum()))
    assert cosine == pytest.approx(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([-1, 2.5], [-1, 3], 0.125),
        ([np.nan, 1, 2], [np.nan, 1, 4], 0.5),
        ([np.inf, 1], [np.inf, 1], 0),
        ([np.inf, 1], [-np.inf, 1], math.inf),
        ([0, 1], [np.nan, 1], math.inf),
        ([3e38, 0], [-3e38, 0], 2),
        ([1e-30, 0], [2e-30, 0], 0.5),
        ([1, 2], [[1, 2]], math.inf),
    ],
)
def test_float_errors_are_relative_to_the_range(actual, expected, error):
    assert measure(np.float32(actual), np.float32(expected)).error == pytest.approx(error)


def test_saturation_counts_the_ends_of_the_type_but_not_a_relus_zeros():
    result = compare_planted({"conv_1": editing(lambda y: np.where(y > -100, 127, y).astype(y.dtype))})
    actual = next(iter(result.detail("conv_1").actual.values()))
    assert (actual == -128).any()
    assert blamed(result).saturation.item() == np.mean(actual == 127)


@pytest.mark.parametrize(
    ("steps", "tolerance", "verdict"), [(1, None, "close"), (2, None, "fault"), (2, 2, "close"), (1, 0, "fault")]
)
def test_the_tolerance_in_steps(steps, tolerance, verdict):
    assert blamed(compare_planted({"conv_2": nudge(steps)}, tolerance=tolerance)).verdict.item() == verdict


@pytest.mark.parametrize(
    ("factor", "tolerance", "verdict"), [(5e-5, None, "close"), (5e-4, None, "fault"), (5e-4, (3, 1e-3), "close")]
)
def test_the_tolerance_for_floats(factor, tolerance, verdict):
    scaled = editing(lambda y: y * np.float32(1 + factor))
    row = blamed(compare_planted({"conv_2": scaled}, FLOAT_NETWORK, FLOAT_X, tolerance=tolerance))
    assert (row.verdict.item(), row.unit.item()) == (verdict, "of range")


def test_a_backend_can_declare_a_larger_tolerance_and_the_result_shows_it():
    extras = {"tolerance": 6, "tolerance_reason": "analogue sums"}
    result = compare_planted({"conv_2": lambda layer: nk.Workload(nudge(5)(layer), **extras)})
    assert list(blamed(result).loc["conv_2", ["verdict", "tolerance"]]) == ["close", 6]
    assert "Up to 6 steps counts as close in 1 layer: analogue sums" in words(result)
    result.assert_close()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_nan_is_a_fault_of_its_layer_alone(value, tmp_path):
    result = compare_planted({"conv_2": nudge(value)}, FLOAT_NETWORK, FLOAT_X)
    assert blamed(result)[["verdict", "cause"]].T.to_dict("list") == {"conv_2": ["fault", "NaN or infinity"]}
    result.save(tmp_path / "report.json")
    json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("workload", "message"),
    [(lambda layer: raising, "DMA timed out"), (raising, "DMA timed out"), (editing(np.ravel), "it returned int8")],
    ids=["running", "loading", "shape"],
)
def test_a_layer_that_fails_is_a_fault_and_the_comparison_goes_on(workload, message):
    later = NETWORK.layers[-2].name
    result = compare_planted({"conv_2": workload, later: nudge(1)})
    assert blamed(result).verdict.to_dict() == {"conv_2": "fault", later: "close"}
    assert blamed(result).backend["conv_2"] == "Acme"
    assert message in words(result)
    assert result.outputs["Acme"] == {}


def test_a_layer_that_fell_back_is_no_success():
    result = nk.compare(NETWORK, X, "EthosnRef")
    fallen = result.layers[result.layers.backend == "CpuRef"]
    assert len(fallen)
    assert set(fallen.verdict) == {"fallback"}
    assert "ran on CpuRef" in words(result)


def test_a_candidate_that_ran_nothing_does_not_agree():
    result = nk.compare(FLOAT_NETWORK, FLOAT_X, "EthosnRef")
    assert "EthosnRef could not be compared" in words(result)
    assert not result.agrees


def test_an_unavailable_candidate_does_not_agree():
    class Unplugged(backend_with({})):
        probe = raising

    with nk.dynamic_backends(Unplugged), pytest.warns(nk.NnkitWarning, match="unavailable"):
        result = nk.compare(NETWORK, X, ["Unplugged", "EthosnRef"])
    assert "Unplugged: not compared Why It is unavailable: RuntimeError: DMA timed out" in words(result)
    with pytest.raises(AssertionError):
        result.assert_close()


def test_unnamed_candidates_get_distinct_names():
    single = nk.Config("CpuRef", nk.BackendOptions("CpuRef", Rounding="single"))
    result = nk.compare(NETWORK, X, ["CpuRef", single, "CpuRef"])
    assert list(result.outputs) == ["CpuRef", "CpuRef (Rounding=single)", "CpuRef #2"]


def test_a_users_metric_becomes_a_column():
    def bias(actual, expected):
        return (actual.astype(int) - expected).sum()

    layers = compare_planted({"conv_2": nudge(3)}, metrics=[bias]).layers.set_index("layer")
    assert layers.bias[layers.bias != 0].to_dict() == {"conv_2": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": "EthosRef"}, "Did you mean 'EthosnRef'"),
        ({"candidates": []}, "no candidate"),
        ({"candidates": [3]}, "A candidate is"),
        ({"tolerance": -1}, "A tolerance is"),
        ({"tolerance": "1"}, "A tolerance is"),
        ({"metrics": {"sqnr": max}}, "a column already"),
        ({"metrics": {"odd": raising}}, "'odd' failed on layer 'conv_1'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(nk.NnkitError, match=message):
        nk.compare(NETWORK, X, **({"candidates": "CpuRef"} | options))


def test_each_layer_runs_at_most_five_times_whatever_the_depth():
    calls = []

    def counting(layer):
        return lambda *arrays: calls.append(layer.name) or layer.reference(*arrays)

    compare_planted({layer.name: counting for layer in NETWORK.layers[1:]} | {"conv_1": editing(flipping_bits)})
    assert {calls.count(layer.name) for layer in NETWORK.layers[1:]} == {5}  # alone, in a chain, and 3 real runs


def test_a_cancelled_comparison_leaves_the_runtime_usable(runtime):
    progress = nk.Progress(lambda stage, *_: stage.startswith("Comparing") and progress.cancel())
    with pytest.raises(nk.Cancelled):
        nk.compare(NETWORK, X, "EthosnRef", runtime=runtime, progress=progress)
    nk.compare(NETWORK, X, "EthosnRef", runtime=runtime).assert_close()


def test_litert_is_a_candidate_only_by_name():
    with nk.dynamic_backends(Acme=backend_with({})), nk.Runtime() as runtime:
        named, left_out = default_candidates(nk.Config("CpuRef"), runtime)
        assert "LiteRT" in runtime.device_spec.supported_backends
    assert {*named, *left_out} == {"GpuAcc", "EthosnRef", "TosaRef", "Acme"}


def test_float16_that_rounds_to_the_next_value_is_close(register):
    class NextValue(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return lambda x: (np.nextafter(layer.reference(x)[0], np.float16(np.inf)),)

    register("Next", NextValue)
    b = nk.Builder()
    net = b.build(b.apply(nk.ops.ElementwiseUnary(function="exp"), b.input("x", (64,), np.float16)))
    layers = nk.compare(net, None, ["Next"]).layers
    assert layers.isolated[0] > 1e-4
    assert (layers.verdict[0], layers.cause[0]) == ("close", "float rounding")
    assert not nk.compare(net, None, ["Next"], tolerance=0).agrees


def test_a_long_name_does_not_push_the_message_out_of_the_summary():
    name = ";".join(["model/block_1/Relu6"] * 30)
    layers = [replace(layer, name=name) if layer.name == "conv_2" else layer for layer in NETWORK.layers]
    with nk.dynamic_backends(Acme=backend_with({name: lambda layer: raising})):
        assert "DMA timed out" in words(nk.evaluate(replace(NETWORK, layers=layers), [X], "Acme"))


def test_a_detectors_classes_are_not_taken_for_scores():
    assert "index" not in words(nk.compare(nk.load(model_path("ssd_mobilenet_v1_uint8")), None, "EthosnRef"))


@pytest.mark.parametrize(("disk", "free", "needed"), [(0, "1.00", "2.12"), (2**40, "0.12", "0.25")])
def test_what_cannot_fit_is_refused_with_the_figure(monkeypatch, disk, free, needed):
    monkeypatch.setattr("nnkit.comparison.room._free_bytes", lambda: float(free) * 2**30)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=disk))
    builder = nk.Builder()
    x = builder.input("x", (1, 1024, 1024, 16))
    for _ in range(29):
        x = builder.apply(nk.ops.Activation(function="tanh"), x)
    with pytest.raises(nk.ResourceError, match=f"needs at least {needed} GiB of memory, and {free} GiB is free"):
        nk.compare(builder.build(x), None, "CpuRef")
