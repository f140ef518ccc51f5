"""Trying the hypotheses, then the patterns."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import dtypes
from nnkit.comparison.causes import arithmetic, patterns, precision
from nnkit.comparison.causes.cause import CONFIRMED, LIKELY, SHIFT, Cause, Hypothesis
from nnkit.comparison.causes.mistakes import mistakes
from nnkit.comparison.causes.pairs import saturating_pairs
from nnkit.errors import BackendError, InputError
from nnkit.judging.measures import largest_error, span_of
from nnkit.judging.mismatch import Mismatch
from nnkit.judging.rounding import FLOAT_NOISE

Rerun = Callable[..., Sequence[np.ndarray]]

AMPLE_EVIDENCE = 32  # differing values, which no wrong hypothesis reproduces by luck
MOST_PROBES = 12
FAMILIES = (
    arithmetic.rounding,
    arithmetic.real_arithmetic,
    arithmetic.winograd,
    saturating_pairs,
    arithmetic.dynamic_range,
    mistakes,
    precision.narrow_operands,
)
FLOAT_ROUNDING = Cause("float rounding", LIKELY, "differs as little as float sums do when taken in another order")
UNKNOWN = Cause("unknown", "", "differs in a way that fits no known pattern")


def diagnose(
    mismatch: Mismatch, rerun: Rerun | None = None, proven: set[Cause] | None = None, *, is_fault: bool = False
) -> list[Cause]:
    """The causes that fit equally well. With `rerun`, which runs the backend's layer, more inputs tell them apart.

    `proven` gathers what has been the only fit for one of a backend's layers, which is tried first on the next.
    """
    if mismatch.error == np.inf:
        return [patterns.not_finite(mismatch)]
    if not is_fault and is_float_noise(mismatch.error, mismatch.expected.dtype):
        return [FLOAT_ROUNDING]
    with np.errstate(all="ignore"):
        defined = mismatch.layer.reference(*mismatch.inputs)[mismatch.index]
        if np.array_equal(mismatch.actual, defined):
            # The candidate keeps to the operator's definition, so the reference is the one to explain.
            causes = diagnose(replace(mismatch, expected=mismatch.actual, actual=mismatch.expected), is_fault=is_fault)
            return [
                cause._replace(explanation=f"differs from a reference that {cause.explanation}") for cause in causes
            ]
        proven = set() if proven is None else proven
        known = _as_before(mismatch, proven, is_fault)
        causes = known or _by_experiment(mismatch, rerun) or [_by_pattern(mismatch, rerun)]
        if rerun:
            causes = _tolerantly(lambda found: precision.told_apart(found, mismatch, rerun), causes) or causes
    if len(set(causes)) == 1 and causes[0].confidence == CONFIRMED:
        proven.add(causes[0])
    return causes


def is_float_noise(error: float, dtype: np.dtype) -> bool:
    return dtypes.is_inexact(dtype) and error <= max(FLOAT_NOISE, dtypes.resolution(dtype))


def settle(options: Sequence[Sequence[Cause]]) -> list[Cause]:
    """One cause for each layer. A backend has one way to compute, so a tie goes to what fits most of its layers."""
    votes = Counter(cause for causes in options for cause in set(causes))

    def best(causes: Sequence[Cause]) -> Cause:
        winner = max(causes, key=votes.__getitem__)
        rivals = [cause for cause in causes if cause != winner and votes[cause] == votes[winner]]
        if other := next((rival.name for rival in rivals if rival.name != winner.name), None):
            return Cause(winner.name, LIKELY, f"{winner.explanation} (but {other} fits as well)")
        gist = winner.explanation.rpartition(", ")[0]
        if rivals and gist and any(rival.explanation.startswith(gist) for rival in rivals):
            return winner._replace(explanation=gist)  # the evidence does not settle the particulars
        return winner

    return [best(causes) for causes in options]


def _as_before(mismatch: Mismatch, proven: set[Cause], is_fault: bool) -> list[Cause]:
    """A backend rounds alike in all its layers, but a fault in few values may well be another than the last."""
    if not proven or (is_fault and np.count_nonzero(mismatch.actual != mismatch.expected) < AMPLE_EVIDENCE):
        return []
    for hypothesis in (one for family in FAMILIES for one in _tolerantly(list, family(mismatch)) or ()):
        cause = Cause(hypothesis.cause, CONFIRMED, hypothesis.explanation)
        if cause in proven and _miss(hypothesis, mismatch) == 0:
            return [cause]
    return []


def _by_experiment(mismatch: Mismatch, rerun: Rerun | None) -> list[Cause]:
    evidence = np.count_nonzero(mismatch.actual != mismatch.expected)
    misses: list[tuple[Hypothesis, float]] = []
    for family in FAMILIES:
        for hypothesis in _tolerantly(list, family(mismatch)) or ():
            is_proven = any(not miss and other.explanation == hypothesis.explanation for other, miss in misses)
            if not (is_proven and evidence >= AMPLE_EVIDENCE):
                misses.append((hypothesis, _miss(hypothesis, mismatch)))
        if evidence >= AMPLE_EVIDENCE and any(miss == 0 for _, miss in misses):
            break
    exact = [hypothesis for hypothesis, miss in misses if miss == 0]
    fitting = exact or [hypothesis for hypothesis, miss in misses if miss <= mismatch.slack]
    # A shift says nothing of the edge that it lays bare, so whatever else fits explains more.
    fitting = [hypothesis for hypothesis in fitting if hypothesis.cause != SHIFT] or fitting
    probes = _probes(mismatch, rerun)
    while fitting and (evidence < AMPLE_EVIDENCE or _have_rivals(fitting)):
        if (probe := next(probes, None)) is None:
            break
        fitting = [hypothesis for hypothesis in fitting if _survives(hypothesis, probe, 0 if exact else mismatch.slack)]
        evidence += np.count_nonzero(probe.actual != probe.expected)
    fitting = [one for one in fitting if one.cause != precision.FLOAT16 or _holds_in_range(one, mismatch, rerun)]
    # Short of an exact match, it takes many errors that were larger than rounding and no longer are.
    is_reproduced = bool(exact) or patterns.wrong_values(mismatch).sum() >= AMPLE_EVIDENCE
    return [Cause(cause, CONFIRMED if is_reproduced else LIKELY, explanation) for cause, explanation, _ in fitting]


def _holds_in_range(hypothesis: Hypothesis, mismatch: Mismatch, rerun: Rerun | None) -> bool:
    """Anything that flushes tiny results looks like float16, whose range they lie below. Ordinary inputs tell."""
    if rerun is None or span_of(mismatch.expected) > np.finfo(np.float16).smallest_normal:
        return True
    inputs = tuple(x / np.float32(span_of(x)) if x.dtype == np.float32 else x for x in mismatch.inputs)
    probe = _probe(mismatch, rerun, inputs)
    return probe is None or _miss(hypothesis, probe) <= mismatch.slack


def _have_rivals(fitting: Sequence[Hypothesis]) -> bool:
    """That shuffled inputs could tell apart."""
    causes = {hypothesis.cause for hypothesis in fitting}
    return len(causes) > 1 and causes != {precision.FLOAT16, precision.TF32}


def _miss(hypothesis: Hypothesis, mismatch: Mismatch) -> float:
    predicted = _tolerantly(hypothesis.predict, mismatch)
    return np.inf if predicted is None else largest_error(predicted, mismatch.actual)


def _survives(hypothesis: Hypothesis, probe: Mismatch, slack: float) -> bool:
    return not probe.error or _miss(hypothesis, probe) <= slack


def _probes(mismatch: Mismatch, rerun: Rerun | None) -> Iterator[Mismatch]:
    """The same layer on shuffled inputs, which are as valid as the real ones and of the same sizes."""
    if rerun is None:
        return
    rng = np.random.default_rng(0)
    for _ in range(MOST_PROBES):
        inputs = tuple(rng.permuted(x) if x.ndim else x.copy() for x in mismatch.inputs)
        if probe := _probe(mismatch, rerun, inputs):
            yield probe


def _probe(mismatch: Mismatch, rerun: Rerun, inputs: tuple[np.ndarray, ...]) -> Mismatch | None:
    with contextlib.suppress(BackendError, InputError):
        expected = mismatch.layer.reference(*inputs)[mismatch.index]
        return replace(mismatch, inputs=inputs, expected=expected, actual=np.array(rerun(*inputs)[mismatch.index]))
    return None


def _by_pattern(mismatch: Mismatch, rerun: Rerun | None) -> Cause:
    for pattern in (
        patterns.near_ties,
        patterns.narrow_precision,
        patterns.dynamic_range_noise,
        patterns.beyond_clamp,
        patterns.border_only,
        patterns.constant_offset,
        patterns.running_saturation,
    ):
        if cause := _tolerantly(pattern, mismatch):
            return cause
    has_few_pixels = mismatch.expected.ndim and mismatch.expected.size < AMPLE_EVIDENCE * mismatch.expected.shape[-1]
    mismatches = [mismatch, *_probes(mismatch, rerun if has_few_pixels else None)]
    return _tolerantly(patterns.some_channels, mismatches) or _tolerantly(patterns.wrong_gain, mismatches) or UNKNOWN


def _tolerantly(experiment: Callable[[Any], Any], subject: Any) -> Any:
    """An experiment bends a layer in ways that its operator, maybe a user's, never promised to bear."""
    try:
        return experiment(subject)
    except MemoryError:
        raise
    except Exception:
        return None
