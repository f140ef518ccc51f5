"""Giving some layers of a finished network wider types, whichever converter made it."""

from collections.abc import Mapping

import numpy as np

from nnkit.candidates.twins import Twins
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import held_bounds
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.dequantizing import is_rounded, spliced
from nnkit.quantization.calibration import Range, union
from nnkit.quantization.precision import FLOAT, Plan, Precision
from nnkit.quantization.quantizer import Quantizer, Style, has_weights, is_lookup
from nnkit.tensor import Tensor

HEADROOM = 2  # 16 bits have one to spare for samples that reach further than these did


def rounded_weights(layer: Layer) -> list[Tensor]:
    """The constants that can widen while the layer's data stays as it is."""
    has_float_data = not any(map(is_rounded, (*layer.variable_inputs, *layer.outputs)))
    among = layer.inputs[1:2] if has_weights(layer) else layer.inputs if is_lookup(layer) or has_float_data else ()
    return [tensor for tensor in among if tensor.is_constant and is_rounded(tensor)]


def precision_of(layer: Layer) -> Precision:
    """In the words of `nk.quantize`, with "float16" for any narrow float."""
    data = [tensor for tensor in (*layer.variable_inputs, *layer.outputs) if is_rounded(tensor)]
    if any(tensor.is_float for tensor in data):
        return Precision("float16", "float16")
    weights = "int4" if any(tensor.bits < 8 for tensor in rounded_weights(layer)) else "int8"
    if data:
        return Precision("int16" if data[0].bits > 8 else "int8", weights)
    if isinstance(layer.attributes, WeightedSum) and layer.attributes.is_hybrid(layer.operands):
        return Precision("dynamic", weights)
    return Precision("float", weights) if rounded_weights(layer) else FLOAT


def widened(network: Network, plan: Plan, twins: Twins, extremes: Mapping[str, Range], float_ends: bool) -> Network:
    """The layers in the plan go back to float, and are quantized again from there. The others stay as they are."""
    floats = {name: layer for name in plan if (layer := twins.unrounded(network.layer(name)))}
    opened = spliced(network, floats, float_ends=float_ends)

    def wide_range(tensor: Tensor) -> Range:
        counterpart = twins.pairing.get(tensor.name)
        low, high = extremes.get(counterpart.tensor.name, (0, 0)) if counterpart else (0, 0)
        return union(held_bounds(tensor), (HEADROOM * low, HEADROOM * high))

    pairs = [
        (old, new.name)
        for before, after in ((network.layer(name), opened.layer(name)) for name in floats)
        for old, new in zip((*before.inputs, *before.outputs), (*after.inputs, *after.outputs), strict=True)
        if old.quantization and not old.is_constant
    ]
    ranges = {
        "int8": {name: held_bounds(old) for old, name in pairs},
        "int16": {name: wide_range(old) for old, name in pairs},
    }
    ends = frozenset(tensor.name for tensor in (*opened.input_tensors, *opened.output_tensors) if tensor.is_float)
    whole_plan = {layer.name: plan[layer.name] if layer.name in floats else FLOAT for layer in opened.layers}
    style = Style(_block_size(network), _has_dense_channels(network), float_ends=ends)
    return spliced(Quantizer(opened, whole_plan, ranges, style).quantized(), {})


def _has_dense_channels(network: Network) -> bool:
    """A file whose dense layers all have one scale may be meant for a runtime that needs that."""
    dense = [layer.inputs[1] for layer in network.layers if layer.op == "FullyConnected"]
    return any(np.ndim(weights.scale) for weights in dense)


def _block_size(network: Network) -> int | None:
    quantizations = (tensor.quantization for layer in network.layers for tensor in layer.inputs)
    return next((found.block_size for found in quantizations if found and found.block_size), None)
