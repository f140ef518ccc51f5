"""Hypotheses about sound arithmetic that is merely not the reference's."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnkit import ops
from nnkit.analysis.causes.case import DYNAMIC_RANGE, NARROW_MULTIPLIER, ROUNDING, WINOGRAD, Case, Hypothesis
from nnkit.ops.dynamic_range import quantize_on_the_fly
from nnkit.ops.fixed_point import Rounding, rescale, round_once, round_twice, split_scale
from nnkit.ops.fused import finish
from nnkit.ops.weighted import centred
from nnkit.ops.winograd import winograd_sums
from nnkit.tensor import round_half_away

Rescaler = Callable[[np.ndarray, np.ndarray], np.ndarray]

MODES: dict[Rounding, tuple[str, str]] = {
    "double": (ROUNDING, "rescales with two roundings, in fixed point"),
    "single": (ROUNDING, "rescales with a single rounding, in fixed point"),
    "float": (ROUNDING, "rescales with a single rounding, in float32 with ties away from zero"),
    "float64": (ROUNDING, "rescales with a single rounding, in float64 with ties away from zero"),
    "16-bit": (NARROW_MULTIPLIER, "rescales with a shorter multiplier, of 15 bits and a sign"),
}
TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "with ties to even": np.rint,
    "with ties away from zero": round_half_away,
    "with ties up": lambda values: np.floor(values + 0.5),
    "always down": np.floor,
    "towards zero": np.trunc,
}


def _unsigned_16_bit(sums: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return round_once(sums, *split_scale(scale, bits=16))


def _cut_short(bits: int, rounded: Callable[..., np.ndarray], sums: np.ndarray, scale: np.ndarray) -> np.ndarray:
    multiplier, shift = split_scale(scale)
    return rounded(sums, multiplier >> 31 - bits << 31 - bits, shift)


def _rounded_twice(bits: int, sums: np.ndarray, scale: np.ndarray) -> np.ndarray:
    multiplier, shift = split_scale(scale, bits)
    return round_twice(sums, multiplier << 31 - bits, shift + 31 - bits)


def _rescalers() -> Iterator[tuple[str, str, Rescaler]]:
    for mode, (cause, explanation) in MODES.items():
        yield cause, explanation, partial(rescale, rounding=mode)
    yield (
        ROUNDING,
        "rescales with a single rounding, in float32 with ties to even",
        lambda sums, scale: np.rint(sums.astype(np.float32) * np.float32(scale)),
    )
    yield ROUNDING, "rounds down when it rescales", lambda sums, scale: np.floor(sums * scale)
    yield ROUNDING, "rounds towards zero when it rescales", lambda sums, scale: np.trunc(sums * scale)
    yield NARROW_MULTIPLIER, "rescales with a shorter multiplier, and rounds once", _unsigned_16_bit
    for bits in (15, 16):
        yield NARROW_MULTIPLIER, "rescales with a shorter multiplier, and rounds twice", partial(_rounded_twice, bits)
        for rounded in (round_once, round_twice):
            yield (
                NARROW_MULTIPLIER,
                "rescales with a shorter multiplier, cut off without rounding",
                partial(_cut_short, bits, rounded),
            )


def _float32_scale(case: Case) -> np.ndarray:
    x, weights = case.layer.inputs[:2]
    return np.float32(x.scale) * np.asarray(weights.scale, np.float32) / np.float32(case.output.scale)


def _rescaled_by(rescaler: Rescaler, scale: np.ndarray, case: Case) -> np.ndarray | None:
    return case.requantized(lambda sums: rescaler(sums, scale))


def _in_mode(mode: Rounding, case: Case) -> np.ndarray:
    return case.layer.reference(*case.inputs, rounding=mode)[case.index]


def _in_real_arithmetic(to_integer: Callable[[np.ndarray], np.ndarray], case: Case) -> np.ndarray:
    return finish(to_integer(case.unrounded - case.output.zero_point).astype(np.float64), None, case.output)


def rounding(case: Case) -> Iterator[Hypothesis]:
    if not case.output.quantization:
        return
    if case.is_integer_sum:
        for scale in (case.scale, _float32_scale(case)):
            for cause, explanation, rescaler in _rescalers():
                yield Hypothesis(cause, explanation, partial(_rescaled_by, rescaler, scale))
    else:
        for mode, (cause, explanation) in MODES.items():
            yield Hypothesis(cause, explanation, partial(_in_mode, mode))
    if isinstance(case.operator, ops.Addition):
        yield Hypothesis(ROUNDING, "adds with 21-bit multipliers and rounds once", _added_with_one_rounding)
    if isinstance(case.operator, ops.Pooling2d) and case.operator.kind == "average":
        for how, divide in DIVISIONS.items():
            yield Hypothesis(ROUNDING, f"rounds an average {how}", partial(_averaged, divide))


def real_arithmetic(case: Case) -> Iterator[Hypothesis]:
    if case.output.quantization:
        for how, to_integer in TO_INTEGER.items():
            yield Hypothesis(ROUNDING, f"computes in float and rounds {how}", partial(_in_real_arithmetic, to_integer))


def _added_with_one_rounding(case: Case) -> np.ndarray:
    tensors = case.layer.inputs
    scales = [np.float32(tensor.scale) / np.float32(case.output.scale) for tensor in tensors]
    shift = 21 - math.frexp(max(scales))[1]
    terms = zip(case.layer.with_constants(case.inputs), tensors, scales, strict=True)
    a, b = (centred(x, tensor, np.int64) * round(float(scale) * 2**shift) for x, tensor, scale in terms)
    return finish(round_once(a + b, 1, shift), case.activation, case.output)


DIVISIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "by adding a half and cutting towards zero": lambda sums, counts: np.trunc((sums + counts // 2) / counts),
    "with ties up": lambda sums, counts: (sums + counts // 2) // counts,
    "with ties to even": lambda sums, counts: np.rint(sums / counts),
    "towards zero": lambda sums, counts: np.trunc(sums / counts),
}


def _averaged(divide: Callable[[np.ndarray, np.ndarray], np.ndarray], case: Case) -> np.ndarray:
    averages = divide(*case.operator.sums_and_counts(case.inputs[0].astype(np.int64)))
    return finish(averages - case.output.zero_point, case.activation, case.output)


def winograd(case: Case) -> Iterator[Hypothesis]:
    conv = case.operator
    if not (case.is_integer_sum and isinstance(conv, ops.Convolution2d) and max(case.layer.inputs[1].shape[1:3]) > 1):
        return
    if (conv.stride, conv.dilation, conv.groups) != ((1, 1), (1, 1), 1):
        return

    @functools.lru_cache(maxsize=1)
    def lossy_sums(case: Case) -> np.ndarray:
        given = zip(case.layer.with_constants(case.inputs)[:2], case.layer.inputs, strict=False)
        x, weights = (centred(values, tensor, np.int64) for values, tensor in given)
        return winograd_sums(x, weights, conv.padding) + case.bias

    def predict(rescaler: Rescaler, scale: np.ndarray, case: Case) -> np.ndarray | None:
        return case.requantized(lambda sums: rescaler(sums, scale), lossy_sums(case))

    explanation = "convolves transformed tiles, whose values it rounds to 8 bits"
    for scale in (_float32_scale(case), case.scale):
        for _, _, rescaler in _rescalers():
            yield Hypothesis(WINOGRAD, explanation, partial(predict, rescaler, scale))


def dynamic_range(case: Case) -> Iterator[Hypothesis]:
    """Float data meets quantized weights, and runtimes differ in how they bring the two together."""
    if case.is_hybrid:
        yield Hypothesis(DYNAMIC_RANGE, "keeps its data in float, and dequantizes the weights", lambda c: c.unrounded)
        for asymmetric, how in ((True, "with"), (False, "without")):
            explanation = f"quantizes its float data {how} a zero point"
            yield Hypothesis(DYNAMIC_RANGE, explanation, partial(_quantized_on_arrival, asymmetric))


def _quantized_on_arrival(asymmetric: bool, case: Case) -> np.ndarray:
    x = case.inputs[0]
    steps, scale = quantize_on_the_fly(x, tuple(range(1, x.ndim)), asymmetric=asymmetric)
    return replace(case, inputs=((steps * scale).astype(x.dtype), *case.inputs[1:])).unrounded
