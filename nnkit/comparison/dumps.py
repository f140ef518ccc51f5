"""Tensors that were dumped on a device elsewhere, as a candidate.

The device cannot be fed the reference's inputs, so isolation works the other way: the reference is fed the device's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.candidates.outputs import judge_output
from nnkit.candidates.pairing import pair_by_name
from nnkit.comparison.baseline import Baseline, ReferenceRun
from nnkit.comparison.causes.arithmetic import MODES
from nnkit.comparison.causes.cause import CONFIRMED, Cause
from nnkit.comparison.causes.diagnosis import FLOAT_ROUNDING, is_float_noise
from nnkit.comparison.dump_reading import ALIKE, DeviceTensors, added_transposes
from nnkit.comparison.explanation import explain
from nnkit.comparison.findings import JUDGED, MISSING, CandidateFindings, Evidence, LayerFinding
from nnkit.display.text import count
from nnkit.errors import BackendError, InputError
from nnkit.graph import Layer, Subgraph, run_reference
from nnkit.judging.measures import Difference, identical, saturation, unit_of
from nnkit.judging.standard import FAULT, Judgement, Limit, Observation, Standard, worst_of
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import run_step
from nnkit.tensor import Arrays

REUSED = "overwritten before it was dumped"


def compare_dump(
    name: str, dump: DeviceTensors, run: ReferenceRun, tolerance: Tolerance, progress: Progress
) -> CandidateFindings:
    baseline, standard = Baseline(run, pair_by_name(run.network, run.network)), Standard(run.network, tolerance)
    findings = _DumpComparison(name, dump.arrays, baseline, standard).run(progress)
    if stale := _overwritten(findings):
        fresh = {tensor: array for tensor, array in dump.arrays.items() if tensor not in stale}
        findings = _DumpComparison(name, fresh, baseline, standard).run(progress)
        for finding in findings.having(MISSING):
            if finding.counterpart in stale:
                finding.diagnosis = Cause(explanation=REUSED)
        findings.unjudged = (
            f"the outputs are right and do not follow from {count(len(stale), 'wrong tensor')} before them, so that "
            "memory was reused before it was dumped. Dump each tensor before a later layer overwrites it, as LiteRT "
            "allows with experimental_preserve_all_tensors=True"
        )
    findings.notes = dump.notes
    explain(findings, baseline, standard, None, progress)
    return findings


def _overwritten(findings: CandidateFindings) -> set[str]:
    """A layer whose output is right, though its dumped inputs would give another, cannot have read those."""

    def is_right(finding: LayerFinding) -> bool:
        return finding.cumulative.error <= finding.judgement.limit.amount or finding.cumulative.sqnr > ALIKE

    def read_other_inputs(finding: LayerFinding) -> bool:
        is_exact = finding.cumulative.error <= finding.judgement.limit.amount < finding.isolated.error
        return is_exact or (is_right(finding) and finding.cumulative.sqnr > finding.isolated.sqnr + ALIKE)

    if not findings.output_findings or findings.changes_answer:
        return set()
    if not any(map(read_other_inputs, findings.having(FAULT))):
        return set()
    wrong = (finding for finding in findings.having(*JUDGED) if not is_right(finding))
    return {name for finding in wrong for name in finding.evidence.actual} - set(findings.network.outputs)


class _DumpComparison:
    """`_fed` holds the device's tensors, named in `_real`, and for the others what the reference makes of those."""

    def __init__(self, name: str, dump: Arrays, baseline: Baseline, standard: Standard) -> None:
        reference = baseline.run.loaded
        self._name, self._dump, self._reference, self._baseline = name, dump, reference, baseline
        self._network = reference.network
        self._position = {layer: index for index, layer in enumerate(self._network.layers)}
        self._fed = {tensor.name: baseline.run.values[tensor.name] for tensor in self._network.sources}
        self._real, self._added = set(self._fed), set(added_transposes(self._network))
        self._standard = standard
        for source, array in self._fed.items():
            if source in dump and not np.array_equal(dump[source], array, equal_nan=True):
                raise InputError(
                    f"{name} was dumped with other values in {source!r} than this comparison's input. "
                    "If the device reused the input's memory, leave it out of the dump."
                )

    def run(self, progress: Progress) -> CandidateFindings:
        network = self._network
        findings = CandidateFindings(self._name, network, None, device="tensors dumped elsewhere")
        findings.layers = [self._compare(layer) for layer in progress.track(f"Comparing {self._name}", network.layers)]
        for finding in findings.layers:
            finding.counterpart = finding.layer.outputs[0].name
        findings.outputs = {name: self._dump[name] for name in network.outputs if name in self._dump}
        pairing, expected = self._baseline.pairing, self._baseline.run.outputs
        findings.output_findings = [
            judge_output(network, t, pairing[t.name], findings.outputs[t.name], expected[t.name], self._standard)
            for t in network.output_tensors
            if t.name in findings.outputs and t.name in pairing
        ]
        findings.judge_answers(self._baseline.run)
        return findings

    def _compare(self, layer: Layer) -> LayerFinding:
        inputs = {tensor.name: self._fed[tensor.name] for tensor in layer.variable_inputs}
        try:
            expected = {name: a.copy() for name, a in run_step(self._reference.step_for(layer), inputs).items()}
        except (BackendError, InputError) as error:  # the device left something like an index out of range
            self._take(layer, {tensor.name: self._baseline.stored(tensor) for tensor in layer.outputs})
            return self._unjudged(layer, f"the reference cannot run on the dumped inputs: {error}")
        if not (actual := self._take(layer, expected)):
            return self._unjudged(layer, "not dumped")

        group = self._since_last_dump(layer)
        own = inputs if len(group) == 1 else None
        seen = {
            t: Observation(t, actual[t.name], expected[t.name], own, inputs) for t in layer.outputs if t.name in actual
        }
        judgement = worst_of(map(self._standard.judge, seen.values()))
        tensor, array = judgement.tensor, actual[judgement.tensor.name]
        evidence = Evidence(judgement, (layer,), inputs, expected, actual, saturation=saturation(array, tensor))
        if array.shape != tensor.shape:
            cause = Cause("wrong shape", CONFIRMED, f"has the shape {array.shape}, not {tensor.shape}")
            evidence = replace(evidence, cause=cause)
        elif judgement.difference.error and len(group) > 1:
            evidence = self._across_gap(evidence, seen[tensor], group)
        cumulative = self._baseline.measure(tensor, array)
        return LayerFinding(layer, self._name, [evidence], cumulative, is_added=layer in self._added)

    def _take(self, layer: Layer, stand_ins: Arrays) -> Arrays:
        """The layer's dumped outputs. Later layers get those of the right shape, and stand-ins for the rest."""
        dumped = {tensor.name: self._dump[tensor.name] for tensor in layer.outputs if tensor.name in self._dump}
        if layer in self._added:  # nothing that the device does lies between its ends
            dumped = stand_ins if layer.inputs[0].name in self._real else {}
        usable = {name: array for name, array in dumped.items() if array.shape == stand_ins[name].shape}
        self._fed |= stand_ins | usable
        self._real.update(usable)
        return dumped

    def _unjudged(self, layer: Layer, why: str) -> LayerFinding:
        unknown = Difference(math.nan, unit_of(layer.outputs[0].dtype))
        judgement = Judgement(layer.outputs[0], unknown, MISSING, Limit(math.nan))
        evidence = Evidence(judgement, (layer,), cause=Cause(explanation=why))
        return LayerFinding(layer, self._name, [evidence], unknown, is_added=layer in self._added)

    def _since_last_dump(self, layer: Layer) -> list[Layer]:
        group, waiting = {layer}, [layer]
        while waiting:
            undumped = (t.name for t in waiting.pop().variable_inputs if t.name not in self._real)
            writers = {self._network.producers[name] for name in undumped if name in self._network.producers} - group
            group |= writers
            waiting += writers
        return sorted(group, key=self._position.__getitem__)

    def _across_gap(self, evidence: Evidence, seen: Observation, group: Sequence[Layer]) -> Evidence:
        """Across a gap in the dump a step of rounding can grow to many, so only an exact match clears the device."""
        part, judgement, actual = (
            Subgraph.of(self._network, group),
            evidence.judgement,
            evidence.actual[evidence.tensor],
        )
        inputs = {tensor.name: self._fed[tensor.name] for tensor in part.inputs}
        where = f"in the {len(group)} layers from {group[0].name} on"
        rounded = ((mode, run_reference(group, inputs, mode)[evidence.tensor]) for mode in MODES)
        if mode := next((mode for mode, values in rounded if identical(values, actual)), None):
            name, explanation = MODES[mode]
            cause = Cause(name, CONFIRMED, f"{explanation}, {where}")
            judgement = self._standard.judge(
                replace(seen, excuse="rounding adds up across layers that were not dumped")
            )
        elif is_float_noise(judgement.difference.error, actual.dtype):
            cause = FLOAT_ROUNDING
        else:
            advice = "; dump the tensors between to narrow it down" if judgement.verdict == FAULT else ""
            cause = Cause("unknown", "", f"differs somewhere {where}{advice}")
        return replace(evidence, judgement=judgement, group=part.layers, inputs=inputs, cause=cause)
