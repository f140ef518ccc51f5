import numpy as np
import pytest
from planting import flipping_bits

import nnkit as nk
from nnkit.judging.mismatch import Mismatch

NETWORK, X = nk.examples.network(), nk.examples.sample()
LOGITS = nk.Network(NETWORK.layers[:-1], NETWORK.input_tensors, NETWORK.layers[-2].outputs)
NAMES = [layer.name for layer in NETWORK.layers]


def fusing(group, edit, refused=(), compiles=True):
    """A backend that takes whole subgraphs, and edits the last layer of `group` only if it has all of the group."""

    class Fusing(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(layer.name not in refused, "refused")

        def optimize_subgraph(self, subgraph):
            is_fused = set(group) <= {layer.name for layer in subgraph.layers}
            if is_fused and not compiles:
                raise RuntimeError("out of registers")

            def run(*arrays):
                values = {tensor.name: array for tensor, array in zip(subgraph.inputs, arrays, strict=True)}
                for layer in subgraph.layers:
                    (y,) = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
                    values[layer.outputs[0].name] = edit(y) if is_fused and layer.name == group[-1] else y
                return tuple(values[tensor.name] for tensor in subgraph.outputs)

            return nk.OptimizationViews().substitute(subgraph, run)

    return nk.dynamic_backends(Fusing)


@pytest.mark.parametrize("refused", [(), (NAMES[-2],)])
@pytest.mark.parametrize("group", [NAMES[:2], NAMES[2:5], NAMES[5:7]])
def test_a_fault_that_needs_fusion_names_its_group(group, refused):
    with fusing(group, lambda y: y[..., ::-1], refused), nk.Runtime() as runtime:
        result = nk.compare(NETWORK, X, "Fusing", runtime=runtime)
        real = runtime.load(NETWORK, ["Fusing", "CpuRef"]).run(X)
    fault = result.layers[result.layers.verdict == "fault"]
    assert (fault.layer.item(), fault.cause.item()) == (group[-1], "fusion")
    assert f"only when fused, in the group {' + '.join(group)}." in " ".join(repr(result).split())
    np.testing.assert_equal(result.outputs["Fusing"], real)


def test_a_fault_that_needs_no_fusion_is_not_put_down_to_it():
    with fusing(["conv_2"], flipping_bits):
        layers = nk.compare(NETWORK, X, "Fusing").layers
    assert list(layers.layer[layers.verdict != "exact"]) == ["conv_2"]
    assert "fusion" not in set(layers.cause)


def test_a_step_of_fused_rounding_is_close_however_it_grows():
    layer = NETWORK.layer("conv_2")
    given = nk.Runtime().load(NETWORK).tensors(X)["max_pool"]
    (right,) = layer.reference(given)
    rounded_up = np.ceil(Mismatch(layer, (given,), right, right, 0).exact).clip(-128, 127).astype(np.int8)
    network = nk.Network(NETWORK.layers[:7], NETWORK.input_tensors, NETWORK.layers[6].outputs)
    with fusing(["max_pool", "conv_2"], lambda y: rounded_up if np.array_equal(y, right) else y):
        result = nk.compare(network, X, "Fusing")
    assert abs(result.outputs["Fusing"]["pointwise"].astype(int) - result.reference_outputs["pointwise"]).max() > 1
    assert result.layers.set_index("layer").query("verdict != 'exact'").verdict.to_dict() == {"conv_2": "close"}


def test_one_step_on_every_value_is_a_fault_when_fused_too():
    with fusing(NAMES[:2], lambda y: np.minimum(y, 126) + 1):
        layers = nk.compare(LOGITS, X, "Fusing").layers
    assert layers.set_index("layer").query("verdict != 'exact'").verdict.to_dict() == {NAMES[1]: "fault"}


def test_a_group_that_raises_is_named():
    with fusing(NAMES[2:4], lambda y: 1 / 0):
        result = nk.compare(NETWORK, X, "Fusing")
    fault = result.layers[result.layers.verdict == "fault"]
    assert fault.layer.item() == NAMES[3]
    assert "ZeroDivisionError" in fault.explanation.item()


def test_pinning_breaks_up_a_faulty_group():
    with fusing(NAMES[2:4], lambda y: y[..., ::-1]):
        fix = nk.compare(NETWORK, X, "Fusing").what_if()
    assert fix.reached
    assert fix.pinned in {(NAMES[2],), (NAMES[3],)}


@pytest.mark.parametrize("group", [NAMES[:2], NAMES[2:5], NAMES[-2:]])
def test_a_group_that_cannot_be_compiled_is_named_and_the_other_layers_are_judged(group, tmp_path):
    with fusing(group, None, compiles=False):
        result = nk.compare(NETWORK, X, "Fusing")
        cut_out = nk.load(result.detail().save_reproducer(tmp_path) / "layer.tflite")
    fault = result.layers[result.layers.verdict != "exact"]
    assert (fault.layer.item(), fault.backend.item(), fault.cause.item()) == (group[-1], "Fusing", "fusion")
    assert f"out of registers) only when fused, in the group {' + '.join(group)}" in fault.explanation.item()
    assert [layer.name for layer in cut_out.layers] == group
    assert result.what_if().reached
