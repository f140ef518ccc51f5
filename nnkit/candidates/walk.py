"""Running a candidate's layers in real numbers, and looking for each result among the reference's tensors.

A tensor that is found is replaced by the reference's, so that no error adds up. One that is not is "loose".
"""

import copy
import itertools
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.candidates.catalogue import Catalogue
from nnkit.candidates.drift import Drift
from nnkit.candidates.pairing import Counterpart, Pairing
from nnkit.candidates.regions import (
    Part,
    Region,
    Spread,
    Target,
    awaits_bias,
    is_arithmetic,
    is_product,
    is_relabelling,
    lacks_bias,
    origin_of,
)
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import UNBOUNDED, Bounds, Unrounded, activated, held_bounds, real
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.ops.fused import REAL_BOUNDS
from nnkit.passes.activations import floor_of
from nnkit.passes.dequantizing import converts
from nnkit.tensor import Arrays, Tensor

NEAR = 0.7  # of the norm. Unrelated tensors are further apart.
TIE = 1.05  # the ratio of two distances that values do not decide between
LOST = 0.1  # of the norm, in negative values
SHORTLIST = 12
TELLING_SIZE = 4  # fewer values may be within each other's noise by luck
SMALL_LAYER = 1 / 16  # of a product: what other arithmetic adds to a debt

Pins = dict[str, Counterpart | None]  # what is settled, whatever the values. None keeps a tensor loose.


def applied_bounds(layer: Layer) -> Bounds | None:
    """Of the clamp that the layer is, or that is fused into it."""
    fused = Trait.FUSES_ACTIVATION in layer.attributes.traits and vars(layer.attributes)["activation"]
    return REAL_BOUNDS[fused] if fused else clamp_of(layer.attributes)


def varies(values: np.ndarray) -> bool:
    """Zeros, a mask of ones, and NaN throughout could be anything."""
    if values.size < 2:
        return bool(values.size and dtypes.is_inexact(values.dtype) and np.isfinite(values).all() and values.any())
    first = values.flat[0]
    return bool((values != first).any() if first == first else (values == values).any())


class Found(NamedTuple):
    """`distance` is 0 if only float arithmetic lies between the two."""

    counterpart: Counterpart
    distance: float = 0.0
    noise: Spread = Spread()
    shift: Spread = Spread()


class _Option(NamedTuple):
    counterpart: Counterpart
    target: Target
    distance: Spread
    unbounded: np.ndarray


def _nearest(options: list[_Option], distance_of: Callable[[_Option], float]) -> list[_Option]:
    distances = list(map(distance_of, options))
    reach = TIE * min(distances, default=0)
    return [one for one, far in zip(options, distances, strict=True) if far <= reach + 1e-7 * one.target.size.rms]


@dataclass(frozen=True)
class _Claims:
    """The origins of the reference's tensors that are paired."""

    counts: MutableMapping[str, int]

    def __contains__(self, name: object) -> bool:
        return self.counts.get(str(name), 0) > 0


class Walk:
    """Each tensor so far is either `found` or `loose`. Its `debt` counts the products since any was found."""

    def __init__(
        self, reference: Network, candidate: Network, values: Arrays, starts: Pairing, outputs: Pairing
    ) -> None:
        self.theirs, self.ours, self.values, self.outputs = Unrounded(reference), Unrounded(candidate), values, outputs
        self.catalogue = Catalogue(reference.activations, values)
        self._drift = Drift(candidate, starts, values)
        self.order = {tensor.name: index for index, tensor in enumerate(reference.activations)}
        self.found: MutableMapping[str, Found | None] = {}
        self.loose: MutableMapping[str, np.ndarray | None] = {}
        self.debt: MutableMapping[str, float] = {}
        self.pins: Pins = {}
        self.claimed = _Claims({})
        for tensor in candidate.sources:
            if tensor.name in starts:
                self._note(tensor, Found(starts[tensor.name]))
            else:
                self._note(tensor, None, real(tensor, candidate.zero_state()[tensor.name]))

    def forked(self, pins: Pins) -> "Walk":
        """For a trial, which leaves this one as it is."""
        fork = copy.copy(self)
        fork.found, fork.loose, fork.debt = ChainMap({}, self.found), ChainMap({}, self.loose), ChainMap({}, self.debt)
        fork.pins, fork.claimed = self.pins | pins, _Claims(ChainMap({}, self.claimed.counts))
        return fork

    def __contains__(self, name: object) -> bool:
        return self.found.get(str(name)) is not None

    def __getitem__(self, name: str) -> Counterpart:
        found = self.found[name]
        assert found
        return found.counterpart

    def origin(self, counterpart: Counterpart) -> str:
        return origin_of(self.theirs, counterpart.tensor).name

    def region(self, tensor: Tensor, counterpart: Counterpart) -> Region:
        own = Part.before(self.ours, tensor, self)
        entries = {entry.name: self[entry.name] for entry in own.entries if entry.name in self}
        return Region.of(tensor, counterpart, own, entries, self.theirs, self.claimed)

    def real(self, tensor: Tensor) -> np.ndarray | None:
        """None after a layer that could not run on what it got."""
        if tensor.name not in self:
            return self.loose[tensor.name]
        return self[tensor.name].real_for(tensor, self.values[self[tensor.name].tensor.name])

    def step(self, layer: Layer) -> None:
        inputs = {t.name: values for t in layer.variable_inputs if (values := self.real(t)) is not None}
        try:
            made = self.ours.run([layer], inputs)
        except (NnkitError, *NONSENSE):
            made = {}
        debt = max((self.debt[t.name] for t in layer.variable_inputs), default=0)
        is_work = is_arithmetic(layer) and layer.op != "Cast" and any(t.size > 1 for t in layer.outputs)
        debt += 1 if is_product(layer) else SMALL_LAYER * is_work
        for tensor in layer.outputs:
            own = made.get(tensor.name)
            self._note(tensor, None, own if own is None else activated(tensor, own), debt)
            if tensor.name in self.pins:
                if pin := self.pins[tensor.name]:
                    self._note(tensor, Found(pin))
            elif own is not None and (found := self._find(layer, tensor, own) or self._inherited(layer, tensor)):
                self._note(tensor, found)

    def clamp_after(self, tensor: Tensor) -> Bounds | None:
        readers = self.ours.network.consumers[tensor.name]
        if (floor := floor_of(self.ours.network, tensor.name)) > -np.inf:
            return floor, np.inf
        if len(readers) != 1 or tensor.name in self.ours.network.sink_names:
            return None
        return self.clamp_after(readers[0].outputs[0]) if converts(readers[0]) else clamp_of(readers[0].attributes)

    def _note(self, tensor: Tensor, found: Found | None, own: np.ndarray | None = None, debt: float = 0) -> None:
        for one, change in ((self.found.get(tensor.name), -1), (found, 1)):
            if one:
                origin = self.origin(one.counterpart)
                self.claimed.counts[origin] = self.claimed.counts.get(origin, 0) + change
        self.found[tensor.name], self.loose[tensor.name], self.debt[tensor.name] = found, own, debt

    def _find(self, layer: Layer, tensor: Tensor, own: np.ndarray) -> Found | None:
        is_output = tensor.name in self.outputs
        if not (is_output or varies(own)):
            return None
        options = [self.outputs[tensor.name]] if is_output else self._shortlist(tensor, own)
        if not (best := self._best(layer, tensor, own, options)):
            return None
        counterpart, target, distance, theirs = best
        if not is_output and (self._is_taken(layer, counterpart, theirs) or self._adds_relu(layer, best)):
            return None
        if distance.is_within(target.float_noise):
            return Found(counterpart)
        origin = origin_of(self.theirs, counterpart.tensor)
        if not is_output and awaits_bias(self.ours, tensor) and not lacks_bias(self.theirs.network, origin):
            return None  # a small bias would pass for noise, and then be added twice
        is_telling = is_output or (tensor.size >= TELLING_SIZE and varies(target.values))
        if (self.ours.is_exact and self.theirs.is_exact) or not is_telling:
            return None
        region = self.region(tensor, counterpart)
        allowed = region.allowance(self.values, target, own, distance)
        if distance.is_within(allowed):
            return Found(counterpart, distance.rms, allowed)
        noise = self._drift.noise_beside_shift(region, target, own)
        return None if noise is None else Found(counterpart, distance.rms, noise, shift=distance)

    def _inherited(self, layer: Layer, tensor: Tensor) -> Found | None:
        """Values that say nothing are still their input's, if the layer leaves them in their order."""
        source = layer.inputs[0].name
        if (layer.op == "Reshape" or converts(layer)) and source in self and tensor.name not in self.outputs:
            return Found(replace(self[source], shape=tensor.shape))
        return None

    def _shortlist(self, tensor: Tensor, own: np.ndarray) -> list[Counterpart]:
        bounds, is_real = self.clamp_after(tensor), dtypes.is_inexact(own.dtype)
        low, high = zip(held_bounds(tensor), bounds or UNBOUNDED, strict=True)
        is_saturated = own.dtype.kind == "f" and (
            own.max() <= max(low) or own.min() >= min(high)
        )  # and so like any other that is
        within = UNBOUNDED if is_saturated else (max(low), min(high))
        nearest = list(itertools.islice(self.catalogue.nearest(own, within), SHORTLIST))
        reach = min(1.5 * nearest[0][0] + 1e-4, NEAR) if nearest else 0
        return [
            replace(one, bounds=bounds)
            for distance, one in nearest
            if distance <= reach and is_real == bool(one.tensor.quantization or dtypes.is_inexact(one.tensor.dtype))
        ]

    def _best(self, layer: Layer, tensor: Tensor, own: np.ndarray, options: list[Counterpart]) -> _Option | None:
        """Where values tie, as a ReLU's input and output may, the place in the graph decides."""
        measured = []
        for one in options:
            theirs = one.real_for(tensor, self.values[one.tensor.name])
            target = Target.of(self.ours, tensor, one, theirs)
            measured.append(_Option(one, target, target.distance(own), theirs))
        tied = _nearest(measured, lambda option: option.distance.rms)
        if len(tied) > 1 and tied[0].target.values is not tied[0].unbounded:
            saturated = own.clip(*held_bounds(tensor))
            tied = _nearest(tied, lambda option: Target(option.unbounded).distance(saturated).rms)
        read = {self.origin(self[t.name]) for t in layer.variable_inputs if t.name in self}

        def rank(option: _Option) -> tuple:
            one, origin = option.counterpart, self.origin(option.counterpart)
            writer = self.theirs.network.producers.get(origin)
            return (
                origin not in read if is_relabelling(layer) else origin in self.claimed,
                not writer or applied_bounds(writer) != applied_bounds(layer),
                not writer or (writer.op, len(writer.inputs)) != (layer.op, len(layer.inputs)),
                not option.distance.is_within(option.target.float_noise),
                one.tensor.name != tensor.name,
                self.order[origin],
                bool(one.axes),
                one.tensor.shape != tensor.shape,
            )

        return min(tied, key=rank, default=None)

    def _adds_relu(self, layer: Layer, option: _Option) -> bool:
        """Whether its range does the work of a ReLU, where the reference goes on with negative values."""
        tensor, readers = layer.outputs[0], self.theirs.network.consumers[option.counterpart.tensor.name]
        if held_bounds(tensor)[0] or Trait.FUSES_ACTIVATION not in layer.attributes.traits or option.counterpart.bounds:
            return False
        is_negative = Spread.of(np.minimum(option.unbounded, 0)).rms > max(tensor.scale, LOST * option.target.size.rms)
        return is_negative and not any(clamp_of(reader.attributes) or not is_arithmetic(reader) for reader in readers)

    def _is_taken(self, layer: Layer, counterpart: Counterpart, theirs: np.ndarray) -> bool:
        """Arithmetic that hardly changes its input meets the same tensor again, and is still not that tensor.

        A clamp is, if the reference has applied it already.
        """
        read = (self.origin(self[t.name]) for t in layer.variable_inputs if t.name in self)
        if not (is_arithmetic(layer) and self.origin(counterpart) in read):
            return False
        return not ((clamp := clamp_of(layer.attributes)) and np.array_equal(theirs, theirs.clip(*clamp)))
