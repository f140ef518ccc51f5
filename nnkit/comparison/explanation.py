"""Giving each layer that differs its cause and its impact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnkit.comparison.baseline import Baseline
from nnkit.comparison.causes.cause import LIKELY, NOISE, Cause
from nnkit.comparison.causes.diagnosis import FLOAT_ROUNDING, diagnose, settle
from nnkit.comparison.findings import FALLBACK, JUDGED, CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.impact import Probe
from nnkit.graph import Layer, Network
from nnkit.judging.mismatch import Mismatch
from nnkit.judging.standard import CLOSE, FAULT
from nnkit.ops import Operands, Operator
from nnkit.passes.fusion import fuse
from nnkit.progress import Progress
from nnkit.tensor import Tensor, TensorInfo


def explain(
    findings: CandidateFindings,
    baseline: Baseline,
    rerun: Callable[..., Sequence[np.ndarray]] | None,
    progress: Progress,
) -> None:
    """`rerun(layer, *inputs)` runs one of the candidate's layers, if that can be done."""
    differing = [finding for finding in findings.having(CLOSE, FAULT) if not finding.cause.name]
    proven: set[Cause] = set()
    options = []
    for finding in progress.track(f"Finding causes for {findings.name}", differing):
        options.append(_causes(finding, rerun, proven))
        baseline.run.shelf.release()
    for finding, cause in zip(differing, settle(options), strict=True):
        finding.diagnosis = cause
    judged = findings.having(*JUDGED, FALLBACK)
    impacts = Probe(baseline).impacts([finding.evidence for finding in judged], progress)
    for finding in judged:
        finding.impact = impacts[finding.evidence]


def _causes(
    finding: LayerFinding,
    run: Callable[..., Sequence[np.ndarray]] | None,
    proven: set[Cause],
) -> list[Cause]:
    layer, evidence = finding.layer, finding.evidence
    if run and not evidence.is_other_form and (len(evidence.group) > 1 or len(evidence.actual) < len(layer.outputs)):
        layer = _as_one_layer(layer.name, evidence)
    rerun = run and partial(run, layer)
    index, tensor = next((index, t) for index, t in enumerate(layer.outputs) if t.name == evidence.tensor)
    inputs = tuple(evidence.inputs[t.name] for t in layer.variable_inputs)
    actual, expected = evidence.actual[tensor.name], evidence.expected[tensor.name]
    if evidence.is_other_form and rerun:  # in one precision, and close: what is left to explain is the backend's
        expected, actual = layer.reference(*inputs)[index], np.array(rerun(*inputs)[index])
    mismatch = Mismatch(layer, inputs, expected, actual, index)
    if evidence.is_other_form and not mismatch.error:
        return [
            FLOAT_ROUNDING if tensor.is_float else Cause(NOISE, LIKELY, "rounds otherwise than the reference's layer")
        ]
    return diagnose(mismatch, rerun, proven, is_fault=finding.verdict == FAULT)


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
