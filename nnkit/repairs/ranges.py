"""Giving a quantized network's tensors new ranges, where theirs clip, are far too wide, or let sums saturate."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.candidates.twins import Twins
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import held_bounds
from nnkit.ops import Trait
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.dequantizing import converts
from nnkit.passes.pairs import Pairs
from nnkit.passes.rewriting import names_in
from nnkit.quantization.calibration import Calibration, Range, covering, union
from nnkit.quantization.quantizer import has_weights, keeps_scale, real_values
from nnkit.quantization.weights import bias_info
from nnkit.tensor import Quantization, Tensor

# A range is left alone within these bounds, since its converter may well have seen more samples.
MOST_SLACK = 2  # times the step that the data needs
MOST_CLIPPED = 0.2  # of the span of the data


def with_mended_ranges(network: Network, twins: Twins, calibration: Calibration) -> Network:
    chosen: dict[str, Quantization] = {}
    for group in _groups(network):
        if (span := _needed_range(group, twins, calibration)) and _is_unfit(group[0], span):
            chosen |= dict.fromkeys((tensor.name for tensor in group), covering(span, group[0].dtype))

    def mended(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(replace(t, quantization=chosen[t.name]) if t.name in chosen else t for t in tensors)

    layers = tuple(
        replace(layer, inputs=_with_rescaled_bias(layer, mended(layer.inputs)), outputs=mended(layer.outputs))
        for layer in network.layers
    )
    inputs, outputs = mended(network.input_tensors), mended(network.output_tensors)
    return replace(network, layers=layers, input_tensors=inputs, output_tensors=outputs)


def with_room_for_pairs(network: Network, twins: Twins) -> Network:
    """Weights whose pairs of products can saturate go on coarser steps."""
    names = names_in(network)

    def mended(layer: Layer) -> Layer:
        if not (isinstance(layer.attributes, WeightedSum) and has_weights(layer) and layer.inputs[0].bits == 8):
            return layer
        x, weights, *bias = layer.inputs
        pairs = Pairs.of(layer.attributes, x.shape, weights.shape)
        if np.any(weights.zero_point) or not pairs.can_saturate(weights):
            return layer
        real = real_values(twins.layers.get(layer.name, layer).inputs[1])
        info = pairs.with_room(real, weights.info)
        coarser = Tensor.constant(names.claim(f"{weights.name}/coarser"), info.quantize(real), info.quantization)
        return replace(layer, inputs=_with_rescaled_bias(layer, (x, coarser, *bias)))

    return replace(network, layers=tuple(map(mended, network.layers)))


def _groups(network: Network) -> Iterator[list[Tensor]]:
    """Tensors that must share a quantization, and are free to have any."""
    groups = {t.name: [t] for t in network.activations if t.quantization and t.quantization.axis is None}
    fixed = {tensor.name for state in network.states for tensor in state}
    for layer in network.layers:
        tensors = [tensor for tensor in (*layer.inputs, *layer.outputs) if tensor.quantization]
        if keeps_scale(layer) and all(tensor.name in groups for tensor in tensors):
            joined = list({member.name: member for tensor in tensors for member in groups[tensor.name]}.values())
            groups |= {member.name: joined for member in joined}
        elif keeps_scale(layer) or not _takes_any_scales(layer):
            fixed.update(tensor.name for tensor in tensors)
        fixed.update(t.name for t in layer.outputs if t.quantization and _is_prescribed(layer, t))
    for name, group in groups.items():
        if name == group[0].name and not any(tensor.name in fixed for tensor in group):
            yield group


def _takes_any_scales(layer: Layer) -> bool:
    return Trait.RESCALES in layer.attributes.traits or isinstance(layer.attributes, ops.Activation) or converts(layer)


def _is_prescribed(layer: Layer, output: Tensor) -> bool:
    return layer.attributes.prescribed_quantization(output.dtype) is not None


def _needed_range(group: list[Tensor], twins: Twins, calibration: Calibration) -> Range | None:
    spans: Mapping[str, Range] = calibration.ranges if group[0].bits == 8 else calibration.extremes
    needed: Range = (0, 0)
    for counterpart in (twins.pairing[tensor.name] for tensor in group if tensor.name in twins.pairing):
        low, high = np.clip(spans[counterpart.tensor.name], *(counterpart.bounds or (-np.inf, np.inf))).tolist()
        needed = union(needed, (low, high))
    return needed if 0 < needed[1] - needed[0] < np.inf else None


def _is_unfit(tensor: Tensor, needed: Range) -> bool:
    low, high = held_bounds(tensor)
    clipped = max(low - needed[0], 0) + max(needed[1] - high, 0)
    is_coarse = tensor.scale > MOST_SLACK * covering(needed, tensor.dtype).scale
    return is_coarse or clipped > MOST_CLIPPED * (needed[1] - needed[0])


def _with_rescaled_bias(layer: Layer, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A bias is stored in steps of the data's scale times the weights'."""
    if not has_weights(layer) or len(inputs) < 3 or all(map(operator.is_, inputs, layer.inputs)):
        return inputs
    x, weights, bias = inputs
    info = bias_info(bias.size, x, weights, bias.dtype)
    return (
        x,
        weights,
        Tensor.constant(f"{layer.name}/rescaled_bias", info.quantize(real_values(bias)), info.quantization),
    )
