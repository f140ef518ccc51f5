"""Which tensors of two forms of a model are the same, by their values on one input."""

import heapq
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnkit.candidates.ends import Ends
from nnkit.candidates.guessing import Guesser
from nnkit.candidates.modules import module_of
from nnkit.candidates.pairing import Counterpart, Pairing, pair_with_itself
from nnkit.candidates.regions import Region
from nnkit.candidates.shelf import Shelf
from nnkit.candidates.walk import Walk, varies
from nnkit.data.arrays import random_inputs
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import UNBOUNDED, held_bounds
from nnkit.tensor import Arrays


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
        starts = _paired_states(self.reference, self.candidate) | self.ends
        walk = Walk(self.reference, self.candidate, self._ends.values, starts, self._ends.outputs)
        del self._ends.values
        with np.errstate(all="ignore"):
            _walk_through(walk, self.candidate, self._ends.shelf)
        del self._ends.shelf
        found = ((tensor, walk.found[tensor.name]) for layer in self.candidate.layers for tensor in layer.outputs)
        regions = ((walk.region(tensor, one.counterpart), one) for tensor, one in found if one)
        return {region.tensor.name: replace(region, noise=one.noise, shift=one.shift) for region, one in regions}

    @cached_property
    def pairing(self) -> Pairing:
        starts = _paired_states(self.reference, self.candidate)
        return starts | self.ends | {name: region.counterpart for name, region in self.regions.items()}

    def source_of(self, layer: Layer) -> str:
        """By its own file or, failing that, by the reference's counterpart of its region."""
        own, known = self.candidate.metadata.source_of(layer.name), self._module_paths
        return own if own and (not known or own in known) else self._borrowed_sources.get(layer, "")

    @cached_property
    def _module_paths(self) -> set[str]:
        """A file may leave out a list of modules, or number the calls of one."""
        module = module_of(self.reference)
        return {path for path, _ in module.module.named_modules()} if module else set()

    @cached_property
    def _borrowed_sources(self) -> dict[Layer, str]:
        found, source_of = dict[Layer, str](), self.reference.metadata.source_of
        for region in reversed(self.regions.values()):
            names = (region.counterpart.tensor.name, *(layer.name for layer in region.theirs.layers[::-1]))
            found |= dict.fromkeys(region.ours.layers, next(filter(None, map(source_of, names)), ""))
        return found


def _walk_through(walk: Walk, network: Network, shelf: Shelf) -> None:
    """In order, going back to whatever a guess pins, and through all that follows from it."""
    guesser, position = Guesser(walk), walk.ours.position
    waiting, reached = list(range(len(network.layers))), -1
    while waiting:
        layer = network.layers[index := heapq.heappop(waiting)]
        if waiting and waiting[0] == index:
            continue
        shelf.release()
        walk.step(layer)
        again = [reader for tensor in layer.outputs for reader in network.consumers[tensor.name]] * (index <= reached)
        reached = max(reached, index)
        walk.pins |= (pins := guesser.pins_after(layer))
        for later in (*again, *(network.producers[name] for name in pins)):
            heapq.heappush(waiting, position[later])


def _have_the_same_layers(a: Network, b: Network) -> bool:
    return a.layers == b.layers and (a.sources, a.sinks) == (b.sources, b.sinks)


def _telling(reference: Network, candidate: Network, probe: Arrays | None) -> Arrays:
    """A blank input makes all tensors alike."""
    reals = [t.name for t in reference.input_tensors if t.is_float or t.quantization or t.dtype == np.uint8]
    if probe and any(varies(probe[name]) for name in reals or probe):
        return {name: probe[name] for name in reference.inputs}
    drawn = random_inputs(reference)
    ranges = [held_bounds(t) for t in candidate.input_tensors if t.quantization]
    ranges += [held_bounds(layer.outputs[0]) for layer in candidate.layers[:1] if layer.op == "Quantize"]
    if len(drawn) == len(ranges) == 1 and (tensor := reference.input_tensors[0]).is_float and ranges[0] != UNBOUNDED:
        drawn[tensor.name] = np.interp(drawn[tensor.name], (-1, 1), ranges[0]).astype(tensor.dtype)
    return drawn | {name: probe[name] for name in drawn if probe and reals and name not in reals}


def _paired_states(reference: Network, candidate: Network) -> Pairing:
    """By name or, if both have the same shapes in the same order, by that."""
    theirs, ours = ([state.before for state in network.states] for network in (reference, candidate))
    if {tensor.name for tensor in theirs} == {tensor.name for tensor in ours}:
        theirs, ours = (sorted(side, key=lambda tensor: tensor.name) for side in (theirs, ours))
    if [tensor.shape for tensor in theirs] != [tensor.shape for tensor in ours]:
        return {}
    return {a.name: Counterpart(b, a.shape) for a, b in zip(ours, theirs, strict=True)}
