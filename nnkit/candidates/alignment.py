"""Which tensors of two forms of a model are the same, by their values on one input.

The candidate's layers run in order, in real numbers, and each result is looked for among the reference's tensors. Once
found, it is replaced by the reference's, so no error adds up. A tensor that is not found is "loose", and what follows
from it usually meets the reference again soon, as after a folded or spelt-out operator. If it does not, something is
wrong. Then a tensor of the reference is tried in the place of each loose one, the earliest first, and the one with which
later layers meet the reference again is its counterpart, although their values differ.
"""

import heapq
import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.candidates.catalogue import Catalogue
from nnkit.candidates.ends import Ends
from nnkit.candidates.pairing import Counterpart, Pairing, pair_with_itself
from nnkit.candidates.regions import Part, Region, Spread, Target, common_bounds, is_arithmetic, is_relabelling, origin_of
from nnkit.data.arrays import random_inputs
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import UNBOUNDED, Bounds, Unrounded, activated, held_bounds, real
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.ops.fused import REAL_BOUNDS
from nnkit.passes.dequantizing import converts
from nnkit.tensor import Arrays, Tensor

PATIENCE = 4.5  # products in a row with no counterpart, as in an attention that the reference has as one piece
SMALL_LAYER = 1 / 16  # what other arithmetic counts for
NEAR = 0.7  # of the norm. Unrelated tensors are further apart.
BETTER, TIE = 0.9, 1.05  # ratios of two distances
SHORTLIST = 12
TELLING_SIZE = 4  # fewer values may be within each other's noise by luck
GUESSES = (2, 8)  # for each loose tensor, in a first and a second round
SPARE_LAYERS = 1000  # that guesses may run, besides twice the network

Pins = dict[str, Counterpart | None]  # what guesses have settled. None keeps a tensor loose.


class Alignment:
    """`probe` has inputs for the reference. Only the ends are matched at once."""

    def __init__(self, reference: Network, candidate: Network, probe: Arrays | None = None) -> None:
        self.reference, self.candidate = reference, candidate
        self.is_same = candidate is reference or _have_the_same_layers(reference, candidate)
        self._ends = None if self.is_same else Ends(reference, candidate, _telling(reference, candidate, probe))
        self.ends = self._ends.pairing if self._ends else pair_with_itself(reference)
        self.notes = self._ends.notes if self._ends else []

    @cached_property
    def regions(self) -> dict[str, Region]:
        """By the name of the candidate's tensor that each ends in."""
        if not self._ends:
            return {}
        with np.errstate(all="ignore"):
            regions = _Aligner(self.reference, self.candidate, self._ends).regions()
        del self._ends.values
        return regions

    @cached_property
    def pairing(self) -> Pairing:
        starts = _paired_states(self.reference, self.candidate)
        return starts | self.ends | {name: region.counterpart for name, region in self.regions.items()}

    def source_of(self, layer: Layer) -> str:
        """By its own file or, failing that, by the reference's counterpart of its region."""
        return self.candidate.metadata.source_of(layer.name) or self._borrowed_sources.get(layer, "")

    @cached_property
    def _borrowed_sources(self) -> dict[Layer, str]:
        found, source_of = {}, self.reference.metadata.source_of
        for region in reversed(self.regions.values()):
            names = (region.counterpart.tensor.name, *(layer.name for layer in region.theirs.layers[::-1]))
            found |= dict.fromkeys(region.ours.layers, next(filter(None, map(source_of, names)), ""))
        return found


def applied_bounds(layer: Layer) -> Bounds | None:
    """Of the clamp that the layer is, or that is fused into it."""
    fused = Trait.FUSES_ACTIVATION in layer.attributes.traits and vars(layer.attributes)["activation"]
    return REAL_BOUNDS[fused] if fused else clamp_of(layer.attributes)


def _have_the_same_layers(a: Network, b: Network) -> bool:
    return a.layers == b.layers and (a.sources, a.sinks) == (b.sources, b.sinks)


def _telling(reference: Network, candidate: Network, probe: Arrays | None) -> Arrays:
    """A blank input makes all tensors alike."""
    reals = [t.name for t in reference.input_tensors if t.is_float or t.quantization or t.dtype == np.uint8]
    if probe and any(_varies(probe[name]) for name in reals or probe):
        return {name: probe[name] for name in reference.inputs}
    drawn = random_inputs(reference)
    ranges = [held_bounds(t) for t in candidate.input_tensors if t.quantization]
    ranges += [held_bounds(layer.outputs[0]) for layer in candidate.layers[:1] if layer.op == "Quantize"]
    if len(drawn) == len(ranges) == 1 and (tensor := reference.input_tensors[0]).is_float and ranges[0] != UNBOUNDED:
        drawn[tensor.name] = np.interp(drawn[tensor.name], (-1, 1), ranges[0]).astype(tensor.dtype)
    return drawn | {name: probe[name] for name in drawn if probe and reals and name not in reals}


def _varies(values: np.ndarray) -> bool:
    """Zeros, a mask of ones, and NaN throughout could be anything."""
    if values.size < 2:
        return bool(values.size and dtypes.is_inexact(values.dtype) and np.isfinite(values).all() and values.any())
    first = values.flat[0]
    return bool((values != first).any() if first == first else (values == values).any())


def _paired_states(reference: Network, candidate: Network) -> Pairing:
    """By name or, if both have the same shapes in the same order, by that."""
    theirs, ours = ([state.before for state in network.states] for network in (reference, candidate))
    if {tensor.name for tensor in theirs} == {tensor.name for tensor in ours}:
        theirs, ours = (sorted(side, key=lambda tensor: tensor.name) for side in (theirs, ours))
    if [tensor.shape for tensor in theirs] != [tensor.shape for tensor in ours]:
        return {}
    return {a.name: Counterpart(b, a.shape) for a, b in zip(ours, theirs, strict=True)}


class _Found(NamedTuple):
    """`distance` is 0 if only float arithmetic lies between the two."""

    counterpart: Counterpart
    distance: float = 0.0
    noise: Spread = Spread()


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
class _State:
    """Each tensor so far is either `found` or `loose`. `debt` counts the products since the last that were found."""

    found: MutableMapping[str, _Found | None]
    loose: MutableMapping[str, np.ndarray | None]
    debt: MutableMapping[str, float]
    pins: Pins

    def forked(self, pins: Pins) -> "_State":
        return _State(ChainMap({}, self.found), ChainMap({}, self.loose), ChainMap({}, self.debt), self.pins | pins)

    def __contains__(self, name: object) -> bool:
        return self.found.get(str(name)) is not None

    def __getitem__(self, name: str) -> Counterpart:
        found = self.found[name]
        assert found
        return found.counterpart


class _Aligner:
    def __init__(self, reference: Network, candidate: Network, ends: Ends) -> None:
        self._theirs, self._ours, self._network = Unrounded(reference), Unrounded(candidate), candidate
        self._values, self._outputs = ends.values, ends.outputs
        self._catalogue = Catalogue(reference.activations, self._values)
        self._order = {tensor.name: index for index, tensor in enumerate(reference.activations)}
        self._state = _State({}, {}, {}, {})
        self._claims: Counter[str] = Counter()
        self._pins = self._state.pins
        self._given_up: set[str] = set()
        self._budget = SPARE_LAYERS + 2 * len(candidate.layers)
        starts, zeros = _paired_states(reference, candidate) | ends.pairing, candidate.zero_state()
        for tensor in candidate.sources:
            is_paired = tensor.name in starts
            found, values = (_Found(starts[tensor.name]), None) if is_paired else (None, zeros[tensor.name])
            self._note(self._state, tensor, found, None if values is None else real(tensor, values), 0)

    def regions(self) -> dict[str, Region]:
        network, state = self._network, self._state
        waiting, reached = list(range(len(network.layers))), -1
        while waiting:
            layer = network.layers[index := heapq.heappop(waiting)]
            if waiting and waiting[0] == index:
                continue
            self._step(state, layer)
            if index <= reached:
                for reader in self._readers(layer):
                    heapq.heappush(waiting, self._ours.position[reader])
            reached = max(reached, index)
            astray = next((t for t in layer.outputs if self._is_astray(state, t)), None)
            for pinned in self._settle(astray) if astray else self._refine(layer):
                heapq.heappush(waiting, self._ours.position[network.producers[pinned]])
        found = ((t, state.found[t.name]) for layer in network.layers for t in layer.outputs)
        return {t.name: replace(self._region(state, t, one.counterpart), noise=one.noise) for t, one in found if one}

    def _readers(self, layer: Layer) -> Iterator[Layer]:
        return (reader for tensor in layer.outputs for reader in self._network.consumers[tensor.name])

    def _region(self, state: _State, tensor: Tensor, counterpart: Counterpart) -> Region:
        return Region.of(tensor, counterpart, self._ours, self._theirs, state, self._claims)  # type: ignore[arg-type]

    def _note(self, state: _State, tensor: Tensor, found: _Found | None, own: np.ndarray | None, debt: float) -> None:
        if state is self._state:
            if old := state.found.get(tensor.name):
                self._claims[origin := self._origin(old.counterpart)] -= 1
                if not self._claims[origin]:
                    del self._claims[origin]
            if found:
                self._claims[self._origin(found.counterpart)] += 1
        state.found[tensor.name], state.loose[tensor.name] = found, None if found else own
        state.debt[tensor.name] = 0 if found else debt

    def _origin(self, counterpart: Counterpart) -> str:
        return origin_of(self._theirs, counterpart.tensor).name

    def _real(self, state: _State, tensor: Tensor) -> np.ndarray | None:
        """None after a layer that could not run on what it got."""
        if tensor.name not in state:
            return state.loose[tensor.name]
        return state[tensor.name].real_for(tensor, self._values[state[tensor.name].tensor.name])

    def _step(self, state: _State, layer: Layer) -> None:
        inputs = {t.name: values for t in layer.variable_inputs if (values := self._real(state, t)) is not None}
        try:
            made = self._ours.run([layer], inputs)
        except (KeyError, NnkitError, *NONSENSE):
            made = {}
        is_product = Trait.SUMS_PRODUCTS in layer.attributes.traits
        debt = max((state.debt[t.name] for t in layer.variable_inputs), default=0)
        debt += 1 if is_product else SMALL_LAYER * is_arithmetic(layer)
        for tensor in layer.outputs:
            own, found = made.get(tensor.name), None
            self._note(state, tensor, None, own if own is None else activated(tensor, own), debt)
            if tensor.name in state.pins:
                found = (pin := state.pins[tensor.name]) and _Found(pin)
            elif own is not None and (_varies(own) or tensor.name in self._outputs):
                found = self._find(state, layer, tensor, own)
            if found:
                self._note(state, tensor, found, None, 0)

    def _find(self, state: _State, layer: Layer, tensor: Tensor, own: np.ndarray) -> _Found | None:
        is_output = tensor.name in self._outputs
        options = [self._outputs[tensor.name]] if is_output else self._shortlist(tensor, own)
        if not (best := self._best(state, layer, tensor, own, options)):
            return None
        counterpart, target, distance, _ = best
        if not is_output and self._is_taken(state, layer, counterpart):
            return None
        if distance.is_within(target.float_noise):
            return _Found(counterpart)
        is_telling = is_output or (tensor.size >= TELLING_SIZE and _varies(target.values))
        if (self._ours.is_exact and self._theirs.is_exact) or not is_telling:
            return None
        allowed = self._region(state, tensor, counterpart).allowance(self._values, target, own, distance)
        return _Found(counterpart, distance.rms, allowed) if distance.is_within(allowed) else None

    def _shortlist(self, tensor: Tensor, own: np.ndarray) -> list[Counterpart]:
        bounds, is_real = self._clamp_after(tensor), dtypes.is_inexact(own.dtype)
        low, high = zip(held_bounds(tensor), bounds or UNBOUNDED, strict=True)
        nearest = list(itertools.islice(self._catalogue.nearest(own, (max(low), min(high))), SHORTLIST))
        reach = min(1.5 * nearest[0][0] + 1e-4, NEAR) if nearest else 0
        return [
            replace(one, bounds=bounds)
            for distance, one in nearest
            if distance <= reach and is_real == bool(one.tensor.quantization or dtypes.is_inexact(one.tensor.dtype))
        ]

    def _best(
        self, state: _State, layer: Layer, tensor: Tensor, own: np.ndarray, options: list[Counterpart]
    ) -> _Option | None:
        """Where values tie, as a ReLU's input and output may, the place in the graph decides."""
        measured = []
        for one in options:
            theirs = one.real_for(tensor, self._values[one.tensor.name])
            target = Target(theirs, common_bounds(tensor, one))
            measured.append(_Option(one, target, target.distance(own), theirs))
        tied = _nearest(measured, lambda option: option.distance.rms)
        if len(tied) > 1 and tied[0].target.values is not tied[0].unbounded:
            saturated = own.clip(*held_bounds(tensor))
            tied = _nearest(tied, lambda option: Target(option.unbounded).distance(saturated).rms)
        read = {self._origin(state[t.name]) for t in layer.variable_inputs if t.name in state}

        def rank(option: _Option) -> tuple:
            one, origin = option.counterpart, self._origin(option.counterpart)
            writer = self._theirs.network.producers.get(origin)
            return (
                origin not in read if is_relabelling(layer) else origin in self._claims,
                not writer or applied_bounds(writer) != applied_bounds(layer),
                not writer or (writer.op, len(writer.inputs)) != (layer.op, len(layer.inputs)),
                not option.distance.is_within(option.target.float_noise),
                one.tensor.name != tensor.name,
                self._order[origin],
                bool(one.axes),
                one.tensor.shape != tensor.shape,
            )

        return min(tied, key=rank, default=None)

    def _is_taken(self, state: _State, layer: Layer, counterpart: Counterpart) -> bool:
        """Arithmetic that hardly changes its input meets the same tensor again, and is still not that tensor."""
        read = (self._origin(state[t.name]) for t in layer.variable_inputs if t.name in state)
        return is_arithmetic(layer) and not clamp_of(layer.attributes) and self._origin(counterpart) in read

    def _clamp_after(self, tensor: Tensor) -> Bounds | None:
        readers = self._network.consumers[tensor.name]
        if len(readers) != 1 or tensor.name in self._network.sink_names:
            return None
        return self._clamp_after(readers[0].outputs[0]) if converts(readers[0]) else clamp_of(readers[0].attributes)

    def _is_astray(self, state: _State, tensor: Tensor) -> bool:
        if tensor.name in state:
            return False
        return tensor.name in self._outputs or (
            state.debt[tensor.name] > PATIENCE and tensor.name not in self._given_up
        )

    def _settle(self, astray: Tensor) -> list[str]:
        """Pins what lets the forms meet again, and returns the names of the tensors to go on from."""
        state, part = self._state, Part.before(self._ours, astray, self._state)
        written = (tensor for layer in part.layers for tensor in layer.outputs)
        loose = [t for t in written if t.name not in state and t.name not in self._given_up and t is not astray]
        doubtful = [t for entry in part.entries for t in self._copies(entry) if self._is_doubtful(t)]
        suspects = sorted((*doubtful, *loose), key=lambda t: self._ours.position[self._network.producers[t.name]])
        guesses: list[Pins] = [
            {t.name: None for t in self._aliases(entry)} for entry in part.entries if self._is_rough(entry)
        ]
        options = {tensor.name: self._guesses(tensor) for tensor in suspects if self._budget > 0}
        for start, end in itertools.pairwise((0, *GUESSES)):
            guesses += [{name: one} for name, ones in options.items() for one in ones[start:end]]
        if pins := next((pins for pins in guesses if self._leads_back(pins, part, astray)), None):
            self._pins |= pins
            return list(pins)
        self._given_up.update(tensor.name for tensor in loose if state.debt[tensor.name] < state.debt[astray.name] - 2)
        if astray.name not in self._outputs:
            for tensor in (astray, *loose):
                state.debt[tensor.name] = max(state.debt[tensor.name] - 2, 0)
            return []
        self._pins[astray.name] = self._outputs[astray.name]
        return [astray.name]

    def _refine(self, layer: Layer) -> list[str]:
        """Noise, or a saturated softmax, may hide that a product is wrong. What follows it is then the same on both
        sides, and does no worse with the reference's."""
        state, tensor = self._state, layer.outputs[0]
        if not (found := state.found[tensor.name]) or all(t.name in state for t in layer.variable_inputs):
            return []
        part, theirs = Part.before(self._ours, tensor, state), self._region(state, tensor, found.counterpart).theirs
        own, other = ([one for one in side.layers if is_arithmetic(one)] for side in (part, theirs))
        for (after, product), (twin_after, twin) in zip(
            *(itertools.pairwise(side[::-1]) for side in (own, other)), strict=False
        ):
            if after.attributes != twin_after.attributes or (loose := product.outputs[0]).name in self._pins:
                break
            if any(Trait.SUMS_PRODUCTS in one.attributes.traits for one in own[: own.index(after)][-2:]):
                for guess in self._catalogue.fitting(loose.shape):
                    if guess.tensor is twin.outputs[0]:
                        *_, (_, trial) = self._tried({loose.name: guess}, part)
                        if (again := trial.found[tensor.name]) and again.distance <= BETTER * found.distance:
                            self._pins[loose.name] = guess
                            return [loose.name]
        return []

    def _aliases(self, tensor: Tensor) -> Iterator[Tensor]:
        """It, and those that it is only another layout or type of."""
        while layer := self._network.producers.get(tensor.name):
            yield tensor
            if not is_relabelling(layer):
                break
            tensor = layer.inputs[0]

    def _is_rough(self, entry: Tensor) -> bool:
        """Whether it met its counterpart only within noise, which may hide that a small bias is yet to come."""
        aliases = list(self._aliases(entry))
        if any(tensor.name in self._pins or tensor.name in self._outputs for tensor in aliases):
            return False
        return any((found := self._state.found[tensor.name]) and found.distance for tensor in aliases)

    def _copies(self, tensor: Tensor) -> Iterator[Tensor]:
        """It and those before it, as far as they come of moving values alone."""
        while (layer := self._network.producers.get(tensor.name)) and not is_arithmetic(layer):
            yield tensor
            if len(layer.variable_inputs) != 1:
                break
            tensor = layer.variable_inputs[0]

    def _is_doubtful(self, copy: Tensor) -> bool:
        """A wrong slice or transpose gives values that the reference has too, but in another place."""
        is_settled = copy.name in self._pins or copy.name in self._outputs
        return copy.name in self._state and not (is_settled or converts(self._network.producers[copy.name]))

    def _guesses(self, tensor: Tensor) -> list[Counterpart]:
        """The reference's tensors that it might stand for, the likeliest first."""
        state, layer = self._state, self._network.producers[tensor.name]
        if (own := self._real(state, tensor)) is None:
            return []
        entries = (state[t.name] for t in Part.before(self._ours, tensor, state).entries if t.name in state)
        start = max((self._order[self._origin(entry)] for entry in entries), default=0)
        nearest = itertools.islice(self._catalogue.nearest(own), SHORTLIST)
        near = {one: distance for distance, one in nearest if distance < NEAR and tensor.name not in state}

        def rank(one: Counterpart) -> tuple:
            writer = self._theirs.network.producers.get(one.tensor.name)
            is_other_kind = not writer or (writer.op, applied_bounds(writer)) != (layer.op, applied_bounds(layer))
            return self._order[one.tensor.name] + 8 * is_other_kind, bool(one.axes)

        is_free = (lambda one: self._origin(one) not in self._claims) if is_arithmetic(layer) else (lambda one: True)
        later = [one for one in self._catalogue.fitting(tensor.shape) if self._order[one.tensor.name] >= start]
        later = sorted(
            (one for one in later if is_free(one) and (tensor.name not in state or one != state[tensor.name])), key=rank
        )
        namesakes = [one for one in later if one.tensor.name == tensor.name and not one.axes]
        distinct: dict[tuple, Counterpart] = {}
        for one in (*namesakes, *list(filter(is_free, near))[:1], *later[: 4 * GUESSES[-1]]):
            values = one.real_for(tensor, self._values[one.tensor.name])
            if len(distinct) < GUESSES[-1] and _varies(values):
                distinct.setdefault((self._origin(one), values.flat[:: 1 + values.size // 64].tobytes()), one)
        return [replace(one, bounds=self._clamp_after(tensor)) for one in distinct.values()]

    def _leads_back(self, pins: Pins, part: Part, astray: Tensor) -> bool:
        """Whether, with these pins, a loose tensor past a product is found, or the one that was astray."""
        past_product: set[str] = set()
        for layer, state in self._tried(pins, part) if self._budget > 0 else ():
            self._budget -= is_arithmetic(layer)
            is_product = Trait.SUMS_PRODUCTS in layer.attributes.traits and layer.outputs[0].name not in pins
            if is_product or any(tensor.name in past_product for tensor in layer.variable_inputs):
                past_product.update(tensor.name for tensor in layer.outputs)
            met = {tensor.name for tensor in layer.outputs if tensor.name in state and tensor.name not in self._state}
            if astray.name in met or met & past_product:
                return True
        return False

    def _tried(self, pins: Pins, part: Part) -> Iterator[tuple[Layer, _State]]:
        """Each of the part's layers that follows from the pins, once it has run with them in a state of its own."""
        state, changed = self._state.forked(pins), set(pins)
        moved = (self._network.producers[t.name] for entry in part.entries for t in self._copies(entry))
        layers = {*(self._network.producers[name] for name in pins), *moved, *part.layers}
        for layer in sorted(layers, key=self._ours.position.__getitem__):
            if any(tensor.name in changed for tensor in (*layer.variable_inputs, *layer.outputs)):
                self._step(state, layer)
                changed.update(tensor.name for tensor in layer.outputs)
                yield layer, state
