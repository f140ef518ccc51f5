"""Judging a region of another form: does it compute the reference's function, and do its types keep the result?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.candidates.regions import FITTED_ROUNDINGS, Region, Spread, Target, is_joined
from nnkit.comparison.causes import conversion, storage
from nnkit.comparison.causes.cause import CHANGED, CLIPPING, CONFIRMED, LIKELY, NOISE, Blame, Cause
from nnkit.comparison.findings import MISSING, Evidence, LayerFinding
from nnkit.graph import Layer
from nnkit.judging.measures import saturation, span_of, stored_alike
from nnkit.judging.rounding import FLOAT_NOISE
from nnkit.judging.standard import EXACT, FAULT, USUAL_SHARE, Limit, Noise, Observation, Standard
from nnkit.judging.unrounded import UNBOUNDED, held_bounds, real
from nnkit.passes.dequantizing import is_rounded
from nnkit.tensor import Arrays, Tensor

# Of the norm on the whole, and of the range in some value. An unseen input often passes a calibrated range by less.
HARMFUL_LOSS, HARMFUL_PEAK = 0.1, 0.24
OTHER_FUNCTION = 0.25  # of the norm of the values beyond a range
ROUNDED = Cause(NOISE, CONFIRMED, "is computed correctly, but in another precision")
UNEXPLAINED = Cause("unknown", "", "loses more in its own types than their steps explain")


class _Seen(NamedTuple):
    """`blame` is for a fault, or says what was lost short of one. `unrounded` has only the constants rounded."""

    observation: Observation
    blame: Blame | None = None
    unrounded: np.ndarray | None = None


class FormJudge:
    """For one candidate, on any number of inputs."""

    def __init__(self, regions: Mapping[str, Region], standard: Standard, is_by_passes: bool) -> None:
        self._regions, self._standard, self._is_by_passes = regions, standard, is_by_passes
        self._hidden: dict[Region, Blame | None] = {}

    def covers(self, layer: Layer) -> bool:
        return any(tensor.name in self._regions for tensor in layer.outputs)

    def evidence(self, layer: Layer, own: Arrays, fed: Arrays, theirs: Arrays, declared: Limit) -> Evidence:
        """Of the worst region that ends in the layer. `own` are its outputs when all before it is as in `fed`."""
        regions = (self._regions[tensor.name] for tensor in layer.outputs if tensor.name in self._regions)
        found = [self._evidence(region, own, fed, theirs, declared) for region in regions]
        worst = max(found, key=lambda one: (one.judgement.verdict == FAULT, one.judgement.difference.error))
        expected = own | {one.tensor: one.expected[one.tensor] for one in found}
        return replace(worst, expected=expected, actual=own | {one.tensor: one.actual[one.tensor] for one in found})

    def _evidence(self, region: Region, own: Arrays, fed: Arrays, theirs: Arrays, declared: Limit) -> Evidence:
        tensor, layers = region.tensor, region.ours.layers
        entries = {t.name: fed[t.name] for t in (*region.ours.entries, *layers[-1].variable_inputs)}
        if region.rounds and not _is_like_for_like(region):
            seen = _in_other_precision(region, self._regions, own[tensor.name], entries, theirs)
        else:
            sides = region.counterpart.comparable(tensor, own[tensor.name], theirs[region.counterpart.tensor.name])
            is_swamped = (
                not region.rounds and is_joined(region.ours.form, tensor) and not _is_same_function(region, theirs)
            )
            noise = Noise(USUAL_SHARE, False) if is_swamped else None
            seen = _Seen(Observation(tensor, *sides, near_inputs=entries, declared=declared, noise=noise))
        observation, blame = seen.observation, seen.blame
        judgement = self._standard.judge(observation)
        if judgement.verdict == FAULT and not blame:
            blame = conversion.culprit(region, theirs)
        elif judgement.verdict != FAULT and (hidden := self._hidden_fault(region, theirs)):
            blame, judgement = hidden, self._standard.judge(replace(observation, breach=hidden.cause.name))
        culprit, cause, source = blame if blame and judgement.verdict != EXACT else Blame(layers[-1], Cause())
        if self._is_by_passes and cause.name.startswith(("wrong", "missing", "extra")):
            cause = cause._replace(name=CHANGED)
        assert observation.actual is not None
        return Evidence(
            judgement,
            layers,
            entries,
            {tensor.name: observation.expected},
            {tensor.name: observation.actual},
            cause,
            is_other_form=True,
            saturation=saturation(own[tensor.name], tensor),
            culprit=culprit if judgement.verdict == FAULT else None,
            source=source,
            unrounded={} if seen.unrounded is None else {tensor.name: seen.unrounded},
        )

    def _hidden_fault(self, region: Region, theirs: Arrays) -> Blame | None:
        """Wrong constants that this input does not bring out."""
        if self._standard.tolerance.share is not None or self._standard.tolerance.steps is not None:
            return None
        if region not in self._hidden:
            blame = conversion.plain_mistake(region, theirs)
            if (
                not blame
                and (values := conversion.telling_values(region, theirs))
                and not _is_same_function(region, values)
            ):
                blame = conversion.culprit(region, values)
            if blame and blame.cause.confidence and blame.cause.name != NOISE:
                words = f"{blame.cause.explanation}, though on this input that could pass for rounding"
                self._hidden[region] = blame._replace(cause=blame.cause._replace(explanation=words))
        return self._hidden.setdefault(region, None)


def as_regions(findings: Sequence[LayerFinding], regions: Mapping[str, Region]) -> None:
    """Puts each fault on its culprit. The other layers within a region have no verdict of their own."""
    by_layer = {finding.layer: finding for finding in findings}
    judged = [(finding, one) for finding in findings for one in finding.observed if one.is_other_form]
    within = {layer: one for _, one in reversed(judged) for layer in one.group[:-1]}
    is_exact = {layer for region in regions.values() for layer in region.ours.layers}
    is_exact -= {layer for _, one in judged if one.judgement.verdict != EXACT for layer in one.group}
    for finding, evidence in judged:
        if evidence.culprit and evidence.culprit is not finding.layer:
            blamed = by_layer[evidence.culprit]
            blamed.observed.append(evidence)
            blamed.is_added = False
            finding.observed = [one for one in finding.observed if one is not evidence]
            finding.observed = finding.observed or [Evidence.none(finding.layer, f"is judged with {blamed.layer.name}")]
            finding.is_added = finding.verdict == MISSING
    _excuse_ranges_after_faults(findings)
    for finding in findings:
        layer = finding.layer
        if finding.judgement.verdict == EXACT and layer not in is_exact and not finding.evidence.is_other_form:
            why = f"is judged with the layers up to {within[layer].group[-1].name}" if layer in within else ""
            unchecked = Evidence.none(layer, why or "has no counterpart, so it was not checked against the reference")
            finding.observed = [replace(unchecked, cause=finding.cause) if finding.fell_back else unchecked]
            finding.is_added = not finding.fell_back


def _excuse_ranges_after_faults(findings: Sequence[LayerFinding]) -> None:
    """A range was calibrated on what a wrong layer before it gave, so it need not fit the reference's values."""
    after: dict[str, Layer] = {}
    for finding in findings:
        wrong = next((after[t.name] for t in finding.layer.variable_inputs if t.name in after), None)
        if finding.verdict == FAULT and finding.evidence.is_other_form:
            if finding.cause.name not in storage.CAUSES:
                wrong = wrong or finding.layer
            elif wrong and finding.cause.name in (CLIPPING, storage.COARSE_STEPS):
                why = f"has a range that does not fit, but which follows from the fault in {wrong.name}"
                finding.observed, finding.is_added = [Evidence.none(finding.layer, why)], True
        after |= {tensor.name: wrong for tensor in finding.layer.outputs if wrong}


def _is_like_for_like(region: Region) -> bool:
    """One layer on each side, in the same steps throughout, so that it should give the very same integers."""
    if len(region.ours.layers) != 1 or len(region.theirs.layers) != 1 or not is_rounded(region.tensor):
        return False
    ours, theirs = ((*part.layers[0].inputs, region.tensor) for part in (region.ours, region.theirs))
    theirs = (*theirs[:-1], region.counterpart.tensor)
    return len(ours) == len(theirs) and all(map(stored_alike, ours, theirs))


def _is_same_function(region: Region, theirs: Arrays) -> bool:
    target, unrounded = region.target(theirs), region.unrounded(region.inputs(theirs))
    distance = target.distance(unrounded)
    allowed = region.allowance(theirs, target, unrounded, distance, slack=True)
    return distance.is_within(allowed)


def _in_other_precision(
    region: Region, regions: Mapping[str, Region], own: np.ndarray, fed: Arrays, theirs: Arrays
) -> _Seen:
    """First without any rounding of its results, which shows its function. Then what its types make of that."""
    tensor, inputs, target = region.tensor, region.inputs(theirs), region.target(theirs)
    unrounded, actual = region.unrounded(inputs), region.counterpart.bounded(real(tensor, own))
    right = region.counterpart.bounded(region.counterpart.real_for(tensor, theirs[region.counterpart.tensor.name]))
    distance = target.distance(unrounded)
    allowed = region.allowance(theirs, target, unrounded, distance, slack=True)
    # What the inputs lost in being stored belongs to the layers that wrote them. The network's own have none.
    producers = region.ours.form.network.producers
    lossy = {t.name: real(t, fed[t.name]) for t in region.ours.entries if is_rounded(t) and t.name in producers}
    on_fed = region.unrounded(inputs | lossy) if lossy else unrounded
    expected, on_fed = _moved(region, right, unrounded, on_fed)
    if tensor.is_float:  # a mask that is too deep for the type still masks
        floor = -float(dtypes.bounds(tensor.dtype).max) * tensor.scale
        actual, expected, on_fed = (np.maximum(side, floor) for side in (actual, expected, on_fed))

    def seen(is_explained: bool, blame: Blame | None, held_to: np.ndarray = expected) -> _Seen:
        noise = Noise(allowed.peak / span_of(held_to) if target.is_real else 0, is_explained)
        return _Seen(Observation(tensor, actual, held_to, other_precision=True, noise=noise), blame, on_fed)

    # Noise does not follow the signal, so far less of that is allowed.
    if not distance.is_within(allowed) or target.gain_error(unrounded) > allowed.rms / FITTED_ROUNDINGS:
        allowed = region.whole_allowance(theirs, target, unrounded)
        culprit = conversion.culprit(region, theirs)
        return seen(culprit.cause.name == NOISE, culprit)
    if _differs_beyond_range(tensor, unrounded, right, allowed):
        culprit = conversion.culprit(replace(region, heeds_range=False), theirs)
        if culprit.cause.name != NOISE:
            return seen(False, culprit, right)
    if not target.is_real:
        return seen(True, Blame(region.ours.layers[-1], ROUNDED))
    if (np.isfinite(actual) != np.isfinite(expected)).any():
        return seen(False, storage.not_finite(region, fed, inputs))
    if blame := storage.swallowing(region, regions, theirs) or storage.coarse_steps(region, expected):
        return seen(False, blame, right)
    return seen(*_by_what_storing_loses(region, inputs | lossy, actual, on_fed))


def _differs_beyond_range(tensor: Tensor, unrounded: np.ndarray, right: np.ndarray, allowed: Spread) -> bool:
    """A range that was calibrated on a wrong function leaves out the very values that would show it."""
    if (bounds := held_bounds(tensor)) == UNBOUNDED or not np.isfinite(right).all():
        return False
    is_beyond = np.abs(right - right.clip(*bounds)) > tensor.scale
    errors, sizes = (Spread.of(np.where(is_beyond, side, 0)) for side in (unrounded - right, right))
    return errors.rms > max(allowed.rms, OTHER_FUNCTION * sizes.rms)


def _by_what_storing_loses(
    region: Region, inputs: Arrays, actual: np.ndarray, unrounded: np.ndarray
) -> tuple[bool, Blame]:
    """Whether the loss is harmless or no more than rounding, and its cause."""
    tensor, last, whole = region.tensor, region.ours.layers[-1], Target(unrounded)
    loss, step = whole.distance(actual), float(np.max(tensor.scale)) if tensor.quantization else 0
    if loss.peak <= step + (0 if step else _resolution(tensor) * whole.size.peak):
        return True, Blame(last, ROUNDED)
    span = min(span_of(unrounded), 2 * whole.size.peak)
    is_harmful = loss.rms > HARMFUL_LOSS * whole.size.rms and loss.peak > HARMFUL_PEAK * span
    if loss.peak > 2 * step and (blame := storage.clipping(region, inputs, whole, actual, loss)):
        return not is_harmful, blame
    if (
        loss.rms <= region.noise.rms
        or loss.rms <= FITTED_ROUNDINGS * region.own_noise(inputs, whole, unrounded).rms + step
    ):
        return True, Blame(last, ROUNDED)
    return (False, Blame(last, UNEXPLAINED)) if is_harmful else (True, Blame(last, ROUNDED._replace(confidence=LIKELY)))


def _resolution(tensor: Tensor) -> float:
    return max(dtypes.resolution(tensor.dtype), FLOAT_NOISE) if tensor.is_float else 0


def _moved(region: Region, right: np.ndarray, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right values, moved as the region's unrounded ones did from `before` to `after`; and `after` likewise.

    An end of the tensor's range that the right values keep within may stand for an activation, so it is applied.
    """
    if not dtypes.is_inexact(right.dtype):
        return np.where(before == after, right, after), after
    if region.tensor.quantization and right.size:
        (low, high), step = held_bounds(region.tensor), float(np.max(region.tensor.scale))
        least = min(low, right.min()) if right.min() >= low - step else -np.inf
        most = max(high, right.max()) if right.max() in (1, 6) and right.max() <= high + step else np.inf
        before, after = (np.nan_to_num(side, posinf=high, neginf=low).clip(least, most) for side in (before, after))
    before, after = region.counterpart.bounded(before), region.counterpart.bounded(after)
    moved = right if before is after else right + (after - before)
    return (moved if np.isfinite(moved).all() else np.where(np.isfinite(before), moved, right)), after
