"""The evidence about one layer, from what it made of its inputs."""

from contextlib import suppress
from dataclasses import dataclass, replace

from nnkit.candidates.deployment import Deployment
from nnkit.comparison.baseline import Baseline
from nnkit.comparison.causes.cause import ERROR, OVERWRITTEN, Cause
from nnkit.comparison.findings import Evidence, LayerFinding
from nnkit.comparison.forms import FormJudge
from nnkit.comparison.fusion import Piece, declared_by, failure_of, layers_in
from nnkit.comparison.load_failures import LoadFailures, to_rescue
from nnkit.comparison.real_run import is_definition
from nnkit.display.text import listed
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph, Unit, run_reference
from nnkit.judging.measures import saturation
from nnkit.judging.standard import FAULT, Observation, worst_of
from nnkit.runtime import InputOverwritten, run_step
from nnkit.tensor import Arrays


def unjudged(layer: Layer, backend: str, why: str, *, is_added: bool) -> LayerFinding:
    evidence = Evidence.none(layer, why)
    return LayerFinding(layer, backend, [evidence], evidence.judgement.difference, is_added=is_added)


@dataclass(frozen=True)
class Judge:
    deployment: Deployment
    baseline: Baseline
    load_failures: LoadFailures
    forms: FormJudge

    def ran(self, layer: Layer, inputs: Arrays, own: Arrays, right: Arrays) -> LayerFinding:
        """On the reference's inputs. `right` holds the right values of the layer's outputs."""
        if self.baseline.shares(layer):
            evidence = self._against(layer, inputs, own, right)
        else:  # the networks differ, so first ask whether the backend computes the layer that it was given
            defined = own if self._is_definition(layer) else run_reference([layer], inputs)
            evidence = self._against(layer, inputs, own, defined)
            if evidence.judgement.verdict != FAULT and self.forms.covers(layer):
                declared = declared_by(self.deployment.loaded.step_for(layer))
                evidence = self.forms.evidence(layer, own, right, self.baseline.run.values, declared)
        if layer.name in to_rescue(self.load_failures):
            return unjudged(layer, "CpuRef", "lies within an operator that does not load", is_added=True)
        unit = self.deployment.loaded.unit_of.get(layer)
        if unit and not (unit.is_one_layer or evidence.is_other_form):
            return self._within(unit, layer)
        finding = self._finding(layer, evidence)
        finding.is_added = bool(unit and not unit.operators)
        return finding

    def ran_as_one(self, finding: LayerFinding, unit: Unit, own: Arrays | Exception, right: Arrays) -> None:
        """Gives the finding of a compound's chief what the compound did on the reference's inputs."""
        inputs, standard = {tensor.name: right[tensor.name] for tensor in unit.inputs}, self.deployment.standard
        if isinstance(own, Exception):
            evidence = failure_of(unit, right, standard, str(own))
        else:
            right = (
                right if all(map(self.baseline.shares, unit.layers)) else inputs | run_reference(unit.layers, inputs)
            )
            declared, read = (
                declared_by(self.deployment.loaded.step_of(unit.layers)),
                None if unit.layers[1:] else inputs,
            )
            seen = [
                Observation(t, own[t.name], right[t.name], read, right, declared, group=unit.layers)
                for t in unit.outputs
            ]
            evidence = replace(self._evidence(unit.chief, seen, inputs, own), group=unit.layers)
        found = self._finding(unit.chief, evidence)
        finding.observed = [*found.observed, *(one for one in finding.observed if one.is_other_form)]
        finding.backend, finding.fell_back, finding.is_added = found.backend, found.fell_back, False

    def ran_in_chain(self, layer: Layer, inputs: Arrays, own: Arrays) -> Evidence | None:
        """On the inputs that the candidate's earlier layers left, which may bring out a fault that no others do."""
        if self.deployment.loaded.compound_of(layer):
            return None
        if self.baseline.shares(layer):
            step = self.baseline.run.loaded.step_for(layer)
            if step.workload.run == self.deployment.loaded.step_for(layer).workload.run:
                return None
            made = run_step(step, inputs)
            expected = made if is_definition(step) else {name: array.copy() for name, array in made.items()}
        elif self._is_definition(layer):
            return None
        else:
            expected = run_reference([layer], inputs)
        evidence = self._against(layer, inputs, own, expected)
        return replace(evidence, occasion="on the inputs that the candidate's own layers give it")

    def raised(self, layer: Layer, error: Exception, right: Arrays) -> LayerFinding:
        loaded, at_load = self.deployment.loaded, self.load_failures.get(layer.name)
        group = at_load.group if at_load else [Piece((layer,), layer)]
        part = Subgraph.of(loaded.network, (loaded.network.layer(one.name) for one in layers_in(group)))
        kind = OVERWRITTEN if isinstance(error, InputOverwritten) else ERROR
        evidence = failure_of(part, right, self.deployment.standard, str(error), kind, [piece.chief for piece in group])
        backend = (at_load or loaded.placements[layer.name]).backend
        return LayerFinding(layer, backend, [evidence], evidence.judgement.difference)

    def breached(self, evidence: Evidence, cause: Cause) -> Evidence:
        """The same values, from a layer that has done what no values excuse."""
        name, tensor = evidence.tensor, evidence.judgement.tensor
        seen = Observation(tensor, evidence.actual.get(name), evidence.expected[name], breach=cause.name)
        return replace(evidence, judgement=self.deployment.standard.judge(seen), cause=cause)

    def _finding(self, layer: Layer, evidence: Evidence) -> LayerFinding:
        backend, why_elsewhere = self.deployment.loaded.placements[layer.name].backend, self._why_elsewhere(layer)
        if not why_elsewhere and (why_elsewhere := self._why_on_cpu(layer)) and evidence.judgement.verdict != FAULT:
            backend = f"{backend}'s CPU kernels"
        if why_elsewhere and evidence.judgement.verdict != FAULT:
            evidence = replace(evidence, cause=Cause(explanation=why_elsewhere))
        return LayerFinding(layer, backend, [evidence], evidence.judgement.difference, fell_back=bool(why_elsewhere))

    def _within(self, unit: Unit, layer: Layer) -> LayerFinding:
        """The runtime has no tensor here. Only the layer's definition has run."""
        why = f"lies within the file's {listed(dict.fromkeys(unit.operators))}, which is judged as {unit.chief.name}"
        backend = self.deployment.loaded.placements[layer.name].backend
        return unjudged(layer, backend, why, is_added=True)

    def _why_on_cpu(self, layer: Layer) -> str:
        """A runtime may have renamed what it left of the whole file. Then the layer alone tells."""
        loaded = self.deployment.loaded
        if not loaded.left_to_cpu or layer.name in loaded.left_to_cpu:
            return loaded.left_to_cpu.get(layer.name, "")
        with suppress(BackendError):
            unit = loaded.unit_of.get(layer)
            return (loaded.step_of(unit.layers if unit else (layer,)).workload.left_to_cpu or dict)().get(
                layer.name, ""
            )
        return ""

    def _is_definition(self, layer: Layer) -> bool:
        step = self.deployment.loaded.step_for(layer)
        return step.workload.run == layer.reference and step.after_layer is None

    def _against(self, layer: Layer, inputs: Arrays, own: Arrays, right: Arrays) -> Evidence:
        declared = declared_by(self.deployment.loaded.step_for(layer))
        seen = [Observation(t, own[t.name], right[t.name], inputs, declared=declared) for t in layer.outputs]
        return self._evidence(layer, seen, inputs, own)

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
