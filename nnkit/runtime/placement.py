"""Choosing a backend for each layer, and grouping the layers into subgraphs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nnkit.errors import BackendError, UnsupportedError, printable, warn
from nnkit.graph import Layer, Network, Subgraph, Unit
from nnkit.runtime.backend import Backend, Support
from nnkit.runtime.blame import blaming
from nnkit.runtime.config import Config


@dataclass(frozen=True)
class Placement:
    """Where a layer runs, and the reason of each backend that was asked before."""

    backend: str
    refusals: Mapping[str, str]
    pinned: bool

    @property
    def reason(self) -> str:
        return "pinned" if self.pinned else _listed(self.refusals)


class Placer:
    """Gives each layer to its pinned backend, else to the first preferred one that takes it."""

    def __init__(
        self, network: Network, config: Config, backends: Mapping[str, Backend], unavailable: Mapping[str, str]
    ) -> None:
        self._network = network
        self._preferred = config.backends
        self._pin = {network.layer(name).name: backend for name, backend in config.pin.items()}
        self._backends = backends
        self._unavailable = unavailable
        self._failures: dict[tuple[Layer, str], str] = {}
        self._units = {backend_id: backend.units(network) for backend_id, backend in backends.items()}

    def units(self, placements: Mapping[str, Placement]) -> list[Unit]:
        """Those that are wholly on the backend that has them."""
        return [
            unit
            for backend_id, units in self._units.items()
            for unit in units
            if all(placements[layer.name].backend == backend_id for layer in unit.layers)
        ]

    def exclude(self, layer: Layer, backend_id: str, reason: str) -> None:
        """Records that a backend accepted the layer but could not compile it."""
        self._failures[layer, backend_id] = reason

    def place(self) -> dict[str, Placement]:
        placements, homeless = {}, []
        for layer in self._network.layers:
            pinned = self._pin.get(layer.name)
            refusals: dict[str, str] = {}
            for backend_id in dict.fromkeys([pinned, *self._preferred] if pinned else self._preferred):
                if (refusal := self._refusal(layer, backend_id)) is None:
                    placements[layer.name] = Placement(backend_id, refusals, backend_id == pinned)
                    break
                refusals[backend_id] = refusal
            else:
                homeless.append(f"\n  {printable(layer.name)} ({layer.op}): {_listed(refusals)}")
            if pinned in refusals:
                warn(f"Layer {layer.name!r} is pinned to {pinned}, which cannot run it: {refusals[pinned]}")
        if homeless:
            raise UnsupportedError(
                f"No backend in {list(self._preferred)} can run {len(homeless)} of the layers. "
                f"Add one to fall back to.{''.join(homeless[:20])}"
            )
        return placements

    def _refusal(self, layer: Layer, backend_id: str) -> str | None:
        if backend_id in self._unavailable:
            return f"unavailable: {self._unavailable[backend_id]}"
        if (layer, backend_id) in self._failures:
            return self._failures[layer, backend_id]
        with blaming(backend_id, f"to say whether it supports layer {layer.name!r}"):
            support = checked_support(self._backends[backend_id], layer)
        return None if support else getattr(support, "reason", "") or "not supported"


def checked_support(backend: Backend, layer: Layer) -> Support | bool | np.bool_:
    support = backend.is_layer_supported(layer)
    if not isinstance(support, Support | bool | np.bool_):  # a pair such as (False, "why") would count as true
        raise BackendError(f"is_layer_supported must return nk.Support, not {support!r}")
    return support


def _listed(refusals: Mapping[str, str]) -> str:
    return "; ".join(f"{backend}: {reason}" for backend, reason in refusals.items())


def partition(
    network: Network, backend_of: Mapping[str, str], units: Iterable[Unit] = ()
) -> list[tuple[str, Subgraph]]:
    """Subgraphs in execution order. Each takes every layer of its backend that can run next, so none forms a cycle.

    A unit's layers wait for all of its inputs, and so stay together.
    """
    position = {layer: index for index, layer in enumerate(network.layers)}
    waiting = {layer: {tensor.name for tensor in layer.variable_inputs} for layer in network.layers}
    for unit in (unit for unit in units if len(unit.layers) > 1):
        waiting[unit.layers[0]] |= {tensor.name for tensor in unit.inputs}
        for before, layer in pairwise(unit.layers):
            waiting[layer].add(before.outputs[0].name)
    waiters = defaultdict(list)
    for layer, names in waiting.items():
        names.intersection_update([name for name in names if name in network.producers])
        for name in names:
            waiters[name].append(layer)
    ready: dict[str, list[int]] = defaultdict(list)
    for layer in network.layers:
        if not waiting[layer]:
            ready[backend_of[layer.name]].append(position[layer])

    subgraphs = []
    while any(ready.values()):
        _, backend_id = min((queue[0], backend_id) for backend_id, queue in ready.items() if queue)
        members = []
        while ready[backend_id]:
            members.append(network.layers[heapq.heappop(ready[backend_id])])
            for tensor in members[-1].outputs:
                for consumer in waiters[tensor.name]:
                    waiting[consumer].remove(tensor.name)
                    if not waiting[consumer]:
                        heapq.heappush(ready[backend_of[consumer.name]], position[consumer])
        subgraphs.append((backend_id, Subgraph.of(network, members)))
    return subgraphs
