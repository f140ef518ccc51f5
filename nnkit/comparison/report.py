"""What a comparison's report holds besides its summary."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnkit.comparison.findings import CandidateFindings, Findings
from nnkit.comparison.provenance import provenance
from nnkit.comparison.summary import layer_story
from nnkit.display import html
from nnkit.runtime import Recipe

Rows = Sequence[Mapping[str, Any]]
NOT_IN_HTML = ["candidate", "tolerance_reason", "explanation", "cumulative_sqnr"]


def exhibits(findings: Findings, rows: Rows, recipe: Recipe) -> Iterator[Any]:
    import pandas as pd

    from nnkit.comparison.answers import answers_of
    from nnkit.comparison.plots.errors import plot_errors
    from nnkit.comparison.plots.heatmap import plot_heatmap
    from nnkit.comparison.plots.layer import plot_layer

    yield html.paragraph(answers_of(findings, {})._repr_html_())
    yield html.paragraph(
        html.adaptive_picture(plot_errors(findings), "Isolated and cumulative error along the network")
    )
    yield html.paragraph(html.adaptive_picture(plot_heatmap(findings), "Each layer's verdict, for each candidate"))
    for name, candidate in findings.candidates.items():
        if not candidate.layers:
            continue
        yield html.title(name)
        if (worst := max(candidate.layers, key=lambda finding: finding.severity)).differs:
            yield layer_story(candidate, worst).as_html()
            yield html.paragraph(html.adaptive_picture(plot_layer(name, worst), "The worst layer's differences"))
        table = pd.DataFrame([row for row in rows if row["candidate"] == name]).drop(columns=NOT_IN_HTML)
        table = table[list(dict.fromkeys(["layer", "verdict", "impact", *table.columns]))]
        numbered = html.frame(table, numbers=html.positions(table.layer))
        yield html.details("Every layer", numbered, expanded=candidate.has_fault)
    yield html.title("What was compared") + html.facts(provenance(findings, recipe))


def fields(findings: Findings, rows: Rows, recipe: Recipe) -> dict[str, Any]:
    return {
        "network": findings.network.name,
        "reference": findings.reference,
        "random_input": findings.random_input,
        "agrees": findings.agrees,
        "candidates": [_candidate(candidate) for candidate in findings.candidates.values()],
        "provenance": provenance(findings, recipe),
        "layers": rows,
    }


def _candidate(candidate: CandidateFindings) -> dict[str, Any]:
    outputs = [
        {
            "name": o.name,
            **o.difference._asdict(),
            **dict(zip(("reference_top", "top"), o.answers or (None, None), strict=True)),
        }
        for o in candidate.output_findings
    ]
    return {
        "name": candidate.name,
        "status": "fault" if candidate.has_fault else "agrees" if candidate.was_tested else "not compared",
        "changes_answer": candidate.changes_answer,
        "device": candidate.device,
        "problem": candidate.failure or candidate.unavailable or candidate.unjudged or None,
        "outputs": outputs,
    }
