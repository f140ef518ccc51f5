"""Tensors that were dumped on a device elsewhere, as a candidate.

The device cannot be fed the reference's inputs, so isolation works the other way: the reference is fed the device's.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnkit.candidates.outputs import judge_output
from nnkit.candidates.pairing import pair_with_itself
from nnkit.comparison.baseline import Baseline, ReferenceRun
from nnkit.comparison.causes.arithmetic import MODES
from nnkit.comparison.causes.cause import CONFIRMED, Cause
from nnkit.comparison.causes.diagnosis import FLOAT_ROUNDING, is_float_noise
from nnkit.comparison.causes.inputs import how_it_differs, mistaken_inputs
from nnkit.comparison.dump_reading import ALIKE, DeviceTensors, added_transposes
from nnkit.comparison.explanation import explain
from nnkit.comparison.findings import JUDGED, MISSING, CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.judge import unjudged
from nnkit.display.text import count, listed, short
from nnkit.errors import BackendError, InputError, NnkitError
from nnkit.graph import Layer, Network, Subgraph, run_reference
from nnkit.judging.measures import centre_of, identical, measure, saturation
from nnkit.judging.standard import FAULT, Observation, Standard, worst_of
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import run_step
from nnkit.tensor import Arrays

REUSED = "overwritten before it was dumped"
RESET = "Reset it before each new sequence, as LiteRT's reset_all_variables() does"
STATE_LEFT = f"it went on from the state that an earlier call left, where the reference starts afresh. {RESET}"
STATE_HINT = f"this model keeps a state from call to call, and one that was left over would look like this. {RESET}"
EARLIER_CALLS = 4  # on the same input, that are tried as the source of a state
TELLING_VALUES = 4  # distinct ones. Fewer may be reproduced by luck.
CLEARLY_NEARER = 30  # decibels


def compare_dump(
    name: str, dump: DeviceTensors, run: ReferenceRun, tolerance: Tolerance, progress: Progress
) -> CandidateFindings:
    baseline, standard = Baseline(run, pair_with_itself(run.network)), Standard(run.network, tolerance)
    ours = {tensor.name: run.values[tensor.name] for tensor in run.network.sources}

    def compared(arrays: Arrays, sources: Arrays) -> CandidateFindings:
        return _DumpComparison(name, arrays, sources, baseline, standard).run(progress)

    theirs = {source: dump.arrays.get(source, array) for source, array in ours.items()}
    if misshapen := [source for source in ours if theirs[source].shape != ours[source].shape]:
        raise InputError(
            f"{name} has {misshapen[0]!r} in the shape {theirs[misshapen[0]].shape}, which does not fit it"
        )
    findings = compared(dump.arrays, theirs)
    if not (why := _why_not_ours(run.network, ours, theirs, findings)) and findings.has_fault:
        for theirs in _likely_starts(run, ours, dump.arrays, findings, progress):
            findings = compared(dump.arrays, theirs)
            why = f"{_why_not_ours(run.network, ours, theirs, findings)}. That alone reproduces its tensors"
    if why:  # the layers may then be right, and if they are not, that can wait
        findings.layers = () if findings.has_fault else findings.layers
        findings.failure = why
    elif stale := _overwritten(findings):
        findings = compared({tensor: array for tensor, array in dump.arrays.items() if tensor not in stale}, ours)
        for finding in findings.having(MISSING):
            if finding.counterpart in stale:
                finding.diagnosis = Cause(explanation=REUSED)
        findings.unjudged = (
            f"the outputs are right and do not follow from {count(len(stale), 'wrong tensor')} before them, so that "
            "memory was reused before it was dumped. Dump each tensor before a later layer overwrites it, as LiteRT "
            "allows with experimental_preserve_all_tensors=True"
        )
    if dump.unplaced and not findings.unjudged:
        findings.unjudged = (
            f"the dump's {listed(dump.unplaced)} cannot be placed by values, and so may be wrong. "
            "Say which tensors they are with nk.Dump(..., names=)"
        )
    may_be_state = run.network.states and findings.having(FAULT)
    findings.notes = [*dump.notes, *filter(None, [why]), *[STATE_HINT] * bool(may_be_state)]
    explain(findings, baseline, None, progress)
    return findings


def _why_not_ours(network: Network, ours: Arrays, theirs: Arrays, findings: CandidateFindings) -> str:
    """How what the device started from differs from what the reference did. `findings` are on the device's."""
    reasons = []
    for tensor in (t for t in network.input_tensors if not identical(ours[t.name], theirs[t.name])):
        how = how_it_differs(tensor, ours[tensor.name], theirs[tensor.name])
        if not how and findings.has_fault:
            raise InputError(
                f"{findings.name} was dumped with other values in {tensor.name!r} than this comparison's input. "
                "If the device reused the input's memory, leave it out of the dump."
            )
        reasons.append(f"the app's input {short(tensor.name)} is not yours: {how or 'it has other values'}")
    if not all(identical(ours[before.name], theirs[before.name]) for before, _ in network.states):
        reasons.append(STATE_LEFT)
    return ". Also, ".join(reasons)


def _likely_starts(
    run: ReferenceRun, ours: Arrays, dump: Arrays, findings: CandidateFindings, progress: Progress
) -> list[Arrays]:
    """The one mistake in the inputs or the state, if any, that gives the first of the tensors that are wrong."""
    network, first = run.network, findings.having(FAULT)[0]
    tensor, actual = first.judgement.tensor, first.evidence.actual[first.evidence.tensor]
    layers, starts = network.layers[: network.layers.index(first.layer) + 1], []
    if first.isolated.error == math.inf or len(np.unique(actual)) < TELLING_VALUES:
        return []
    if {t.name for t in Subgraph.of(network, first.evidence.group).inputs}.isdisjoint(ours.keys() - dump.keys()):
        return []
    for source in (t for t in network.input_tensors if t.name not in dump):
        starts += [ours | {source.name: array} for array in mistaken_inputs(source, ours[source.name])]
    for _ in range(EARLIER_CALLS if network.states else 0):
        run = run.next_step(progress)
        starts.append({name: run.values[name] for name in ours})

    def nearness(start: Arrays) -> float:
        with suppress(NnkitError):
            return measure(actual, run_reference(layers, start)[tensor.name], centre_of(tensor)).sqnr
        return -math.inf

    found = [(nearness(start), start) for start in progress.track("Trying other inputs", starts)]
    best, start = max(found, key=lambda pair: pair[0], default=(-math.inf, ours))
    return [start] if best > max(first.isolated.sqnr, 0) + CLEARLY_NEARER else []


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

    def __init__(self, name: str, dump: Arrays, sources: Arrays, baseline: Baseline, standard: Standard) -> None:
        reference = baseline.run.loaded
        self._name, self._dump, self._reference, self._baseline = name, dump, reference, baseline
        self._network = reference.network
        self._position = {layer: index for index, layer in enumerate(self._network.layers)}
        self._fed = dict(sources)
        self._real, self._added = set(self._fed), set(added_transposes(self._network))
        self._standard = standard

    def run(self, progress: Progress) -> CandidateFindings:
        network = self._network
        findings = CandidateFindings(self._name, network, None, device="tensors dumped elsewhere")
        findings.layers = [self._compare(layer) for layer in progress.track(f"Comparing {self._name}", network.layers)]
        for finding in findings.layers:
            finding.counterpart, finding.source = (
                finding.layer.outputs[0].name,
                network.metadata.source_of(finding.layer.name),
            )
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
        return unjudged(layer, self._name, why, is_added=layer in self._added)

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
