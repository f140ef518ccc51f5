"""What `check_backend` found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnkit.display.results import Result
from nnkit.display.story import Section, Story, Table
from nnkit.display.text import count
from nnkit.errors import InputError, suggest
from nnkit.testing.cases import Case

if TYPE_CHECKING:
    import pandas as pd

VERDICTS = ("exact", "close", "fault", "refused")
FAULTS_SHOWN = 20
UNCHECKED = (
    "These are single layers on made-up data, which says nothing of fusion or of your own values: use nk.compare."
)


@dataclass(frozen=True)
class Outcome:
    """`detail` is a refusal's reason, what went wrong, or why the backend is allowed a larger error."""

    case: Case
    verdict: str
    detail: str = ""
    error: float = float("nan")
    unit: str = ""


class BackendReport(Result):
    """Made by `check_backend`. True if the backend took at least one case and got none wrong."""

    def __init__(self, backend: str, outcomes: Sequence[Outcome]) -> None:
        self.backend = backend
        self._outcomes = outcomes
        self._faults = [outcome for outcome in outcomes if outcome.verdict == "fault"]
        self._accepted = [outcome for outcome in outcomes if outcome.verdict != "refused"]

    @property
    def passed(self) -> bool:
        """The same as `bool(report)`."""
        return bool(self._accepted) and not self._faults

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """Raises an AssertionError that lists the faults."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.passed:
            raise AssertionError(repr(self))

    @property
    def cases(self) -> "pd.DataFrame":
        """A row for each case, refused ones included."""
        import pandas as pd

        rows = [
            (o.case.name, o.case.layer.op, o.case.dtype, o.verdict, o.error, o.unit, o.detail) for o in self._outcomes
        ]
        return pd.DataFrame(rows, columns=["case", "op", "dtype", "verdict", "error", "unit", "detail"])

    def case(self, name: str) -> Case:
        """To try one again: its one-layer `.network`, and `.inputs`, a list of what it was run on."""
        by_name = {outcome.case.name: outcome.case for outcome in self._outcomes}
        if name not in by_name:
            raise InputError(f"There is no case {name!r}. {suggest(name, by_name)}")
        return by_name[name]

    def _story(self) -> Story:
        import pandas as pd

        tally = [
            ("", f"{op}: {', '.join(f'{counts[verdict]} {verdict}' for verdict in VERDICTS if counts[verdict])}")
            for op, counts in self._by_operator().items()
        ]
        faults = [Section(o.case.name, [("", o.detail)], "error") for o in self._faults[:FAULTS_SHOWN]]
        refusals = pd.DataFrame(self._refusals(), columns=["reason", "cases"])
        refused = Table("Why cases were refused", refusals, 20, is_folded=bool(self._accepted))
        rest = len(self._faults) - FAULTS_SHOWN
        notes = [*[f"There are {rest} more faults, which are in report.cases."] * (rest > 0), UNCHECKED]
        return Story(self._headline(), [*faults, Section("", tally, "good" if self else "info"), refused], notes)

    def _headline(self) -> str:
        accepted, refused = count(len(self._accepted), "case"), len(self._outcomes) - len(self._accepted)
        if not self._accepted:
            return f"{self.backend} failed: it refused all {count(refused, 'case')}, so nothing was checked."
        if self._faults:
            return f"{self.backend} failed {len(self._faults)} of {accepted}. The first is {self._faults[0].case.name}."
        exact = sum(outcome.verdict == "exact" for outcome in self._accepted)
        return f"{self.backend} passed {accepted}, {exact} of them exactly, and refused {refused}."

    def _by_operator(self) -> dict[str, Counter[str]]:
        """Of the operators that it took at all."""
        counts: dict[str, Counter[str]] = {outcome.case.layer.op: Counter() for outcome in self._accepted}
        for outcome in self._outcomes:
            counts.get(outcome.case.layer.op, Counter())[outcome.verdict] += 1
        return counts

    def _refusals(self) -> list[tuple[str, int]]:
        return Counter(outcome.detail for outcome in self._outcomes if outcome.verdict == "refused").most_common()
