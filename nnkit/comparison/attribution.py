"""Holding the real run to what its layers did alone, step by step."""

from collections.abc import Sequence
from contextlib import suppress

from nnkit.candidates.shelf import Shelf
from nnkit.comparison.causes.cause import ERROR
from nnkit.comparison.findings import CandidateFindings, LayerFinding
from nnkit.comparison.fusion import Search, SearchStopped, pieces_of
from nnkit.comparison.judge import unjudged
from nnkit.comparison.real_run import FAILURES, Trace
from nnkit.display.text import count
from nnkit.judging.measures import identical
from nnkit.judging.standard import FAULT, Standard
from nnkit.progress import Progress
from nnkit.runtime import LoadedNetwork, Step
from nnkit.tensor import Arrays


def judge_real_run(
    findings: CandidateFindings,
    loaded: LoadedNetwork,
    traces: Sequence[Trace],
    chained: Arrays,
    standard: Standard,
    shelf: Shelf,
    progress: Progress,
) -> str:
    """`chained` has the tensors between the steps, as the layers gave them when each ran alone on the last one's.

    Returns any fault that is no layer's.
    """
    by_layer, unblamed = {finding.layer: finding for finding in findings.layers}, ""
    for step in loaded.steps if traces else ():
        shelf.release()
        if not all(tensor.name in traces[0].values for tensor in step.inputs):
            break
        search = Search(
            loaded, step, {t.name: traces[0].values[t.name] for t in step.inputs}, standard, shelf, progress
        )
        cut = [by_layer[layer] for layer in step.layers if layer in loaded.unit_of]
        if cut and step.outputs[0].name in traces[0].values and _excuse_parts(findings, cut, search):
            whole = search.judge_whole({tensor.name: traces[0].values[tensor.name] for tensor in step.outputs})
            if whole.judgement.verdict == FAULT:  # which may as well be rounding that adds up
                findings.unjudged = f"its outputs differ, and {findings.notes[-1]}"
                continue
            last = by_layer[pieces_of(step.layers, loaded.unit_of)[-1].chief]
            last.observed, last.is_added = [whole], False
        has_fault = any(by_layer[layer].verdict == FAULT for layer in step.layers)
        try:
            _search(search, step, traces, chained)
            if not (has_fault or search.culprits):
                _search_other_data(search, step, traces)
        except SearchStopped:
            findings.unjudged = (
                f"its real run differs from its layers run alone, and the search of {step.label} stopped early"
            )
        except FAILURES as error:  # a layer that cannot run alone leaves nothing to hold the step to
            if not has_fault:
                findings.failure = findings.failure or str(error)
        for layer, evidence in search.culprits:
            if layer:
                by_layer[layer].observed.append(evidence)
                by_layer[layer].is_added &= evidence.judgement.verdict != FAULT
            elif evidence.judgement.verdict == FAULT:
                unblamed = "the whole file fails or differs where no part of it does, so no layer is to blame"
    return unblamed


def _excuse_parts(findings: CandidateFindings, cut: Sequence[LayerFinding], search: Search) -> bool:
    """The runtime has run these layers in the user's file, so it is no fault that it fails on a part that nnkit cut.

    Returns whether that leaves none of them judged.
    """
    if not (failed := [one for one in cut if one.evidence.cause.name == ERROR and not one.evidence.actual]):
        return False
    why, layers = failed[0].evidence.cause.explanation, count(len(failed), "layer")
    findings.notes = [*findings.notes, f"only the real run judges the {layers} that it cannot run alone: {why}"]
    for finding in failed:
        search.defined.update(finding.evidence.group)
        excused = unjudged(finding.layer, finding.backend, finding.evidence.cause.explanation, is_added=True)
        finding.observed, finding.cumulative, finding.is_added = excused.observed, excused.cumulative, True
    return all(finding.is_added for finding in cut)


def _search(search: Search, step: Step, traces: Sequence[Trace], chained: Arrays) -> None:
    for trace in traces:
        if step in trace.overwritten:
            search.find_overwriting(str(trace.overwritten[step]))
            return
        if trace.failed is step:
            search.find_failure(trace.failure)
            return
    first, *later = (
        {t.name: trace.values[t.name] for t in step.outputs} for trace in traces if step.outputs[0].name in trace.values
    )
    had_same_inputs = later and all(identical(traces[0].values[t.name], traces[-1].values[t.name]) for t in step.inputs)
    if had_same_inputs and not _are_identical(later[0], first):
        search.find_stale_state(first, later[0])
    if not (search.culprits or _are_identical(first, chained)):
        search.explain(first, chained)


def _search_other_data(search: Search, step: Step, traces: Sequence[Trace]) -> None:
    """A step that is compiled anew would lack the user's callback, and the definition keeps no result."""
    if not step.after_layer and step.workload.run != step.layers[0].reference:
        with suppress(*FAILURES):  # the other data need not be valid
            search.find_kept_result(traces)


def _are_identical(arrays: Arrays, others: Arrays) -> bool:
    return all(identical(array, others[name]) for name, array in arrays.items())
