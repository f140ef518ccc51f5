"""Which inputs and outputs of two forms are the same. Converters rename them, and put them in another order."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from nnkit.candidates.pairing import Counterpart, Pairing, layout_change, squeezed
from nnkit.candidates.shelf import Shelf
from nnkit.display.text import short
from nnkit.errors import NONSENSE, InputError, NnkitError
from nnkit.graph import Network
from nnkit.judging.measures import measure
from nnkit.judging.unrounded import Unrounded, real
from nnkit.tensor import Arrays, Tensor

MOST_ORDERS = 24  # of the inputs, that are tried where their names do not tell


class Ends:
    """By name, then by shape, and then by their values on the `probe`, which has the reference's inputs."""

    def __init__(self, reference: Network, candidate: Network, probe: Arrays) -> None:
        self._reference, self._candidate, self._probe = reference, candidate, probe
        self.shelf = Shelf(reference)
        self._output_options = self._options("outputs", reference.output_tensors, candidate.output_tensors)
        inputs = self._options("inputs", reference.input_tensors, candidate.input_tensors)
        orders = list(itertools.islice(_orders(inputs), MOST_ORDERS + 1))
        if len(orders) > MOST_ORDERS:
            unclear = [name for name, options in inputs.items() if len(options) > 1]
            raise InputError(
                f"Neither names nor shapes tell which inputs of {reference.name} are {candidate.name}'s {unclear}. "
                f"Export it with the input names {list(reference.inputs)}."
            )
        tried = [(*self._outputs(order, is_needed=len(orders) > 1), order) for order in orders]
        _, outputs, chosen = min(tried, key=lambda one: one[0])
        self.pairing: Pairing = outputs | chosen
        self.outputs = outputs

    @cached_property
    def values(self) -> Arrays:
        """Every tensor of the reference."""
        return self.shelf.run(self._reference.layers, self._probe | self._reference.zero_state())

    @property
    def notes(self) -> list[str]:
        """Apps go by position."""
        notes = []
        for kind, theirs, ours in (
            ("input", self._reference.input_tensors, self._candidate.input_tensors),
            ("output", self._reference.output_tensors, self._candidate.output_tensors),
        ):
            names = [tensor.name for tensor in theirs]
            found = [self.pairing[tensor.name].tensor.name if tensor.name in self.pairing else "" for tensor in ours]
            moved = [
                f"its {kind} {number} ({short(tensor.name)}) is the reference's {names.index(name)} ({short(name)})"
                for number, (tensor, name) in enumerate(zip(ours, found, strict=True))
                if name in names and name != names[number]
            ]
            notes += [f"its {kind}s are in another order: {', '.join(moved)}"] if moved else []
        return notes

    def _options(self, kind: str, theirs: Sequence[Tensor], ours: Sequence[Tensor]) -> dict[str, list[Counterpart]]:
        """For each of ours, those that it may be."""
        fits = {t.name: [pair for other in theirs if (pair := _as_end(t, other))] for t in ours}
        # An exporter drops an input that nothing reads.
        if len(ours) > len(theirs) or (kind == "outputs" and len(ours) < len(theirs)) or not _can_all_be_paired(fits):
            shapes, wanted = ([tensor.shape for tensor in side] for side in (ours, theirs))
            raise InputError(
                f"The {kind} of {self._candidate.name} have the shapes {shapes}, but "
                f"{self._reference.name}'s {wanted}. Give both the same ends, with nk.load's shapes= and outputs=."
            )
        if {tensor.name for tensor in theirs} >= set(fits):
            named = {name: [pair for pair in pairs if pair.tensor.name == name] for name, pairs in fits.items()}
        elif kind == "inputs":
            named = {name: self._namesakes(name, pairs) or pairs for name, pairs in fits.items()}
        else:  # a converter numbers its outputs afresh, so that like names mean nothing
            named = fits
        return named if _can_all_be_paired(named) else fits

    def _namesakes(self, name: str, pairs: list[Counterpart]) -> list[Counterpart]:
        ours = _names(self._candidate, name)
        return [pair for pair in pairs if ours & _names(self._reference, pair.tensor.name)]

    def _outputs(self, inputs: Pairing, is_needed: bool) -> tuple[float, Pairing]:
        """With how far they lie from their counterparts in all. The nearest pairs are taken first."""
        options, candidate = self._output_options, self._candidate
        if not is_needed and all(len(pairs) == 1 for pairs in options.values()):
            return 0, {name: pairs[0] for name, pairs in options.items()}
        ours, found, total = self._run(inputs), Pairing(), 0.0
        theirs = {t.name: self.values.get(t.name, t.value) for t in self._reference.output_tensors}
        distances = [
            (_distance(ours.get(t.name), pair.real_for(t, np.asarray(theirs[pair.tensor.name]))), t.name, pair)
            for t in candidate.output_tensors
            for pair in options[t.name]
        ]
        for distance, name, pair in sorted(distances, key=lambda one: one[0]):
            if name not in found and all(pair.tensor.name != other.tensor.name for other in found.values()):
                found[name], total = pair, total + distance
        return total, {name: found.get(name, pairs[0]) for name, pairs in options.items()}

    def _run(self, inputs: Pairing) -> Arrays:
        """Nothing, if an input is out of its range in this order."""
        network = self._candidate
        given = {before.name: real(before, network.zero_state()[before.name]) for before, _ in network.states}
        for tensor in network.input_tensors:
            given[tensor.name] = inputs[tensor.name].real_for(tensor, self._probe[inputs[tensor.name].tensor.name])
        with suppress(NnkitError, *NONSENSE):
            return Unrounded(network).run(network.layers, given)
        return {}


def _as_end(ours: Tensor, theirs: Tensor) -> Counterpart | None:
    axes = layout_change(theirs.shape, ours.shape)
    if axes is None and squeezed(theirs.shape) != squeezed(ours.shape):
        return None
    return Counterpart(theirs, ours.shape, axes or ())


def _can_all_be_paired(options: dict[str, list[Counterpart]]) -> bool:
    """Ends that fit each other form groups, which must be no larger on our side."""
    groups = [frozenset(pair.tensor.name for pair in pairs) for pairs in options.values()]
    return all(sum(other <= group for other in groups) <= len(group) for group in groups)


def _orders(options: dict[str, list[Counterpart]], taken: frozenset[str] = frozenset()) -> Iterator[Pairing]:
    """The one that goes by position comes first."""
    if not options:
        yield {}
        return
    name = min(options, key=lambda name: len(options[name]))
    rest = {other: pairs for other, pairs in options.items() if other != name}
    for pair in (pair for pair in options[name] if pair.tensor.name not in taken):
        yield from ({name: pair} | order for order in _orders(rest, taken | {pair.tensor.name}))


def _names(network: Network, name: str) -> set[str]:
    """What the input is called, without what converters add."""
    aliases = (alias for alias, tensor in network.metadata.input_aliases if tensor == name)
    return {re.sub(r"^serving_default_|:\d+$|\W|_", "", one).lower() for one in (name, *aliases)}


def _distance(ours: np.ndarray | None, theirs: np.ndarray) -> float:
    if ours is None:
        return 2.0
    distance = measure(ours.astype(np.float64), theirs.astype(np.float64)).relative
    return min(distance, 2.0) if math.isfinite(distance) else 2.0
