import nnkit as nk
from nnkit.cli import main


def test_isolated_error_blames_one_layer_where_cumulative_error_blames_many(register):
    class OffByFive(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return (lambda x: (layer.reference(x)[0] ^ 5,)) if layer.name == "conv_2" else layer.reference

    register("Acme", OffByFive)
    layers = nk.compare(nk.examples.network(), nk.examples.sample(), ["Acme"]).layers
    assert list(layers[layers.verdict != "exact"].layer) == ["conv_2"]
    assert (layers.cumulative > 0).sum() > 3


def test_the_command_compares_every_backend(capsys):
    assert main(["compare"]) == 0
    assert {"GpuAcc", "EthosnRef", "TosaRef"} <= set(capsys.readouterr().out.replace(":", " ").split())
