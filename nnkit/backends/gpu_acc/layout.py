"""Cancelling the transposes that converters leave around convolutions, for a plan: the network keeps its layers."""

from collections.abc import Callable

from nnkit import ops
from nnkit.graph import Layer, Subgraph
from nnkit.passes.layout import cancel_transposes


def with_fewer_transposes(subgraph: Subgraph, can_run: Callable[[Layer], bool]) -> tuple[Subgraph, dict[Layer, Layer]]:
    """The same function, and the layer that each new one works for. It may be the same subgraph."""
    if (count := _count_transposes(subgraph.layers)) < 2:
        return subgraph, {}
    before = subgraph.as_network()
    pinned = {layer for layer in before.layers if _rounds_by_layout(layer)}
    after = cancel_transposes(before, {tensor.name for tensor in before.activations}, pinned=pinned)
    if _count_transposes(after.layers) >= count:
        return subgraph, {}
    by_name, originals = {layer.name: layer for layer in before.layers}, dict[Layer, Layer]()
    for layer in reversed(after.layers):
        name = layer.outputs[0].name
        original = by_name.get(layer.name) or before.producers.get(name) or originals[after.consumers[name][0]]
        if layer.attributes != original.attributes and not can_run(layer):
            return subgraph, {}
        originals[layer] = original
    return Subgraph(after, after.layers, subgraph.inputs, subgraph.outputs), originals


def _count_transposes(layers: tuple[Layer, ...]) -> int:
    return sum(isinstance(layer.attributes, ops.Transpose) for layer in layers)


def _rounds_by_layout(layer: Layer) -> bool:
    """LiteRT interpolates integers only with channels last, and a product of them rounds after each factor."""
    operator = layer.attributes
    interpolates = isinstance(operator, ops.Resize) and operator.method != "nearest"
    return not layer.outputs[0].is_float and (interpolates or getattr(operator, "function", "") == "prod")
