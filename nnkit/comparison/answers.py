"""The reference's answer beside each candidate's."""

from collections.abc import Mapping

from nnkit.candidates.outputs import spans_of
from nnkit.comparison.findings import Findings
from nnkit.tasks.answer import Answer
from nnkit.tasks.reading import Reading, photo_of


def answers_of(findings: Findings, class_names: Mapping[int, str]) -> Answer:
    """A candidate that did not give every output is left out. Without names, those that `compare` got serve."""
    run = findings.run
    reading = Reading.of_run(run.network, run.outputs, class_names, findings.task) if class_names else findings.reading
    theirs, shapes = reading.read(run.outputs, run.sources), {name: array.shape for name, array in run.outputs.items()}
    sides = [reading.sides(f"{findings.reference} (reference)", theirs)]
    for name, candidate in findings.candidates.items():
        if shapes == {output: array.shape for output, array in candidate.outputs_as_reference.items()}:
            ours = reading.read(candidate.outputs_as_reference)
            verdict = reading.judge(ours, theirs, spans_of(candidate.output_findings))
            sides.append(
                reading.sides(name, ours, theirs, (candidate.verdict if candidate.is_spoilt else verdict).changes)
            )
    return Answer.of_runs(sides, photo_of(run.network, run.values, findings.is_bgr))
