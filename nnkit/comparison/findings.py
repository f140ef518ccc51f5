"""What a comparison found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nnkit.candidates.deployment import outputs_among
from nnkit.candidates.modules import module_of
from nnkit.candidates.outputs import OutputFinding, judge_answers
from nnkit.comparison.baseline import ReferenceRun
from nnkit.comparison.causes.cause import OVERWRITTEN, STALE_STATE, Cause
from nnkit.graph import Layer, Network
from nnkit.judging.measures import Difference, unit_of
from nnkit.judging.standard import CLOSE, EXACT, FAULT, Judgement, Limit
from nnkit.judging.tolerance import Tolerance
from nnkit.runtime import Config
from nnkit.tasks.reading import SPOILT, Reading, TaskLike, Verdict
from nnkit.tasks.task import CHANGED, TIE
from nnkit.tensor import Arrays

FALLBACK, MISSING = "fallback", "missing"
JUDGED = (EXACT, CLOSE, FAULT)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What some layers made of `inputs` on one occasion, with the judgement of the output that is furthest off.

    `group` has several if they could only be judged as one. `actual` is empty if they made nothing.
    """

    judgement: Judgement
    group: tuple[Layer, ...]
    inputs: Arrays = field(default_factory=dict)
    expected: Arrays = field(default_factory=dict)
    actual: Arrays = field(default_factory=dict)
    cause: Cause = Cause()  # noqa: RUF009 - a tuple. Set where the occasion itself tells.
    occasion: str = ""  # if not on the reference's inputs in the first step
    is_other_form: bool = False  # it was computed rightly, and is set against another network's layer
    saturation: float = math.nan
    culprit: Layer | None = None  # of a region's fault
    source: str = ""  # the module that it differs from
    unrounded: Arrays = field(default_factory=dict)  # what a region makes when only its constants are rounded

    @classmethod
    def none(cls, layer: Layer, why: str) -> "Evidence":
        unknown = Difference(math.nan, unit_of(layer.outputs[0].dtype))
        return cls(
            Judgement(layer.outputs[0], unknown, MISSING, Limit(math.nan)), (layer,), cause=Cause(explanation=why)
        )

    @property
    def tensor(self) -> str:
        return self.judgement.tensor.name

    @property
    def arrays(self) -> tuple[Arrays, ...]:
        return self.inputs, self.expected, self.actual, self.unrounded

    @property
    def is_comparable(self) -> bool:
        return bool(self.actual) and self.actual[self.tensor].shape == self.expected[self.tensor].shape

    @property
    def weight(self) -> tuple[bool, float]:
        """Of faults the first counts, unless a later one would explain it. Of the rest, the largest error does."""
        if self.judgement.verdict == FAULT:
            return True, {STALE_STATE: 1, OVERWRITTEN: 2}.get(self.cause.name, 0)
        return False, self.judgement.difference.error


@dataclass(eq=False)
class LayerFinding:
    """One layer of one candidate. Its verdict is the worst of all that was `observed`: alone, in a chain, deployed."""

    layer: Layer
    backend: str
    observed: list[Evidence]
    cumulative: Difference
    fell_back: bool = False
    counterpart: str = ""  # the reference's name for its output
    source: str = ""  # the path of the module that it came from, where that is known
    is_added: bool = False  # by nnkit, to change the layout, so that no dump can have it
    diagnosis: Cause | None = None
    impact: float = math.nan

    @property
    def evidence(self) -> Evidence:
        return self.observed[0] if len(self.observed) == 1 else max(self.observed, key=lambda evidence: evidence.weight)

    @property
    def judgement(self) -> Judgement:
        return self.evidence.judgement

    @property
    def isolated(self) -> Difference:
        return self.judgement.difference

    @property
    def verdict(self) -> str:
        return FALLBACK if self.fell_back and self.judgement.verdict != FAULT else self.judgement.verdict

    @property
    def cause(self) -> Cause:
        return self.diagnosis or self.evidence.cause

    @property
    def differs(self) -> bool:
        return self.judgement.verdict in (CLOSE, FAULT)

    @property
    def severity(self) -> tuple[bool, float, float, float]:
        """Faults come first, and then what does most to the outputs."""
        excess = self.isolated.error / (self.judgement.limit.amount or 1) if self.differs else 0
        impact = self.impact if self.impact >= 0 else 0
        return self.verdict == FAULT, impact, excess, self.isolated.differing if excess else 0


@dataclass(eq=False)
class CandidateFindings:
    """`config` is None for tensors dumped elsewhere. `failure` says why the real run gave no outputs.

    `unjudged` says why finding no fault would prove nothing.
    """

    name: str
    network: Network
    config: Config | None
    layers: Sequence[LayerFinding] = ()
    outputs: Arrays = field(default_factory=dict)
    outputs_as_reference: Arrays = field(default_factory=dict)
    output_findings: Sequence[OutputFinding] = ()
    device: str = ""
    failure: str = ""
    unavailable: str = ""
    unjudged: str = ""
    notes: Sequence[str] = ()
    verdict: Verdict = Verdict()  # noqa: RUF009 - a tuple. On its answers.

    def judge_answers(self, run: ReferenceRun) -> None:
        """A dump's missing outputs count as the reference's."""
        if self.output_findings:
            reading = run.reading
            outputs = self.outputs_as_reference or outputs_among(run.values | run.outputs | self.outputs, run.network)
            _, self.verdict = judge_answers(
                reading, outputs, self.output_findings, reading.read(run.outputs, run.sources)
            )

    def having(self, *verdicts: str) -> list[LayerFinding]:
        return [finding for finding in self.layers if finding.verdict in verdicts]

    def ranked(self, *verdicts: str) -> list[LayerFinding]:
        """The one most worth mending first."""
        return sorted(self.having(*verdicts), key=lambda finding: finding.severity, reverse=True)

    @property
    def has_fault(self) -> bool:
        return bool(self.failure or self.having(FAULT))

    @property
    def was_tested(self) -> bool:
        return not (self.unavailable or self.unjudged) and bool(self.failure or self.having(*JUDGED))

    @property
    def changes_answer(self) -> bool:
        return self.verdict.worst.state == CHANGED

    @property
    def is_near_tie(self) -> bool:
        return self.verdict.worst.state == TIE

    @property
    def is_spoilt(self) -> bool:
        return self.verdict.worst is SPOILT


@dataclass(frozen=True, eq=False)
class Findings:
    """`left_out` gives the reason of each backend that would have been a candidate by default, had it been usable."""

    network: Network
    reference_config: Config
    runs: Sequence[ReferenceRun]  # a recurrent network has a second step
    candidates: Mapping[str, CandidateFindings]
    tolerance: Tolerance
    task: TaskLike = None  # as it was stated
    is_bgr: bool = False
    random_input: bool = False
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def run(self) -> ReferenceRun:
        return self.runs[0]

    @property
    def reading(self) -> Reading:
        return self.run.reading

    @property
    def reference(self) -> str:
        return "PyTorch" if self.is_module else self.run.backend

    @property
    def is_module(self) -> bool:
        return module_of(self.network) is not None

    @property
    def has_fault(self) -> bool:
        return any(candidate.has_fault for candidate in self.candidates.values())

    @property
    def changes_answer(self) -> bool:
        return any(candidate.changes_answer for candidate in self.candidates.values() if candidate.was_tested)

    @property
    def agrees(self) -> bool:
        """Having no fault is not enough: every candidate must have been available, and something must have run."""
        candidates = self.candidates.values()
        is_complete = any(c.was_tested for c in candidates) and not any(c.unavailable or c.unjudged for c in candidates)
        return is_complete and not (self.has_fault or self.changes_answer)
