"""A layer's weights, set against those of its twin in another form of the network."""

import numpy as np

from nnkit import dtypes
from nnkit.graph import Layer
from nnkit.ops import Trait
from nnkit.tensor import Tensor

NARROW_FLOATS = {"float8_e5m2": "FP8", "float8_e4m3fn": "FP8", "bfloat16": "bfloat16", "float16": "float16"}
ROUNDINGS_EXPLAINED = 4  # error-compensated rounding moves weights by more than plain rounding does


def narrowest_float(values: np.ndarray) -> np.dtype:
    """The coarsest type that holds just these values. A file's float16 weights are float32 once loaded."""
    with np.errstate(all="ignore"):
        for dtype in map(dtypes.named, NARROW_FLOATS):
            if all(np.array_equal(part.astype(dtype), part, equal_nan=True) for part in (values.flat[:64], values)):
                return dtype
    return values.dtype


def largest_constant(layer: Layer) -> Tensor | None:
    return max((tensor for tensor in layer.inputs if tensor.is_constant), key=lambda tensor: tensor.size, default=None)


def real_values(constant: Tensor) -> np.ndarray:
    return constant.dequantize(np.asarray(constant.value)).astype(np.float64)


def precision_of(layer: Layer) -> np.dtype | None:
    """Of its weights."""
    if (weights := largest_constant(layer)) is None:
        return None
    if not weights.is_float:
        return weights.dtype
    values = np.asarray(weights.value)
    return np.dtype(np.int8) if _grid_step(values) else narrowest_float(values)


def _grid_step(values: np.ndarray) -> float:
    """The scale, if these floats were 8-bit integers until constant folding dequantized them, and otherwise 0."""
    levels = np.unique(values.flat[:4096]).astype(np.float64)
    if not 8 < len(levels) <= min(256, values.size // 2):
        return 0.0
    gaps = np.diff(levels)
    return float(gaps.min()) if np.allclose(gaps / gaps.min(), np.rint(gaps / gaps.min()), rtol=0, atol=0.01) else 0.0


def likeness(a: Layer, b: Layer) -> float:
    """The cosine between the two layers' weights. Each channel may have been given a scale of its own."""
    x, y = (_directions(layer) for layer in (a, b))
    if x.shape != y.shape:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y))))


def is_in_steps(layer: Layer, twin: Layer) -> bool:
    """Whether the layer's weights are whole numbers that stand for the twin's, with the scale applied later."""
    ours, theirs = largest_constant(layer), largest_constant(twin)
    if ours is None or theirs is None or ours.quantization or not (theirs.is_float or theirs.quantization):
        return False
    x, y = real_values(ours), real_values(theirs)
    return np.array_equal(x, np.rint(x)) and not np.array_equal(y, np.rint(y)) and np.abs(x).max(initial=0) > 1


def weights_error(layer: Layer, twin: Layer | None) -> float:
    """How far its weights are from the twin's, as a share of their norm; 0 if that is only their rounding."""
    if twin is None or Trait.HAS_WEIGHTS not in layer.attributes.traits or twin.op != layer.op:
        return 0.0
    pair = layer.inputs[1], twin.inputs[1]
    if not all(tensor.is_constant for tensor in pair) or pair[0].shape != pair[1].shape:
        return 0.0
    ours, theirs = map(real_values, pair)
    error, size = np.linalg.norm(ours - theirs), max(np.linalg.norm(ours), np.linalg.norm(theirs))
    # One wrong channel among hundreds hardly shows in the norm.
    rounding = sum(_step_sizes(tensor, values) for tensor, values in zip(pair, (ours, theirs), strict=True))
    is_off = np.abs(ours - theirs) > ROUNDINGS_EXPLAINED * rounding
    channels = layer.outputs[0].shape[-1]
    return float(error / size) if is_off.mean() > 1 / (4 * channels) and size else 0.0


def _step_sizes(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    if tensor.quantization:
        return tensor.quantization.for_shape(tensor.shape)[0]
    bounds = dtypes.bounds(narrowest_float(np.asarray(tensor.value)))
    return np.abs(values) * float(bounds.eps) + float(bounds.smallest_normal) + _grid_step(values)


def _directions(layer: Layer) -> np.ndarray:
    if (weights := largest_constant(layer)) is None:
        return np.zeros(0)
    values, axis = real_values(weights), getattr(layer.attributes, "channel_axis", None)
    if axis is None or weights.rank < 2:
        return values.ravel()
    rows = np.moveaxis(values, axis, 0).reshape(weights.shape[axis], -1)
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)).ravel()
