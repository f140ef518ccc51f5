"""The profiler on made-up backends, under a clock that only they advance."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from tuning_helpers import convolutions

import nnkit as nk
from nnkit import timing
from nnkit.runtime import host

NET = convolutions(4, 8, 16, 4)
MS = {"conv_0": 1.0, "conv_1": 6.0, "conv_2": 3.0}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ms=0.0)
    monkeypatch.setattr(timing, "_transit", SimpleNamespace())  # what earlier tests left would blur the last digits
    for module in (timing, host):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.ms / 1e3))
    return clock


@pytest.fixture
def load(register, clock):
    def run_layers(layers, x):
        for layer in layers:
            clock.ms += MS[layer.name]
            (x,) = layer.reference(x)
        return (x,)

    class Layerwise(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            clock.ms += 100
            warming = iter([10])

            def run(x):
                clock.ms += next(warming, 0)
                return run_layers([layer], x)

            return run

    class Precompiled(Layerwise):
        def optimize_subgraph(self, subgraph):
            workload = nk.Workload(lambda x: run_layers(subgraph.layers, x), **self.extras())
            return nk.OptimizationViews().substitute(subgraph, workload)

        def extras(self):
            return {}

    class WholeOnly(Precompiled):
        def optimize_subgraph(self, subgraph):
            if len(subgraph.layers) == 1:
                return nk.OptimizationViews().fail(subgraph.layers, "too small")
            return super().optimize_subgraph(subgraph)

    class Fusing(Precompiled):
        def extras(self):
            return {"trace": self.trace}

        def trace(self, x):
            clock.ms += 12
            return [
                nk.TransferEvent("upload", 0, 0.0005),
                nk.KernelEvent("pair", 0.001, 0.006, ["conv_0", "conv_1"], queued=0, global_size=(4,), source="..."),
                nk.KernelEvent("last", 0.006, 0.009, ["conv_2"], queued=0, global_size=(4,), source="..."),
            ]

    for backend in (Layerwise, Precompiled, WholeOnly, Fusing):
        register(backend.__name__, backend)
    return lambda config: nk.Runtime().load(NET, config)


def test_compilation_the_first_run_and_the_steady_state_are_kept_apart(load):
    model = load("Layerwise")
    for _ in range(2):  # the first run stays the model's very first
        phases = model.profile(runs=5).phases
        assert list(phases.ms[["compilation", "first run", "steady state"]]) == pytest.approx([300, 40, 10])
        assert phases.max_ms["steady state"] == pytest.approx(10)
        assert phases.runs["steady state"] == 5


def test_each_layer_has_its_time_operations_and_bytes(load):
    layers = load("Layerwise").profile(runs=3).layers
    assert dict(zip(layers.layer, layers.ms, strict=True)) == pytest.approx(MS)
    assert list(layers.share) == pytest.approx([0.1, 0.6, 0.3])
    assert layers.operations[0] == 2 * 63 * 4 * 8
    assert layers.bytes[0] == 4 * (63 * 4 + 4 * 8 + 8 + 63 * 8)
    assert set(layers.method) == {"host clock"}


def test_the_spread_shows_noise_and_the_median_ignores_a_stall(load, monkeypatch):
    model, times = load("Layerwise"), iter([1, 2, 3, 4, 500, 0])
    progress = nk.Progress(lambda *_: monkeypatch.setitem(MS, "conv_0", next(times)))
    layers = model.profile(runs=5, progress=progress).layers
    assert (layers.ms[0], layers.spread_ms[0], layers.spread_ms[1]) == pytest.approx((3, 2, 0))


def test_a_precompiled_subgraph_is_shared_by_runs_alone_and_says_so(load):
    profile = load("Precompiled").profile(runs=2)
    assert list(profile.layers.ms) == pytest.approx(list(MS.values()))
    assert set(profile.layers.method) == {"share by runs alone"}
    assert "Estimated for 3 layers" in repr(profile)


def test_layers_that_cannot_run_alone_are_shared_by_operations(load):
    layers = load("WholeOnly").profile(runs=2).layers
    assert list(layers.ms) == pytest.approx([10 / 7, 40 / 7, 20 / 7])
    assert set(layers.method) == {"share by operations"}


def test_time_and_bytes_follow_layers_through_fusion(load):
    profile, apart = load("Fusing").profile(runs=2), load("Layerwise").profile(runs=1)
    assert list(profile.layers.ms) == pytest.approx([1, 4, 3])
    assert list(profile.layers.fused_with) == [("conv_1",), ("conv_0",), ()]
    between = NET.layers[0].outputs[0].nbytes
    assert list(apart.layers.bytes - profile.layers.bytes) == [between, between, 0]
    assert list(profile.phases.ms["steady state":]) == pytest.approx([10, 8, 0.5, 1.5])
    assert list(profile.kernels.ms) == pytest.approx([5, 3])
    assert sum(len(points.get_offsets()) for points in profile.plot_roofline().axes[0].collections) == 2


def test_the_roofline_puts_a_layer_at_its_operations_per_byte_and_per_nanosecond(load):
    profile = load("Layerwise").profile(runs=1)
    (points,), layers = profile.plot_roofline().axes[0].collections, profile.layers
    expected = zip(layers.operations / layers.bytes, layers.operations / (layers.ms * 1e6), strict=True)
    np.testing.assert_allclose(sorted(points.get_offsets().tolist()), sorted(expected))


def test_layers_fit_the_plain_run_even_if_tracing_slows_the_kernels(load, monkeypatch):
    monkeypatch.setitem(MS, "conv_1", 0.5)
    profile = load("Fusing").profile(runs=2)
    assert list(profile.kernels.ms) == pytest.approx([5, 3])
    assert list(profile.layers.ms) == pytest.approx([0.5, 2, 1.5])
    assert list(profile.phases.ms["steady state":]) == pytest.approx([4.5, 4, 0.5, 0])


def test_the_trace_nests_kernels_in_their_subgraph(load, tmp_path):
    load("Fusing").profile(runs=2).save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["cat"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"] == [
        ("run", 0, 12000),
        ("subgraph", 0, 12000),
        ("transfer", 0, 500),
        ("kernel", 1000, 5000),
        ("kernel", 6000, 3000),
    ]


def test_plots_draw_on_the_given_axes_with_each_backends_colour(load):
    mixed = load(nk.Config("Layerwise", pin={"conv_1": "Precompiled"})).profile(runs=2)
    other = pickle.loads(pickle.dumps(load("Fusing").profile(runs=2)))
    for plot in (other.plot, other.plot_timeline, other.plot_roofline, lambda ax: mixed.plot_beside(other, ax)):
        ax = Figure().subplots()
        assert plot(ax) is ax.figure
        assert ax.has_data()
    bars = mixed.plot().axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(list(MS.values()))
    assert bars[0].get_facecolor() == bars[2].get_facecolor() != bars[1].get_facecolor()


def test_awkward_names_survive_the_trace_and_stay_text(runtime, tmp_path):
    name, builder = 'café "<b>$\\frac{$', nk.Builder("<script>")
    x = builder.input("x", (1, 4))
    net = builder.build(builder.softmax(builder.softmax(x, name=name), name=name))
    profile = runtime.load(net).profile(np.ones((1, 4)), runs=1)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "layer"]
    assert names == [layer.name for layer in net.layers]
    assert names[0] == name != names[1]
    assert "<script>" not in profile._repr_html_()
    assert '"<b>' not in profile._repr_html_()
    assert all(figure.png() for figure in (profile.plot(), profile.plot_timeline(), profile.plot_roofline()))


def test_a_network_without_arithmetic_or_without_layers_has_a_profile(runtime):
    builder = nk.Builder()
    x = builder.input("x", (1, 4))
    for net in (builder.build(x), builder.build(builder.reshape(x, (4,)))):
        profile = runtime.load(net).profile(runs=1)
        assert len(profile.layers) == len(net.layers)
        assert "a run" in repr(profile)
        assert profile._repr_html_()
        assert all(plot().png() for plot in (profile.plot, profile.plot_timeline, profile.plot_roofline))


@pytest.mark.parametrize("runs", [0, -1, 2.5, "3"])
def test_a_bad_number_of_runs_is_refused(runtime, runs):
    with pytest.raises(nk.NnkitError, match="runs must be"):
        runtime.load(NET).profile(runs=runs)


def test_a_cancelled_profile_leaves_the_model_usable(runtime):
    model, progress = runtime.load(NET), nk.Progress()
    progress.cancel()
    with pytest.raises(nk.Cancelled):
        model.profile(progress=progress)
    assert model.profile(runs=1).ms > 0


def test_a_trace_that_cannot_be_written_is_a_clear_error(runtime, tmp_path):
    with pytest.raises(nk.NnkitError, match="Cannot write"):
        runtime.load(NET).profile(runs=1).save(tmp_path / "no" / "trace.json")
