"""The function that layers stand for, before any table, shortcut or rounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit import dtypes
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer
from nnkit.judging.rounding import bulk_size
from nnkit.ops import Trait
from nnkit.tensor import Arrays, Tensor

# Two sound results lie about equally far from the truth, by chance a little more or less.
AT_WORST, ON_THE_WHOLE = 1.5, 1.05
MOST_LEAN = 0.25  # steps


def is_as_near_the_truth(
    layers: Sequence[Layer], inputs: Arrays, tensor: Tensor, actual: np.ndarray, expected: np.ndarray
) -> bool:
    """As the `expected` values are, or nearer. Among floats, large values excuse no error in small ones."""
    if not (tensor.is_float or tensor.quantization):
        return False
    with np.errstate(all="ignore"):
        try:
            true = _true_values(layers, inputs)[tensor.name]
        except (NnkitError, *NONSENSE):  # an operator has no form in real numbers
            return False
        counted = np.isfinite(expected)
        ours, theirs = ((_real(tensor, side) - true)[counted] for side in (actual, expected))
        if tensor.quantization and abs(ours.mean()) > abs(theirs.mean()) + MOST_LEAN * np.max(tensor.scale):
            return False
        sizes = np.maximum(np.abs(true[counted]), bulk_size(true)) if tensor.is_float else 1
        return _is_within(ours, theirs) and _is_within(ours / sizes, theirs / sizes)


def _is_within(ours: np.ndarray, theirs: np.ndarray) -> bool:
    is_near_at_worst = np.abs(ours).max() <= AT_WORST * np.abs(theirs).max()
    return bool(is_near_at_worst and np.linalg.norm(ours) <= ON_THE_WHOLE * np.linalg.norm(theirs) < np.inf)


def _true_values(layers: Sequence[Layer], inputs: Arrays) -> Arrays:
    """In float64. A quantized tensor still saturates, since that is part of what it means."""
    values: Arrays = {}
    for layer in layers:
        twin = replace(layer, inputs=(*map(_in_reals, layer.inputs),), outputs=(*map(_in_reals, layer.outputs),))
        given = [values[t.name] if t.name in values else _real(t, inputs[t.name]) for t in layer.variable_inputs]
        is_conversion = Trait.CONVERTS in layer.attributes.traits and twin.inputs[0].dtype == twin.outputs[0].dtype
        for tensor, made in zip(layer.outputs, given if is_conversion else twin.reference(*given), strict=True):
            if tensor.quantization:
                ends = dtypes.bounds(tensor.dtype).min, dtypes.bounds(tensor.dtype).max
                made = np.clip(made, *(_real(tensor, np.full(tensor.shape, end, tensor.dtype)) for end in ends))
            values[tensor.name] = made
    return values


def _real(tensor: Tensor, stored: np.ndarray) -> np.ndarray:
    if tensor.quantization:
        return tensor.dequantize(stored).astype(np.float64)
    return stored.astype(np.float64) if tensor.is_float else stored


def _in_reals(tensor: Tensor) -> Tensor:
    if not (tensor.is_float or tensor.quantization):
        return tensor
    value = None if tensor.value is None else _real(tensor, tensor.value)
    return replace(tensor, dtype=np.dtype(np.float64), quantization=None, value=value)
