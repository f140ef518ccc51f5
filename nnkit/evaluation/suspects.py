"""The samples on which a quick evaluation compares layers after all.

Outputs alone cannot tell rounding that has added up from a fault. So a few samples get the same judgement as in a full
evaluation, and the verdict is theirs.
"""

from collections.abc import Iterable
from typing import NamedTuple

from nnkit.data.samples import Sample
from nnkit.evaluation.outcomes import Outcome, SampleResult

MOST_SUSPECTS = 3  # for each candidate


class Suspect(NamedTuple):
    number: int
    sample: Sample
    outcome: Outcome

    def why_not_explained(self, again: Outcome) -> str:
        if self.outcome.is_close or again.faults or self.outcome.error <= 2 * again.error:
            return ""
        return f"its outputs for sample {self.number} were wrong, but not when that sample ran again"


class Suspects:
    """Those whose outputs differ most. With a state, which a second step must check, equal outputs prove too little."""

    def __init__(self, candidates: Iterable[str], has_state: bool) -> None:
        self.by_candidate: dict[str, list[Suspect]] = {name: [] for name in candidates}
        self._has_state = has_state

    def consider(self, number: int, sample: Sample, result: SampleResult) -> None:
        for name, outcome in result.outcomes.items():
            if outcome.has_run and (outcome.error or self._has_state):
                ranked = sorted(
                    [*self.by_candidate[name], Suspect(number, sample, outcome)], key=lambda s: -s.outcome.error
                )
                self.by_candidate[name] = ranked[:MOST_SUSPECTS]
