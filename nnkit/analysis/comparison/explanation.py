"""Giving each layer that differs its verdict and its cause."""

from collections.abc import Callable

import numpy as np

from nnkit.analysis.causes.case import CONFIRMED, Case, Cause
from nnkit.analysis.causes.diagnosis import Rerun, diagnose, settle
from nnkit.analysis.comparison.baseline import Baseline
from nnkit.analysis.comparison.findings import CLOSE, EXACT, FAULT, CandidateFindings, LayerFinding
from nnkit.analysis.metrics import Difference, largest_error
from nnkit.graph.layer import Layer
from nnkit.progress import Progress
from nnkit.tensor import Tensor


def verdict_of(difference: Difference, tolerance: float) -> str:
    if difference.error == 0:
        return EXACT
    return CLOSE if difference.error <= tolerance and difference.error < np.inf else FAULT


def explain(
    findings: CandidateFindings, baseline: Baseline, rerun_of: Callable[[Layer], Rerun | None], progress: Progress
) -> None:
    differing = [finding for finding in findings.having(CLOSE, FAULT) if not finding.cause.name]
    tracked = progress.track(f"Finding causes for {findings.name}", differing)
    options = [_causes(finding, baseline, rerun_of(finding.layer)) for finding in tracked]
    for finding, cause in zip(differing, settle(options), strict=True):
        finding.cause = cause


def _causes(finding: LayerFinding, baseline: Baseline, rerun: Rerun | None) -> list[Cause]:
    layer = finding.layer
    index, tensor = next((index, t) for index, t in enumerate(layer.outputs) if t.name == finding.tensor)
    inputs = tuple(finding.inputs[t.name] for t in layer.variable_inputs)
    case = Case(layer, inputs, finding.expected[tensor.name], finding.actual[tensor.name], index)
    if layer in baseline.run.layers or rerun is None:
        return diagnose(case, rerun)

    # The networks differ, so first ask whether the backend computes the layer that it was given.
    case = Case(layer, inputs, layer.reference(*inputs)[index], np.array(rerun(*inputs)[index]), index)
    allowed = baseline.tolerance.between(tensor, tensor)
    if not baseline.is_converted(tensor):
        if largest_error(case.expected, finding.expected[tensor.name]) > allowed >= case.error or not case.error:
            return [Cause("changed layer", CONFIRMED, "is computed rightly, but is not the reference's layer")]
    elif case.error <= allowed:
        return [_lost_in_conversion(finding, tensor)]
    elif case.error > finding.declared_tolerance:
        finding.verdict = FAULT
    return diagnose(case, rerun)


def _lost_in_conversion(finding: LayerFinding, tensor: Tensor) -> Cause:
    actual, expected = finding.actual[tensor.name], finding.expected[tensor.name]
    if tensor.quantization:
        limits = np.iinfo(tensor.dtype)
        low, high = tensor.dequantize(np.array([limits.min, limits.max]))
        if largest_error(actual, np.clip(expected, low, high)) < finding.isolated.error / 2:
            needed = f"{expected.min():.3g} to {expected.max():.3g}"
            return Cause("clipping", CONFIRMED, f"holds {low:.3g} to {high:.3g}, but this input needs {needed}")
    return Cause("quantization noise", CONFIRMED, "is computed rightly, in another precision than the reference's")
