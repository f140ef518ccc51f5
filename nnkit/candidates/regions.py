"""What lies between tensors that two forms share, and whether both compute the same there."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.candidates.pairing import Counterpart
from nnkit.graph import Layer, Network
from nnkit.judging.rounding import FLOAT_NOISE, bulk_size
from nnkit.judging.unrounded import UNBOUNDED, Bounds, Unrounded, held_bounds, real
from nnkit.ops import Trait
from nnkit.passes.dequantizing import converts
from nnkit.tensor import Arrays, Tensor

# A quantizer may fit weights and biases, and so move them by more than rounding to the nearest would.
FITTED_ROUNDINGS = 4
# With exact constants there is no noise at all, but a difference of less than this cannot be seen in the result.
HIDDEN_ROUNDINGS = 0.5
SLACK = 0.5  # more on any other input than was allowed when aligning, so that no pair lies at the edge
LEAST_GAIN = 0.03  # clipped or fitted weights may shrink a result by less
MASK_SIZE = 1e3
AMPLE_VALUES, MOST_SHAKES, MOST_SHAKEN = 256, 12, 400  # values, tries, and layers in all
LOST_SHARE, LOST_SIZE = 0.5, 16  # no rounding excuses an error of this share of the norm, among this many values


class Spread(NamedTuple):
    """Of some errors: the root of their mean square, and the largest."""

    rms: float = 0.0
    peak: float = 0.0

    @classmethod
    def of(cls, errors: np.ndarray) -> "Spread":
        if not errors.size:
            return cls()
        peak = max(float(errors.max()), -float(errors.min()))
        if not 0 < peak < math.inf:
            return cls() if peak == 0 else cls(math.inf, math.inf)
        flat = errors.ravel() if 1e-15 < peak < 1e15 else errors.ravel().astype(np.float64)
        return cls(math.sqrt(float(flat.dot(flat)) / flat.size), peak)

    def plus(self, other: "Spread", times: float = 1) -> "Spread":
        return Spread(self.rms + times * other.rms, self.peak + times * other.peak)

    def is_within(self, other: "Spread") -> bool:
        return self.rms <= other.rms and self.peak <= other.peak


class Target:
    """The values that a region should give, as a measure for others. Large values, such as a mask's, weigh less."""

    def __init__(self, values: np.ndarray, bounds: Bounds = UNBOUNDED, *, by_slice: bool = False) -> None:
        self._bounds, self.is_real = bounds, dtypes.is_inexact(values.dtype)
        self.values = self._bounded(values)
        self._sizes: np.ndarray | None = None
        self.size = Spread.of(np.abs(self.values) if dtypes.is_complex(values.dtype) else self.values * np.float32(1))
        if self.is_real and self.size.peak >= MASK_SIZE:
            if bulk_size(np.nan_to_num(np.abs(self.values))) < MASK_SIZE / 10 and self.values.dtype.kind == "f":
                self._bounds = max(bounds[0], -MASK_SIZE), bounds[1]  # how deep a mask is makes no difference
                self.values = self._bounded(values)
            magnitudes = np.nan_to_num(np.abs(self.values))
            self._sizes = np.maximum(magnitudes / bulk_size(magnitudes), 1)
            self.size = Spread.of(magnitudes / self._sizes)
        if by_slice and self.size.peak < math.inf and (sizes := _sizes_by_slice(self.values)) is not None:
            self._sizes = sizes if self._sizes is None else np.maximum(sizes, self._sizes)
            self.size = Spread.of(self.values / self._sizes)

    @classmethod
    def of(cls, form: Unrounded, tensor: Tensor, counterpart: Counterpart, values: np.ndarray) -> "Target":
        return cls(
            values,
            common_bounds(tensor, counterpart),
            by_slice=is_joined(form, tensor) and not counterpart.tensor.quantization,
        )

    def distance(self, values: np.ndarray, other: np.ndarray | None = None) -> Spread:
        """From the target, or from `other` in its place. An index is right or wrong."""
        a, b = self._bounded(values), self.values if other is None else self._bounded(other)
        if not self.is_real:
            return Spread.of((a != b).astype(np.float32))
        errors = np.abs(a - b) if dtypes.is_complex(b.dtype) else a - b
        if self._sizes is not None:
            errors = np.where((a == b) | ((a != a) & (b != b)), 0, errors / self._sizes)
        return Spread.of(errors)

    def gain_error(self, values: np.ndarray) -> float:
        """The part of their distance that a factor on the whole would explain, if they are enough to tell."""
        if self._sizes is not None or self.values.dtype.kind != "f" or self.values.size < AMPLE_VALUES:
            return 0.0
        rows = [side.reshape(-1, side.shape[-1]) for side in (self.values, self._bounded(values) - self.values)]
        signal, errors = (side - side.mean(0) for side in rows)
        norm = float(np.linalg.norm(signal))
        along = abs(float(np.vdot(signal, errors))) / norm if norm else 0
        return along / self.values.size**0.5 if along > LEAST_GAIN * norm else 0.0

    def without_shifts(self, values: np.ndarray) -> np.ndarray:
        """Less what another bias would explain. Where a clamp holds either side, only a part of that shows."""
        a, b = (side.reshape(-1, side.shape[-1]) for side in (self._bounded(values), self.values))
        is_free = (np.minimum(a, b) > b.min()) & (np.maximum(a, b) < b.max())
        errors, counts = a - b, is_free.sum(0)
        shifts = np.where(counts, (errors * is_free).sum(0) / np.maximum(counts, 1), errors.mean(0))
        shown = errors.clip(np.minimum(shifts, 0), np.maximum(shifts, 0))
        return (a - np.where(is_free, shifts, shown)).reshape(values.shape)

    @property
    def float_noise(self) -> Spread:
        return Spread().plus(self.size, FLOAT_NOISE * self.is_real)

    def is_lost(self, distance: Spread) -> bool:
        return self.is_real and self.values.size >= LOST_SIZE and distance.rms > LOST_SHARE * self.size.rms > 0

    def _bounded(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*self._bounds) if self.is_real and self._bounds != UNBOUNDED else values


class Part(NamedTuple):
    """Layers of one form, in order, and the tensors that enter them."""

    form: Unrounded
    layers: tuple[Layer, ...]
    entries: tuple[Tensor, ...]

    @classmethod
    def before(cls, form: Unrounded, tensor: Tensor, known: Container[str]) -> "Part":
        """All that the tensor is computed by, since the known ones."""
        producers, layers, entries = form.network.producers, set(), {}
        waiting = [tensor]
        while waiting:
            one = waiting.pop()
            if one.name not in producers or (one.name in known and one is not tensor):
                entries[one.name] = one
            elif (layer := producers[one.name]) not in layers:
                layers.add(layer)
                waiting += layer.variable_inputs
        return cls(form, tuple(sorted(layers, key=form.position.__getitem__)), tuple(entries.values()))

    @classmethod
    def between(cls, form: Unrounded, start: Tensor, end: Tensor) -> "Part":
        return cls(form, (), (start,)) if start.name == end.name else cls.before(form, end, {start.name})

    @property
    def rounds(self) -> bool:
        return not self.form.is_exact and self.form.rounds(self.layers)


def is_relabelling(layer: Layer) -> bool:
    """Whether its output is its input, in another layout or type."""
    return converts(layer) or (layer.op in ("Reshape", "Transpose") and bool(layer.variable_inputs))


def is_product(layer: Layer) -> bool:
    return Trait.SUMS_PRODUCTS in layer.attributes.traits or layer.op in ("Lstm", "Gru", "Rnn")


def is_arithmetic(layer: Layer) -> bool:
    return not (converts(layer) or Trait.MOVES_VALUES in layer.attributes.traits)


def lacks_bias(network: Network, tensor: Tensor) -> bool:
    layer = network.producers.get(tensor.name)
    if layer and layer.op == "Multiplication":  # by which a sum of integers becomes real
        layer = network.producers.get(layer.inputs[0].name)
        if not (layer and layer.op == "Cast"):
            return False
        while layer and (layer.op == "Cast" or is_relabelling(layer)):
            layer = network.producers.get(layer.inputs[0].name)
    return bool(layer and is_product(layer) and len(layer.inputs) == 2)


def awaits_bias(form: Unrounded, tensor: Tensor) -> bool:
    """Whether it is a product, to which the next layer adds a constant."""
    if not lacks_bias(form.network, origin_of(form, tensor)):
        return False
    while len(readers := form.network.consumers[tensor.name]) == 1 and is_relabelling(readers[0]):
        tensor = readers[0].outputs[0]
    return len(readers) == 1 and readers[0].op == "Addition" and len(readers[0].variable_inputs) == 1


def is_joined(form: Unrounded, tensor: Tensor) -> bool:
    """Whether it holds floats of several kinds side by side, such as boxes and scores."""
    origin = origin_of(form, tensor)
    layer = form.network.producers.get(origin.name)
    return bool(layer and layer.op == "Concat" and origin.is_float and tensor.is_float)


def _sizes_by_slice(values: np.ndarray) -> np.ndarray | None:
    """Along the axis where they differ most, and as multiples of the smallest that counts."""
    squares = np.square(np.nan_to_num(values, posinf=0, neginf=0))
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    options = [np.sqrt(squares.mean(tuple(set(range(values.ndim)) - {axis}), keepdims=True)) for axis in axes]
    ratios = [np.maximum(sizes / max(sizes.min(), sizes.max() / MASK_SIZE, 1e-30), 1) for sizes in options]
    return max(ratios, key=np.max, default=None)


def common_bounds(tensor: Tensor, counterpart: Counterpart) -> Bounds:
    """Beyond them the two cannot be told apart."""
    ends = held_bounds(tensor), held_bounds(counterpart.tensor), counterpart.bounds or UNBOUNDED
    return max(low for low, _ in ends), min(high for _, high in ends)


def origin_of(form: Unrounded, tensor: Tensor) -> Tensor:
    while (layer := form.network.producers.get(tensor.name)) and is_relabelling(layer):
        tensor = layer.inputs[0]
    return tensor


@dataclass(eq=False)
class Region:
    """The layers that lead to a tensor of the candidate, and the reference's that lead to its counterpart."""

    tensor: Tensor
    counterpart: Counterpart
    ours: Part
    theirs: Part
    entries: Mapping[str, Counterpart]
    noise: Spread = field(default_factory=Spread)  # as it was found when aligning, which spares most later inputs that
    shift: Spread = field(default_factory=Spread)  # by which its bias makes up for the rounding of earlier layers
    heeds_range: bool = True  # whether values count only within the range of its tensor

    @classmethod
    def of(
        cls,
        tensor: Tensor,
        counterpart: Counterpart,
        own: Part,
        entries: Mapping[str, Counterpart],
        theirs: Unrounded,
        claimed: Container[str],
    ) -> "Region":
        """`claimed` has the origins of the reference's tensors that are paired."""
        origin = origin_of(theirs, counterpart.tensor)
        if any(origin_of(theirs, entry.tensor).name == origin.name for entry in entries.values()):
            return cls(tensor, counterpart, own, Part(theirs, (), (counterpart.tensor,)), entries)
        tail, head = Part.between(theirs, origin, counterpart.tensor), Part.before(theirs, origin, claimed)
        layers = (*head.layers, *tail.layers)
        return cls(tensor, counterpart, own, Part(theirs, layers, head.entries), entries)

    @cached_property
    def rounds(self) -> bool:
        return self.ours.rounds or self.theirs.rounds or bool(self.counterpart.tensor.quantization or self.shift.rms)

    def inputs(self, theirs: Arrays) -> Arrays:
        """The reference's real values. A state that it lacks is as it starts."""
        state = self.ours.form.network.zero_state() if len(self.entries) < len(self.ours.entries) else {}
        return {
            t.name: pair.real_for(t, theirs[pair.tensor.name])
            if (pair := self.entries.get(t.name))
            else real(t, state[t.name])
            for t in self.ours.entries
        }

    def target(self, theirs: Arrays) -> Target:
        values = self.counterpart.real_for(self.tensor, theirs[self.counterpart.tensor.name])
        if not self.heeds_range:
            return Target(values, common_bounds(self.counterpart.tensor, self.counterpart))
        return Target.of(self.ours.form, self.tensor, self.counterpart, values)

    def unrounded(self, inputs: Arrays) -> np.ndarray:
        return self.ours.form.run(self.ours.layers, inputs)[self.tensor.name]

    def allowance(
        self, theirs: Arrays, target: Target, unrounded: np.ndarray, distance: Spread, *, slack: bool = False
    ) -> Spread:
        """How far the region's unrounded result may lie from the target. It looks no further than `distance` needs."""
        allowed = target.float_noise.plus(target.float_noise, 4 * slack).plus(self.shift, 1 + SLACK * slack)
        if not self.rounds or target.is_lost(distance.plus(self.shift, -1)):
            return allowed
        if distance.is_within(known := allowed.plus(self.noise, 1 + SLACK * slack)):
            return known
        has_constants = any(map(self.ours.form.has_rounded_constants, self.ours.layers))
        has_bytes = any(t.is_integer and not t.quantization for layer in self.ours.layers for t in layer.outputs)
        is_long = sum(map(is_product, self.ours.layers)) > 1  # and not all of its layers are at their worst
        times = FITTED_ROUNDINGS / (1 + is_long) if has_constants or has_bytes else HIDDEN_ROUNDINGS
        allowed = allowed.plus(self.own_noise(self.inputs(theirs), target, unrounded), times)
        if self.theirs.rounds or self.counterpart.tensor.quantization:
            given = {t.name: real(t, theirs[t.name]) for t in self.theirs.entries}
            name, as_ours = self.counterpart.tensor.name, self.counterpart.as_ours
            shaken = [as_ours(self.theirs.form.shaken(self.theirs.layers, given, rng)[name]) for rng in self._shakes()]
            allowed = allowed.plus(_pooled([target.distance(one) for one in shaken]), FITTED_ROUNDINGS)
        return allowed.plus(allowed, SLACK * slack)

    def whole_allowance(self, theirs: Arrays, target: Target, unrounded: np.ndarray) -> Spread:
        return self.allowance(theirs, target, unrounded, Spread(0, math.inf), slack=True)

    def own_noise(self, inputs: Arrays, target: Target, unrounded: np.ndarray) -> Spread:
        """What the candidate's types and steps give."""
        shaken = (self.ours.form.shaken(self.ours.layers, inputs, rng)[self.tensor.name] for rng in self._shakes())
        return _pooled([target.distance(one, unrounded) for one in shaken])

    def _shakes(self) -> list[np.random.Generator]:
        """Few values need several tries to show their spread."""
        count = min(-(-AMPLE_VALUES // max(self.tensor.size, 1)), MOST_SHAKES, 2 + MOST_SHAKEN // len(self.ours.layers))
        return [np.random.default_rng(seed) for seed in range(count)]


def _pooled(spreads: list[Spread]) -> Spread:
    """Noise that is not finite tells nothing."""
    finite = [one for one in spreads if one.peak < math.inf] or [Spread()]
    return Spread(math.hypot(*(one.rms for one in finite)) / len(finite) ** 0.5, max(one.peak for one in finite))
