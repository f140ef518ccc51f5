"""Hypotheses about sound arithmetic that is merely not the reference's."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnkit import ops
from nnkit.comparison.causes.cause import DYNAMIC_RANGE, NARROW_MULTIPLIER, ROUNDING, WINOGRAD, Hypothesis
from nnkit.judging.mismatch import Mismatch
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


def _float32_scale(mismatch: Mismatch) -> np.ndarray:
    x, weights = mismatch.layer.inputs[:2]
    return np.float32(x.scale) * np.asarray(weights.scale, np.float32) / np.float32(mismatch.output.scale)


def _rescaled_by(rescaler: Rescaler, scale: np.ndarray, mismatch: Mismatch) -> np.ndarray | None:
    return mismatch.requantized(lambda sums: rescaler(sums, scale))


def _in_mode(mode: Rounding, mismatch: Mismatch) -> np.ndarray:
    return mismatch.layer.reference(*mismatch.inputs, rounding=mode)[mismatch.index]


def _in_real_arithmetic(to_integer: Callable[[np.ndarray], np.ndarray], mismatch: Mismatch) -> np.ndarray:
    return finish(to_integer(mismatch.unrounded - mismatch.output.zero_point).astype(np.float64), None, mismatch.output)


def rounding(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if not mismatch.output.quantization:
        return
    if mismatch.is_integer_sum:
        for scale in (mismatch.scale, _float32_scale(mismatch)):
            for cause, explanation, rescaler in _rescalers():
                yield Hypothesis(cause, explanation, partial(_rescaled_by, rescaler, scale))
    else:
        for mode, (cause, explanation) in MODES.items():
            yield Hypothesis(cause, explanation, partial(_in_mode, mode))
    if isinstance(mismatch.operator, ops.Addition):
        yield Hypothesis(ROUNDING, "adds with 21-bit multipliers and rounds once", _added_with_one_rounding)
    if isinstance(mismatch.operator, ops.Pooling2d) and mismatch.operator.kind == "average":
        for how, divide in DIVISIONS.items():
            yield Hypothesis(ROUNDING, f"rounds an average {how}", partial(_averaged, divide))


def real_arithmetic(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if mismatch.output.quantization:
        for how, to_integer in TO_INTEGER.items():
            yield Hypothesis(ROUNDING, f"computes in float and rounds {how}", partial(_in_real_arithmetic, to_integer))


def _added_with_one_rounding(mismatch: Mismatch) -> np.ndarray:
    tensors = mismatch.layer.inputs
    scales = [np.float32(tensor.scale) / np.float32(mismatch.output.scale) for tensor in tensors]
    shift = 21 - math.frexp(max(scales))[1]
    terms = zip(mismatch.layer.with_constants(mismatch.inputs), tensors, scales, strict=True)
    a, b = (centred(x, tensor, np.int64) * round(float(scale) * 2**shift) for x, tensor, scale in terms)
    return finish(round_once(a + b, 1, shift), mismatch.activation, mismatch.output)


DIVISIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "by adding a half and cutting towards zero": lambda sums, counts: np.trunc((sums + counts // 2) / counts),
    "with ties up": lambda sums, counts: (sums + counts // 2) // counts,
    "with ties to even": lambda sums, counts: np.rint(sums / counts),
    "towards zero": lambda sums, counts: np.trunc(sums / counts),
}


def _averaged(divide: Callable[[np.ndarray, np.ndarray], np.ndarray], mismatch: Mismatch) -> np.ndarray:
    averages = divide(*mismatch.operator.sums_and_counts(mismatch.inputs[0].astype(np.int64)))
    return finish(averages - mismatch.output.zero_point, mismatch.activation, mismatch.output)


def winograd(mismatch: Mismatch) -> Iterator[Hypothesis]:
    conv = mismatch.operator
    if not (
        mismatch.is_integer_sum and isinstance(conv, ops.Convolution2d) and max(mismatch.layer.inputs[1].shape[1:3]) > 1
    ):
        return
    if (conv.stride, conv.dilation, conv.groups) != ((1, 1), (1, 1), 1):
        return

    def lossy_sums(mismatch: Mismatch) -> np.ndarray:
        given = zip(mismatch.layer.with_constants(mismatch.inputs)[:2], mismatch.layer.inputs, strict=False)
        x, weights = (centred(values, tensor, np.int64) for values, tensor in given)
        return winograd_sums(x, weights, conv.padding) + mismatch.bias

    explanation = "convolves transformed tiles, whose values it rounds to 8 bits"
    yield from with_other_sums(mismatch, WINOGRAD, explanation, lossy_sums)


def with_other_sums(
    mismatch: Mismatch, cause: str, explanation: str, sums_of: Callable[[Mismatch], np.ndarray]
) -> Iterator[Hypothesis]:
    """Accumulators that are not the exact ones, with each way to rescale them."""
    sums_of = functools.lru_cache(maxsize=1)(sums_of)

    def predict(rescaler: Rescaler, scale: np.ndarray, mismatch: Mismatch) -> np.ndarray | None:
        return mismatch.requantized(lambda sums: rescaler(sums, scale), sums_of(mismatch))

    for scale in (_float32_scale(mismatch), mismatch.scale):
        for _, _, rescaler in _rescalers():
            yield Hypothesis(cause, explanation, partial(predict, rescaler, scale))


def dynamic_range(mismatch: Mismatch) -> Iterator[Hypothesis]:
    """Float data meets quantized weights, and runtimes differ in how they bring the two together."""
    if mismatch.is_hybrid:
        yield Hypothesis(DYNAMIC_RANGE, "keeps its data in float, and dequantizes the weights", lambda c: c.unrounded)
        for asymmetric, how in ((True, "with"), (False, "without")):
            explanation = f"quantizes its float data {how} a zero point"
            yield Hypothesis(DYNAMIC_RANGE, explanation, partial(_quantized_on_arrival, asymmetric))


def _quantized_on_arrival(asymmetric: bool, mismatch: Mismatch) -> np.ndarray:
    x = mismatch.inputs[0]
    steps, scale = quantize_on_the_fly(x, tuple(range(1, x.ndim)), asymmetric=asymmetric)
    return replace(mismatch, inputs=((steps * scale).astype(x.dtype), *mismatch.inputs[1:])).unrounded
