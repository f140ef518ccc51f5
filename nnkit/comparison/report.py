"""What a comparison's report holds besides its summary."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnkit.comparison.findings import CandidateFindings, Findings
from nnkit.comparison.provenance import Ran, digest, provenance
from nnkit.comparison.summary import layer_story, top_classes
from nnkit.display import html, text
from nnkit.judging.standard import USUAL_SHARE, USUAL_STEPS
from nnkit.runtime import Recipe

Rows = Sequence[Mapping[str, Any]]
NOT_IN_HTML = ["candidate", "tolerance_reason", "explanation", "cumulative_sqnr"]


def exhibits(findings: Findings, rows: Rows) -> Iterator[Any]:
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


def provenance_of(findings: Findings, recipe: Recipe) -> dict[str, str]:
    run, inputs = findings.run, {}
    for tensor in run.network.input_tensors:
        kind = "seeded random data" if findings.random_input else f"with {digest(run.values[tensor.name].tobytes())}"
        inputs[f"Input {text.shorten(tensor.name, 16)}"] = f"{tensor.dtype} {text.dimensions(tensor.shape)}, {kind}"
    candidates = {name: Ran(one.network, one.config, one.device) for name, one in findings.candidates.items()}
    return provenance(Ran(findings.network, findings.reference_config, run.device), inputs, candidates, recipe.options)


def fields(findings: Findings, rows: Rows) -> dict[str, Any]:
    steps, share = findings.tolerance.steps, findings.tolerance.share
    return {
        "network": findings.network.name,
        "reference": findings.reference,
        "random_input": findings.random_input,
        "agrees": findings.agrees,
        "candidates": [_candidate(candidate, findings) for candidate in findings.candidates.values()],
        "task": findings.reading.assumed,
        "tolerance": {
            "steps": USUAL_STEPS if steps is None else steps,
            "share": USUAL_SHARE if share is None else share,
        },
        "layers": rows,
    }


def _candidate(candidate: CandidateFindings, findings: Findings) -> dict[str, Any]:
    tops = {part.outputs[0]: top_classes(part, candidate, findings) for part in findings.reading.parts}
    status = "another answer" if candidate.changes_answer else "agrees"
    outputs = [
        {
            "name": o.name,
            **o.difference._asdict(),
            **dict(zip(("reference_top", "top"), tops.get(o.counterpart) or (None, None), strict=True)),
        }
        for o in candidate.output_findings
    ]
    return {
        "name": candidate.name,
        "status": "fault" if candidate.has_fault else status if candidate.was_tested else "not compared",
        "changes_answer": candidate.changes_answer or candidate.is_near_tie,
        "near_tie": candidate.is_near_tie,
        "device": candidate.device,
        "problem": candidate.failure or candidate.unavailable or candidate.unjudged or None,
        "outputs": outputs,
    }
