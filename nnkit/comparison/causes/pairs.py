"""The hypothesis that products are added in pairs, which saturate at 16 bits.

x86 without VNNI multiplies 8-bit values with PMADDUBSW: unsigned data by signed weights, two neighbours into one int16.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnkit import ops
from nnkit.comparison.causes.arithmetic import with_other_sums
from nnkit.comparison.causes.cause import Hypothesis
from nnkit.judging.mismatch import Mismatch

SATURATING_PAIRS = "16-bit pair saturation"
EXPLANATION = (
    "adds its products in pairs that saturate at 16 bits, as x86 does without VNNI "
    "(7-bit weights avoid that, and so do nk.repair and ONNX Runtime's session.x64quantprecision=1)"
)
INT16 = np.iinfo(np.int16)

# Which products are neighbours: each takes [..., taps, channels] to the order in which a kernel sums them.
Order = Callable[[np.ndarray], np.ndarray]


def _tap_by_tap(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:-2], -1)


def _within_taps(values: np.ndarray) -> np.ndarray:
    return _tap_by_tap(_to_even(values))


def _channel_by_channel(values: np.ndarray) -> np.ndarray:
    return _tap_by_tap(values.swapaxes(-1, -2))


def saturating_pairs(mismatch: Mismatch) -> Iterator[Hypothesis]:
    operator, operands = mismatch.operator, mismatch.layer.inputs[:2]
    if not all(tensor.quantization and tensor.bits == 8 for tensor in operands):
        return
    losses: list[Callable[[Mismatch], np.ndarray]] = []
    if isinstance(operator, ops.FullyConnected):
        losses = [partial(_lost_by_dense, channels) for channels in _possible_channels(mismatch)]
    elif isinstance(operator, ops.TransposeConvolution2d):
        losses = [_lost_by_transposed_convolution]
    elif isinstance(operator, ops.BatchMatMul) and mismatch.output.bits == 8:
        losses = [_lost_by_product]
    elif isinstance(operator, ops.Convolution2d | ops.DepthwiseConvolution2d):
        losses = [partial(_lost_by_convolution, order) for order in (_tap_by_tap, _within_taps, _channel_by_channel)]
    for loss in losses:
        if loss(mismatch).any():
            yield from with_other_sums(mismatch, SATURATING_PAIRS, EXPLANATION, partial(_saturated_sums, loss))


def _saturated_sums(loss: Callable[[Mismatch], np.ndarray], mismatch: Mismatch) -> np.ndarray:
    lost = loss(mismatch).reshape(mismatch.actual.shape)
    if mismatch.is_integer_sum:
        return mismatch.sums - lost
    (a, b), (left, right) = _matrices(mismatch), mismatch.layer.inputs
    return (a.astype(np.int64) - left.zero_point) @ (b.astype(np.int64) - right.zero_point) - lost


def _unsigned(stored: np.ndarray) -> np.ndarray:
    return (stored.astype(np.int16) - np.iinfo(stored.dtype).min).astype(np.uint8)


def _signed(stored: np.ndarray) -> np.ndarray:
    return _unsigned(stored).astype(np.int32) - 128


def _to_even(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, np.zeros_like(values[..., :1])], axis=-1) if values.shape[-1] % 2 else values


def _lost(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What saturation takes from `rows @ weights.T`. Few pairs of weights are large enough to matter."""
    pairs, lost = _to_even(weights).reshape(len(weights), -1, 2), np.zeros((len(weights), len(rows)), np.int64)
    if not (is_large := 255 * np.abs(pairs.sum(axis=2)) > INT16.max).any():
        return lost.T
    columns = _to_even(rows).T.copy()
    for unit in np.flatnonzero(is_large.any(axis=1)):
        own, large = pairs[unit], np.flatnonzero(is_large[unit])
        sums = columns[2 * large] * own[large, :1] + columns[2 * large + 1] * own[large, 1:]
        lost[unit] = (sums - sums.clip(INT16.min, INT16.max)).sum(axis=0)
    return lost.T


def _possible_channels(mismatch: Mismatch) -> list[int]:
    """Of an image that a dense layer reads flattened. An ONNX file has it channel by channel, and so in other pairs."""
    depth = mismatch.layer.inputs[1].shape[1]
    return [count for count in range(1, depth if mismatch.error > 1 else 2) if depth % count == 0]


def _lost_by_dense(channels: int, mismatch: Mismatch) -> np.ndarray:
    x, weights, *_ = mismatch.layer.with_constants(mismatch.inputs)
    shape = (-1, weights.shape[1] // channels, channels)
    return _lost(*(_channel_by_channel(side.reshape(shape)) for side in (_unsigned(x), _signed(weights))))


def _matrices(mismatch: Mismatch) -> tuple[np.ndarray, np.ndarray]:
    (a, b), product = mismatch.layer.with_constants(mismatch.inputs), mismatch.operator
    return a.swapaxes(-1, -2) if product.transpose_a else a, b.swapaxes(-1, -2) if product.transpose_b else b


def _lost_by_product(mismatch: Mismatch) -> np.ndarray:
    batch = mismatch.actual.shape[:-2]
    a, b = (np.broadcast_to(side, (*batch, *side.shape[-2:])) for side in _matrices(mismatch))
    return np.stack([_lost(_unsigned(a[entry]), _signed(b[entry]).T) for entry in np.ndindex(batch)])


def _lost_by_convolution(order: Order, mismatch: Mismatch) -> np.ndarray:
    (x, weights, *_), conv = mismatch.layer.with_constants(mismatch.inputs), mismatch.operator
    taps = conv.window(weights.shape).taps(x, mismatch.layer.inputs[0].zero_point)
    patches = np.stack([_unsigned(view).reshape(-1, x.shape[-1]) for _, view in taps], axis=1)
    weights = weights.swapaxes(0, conv.channel_axis)  # a depthwise convolution has a group for each input channel
    kernels, count = _signed(weights).reshape(len(weights), -1, weights.shape[-1]), x.shape[-1] // weights.shape[-1]
    groups = zip(np.split(patches, count, axis=-1), np.split(kernels, count), strict=True)
    return np.concatenate([_lost(order(own), order(kernel)) for own, kernel in groups], axis=-1)


def _lost_by_transposed_convolution(mismatch: Mismatch) -> np.ndarray:
    (x, weights, *_), conv = mismatch.layer.with_constants(mismatch.inputs), mismatch.operator
    pixels, taps = _unsigned(x).reshape(-1, x.shape[-1]), _signed(weights).reshape(-1, weights.shape[-1])
    groups = zip(np.split(pixels, conv.groups, axis=-1), np.split(taps, conv.groups), strict=True)
    lost = np.concatenate([_lost(own, kernel) for own, kernel in groups], axis=-1).reshape(*x.shape[:-1], -1)
    # Each tap's loss goes where its product does.
    count = len(taps) // len(weights)
    spreading = np.broadcast_to(np.eye(count).reshape(*weights.shape[1:-1], count), (*weights.shape[:-1], count))
    return replace(conv, groups=len(weights)).accumulate(lost.astype(np.float64), spreading).astype(np.int64)
