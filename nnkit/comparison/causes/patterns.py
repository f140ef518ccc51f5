"""What the places and sizes of the errors suggest, when no experiment reproduces them."""

import math
from collections.abc import Sequence

import numpy as np

from nnkit import dtypes, ops
from nnkit.comparison.causes import cause as kinds
from nnkit.comparison.causes.cause import LIKELY, Cause
from nnkit.comparison.causes.mistakes import ACCUMULATOR_BITS, commonest_offset, saturated
from nnkit.judging.measures import largest_error, span_of
from nnkit.judging.mismatch import Mismatch
from nnkit.judging.unrounded import NARROW_FLOATS, narrowest_float
from nnkit.ops.fused import finish, output_bounds

UNLIKELY = math.log(1e-3)  # a pattern counts if chance would give it less often than this
FLOAT16_MAX = float(np.finfo(np.float16).max)


def not_finite(mismatch: Mismatch) -> Cause:
    stray = ~np.isfinite(mismatch.actual) & np.isfinite(mismatch.expected)
    if (stray & np.isinf(mismatch.actual)).any() and np.array_equal(stray, np.abs(mismatch.expected) > FLOAT16_MAX):
        return Cause(kinds.OVERFLOW, LIKELY, "gives infinity just where values pass 65504, the largest float16")
    where = "where the reference is finite" if stray.any() else "in other places than the reference"
    first = f", first at {np.argwhere(stray)[0].tolist()}" if stray.any() else ""
    return Cause(kinds.NOT_FINITE, kinds.CONFIRMED, f"gives NaN or infinity {where}{first}")


def wrong_values(mismatch: Mismatch) -> np.ndarray:
    """Where the output is off by more than rounding would explain."""
    distance = np.abs(mismatch.actual.astype(np.float64) - mismatch.expected)
    return distance > mismatch.slack * (span_of(mismatch.expected) if dtypes.is_float(mismatch.expected.dtype) else 1)


def near_ties(mismatch: Mismatch) -> Cause | None:
    if mismatch.output.quantization and mismatch.error <= 1:
        differs = mismatch.actual != mismatch.expected
        if np.abs(mismatch.actual[differs] - mismatch.unrounded[differs]).max() < 0.55:
            return Cause(kinds.ROUNDING, LIKELY, "differs only where its value is as near the true result or nearer")
    return None


def narrow_precision(mismatch: Mismatch) -> Cause | None:
    if not mismatch.output.is_float:
        return None
    dtype = narrowest_float(mismatch.actual)
    is_coarser = dtypes.resolution(dtype) > dtypes.resolution(narrowest_float(mismatch.expected))
    if is_coarser and mismatch.error < max(0.02, 2 * dtypes.resolution(dtype)):
        name = NARROW_FLOATS.get(dtype.name, dtype.name)
        return Cause(f"{name} precision", LIKELY, f"gives only values that {dtype} can hold")
    return None


def dynamic_range_noise(mismatch: Mismatch) -> Cause | None:
    if mismatch.is_hybrid:
        ours, theirs = (largest_error(values, mismatch.unrounded) for values in (mismatch.actual, mismatch.expected))
        if ours <= 2 * theirs:
            return Cause(kinds.DYNAMIC_RANGE, LIKELY, "is about as near the float result as the reference is")
    return None


def beyond_clamp(mismatch: Mismatch) -> Cause | None:
    if mismatch.activation:
        low, high = output_bounds(mismatch.activation, mismatch.output)
        wrong = mismatch.actual[wrong_values(mismatch)]
        if wrong.size > 3 and ((wrong < low) | (wrong > high)).all():
            return Cause(kinds.CLAMP, LIKELY, f"is wrong only where it leaves the range of {mismatch.activation}")
    return None


def constant_offset(mismatch: Mismatch) -> Cause | None:
    if mismatch.output.quantization:
        offset, differences = (
            commonest_offset(mismatch),
            (mismatch.actual.astype(np.int64) - mismatch.expected)[_live(mismatch)],
        )
        if differences.size > 7 and np.mean(differences == offset) > 0.9:
            return Cause(kinds.ZERO_POINT, LIKELY, f"has nearly all of its output off by {offset:+d}")
    return None


def border_only(mismatch: Mismatch) -> Cause | None:
    if mismatch.expected.ndim != 4:
        return None
    border = np.ones(mismatch.expected.shape[1:3], bool)
    border[
        *(slice(before, size - after) for size, (before, after) in zip(border.shape, _rim(mismatch), strict=True))
    ] = 0
    wrong = wrong_values(mismatch)
    if not wrong[:, ~border].any() and wrong.sum() * math.log(border.mean()) < UNLIKELY:
        return Cause(kinds.PADDING, LIKELY, "is wrong only on the border of the image")
    return None


def _rim(mismatch: Mismatch) -> list[tuple[int, int]]:
    """How many rows and columns on each side have a window that meets the padding; at least one."""
    if not isinstance(mismatch.operator, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Pooling2d):
        return [(1, 1)] * 2
    sides = zip(mismatch.operator.padding, mismatch.operator.stride, strict=True)
    return [(max(-(-before // step), 1), max(-(-after // step), 1)) for (before, after), step in sides]


def running_saturation(mismatch: Mismatch) -> Cause | None:
    """An accumulator that saturates on the way spoils every large sum, and some others too."""
    if not mismatch.is_integer_sum:
        return None
    wrong, right = wrong_values(mismatch), mismatch.expected.astype(np.int64)
    for bits in reversed(ACCUMULATOR_BITS):  # any wider one would fit too
        if np.abs(mismatch.sums - mismatch.bias).max() < 2 ** (bits - 1):
            continue
        sums = saturated(mismatch.sums - mismatch.bias, bits) + mismatch.bias
        pull = finish(mismatch.rescale(sums), mismatch.activation, mismatch.output) - right
        if (large := np.abs(pull) > 1).sum() > 7:
            towards_zero = ((mismatch.actual - right) * pull > 0)[large].mean()
            others = wrong[~large & _live(mismatch)]
            if towards_zero > 0.95 and others.sum() < others.size / 2:
                return Cause(kinds.OVERFLOW, LIKELY, f"falls short wherever a sum needs more than {bits} bits")
    return None


def some_channels(mismatches: Sequence[Mismatch]) -> Cause | None:
    """A dense layer has one value in each channel, so this pools several inputs."""
    if not mismatches[0].expected.ndim:
        return None
    wrong, live = (
        np.concatenate([_by_channel(mask(mismatch)) for mismatch in mismatches]) for mask in (wrong_values, _live)
    )
    guilty, chances = wrong.any(axis=0), (live | wrong).sum(axis=0)
    channels, count = len(guilty), int(guilty.sum())
    if count > channels / 2:  # almost any mistake spares a few channels
        return None
    ways = math.lgamma(channels + 1) - math.lgamma(count + 1) - math.lgamma(channels - count + 1)
    if ways + wrong.sum() * math.log(chances[guilty].sum() / chances.sum()) >= UNLIKELY:
        return None
    listed = ", ".join(map(str, np.flatnonzero(guilty)[:8])) + (", ..." if count > 8 else "")
    return Cause(kinds.CHANNEL_SCALES, LIKELY, f"is wrong only in {count} of {channels} channels ({listed})")


def wrong_gain(mismatches: Sequence[Mismatch]) -> Cause | None:
    """Fits a factor to the whole tensor, and then one to each channel."""
    first = mismatches[0]
    if not first.expected.ndim:
        return None
    inside = np.concatenate(
        [_by_channel(_live(mismatch) & _live(mismatch, mismatch.actual)) for mismatch in mismatches]
    )
    actual, expected = (
        np.concatenate([_by_channel(array) for array in side]).astype(np.float64) - first.output.zero_point
        for side in zip(*((mismatch.actual, mismatch.expected) for mismatch in mismatches), strict=True)
    )
    actual, expected = actual * inside, expected * inside
    if (actual != expected).sum() < 4 * inside.shape[1]:
        return None
    for axis in (None, 0):
        gain = (actual * expected).sum(axis) / np.maximum((expected**2).sum(axis), 1e-30)
        noise = 1 + gain / 2 if first.output.quantization else first.slack * span_of(expected)
        residue = actual - gain * expected
        if (np.abs(residue) <= noise).all() and (residue**2).sum() < ((actual - expected) ** 2).sum() / 3:
            if axis is None:
                return Cause("wrong scale", LIKELY, f"gives {gain:.4g} times the right values")
            return Cause(kinds.CHANNEL_SCALES, LIKELY, "gives each channel the right values times a factor of its own")
    return None


def _by_channel(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[-1])


def _live(mismatch: Mismatch, values: np.ndarray | None = None) -> np.ndarray:
    """Where an error could show: a clamped value hides most."""
    values = mismatch.expected if values is None else values
    if values.dtype == np.bool_:
        return np.ones(values.shape, bool)
    low, high = output_bounds(mismatch.activation, mismatch.output)
    return (values > low) & (values < high)
