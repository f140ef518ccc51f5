"""The one wrong layer in a chain whose channels were rescaled from layer to layer, so that all its weights differ."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkit.comparison.causes.changes import Change, changes_between
from nnkit.graph import Layer, Network
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Tensor


def equalized_changes(ours: Network, theirs: Network) -> Iterator[Change]:
    """Each layer against the reference's, rescaled as the layers before and after it show that it was."""
    own, other = ([layer for layer in side.layers if _has_weights(layer)] for side in (ours, theirs))
    if len(own) < 2 or not _are_one_chain(own, other):
        return
    pairs, entering, leaving = list(zip(own, other, strict=True)), [np.ones(1)], [np.ones(1)]
    for a, b in pairs[:-1]:
        entering.append(_ratios(_weights(a), _rescaled(b, entering[-1], np.ones(1)), _channel_axis(a)))
    for a, b in pairs[:0:-1]:
        leaving.insert(0, _ratios(_rescaled(b, np.ones(1), leaving[0]), _weights(a), -1))
    for (a, b), before, after in zip(pairs, entering, leaving, strict=True):
        constants = _rescaled(b, before, after), *(np.asarray(bias.value) * after for bias in b.inputs[2:])
        inputs = (Tensor.constant(t.name, c.astype(np.float32)) for t, c in zip(b.inputs[1:], constants, strict=True))
        changes = changes_between([a], [replace(b, inputs=(b.inputs[0], *inputs))])
        yield from (change._replace(is_alternative=True) for change in changes if change.undo.constants)


def _has_weights(layer: Layer) -> bool:
    return isinstance(layer.attributes, WeightedSum) and all(t.is_constant and t.is_float for t in layer.inputs[1:])


def _are_one_chain(own: Sequence[Layer], other: Sequence[Layer]) -> bool:
    outlines = [[(layer.op, layer.inputs[1].shape) for layer in side] for side in (own, other)]
    fit = (_weights(a).shape[_channel_axis(a)] == _weights(b).shape[-1] for a, b in itertools.pairwise(own))
    return outlines[0] == outlines[1] and all(fit)


def _weights(layer: Layer) -> np.ndarray:
    return np.asarray(layer.inputs[1].value)


def _channel_axis(layer: Layer) -> int:
    assert isinstance(layer.attributes, WeightedSum)
    return layer.attributes.channel_axis


def _rescaled(layer: Layer, entering: np.ndarray, leaving: np.ndarray) -> np.ndarray:
    """Its weights, for data and a result that are larger by these factors."""
    weights, axis = _weights(layer) / entering, _channel_axis(layer)
    return np.moveaxis(np.moveaxis(weights, axis, -1) * leaving, -1, axis)


def _ratios(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    """Of their sizes, channel by channel."""
    x, y = (np.linalg.norm(np.moveaxis(side, axis, 0).reshape(side.shape[axis], -1), axis=1) for side in (a, b))
    return np.divide(x, y, out=np.ones(len(x)), where=(x > 0) & (y > 0))
