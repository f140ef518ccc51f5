"""One spelling for a region's layers, whichever a converter chose."""

from dataclasses import replace

from nnkit.candidates.regions import Part, is_arithmetic, is_product
from nnkit.candidates.walk import applied_bounds
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import held_bounds
from nnkit.ops import Trait
from nnkit.passes.dequantizing import converts, in_float, spliced
from nnkit.passes.fusion import fuse
from nnkit.passes.rewriting import rebuild
from nnkit.tensor import Tensor


def simplest(part: Part, end: Tensor) -> Network:
    """In float, and with padding, normalization and activations folded in, so that two spellings read alike."""
    if not part.layers:
        return Network((), (end,), (end,))
    network = Network(part.layers, part.entries, (end,))
    floats = {layer.name: _with_implied_relu(layer) for layer in part.layers if not converts(layer)}
    return fuse(_without_dynamic_quantization(spliced(network, floats, float_ends=True)))


def _with_implied_relu(layer: Layer) -> Layer:
    """In float, where no range does the work of an activation."""
    plain, (low, high) = in_float(layer), held_bounds(layer.outputs[0])
    if low or Trait.FUSES_ACTIVATION not in layer.attributes.traits or applied_bounds(layer):
        return plain
    activation = "relu6" if abs(high - 6) < layer.outputs[0].scale else "relu"
    return replace(plain, attributes=replace(plain.attributes, activation=activation))  # type: ignore[call-arg]


def _without_dynamic_quantization(network: Network) -> Network:
    """ONNX divides the data by a scale that it measures, rounds it, and scales the product back."""
    same: dict[str, Tensor] = {}
    in_steps, layers = set[str](), []
    for old in network.layers:
        layer = replace(old, inputs=tuple(same.get(tensor.name, tensor) for tensor in old.inputs))
        if _starts_steps(network, old) or (old.inputs[0].name in in_steps and _only_rounds(old)):
            same[old.outputs[0].name] = layer.inputs[0]
            in_steps.add(old.outputs[0].name)
        elif old.inputs[0].name not in in_steps:
            layers.append(layer)
        elif old.op == "Multiplication" and (scales := network.producers.get(old.inputs[1].name)):
            layers.append(replace(layer, inputs=(layer.inputs[0], *(t for t in scales.inputs if t.is_constant))))
        else:
            layers.append(layer)
            in_steps.update(tensor.name for tensor in old.outputs if is_product(old) or not is_arithmetic(old))
    is_whole = same and in_steps.isdisjoint(network.outputs)
    return rebuild(network, layers) if is_whole else network


def _starts_steps(network: Network, layer: Layer) -> bool:
    if layer.op != "Division" or layer.inputs[1].is_constant or not layer.inputs[0].size > layer.inputs[1].size == 1:
        return False
    return [_function_of(reader) for reader in network.consumers[layer.outputs[0].name]] == ["round"]


def _only_rounds(layer: Layer) -> bool:
    is_zero_point = layer.op == "Subtraction" and layer.inputs[1].size == 1
    return is_zero_point or layer.op == "Cast" or _function_of(layer) in ("round", "clip")


def _function_of(layer: Layer) -> str:
    return getattr(layer.attributes, "function", "")
