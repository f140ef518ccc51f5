"""A damaged model runs or raises an NnkitError, within caps on memory and time."""

from collections import Counter

import pytest
from mutation_run import SHARES, outcomes


@pytest.mark.parametrize(
    ("numbers", "shares"),
    [
        pytest.param(range(400), {}, id="on CpuRef"),
        pytest.param(range(400, 2000), SHARES, id="on every backend", marks=pytest.mark.slow),
    ],
)
def test_no_mutant_is_a_fault(numbers, shares):
    rows = list(outcomes(numbers, shares))
    assert [row for row in rows if row[2] == "fault"] == []
    counts = Counter(outcome for _, _, outcome, _ in rows)
    assert min(counts["ran"], counts["refused"]) > len(numbers) / 5  # the damage is neither idle nor always fatal
