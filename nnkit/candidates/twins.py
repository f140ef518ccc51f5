"""The layers and tensors of the reference that a candidate's were made from."""

from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.candidates.alignment import Alignment
from nnkit.candidates.walk import applied_bounds
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import Bounds
from nnkit.ops import Trait
from nnkit.ops.fused import REAL_BOUNDS
from nnkit.passes.dequantizing import as_single, in_float, is_rounded
from nnkit.passes.fusion import fuse
from nnkit.tensor import Arrays, Tensor

FURTHEST_CONSTANTS = 0.3  # of their norm. Beyond it they were rescaled, as by equalizing, and not merely rounded.


class Twins:
    """`reference` is fused as far as the candidate is, so that a twin's weights are the very ones that were rounded."""

    def __init__(self, reference: Network, candidate: Network, probe: Arrays | None = None) -> None:
        alignment = Alignment(reference, candidate, probe)
        shared = {counterpart.tensor.name for counterpart in alignment.pairing.values()}
        kept = {
            layer.name
            for layer in reference.layers
            if not _can_absorb(layer)
            and any(tensor.name in shared for tensor in layer.variable_inputs)
            and layer.outputs[0].name in shared
        }
        self.reference = reference if alignment.is_same else fuse(reference, kept)
        names = {tensor.name for tensor in self.reference.activations}
        self.pairing = {name: one for name, one in alignment.pairing.items() if one.tensor.name in names}
        self.layers = {layer.name: twin for layer in candidate.layers if (twin := self._twin_of(layer))}

    def unrounded(self, layer: Layer) -> Layer | None:
        """The layer in float32, with the reference's constants, and any activation that was left to its range.

        None if it has no place for that activation.
        """
        plain, twin = in_float(layer), self.layers.get(layer.name)
        operator, inputs = plain.attributes, list(plain.inputs)
        if bounds := self._implied_bounds(layer):
            activation = next((name for name, known in REAL_BOUNDS.items() if known == bounds), None)
            if not (activation and Trait.FUSES_ACTIVATION in operator.traits):
                return None
            operator = replace(operator, activation=activation)  # type: ignore[call-arg]
        for index, (ours, theirs) in enumerate(zip(layer.inputs, twin.inputs if twin else (), strict=False)):
            if ours.is_constant and is_rounded(ours) and theirs.is_constant and ours.shape == theirs.shape:
                inputs[index] = replace(as_single(theirs), name=f"{theirs.name}/unrounded")
        return replace(plain, attributes=operator, inputs=tuple(inputs))

    def _implied_bounds(self, layer: Layer) -> Bounds | None:
        counterpart = self.pairing.get(layer.outputs[0].name)
        writer = counterpart and self.reference.producers.get(counterpart.tensor.name)
        return (
            applied_bounds(writer) if writer and layer.outputs[0].quantization and not applied_bounds(layer) else None
        )

    def _twin_of(self, layer: Layer) -> Layer | None:
        counterpart = self.pairing.get(layer.outputs[0].name)
        twin = counterpart and self.reference.producers.get(counterpart.tensor.name)
        twin = _as_product(twin) if twin and layer.op == "Multiplication" else twin
        if not (counterpart and twin and twin.op == layer.op and self._reads_the_same(layer, twin)):
            return None
        if _has_weights(layer):
            return twin if _has_weights(twin) and _is_rounding_of(layer.inputs[1], twin.inputs[1]) else None
        pairs = zip(layer.inputs, twin.inputs, strict=False)
        return twin if all(_is_rounding_of(ours, theirs) for ours, theirs in pairs if ours.is_constant) else None

    def _reads_the_same(self, layer: Layer, twin: Layer) -> bool:
        """And in the same layout, or its constants would not fit."""
        ours, theirs = ((*one.variable_inputs, *one.outputs) for one in (layer, twin))
        is_alike = [tensor.shape for tensor in ours] == [tensor.shape for tensor in theirs]
        return (
            is_alike and len(layer.inputs) - len(twin.inputs) in (0, 1) and not self.pairing[layer.outputs[0].name].axes
        )


def _as_product(layer: Layer) -> Layer:
    """As a quantizer writes a division by a constant."""
    if not (
        isinstance(layer.attributes, ops.Division) and (divisor := layer.inputs[1]).is_constant and divisor.is_float
    ):
        return layer
    with np.errstate(all="ignore"):
        factor = Tensor.constant(f"{divisor.name}/reciprocal", 1 / divisor.dequantize(np.asarray(divisor.value)))
    product = ops.Multiplication(activation=layer.attributes.activation)
    return replace(layer, attributes=product, inputs=(layer.inputs[0], factor))


def _has_weights(layer: Layer) -> bool:
    return Trait.HAS_WEIGHTS in layer.attributes.traits and layer.inputs[1].is_constant


def _can_absorb(layer: Layer) -> bool:
    """Whether fusing would fold other layers into it, rather than it into another."""
    is_sum_of_variables = Trait.FUSES_ACTIVATION in layer.attributes.traits and len(layer.variable_inputs) > 1
    return _has_weights(layer) or is_sum_of_variables or layer.op == "Pooling2d"


def _is_rounding_of(ours: Tensor, theirs: Tensor) -> bool:
    if not theirs.is_constant or ours.shape != theirs.shape:
        return False
    if ours is theirs:
        return True
    a, b = (tensor.dequantize(np.asarray(tensor.value)) for tensor in (ours, theirs))
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(a - b) <= FURTHEST_CONSTANTS * np.linalg.norm(b))
