"""Finding the counterpart of a tensor whose values are wrong.

What follows from a loose tensor usually meets the reference again soon, as after a folded or spelt-out operator. If it
does not, something is wrong. Then tensors of the reference are tried in the place of each loose one, the earliest
first. The one with which later layers meet the reference again is its counterpart, although their values differ.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkit import dtypes
from nnkit.candidates.pairing import Counterpart, transposed
from nnkit.candidates.regions import (
    Part,
    Target,
    awaits_bias,
    is_arithmetic,
    is_product,
    is_relabelling,
    lacks_bias,
)
from nnkit.candidates.walk import NEAR, SHORTLIST, TELLING_SIZE, Pins, Walk, applied_bounds, varies
from nnkit.graph import Layer
from nnkit.judging.unrounded import held_bounds
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.passes.dequantizing import converts
from nnkit.passes.layout import channels_first, channels_last
from nnkit.tensor import Tensor

PATIENCE = 4.5  # products in a row with no counterpart, as in an attention that a module has as one piece
FAR_NEARER, NEARER = 0.4, 0.9  # ratios of two distances
ALIKE = 0.6  # of the norm
FIRST_GUESSES, MOST_GUESSES = 2, 8  # for each loose tensor
MOST_SUSPECTS = 96
SPARE_LAYERS = 6000  # that failed guesses may run, besides twice the network


class Guesser:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._producers = walk, walk.ours.network.producers
        self._has_graph = len(walk.theirs.network.layers) > 1
        self._patience = PATIENCE  # which doubles while guesses fail, as they do within an unrolled loop
        self._given_up: set[str] = set()
        self._budget = SPARE_LAYERS + 2 * len(walk.ours.network.layers)

    def pins_after(self, layer: Layer) -> Pins:
        """What should be settled, now that the layer has run."""
        walk = self._walk
        is_region = not all(tensor.name in walk for tensor in layer.variable_inputs)
        if layer.outputs[0].name in walk and any(walk.debt[t.name] > PATIENCE for t in layer.variable_inputs):
            self._patience = PATIENCE
        for tensor in layer.outputs:
            if tensor.name not in walk:
                if tensor.name in walk.outputs or walk.debt[tensor.name] > self._patience:
                    return self._to_meet_again(tensor)
            elif is_region and (pins := self._hidden_by_noise(tensor) or self._hidden_by_saturation(tensor)):
                return pins
        return {}

    def _to_meet_again(self, astray: Tensor) -> Pins:
        walk, part = self._walk, Part.before(self._walk.ours, astray, self._walk)
        loose = [tensor for tensor in self._loose_in(part, astray) if tensor.name not in self._given_up]
        copies = [t for entry in part.entries for t in self._before(entry, _moves) if self._is_doubtful(t)]
        suspects = sorted((*copies, *loose), key=lambda t: walk.ours.position[self._producers[t.name]])[:MOST_SUSPECTS]
        if self._budget > 0 and (pins := self._first_to_lead_back(self._rounds(part, suspects), part, astray)):
            self._patience = PATIENCE
            return pins
        if astray.name in walk.outputs:
            return {astray.name: walk.outputs[astray.name]}
        self._given_up.update(t.name for t in loose if walk.debt[t.name] < walk.debt[astray.name] - 2)
        self._patience *= 2
        return {}

    def _rounds(self, part: Part, suspects: Sequence[Tensor]) -> Iterator[list[Pins]]:
        """Guesses that are each other's rivals come together."""
        for entry in part.entries:
            aliases = list(self._before(entry, is_relabelling, inclusive=True))
            if not any(tensor.name in self._walk.pins or tensor.name in self._walk.outputs for tensor in aliases):
                # Noise may have hidden that a small bias was yet to come.
                is_noisy = any((found := self._walk.found[tensor.name]) and found.distance for tensor in aliases)
                if is_noisy and any(map(_applies_constant, self._walk.ours.network.consumers[entry.name])):
                    yield [dict.fromkeys(tensor.name for tensor in aliases)]
                yield [{tensor.name: one} for tensor in aliases[-1:] for one in self._with_more_done(tensor)]
            for tensor in list(self._before(entry, _is_pointwise, inclusive=True))[-1:]:
                yield [{tensor.name: one} for one in self._untransposed(tensor)]
        later: list[list[Pins]] = []
        for tensor in sorted(suspects, key=self._is_bypassed):
            likely, others = self._guesses(tensor)
            yield [{tensor.name: one} for one in likely]
            later.append([{tensor.name: one} for one in others])
        yield from later

    def _is_bypassed(self, tensor: Tensor) -> bool:
        """Whether later layers also read what it comes of, as they do the scale of a dynamic quantization."""
        layers, consumers = Part.before(self._walk.ours, tensor, self._walk).layers, self._walk.ours.network.consumers
        within = set(layers)
        return any(not within.issuperset(consumers[t.name]) for layer in layers[:-1] for t in layer.outputs)

    def _hidden_by_noise(self, end: Tensor) -> Pins:
        """The longer a region grows, the more noise it is allowed, until it meets the reference despite a fault."""
        walk, found = self._walk, self._walk.found[end.name]
        if not (found and found.distance and self._budget > SPARE_LAYERS / 2):
            return {}
        region = walk.region(end, found.counterpart)
        inside = {tensor.name for layer in region.theirs.layers for tensor in layer.outputs}
        if sum(map(is_arithmetic, region.theirs.layers)) < 2 and self._has_graph:
            return {}
        rounds: Iterable[list[Pins]] = (
            [{t.name: one} for one in self._guesses(t)[0] if one.tensor.name in inside]
            for t in self._loose_in(region.ours, end)[:MOST_SUSPECTS]
            if not self._is_bypassed(t)
        )
        return self._first_to_lead_back(rounds, region.ours, end)

    def _hidden_by_saturation(self, end: Tensor) -> Pins:
        """A softmax may hide a wrong product. It is then the same on both sides, and does no worse with theirs."""
        walk, found = self._walk, self._walk.found[end.name]
        assert found
        region = walk.region(end, found.counterpart)
        own, other = ([one for one in part.layers if is_arithmetic(one)] for part in (region.ours, region.theirs))
        if end.name in walk.pins or min(len(own), len(other)) < 2 or own[-1].attributes != other[-1].attributes:
            return {}
        if any(map(is_product, own[-3:-1])) and (loose := own[-2].outputs[0]).name not in walk.pins:
            for guess in (one for one in walk.catalogue.fitting(loose.shape) if one.tensor is other[-2].outputs[0]):
                *_, (_, trial) = self._tried({loose.name: guess}, region.ours)
                if (again := trial.found[end.name]) and again.distance <= NEARER * found.distance:
                    return {loose.name: guess}
        return {}

    def _loose_in(self, part: Part, end: Tensor) -> list[Tensor]:
        written = (tensor for layer in part.layers for tensor in layer.outputs if tensor is not end)
        return [t for t in written if t.name not in self._walk and t.name not in self._walk.pins]

    def _before(self, tensor: Tensor, passes: Callable[[Layer], bool], *, inclusive: bool = False) -> Iterator[Tensor]:
        """It and those before it, as long as their layers pass the test; if `inclusive`, the first that fails too."""
        while (layer := self._producers.get(tensor.name)) and (inclusive or passes(layer)):
            yield tensor
            if len(layer.variable_inputs) != 1 or not passes(layer):
                break
            tensor = layer.variable_inputs[0]

    def _is_doubtful(self, copy: Tensor) -> bool:
        """A wrong slice or transpose gives values that the reference has too, but in another place."""
        is_settled = copy.name in self._walk.pins or copy.name in self._walk.outputs
        return copy.name in self._walk and not (is_settled or converts(self._producers[copy.name]))

    def _untransposed(self, tensor: Tensor) -> Iterator[Counterpart]:
        """A product of swapped operands is the reference's, transposed."""
        if tensor.name in self._walk and tensor.name not in self._walk.pins:
            one = self._walk[tensor.name]
            if one.axes and transposed(one.tensor.shape, one.axes) == one.tensor.shape:
                yield replace(one, axes=())

    def _with_more_done(self, tensor: Tensor) -> Iterator[Counterpart]:
        """A layer that lacks its bias or its activation meets the reference too early."""
        if tensor.name not in self._walk or not (tensor.is_float or tensor.quantization):
            return
        one, consumers = self._walk[tensor.name], self._walk.theirs.network.consumers
        own_readers = set(map(_outline, self._walk.ours.network.consumers[tensor.name]))
        while len(readers := consumers[one.tensor.name]) == 1 and len(readers[0].variable_inputs) == 1:
            if _outline(readers[0]) in own_readers:
                return
            if Trait.ELEMENTWISE not in readers[0].attributes.traits or readers[0].outputs[0].shape != one.tensor.shape:
                return
            if (one := replace(one, tensor=readers[0].outputs[0])).tensor.name not in self._walk.claimed:
                yield one

    def _guesses(self, tensor: Tensor) -> tuple[list[Counterpart], list[Counterpart]]:
        """The likeliest, which come of as many products as it does, and then others."""
        walk, layer = self._walk, self._producers[tensor.name]
        if (own := walk.real(tensor)) is None:
            return [], []
        part = Part.before(walk.ours, tensor, walk)
        if tensor.size < TELLING_SIZE and not (self._has_graph or any(map(is_product, part.layers))):
            return [], []  # such as a range that is being measured, which nothing tells from a lone logit
        readers = walk.ours.network.consumers[tensor.name]
        is_shifted = len(readers) == 1 and readers[0].op == "Addition" and _applies_constant(readers[0])
        if layer.op == "Multiplication" and is_shifted and not self._has_graph:
            return [], []  # a module shows a normalization only after its shift
        start = max((walk.order[walk.origin(walk[t.name])] for t in part.entries if t.name in walk), default=0)
        nearest = itertools.islice(walk.catalogue.nearest(own), SHORTLIST if tensor.name not in walk else 0)
        near = [one for distance, one in nearest if distance < NEAR]

        def rank(one: Counterpart) -> tuple:
            writer = walk.theirs.network.producers.get(one.tensor.name)
            is_other_kind = not writer or (writer.op, applied_bounds(writer)) != (layer.op, applied_bounds(layer))
            return one.tensor.name != tensor.name, walk.order[one.tensor.name] + 8 * is_other_kind, bool(one.axes)

        def is_open(one: Counterpart) -> bool:
            is_real = bool(one.tensor.quantization) or dtypes.is_inexact(one.tensor.dtype)
            is_free = walk.origin(one) not in walk.claimed or not any(map(is_arithmetic, part.layers))
            readers = walk.theirs.network.consumers[one.tensor.name]
            if (
                held_bounds(tensor)[0] == 0
                and not walk.clamp_after(tensor)
                and len(readers) == 1
                and clamp_of(readers[0].attributes)
            ):
                return False  # its range does that ReLU's work, so it stands for what follows
            is_new = tensor.name not in walk or one != walk[tensor.name]
            return (
                is_real == dtypes.is_inexact(own.dtype) and is_free and is_new and walk.order[one.tensor.name] >= start
            )

        later = sorted(filter(is_open, walk.catalogue.fitting(tensor.shape)), key=rank)
        if awaits_bias(walk.ours, tensor):  # so must its counterpart
            later, near = [one for one in later if lacks_bias(walk.theirs.network, one.tensor)], []
        groups: tuple[list[Counterpart], list[Counterpart]] = [], []
        for one in self._distinct(tensor, (*later[:1], *list(filter(is_open, near))[:1], *later[1 : 4 * MOST_GUESSES])):
            theirs = walk.region(tensor, one).theirs.layers if self._has_graph else part.layers
            if (gap := abs(sum(map(is_product, theirs)) - sum(map(is_product, part.layers)))) < 2:
                groups[gap or len(groups[0]) >= FIRST_GUESSES].append(replace(one, bounds=walk.clamp_after(tensor)))
        return groups[0], groups[1][: MOST_GUESSES - FIRST_GUESSES]

    def _distinct(self, tensor: Tensor, options: Iterable[Counterpart]) -> Iterator[Counterpart]:
        seen = set()
        for one in options:
            values = one.real_for(tensor, self._walk.values[one.tensor.name])
            key = self._walk.origin(one), values.flat[:: 1 + values.size // 64].tobytes()
            if key not in seen and varies(values):
                seen.add(key)
                yield one

    def _first_to_lead_back(self, rounds: Iterable[list[Pins]], part: Part, end: Tensor) -> Pins:
        """Of rivals, the one that leaves the fewest tensors loose on the way."""
        for rivals in rounds:
            budget, best = self._budget, (math.inf, Pins())
            for pins in rivals:
                if best[0] and self._budget > 0:
                    best = min(best, (self._detour(pins, part, end), pins), key=lambda pair: pair[0])
            if best[1]:
                self._budget = budget
                return best[1]
            if self._budget <= 0:
                break
        return {}

    def _detour(self, pins: Pins, part: Part, end: Tensor) -> float:
        """The layers that stay loose until one past a product, or an output, is found. Infinite if none is.

        Only weights show that the reference's tensor is the right one: any block's normalization would take it.
        """
        undoes_match = any(pin and name in self._walk for name, pin in pins.items())  # which only a sure guess may
        walk, past_product, skipped = self._walk, set[str](), 0
        counted, ratio = walk.ours.layers_run, NEARER if all(map(self._is_alike, pins.items())) else FAR_NEARER
        for layer, trial in self._tried(pins, part):
            self._budget, counted = self._budget - (walk.ours.layers_run - counted), walk.ours.layers_run
            is_past = is_product(layer) and layer.outputs[0].name not in pins
            if is_past or any(tensor.name in past_product for tensor in layer.variable_inputs):
                past_product.update(tensor.name for tensor in layer.outputs)
            for tensor in (t for t in layer.outputs if t.name in trial and t.name not in pins):
                is_telling = (
                    tensor.name in past_product or tensor.name in walk.outputs or (tensor is end and end.name in walk)
                )
                if is_telling and self._is_nearer(trial, tensor, ratio):
                    axes = trial[tensor.name].axes
                    is_usual = axes in ((), channels_first(len(axes)), channels_last(len(axes)))
                    return skipped if is_usual or not undoes_match else math.inf
            skipped += (is_loose := is_arithmetic(layer) and layer.outputs[0].name not in trial)
            if is_loose and undoes_match and not _applies_scalar(layer):
                break
            if all(pins.values()) and trial.debt[layer.outputs[0].name] > PATIENCE - 1:
                break
        return math.inf

    def _is_alike(self, pin: tuple[str, Counterpart | None]) -> bool:
        """Whether its own values speak for the guess, as they do after a small fault."""
        name, guess = pin
        if not guess or (own := self._walk.loose[name]) is None:
            return False
        distance, nearest = next(self._walk.catalogue.nearest(own), (math.inf, guess))
        return distance < ALIKE and self._walk.origin(nearest) == self._walk.origin(guess)

    def _is_nearer(self, trial: Walk, tensor: Tensor, ratio: float) -> bool:
        """A sum may meet the reference within its noise, or meet its own larger part, whatever its smaller part is."""
        walk, found = self._walk, trial.found[tensor.name]
        assert found
        if before := walk.found[tensor.name]:
            return (
                found.counterpart.tensor is before.counterpart.tensor and found.distance < FAR_NEARER * before.distance
            )
        if walk.origin(found.counterpart) in walk.claimed and tensor.name not in walk.outputs:
            return False
        if not found.distance or (own := walk.loose[tensor.name]) is None:
            return True
        target = Target.of(walk.ours, tensor, found.counterpart, np.asarray(trial.real(tensor)))
        return found.distance < ratio * target.distance(own).rms

    def _tried(self, pins: Pins, part: Part) -> Iterator[tuple[Layer, Walk]]:
        """Each of the part's layers that follows from the pins, once it has run with them in a walk of its own."""
        trial, changed = self._walk.forked(pins), set(pins)
        moved = (self._producers[t.name] for entry in part.entries for t in self._before(entry, _moves_or_is_pointwise))
        layers = {*(self._producers[name] for name in pins), *moved, *part.layers}
        for layer in sorted(layers, key=trial.ours.position.__getitem__):
            if any(tensor.name in changed for tensor in (*layer.variable_inputs, *layer.outputs)):
                trial.step(layer)
                changed.update(tensor.name for tensor in layer.outputs)
                yield layer, trial


def _moves(layer: Layer) -> bool:
    return not is_arithmetic(layer)


def _moves_or_is_pointwise(layer: Layer) -> bool:
    return _moves(layer) or _is_pointwise(layer)


def _is_pointwise(layer: Layer) -> bool:
    return Trait.ELEMENTWISE in layer.attributes.traits and len(layer.variable_inputs) == 1


def _applies_constant(layer: Layer) -> bool:
    return _is_pointwise(layer) and any(tensor.is_constant for tensor in layer.inputs)


def _applies_scalar(layer: Layer) -> bool:
    """As the steps of a spelt-out activation do."""
    return _is_pointwise(layer) and any(tensor.is_constant and tensor.size == 1 for tensor in layer.inputs)


def _outline(layer: Layer) -> tuple[str, tuple[int, ...]]:
    return layer.op, tuple(sorted(tensor.size for tensor in layer.inputs))
