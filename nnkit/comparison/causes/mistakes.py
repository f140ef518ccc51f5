"""Hypotheses about the mistakes that kernels commonly make."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.comparison.causes.cause import (
    CHANNEL_SCALES,
    CLAMP,
    OVERFLOW,
    PADDING,
    SAMPLING,
    SHIFT,
    ZERO_POINT,
    Hypothesis,
)
from nnkit.judging.mismatch import Mismatch
from nnkit.ops.fused import finish, output_bounds
from nnkit.ops.resize import COORDINATES, NEAREST
from nnkit.ops.windows import NO_PADDING
from nnkit.tensor import Quantization, Tensor

ACCUMULATOR_BITS = range(32, 7, -1)


def mistakes(mismatch: Mismatch) -> Iterator[Hypothesis]:
    for family in (_clamps, _overflows, _paddings, _channel_scales, _zero_points, _samplings, _shifts):
        yield from family(mismatch)


def _with_activation(activation: str | None, mismatch: Mismatch) -> np.ndarray:
    return mismatch.recomputed(attributes=replace(mismatch.operator, activation=activation))


def _clamps(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if mismatch.layer.op == "Activation":
        yield Hypothesis(CLAMP, "passes its input through unclamped", _passed_through)
    if not isinstance(mismatch.activation, str):
        return
    yield Hypothesis(CLAMP, f"leaves out the fused {mismatch.activation}", partial(_with_activation, None))
    if mismatch.activation != "relu":
        yield Hypothesis(CLAMP, f"applies relu in place of {mismatch.activation}", partial(_with_activation, "relu"))
    if mismatch.output.quantization:
        explanation = "clamps at the stored value 0, not at the zero point"
        yield Hypothesis(CLAMP, explanation, lambda mismatch: np.maximum(_with_activation(None, mismatch), 0))


def _passed_through(mismatch: Mismatch) -> np.ndarray:
    return mismatch.output.quantize(mismatch.layer.inputs[0].dequantize(mismatch.inputs[0]))


def wrapped(values: np.ndarray, bits: int) -> np.ndarray:
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def saturated(values: np.ndarray, bits: int) -> np.ndarray:
    return np.clip(values, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _overflows(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if not mismatch.output.quantization:
        return
    explanation = f"lets results wrap around in {mismatch.output.dtype} where they should saturate"
    for clamping in ("before", "after", "never"):
        yield Hypothesis(OVERFLOW, explanation, partial(_wrapped_output, clamping))
    if not mismatch.is_integer_sum:
        return
    largest = np.abs(mismatch.sums).max() + np.abs(mismatch.bias).max()
    for bits, bias_last in itertools.product(ACCUMULATOR_BITS, (False, True)):
        for how, narrow in (("wraps around", wrapped), ("saturates", saturated)):
            if largest >= 2 ** (bits - 1):
                predict = partial(_narrow_accumulator, partial(narrow, bits=bits), bias_last)
                yield Hypothesis(OVERFLOW, f"has an accumulator that {how} at {bits} bits", predict)


def _wrapped_output(clamping: str, mismatch: Mismatch) -> np.ndarray:
    unclamped = (
        replace(mismatch.operator, activation=None)
        if mismatch.activation and clamping != "before"
        else mismatch.operator
    )
    wide = mismatch.recomputed_as(replace(mismatch.output, dtype=np.dtype(np.int32)), attributes=unclamped)
    narrow = wide.astype(mismatch.output.dtype)
    if clamping == "after":
        return np.clip(narrow, *output_bounds(mismatch.activation, mismatch.output))
    # Where values wrap, a step of other rounding carries one from an end of the type to the other.
    limits = dtypes.bounds(narrow.dtype)
    is_across = np.abs(narrow.astype(np.int64) - mismatch.actual) == limits.max - limits.min
    return narrow if np.array_equal(narrow, mismatch.expected) else np.where(is_across, mismatch.actual, narrow)


def _narrow_accumulator(narrow: Any, bias_last: bool, mismatch: Mismatch) -> np.ndarray | None:
    bias = mismatch.bias if bias_last else 0
    return mismatch.requantized(lambda sums: mismatch.rescale(narrow(sums - bias) + bias))


def _paddings(mismatch: Mismatch) -> Iterator[Hypothesis]:
    is_windowed = isinstance(mismatch.operator, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Pooling2d)
    if not (is_windowed and np.any(mismatch.operator.padding)):
        return
    zero_point = mismatch.layer.inputs[0].zero_point
    if zero_point:
        yield Hypothesis(PADDING, f"pads with the stored value 0, not the zero point {zero_point}", _padded_with)
    if isinstance(mismatch.operator, ops.Pooling2d):
        yield Hypothesis(PADDING, "counts the padding as data", partial(_padded_with, constant_values=zero_point))
    for mode, how in (("edge", "repeating the edge"), ("reflect", "mirroring"), ("wrap", "wrapping around")):
        yield Hypothesis(PADDING, f"pads by {how}", partial(_padded_with, mode=mode))
    padding = mismatch.operator.padding
    placements = {
        tuple((before + after, 0) for before, after in padding): "puts all its padding before the data",
        tuple((0, before + after) for before, after in padding): "puts all its padding after the data",
        tuple(pair[::-1] for pair in padding): "puts uneven padding on the wrong side",
    }
    for moved, how in placements.items():
        if moved != padding:
            yield Hypothesis(PADDING, how, partial(_with_padding, moved))


def _with_padding(padding: tuple, mismatch: Mismatch) -> np.ndarray:
    return mismatch.recomputed(attributes=replace(mismatch.operator, padding=padding))


def _padded_with(mismatch: Mismatch, **how: Any) -> np.ndarray:
    x = np.pad(mismatch.inputs[0], ((0, 0), *mismatch.operator.padding, (0, 0)), **how)
    first, *others = mismatch.layer.inputs
    unpadded = replace(mismatch.operator, padding=NO_PADDING)
    layer = replace(mismatch.layer, attributes=unpadded, inputs=(replace(first, shape=x.shape), *others))
    return layer.reference(x, *mismatch.inputs[1:])[0]


def _channel_scales(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if not (mismatch.is_integer_sum and mismatch.scale.size > 1):
        return
    scale = mismatch.scale
    for how, wrong in (
        ("uses the first channel's scale for every channel", scale[0]),
        ("uses the last channel's scale for every channel", scale[-1]),
        ("uses the largest scale for every channel", scale.max()),
        ("uses the mean scale for every channel", scale.mean()),
        ("reads the channels' scales in reverse", scale[::-1]),
        ("gives each channel the scale of the one before", np.roll(scale, 1)),
        ("gives each channel the scale of the one after", np.roll(scale, -1)),
    ):
        yield Hypothesis(CHANNEL_SCALES, how, partial(_with_scale, wrong))


def _with_scale(scale: np.ndarray, mismatch: Mismatch) -> np.ndarray | None:
    return mismatch.requantized(partial(mismatch.rescale, scale=scale))


def commonest_offset(mismatch: Mismatch) -> int:
    differences = mismatch.actual.astype(np.int64) - mismatch.expected
    offsets, counts = np.unique(differences[differences != 0], return_counts=True)
    return int(offsets[counts.argmax()])


def _zero_points(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if mismatch.output.quantization:
        for offset in dict.fromkeys((commonest_offset(mismatch), -mismatch.output.zero_point)):
            for predict in (_offset_afterwards, _offset_and_clamped, _offset_and_wrapped, _offset_zero_point):
                yield Hypothesis(ZERO_POINT, f"has its output off by {offset:+d}", partial(predict, offset))
    for tensor in mismatch.layer.inputs[:2]:
        if tensor.quantization and not np.ndim(right := tensor.zero_point):
            role = "weights'" if tensor.is_constant else "input's"
            for wrong in {0, -right, right - 1, right + 1} - {right}:
                explanation = f"takes its {role} zero point for {wrong}, where it is {right}"
                yield Hypothesis(ZERO_POINT, explanation, partial(_input_zero_point, tensor, wrong))


def _offset_afterwards(offset: int, mismatch: Mismatch) -> np.ndarray:
    return finish(mismatch.expected.astype(np.int64) + offset - mismatch.output.zero_point, None, mismatch.output)


def _offset_and_clamped(offset: int, mismatch: Mismatch) -> np.ndarray:
    return np.clip(_offset_afterwards(offset, mismatch), *output_bounds(mismatch.activation, mismatch.output))


def _offset_and_wrapped(offset: int, mismatch: Mismatch) -> np.ndarray:
    return (mismatch.expected.astype(np.int64) + offset).astype(mismatch.output.dtype)


def _with_zero_point(tensor: Tensor, zero_point: int) -> Tensor:
    return replace(tensor, quantization=Quantization(tensor.scale, zero_point))


def _offset_zero_point(offset: int, mismatch: Mismatch) -> np.ndarray:
    return mismatch.recomputed_as(_with_zero_point(mismatch.output, mismatch.output.zero_point + offset))


def _input_zero_point(tensor: Tensor, zero_point: int, mismatch: Mismatch) -> np.ndarray:
    return mismatch.recomputed(
        inputs=[_with_zero_point(t, zero_point) if t is tensor else t for t in mismatch.layer.inputs]
    )


def _samplings(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if not isinstance(resize := mismatch.operator, ops.Resize):
        return
    for coordinates, nearest in itertools.product(
        COORDINATES, NEAREST if resize.method == "nearest" else [resize.nearest]
    ):
        changes = [new for new, old in ((coordinates, resize.coordinates), (nearest, resize.nearest)) if new != old]
        other = replace(resize, coordinates=coordinates, nearest=nearest)
        yield Hypothesis(SAMPLING, f"takes its pixels as {' and '.join(changes)} would", partial(_as_operator, other))
    if resize.method == "nearest":
        explanation = "takes the neighbouring pixel where a position lies just on the edge between two"
        yield Hypothesis(SAMPLING, explanation, _with_either_neighbour)


def _as_operator(operator: ops.Operator, mismatch: Mismatch) -> np.ndarray:
    return mismatch.recomputed(attributes=operator)


def _with_either_neighbour(mismatch: Mismatch) -> np.ndarray:
    """Which of such positions go wrong depends on how the scale was rounded."""
    resize, (x,), found = mismatch.operator, mismatch.inputs, mismatch.expected
    positions = [resize.positions(x.shape, index) for index in range(len(resize.axes))]
    for nudges in itertools.product((0, -1e-6, 1e-6), repeat=len(positions)):
        taken = x
        for axis, exact, nudge in zip(resize.axes, positions, nudges, strict=True):
            indices = NEAREST[resize.nearest](exact + nudge * (1 + abs(exact))).astype(int)
            taken = taken.take(indices.clip(0, x.shape[axis] - 1), axis)
        found = np.where(taken == mismatch.actual, taken, found)
    return found


def _shifts(mismatch: Mismatch) -> Iterator[Hypothesis]:
    shape = mismatch.expected.shape
    names = ("batch", "height", "width", "channels") if len(shape) == 4 else [f"axis {n}" for n in range(len(shape))]
    moves = [{axis: by} for by in (1, -1, 2, -2, 3, -3) for axis, size in enumerate(shape) if size >= 2 * abs(by)]
    if len(shape) == 4 and min(shape[1:3]) > 2:
        moves += [{1: down, 2: right} for down, right in itertools.product((1, -1), repeat=2)]
    for move in moves:
        where = " and ".join(f"{by:+d} along {names[axis]}" for axis, by in move.items())
        yield Hypothesis(SHIFT, f"has the right values, moved by {where}", partial(_shifted, move))


def _shifted(move: dict[int, int], mismatch: Mismatch) -> np.ndarray | None:
    """Whatever fills the edge that the move lays bare is taken as it is."""
    target, source = ([slice(None)] * mismatch.expected.ndim for _ in range(2))
    for axis, by in move.items():
        ahead, behind = slice(abs(by), None), slice(None, -abs(by))
        target[axis], source[axis] = (ahead, behind) if by > 0 else (behind, ahead)
    moved = mismatch.actual.copy()
    moved[*target] = mismatch.expected[*source]
    return None if np.array_equal(moved[*target], mismatch.expected[*target]) else moved
