"""The layers that rounding would break, and that therefore stay in float."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network
from nnkit.ops import Trait
from nnkit.ops.reduction import Reduction
from nnkit.passes.half_precision import HALF_MAX
from nnkit.quantization.calibration import FEWEST_RUNS, Calibration, Range, range_of
from nnkit.quantization.precision import Plan
from nnkit.tensor import Tensor

LARGEST_VALUE = 1e6  # a tensor that passes this is a mask, whose step would swallow everything else
LARGEST_SCORE = 1e3  # and so is one that passes this on its way into a softmax
LARGEST_HALF = HALF_MAX / 4  # other samples will reach further
FEWEST_STEPS = {"int8": 16 / 2**8, "int16": 16 / 2**16}  # that a part of a tensor needs, as a share of all of them
SMALL_COLUMNS = 1 / 8  # of an output's: fewer may just be idle

MASK = "it holds a mask, or values as large as one"
NORMALIZATION = "it is part of a normalization"
SINGULAR = "it feeds a division, a root or a logarithm"
DECODING = "it decodes an output whose small values would be lost on one scale with its large ones"
OVERFLOW = "its values are too large for float16"

# The input of each function that gives NaN or an infinity if it is rounded to zero, or out of the function's domain.
SINGULAR_INPUTS = {
    **dict.fromkeys(("sqrt", "rsqrt", "reciprocal", "log", "asin", "acos", "acosh", "atanh", "log_sum", "power"), 0),
    **dict.fromkeys(("floor_div", "floor_mod", "truncate_mod"), 1),
}
ALWAYS_POSITIVE = ("exp", "sigmoid", "softplus")


def fragile_parts(calibration: Calibration, plan: Plan) -> tuple[dict[str, str], set[str]]:
    """Why each layer must stay in float32 that must, by its name; and the names of the network's inputs that must."""
    network = calibration.network

    def span(tensor: Tensor) -> Range:
        return _span(tensor, calibration.extremes)

    def overflows(tensor: Tensor) -> bool:
        return tensor.is_float and max(map(abs, span(tensor))) > (HALF_MAX if tensor.is_constant else LARGEST_HALF)

    def is_mask(tensor: Tensor) -> bool:
        is_score = any(isinstance(reader.attributes, ops.Softmax) for reader in network.consumers.get(tensor.name, ()))
        return tensor.is_float and max(map(abs, span(tensor))) > (LARGEST_SCORE if is_score else LARGEST_VALUE)

    def stays_positive(layer: Layer) -> bool:
        """However its inputs are rounded."""
        if isinstance(layer.attributes, ops.Addition | ops.Maximum):
            has_floor = any(tensor.value is not None and (tensor.value > 0).all() for tensor in layer.inputs)
            return has_floor and (layer.op == "Maximum" or all(span(tensor)[0] >= 0 for tensor in layer.inputs))
        return isinstance(layer.attributes, ops.Softmax) or _function(layer) in ALWAYS_POSITIVE

    fragile = dict.fromkeys(_decoding(calibration, plan), DECODING)
    for layer in network.layers:
        reason, applies = (OVERFLOW, overflows) if "float16" in plan[layer.name] else (MASK, is_mask)
        if any(map(applies, layer.inputs[1:2] if plan[layer.name] == ("float", "float16") else _tensors(layer))):
            fragile[layer] = reason
    singular = {tensor.name for layer in network.layers for tensor in _singular_inputs(layer)}
    for layer in reversed(network.layers):
        if any(tensor.name in singular for tensor in layer.outputs):
            fragile[layer] = SINGULAR
            if not (stays_positive(layer) or Trait.SUMS_PRODUCTS in layer.attributes.traits):
                singular.update(tensor.name for tensor in layer.variable_inputs)
    fragile |= {layer: NORMALIZATION for unit in normalizations(network) for layer in unit}
    return {layer.name: reason for layer, reason in fragile.items()}, singular.intersection(network.inputs)


def _tensors(layer: Layer) -> tuple[Tensor, ...]:
    return *layer.inputs, *layer.outputs


def _span(tensor: Tensor, extremes: Mapping[str, Range]) -> Range:
    return extremes[tensor.name] if tensor.value is None else range_of(tensor.value)


def _decoding(calibration: Calibration, plan: Plan) -> set[Layer]:
    """The layers around one that puts small values beside large ones, as scores are beside boxes in pixels.

    Only after the last sums of products does that help, since those need one scale for all of their data anyway.
    """
    network, tail = calibration.network, set[Layer]()
    for layer in reversed(network.layers):
        if all(one in tail and Trait.SUMS_PRODUCTS not in one.attributes.traits for one in _readers(network, layer)):
            tail.add(layer)
    waiting = [layer for layer in tail if _swallows(layer, calibration, FEWEST_STEPS.get(plan[layer.name][0], 0))]
    found = set(waiting)
    while waiting:
        layer = waiting.pop()
        for one in (*_readers(network, layer), *_writers(network, layer)):
            if one in tail and one not in found and Trait.SUMS_PRODUCTS not in one.attributes.traits:
                found.add(one)
                waiting.append(one)
    return found


def _swallows(layer: Layer, calibration: Calibration, least_share: float) -> bool:
    output = layer.outputs[0]
    if not (output.is_float and output.size and least_share):
        return False
    if isinstance(layer.attributes, ops.Concat | ops.Stack):
        least = least_share * np.ptp(calibration.extremes[output.name])
        return any(0 < np.ptp(_span(part, calibration.extremes)) < least for part in layer.variable_inputs)
    is_linear = isinstance(layer.attributes, ops.Multiplication | ops.Addition | ops.FullyConnected | ops.Convolution2d)
    if not is_linear or vars(layer.attributes)["activation"] or output.name not in calibration.network.outputs:
        return False
    rows = np.concatenate([np.atleast_2d(run.outputs[output.name]) for run in calibration.runs])
    reaches = np.abs(rows).max(axis=tuple(range(rows.ndim - 1)))
    is_lost = (reaches > 0) & (reaches < least_share / 2 * reaches.max())
    return rows.size >= FEWEST_RUNS * len(reaches) and is_lost.mean() >= SMALL_COLUMNS


def _readers(network: Network, layer: Layer) -> list[Layer]:
    return [reader for tensor in layer.outputs for reader in network.consumers[tensor.name]]


def _writers(network: Network, layer: Layer) -> list[Layer]:
    return [network.producers[t.name] for t in layer.variable_inputs if t.name in network.producers]


def normalizations(network: Network) -> Iterator[set[Layer]]:
    """The layers of each layer, group, instance or RMS normalization, however the exporter spelt it out."""
    for root in network.layers:
        if _function(root) in ("sqrt", "rsqrt") and (unit := _statistics(network, root)):
            known = {tensor.name for layer in unit for tensor in (*layer.variable_inputs, *layer.outputs)}
            waiting = [root]
            while waiting:
                for layer in network.consumers[waiting.pop().outputs[0].name]:
                    if layer not in unit and _is_affine(layer) and all(t.name in known for t in layer.variable_inputs):
                        unit.add(layer)
                        known.add(layer.outputs[0].name)
                        waiting.append(layer)
            yield unit


def _statistics(network: Network, root: Layer) -> set[Layer]:
    """From a square root back to the squares that it sums, and to their centring. Empty if there are no such."""
    writers = partial(_writers, network)
    chain = [root]
    while not _squares(last := chain[-1]):
        is_link = last is root or _is_affine(last) or isinstance(last.attributes, Reduction | ops.Maximum)
        if not (is_link and writers(last)):
            return set()
        chain.append(writers(last)[0])
    if not any(isinstance(layer.attributes, Reduction) for layer in chain):
        return set()
    for centring in (last, *(layer for layer in writers(last) if layer.op == "Subtraction")):
        if means := [layer for layer in writers(centring) if isinstance(layer.attributes, Reduction)]:
            chain += [centring, *means]
    return set(chain)


def _function(layer: Layer) -> str:
    return getattr(layer.attributes, "function", "")


def _squares(layer: Layer) -> bool:
    if layer.op == "Multiplication":
        return layer.inputs[0].name == layer.inputs[1].name
    return _function(layer) in ("square", "squared_difference", "sum_square", "power")


def _is_affine(layer: Layer) -> bool:
    """Whether it can be a part of scaling and shifting."""
    return isinstance(layer.attributes, ops.arithmetic.Arithmetic | ops.Reshape) or _function(layer) == "reciprocal"


def _singular_inputs(layer: Layer) -> list[Tensor]:
    index = 1 if isinstance(layer.attributes, ops.Division) else SINGULAR_INPUTS.get(_function(layer))
    if _function(layer) == "power" and (exponent := layer.inputs[1].value) is not None:
        index = None if ((exponent >= 0) & (exponent % 1 == 0)).all() else index
    return [] if index is None or not layer.inputs[index].is_float else [layer.inputs[index]]
