"""An evaluation over a data set, in words."""

import math
from collections.abc import Iterator
from typing import Any

from nnkit.comparison.findings import FALLBACK
from nnkit.display.story import Fact, Section, Story
from nnkit.display.text import count, excerpt, listed, percent, short
from nnkit.evaluation.result import CONFIDENCE, Evaluation
from nnkit.judging.measures import distance
from nnkit.judging.standard import FAULT


def evaluation_story(result: Evaluation) -> Story:
    stopped = ", interrupted after" if result.interrupted else ", over"
    headline = f"{short(result.network.name)} against {result.reference}{stopped} {count(result.count, 'sample')}."
    scores = result.scores.itertuples() if result.count else ()
    return Story(headline, [_section(result, score) for score in scores])


def _section(result: Evaluation, score: Any) -> Section:
    name = short(score.candidate)
    if math.isnan(score.largest_error):
        return Section(f"{name}: not compared", [("Why", excerpt(score.problem))], "warning")
    facts = []
    if not math.isnan(score.accuracy):
        ours = f"{score.accuracy:.2%} ({CONFIDENCE:.0%} interval {score.accuracy_low:.1%} to {score.accuracy_high:.1%})"
        facts.append(("Accuracy", f"{ours}, where {result.reference} has {score.reference_accuracy:.2%}"))
    if score.flips:
        flipped = listed(map(str, result.flips[result.flips.candidate == score.candidate]["sample"]), 8)
        facts.append(("Answers", f"{score.agreement:.2%} agree. Samples that flip: {flipped}"))
    elif not math.isnan(score.agreement):
        facts.append(("Answers", "all agree"))
    elif score.largest_error:
        facts.append(("Outputs", f"a mean cosine of {score.cosine:.6g}"))
    layers, rows = (t[t.candidate == score.candidate] for t in (result._compared_layers, result.samples))
    if len(layers):
        facts += _layers(layers, compared := int(rows.faults.notna().sum()))
        if compared < result.count:
            which = listed(map(str, rows["sample"][rows.faults.notna()]))
            facts.append(("Unchecked", f"Layers were compared only on the samples that differ most: {which}."))
    if score.problem:
        facts.append(("Failure", excerpt(score.problem)))
    gist, tone = _verdict(score, result._by_layer)
    return Section(f"{name}: {gist}", facts, tone)


def _verdict(score: Any, by_layer: bool) -> tuple[str, str]:
    if score.samples_with_faults > 0:
        return f"a fault on {count(score.samples_with_faults, 'sample')}", "error"
    if score.problem:
        return "not judged in full", "error"
    if score.samples_with_faults == 0:
        return "no fault" if by_layer else "only rounding, where its layers were compared", "good"
    if score.largest_error:
        return "other outputs. Its layers were not compared.", "warning"
    return "identical outputs. Its layers were not compared.", "good"


def _layers(layers: Any, samples: int) -> Iterator[Fact]:
    yield "Layers", ", ".join(f"{number} {verdict}" for verdict, number in layers.verdict.value_counts().items())
    for row in layers[layers.verdict == FAULT].head(3).itertuples():
        yield "Fault", f"{short(row.layer)}: {distance(row.isolated, row.unit)}, on {row.faults} of {samples} samples"
    for row in layers[layers.impact > 0].nlargest(3, "impact").itertuples():
        change = f"changes the outputs by {percent(row.impact)}" if row.impact < math.inf else "spoils the outputs"
        parts = f": {percent(row.weight_impact)} by its weights, {percent(row.activation_impact)} by its activations"
        yield "Impact", f"{short(row.layer)} {change}{parts if 0 < row.weight_impact < math.inf else ''}"
    if len(noisy := layers[(layers.verdict != FALLBACK) & (layers.sqnr < math.inf)]):
        row = noisy.loc[noisy.sqnr.idxmin()]
        yield "Noisiest", f"{short(row.layer)}: {distance(row.isolated, row.unit)}, SQNR {row.sqnr:.1f} dB"
