"""The findings as rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.candidates.shelf import Shelf
from nnkit.comparison.findings import Findings, LayerFinding
from nnkit.errors import InputError

Metric = Callable[[np.ndarray, np.ndarray], float]
MetricsLike = Metric | Sequence[Metric] | Mapping[str, Metric] | None

COLUMNS: dict[str, Callable[[LayerFinding], str | float]] = {
    "layer": lambda finding: finding.layer.name,
    "op": lambda finding: finding.layer.op,
    "backend": lambda finding: finding.backend,
    "isolated": lambda finding: finding.isolated.error,
    "cumulative": lambda finding: finding.cumulative.error,
    "unit": lambda finding: finding.isolated.unit,
    "verdict": lambda finding: finding.verdict,
    "cause": lambda finding: finding.cause.name,
    "confidence": lambda finding: finding.cause.confidence,
    "differing": lambda finding: finding.isolated.differing,
    "sqnr": lambda finding: finding.isolated.sqnr,
    "cumulative_sqnr": lambda finding: finding.cumulative.sqnr,
    "cosine": lambda finding: finding.isolated.cosine,
    "saturation": lambda finding: finding.evidence.saturation,
    "tolerance": lambda finding: float(finding.judgement.limit.amount),
    "tolerance_reason": lambda finding: finding.judgement.limit.reason,
    "explanation": lambda finding: ", ".join(filter(None, (finding.cause.explanation, finding.evidence.occasion))),
    "impact": lambda finding: finding.impact,
    "mean_error": lambda finding: finding.isolated.mean,
    "source": lambda finding: finding.source,
}


def named_metrics(metrics: MetricsLike) -> dict[str, Metric]:
    """From a dict of functions by column name, or from functions that go by their own names."""
    if not isinstance(metrics, Mapping):
        listed: Sequence[Any] = [] if metrics is None else metrics if isinstance(metrics, list | tuple) else [metrics]
        metrics = {getattr(metric, "__name__", "metric"): metric for metric in listed}
        if len(metrics) < len(listed):
            raise InputError("Two metrics have the same name. Name them in a dict.")
    for name, metric in metrics.items():
        if not callable(metric):
            raise InputError(f"A metric is a function of (actual, expected), but {metric!r} came")
        if name in {"candidate", *COLUMNS}:
            raise InputError(f"A metric cannot be called {name!r}, which is a column already")
    return dict(metrics)


def layer_rows(findings: Findings, metrics: Mapping[str, Metric]) -> list[dict[str, Any]]:
    return [
        {"candidate": name}
        | {column: read(finding) for column, read in COLUMNS.items()}
        | {column: _measured(column, metric, finding, findings.run.shelf) for column, metric in metrics.items()}
        for name, candidate in findings.candidates.items()
        for finding in candidate.layers
    ]


def _measured(name: str, metric: Metric, finding: LayerFinding, shelf: Shelf) -> float:
    shelf.release()
    if not (evidence := finding.evidence).is_comparable:
        return math.nan
    try:
        return float(metric(evidence.actual[evidence.tensor].copy(), evidence.expected[evidence.tensor].copy()))
    except Exception as error:
        raise InputError(f"The metric {name!r} failed on layer {finding.layer.name!r}: {error!r}") from error
