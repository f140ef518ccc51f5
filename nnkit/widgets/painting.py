"""Colouring a drawing's layers by time, error or impact, and what those results say of one layer."""

import math
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnkit.display import html, text
from nnkit.display.colours import verdict_colour
from nnkit.display.text import percent
from nnkit.graph.drawing import Paint

_SEVERITY = {"fault": 3, "close": 2, "exact": 1}


def by_time(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From a profile's layers, the paints and their legend."""
    timed = layers.dropna(subset="ms")
    slowest = max(timed.ms, default=0) or 1
    paints = {
        layer: Paint(_heat(ms / slowest), text.duration(ms / 1e3))
        for layer, ms in zip(timed.layer, timed.ms, strict=True)
    }
    return paints, _ramp(text.duration(slowest / 1e3), "for each layer")


def by_error(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From a comparison's layers. Each layer shows its worst candidate."""
    rows: list[Any] = list(layers.itertuples())
    worst = {row.layer: row for row in sorted(rows, key=lambda row: (_SEVERITY.get(row.verdict, 0), row.isolated))}
    paints = {
        layer: Paint(verdict_colour(row.verdict), _error(row.isolated, row.unit) if row.isolated > 0 else row.verdict)
        for layer, row in worst.items()
    }
    verdicts = [row.verdict for row in worst.values()]
    counts = (html.verdict_badge(verdict) + f" {verdicts.count(verdict)}" for verdict in dict.fromkeys(verdicts))
    return paints, html.join([*counts, html.muted("by each layer's own error")], "\N{EM SPACE}")


def by_impact(layers: pd.DataFrame) -> tuple[dict[str, Paint], Markup]:
    """From an evaluation's layers. Each layer shows its worst candidate."""
    impacts = layers.groupby("layer").impact.max().dropna()
    largest = max(impacts[impacts < math.inf], default=0) or 1
    paints = {str(layer): Paint(_heat(min(impact / largest, 1)), percent(impact)) for layer, impact in impacts.items()}
    return paints, _ramp(percent(largest), "of the outputs, by each layer alone")


def impacts_of(layers: pd.DataFrame, layer: str) -> Markup:
    rows: list[Any] = list(layers[layers.layer == layer].dropna(subset="impact").itertuples())
    return html.join(html.element("div", "", f"{row.candidate}: {percent(row.impact)} of the outputs") for row in rows)


def time_of(layers: pd.DataFrame, layer: str) -> Markup:
    rows: list[Any] = list(layers[layers.layer == layer].dropna(subset="ms").itertuples())
    return html.join(
        html.join(
            [f"{text.duration(row.ms / 1e3)}, {row.share:.1%} of the layers' time", html.muted(f"({row.method})")], " "
        )
        for row in rows
    )


def errors_of(layers: pd.DataFrame, layer: str) -> Markup:
    """A line for each candidate."""
    rows: list[Any] = list(layers[layers.layer == layer].itertuples())
    lines = (html.verdict_badge(row.verdict) + f" {row.candidate}: {_finding(row)}" for row in rows)
    return html.join(html.element("div", "margin-bottom:2px", line) for line in lines)


def _finding(row: Any) -> str:
    if row.verdict not in _SEVERITY:
        return "did not run it"
    cause = f" ({row.cause})" if row.cause else ""
    return f"{_error(row.isolated, row.unit)} of its own{cause}, {text.figure(row.cumulative)} cumulative"


def _error(value: float, unit: str) -> str:
    return f"{value:.2g} {unit}" if unit != "steps" else "1 step" if value == 1 else f"{text.figure(value)} steps"


def _ramp(top: str, meaning: str) -> Markup:
    steps = html.join(html.element("span", f"padding:0 6px;background:{_heat(step / 9)}") for step in range(10))
    return html.join(["0", steps, top, html.muted(meaning)], "\N{EN SPACE}")


def _heat(share: float) -> str:
    return to_hex(colormaps["YlOrBr"](0.05 + 0.85 * max(share, 0)))
