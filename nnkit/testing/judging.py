"""Comparing one case on a backend, just as `nk.compare` would."""

from contextlib import ExitStack

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.comparison.comparator import Comparator
from nnkit.comparison.findings import FALLBACK, LayerFinding
from nnkit.judging.standard import FAULT
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import Config, Runtime
from nnkit.testing.cases import Case
from nnkit.testing.report import Outcome


def judge(case: Case, runtime: Runtime, config: Config, tolerance: Tolerance) -> Outcome:
    """`config` has the backend, and then CpuRef to catch what it refuses."""
    findings: list[LayerFinding] = []
    with ExitStack() as stack:
        candidates = {"": Candidate(case.network, config)}
        comparator = Comparator(runtime, Candidate(case.network), candidates, tolerance, stack, Progress())
        for inputs in case.inputs:
            found = comparator.compare(inputs, Progress(), in_depth=False)[1][""]
            if found.failure and not found.having(FAULT):
                return Outcome(case, FAULT, found.failure)
            findings += found.layers
            if found.having(FALLBACK):
                return Outcome(case, "refused", findings[-1].cause.explanation)
    run, worst = max(enumerate(findings), key=lambda pair: (pair[1].verdict == FAULT, pair[1].isolated.error))
    return Outcome(case, worst.verdict, _detail(worst, run), *worst.isolated[:2])


def _detail(finding: LayerFinding, run: int) -> str:
    evidence, (error, unit), (limit, reason) = finding.evidence, finding.isolated[:2], finding.judgement.limit
    if finding.verdict != FAULT:
        return reason if error else ""
    if finding.judgement.breach:
        return finding.cause.explanation
    actual, expected = evidence.actual[evidence.tensor], evidence.expected[evidence.tensor]
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        distances = np.where(differs, np.abs(actual.astype(np.result_type(actual, np.float64)) - expected), 0)
    where = np.unravel_index(distances.argmax(), distances.shape)
    why = f" It {finding.cause.explanation}." if finding.cause.explanation else ""
    return (
        f"Off by {error:.4g} {unit}, where {limit:g} is allowed{f': {reason}' * bool(reason)}. "
        f"{differs.sum()} of {differs.size} values differ. On inputs[{run}], {evidence.tensor}{[*map(int, where)]} "
        f"is {actual[where]!s} and should be {expected[where]!s}.{why}"
    )
