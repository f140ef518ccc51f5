import pickle

import numpy as np
import pytest

import nnkit as nk

NET, IMAGE = nk.examples.network(), nk.examples.sample()


class Convolutions(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(layer.op == "Convolution2d", "only convolutions")

    def create_workload(self, layer):
        return layer.reference


def test_layers_fall_back_with_a_reason(register):
    register("Acme", Convolutions)
    config = nk.Config(["Acme", "CpuRef"], pin={"conv_3": "CpuRef"})
    placement = nk.Runtime().load(NET, config).placement.set_index("layer")
    assert list(placement.loc["conv_1", ["backend", "reason"]]) == ["Acme", ""]
    assert list(placement.loc["conv_3", ["backend", "reason"]]) == ["CpuRef", "pinned"]
    assert list(placement.loc["dense", ["backend", "reason"]]) == ["CpuRef", "Acme: only convolutions"]


def test_without_a_fallback_the_layers_left_over_are_named(runtime):
    with pytest.raises(nk.NnkitError, match=r"dense \(FullyConnected\): EthosnRef"):
        runtime.load(NET, "EthosnRef")


def test_failed_parts_are_placed_again(register):
    class GivesUp(Convolutions):
        def optimize_subgraph(self, subgraph):
            kept = [layer for layer in subgraph.layers if layer.name != "conv_2"]
            return nk.OptimizationViews().leave(kept).fail(set(subgraph.layers) - set(kept), "out of SRAM")

    register("Acme", GivesUp)
    placement = nk.Runtime().load(NET, ["Acme", "CpuRef"]).placement.set_index("layer")
    assert (placement.reason["conv_2"], placement.backend["conv_3"]) == ("Acme: out of SRAM", "Acme")


def test_a_misspelt_id_suggests_the_right_one(runtime):
    with pytest.raises(nk.NnkitError, match="Did you mean 'GpuAcc'"):
        runtime.load(NET, ["gpuacc", "CpuRef"])


def test_a_runtime_keeps_its_snapshot_of_the_registry(register):
    register("Acme", Convolutions)
    with pytest.raises(nk.NnkitError, match="taken"):
        nk.registry.register("Acme", Convolutions)
    runtime = nk.Runtime()
    nk.registry.deregister("Acme")
    assert "Acme" not in nk.registry.list()
    assert "Acme" in set(runtime.load(NET, ["Acme", "CpuRef"]).placement.backend)


def test_options_keep_their_order_and_types():
    options = nk.BackendOptions("Acme", Bits=8).add("Fast", True).add("Bits", np.int64(4))
    assert list(options) == [("Bits", 8), ("Fast", True), ("Bits", 4)]
    assert options["Bits"] == 4


def test_a_configs_options_win_over_the_runtimes_name_by_name(register):
    seen = []

    class Optioned(Convolutions):
        options = (nk.Option("Bits", 32, range=(8, 32)), nk.Option("Fast", False))

        def create_workload(self, layer):
            seen.append(self.settings)
            return layer.reference

    register("Acme", Optioned)
    runtime = nk.Runtime(options=[nk.BackendOptions("Acme", Bits=16, Fast=True)])
    runtime.load(NET, nk.Config(["Acme", "CpuRef"], [nk.BackendOptions("Acme", Bits=12)]))
    assert seen[-1] == {"Bits": 12, "Fast": True}
    for wrong, message in [({"Bits": 64}, "from 8 to 32"), ({"Bit": 8}, "Did you mean 'Bits'")]:
        with pytest.warns(nk.NnkitWarning, match=message):
            runtime.load(NET, nk.Config(["Acme", "CpuRef"], [nk.BackendOptions("Acme", **wrong)]))


def test_progress_cancels_a_load(runtime):
    progress = nk.Progress(lambda stage, done, total: done == 2 and progress.cancel())
    with pytest.raises(nk.Cancelled):
        runtime.load(NET, ["EthosnRef", "CpuRef"], progress=progress)


def test_an_unloaded_model_says_so(runtime):
    model = runtime.load(NET)
    model.unload()
    with pytest.raises(nk.NnkitError, match="unloaded"):
        model.run(IMAGE)


def test_networks_and_configs_pickle(runtime):
    config = nk.Config("CpuRef", [nk.BackendOptions("EthosnRef", EnableWinograd=True)], {"dense": "CpuRef"})
    net, restored = pickle.loads(pickle.dumps((NET, config)))
    assert restored == config
    np.testing.assert_equal(runtime.load(net, restored).run(IMAGE), runtime.load(NET).run(IMAGE))


def test_a_pair_is_not_taken_for_support(register):
    register("Acme", type("Pair", (Convolutions,), {"is_layer_supported": lambda self, layer: (False, "never")}))
    with pytest.raises(nk.NnkitError, match=r"Acme .* must return nk.Support, not \(False, 'never'\)"):
        nk.Runtime().load(NET, ["Acme", "CpuRef"])


def test_a_probe_may_say_nothing(register):
    register("Acme", type("Quiet", (Convolutions,), {"probe": lambda self: None}))
    assert nk.Runtime().load(NET, ["Acme", "CpuRef"]).devices["Acme"] == ""


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nk.Runtime().load(NET, progress=True), "must be an nk.Progress"),
        (lambda: nk.Workload(print, tolerance="1"), "tolerance must be a number"),
        (lambda: nk.Config("CpuRef", 5), "must be nk.BackendOptions"),
        (lambda: nk.Option("Mode", "a", choices="ab"), "a tuple of choices"),
        (lambda: nk.Option("Mode", "a", range=(0, 1)), "if it is a number, a range"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(mistake, message):
    with pytest.raises(nk.NnkitError, match=message):
        mistake()
