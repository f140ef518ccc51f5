"""Telling rounding from a fault, where the largest error alone cannot."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network
from nnkit.judging.measures import span_of
from nnkit.judging.mismatch import Mismatch
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.ops.convolution import SlidingSum
from nnkit.ops.fused import output_bounds
from nnkit.ops.pooling import Pooling
from nnkit.ops.windows import in_bands
from nnkit.tensor import Arrays, Tensor

LEAST_SHARE = 0.002  # of values that no rounding gives. An approximation of a function may have a few.
LEAST_FUSED_SHARE = 0.25  # and all to one side, since a fused layer may have had unrounded inputs
FLOAT_NOISE = 2e-5  # of the range: what float32 sums of some thousand terms lose
OUTLIER_GAP = 100
SURELY = 0.9  # of a lower bound, which has been rounded too
BOUNDED = ("sigmoid", "tanh", "gelu", "gelu_tanh", "Softmax")
SUMMING = (ops.Mean, ops.Reduce, ops.CumSum, ops.AddN, ops.Resize, Pooling)


def indices_and_flags(network: Network) -> set[str]:
    """The plain integers that name a place or a choice, where a neighbouring value is no nearer than any other."""
    found = {tensor.name for tensor in network.activations if tensor.dtype in (np.bool_, np.int64)}
    for layer in network.layers:
        is_arithmetic = layer.attributes.traits & (Trait.CONVERTS | Trait.SUMS_PRODUCTS)
        reads_reals = all(tensor.is_float or tensor.quantization for tensor in layer.variable_inputs)
        if (reads_reals and not is_arithmetic) or any(tensor.name in found for tensor in layer.variable_inputs):
            found.update(tensor.name for tensor in layer.outputs if tensor.is_integer and not tensor.quantization)
    return found


def absolute_precision(layer: Layer) -> float:
    """Of a function that is approximated over a range of about 1, and 0 for any other layer."""
    function = layer.attributes.function if isinstance(layer.attributes, ops.Activation) else layer.op
    return 4 * dtypes.resolution(np.dtype(np.float32)) if function in BOUNDED else 0


def is_no_rounding(mismatch: Mismatch, fused: bool) -> bool:
    """Rounding gives one of the two neighbours of the exact result, so it misses by less than a step."""
    differs = mismatch.actual != mismatch.expected
    lean = np.sign(mismatch.actual[differs].astype(np.int64) - mismatch.expected[differs]).sum()
    try:
        exact = np.clip(mismatch.exact[differs], *output_bounds(mismatch.activation, mismatch.output))
    except (NnkitError, *NONSENSE):  # the operator has no form in real numbers
        return _is_offset(lean, differs.size)
    is_rounded = np.abs(mismatch.expected[differs] - exact) <= 0.76  # or the definition is an approximation itself
    misses = (mismatch.actual[differs] - exact)[is_rounded]
    above, below, size = np.count_nonzero(misses > 0.999), np.count_nonzero(misses < -0.999), differs.size
    count, share = (abs(above - below), LEAST_FUSED_SHARE) if fused else (above + below, LEAST_SHARE)
    is_approximate = np.count_nonzero(is_rounded) < is_rounded.size / 2
    return count >= min(max(2, share * size), size) or (is_approximate and _is_offset(lean, size))


def _is_offset(lean: int, size: int) -> bool:
    """Even rounding down, in place of to the nearest, moves only half of the values."""
    return abs(lean) > size / 2 + 2.5 * size**0.5


def limit_beside_outliers(
    limit: float, actual: np.ndarray, expected: np.ndarray, sizes: np.ndarray | float
) -> float | None:
    """A smaller share of the range, if a value is off by more than `limit` of itself and of its `sizes`."""
    with np.errstate(all="ignore"):
        actual, expected = dtypes.widened(actual), dtypes.widened(expected)
        errors, scales = np.abs(actual - expected), np.maximum(np.abs(expected), sizes)
        if not (is_wrong := errors > limit * scales).any():
            return None
        scales = np.broadcast_to(scales, errors.shape)[is_wrong]
        scale = float(scales[np.argmax(errors[is_wrong] / scales)])
    return limit * scale / span_of(expected)


def is_plainly_within(limit: float, layer: Layer, inputs: Arrays, actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether a cheap lower bound of `term_sizes` already clears a weighted layer, as it does most."""
    is_convolution = isinstance(layer.attributes, SlidingSum)
    if not (is_convolution or layer.op == "FullyConnected") or any(t.quantization for t in layer.inputs):
        return False
    x, weights, *bias = map(dtypes.widened, layer.with_constants([inputs[t.name] for t in layer.variable_inputs]))
    ours, theirs = (dtypes.widened(side).reshape(-1, side.shape[-1]) for side in (actual, expected))
    with np.errstate(all="ignore"):
        least = np.abs(sum(bias)) + np.zeros(theirs.shape[1], theirs.dtype)
        if not is_convolution:
            return _dense_is_within(limit, x.reshape(len(theirs), -1), weights, least, ours, theirs)
        # A channel's mean is no larger than the mean of its terms' magnitudes.
        least = np.maximum(least, np.abs(np.ones(len(theirs), theirs.dtype) @ theirs) / len(theirs))
        ours, theirs = (side.reshape(-1, math.prod(expected.shape[-2:])) for side in (ours, theirs))
        allowed = _surely(limit, np.tile(least, expected.shape[-2]))
        with in_bands(*theirs.shape) as bands:
            return all(_is_within(limit, ours[band], theirs[band], allowed) for band in bands)


def _dense_is_within(
    limit: float, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, actual: np.ndarray, expected: np.ndarray
) -> bool:
    """Only a few values, which lie near zero, need the sizes of their terms."""
    errors = np.abs(actual - expected)
    rows, units = np.divmod(np.flatnonzero(errors > limit * np.abs(expected)), len(weights))
    if len(rows) > len(x) + len(weights):
        return False
    sizes = bias[units] + np.abs(x[rows] * weights[units]).sum(axis=1)
    return bool((errors[rows, units] <= _surely(limit, sizes)).all())


def _surely(limit: float, sizes: np.ndarray) -> np.ndarray:
    return SURELY * limit * np.where(np.isfinite(sizes), sizes, 0)


def _is_within(limit: float, actual: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> bool:
    errors = np.abs(actual - expected)
    is_past = errors > allowed
    return not (is_past.any() and (is_past & (errors > limit * np.abs(expected))).any())


def term_sizes(layer: Layer, inputs: Arrays, tensor: Tensor, expected: np.ndarray) -> np.ndarray | float:
    """How large the numbers are that each value is computed from, which is what its rounding error grows with."""
    operator, smallest = (
        layer.attributes,
        float(dtypes.bounds(tensor.dtype).smallest_normal / dtypes.resolution(tensor.dtype)),
    )
    if any(t.quantization for t in layer.inputs):  # steps are as large as their tensor's range makes them
        return span_of(expected)
    if len(layer.outputs) == 1 and (Trait.SUMS_PRODUCTS in operator.traits or isinstance(operator, SUMMING)):
        return np.maximum(_sums_of_magnitudes(layer, inputs, tensor), smallest)
    is_one_rounding = operator.traits & (Trait.MOVES_VALUES | Trait.KEEPS_QUANTIZATION | Trait.FUSES_ACTIVATION)
    if is_one_rounding or clamp_of(operator):
        return smallest
    # A function such as tanh may be accurate only in absolute terms.
    return min(span_of(expected), 1) if Trait.ELEMENTWISE in operator.traits else bulk_size(expected)


def _sums_of_magnitudes(layer: Layer, inputs: Arrays, tensor: Tensor) -> np.ndarray:
    operator: Any = layer.attributes
    if getattr(operator, "activation", None):
        operator = replace(operator, activation=None)
    arrays = map(np.abs, layer.with_constants([inputs[t.name] for t in layer.variable_inputs]))
    with np.errstate(all="ignore"):
        sums = np.abs(dtypes.widened(np.asarray(operator.compute(layer.operands, *arrays))))
    # Winograd's and Fourier's convolutions spread a pixel's rounding to its neighbours.
    is_convolution = Trait.HAS_WEIGHTS in operator.traits and tensor.rank > 3
    return np.maximum(sums, sums.mean(tuple(range(tensor.rank - 1)))) if is_convolution else sums


def bulk_size(values: np.ndarray) -> float:
    """The range without those values that lie far above all the rest, such as a mask's."""
    if (span := span_of(values)) < OUTLIER_GAP:  # which leaves no room for a gap
        return span
    sizes = np.sort(np.abs(dtypes.widened(values[np.isfinite(values)])), axis=None).clip(min=1)
    gaps = np.flatnonzero(sizes[1:] / OUTLIER_GAP > sizes[:-1])
    return min(2 * float(sizes[gaps[0]]), span) if gaps.size else span
