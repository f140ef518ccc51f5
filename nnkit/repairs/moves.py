"""The mends that cost size or time, in the order of their impact for that cost."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.graph import Layer, Network
from nnkit.ops.weighted import has_blocks
from nnkit.passes.dequantizing import converts
from nnkit.quantization.precision import FLOAT, Plan, Precision
from nnkit.quantization.quantizer import keeps_scale
from nnkit.repairs.sensitivity import Block
from nnkit.repairs.widening import precision_of, rounded_weights
from nnkit.tensor import ceil_div

if TYPE_CHECKING:
    import pandas as pd

ACTIVATIONS, WEIGHTS, PIN, ENDS = "activations", "weights", "pin", "ends"
LADDERS = {ACTIVATIONS: ("int8", "int16", "dynamic", "float16", "float"), WEIGHTS: ("int4", "int8", "float16", "float")}
# How much slower a network gets in each type, as a share of its time, where no device can be timed.
USUAL_SLOWDOWNS = {"int16": 1.0, "float": 3.0}
LEAST_SLOWDOWN = 0.1
FINER = 2**4  # is int8 than int4
WORK_OF_A_VALUE = 32  # writing it takes about as long as so many operations in a matrix product


class Move(NamedTuple):
    """Takes these layers' activations or weights `to` a type, or pins them to the reference."""

    what: str
    to: str = ""
    layers: tuple[str, ...] = ()
    worth: float = 0


FLOAT_ENDS = Move(ENDS)


def by_worth(moves: Iterable[Move]) -> list[Move]:
    return sorted(moves, key=lambda move: -move.worth)


def pins(network: Network, impacts: "pd.DataFrame", reference: str) -> Iterator[Move]:
    """`impacts` is an evaluation's table of layers, for a backend."""
    costs = _Costs(network, USUAL_SLOWDOWNS["float"])
    rows: Iterable[Any] = impacts[(impacts.isolated > 0) & (impacts.backend != reference)].itertuples()
    for row in rows:
        impact = math.inf if row.faults and math.isnan(row.impact) else row.impact
        yield Move(PIN, reference, (row.layer,), _worth(impact, costs.of_time([network.layer(row.layer)])))


def in_float_instead(pin: Move) -> list[Move]:
    """A file holds no pins, but the runtime has another kernel for another type."""
    return [pin._replace(what=what, to="float") for what in (ACTIVATIONS, WEIGHTS)]


def widenings(network: Network, blocks: Iterable[Block], to: str, slowdown: float) -> Iterator[Move]:
    """Those for a repair whose data goes `to` this type, which has this `slowdown`."""
    costs = _Costs(network, slowdown)
    for block in blocks:
        for layer in filter(rounded_weights, block.layers):
            is_narrow = precision_of(layer).weights == "int4"
            if is_narrow:
                yield Move(WEIGHTS, "int8", (layer.name,), _worth(block.weights, costs.of_size(layer, 8)))
            if to == "float":
                cost = costs.of_size(layer, 32) + costs.of_time([layer])
                yield Move(WEIGHTS, to, (layer.name,), _worth(block.weights / (FINER if is_narrow else 1), cost))
        # Wider outputs gain nothing unless their readers take them as they are.
        near = dict.fromkeys(one for layer in block.layers for one in (layer, *_readers(network, layer)))
        if group := [one for one in near if not converts(one) and _is_wider(ACTIVATIONS, to, precision_of(one))]:
            yield Move(ACTIVATIONS, to, tuple(one.name for one in group), _worth(block.data, costs.of_time(group)))


def plan_of(network: Network, moves: Iterable[Move]) -> Plan:
    """The new precision of each layer that these moves change."""
    plan: dict[str, Precision] = {}
    for move in (move for move in moves if move.what in LADDERS):
        for name in move.layers:
            old = plan.get(name) or precision_of(network.layer(name))
            if _is_wider(move.what, move.to, old):
                plan[name] = old._replace(**{move.what: move.to})
    return {name: FLOAT if new.weights.startswith("float") or "float16" in new else new for name, new in plan.items()}


def _is_wider(what: str, to: str, old: Precision) -> bool:
    return LADDERS[what].index(to) > LADDERS[what].index(getattr(old, what))


def _worth(impact: float, cost: float) -> float:
    """Independent errors add up by their squares."""
    return 0 if math.isnan(impact) else impact * impact / cost


def _readers(network: Network, layer: Layer) -> list[Layer]:
    """Up to those that compute with its outputs, past those that only move or convert them."""
    found: dict[Layer, None] = {}
    waiting = [layer]
    while waiting:
        for reader in (one for tensor in waiting.pop().outputs for one in network.consumers[tensor.name]):
            if reader not in found and (keeps_scale(reader) or converts(reader)):
                waiting.append(reader)
            found[reader] = None
    return list(found)


def constant_bytes(network: Network) -> int:
    """As a TFLite file holds them: with a float16 for each block, or a scale and a zero point for each channel."""
    constants = {tensor.name: tensor for layer in network.layers for tensor in layer.inputs if tensor.is_constant}
    values = sum(ceil_div(tensor.size * tensor.bits, 8) for tensor in constants.values())
    return values + sum(np.size(t.scale) * (2 if has_blocks(t) else 12) for t in constants.values() if t.quantization)


class _Costs:
    """As shares of the whole network's size and time. A type's slowdown is spread over the layers by their work."""

    def __init__(self, network: Network, slowdown: float) -> None:
        self._bytes, self._work = max(constant_bytes(network), 1), max(work_of(network.layers), 1)
        self._slowdown = max(slowdown, LEAST_SLOWDOWN)
        self._overhead = 0.1 / len(network.layers)  # of a conversion or a transfer, however small the layer

    def of_size(self, layer: Layer, bits: int) -> float:
        grown = sum(tensor.size * (bits - tensor.bits) for tensor in rounded_weights(layer))
        return grown / 8 / self._bytes + self._overhead

    def of_time(self, layers: Iterable[Layer]) -> float:
        return sum(self._slowdown * work_of([layer]) / self._work + self._overhead for layer in layers)


def work_of(layers: Iterable[Layer]) -> int:
    return sum(one.attributes.count_operations(one.operands) + WORK_OF_A_VALUE * one.outputs[0].size for one in layers)
