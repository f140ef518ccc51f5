"""Running a candidate beside the reference: each layer alone, the layers in a chain, and the real run."""

import math
from functools import partial

import numpy as np

from nnkit.analysis.causes.case import CONFIRMED, ERROR, Cause
from nnkit.analysis.comparison.baseline import Baseline, is_fused, outputs_among
from nnkit.analysis.comparison.explanation import explain, verdict_of
from nnkit.analysis.comparison.findings import FALLBACK, FAULT, CandidateFindings, LayerFinding
from nnkit.analysis.comparison.fusion import Trial, blame_fusion, charge
from nnkit.analysis.comparison.load_failures import LoadFailures
from nnkit.analysis.metrics import OF_RANGE, Difference, centre_of, identical, measure, saturation, unit_of
from nnkit.errors import BackendError, InputError
from nnkit.formats.arrays import Arrays
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.progress import Progress
from nnkit.runtime.execution import Schedule, run_step
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tensor import Tensor

# The reference took the same inputs, so an InputError, such as a bad index, is the candidate's doing too.
FAILURES = (BackendError, InputError)


class Examination:
    """One candidate on one input.

    `_fed` holds what a layer gets when it runs in isolation, and `_drifted` what the candidate's own earlier layers
    left. While the two are equal they are the same arrays, and one run of a layer serves both.
    """

    def __init__(self, name: str, loaded: LoadedNetwork, baseline: Baseline, broken: LoadFailures) -> None:
        self._loaded, self._baseline, self._broken = loaded, baseline, broken
        self._sources = baseline.sources(loaded)
        self._fed, self._drifted = dict(self._sources), dict(self._sources)
        self._findings = CandidateFindings(name, loaded.network, loaded.config)

    def run(self, progress: Progress, *, with_causes: bool = True) -> CandidateFindings:
        findings, loaded = self._findings, self._loaded
        findings.layers = list(map(self._examine, progress.track(f"Comparing {findings.name}", loaded.network.layers)))
        counterpart = ""
        for finding in findings.layers:  # a layer that the reference lacks is drawn beside the one before it
            counterpart = finding.counterpart = self._baseline.counterpart(finding.layer.outputs[0]) or counterpart
        real = self._real_run()
        findings.outputs = outputs_among(real, loaded.network)
        findings.outputs_as_reference = self._baseline.as_reference(loaded.network, findings.outputs)
        findings.output_findings = self._baseline.judge_outputs(loaded.network, findings.outputs)
        if with_causes:
            explain(findings, self._baseline, lambda layer: partial(self._rerun, layer), progress)
        if is_fused(loaded):
            blame_fusion(findings, loaded, self._drifted, real, self._baseline.tolerance, progress)
        return findings

    def _real_run(self) -> Arrays:
        """The deployed steps, with the tensors that pass between them if fusion is to be checked."""
        if self._broken:
            self._findings.failure = next(iter(self._broken.values())).message
            return {}
        steps = self._loaded.steps
        try:
            if len(steps) > 1 and is_fused(self._loaded):
                return self._sources | Schedule(steps, (t for step in steps for t in step.outputs)).run(self._sources)
            return self._sources | self._loaded.run(self._sources)
        except FAILURES as error:
            self._findings.failure = str(error)
            return {}

    def _examine(self, layer: Layer) -> LayerFinding:
        inputs = {tensor.name: self._fed[tensor.name] for tensor in layer.variable_inputs}
        has_drifted = any(self._drifted[name] is not array for name, array in inputs.items())
        self._fed |= self._right_outputs(layer, inputs)
        try:
            own = self._run(layer, inputs)
        except FAILURES as error:
            return self._failed(layer, inputs, str(error))
        finding = self._judged(layer, inputs, own)
        self._fed |= {tensor.name: own[tensor.name] for tensor in layer.outputs if tensor not in self._baseline}
        self._drifted |= own
        if has_drifted or any(map(self._baseline.is_converted, layer.variable_inputs)):
            finding.cumulative = self._chain(layer, finding.isolated.unit)
        if not any(tensor in self._baseline for tensor in layer.outputs):
            finding.cumulative = Difference(math.nan, finding.isolated.unit)
        return finding

    def _right_outputs(self, layer: Layer, inputs: Arrays) -> Arrays:
        """The reference's. A tensor that the reference lacks is held to its layer's definition."""
        baseline = self._baseline
        if all(tensor in baseline for tensor in layer.outputs):
            return {tensor.name: baseline.stored(tensor) for tensor in layer.outputs}
        defined = zip(layer.outputs, layer.reference(*(inputs[t.name] for t in layer.variable_inputs)), strict=True)
        return {tensor.name: baseline.stored(tensor) if tensor in baseline else array for tensor, array in defined}

    def _run(self, layer: Layer, values: Arrays) -> Arrays:
        if layer.name in self._broken:
            raise BackendError(self._broken[layer.name].message)
        results = run_step(self._loaded.step_for(layer), values)
        # A copy, since a workload may use its buffer again.
        return {name: self._fed[name] if identical(a, self._fed[name]) else a.copy() for name, a in results.items()}

    def _rerun(self, layer: Layer, *arrays: np.ndarray) -> list[np.ndarray]:
        given = {tensor.name: array for tensor, array in zip(layer.variable_inputs, arrays, strict=True)}
        results = run_step(self._loaded.step_for(layer), given)
        return [results[tensor.name] for tensor in layer.outputs]

    def _chain(self, layer: Layer, unit: str) -> Difference:
        try:
            results = self._run(layer, self._drifted)
        except FAILURES:
            return Difference(math.inf, unit)
        self._drifted |= results
        differences = (self._baseline.measure(t, results[t.name]) for t in layer.outputs if t in self._baseline)
        return max(differences, key=lambda difference: difference.error, default=Difference(math.nan, unit))

    def _judged(self, layer: Layer, inputs: Arrays, own: Arrays) -> LayerFinding:
        among = self._baseline.on_same_inputs(layer, inputs)
        pairs = {tensor.name: self._comparable(tensor, own[tensor.name], among) for tensor in layer.outputs}
        declared = self._loaded.step_for(layer).workload.artifacts
        measured = [
            (t, measure(pairs[t.name][0], pairs[t.name][1], centre_of(t)), self._baseline.tolerance_for(t))
            for t in layer.outputs
        ]
        tensor, difference, tolerance = max(measured, key=lambda m: (m[1].error > m[2], m[1].error))
        reason = ""
        if difference.unit == OF_RANGE and self._baseline.has_other_precision(layer):
            tolerance, reason = self._baseline.tolerance.converted, "the reference has another precision"
        elif declared.get("tolerance", 0) > tolerance:
            tolerance, reason = declared["tolerance"], declared.get("tolerance_reason") or "declared by the backend"
        finding = LayerFinding(
            layer,
            backend=self._loaded.placements[layer.name].backend,
            verdict=verdict_of(difference, tolerance),
            isolated=difference,
            cumulative=difference,
            tolerance=tolerance,
            tolerance_reason=reason,
            declared_tolerance=declared.get("tolerance", 0),
            saturation=saturation(own[tensor.name], tensor),
            inputs=inputs,
            expected={name: pair[1] for name, pair in pairs.items()},
            actual={name: pair[0] for name, pair in pairs.items()},
            tensor=tensor.name,
        )
        if finding.verdict != FAULT and (why := self._why_elsewhere(layer)):
            finding.verdict, finding.cause = FALLBACK, Cause(explanation=why)
        return finding

    def _comparable(self, tensor: Tensor, actual: np.ndarray, among: Arrays | None) -> tuple[np.ndarray, ...]:
        paired = tensor in self._baseline
        return self._baseline.comparable(tensor, actual, among) if paired else (actual, self._fed[tensor.name])

    def _why_elsewhere(self, layer: Layer) -> str:
        """Empty if the layer ran where the user wanted to test it."""
        placement, preferred = self._loaded.placements[layer.name], self._loaded.config.backends[0]
        if placement.backend == preferred or (placement.pinned and placement.backend != self._baseline.run.backend):
            return ""
        return f"pinned to {placement.backend}" if placement.pinned else placement.refusals[preferred]

    def _failed(self, layer: Layer, inputs: Arrays, message: str) -> LayerFinding:
        """The reference's outputs stand in, so that the comparison can go on."""
        right = {tensor.name: self._fed[tensor.name] for tensor in layer.outputs}
        self._drifted |= right
        broken, tensor = self._broken.get(layer.name), layer.outputs[0]
        failure = Difference(math.inf, unit_of(tensor.dtype))
        finding = LayerFinding(
            layer,
            backend=(broken or self._loaded.placements[layer.name]).backend,
            verdict=FAULT,
            isolated=failure,
            cumulative=failure,
            tolerance=self._baseline.tolerance_for(tensor),
            cause=Cause(ERROR, CONFIRMED, message),
            inputs=inputs,
            expected=right,
            tensor=tensor.name,
        )
        if broken and broken.group:
            network = self._loaded.network
            charge(finding, Trial.failed(Subgraph.of(network, map(network.layer, broken.group)), message), self._fed)
        return finding
