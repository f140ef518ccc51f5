"""Contexts, substitutions and cleaning up."""

import pytest

import nnkit as nk

NET, IMAGE = nk.examples.network(), nk.examples.sample()


@pytest.fixture
def events(register):
    """What the backend "Spy" hears."""
    heard = []

    class Context(nk.BackendContext):
        def close(self):
            heard.append("close")

    for event in ("before_load", "after_load", "before_unload", "after_unload"):
        setattr(Context, event, lambda self, network, event=event: heard.append(event))

    class Spy(nk.Backend):
        options = (nk.Option("FailAt", ""),)

        def create_context(self):
            heard.append("context")
            return Context()

        def is_layer_supported(self, layer):
            return nk.Support(layer.name in ("conv_1", "conv_2"))

        def create_workload(self, layer):
            if layer.name == self.settings["FailAt"]:
                raise MemoryError("SRAM is full")
            return nk.Workload(layer.reference, close=lambda: heard.append(f"release {layer.name}"))

    register("Spy", Spy)
    return heard


def test_a_context_lasts_for_the_runtime_and_hears_every_load(events):
    with nk.Runtime() as runtime:
        runtime.load(NET, ["Spy", "CpuRef"]).unload()
        kept = runtime.load(NET, ["Spy", "CpuRef"])
        assert kept.run(IMAGE)
    life = ["before_load", "after_load", "before_unload", "release conv_2", "release conv_1", "after_unload"]
    assert events == ["context", *life, *life, "close"]


def test_a_failed_load_releases_what_it_made(events):
    runtime = nk.Runtime(nk.BackendOptions("Spy", FailAt="conv_2"))
    with pytest.raises(nk.NnkitError, match="Spy failed to create a workload for layer 'conv_2': MemoryError"):
        runtime.load(NET, ["Spy", "CpuRef"])
    assert events == ["context", "before_load", "release conv_1", "after_unload"]


def test_a_cancelled_load_releases_what_it_made(events):
    progress = nk.Progress(lambda stage, done, total: done == total and progress.cancel())
    runtime = nk.Runtime()
    with pytest.raises(nk.Cancelled):
        runtime.load(NET, ["Spy", "CpuRef"], progress=progress)
    assert events == ["context", "before_load", "release conv_2", "release conv_1", "after_unload"]


def load_with_views(register, answer):
    class Answering(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return layer.reference

        def optimize_subgraph(self, subgraph):
            return answer(nk.OptimizationViews(), subgraph)

    register("Acme", Answering)
    return nk.Runtime().load(NET, ["Acme", "CpuRef"])


def test_a_substitution_runs_in_place_of_its_layers(register, runtime):
    first, second = NET.layers[:2]
    calls = []

    def fused(x):
        calls.append(x.flags.writeable)
        return second.reference(*first.reference(x))

    def answer(views, subgraph):
        return views.leave(subgraph.layers[2:]).substitute(subgraph.part(subgraph.layers[:2]), fused)

    (actual,), (expected,) = (m.run(IMAGE).values() for m in (load_with_views(register, answer), runtime.load(NET)))
    assert (actual.tolist(), calls) == (expected.tolist(), [False])


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (lambda views, graph: views.leave(graph.layers[1:]), r"leave out the layers \['conv_1'\]"),
        (lambda views, graph: views.leave(graph.layers).fail(graph.layers[:1], "why"), r"\['conv_1'\] twice"),
        (lambda views, graph: views.leave(graph.layers).substitute(graph.part([]), print), "no layers"),
        (lambda views, graph: views.substitute(graph.layers, print), r"subgraph.part\(layers\)"),
        (lambda views, graph: views.substitute(graph, None), "must be callable"),
        (
            lambda views, graph: views.substitute(graph.part(graph.layers[::2]), print).leave(graph.layers[1::2]),
            "cycle",
        ),
        (lambda views, graph: None, "must return OptimizationViews"),
    ],
)
def test_views_are_checked(register, answer, complaint):
    with pytest.raises(nk.NnkitError, match=f"Acme.*{complaint}"):
        load_with_views(register, answer)


def test_a_wrong_result_names_the_backend_and_the_tensor(register):
    model = load_with_views(register, lambda views, graph: views.substitute(graph, lambda x: (x,)))
    with pytest.raises(nk.NnkitError, match=r"Acme failed to run the \d+ layers .* returned int8\[1, 28, 28, 1\]"):
        model.run(IMAGE)


def test_an_options_default_must_be_valid():
    with pytest.raises(nk.NnkitError, match="from 8 to 32, but its default is 4"):
        nk.Option("Bits", 4, range=(8, 32))


def test_the_profiling_switch_wins_over_a_config():
    with nk.Runtime(gpu_profiling=True) as runtime:
        backend = runtime._host.start("GpuAcc", [nk.BackendOptions("GpuAcc", KernelProfilingEnabled=False)])
        assert backend.settings["KernelProfilingEnabled"]
