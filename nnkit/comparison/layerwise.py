"""Running a candidate beside the reference: the real run, each layer alone, and the layers in a chain."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nnkit.candidates.deployment import outputs_among, state_after
from nnkit.comparison.attribution import judge_real_run
from nnkit.comparison.batches import LayerBatch
from nnkit.comparison.causes.cause import CONFIRMED, NOT_FINITE, Cause
from nnkit.comparison.findings import MISSING, CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.forms import as_regions
from nnkit.comparison.judge import Judge
from nnkit.comparison.real_run import FAILURES, Trace, is_definition, run_alone, run_traced
from nnkit.errors import BackendError, warn
from nnkit.graph import Layer, Unit, run_reference
from nnkit.judging.measures import Difference, identical
from nnkit.judging.standard import FAULT
from nnkit.progress import Progress
from nnkit.runtime.guards import run_guarded
from nnkit.tensor import Arrays


class LayerwiseRun:
    """One candidate on one input, from one state.

    `_fed` holds what a layer gets when it runs in isolation, and `_chained` what the candidate's own earlier layers
    left. While the two are equal they are the same arrays, and one run of a layer serves both. Where a layer fails,
    the reference's outputs stand in, so that the comparison can go on.
    """

    def __init__(self, name: str, judge: Judge, before: "LayerwiseRun | None" = None) -> None:
        """It goes on from the state that the step `before` left."""
        loaded, baseline = judge.deployment.loaded, judge.baseline
        self._judge, self._loaded, self._baseline, self._shelf = judge, loaded, baseline, baseline.run.shelf
        self._sources = judge.deployment.sources(baseline.run.values, before._right_state if before else None)
        self._own_state: Arrays = before._own_state if before else {}
        paired = (tensor for layer in loaded.network.layers for tensor in layer.outputs if tensor in baseline)
        self._fed = self._sources | {tensor.name: self._shelf.kept(baseline.stored(tensor)) for tensor in paired}
        self._chained = dict(self._sources)
        self.deployed: Arrays = {}  # what passed between the steps in the real run
        self._has_fault = False
        self._joint_failure = ""  # of the present batch, until a layer accounts for it
        self._findings = CandidateFindings(name, loaded.network, loaded.config)
        self._found: dict[Layer, LayerFinding] = {}

    @property
    def _right_state(self) -> Arrays:
        """Whatever the candidate made of it."""
        return state_after(self._loaded.network, self._fed)

    def run(self, batches: Sequence[LayerBatch], progress: Progress, sound: Arrays | None) -> CandidateFindings:
        """`sound` is the `deployed` of an earlier input, on which nothing was wrong."""
        findings, loaded = self._findings, self._loaded
        traces = self._real_runs(sound)  # first, so that a workload's very first call is the deployed one
        for batch in progress.track(f"Comparing {findings.name}", batches):
            self._compare(batch)
            self._shelve(batch)
        findings.layers = list(self._found.values())
        if regions := self._judge.deployment.alignment.regions:
            as_regions(findings.layers, regions)
        counterpart = ""
        for finding in findings.layers:  # a layer that the reference lacks is drawn beside the one before it
            counterpart = finding.counterpart = self._baseline.counterpart(finding.layer.outputs[0]) or counterpart
        for finding in findings.layers:
            finding.source = finding.evidence.source or self._judge.deployment.alignment.source_of(finding.layer)
        standard = self._judge.deployment.standard
        unblamed = judge_real_run(findings, loaded, traces, self._chained, standard, self._shelf, progress)
        if not findings.failure:
            self._judge_outputs(traces)
        if unblamed:
            findings.failure, findings.notes = findings.failure or unblamed, [unblamed]
        self._own_state = {} if findings.has_fault else state_after(loaded.network, self._sources | traces[-1].values)
        return findings

    def rerun(self, layer: Layer, *arrays: np.ndarray) -> list[np.ndarray]:
        """One of the network's layers, or one that stands for a compound under its chief's name."""
        given = {tensor.name: array for tensor, array in zip(layer.variable_inputs, arrays, strict=True)}
        named = self._loaded.network.layer(layer.name)
        step = (
            self._loaded.step_for(layer) if layer is named else self._loaded.step_of(self._loaded.unit_of[named].layers)
        )
        results = run_guarded(step, given)
        return [results[tensor.name] for tensor in layer.outputs]

    def _real_runs(self, sound: Arrays | None) -> list[Trace]:
        if load_failures := self._judge.load_failures:
            self._findings.failure = next(iter(load_failures.values())).message
            return []
        # A runtime that keeps the state to itself can go on only from its own.
        steps, sinks, sources = self._loaded.steps, self._loaded.network.sinks, self._sources | self._own_state
        again = not all(map(is_definition, steps))
        traces = run_traced(steps, sinks, sources, again=again, sound=sound, likely=self._fed, shelf=self._shelf)
        self._findings.failure, self.deployed = traces[-1].failure, traces[0].values
        return traces

    def _judge_outputs(self, traces: Sequence[Trace]) -> None:
        """Those of the worse run."""
        findings, deployment, expected = self._findings, self._judge.deployment, self._baseline.run.outputs
        runs = [outputs_among(trace.values, deployment.network) for trace in traces]
        judged = [(outputs, deployment.judge(outputs, expected)) for outputs in runs]
        findings.outputs, findings.output_findings = max(judged, key=lambda run: [o.difference.error for o in run[1]])
        findings.outputs_as_reference = deployment.as_reference(findings.outputs, expected)
        if not findings.has_fault and any(o.difference.error == math.inf for o in findings.output_findings):
            self._blame_first_nan()

    def _blame_first_nan(self) -> None:
        """Every layer is right for its inputs, and yet the outputs are worthless."""
        finding = next((f for f in self._findings.layers if f.cumulative.error == math.inf), self._findings.layers[-1])
        cause = Cause(NOT_FINITE, CONFIRMED, "gives NaN or infinity once the layers before it have rounded")
        finding.observed.append(self._judge.breached(finding.evidence, cause))

    def _compare(self, batch: LayerBatch) -> None:
        ready = self._together(batch.run_isolated, self._fed)
        isolated = [self._isolate(layer, ready) for layer in batch.layers]
        chained: Arrays | None = None if ready else {}  # layers that went alone do so again
        for finding, own in isolated:
            layer = finding.layer
            has_drifted = any(self._chained[t.name] is not self._fed[t.name] for t in layer.variable_inputs)
            if has_drifted and chained is None:
                chained = self._together(partial(batch.run_chained, layer), self._chained)
            self._chained |= own or {tensor.name: self._fed[tensor.name] for tensor in layer.outputs}
            self._has_fault |= finding.verdict == FAULT
            self._found[layer] = self._in_chain(finding, has_drifted, chained or {}) if own else finding
            if (unit := self._loaded.compound_of(layer)) and layer is unit.layers[-1]:
                self._compare_compound(unit)
        for name in batch.spent:
            del self._chained[name]
        if unexplained := self._joint_failure:
            self._joint_failure = ""
            warn(f"{unexplained}. No layer fails by itself, so they were compared one at a time.")

    def _shelve(self, batch: LayerBatch) -> None:
        """All that outlasts the batch, but for the chain's tensors that a later one spends."""
        if not self._shelf.has_files:
            return
        units = filter(None, map(self._loaded.compound_of, batch.layers))
        layers = [*batch.layers, *(layer for unit in units for layer in unit.layers if layer in self._found)]
        made = [tensor.name for layer in layers for tensor in layer.outputs]
        fed = {name: self._fed[name] for name in made}
        chained = {
            n: a for n in made if (a := self._chained.get(n)) is fed[n] or (a is not None and n in batch.lasting)
        }
        observed = (one for layer in layers for one in self._found[layer].observed)
        self._shelf.take([fed, chained, *(arrays for one in observed for arrays in one.arrays)])
        self._fed |= fed
        self._chained |= chained

    def _compare_compound(self, unit: Unit) -> None:
        """Its layers have run by their definitions. Now the runtime's own operators run, alone and in the chain."""
        finding = self._found[unit.chief]
        try:
            step = self._loaded.step_of(unit.layers)
            own = self._merged(run_alone(step, self._fed))
        except FAILURES as error:
            self._judge.ran_as_one(finding, unit, error, self._fed)
        else:
            self._judge.ran_as_one(finding, unit, own, self._fed)
            if any(self._chained[tensor.name] is not self._fed[tensor.name] for tensor in unit.inputs):
                with suppress(*FAILURES):
                    own = self._merged(run_alone(step, self._chained))
            self._chained |= own
            differences = [self._baseline.measure(t, own[t.name]) for t in unit.outputs if t in self._baseline]
            finding.cumulative = max(differences, key=lambda one: one.error, default=finding.cumulative)
        self._has_fault |= finding.verdict == FAULT

    def _together(self, run: Callable[[Arrays], Arrays], values: Arrays) -> Arrays:
        """After a failure there are no results. The layers then run one by one, which finds the one at fault."""
        try:
            return run(values)
        except FAILURES as error:
            self._joint_failure = str(error)
            return {}

    def _isolate(self, layer: Layer, ready: Arrays) -> tuple[LayerFinding, Arrays]:
        """The finding, and the layer's outputs if it made any."""
        inputs = {tensor.name: self._fed[tensor.name] for tensor in layer.variable_inputs}
        unpaired = [tensor.name for tensor in layer.outputs if tensor not in self._baseline]
        if unpaired:  # a tensor that the reference lacks is held to its layer's definition
            self._fed |= {name: array for name, array in run_reference([layer], inputs).items() if name in unpaired}
        if self._loaded.compound_of(layer) and self._baseline.has_defined(layer):  # it would only be defined again
            ready = self._fed
        try:
            own = self._merged(self._run(layer, inputs, ready))
        except FAILURES as error:
            self._joint_failure = ""
            return self._judge.raised(layer, error, self._fed), {}
        self._shelf.take([own])
        finding = self._judge.ran(layer, inputs, own, self._fed)
        self._fed |= {name: own[name] for name in unpaired if finding.verdict != FAULT}
        return finding, own

    def _in_chain(self, finding: LayerFinding, has_drifted: bool, ready: Arrays) -> LayerFinding:
        """The finding with its cumulative error, and any fault that shows only on the chain's inputs."""
        layer, baseline, unit = finding.layer, self._baseline, finding.isolated.unit
        paired = [tensor for tensor in layer.outputs if tensor in baseline]
        if has_drifted:
            self._shelf.release()
            inputs = {tensor.name: self._chained[tensor.name] for tensor in layer.variable_inputs}
            try:
                own = self._run(layer, inputs, ready)
            except FAILURES:
                self._joint_failure = ""
                finding.cumulative = Difference(math.inf if paired else math.nan, unit)
                return finding
            self._chained |= own
            finding.observed += self._fault_in_chain(layer, inputs, own)
        elif paired and baseline.shares(layer):
            return finding
        if finding.verdict == MISSING:
            return finding
        differences = [baseline.measure(tensor, self._chained[tensor.name]) for tensor in paired]
        finding.cumulative = max(differences, key=lambda one: one.error) if paired else Difference(math.nan, unit)
        if finding.cumulative.error == 0:  # the drift ends here, as it may at a quantization
            self._chained |= self._merged({tensor.name: self._chained[tensor.name] for tensor in layer.outputs})
        return finding

    def _fault_in_chain(self, layer: Layer, inputs: Arrays, own: Arrays) -> list[Evidence]:
        """Not after a fault, whose rubbish no later layer is obliged to treat as the reference does."""
        with suppress(*FAILURES):
            evidence = None if self._has_fault else self._judge.ran_in_chain(layer, inputs, own)
            if evidence and evidence.judgement.verdict == FAULT:
                self._has_fault = True
                return [evidence]
        return []

    def _merged(self, results: Arrays) -> Arrays:
        """Puts the very arrays of `_fed` in the place of equal ones."""
        return {name: self._fed[name] if identical(a, self._fed[name]) else a for name, a in results.items()}

    def _run(self, layer: Layer, values: Arrays, ready: Arrays) -> Arrays:
        """`ready` has the results of the layer's batch, or is empty."""
        if at_load := self._judge.load_failures.get(layer.name):
            raise BackendError(at_load.message)
        if ready:
            return {tensor.name: ready[tensor.name] for tensor in layer.outputs}
        return run_alone(self._loaded.step_for(layer), values)
