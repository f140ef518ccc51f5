"""The types that a layer computes in, and how users choose them."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nnkit import ops
from nnkit.errors import InputError, suggest
from nnkit.graph import Layer, Network

ACTIVATIONS = ("int8", "int16", "dynamic", "float16", "float")
WEIGHTS = ("int8", "int4", "float16", "float")
THE_REST = "*"

Choice = str | Mapping[str, str]  # one type for the whole network, or types by layer and by operator


class Precision(NamedTuple):
    activations: str
    weights: str

    @property
    def is_integer(self) -> bool:
        """Whether activations are stored as integers, on scales that calibration sets."""
        return self.activations in ("int8", "int16")


FLOAT, HALF = Precision("float", "float"), Precision("float16", "float16")
Plan = Mapping[str, Precision]  # by layer name


def plan_for(original: Network, fused: Network, activations: Choice, weights: Choice, kept: Iterable[str]) -> Plan:
    """A precision for each layer of `fused`, from choices that may name the layers of either network."""
    chosen = (
        _by_layer(original, fused, "activations", activations, ACTIVATIONS),
        _by_layer(original, fused, "weights", weights, WEIGHTS),
    )
    plan = {layer.name: Precision(*(types[layer.name] for types in chosen)) for layer in fused.layers}
    plan |= {layer.name: FLOAT for name in kept for layer in _fused_layers(original, fused, name)}
    return {name: _feasible(precision) for name, precision in plan.items()}


def _feasible(precision: Precision) -> Precision:
    """No kernel multiplies integer data by float weights, or float16 data by weights of another type."""
    if precision.weights == "float":
        return FLOAT
    if precision.activations == "float16":
        if precision.weights == "int4":
            raise InputError('float16 activations take float16 weights. For int4 weights, choose activations="float".')
        return HALF
    return precision._replace(activations="float") if precision.weights == "float16" else precision


def _by_layer(original: Network, fused: Network, what: str, choice: Choice, types: tuple[str, ...]) -> dict[str, str]:
    """A layer's name goes before its operator's, and that before `THE_REST`."""
    given = {THE_REST: types[0]} | (dict(choice) if isinstance(choice, Mapping) else {THE_REST: choice})
    for value in given.values():
        if not (isinstance(value, str) and value in types):
            raise InputError(f"{what} can be {', '.join(types)}, or a dict of those by layer, but not {value!r}")
    chosen = dict.fromkeys((layer.name for layer in fused.layers), given.pop(THE_REST))
    for name in sorted(given, key=lambda name: not _is_operator(original, name)):
        chosen |= {layer.name: given[name] for layer in _fused_layers(original, fused, name)}
    return chosen


def _is_operator(network: Network, name: str) -> bool:
    operator = getattr(ops, str(name), None)
    is_known = isinstance(operator, type) and issubclass(operator, ops.Operator)
    return is_known and all(layer.name != name for layer in network.layers)


def _fused_layers(original: Network, fused: Network, name: str) -> list[Layer]:
    if _is_operator(original, name):
        return [layer for layer in fused.layers if layer.op == name]
    survivors = {layer.name: layer for layer in fused.layers}
    found = []
    for layer in layers_called(original, name):
        neighbours = [layer]
        while neighbours and neighbours[0].name not in survivors:
            neighbours = _fused_into(original, neighbours[0])
        found += [survivors[neighbour.name] for neighbour in neighbours[:1]]
    return found


def _fused_into(network: Network, layer: Layer) -> list[Layer]:
    if layer.op in ("Pad", "Reshape"):
        return network.consumers[layer.outputs[0].name]
    return [network.producers[t.name] for t in layer.variable_inputs if t.name in network.producers]


def layers_called(network: Network, name: str) -> list[Layer]:
    """The layers behind any name that a comparison with a quantized form shows, or an operator's name.

    That may be a layer's, its output's, a conversion's, or one of those cut short with an ellipsis.
    """
    if _is_operator(network, name):
        return [layer for layer in network.layers if layer.op == name]
    known = {tensor.name: network.consumers[tensor.name] for tensor in network.sources}
    known |= {tensor: [layer] for tensor, layer in network.producers.items()}
    known |= {layer.name: [layer] for layer in network.layers}
    if name in known:
        return known[name]
    converted = re.fullmatch(r"(.+)/to_(?:int8|int16|float32)(?:_\d+)?", str(name))
    wanted = converted[1] if converted else str(name)
    pattern = re.compile(".*".join(map(re.escape, wanted.split("…"))) + "(;.*)?")
    matches = [full for full in known if pattern.fullmatch(full)]
    if not matches and wanted.endswith("…"):  # a name from its last numbered scope on
        matches = [full for full in known if f"/{wanted[:-1]}" in full]
    if not matches:
        names = (*(layer.name for layer in network.layers), *(layer.op for layer in network.layers))
        raise InputError(f"There is no layer {name!r}. {suggest(name, names)}")
    if len({tuple(known[full]) for full in matches}) > 1:
        raise InputError(f"{name!r} could be {matches[0]!r} or {matches[-1]!r}. Give the whole name.")
    readers = [layer for full in matches for layer in network.consumers.get(full, ())] if converted else []
    return [*known[matches[0]], *readers]
