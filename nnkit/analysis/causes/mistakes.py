"""Hypotheses about the mistakes that kernels commonly make."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnkit import ops
from nnkit.analysis.causes.case import CHANNEL_SCALES, CLAMP, OVERFLOW, PADDING, SHIFT, ZERO_POINT, Case, Hypothesis
from nnkit.ops.fused import finish, output_bounds
from nnkit.ops.windows import NO_PADDING
from nnkit.tensor import Quantization, Tensor

ACCUMULATOR_BITS = range(32, 7, -1)


def mistakes(case: Case) -> Iterator[Hypothesis]:
    for family in (_clamps, _overflows, _paddings, _channel_scales, _zero_points, _shifts):
        yield from family(case)


def _with_activation(activation: str | None, case: Case) -> np.ndarray:
    return case.recomputed(attributes=replace(case.operator, activation=activation))


def _clamps(case: Case) -> Iterator[Hypothesis]:
    if case.layer.op == "Activation":
        yield Hypothesis(CLAMP, "passes its input through unclamped", _passed_through)
    if not isinstance(case.activation, str):
        return
    yield Hypothesis(CLAMP, f"leaves out the fused {case.activation}", partial(_with_activation, None))
    if case.activation != "relu":
        yield Hypothesis(CLAMP, f"applies relu in place of {case.activation}", partial(_with_activation, "relu"))
    if case.output.quantization:
        explanation = "clamps at the stored value 0, not at the zero point"
        yield Hypothesis(CLAMP, explanation, lambda case: np.maximum(_with_activation(None, case), 0))


def _passed_through(case: Case) -> np.ndarray:
    return case.output.quantize(case.layer.inputs[0].dequantize(case.inputs[0]))


def wrapped(values: np.ndarray, bits: int) -> np.ndarray:
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def saturated(values: np.ndarray, bits: int) -> np.ndarray:
    return np.clip(values, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _overflows(case: Case) -> Iterator[Hypothesis]:
    if not case.output.quantization:
        return
    explanation = f"lets results wrap around in {case.output.dtype} where they should saturate"
    for clamping in ("before", "after", "never"):
        yield Hypothesis(OVERFLOW, explanation, partial(_wrapped_output, clamping))
    if not case.is_integer_sum:
        return
    largest = np.abs(case.sums).max() + np.abs(case.bias).max()
    for bits, bias_last in itertools.product(ACCUMULATOR_BITS, (False, True)):
        for how, narrow in (("wraps around", wrapped), ("saturates", saturated)):
            if largest >= 2 ** (bits - 1):
                predict = partial(_narrow_accumulator, partial(narrow, bits=bits), bias_last)
                yield Hypothesis(OVERFLOW, f"has an accumulator that {how} at {bits} bits", predict)


def _wrapped_output(clamping: str, case: Case) -> np.ndarray:
    unclamped = replace(case.operator, activation=None) if case.activation and clamping != "before" else case.operator
    wide = case.recomputed_as(replace(case.output, dtype=np.dtype(np.int32)), attributes=unclamped)
    narrow = wide.astype(case.output.dtype)
    if clamping == "after":
        return np.clip(narrow, *output_bounds(case.activation, case.output))
    # Where values wrap, a step of other rounding carries one from an end of the type to the other.
    limits = np.iinfo(narrow.dtype)
    is_across = np.abs(narrow.astype(np.int64) - case.actual) == limits.max - limits.min
    return narrow if np.array_equal(narrow, case.expected) else np.where(is_across, case.actual, narrow)


def _narrow_accumulator(narrow: Any, bias_last: bool, case: Case) -> np.ndarray | None:
    bias = case.bias if bias_last else 0
    return case.requantized(lambda sums: case.rescale(narrow(sums - bias) + bias))


def _paddings(case: Case) -> Iterator[Hypothesis]:
    is_windowed = isinstance(case.operator, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Pooling2d)
    if not (is_windowed and np.any(case.operator.padding)):
        return
    zero_point = case.layer.inputs[0].zero_point
    if zero_point:
        yield Hypothesis(PADDING, f"pads with the stored value 0, not the zero point {zero_point}", _padded_with)
    if isinstance(case.operator, ops.Pooling2d):
        yield Hypothesis(PADDING, "counts the padding as data", partial(_padded_with, constant_values=zero_point))
    for mode, how in (("edge", "repeating the edge"), ("reflect", "mirroring"), ("wrap", "wrapping around")):
        yield Hypothesis(PADDING, f"pads by {how}", partial(_padded_with, mode=mode))
    if (swapped := tuple(pair[::-1] for pair in case.operator.padding)) != case.operator.padding:
        yield Hypothesis(
            PADDING,
            "puts uneven padding on the wrong side",
            lambda case: case.recomputed(attributes=replace(case.operator, padding=swapped)),
        )


def _padded_with(case: Case, **how: Any) -> np.ndarray:
    x = np.pad(case.inputs[0], ((0, 0), *case.operator.padding, (0, 0)), **how)
    first, *others = case.layer.inputs
    unpadded = replace(case.operator, padding=NO_PADDING)
    layer = replace(case.layer, attributes=unpadded, inputs=(replace(first, shape=x.shape), *others))
    return layer.reference(x, *case.inputs[1:])[0]


def _channel_scales(case: Case) -> Iterator[Hypothesis]:
    if not (case.is_integer_sum and case.scale.size > 1):
        return
    scale = case.scale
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


def _with_scale(scale: np.ndarray, case: Case) -> np.ndarray | None:
    return case.requantized(partial(case.rescale, scale=scale))


def commonest_offset(case: Case) -> int:
    differences = case.actual.astype(np.int64) - case.expected
    offsets, counts = np.unique(differences[differences != 0], return_counts=True)
    return int(offsets[counts.argmax()])


def _zero_points(case: Case) -> Iterator[Hypothesis]:
    if case.output.quantization:
        for offset in dict.fromkeys((commonest_offset(case), -case.output.zero_point)):
            for predict in (_offset_afterwards, _offset_and_clamped, _offset_and_wrapped, _offset_zero_point):
                yield Hypothesis(ZERO_POINT, f"has its output off by {offset:+d}", partial(predict, offset))
    for tensor in case.layer.inputs[:2]:
        if tensor.quantization and not np.ndim(right := tensor.zero_point):
            role = "weights'" if tensor.is_constant else "input's"
            for wrong in {0, -right, right - 1, right + 1} - {right}:
                explanation = f"takes its {role} zero point for {wrong}, where it is {right}"
                yield Hypothesis(ZERO_POINT, explanation, partial(_input_zero_point, tensor, wrong))


def _offset_afterwards(offset: int, case: Case) -> np.ndarray:
    return finish(case.expected.astype(np.int64) + offset - case.output.zero_point, None, case.output)


def _offset_and_clamped(offset: int, case: Case) -> np.ndarray:
    return np.clip(_offset_afterwards(offset, case), *output_bounds(case.activation, case.output))


def _offset_and_wrapped(offset: int, case: Case) -> np.ndarray:
    return (case.expected.astype(np.int64) + offset).astype(case.output.dtype)


def _with_zero_point(tensor: Tensor, zero_point: int) -> Tensor:
    return replace(tensor, quantization=Quantization(tensor.scale, zero_point))


def _offset_zero_point(offset: int, case: Case) -> np.ndarray:
    return case.recomputed_as(_with_zero_point(case.output, case.output.zero_point + offset))


def _input_zero_point(tensor: Tensor, zero_point: int, case: Case) -> np.ndarray:
    return case.recomputed(inputs=[_with_zero_point(t, zero_point) if t is tensor else t for t in case.layer.inputs])


def _shifts(case: Case) -> Iterator[Hypothesis]:
    shape = case.expected.shape
    names = ("batch", "height", "width", "channels") if len(shape) == 4 else [f"axis {n}" for n in range(len(shape))]
    moves = [{axis: by} for by in (1, -1, 2, -2, 3, -3) for axis, size in enumerate(shape) if size >= 2 * abs(by)]
    if len(shape) == 4 and min(shape[1:3]) > 2:
        moves += [{1: down, 2: right} for down, right in itertools.product((1, -1), repeat=2)]
    for move in moves:
        where = " and ".join(f"{by:+d} along {names[axis]}" for axis, by in move.items())
        yield Hypothesis(SHIFT, f"has the right values, moved by {where}", partial(_shifted, move))


def _shifted(move: dict[int, int], case: Case) -> np.ndarray | None:
    """Whatever fills the edge that the move lays bare is taken as it is."""
    target, source = ([slice(None)] * case.expected.ndim for _ in range(2))
    for axis, by in move.items():
        ahead, behind = slice(abs(by), None), slice(None, -abs(by))
        target[axis], source[axis] = (ahead, behind) if by > 0 else (behind, ahead)
    moved = case.actual.copy()
    moved[*target] = case.expected[*source]
    return None if np.array_equal(moved[*target], case.expected[*target]) else moved
