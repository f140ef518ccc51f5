"""Merging a layer with the one that alone reads it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Names, Network
from nnkit.ops.activation import clamp_of
from nnkit.ops.fused import REAL_BOUNDS
from nnkit.ops.weighted import WeightedSum
from nnkit.ops.windows import add_padding
from nnkit.passes.rewriting import names_in, rebuild, sole_consumer
from nnkit.tensor import Tensor

if TYPE_CHECKING:
    from nnkit.formats.loading import NetworkLike

Rule = Callable[[Layer, Layer, Names], Layer | None]


def fuse(network: Network, apart: Collection[str] = ()) -> Network:
    """Folds padding, batch normalization and activations into their neighbours, and merges reshapes.

    A merged layer has the name of the one that does the work, and the last one's output. The layers named in
    `apart` stay as they are.
    """
    names = names_in(network)
    writers: dict[str, Layer] = {}
    layers = []
    for layer in network.layers:
        first = writers.get(layer.variable_inputs[0].name) if len(layer.variable_inputs) == 1 else None
        if first and sole_consumer(network, first.outputs[0]) and first.name not in apart and layer.name not in apart:
            # `first` stays in the list, and is dropped at the end because nothing reads it any more.
            layer = next(filter(None, [rule(first, layer, names) for rule in RULES]), layer)
        writers.update((tensor.name, layer) for tensor in layer.outputs)
        layers.append(layer)
    return rebuild(network, layers)


def _merge_reshapes(first: Layer, second: Layer, _: Names) -> Layer | None:
    if first.op == second.op == "Reshape":
        return replace(second, attributes=ops.Reshape(shape=second.outputs[0].shape), inputs=first.inputs)
    return None


def _fuse_activation(first: Layer, second: Layer, _: Names) -> Layer | None:
    operator: Any = first.attributes
    has_room = ops.Trait.FUSES_ACTIVATION in operator.traits and not operator.activation
    name = next((name for name, bounds in REAL_BOUNDS.items() if bounds == clamp_of(second.attributes)), None)
    if not (has_room and name and first.outputs[0].info == second.outputs[0].info):
        return None
    return replace(first, attributes=replace(operator, activation=name), outputs=second.outputs)


def fold_channel_constant(first: Layer, second: Layer, names: Names) -> Layer | None:
    """Batch normalization arrives as a product and a sum with one constant for each channel."""
    operator = first.attributes
    if not (isinstance(operator, WeightedSum) and isinstance(second.attributes, ops.Addition | ops.Multiplication)):
        return None
    (x, *parameters), channels = first.inputs, first.outputs[0].shape[-1]
    constants = [tensor.value for tensor in second.inputs if tensor.value is not None]
    values = [tensor.value for tensor in parameters if tensor.value is not None and tensor.dtype == np.float32]
    if operator.activation or len(values) != len(parameters) or len(constants) != 1:
        return None
    if second.outputs[0].info != first.outputs[0].info or any(size != 1 for size in constants[0].shape[:-1]):
        return None

    if not np.isfinite(constants[0]).all():  # an infinity times a weight of zero would be NaN
        return None
    constant = np.broadcast_to(constants[0].ravel(), channels)
    weights, bias = values[0], values[1] if len(values) > 1 else np.zeros(channels, np.float32)
    if isinstance(second.attributes, ops.Addition):
        bias = bias + constant
    else:
        along_channels = [-1 if axis == operator.channel_axis else 1 for axis in range(weights.ndim)]
        weights, bias = weights * constant.reshape(along_channels), bias * constant
    folded = (Tensor.constant(names.claim(f"{first.name}/{role}"), v) for role, v in (("w", weights), ("b", bias)))
    return Layer(first.name, replace(operator, activation=second.attributes.activation), (x, *folded), second.outputs)


def fold_padding(first: Layer, second: Layer, _: Names) -> Layer | None:
    pad, window = first.attributes, second.attributes
    if not (
        isinstance(pad, ops.Pad) and isinstance(window, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Pooling2d)
    ):
        return None
    x = first.inputs[0]
    if pad.mode != "constant" or x.rank != 4 or any(pad.padding[0] + pad.padding[3]):
        return None
    if second.inputs[0].name != first.outputs[0].name or x.quantization != first.outputs[0].quantization:
        return None
    changes: dict[str, Any] = {"padding": add_padding(pad.padding[1:3], window.padding)}
    fill, neutral = x.quantize(pad.value), x.zero_point
    if isinstance(window, ops.Pooling2d):
        if x.quantization or window.counted_padding or np.max(changes["padding"]) >= min(window.kernel):
            return None
        if window.kind == "max":
            neutral = -np.inf
        else:
            changes["counted_padding"] = pad.padding[1:3]
    if fill != neutral:
        return None
    return replace(second, attributes=replace(window, **changes), inputs=(x, *second.inputs[1:]))


RULES: tuple[Rule, ...] = (_merge_reshapes, _fuse_activation, fold_channel_constant, fold_padding)


def optimize(network: "NetworkLike") -> Network:
    """The same function in fewer layers: padding, batch normalization and activations fused, and reshapes merged."""
    from nnkit.formats.loading import as_network

    return fuse(as_network(network))
