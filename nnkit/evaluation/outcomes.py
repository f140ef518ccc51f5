"""What is kept of each sample, and the running statistics of each layer."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.candidates.outputs import OutputFinding
from nnkit.comparison.findings import FALLBACK, CandidateFindings, LayerFinding
from nnkit.judging.standard import CLOSE, EXACT, FAULT
from nnkit.tasks.reading import Records
from nnkit.tasks.side import Row
from nnkit.tasks.task import SAME

if TYPE_CHECKING:
    import pandas as pd

IMPACTS = ("impact", "weight_impact", "activation_impact")
MEASURES = ("isolated", "cumulative", "differing", "noise", "saturation", "close", "fault", "differs", *IMPACTS)
UNMEASURED = (math.nan,) * len(IMPACTS)
LAYER_COLUMNS = [
    *("candidate", "layer", "op", "backend", "isolated", "cumulative", "unit", "verdict", "faults"),
    *("mean_isolated", "mean_cumulative", "differing", "sqnr", "saturation", *IMPACTS),
]


class LayerIdentity(NamedTuple):
    layer: str
    op: str
    backend: str
    unit: str
    fell_back: bool


class Answered(NamedTuple):
    """What is kept of one side's answers to a sample, with its records against the label and against the reference."""

    brief: Hashable = None
    accuracy: Records = ()
    agreement: Records = ()
    state: int = SAME


class Outcome(NamedTuple):
    """One candidate on one sample, small enough to send between processes. `measures` has a row for each layer.

    `error` and `cosine` are the worst output's, and `is_close` says whether every output is within the tolerance.
    If an answer is not quite the reference's, `picture` shows both, and `distance` says how far apart they are.
    """

    error: float
    cosine: float
    is_close: bool
    has_run: bool
    problem: str
    device: str = ""
    answered: Answered = Answered()
    distance: float = 0.0
    picture: Row | None = None
    layers: Sequence[LayerIdentity] = ()
    measures: np.ndarray = np.empty((0, len(MEASURES)))

    @property
    def faults(self) -> int:
        return int(self.measures[:, MEASURES.index("fault")].sum())

    @classmethod
    def of_outputs(cls, outputs: Sequence[OutputFinding], has_run: bool, problem: str, device: str = "") -> "Outcome":
        error = max((output.difference.error for output in outputs), default=math.inf)
        cosine = min((np.nan_to_num(output.difference.cosine) for output in outputs), default=0.0)
        is_close = bool(outputs) and all(output.is_close for output in outputs)
        return cls(error, cosine, is_close, has_run, problem, device)

    @classmethod
    def of_layers(cls, findings: CandidateFindings, impacts: Mapping[LayerFinding, Sequence[float]]) -> "Outcome":
        layers, measures = [], []
        for finding in findings.layers:
            layer, isolated, verdict = finding.layer, finding.isolated, finding.verdict
            layers.append(LayerIdentity(layer.name, layer.op, finding.backend, isolated.unit, verdict == FALLBACK))
            noise = 10 ** (-max(isolated.sqnr, -3000) / 10)
            sizes = isolated.error, finding.cumulative.error, isolated.differing, noise, finding.evidence.saturation
            flags = verdict == CLOSE, verdict == FAULT, finding.differs
            measures.append((*sizes, *flags, *impacts.get(finding, UNMEASURED)))
        has_run = not all(layer.fell_back for layer in layers)
        problem = findings.failure or findings.unavailable or findings.unjudged
        outcome = cls.of_outputs(findings.output_findings, has_run, problem, findings.device)
        return outcome._replace(layers=layers, measures=np.array(measures, np.float64).reshape(-1, len(MEASURES)))


class SampleResult(NamedTuple):
    """`skipped` says why the sample could not be read, if so. `device` is the reference's."""

    outcomes: Mapping[str, Outcome]
    reference: Answered = Answered()
    label: Hashable = None
    digest: bytes = b""
    device: str = ""
    skipped: str = ""

    def repeats(self, other: "SampleResult") -> bool:
        """Whether the same devices measured just the same on the same input."""

        def gist(result: SampleResult) -> list[object]:
            outcomes = result.outcomes.values()
            measured = (np.append(one.measures, (one.error, one.cosine)).tobytes() for one in outcomes)
            return [result.digest, result.device, *((o.device, o.problem, o.layers) for o in outcomes), *measured]

        return gist(self) == gist(other)


@dataclass(frozen=True)
class LayerTotals:
    layers: Sequence[LayerIdentity]
    largest: np.ndarray
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> "LayerTotals":
        known = ~np.isnan(outcome.measures)
        return cls(outcome.layers, outcome.measures, np.where(known, outcome.measures, 0), known * 1)

    def __add__(self, other: "LayerTotals") -> "LayerTotals":
        largest = np.fmax(self.largest, other.largest)
        return LayerTotals(self.layers, largest, self.sums + other.sums, self.counts + other.counts)

    def rows(self) -> list[dict[str, Any]]:
        with np.errstate(all="ignore"):
            means = self.sums / self.counts
            sqnrs = -10 * np.log10(means[:, MEASURES.index("noise")])
        rows = []
        for identity, sqnr, *tables in zip(self.layers, sqnrs, self.largest, means, self.sums, strict=True):
            largest, mean, total = (dict(zip(MEASURES, row.tolist(), strict=True)) for row in tables)
            unblamed = FALLBACK if identity.fell_back else CLOSE if total["close"] else EXACT
            rows.append(
                {"layer": identity.layer, "op": identity.op, "backend": identity.backend}
                | {"isolated": largest["isolated"], "cumulative": largest["cumulative"], "unit": identity.unit}
                | {"verdict": FAULT if total["fault"] else unblamed, "faults": int(total["fault"])}
                | {"mean_isolated": mean["isolated"], "mean_cumulative": mean["cumulative"]}
                | {"differing": mean["differing"], "sqnr": sqnr, "saturation": mean["saturation"]}
                # An impact is measured on some of the samples on which a layer differs, and is 0 on all the rest.
                | {name: mean["differs"] and mean["differs"] * mean[name] for name in IMPACTS}
            )
        return rows


def layer_table(totals: Mapping[str, LayerTotals]) -> "pd.DataFrame":
    import pandas as pd

    rows = [{"candidate": name} | row for name, one in totals.items() for row in one.rows()]
    return pd.DataFrame(rows, columns=LAYER_COLUMNS)
