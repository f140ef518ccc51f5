"""Choosing few layers to move to the reference, so that the outputs come right."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnkit.analysis.comparison.findings import CLOSE, FALLBACK, FAULT, CandidateFindings
from nnkit.runtime.config import Config


@dataclass(frozen=True, repr=False)
class WhatIf:
    """`config` is the candidate's, with `pinned` on the reference. The errors are the worst output's, in real runs.

    If no set of layers brings the outputs within the tolerance, `reached` is False and every suspect is pinned.
    """

    candidate: str
    reference: str
    config: Config
    pinned: tuple[str, ...]
    reached: bool
    tolerance: float
    unit: str
    error_before: float
    error_after: float
    seconds_before: float
    seconds_after: float

    def __repr__(self) -> str:
        from nnkit.views.comparison.what_if import what_if_story

        return what_if_story(self).as_text()

    def _repr_html_(self) -> str:
        from nnkit.views.comparison.what_if import what_if_story

        return what_if_story(self).as_html()


def suspects(findings: CandidateFindings) -> list[str]:
    """Every layer that adds an error of its own, the worst first."""
    differing = [finding for finding in findings.having(CLOSE, FAULT, FALLBACK) if finding.differs]
    differing.sort(key=lambda finding: finding.severity, reverse=True)
    return list(dict.fromkeys(layer.name for finding in differing for layer in finding.group or [finding.layer]))


def few_enough(ranked: Sequence[str], suffices: Callable[[frozenset[str]], bool]) -> frozenset[str]:
    """The shortest head of the list that suffices, less each layer that it can do without."""
    length = 0
    while length < len(ranked) and not suffices(frozenset(ranked[:length])):
        length = min(2 * length or 1, len(ranked))
    if not suffices(frozenset(ranked[:length])):
        return frozenset(ranked)
    length = bisect.bisect(range(length), False, lo=length // 2, key=lambda n: suffices(frozenset(ranked[:n])))
    chosen = frozenset(ranked[:length])
    for name in reversed(ranked[:length]):
        if suffices(chosen - {name}):
            chosen -= {name}
    return chosen
