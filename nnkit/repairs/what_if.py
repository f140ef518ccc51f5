"""`Comparison.what_if`: the repair's search, on one input and with pins alone."""

import math
import statistics
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment, state_after
from nnkit.candidates.twins import Twins
from nnkit.comparison.comparator import warn_of_idle_tolerance
from nnkit.comparison.findings import FALLBACK, CandidateFindings, Findings
from nnkit.comparison.real_run import FAILURES, other_data
from nnkit.display.results import Result
from nnkit.display.story import Section, Story
from nnkit.display.text import count, duration, listed, short
from nnkit.errors import BackendError, InputError
from nnkit.graph import Network
from nnkit.judging.measures import amount, distance
from nnkit.judging.standard import CLOSE, FAULT, Judgement, Observation, Standard
from nnkit.judging.tolerance import Tolerance
from nnkit.passes.dequantizing import converts, is_rounded, spliced
from nnkit.progress import Progress
from nnkit.repairs.moves import PIN, Move
from nnkit.repairs.scoring import Score
from nnkit.repairs.search import Moves, Search
from nnkit.runtime import Config, Recipe, Runtime
from nnkit.timing import seconds_of

TIMED_RUNS = 5


@dataclass(frozen=True, repr=False)
class WhatIf(Result):
    """`config` is the candidate's, with `pinned` on the reference. The errors are the worst output's, in real runs.

    If no set of layers brings the outputs within the tolerance, `reached` is False and every suspect is pinned.
    For a quantized or float16 candidate, `network` is the one to run with `config`: it has `pinned` in float32.
    """

    candidate: str
    reference: str
    config: Config
    pinned: tuple[str, ...]
    reached: bool
    tolerance: float
    unit: str
    error_before: float
    error_after: float
    seconds_before: float
    seconds_after: float
    network: Network | None = None

    def _story(self) -> Story:
        return what_if_story(self)


def what_if(
    findings: Findings, candidate: CandidateFindings, tolerance: Tolerance, recipe: Recipe, progress: Progress
) -> WhatIf:
    config, reference = candidate.config, findings.reference
    if config is None or candidate.unavailable:
        raise InputError(f"{candidate.name} cannot run here, so none of its layers can be moved")
    if findings.is_module:
        raise InputError("No layer can be moved to a module. Compare with its float export as the reference.")
    is_other_form = not all(findings.run.has(finding.layer) for finding in candidate.layers)
    if is_other_form and not any(is_rounded(t) for layer in candidate.network.layers for t in layer.inputs):
        raise InputError(f"{candidate.name} runs another network than the reference, so moving layers cannot help")
    if config.backends[0] == reference and not (config.pin or is_other_form):
        raise InputError(f"{candidate.name} runs on {reference} already, and a Config has one set of options for it")
    given = Candidate(findings.network, config)
    differing = (finding for finding in candidate.ranked(CLOSE, FAULT, FALLBACK) if finding.differs)
    suspects = [layer for finding in differing for layer in finding.evidence.group]
    if is_other_form:
        given = Candidate(candidate.network, config.replace(passes=(), reduce_fp32_to_fp16=False))
        # An exact layer between two in float would round their data again.
        suspects += (layer for layer in candidate.network.layers if not converts(layer))
    if tolerance != findings.tolerance:  # the comparison has warned of its own
        warn_of_idle_tolerance(tolerance, findings.network, [given])
    moves = [Move(PIN, reference, (name,)) for name in dict.fromkeys(layer.name for layer in suspects)]
    with recipe.build() as runtime:
        trials, search = _Trials(runtime, findings, given, tolerance, progress), Search(given, runtime)
        search.start(trials.score, may_fail=True)
        best = search.reach(1, [moves], trials.pinned, most_trials=math.inf)
        before, pinned = trials.worst(given), {move.layers[0] for move in best.moves}
        return WhatIf(
            candidate.name,
            reference,
            best.candidate.config,
            pinned=tuple(layer.name for layer in candidate.network.layers if layer.name in pinned),
            reached=best.score.value == 1,
            tolerance=before.limit.amount,
            unit=before.difference.unit,
            error_before=before.difference.error,
            error_after=best.score.error,
            seconds_before=trials.seconds(given),
            seconds_after=trials.seconds(best.candidate),
            network=best.candidate.network,
        )


class _Trials:
    """On the compared input. They are real runs, so that what is promised is what the returned Config gives."""

    def __init__(
        self, runtime: Runtime, findings: Findings, given: Candidate, tolerance: Tolerance, progress: Progress
    ) -> None:
        self._runtime, self._findings, self._tolerance, self._progress = runtime, findings, tolerance, progress
        self._twins = Twins(findings.network, given.network, findings.run.sources)

    def pinned(self, given: Candidate, moves: Moves) -> Candidate:
        """Another form's pinned layers also go back to float."""
        network, names = given.network, {move.layers[0] for move in moves}
        if network is not self._findings.network:
            layers = (layer for layer in network.layers if layer.name in names and not converts(layer))
            network = spliced(network, {one.name: one for one in map(self._twins.unrounded, layers) if one})
        pin = {layer.name: self._findings.reference for layer in network.layers if layer.name in names}
        options = [*given.config.options, *(self._findings.reference_config.options if pin else ())]
        return Candidate(network, given.config.replace(pin=given.config.pin | pin, options=options))

    def score(self, candidate: Candidate) -> Score:
        self._progress.report("Trying layers on the reference", 0, 0)
        worst = self.worst(candidate)
        return Score(float(worst.verdict != FAULT), worst.difference.error)

    def worst(self, candidate: Candidate) -> Judgement:
        """Of the outputs, before and after a run on other data."""
        run = self._findings.run
        with ExitStack() as stack, suppress(BackendError):
            judgements = self._judge_steps(deployment := self._deploy(candidate, stack))
            with suppress(*FAILURES):
                deployment.run(other_data({name: run.values[name] for name in run.network.inputs}))
            judgements += self._judge_steps(deployment)
            return max(judgements, key=lambda j: (j.verdict == FAULT, j.difference.error / (j.limit.amount or 1)))
        tensor = run.network.output_tensors[0]
        return Standard(run.network, self._tolerance).judge(Observation(tensor, None, run.outputs[tensor.name]))

    def seconds(self, candidate: Candidate) -> float:
        """The median of a few runs after the first; NaN if it does not run."""
        with ExitStack() as stack, suppress(BackendError):
            deployment, runs = self._deploy(candidate, stack), self._progress.track("Timing", range(1 + TIMED_RUNS))
            sources = deployment.sources(self._findings.run.values)
            return statistics.median([seconds_of(deployment.loaded.run, sources) for _ in runs][1:])
        return math.nan

    def _deploy(self, candidate: Candidate, stack: ExitStack) -> Deployment:
        run = self._findings.run
        return Deployment(candidate, run.network, self._runtime, stack, self._progress, self._tolerance, run.sources)

    def _judge_steps(self, deployment: Deployment) -> list[Judgement]:
        judgements, state = [], None
        for run in self._findings.runs:
            results = deployment.run(run.values, state)
            judgements += [output.judgement for output in deployment.judge(results, run.outputs)]
            state = state_after(deployment.network, results)
        return judgements


def what_if_story(result: WhatIf) -> Story:
    name, limit = short(result.candidate), amount(result.tolerance, result.unit)
    layers = count(len(result.pinned), "layer")
    if not result.reached:
        headline = f"Even with {layers} pinned to {result.reference}, {name}'s outputs are not within {limit}."
    elif result.pinned:
        headline = f"Pinning {layers} to {result.reference} brings {name}'s outputs within {limit}."
    else:
        headline = f"{name}'s outputs are within {limit} already."

    def outcome(error: float, seconds: float) -> str:
        return "does not run" if math.isnan(seconds) else f"{distance(error, result.unit)}, {duration(seconds)} a run"

    caveat = "This holds for the compared input. nk.evaluate tries the returned config on others."
    facts = [
        ("Pin", listed(map(short, result.pinned), 8) or "nothing"),
        ("Before", outcome(result.error_before, result.seconds_before)),
        ("After", outcome(result.error_after, result.seconds_after)),
    ]
    return Story(headline, [Section("", facts, "good" if result.reached else "warning")], [caveat])
