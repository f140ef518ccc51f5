"""The evidence about one layer, from what it made of its inputs."""

from dataclasses import dataclass, replace

import numpy as np

from nnkit.candidates.deployment import Deployment
from nnkit.candidates.weights import weights_error
from nnkit.comparison.baseline import Baseline
from nnkit.comparison.causes.cause import CHANGED, CONFIRMED, ERROR, OVERWRITTEN, WRONG_WEIGHTS, Cause
from nnkit.comparison.findings import Evidence, LayerFinding
from nnkit.comparison.fusion import declared_by, failure_of
from nnkit.comparison.load_failures import LoadFailures
from nnkit.graph import Layer, Subgraph, run_reference
from nnkit.judging.measures import OF_RANGE, saturation, unit_of
from nnkit.judging.standard import FAULT, Observation, worst_of
from nnkit.runtime import InputOverwritten, run_step
from nnkit.tensor import Arrays, Tensor

GROSS_WEIGHTS, GROSS_SQNR = 0.25, 20  # weights this far off are a fault if the output shows it, whatever its range


@dataclass(frozen=True)
class Judge:
    deployment: Deployment
    baseline: Baseline
    load_failures: LoadFailures

    def ran(self, layer: Layer, inputs: Arrays, own: Arrays, right: Arrays) -> LayerFinding:
        """On the reference's inputs. `right` holds the right values of the layer's outputs."""
        if self.baseline.run.has(layer):
            evidence = self._against(layer, inputs, own, right)
        else:  # the networks differ, so first ask whether the backend computes the layer that it was given
            defined = own if self._is_definition(layer) else run_reference([layer], inputs)
            evidence = self._against(layer, inputs, own, defined)
            if evidence.judgement.verdict != FAULT and any(tensor in self.baseline for tensor in layer.outputs):
                evidence = self._against_other_form(layer, inputs, own)
        if (why_elsewhere := self._why_elsewhere(layer)) and evidence.judgement.verdict != FAULT:
            evidence = replace(evidence, cause=Cause(explanation=why_elsewhere))
        backend = self.deployment.loaded.placements[layer.name].backend
        return LayerFinding(layer, backend, [evidence], evidence.judgement.difference, fell_back=bool(why_elsewhere))

    def ran_in_chain(self, layer: Layer, inputs: Arrays, own: Arrays) -> Evidence | None:
        """On the inputs that the candidate's earlier layers left, which may bring out a fault that no others do."""
        if self.baseline.run.has(layer):
            step = self.baseline.run.loaded.step_for(layer)
            if step.workload.run == self.deployment.loaded.step_for(layer).workload.run:
                return None
            expected = {name: array.copy() for name, array in run_step(step, inputs).items()}
        elif self._is_definition(layer):
            return None
        else:
            expected = run_reference([layer], inputs)
        evidence = self._against(layer, inputs, own, expected)
        return replace(evidence, occasion="on the inputs that the candidate's own layers give it")

    def raised(self, layer: Layer, error: Exception, right: Arrays) -> LayerFinding:
        loaded, at_load = self.deployment.loaded, self.load_failures.get(layer.name)
        part = Subgraph.of(loaded.network, map(loaded.network.layer, (at_load and at_load.group) or [layer.name]))
        kind = OVERWRITTEN if isinstance(error, InputOverwritten) else ERROR
        evidence = failure_of(part, right, self.deployment.standard, str(error), kind)
        backend = (at_load or loaded.placements[layer.name]).backend
        return LayerFinding(layer, backend, [evidence], evidence.judgement.difference)

    def breached(self, evidence: Evidence, cause: Cause) -> Evidence:
        """The same values, from a layer that has done what no values excuse."""
        name, tensor = evidence.tensor, evidence.judgement.tensor
        seen = Observation(tensor, evidence.actual.get(name), evidence.expected[name], breach=cause.name)
        return replace(evidence, judgement=self.deployment.standard.judge(seen), cause=cause)

    def _is_definition(self, layer: Layer) -> bool:
        step = self.deployment.loaded.step_for(layer)
        return step.workload.run == layer.reference and step.after_layer is None

    def _against(self, layer: Layer, inputs: Arrays, own: Arrays, right: Arrays) -> Evidence:
        declared = declared_by(self.deployment.loaded.step_for(layer))
        seen = [Observation(t, own[t.name], right[t.name], inputs, declared=declared) for t in layer.outputs]
        return self._evidence(layer, seen, inputs, own)

    def _against_other_form(self, layer: Layer, inputs: Arrays, own: Arrays) -> Evidence:
        baseline, among = self.baseline, self.baseline.on_same_inputs(layer, inputs)
        paired = (tensor for tensor in layer.outputs if tensor in baseline)
        seen = [self._in_other_form(layer, t, inputs, *baseline.comparable(t, own[t.name], among)) for t in paired]
        weights = weights_error(layer, baseline.twin(layer)) if any(one.difference.error for one in seen) else 0
        if weights > GROSS_WEIGHTS and not self.deployment.standard.tolerance.stated:
            seen = [replace(one, breach=WRONG_WEIGHTS) if one.difference.sqnr < GROSS_SQNR else one for one in seen]
        why = f"is computed correctly, but its weights differ from the reference's by {weights:.0%} of their size"
        cause = Cause(CHANGED if self.deployment.loaded.config.passes else WRONG_WEIGHTS, CONFIRMED, why)
        return replace(
            self._evidence(layer, seen, inputs, own), is_other_form=True, cause=cause if weights else Cause()
        )

    def _in_other_form(
        self, layer: Layer, tensor: Tensor, inputs: Arrays, actual: np.ndarray, expected: np.ndarray
    ) -> Observation:
        if unit_of(expected.dtype) == OF_RANGE and self.baseline.has_other_precision(layer):
            in_steps = self.baseline.involves_steps(layer)
            return Observation(tensor, actual, expected, other_precision="steps" if in_steps else "floats")
        # What lies between it and the reference's layer may have been rewritten, as if it were fused.
        declared = declared_by(self.deployment.loaded.step_for(layer))
        return Observation(tensor, actual, expected, near_inputs=inputs, declared=declared)

    def _evidence(self, layer: Layer, seen: list[Observation], inputs: Arrays, own: Arrays) -> Evidence:
        judgement = worst_of(map(self.deployment.standard.judge, seen))
        expected = own | {one.tensor.name: one.expected for one in seen}
        actual = own | {one.tensor.name: one.actual for one in seen if one.actual is not None}
        saturated = saturation(own[judgement.tensor.name], judgement.tensor)
        return Evidence(judgement, (layer,), inputs, expected, actual, saturation=saturated)

    def _why_elsewhere(self, layer: Layer) -> str:
        """Empty if the layer ran where the user wanted to test it."""
        placement, preferred = self.deployment.loaded.placements[layer.name], self.deployment.backend
        if placement.backend == preferred or (placement.pinned and placement.backend != self.baseline.run.backend):
            return ""
        return f"pinned to {placement.backend}" if placement.pinned else placement.refusals[preferred]
