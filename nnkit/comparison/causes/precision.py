"""The hypothesis that float32 operands are rounded to a narrower type first, as GPUs and recent CPUs do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnkit import dtypes
from nnkit.comparison.causes.cause import Cause, Hypothesis
from nnkit.judging.measures import largest_error, span_of
from nnkit.judging.mismatch import Mismatch
from nnkit.tensor import Tensor

Rounder = Callable[[np.ndarray], np.ndarray]
FLOAT16, BFLOAT16, TF32 = (f"{name} precision" for name in ("float16", "bfloat16", "TF32"))
PAST_FLOAT16 = 2.0**20


def _through(name: str, values: np.ndarray) -> np.ndarray:
    return values.astype(dtypes.named(name)).astype(np.float32)


def _shortened(dropped: int, ties: str, values: np.ndarray) -> np.ndarray:
    """Without the last bits of the mantissa."""
    bits, half = np.asarray(values, order="C").view(np.uint32), 1 << dropped - 1
    added: Any = {"away": half, "even": half - 1 + (bits >> dropped & 1), "cut": 0}[ties]
    return np.asarray((bits + added) >> dropped << dropped).view(np.float32)


# The cause, the verb, the type, how a value gets there, and whether a result may be stored so too.
ROUNDERS: Sequence[tuple[str, str, str, Rounder, bool]] = (
    (FLOAT16, "rounds", "float16", partial(_through, "float16"), True),
    (BFLOAT16, "rounds", "bfloat16", partial(_through, "bfloat16"), True),
    (BFLOAT16, "cuts", "bfloat16", partial(_shortened, 16, "cut"), True),
    (TF32, "rounds", "TF32", partial(_shortened, 13, "away"), False),
    (TF32, "rounds", "TF32", partial(_shortened, 13, "even"), False),
    (TF32, "cuts", "TF32", partial(_shortened, 13, "cut"), False),
)


def narrow_operands(mismatch: Mismatch) -> Iterator[Hypothesis]:
    if mismatch.output.dtype != np.float32:
        return
    floats = [tensor for tensor in mismatch.layer.inputs if tensor.dtype == np.float32]
    data, weights = ([tensor for tensor in floats if tensor.is_constant == is_so] for is_so in (False, True))
    factors = [tensor for tensor in floats if not tensor.is_constant or tensor.rank > 1]  # a bias is only added
    choices: dict[tuple[Tensor, ...], str] = {}
    for rounded, what in ((floats, "operands"), (factors, "operands"), (data, "data"), (weights, "weights"), ([], "")):
        choices.setdefault(tuple(rounded), what)
    for cause, verb, name, rounder, is_stored in ROUNDERS:
        for chosen, what in choices.items():
            if what and (is_stored or what == "operands"):
                yield Hypothesis(cause, f"{verb} its {what} to {name}", partial(_with_rounded, rounder, chosen))
            if is_stored:
                explanation = f"{verb} its {what and f'{what} and its '}result to {name}"
                yield Hypothesis(cause, explanation, partial(_with_rounded_result, rounder, chosen))


def _with_rounded(rounder: Rounder, chosen: Sequence[Tensor], mismatch: Mismatch) -> np.ndarray:
    layer = mismatch.layer
    inputs = [replace(t, value=rounder(t.value)) if t in chosen and t.value is not None else t for t in layer.inputs]
    arrays = (rounder(x) if t in chosen else x for t, x in zip(layer.variable_inputs, mismatch.inputs, strict=True))
    return replace(layer, inputs=tuple(inputs)).reference(*arrays)[mismatch.index]


def _with_rounded_result(rounder: Rounder, chosen: Sequence[Tensor], mismatch: Mismatch) -> np.ndarray | None:
    """A sum in another order may fall on the other side of a tie, so either neighbour of such a value will do."""
    if not np.array_equal(rounder(mismatch.actual), mismatch.actual):
        return None
    exact = _with_rounded(rounder, chosen, mismatch)
    noise = np.float32(mismatch.slack * span_of(exact))
    return np.clip(mismatch.actual, rounder(exact - noise), rounder(exact + noise))


def told_apart(causes: list[Cause], mismatch: Mismatch, rerun: Callable[..., Sequence[np.ndarray]]) -> list[Cause]:
    """float16 and TF32 keep the same ten bits. Only TF32 takes large numbers."""
    if not {FLOAT16, TF32} <= {cause.name for cause in causes}:
        return causes
    floats = [x for x in mismatch.inputs if x.dtype == np.float32]
    gain = np.float32(PAST_FLOAT16 / max(map(span_of, floats)))
    large = [x * gain if x.dtype == np.float32 else x for x in mismatch.inputs]
    expected = mismatch.layer.reference(*large)[mismatch.index]
    if np.array_equal(expected, mismatch.layer.reference(*(np.clip(x, -65504, 65504) for x in large))[mismatch.index]):
        return causes  # as in a function that saturates
    has_range = largest_error(np.array(rerun(*large)[mismatch.index]), expected) < 10 * mismatch.error
    return [cause for cause in causes if cause.name != (FLOAT16 if has_range else TF32)]
