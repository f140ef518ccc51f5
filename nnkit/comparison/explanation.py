"""Giving each layer that differs its cause and its impact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnkit import dtypes
from nnkit.comparison.baseline import Baseline
from nnkit.comparison.causes.cause import CHANGED, CLIPPING, CONFIRMED, NOISE, NOT_FINITE, OVERFLOW, Cause
from nnkit.comparison.causes.diagnosis import diagnose, settle
from nnkit.comparison.findings import FALLBACK, JUDGED, CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.impact import Probe
from nnkit.graph import Layer, Network
from nnkit.judging.measures import largest_error, span_of
from nnkit.judging.mismatch import Mismatch
from nnkit.judging.standard import CLOSE, FAULT, Observation, Standard
from nnkit.ops import Operands, Operator
from nnkit.passes.fusion import fuse
from nnkit.progress import Progress
from nnkit.tensor import Tensor, TensorInfo


def explain(
    findings: CandidateFindings,
    baseline: Baseline,
    standard: Standard,
    rerun: Callable[..., Sequence[np.ndarray]] | None,
    progress: Progress,
) -> None:
    """`rerun(layer, *inputs)` runs one of the candidate's layers, if that can be done."""
    differing = [finding for finding in findings.having(CLOSE, FAULT) if not finding.cause.name]
    proven: set[Cause] = set()
    tracked = progress.track(f"Finding causes for {findings.name}", differing)
    options = [_causes(one, baseline, standard, rerun, proven) for one in tracked]
    for finding, cause in zip(differing, settle(options), strict=True):
        finding.diagnosis = cause
    judged = findings.having(*JUDGED, FALLBACK)
    impacts = Probe(baseline).impacts([finding.evidence for finding in judged], progress)
    for finding in judged:
        finding.impact = impacts[finding.evidence]


def _causes(
    finding: LayerFinding,
    baseline: Baseline,
    standard: Standard,
    run: Callable[..., Sequence[np.ndarray]] | None,
    proven: set[Cause],
) -> list[Cause]:
    layer, evidence = finding.layer, finding.evidence
    if run and (len(evidence.group) > 1 or len(evidence.actual) < len(layer.outputs)):
        layer = _as_one_layer(layer.name, evidence)
    rerun = run and partial(run, layer)
    index, tensor = next((index, t) for index, t in enumerate(layer.outputs) if t.name == evidence.tensor)
    inputs = tuple(evidence.inputs[t.name] for t in layer.variable_inputs)
    actual, expected = evidence.actual[tensor.name], evidence.expected[tensor.name]
    if not (evidence.is_other_form and rerun):
        return diagnose(
            Mismatch(layer, inputs, expected, actual, index), rerun, proven, is_fault=finding.verdict == FAULT
        )
    mismatch = Mismatch(layer, inputs, layer.reference(*inputs)[index], np.array(rerun(*inputs)[index]), index)
    if baseline.has_other_precision(layer):
        return [_clipped_input(finding, mismatch, baseline) or _lost_in_conversion(finding, tensor)]
    if not mismatch.error or standard.judge(Observation(tensor, mismatch.expected, expected)).verdict == FAULT:
        return [Cause(CHANGED, CONFIRMED, "is computed correctly, but is not the reference's layer")]
    return diagnose(mismatch, rerun, proven)


@dataclass(frozen=True, kw_only=True)
class _Compound(Operator):
    """Several layers, on whatever values come for `given`, so that an experiment can change their constants too."""

    layers: tuple[Layer, ...]
    given: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    def infer(self, *inputs: Tensor) -> tuple[TensorInfo, ...]:
        return tuple(tensor.info for tensor in self.results)

    def compute(self, operands: Operands, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        values = dict(zip(self.given, arrays, strict=True))
        for layer in self.layers:
            inputs = [t if t.value is None else replace(t, value=values[t]) for t in layer.inputs]
            made = replace(layer, inputs=tuple(inputs)).reference(*(values[tensor] for tensor in layer.variable_inputs))
            values.update(zip(layer.outputs, made, strict=True))
        return tuple(values[tensor] for tensor in self.results)


def _as_one_layer(name: str, evidence: Evidence) -> Layer:
    """The layers that one of a file's operators became. Fused, they often are one that the experiments know well."""
    written = [tensor for layer in evidence.group for tensor in layer.outputs]
    given = tuple(dict.fromkeys(t for layer in evidence.group for t in layer.inputs if t not in written))
    results = tuple(tensor for tensor in written if tensor.name in evidence.actual)
    first, *others = fuse(Network(evidence.group, tuple(t for t in given if not t.is_constant), results)).layers
    if not others and first.outputs == results:
        return replace(first, name=name)
    return Layer(name, _Compound(layers=evidence.group, given=given, results=results), given, results)


def _clipped_input(finding: LayerFinding, mismatch: Mismatch, baseline: Baseline) -> Cause | None:
    """The network's input may not fit the range that it was quantized for, which its first layer then shows."""
    for ours in finding.layer.variable_inputs:
        theirs = baseline.pairing[ours.name].tensor if baseline.is_converted(ours) else None
        if theirs and ours.quantization and theirs.name not in baseline.run.network.producers:
            real, (low, high) = theirs.dequantize(baseline.run.values[theirs.name]), _real_range(ours)
            if real.min() < low - ours.scale or real.max() > high + ours.scale:
                clipped_too = baseline.on_same_inputs(finding.layer, finding.evidence.inputs, of_network=True)
                if baseline.measure(mismatch.output, mismatch.actual, clipped_too).error < finding.isolated.error / 2:
                    ranges = f"holds {low:.3g} to {high:.3g}, but this one needs {real.min():.3g} to {real.max():.3g}"
                    return Cause(CLIPPING, CONFIRMED, f"reads the network's input, which {ranges}")
    return None


def _real_range(tensor: Tensor) -> np.ndarray:
    limits = dtypes.bounds(tensor.dtype)
    return tensor.dequantize(np.array([limits.min, limits.max]))


def _lost_in_conversion(finding: LayerFinding, tensor: Tensor) -> Cause:
    actual, expected = finding.evidence.actual[tensor.name], finding.evidence.expected[tensor.name]
    if tensor.is_float and finding.isolated.error == np.inf:
        largest, needed = float(dtypes.bounds(tensor.dtype).max), np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if needed > largest or np.isinf(actual).any():
            where = f"this input needs {needed:.3g}" if needed > largest else "a sum or an input on the way is larger"
            return Cause(OVERFLOW, CONFIRMED, f"is in {tensor.dtype}, which ends at {largest:.5g}, but {where}")
        return Cause(NOT_FINITE, CONFIRMED, "is computed correctly, but gives NaN or infinity in this precision")
    if tensor.quantization and dtypes.is_float(actual.dtype):
        low, high = _real_range(tensor)
        wanted = f"{expected.min():.3g} to {expected.max():.3g}"
        if largest_error(actual, np.clip(expected, low, high)) < finding.isolated.error / 2:
            return Cause(CLIPPING, CONFIRMED, f"holds {low:.3g} to {high:.3g}, but this input needs {wanted}")
        if tensor.scale > finding.judgement.limit.amount * span_of(expected):
            return Cause(NOISE, CONFIRMED, f"has steps of {tensor.scale:.3g}, too coarse for values from {wanted}")
    return Cause(NOISE, CONFIRMED, "is computed correctly, but in another precision")
