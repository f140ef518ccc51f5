"""An evaluation over a data set, in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnkit.comparison.findings import FALLBACK
from nnkit.comparison.summary import MOST_LAYERS, layer_names
from nnkit.data.dataset import skipping
from nnkit.display.story import NEXT, Fact, Section, Story
from nnkit.display.text import count, excerpt, figure, listed, percent, short
from nnkit.evaluation.data import Examples
from nnkit.evaluation.result import Evaluation
from nnkit.judging.measures import distance
from nnkit.judging.standard import FAULT
from nnkit.tasks.classes import Classification, OwnAnswer
from nnkit.tasks.task import CONFIDENCE


def evaluation_story(result: Evaluation) -> Story:
    stopped = ", interrupted after" if result.interrupted else ", over"
    headline = f"{short(result.network.name)} against {result.reference}{stopped} {count(result.count, 'sample')}."
    scores = result.scores.itertuples() if result.count else ()
    sections, examples = [_section(result, score) for score in scores], result._examples
    return Story(headline, [doubts_section(examples.doubts), *sections, data_section(examples, result.count)])


def doubts_section(doubts: Sequence[str]) -> Section:
    return Section("Check the set-up first" * bool(doubts), [("Why", doubt) for doubt in doubts], "warning")


def data_section(examples: Examples, read: int) -> Section:
    facts = [("Samples", f"{read:,} read{examples.origin}. {skipping(examples.skipped)}".strip())]
    facts += [("Labels", f"From {examples.label_origin}." if examples.label_origin else "None.")]
    return Section("", [*facts, ("Task", examples.reading.assumed)], "warning" if examples.skipped else "info")


def _section(result: Evaluation, score: Any) -> Section:
    name = short(score.candidate)
    if math.isnan(score.largest_error):
        return Section(f"{name}: not compared", [("Why", excerpt(score.problem))], "warning")
    facts, details = list(_answers(result, score)), list[Fact]()
    layers, rows = (t[t.candidate == score.candidate] for t in (result._compared_layers, result.samples))
    if len(layers):
        names, compared = layer_names(layers.layer), int(rows.faults.notna().sum())
        facts += [*_faults(layers, names, compared), *_impacts(layers, names)]
        details += _tally(layers, names)
        if compared < result.count:
            which = listed(map(str, rows["sample"][rows.faults.notna()]))
            details.append(("Unchecked", f"Layers were compared only on the samples that differ most: {which}."))
    if score.problem:
        facts.append(("Failure", excerpt(score.problem)))
    gist, tone = _verdict(score, result._job.by_layer)
    if score.samples_with_faults > 0 and score.changed:
        gist = f"another answer on {count(score.changed, 'sample')}, and {gist}"
    elif tone != "error" and (score.changed or result._drift(score.candidate)):
        extent = f"on {count(score.changed, 'sample')}" if score.changed else result._drift(score.candidate)
        gist, tone = f"another answer {extent}" + ", though no layer has a fault" * result._job.by_layer, "error"
    if tone == "error" and not score.problem:
        facts.append((NEXT, _next(result, score, rows)))
    return Section(f"{name}: {gist}", facts, tone, details)


def _next(result: Evaluation, score: Any, rows: Any) -> str:
    which = repr(score.candidate) * (len(result.candidates) > 1)
    steps = [f"`.worst({which})` shows the answers that changed."] * bool(score.flips)
    if score.samples_with_faults > 0:
        worst = rows.sort_values(["flipped", "faults"], ascending=False, kind="stable")["sample"].iloc[0]
        steps.append(f"`nk.compare` on sample {worst} names the cause.")
    return " ".join([*steps, "`nk.repair` mends it."])


def _answers(result: Evaluation, score: Any) -> Iterator[Fact]:
    is_share = isinstance(result.task, Classification | OwnAnswer)
    metric = f" by {score.metric}" * (score.metric != Classification.metric)
    # As many digits as one sample can change. The accuracy keeps its two, since scripts read that line.
    decimals = max(min(math.ceil(math.log10(result.count)) - 2, 2), 0) if is_share else 1

    def share(value: float) -> str:
        return percent(value) if 0.999 < value < 1 else f"{value:.{decimals}%}"

    if not math.isnan(score.accuracy):
        interval = f"{CONFIDENCE:.0%} interval {share(score.accuracy_low)} to {share(score.accuracy_high)}"
        theirs = f"where {result.reference} has {score.reference_accuracy:.2%}"
        yield "Accuracy", f"{score.accuracy:.2%}{metric} ({interval}), {theirs}"
    if math.isnan(score.agreement):
        agreement = f"{result.reference} finds nothing in any sample, so there is nothing to agree on"
    elif is_share and score.agreement == 1:
        agreement = "all agree"
    else:
        agreement = f"{share(score.agreement)} {'agree' if is_share else 'agreement'}{metric}"
    agreement += f", with a divergence of {figure(score.divergence)} nats" * (score.divergence > 0)
    if score.flips:
        flips = result.flips[result.flips.candidate == score.candidate]
        agreement += f", with {count(score.flips - score.changed, 'flip')} at a near tie" * (
            score.flips > score.changed
        )
        agreement += f". Samples that flip: {listed(map(str, flips['sample']), 8)}"
    yield "Answers", agreement
    classes = result.classes[result.classes.candidate == score.candidate]
    if len(classes) > 1 and len(weakest := classes[classes.agreement < 1].nsmallest(3, "agreement")):
        named = (f"{short(row.name)} ({row.agreement:.0%})" for row in weakest.itertuples())
        yield "Classes", f"The least agreement is on {listed(named)}"


def _verdict(score: Any, by_layer: bool) -> tuple[str, str]:
    if score.samples_with_faults > 0:
        scope = "" if by_layer else ", of the few whose layers were compared"
        return f"a fault on {count(int(score.samples_with_faults), 'sample')}{scope}", "error"
    if score.problem:
        return "not judged in full", "error"
    if score.samples_with_faults == 0:
        return "no fault" if by_layer else "only rounding, where its layers were compared", "good"
    if score.largest_error:
        return "other outputs. Its layers were not compared.", "warning"
    return "identical outputs. Its layers were not compared.", "good"


def _faults(layers: Any, names: Mapping[str, str], samples: int) -> Iterator[Fact]:
    """The one with the most impact, and then the others."""
    faults = layers[layers.verdict == FAULT].sort_values(["impact", "faults"], ascending=False, kind="stable")
    for row in faults.head(1).itertuples():
        yield "Fault", f"{names[row.layer]}: {distance(row.isolated, row.unit)}, on {row.faults} of {samples} samples"
    if len(faults) > 1:
        yield "", f"Also in {listed((names[layer] for layer in faults.layer[1:]), MOST_LAYERS)}"


def _impacts(layers: Any, names: Mapping[str, str]) -> Iterator[Fact]:
    rows = list(layers[layers.impact > 0].nlargest(3, "impact").itertuples())
    for row in rows[:1]:
        change = f"changes the outputs by {percent(row.impact)}" if row.impact < math.inf else "spoils the outputs"
        parts = f": {percent(row.weight_impact)} by its weights, {percent(row.activation_impact)} by its activations"
        yield "Impact", f"{names[row.layer]} {change}{parts if 0 < row.weight_impact < math.inf else ''}"
    if rest := [
        f"{names[row.layer]} ({percent(row.impact) if row.impact < math.inf else 'spoils them'})" for row in rows[1:]
    ]:
        yield "", f"Next most: {listed(rest)}"


def _tally(layers: Any, names: Mapping[str, str]) -> Iterator[Fact]:
    yield "Layers", ", ".join(f"{number} {verdict}" for verdict, number in layers.verdict.value_counts().items())
    if len(noisy := layers[(layers.verdict != FALLBACK) & (layers.sqnr < math.inf)]):
        row = noisy.loc[noisy.sqnr.idxmin()]
        yield "Noisiest", f"{names[row.layer]}: {distance(row.isolated, row.unit)}, SQNR {row.sqnr:.1f} dB"
