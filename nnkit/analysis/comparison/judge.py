"""The finding for one layer, from what it made of the reference's inputs."""

import math
from dataclasses import dataclass

from nnkit.analysis.causes.case import CONFIRMED, ERROR, Cause
from nnkit.analysis.comparison.baseline import Baseline
from nnkit.analysis.comparison.explanation import verdict_of
from nnkit.analysis.comparison.findings import FALLBACK, FAULT, LayerFinding
from nnkit.analysis.comparison.fusion import Trial, charge
from nnkit.analysis.comparison.load_failures import LoadFailures
from nnkit.analysis.metrics import OF_RANGE, Difference, centre_of, measure, saturation, unit_of
from nnkit.formats.arrays import Arrays
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.loaded import LoadedNetwork


@dataclass(frozen=True)
class Judge:
    """In both methods, `right` holds the right values of every tensor so far, the layer's own outputs among them."""

    loaded: LoadedNetwork
    baseline: Baseline
    broken: LoadFailures

    def ran(self, layer: Layer, inputs: Arrays, own: Arrays, right: Arrays) -> LayerFinding:
        baseline, actual, expected, measured = self.baseline, {}, {}, []
        among = baseline.on_same_inputs(layer, inputs)
        for tensor in layer.outputs:
            name = tensor.name
            pair = baseline.comparable(tensor, own[name], among) if tensor in baseline else (own[name], right[name])
            actual[name], expected[name] = pair
            measured.append((tensor, measure(pair[0], pair[1], centre_of(tensor)), baseline.tolerance_for(tensor)))
        tensor, difference, tolerance = max(measured, key=lambda m: (m[1].error > m[2], m[1].error))
        declared, reason = self.loaded.step_for(layer).workload.artifacts, ""
        if difference.unit == OF_RANGE and baseline.has_other_precision(layer):
            tolerance, reason = baseline.tolerance.converted, "the reference has another precision"
        elif declared.get("tolerance", 0) > tolerance:
            tolerance, reason = declared["tolerance"], declared.get("tolerance_reason") or "declared by the backend"
        finding = LayerFinding(
            layer,
            backend=self.loaded.placements[layer.name].backend,
            verdict=verdict_of(difference, tolerance),
            isolated=difference,
            cumulative=difference,
            tolerance=tolerance,
            tolerance_reason=reason,
            declared_tolerance=declared.get("tolerance", 0),
            saturation=saturation(own[tensor.name], tensor),
            inputs=inputs,
            expected=expected,
            actual=actual,
            tensor=tensor.name,
        )
        if finding.verdict != FAULT and (why := self._why_elsewhere(layer)):
            finding.verdict, finding.cause = FALLBACK, Cause(explanation=why)
        return finding

    def raised(self, layer: Layer, inputs: Arrays, message: str, right: Arrays) -> LayerFinding:
        broken, tensor = self.broken.get(layer.name), layer.outputs[0]
        failure = Difference(math.inf, unit_of(tensor.dtype))
        finding = LayerFinding(
            layer,
            backend=(broken or self.loaded.placements[layer.name]).backend,
            verdict=FAULT,
            isolated=failure,
            cumulative=failure,
            tolerance=self.baseline.tolerance_for(tensor),
            cause=Cause(ERROR, CONFIRMED, message),
            inputs=inputs,
            expected={tensor.name: right[tensor.name] for tensor in layer.outputs},
            tensor=tensor.name,
        )
        if broken and broken.group:
            network = self.loaded.network
            charge(finding, Trial.failed(Subgraph.of(network, map(network.layer, broken.group)), message), right)
        return finding

    def _why_elsewhere(self, layer: Layer) -> str:
        """Empty if the layer ran where the user wanted to test it."""
        placement, preferred = self.loaded.placements[layer.name], self.loaded.config.backends[0]
        if placement.backend == preferred or (placement.pinned and placement.backend != self.baseline.run.backend):
            return ""
        return f"pinned to {placement.backend}" if placement.pinned else placement.refusals[preferred]
