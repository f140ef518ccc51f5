"""Holding the real run to what its layers did alone, step by step."""

from collections.abc import Sequence
from contextlib import suppress

from nnkit.comparison.findings import CandidateFindings
from nnkit.comparison.fusion import Search, SearchStopped
from nnkit.comparison.real_run import FAILURES, Trace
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
    progress: Progress,
) -> str:
    """`chained` has the tensors between the steps, as the layers gave them when each ran alone on the last one's.

    Returns any fault that is no layer's.
    """
    by_layer, unblamed = {finding.layer: finding for finding in findings.layers}, ""
    for step in loaded.steps:
        if not all(tensor.name in traces[0].values for tensor in step.inputs):
            break
        search = Search(loaded, step, {t.name: traces[0].values[t.name] for t in step.inputs}, standard, progress)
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
            elif evidence.judgement.verdict == FAULT:
                unblamed = "the whole file fails or differs where no part of it does, so no layer is to blame"
    return unblamed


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
