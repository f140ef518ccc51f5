"""A comparison in words: what happened to the answer, each cause once with its layers, and what to do next."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnkit.comparison.causes.cause import CLIPPING, CONFIRMED, ERROR, LIKELY, NOISE
from nnkit.comparison.findings import FALLBACK, JUDGED, MISSING, CandidateFindings, Findings, LayerFinding
from nnkit.comparison.impact import NEGLIGIBLE
from nnkit.display.story import NEXT, Fact, Section, Story
from nnkit.display.text import brief_names, count, excerpt, figure, listed, percent, short
from nnkit.judging.measures import OF_RANGE, STEPS, amount, distance
from nnkit.judging.standard import CLOSE, EXACT, FAULT, USUAL_SHARE, USUAL_STEPS
from nnkit.tasks import Classification, Task
from nnkit.tasks.task import CHANGED, SAME, Change, real_outputs

MOST_CAUSES, MOST_LAYERS, MOST_OUTPUTS = 4, 5, 4
TONES = {EXACT: "good", CLOSE: "good", FAULT: "error"}


def comparison_story(findings: Findings) -> Story:
    sections = [_section(candidate, findings) for candidate in findings.candidates.values()]
    sections += [_untested(name, f"It is unavailable: {why}") for name, why in findings.left_out.items()]
    return Story(
        _headline(findings), sections, [*_borrowed(findings), findings.reading.assumed], _how_to_read(findings)
    )


def layer_names(layers: Iterable[str]) -> dict[str, str]:
    """What every summary calls each layer, from the names of all of its network's."""
    return brief_names(layers)


class _Places:
    """Where a candidate's layers are, in words."""

    def __init__(self, candidate: CandidateFindings) -> None:
        self.names = layer_names(finding.layer.name for finding in candidate.layers)
        self.numbers = {finding: number for number, finding in enumerate(candidate.layers)}

    def of(self, finding: LayerFinding) -> str:
        source = f", of {short(finding.source)}" * bool(finding.source)
        return f"{self.names[finding.layer.name]} (layer {self.numbers[finding]}, {finding.layer.op}{source})"

    def of_several(self, findings: Sequence[LayerFinding]) -> str:
        return listed((f"{self.names[one.layer.name]} (layer {self.numbers[one]})" for one in findings), MOST_LAYERS)


def _headline(findings: Findings) -> str:
    groups = defaultdict(list)
    for candidate in findings.candidates.values():
        groups[_conclusion(candidate, findings)].append(short(candidate.name))
    sentences = [f"{listed(names, 6)} {words[len(names) > 1]}." for (_, *words), names in sorted(groups.items())]
    size = len(findings.network.layers)
    # Another form numbers its own layers, so a count of the reference's would mislead.
    is_shared = all(len(candidate.layers) in (0, size) for candidate in findings.candidates.values())
    about = ["a module" if findings.is_module else count(size, "layer") * is_shared]
    remark = ", ".join(filter(None, [*about, "seeded random input" * findings.random_input]))
    return f"{short(findings.network.name)}{f' ({remark})' * bool(remark)}: {' '.join(sentences)}"


def _conclusion(candidate: CandidateFindings, findings: Findings) -> tuple[int, str, str]:
    """Its place in the headline, the worst first, and what is said of one candidate and of several."""
    reference, judged = findings.reference, sum(not finding.is_added for finding in candidate.having(*JUDGED))
    scope = ""
    if missing := len(_undumped(candidate)):
        scope = f" (only {judged} of {count(judged + missing, 'layer')} dumped)"
    elif fallen := len(candidate.having(FALLBACK)):
        scope = f" on the {judged} of {count(judged + fallen, 'layer')} that it ran" * (not candidate.has_fault)
    if candidate.has_fault:
        return 0, f"disagrees with {reference}{scope}", f"disagree with {reference}{scope}"
    if not candidate.was_tested:
        return 3, f"could not be compared with {reference}", f"could not be compared with {reference}"
    if candidate.changes_answer or candidate.is_near_tie:
        why = "which was at a near tie" if candidate.is_near_tie else "though no layer does more than round"
        answer = f"another answer than {reference}, {why}{scope}"
        return 1, f"gives {answer}", f"give {answer}"
    return 2, f"agrees with {reference}{scope}", f"agree with {reference}{scope.replace('it ran', 'each ran')}"


def _undumped(candidate: CandidateFindings) -> list[LayerFinding]:
    return [finding for finding in candidate.having(MISSING) if not finding.is_added]


def _untested(name: str, why: str) -> Section:
    return Section(f"{short(name)}: not compared", [("Why", why)], "warning")


def _section(candidate: CandidateFindings, findings: Findings) -> Section:
    if candidate.unavailable and not candidate.has_fault:
        return _untested(candidate.name, f"It is unavailable: {candidate.unavailable}")
    if candidate.unjudged and not candidate.has_fault:
        return _untested(candidate.name, _sentence(candidate.unjudged))
    if not (candidate.was_tested or candidate.has_fault):
        why = f"It ran none of the layers ({_refusals(candidate.layers)})." if candidate.layers else "It has no layers."
        return _untested(candidate.name, why)
    backend = candidate.config.backends[0] if candidate.config else ""
    device = ": ".join(filter(None, ["" if candidate.name.startswith(backend) else backend, candidate.device]))
    places, is_wrong = _Places(candidate), candidate.has_fault or candidate.changes_answer
    culprits = candidate.ranked(FAULT) if candidate.has_fault else candidate.ranked(CLOSE) * is_wrong
    harmless = [] if culprits and not candidate.has_fault else candidate.ranked(CLOSE)
    facts = [*_answer(candidate, findings), *_causes(culprits, places), *_rounding(harmless, places)]
    facts += [("Note", _sentence(note)) for note in (candidate.unjudged, *candidate.notes) if note]
    facts += _next(candidate, findings, [places.numbers[finding] for finding in culprits])
    details = [*_tally(candidate), *_allowances(candidate), *_unprobed(candidate)] if candidate.layers else []
    tone = "error" if is_wrong else "warning" if candidate.is_near_tie else "good"
    title = f"{short(candidate.name)}: {_gist(candidate)}"
    return Section(title, facts, tone, [*details, *[("Runs on", device)] * bool(device)])


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _gist(candidate: CandidateFindings) -> str:
    if faults := candidate.having(FAULT):
        return f"fault in {count(len(faults), 'layer')}" + ", and the answer changes" * candidate.changes_answer
    if candidate.failure:
        return "fault"
    flip = ", but the answer changes" * candidate.changes_answer + ", but a near tie flips" * candidate.is_near_tie
    scope = " in the layers that it ran" if candidate.having(FALLBACK) else ""
    scope = " in the tensors that were dumped" if _undumped(candidate) else scope
    return f"close{flip}" if candidate.having(CLOSE) else f"exact{scope}{flip}"


def _tally(candidate: CandidateFindings) -> Iterator[Fact]:
    counts = Counter(finding.verdict for finding in candidate.layers if not finding.is_added)
    words = {EXACT: "exact", CLOSE: "close", FAULT: "at fault", FALLBACK: "not run by it", MISSING: "not dumped"}
    yield "Layers", ", ".join(f"{counts[verdict]} {word}" for verdict, word in words.items() if counts[verdict])
    if fallen := candidate.having(FALLBACK):
        backends = listed(dict.fromkeys(finding.backend for finding in fallen))
        operators = listed(op for op, _ in Counter(finding.layer.op for finding in fallen).most_common())
        yield "Fallback", f"{operators} ran on {backends} instead ({_refusals(fallen)})."


def _refusals(fallen: Sequence[LayerFinding]) -> str:
    reasons = [reason for reason, _ in Counter(finding.cause.explanation for finding in fallen).most_common()]
    others = f"; and {count(len(reasons) - 2, 'other reason')}" if len(reasons) > 2 else ""
    return "; ".join(excerpt(reason.rstrip("."), 140) for reason in reasons[:2]) + others


def _causes(culprits: Sequence[LayerFinding], places: _Places) -> Iterator[Fact]:
    """Each with its worst layer, whose explanation need not be the others' word for word."""
    by_cause = defaultdict(list)
    for finding in culprits:
        by_cause[finding.cause[: 3 if finding.cause.name == ERROR else 2]].append(finding)
    groups = list(by_cause.values())
    for worst, *others in groups[:MOST_CAUSES]:
        yield "Cause", _why(worst, places.names)
        yield "", f"{'Worst in' if others else 'In'} {_where(worst, places)}"
        if worst.verdict == FAULT and (reason := worst.judgement.limit.reason) and not worst.judgement.breach:
            yield "", _sentence(f"it is held to {amount(worst.judgement.limit.amount, worst.isolated.unit)}: {reason}")
        if others:
            yield "", f"Also in {places.of_several(others)}."
    if rest := [finding for group in groups[MOST_CAUSES:] for finding in group]:
        causes = listed(dict.fromkeys(finding.cause.name for finding in rest))
        yield "Also", f"{places.of_several(rest)}, put down to: {causes}."


def _rounding(close: Sequence[LayerFinding], places: _Places) -> Iterator[Fact]:
    if close:
        causes = listed(dict.fromkeys(finding.cause.name for finding in close if finding.cause.name))
        where = f"{len(close)} layers, most of all " * (len(close) > 1) + places.of_several(close[:1])
        yield "Rounding", f"In {where}{': ' * bool(causes)}{causes}."


def _next(candidate: CandidateFindings, findings: Findings, culprits: Sequence[int]) -> Iterator[Fact]:
    which = [repr(candidate.name)] * (len(findings.candidates) > 1)
    is_quantizing = any(candidate.layers[number].cause.name in (NOISE, CLIPPING) for number in culprits[:1])
    if candidate.having(FAULT) and not is_quantizing:
        detail = f".detail({', '.join([str(culprits[0]), *which])})"
        steps = [f"`{detail}.plot()` shows where it differs."]
        is_the_files = candidate.layers[culprits[0]].evidence.is_other_form or findings.is_module
        if candidate.config and candidate.config.backends[0] != findings.reference and not is_the_files:
            steps.append(f"`.what_if({', '.join(which)})` finds the layers to pin to {findings.reference}.")
        yield NEXT, " ".join(steps)
    elif culprits or candidate.is_near_tie:
        repair = ", and `nk.repair` mends it" * bool(culprits and candidate.config)
        yield NEXT, f"`nk.evaluate` tells how often the answer changes{repair}."


def _where(finding: LayerFinding, places: _Places) -> str:
    error, unit, differing = finding.isolated[:3]
    if error in (0, math.inf):
        return f"{places.of(finding)}."
    lean = f", {_mean(finding)} on average" if abs(finding.isolated.mean) > error / 4 else ""
    impact = f" Alone, it {_effect(finding)}." if finding.impact >= 0 else ""
    extent = f"{percent(differing)} of its values differ, by up to {amount(error, unit)}{lean}"
    return f"{places.of(finding)}: {extent}.{impact}"


def _mean(finding: LayerFinding) -> str:
    mean = finding.isolated.mean
    return f"{amount(abs(mean), finding.isolated.unit)} too {'low' if mean < 0 else 'high'}"


def _effect(finding: LayerFinding) -> str:
    if finding.impact == math.inf:
        return "ruins the outputs"
    if finding.impact <= NEGLIGIBLE:
        return "hardly moves the outputs" if finding.impact else "leaves the outputs as they are"
    return f"moves the outputs by {percent(finding.impact)}"


def _unprobed(candidate: CandidateFindings) -> Iterator[Fact]:
    if left := [finding for finding in candidate.having(CLOSE, FAULT) if math.isnan(finding.impact)]:
        numbers = listed((str(candidate.layers.index(finding)) for finding in left), 8)
        yield "Impact", f"Not measured for {count(len(left), 'layer')} ({numbers}), where the table has NaN."


def _why(finding: LayerFinding, names: Mapping[str, str]) -> str:
    name, confidence, explanation = finding.cause
    for layer in finding.evidence.group:
        explanation = explanation.replace(layer.name, names.get(layer.name) or short(layer.name))
    explanation = ", ".join(filter(None, (explanation, finding.evidence.occasion)))
    if name == ERROR:
        return excerpt(explanation)
    sureness = {CONFIRMED: ", confirmed", LIKELY: ", likely"}.get(confidence, "")
    return f"{name[0].upper()}{name[1:]}{sureness}: it {excerpt(explanation)}."


def _allowances(candidate: CandidateFindings) -> Iterator[Fact]:
    by_reason = defaultdict(list)
    for finding in candidate.having(CLOSE):
        if finding.judgement.limit.reason:
            by_reason[finding.judgement.limit.reason].append(finding)
    for reason, group in list(by_reason.items())[:MOST_CAUSES]:
        widest = max(group, key=lambda finding: finding.judgement.limit.amount)
        limit = amount(widest.judgement.limit.amount, widest.isolated.unit)
        yield "Tolerance", f"Up to {limit} counts as close in {count(len(group), 'layer')}: {reason.rstrip('.')}."


def _answer(candidate: CandidateFindings, findings: Findings) -> Iterator[Fact]:
    outputs = {output.counterpart: output for output in candidate.output_findings}
    if not outputs:
        failure = "the real run fails" if candidate.having(FAULT) else excerpt(candidate.failure).rstrip(".")
        yield "Answer", f"None: {failure}." if candidate.failure else "Unknown: the outputs were not dumped."
        return
    if len(outputs) > 1 and not any(output.difference.error for output in outputs.values()):
        yield "Answer", f"The same: all {len(outputs)} outputs are identical."
        return
    judged = [
        (part, change, max(found, key=lambda output: output.difference.error))
        for part, change in zip(findings.reading.parts, candidate.verdict.changes, strict=True)
        if (found := [outputs[name] for name in part.outputs if name in outputs])
    ]
    judged.sort(key=lambda one: (-one[1].state, one[2].difference.error < math.inf, not one[2].difference.error))
    for number, (part, change, output) in enumerate(judged[:MOST_OUTPUTS]):
        subject = "The output" if len(outputs) == 1 else f"Output {short(output.name)}"
        error, unit = output.difference[:2]
        state = "has a NaN, an infinity or a wrong shape" if error == math.inf else f"is {distance(error, unit)}"
        said = "" if candidate.is_spoilt else _change(part, change, candidate, findings)
        yield "" if number else "Answer", f"{said} {subject} {state}.".strip()
    is_far = candidate.verdict.worst.state != SAME or not all(output.is_close for output in outputs.values())
    if is_far and not candidate.has_fault:
        yield "", "No layer is to blame: small differences add up along the network."


def _change(part: Task, change: Change, candidate: CandidateFindings, findings: Findings) -> str:
    tops = top_classes(part, candidate, findings)
    if not tops or (change.state == CHANGED and tops[0] == tops[1]):
        return f"{'The same.' if change.state == SAME else 'Changes.'} {change.words} {change.closeness}".strip()
    theirs, ours = (f"{n} ({short(part.names[n])})" if part.names.get(n) else str(n) for n in tops)
    top = "highest value's index" if part.is_guess else "top class"
    if change.state == SAME:
        return f"The same: the {top} is {ours}."
    return f"Changes: the {top} is {ours}, where {findings.reference} has {theirs}. {change.closeness}".strip()


def top_classes(part: Task, candidate: CandidateFindings, findings: Findings) -> tuple[int, ...]:
    """The reference's and the candidate's, if the part is one row of scores."""
    if type(part) is not Classification or part.rows > 1 or candidate.is_spoilt:
        return ()
    sides = (findings.run.outputs, findings.run.outputs | (candidate.outputs_as_reference or candidate.outputs))
    return tuple(part.brief(part.read(real_outputs(findings.reading.tensors, side))) for side in sides)


def _borrowed(findings: Findings) -> Iterator[str]:
    run = findings.run
    if 0 < run.layers_run < (total := len(run.network.layers)):
        yield f"The reference, {run.backend}, ran {run.layers_run} of the {total} layers, and fell back for the others."


def _how_to_read(findings: Findings) -> str:
    units = {finding.isolated.unit for candidate in findings.candidates.values() for finding in candidate.layers}
    steps, share, limits = findings.tolerance.steps, findings.tolerance.share, []
    steps, share = USUAL_STEPS if steps is None else steps, USUAL_SHARE if share is None else share
    if STEPS in units:
        limits.append(f"{amount(steps, STEPS)} (a step is the smallest change that a quantized value can make)")
    if OF_RANGE in units or not limits:
        limits.append(f"{figure(share)} of a float tensor's range")
    if any(finding.evidence.is_other_form for one in findings.candidates.values() for finding in one.layers):
        limits.append("what another form's own types and steps explain")
    return (
        f"Each layer is judged alone, with both sides given the same inputs, so it is never blamed for an earlier one, "
        f"and the real run must give what the layers gave. Exact means equal values. Close means rounding, within "
        f"{' or '.join(limits)}. Anything else is a fault. "
        f"A cause is confirmed if an experiment reproduced the layer's output, and likely if a pattern points to it."
    )


def layer_story(candidate: CandidateFindings, finding: LayerFinding) -> Story:
    isolated, cumulative, places = finding.isolated, finding.cumulative, _Places(candidate)
    facts = [("Ran on", finding.backend)]
    if finding.cause.name:
        facts.append(("Why", _why(finding, places.names)))
    elif finding.cause.explanation:
        facts.append(("Why", finding.cause.explanation))
    if finding.evidence.is_comparable:
        quality = f"; SQNR {isolated.sqnr:.1f} dB, cosine {isolated.cosine:.4f}" if math.isfinite(isolated.sqnr) else ""
        reason = f": {finding.judgement.limit.reason}" if finding.judgement.limit.reason else ""
        facts += [
            ("Isolated", f"{distance(*isolated[:2])}; {percent(isolated.differing)} of the values differ{quality}"),
            ("Cumulative", "no counterpart" if math.isnan(cumulative.error) else distance(*cumulative[:2])),
            ("Mean error", _mean(finding) if abs(isolated.mean) > 0 else "none"),
            ("Impact", f"alone, it {_effect(finding)}" if finding.impact >= 0 else "not measured"),
            ("Tolerance", f"{amount(finding.judgement.limit.amount, isolated.unit)}{reason}"),
            ("Saturated", f"{percent(finding.evidence.saturation)} of the values"),
        ]
    title = f"{short(candidate.name)}: {finding.verdict}"
    return Story(places.of(finding), [Section(title, facts, TONES.get(finding.verdict, "info"))])
