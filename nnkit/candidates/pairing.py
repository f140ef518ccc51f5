"""Which tensor of the reference's network stands for which of a candidate's, when the networks differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit import ops
from nnkit.candidates.weights import is_in_steps, likeness
from nnkit.errors import InputError
from nnkit.graph import Layer, Network
from nnkit.judging.measures import stored_alike
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.passes.layout import channels_first, channels_last
from nnkit.passes.layout.rules import Axes
from nnkit.tensor import Shape, Tensor, TensorInfo

Bounds = tuple[float, float]

SAME_WEIGHTS = 0.98  # the cosine of a float layer's weights with their quantized form is above this


@dataclass(frozen=True)
class Counterpart:
    """A tensor of the reference."""

    tensor: Tensor
    bounds: Bounds | None = None  # outside them, an activation that follows discards any difference
    twin: Layer | None = None  # the reference's layer that does the work of the one that writes ours
    axes: Axes = ()  # the transpose from its layout to ours, if they differ
    was_rounded: bool = False  # ours comes by way of integers that the reference does not have

    def as_ours(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values.transpose(self.axes)) if self.axes else values

    def as_theirs(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values.transpose(np.argsort(self.axes))) if self.axes else values

    def for_ours(self, ours: Tensor, theirs: np.ndarray) -> np.ndarray:
        """Its values, as our tensor would store them."""
        return self.as_ours(convert(theirs, self.tensor, ours))

    def from_ours(self, ours: Tensor, values: np.ndarray) -> np.ndarray:
        """Our tensor's stored or real values, as it would store them."""
        source = ours if values.dtype == ours.dtype else TensorInfo(values.shape, values.dtype)
        return convert(self.as_theirs(values), source, self.tensor)

    def comparable(self, ours: Tensor, actual: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Our values and its own: as stored or, if they are stored differently, as real values."""
        expected = self.as_ours(theirs)
        if stored_alike(ours, self.tensor):
            return actual, expected
        actual, expected = ours.dequantize(actual), self.tensor.dequantize(expected)
        return (actual.clip(*self.bounds), expected.clip(*self.bounds)) if self.bounds else (actual, expected)


def convert(values: np.ndarray, source: TensorInfo, target: TensorInfo) -> np.ndarray:
    if stored_alike(source, target):
        return values
    real = source.dequantize(values)
    return target.quantize(np.nan_to_num(real) if target.quantization else real)


Pairing = dict[str, Counterpart]


def pair_by_name(reference: Network, candidate: Network) -> Pairing:
    """For a network and what passes made of it, in which a tensor keeps its name."""
    known = {tensor.name: tensor for tensor in reference.activations}
    kept = (t.name for t in candidate.activations if t.name in known and known[t.name].shape == t.shape)
    return {name: Counterpart(known[name], twin=reference.producers.get(name)) for name in kept}


def pair_by_structure(reference: Network, candidate: Network) -> Pairing:
    """For separate files, whose names mean nothing to each other: follows the graph, and compares the weights."""
    matcher = _Matcher(reference, candidate)
    for layer in candidate.layers:
        matcher.match(layer)
    pairing = matcher.pairing
    for name, end in _ends(reference, candidate, pairing).items():
        twin = pairing[name].twin if name in pairing else None
        pairing[name] = replace(end, twin=twin, was_rounded=name in matcher.rounded)
    return pairing


def _ends(reference: Network, candidate: Network, known: Pairing | None = None) -> Pairing:
    """Inputs and outputs go by name if both sides have the same ones, and else by position."""
    pairing: Pairing = {}
    for kind, theirs, ours in (
        ("inputs", reference.input_tensors, candidate.input_tensors),
        ("outputs", reference.output_tensors, candidate.output_tensors),
    ):
        by_name = {tensor.name: tensor for tensor in theirs}
        if set(by_name) == {tensor.name for tensor in ours}:
            theirs = tuple(by_name[tensor.name] for tensor in ours)
        elif known and all(t.name in known and known[t.name].tensor.name in by_name for t in ours):
            theirs = tuple(known[tensor.name].tensor for tensor in ours)
        shapes, wanted = [tensor.shape for tensor in ours], [tensor.shape for tensor in theirs]
        layouts = list(map(_layout_change, wanted, shapes))
        if len(shapes) != len(wanted) or None in layouts:
            if kind == "outputs" and known is None and sorted(map(sorted, shapes)) == sorted(map(sorted, wanted)):
                continue  # in another order, which the structure will sort out
            raise InputError(
                f"The {kind} of {candidate.name} have the shapes {shapes}, but {reference.name}'s {wanted}"
            )
        pairing |= {
            t.name: Counterpart(other, axes=axes or ()) for t, other, axes in zip(ours, theirs, layouts, strict=True)
        }
    return pairing


def _layout_change(theirs: Shape, ours: Shape) -> Axes | None:
    """The transpose between channels first and last that makes our shape of theirs: () for none, None if none does."""
    if theirs == ours:
        return ()
    options = (channels_last(len(theirs)), channels_first(len(theirs))) if len(theirs) > 2 else ()
    return next((axes for axes in options if _transposed(theirs, axes) == ours), None)


def _transposed(shape: Sequence[int], axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes or range(len(shape)))


def transposition_of(layer: Layer) -> Axes | None:
    """The permutation, if the layer is a Transpose or a Reshape that only moves a channel axis as one would."""
    if isinstance(layer.attributes, ops.Transpose):
        return layer.attributes.permutation
    shape = layer.inputs[0].shape if isinstance(layer.attributes, ops.Reshape) else ()
    axes = _layout_change(shape, layer.outputs[0].shape) if shape else None
    moved = [axis for axis in axes or () if shape[axis] > 1]
    return axes if axes and moved == sorted(moved) else None


class _Matcher:
    """`rounded` names our tensors that come by way of integers which have no counterpart."""

    def __init__(self, reference: Network, candidate: Network) -> None:
        self._reference, self._candidate = reference, candidate
        ends = _ends(reference, candidate)
        self.pairing: Pairing = {name: ends[name] for name in candidate.inputs}
        self.rounded: set[str] = set()
        self._in_steps: dict[str, Layer] = {}  # our tensors that will be a twin's output, once they are scaled
        self._unclaimed: dict[tuple, dict[Layer, None]] = defaultdict(dict)
        for layer in reference.layers:
            self._unclaimed[_kind(layer)][layer] = None

    def match(self, layer: Layer) -> None:
        counterparts = [self.pairing.get(tensor.name) for tensor in layer.variable_inputs]
        paired = [self._in_our_layout(counterpart) for counterpart in counterparts if counterpart]
        is_fed, output = bool(paired) and len(paired) == len(counterparts), layer.outputs[0]
        scaled = next((self._in_steps[t.name] for t in layer.variable_inputs if t.name in self._in_steps), None)
        axes = paired[0].axes if is_fed else ()
        if scaled and layer.op == "Cast":
            self._in_steps[output.name] = scaled
        elif scaled and layer.op in ("Multiplication", "Dequantize") and output.shape == scaled.outputs[0].shape:
            self.pairing[output.name] = Counterpart(scaled.outputs[0], was_rounded=True)
        elif axes and (permutation := transposition_of(layer)):
            both = _transposed(axes, permutation)
            self.pairing[output.name] = Counterpart(paired[0].tensor, axes=() if both == tuple(sorted(both)) else both)
        elif twin := (is_fed and self._by_position(layer, paired)) or self._by_weights(layer):
            del self._unclaimed[_kind(twin)][twin]
            if is_in_steps(layer, twin):
                self._in_steps[output.name] = twin
            else:
                for ours, theirs in zip(layer.outputs, twin.outputs, strict=True):
                    moved = axes if Trait.ELEMENTWISE in twin.attributes.traits and theirs.rank == len(axes) else ()
                    self.pairing[ours.name] = replace(
                        self._after_folding(layer, ours, twin, theirs), twin=twin, axes=moved
                    )
        elif is_fed and _converts(layer):
            self.pairing[output.name] = Counterpart(paired[0].tensor, paired[0].bounds, axes=axes)
        elif is_fed and _clamp_of(layer) and paired[0].bounds:
            self.pairing[output.name] = Counterpart(paired[0].tensor, axes=axes)
        self._note_rounding(layer)

    def _note_rounding(self, layer: Layer) -> None:
        unpaired = [tensor for tensor in layer.variable_inputs if tensor.name not in self.pairing]
        if any((tensor.bits <= 16 and tensor.dtype != np.bool_) or tensor.name in self.rounded for tensor in unpaired):
            for tensor in layer.outputs:
                self.rounded.add(tensor.name)
                if tensor.name in self.pairing:
                    self.pairing[tensor.name] = replace(self.pairing[tensor.name], was_rounded=True)

    def _in_our_layout(self, counterpart: Counterpart) -> Counterpart:
        """The reference may well transpose the tensor itself, on the way to its first convolution."""
        readers = _readers(self._reference, counterpart.tensor.name) if counterpart.axes else ()
        layer = next((layer for layer in readers if transposition_of(layer) == counterpart.axes), None)
        return Counterpart(layer.outputs[0]) if layer else counterpart

    def _by_position(self, layer: Layer, inputs: Sequence[Counterpart]) -> Layer | None:
        """The layer of the same kind that reads the same tensors. Weights and attributes decide among several."""
        axes, origins = inputs[0].axes, [self._origin(counterpart.tensor) for counterpart in inputs]
        is_alike = all(counterpart.axes == axes for counterpart in inputs)
        if not is_alike or (
            axes and not (Trait.ELEMENTWISE in layer.attributes.traits and layer.outputs[0].rank == len(axes))
        ):
            return None
        twins = [
            other
            for other in _readers(self._reference, origins[0], with_conversions=True)
            if other in self._unclaimed[_kind(layer, axes)]
            and sorted(map(self._origin, other.variable_inputs)) == sorted(origins)
        ]
        return max(twins, key=lambda o: (likeness(layer, o), o.attributes == layer.attributes), default=None)

    def _by_weights(self, layer: Layer) -> Layer | None:
        """Finds the way back after layers that the converters wrote differently."""
        if max((tensor.size for tensor in layer.inputs if tensor.is_constant), default=0) < 16:
            return None
        twins = [other for other in self._unclaimed[_kind(layer)] if likeness(layer, other) > SAME_WEIGHTS]
        return twins[0] if len(twins) == 1 else None

    def _after_folding(self, layer: Layer, ours: Tensor, twin: Layer, theirs: Tensor) -> Counterpart:
        """A converter may fold a bias or an activation into the layer before it, or into that layer's range."""
        follower = _only_reader(self._reference, theirs)
        adds_bias = follower and follower.op == "Addition" and len(follower.variable_inputs) == 1
        if follower and adds_bias and len(layer.inputs) > len(twin.inputs):
            theirs = follower.outputs[0]
            follower = _only_reader(self._reference, theirs)
        if bounds := _clamp_of(_only_reader(self._candidate, ours)):
            return Counterpart(theirs, bounds)
        return Counterpart(follower.outputs[0] if follower and _clamp_of(follower) else theirs)

    def _origin(self, tensor: Tensor) -> str:
        while (layer := self._reference.producers.get(tensor.name)) and _converts(layer):
            tensor = layer.inputs[0]
        return tensor.name


def _converts(layer: Layer) -> bool:
    """Whether the layer only changes how real values are stored."""
    between_floats = layer.op == "Cast" and layer.inputs[0].is_float and layer.outputs[0].is_float
    return between_floats or layer.op in ("Quantize", "Dequantize")


def _kind(layer: Layer, axes: Axes = ()) -> tuple:
    """In the reference's layout, if `axes` lead from that to the layer's."""
    converts_to = layer.outputs[0].dtype if _converts(layer) else None
    return layer.op, tuple(_transposed(t.shape, tuple(np.argsort(axes))) for t in layer.outputs), converts_to


def _readers(network: Network, name: str, *, with_conversions: bool = False) -> Iterator[Layer]:
    """The layers that read a tensor, or a conversion of it."""
    for layer in network.consumers.get(name, ()):
        if _converts(layer):
            yield from _readers(network, layer.outputs[0].name, with_conversions=with_conversions)
        if with_conversions or not _converts(layer):
            yield layer


def _only_reader(network: Network, tensor: Tensor) -> Layer | None:
    readers = list(_readers(network, tensor.name))
    return readers[0] if len(readers) == 1 else None


def _clamp_of(layer: Layer | None) -> Bounds | None:
    return clamp_of(layer.attributes) if layer else None
