"""Trying a candidate with some of its layers pinned to the reference."""

import functools
import math
import statistics

from nnkit.analysis.comparison.baseline import Baseline, OutputFinding
from nnkit.analysis.comparison.findings import CandidateFindings, Findings
from nnkit.analysis.comparison.pairing import pair_by_name
from nnkit.analysis.comparison.pinning import WhatIf, few_enough, suspects
from nnkit.analysis.metrics import Difference, Tolerance, unit_of
from nnkit.analysis.recording import seconds_of
from nnkit.api.runtime import Recipe, Runtime
from nnkit.errors import BackendError, InputError
from nnkit.progress import Progress
from nnkit.runtime.config import Config

TIMED_RUNS = 5


def what_if(
    findings: Findings, candidate: CandidateFindings, tolerance: Tolerance, recipe: Recipe, progress: Progress
) -> WhatIf:
    config, reference = candidate.config, findings.reference
    if config is None or candidate.unavailable:
        raise InputError(f"{candidate.name} cannot run here, so none of its layers can be moved")
    if not all(findings.run.has(finding.layer) for finding in candidate.layers):
        raise InputError(
            f"{candidate.name} runs another network than the reference, so moving layers cannot close the gap"
        )
    if config.backends[0] == reference and not config.pin:
        raise InputError(f"{candidate.name} runs on {reference} already, and a Config has one set of options for it")
    with recipe.build() as runtime:
        trials = _Trials(runtime, findings, config, tolerance, progress)
        pinned = few_enough(suspects(candidate), trials.suffices)
        before, after = trials.worst(frozenset()), trials.worst(pinned)
        return WhatIf(
            candidate.name,
            reference,
            trials.config(pinned),
            pinned=tuple(layer.name for layer in candidate.network.layers if layer.name in pinned),
            reached=trials.suffices(pinned),
            tolerance=before.tolerance,
            unit=before.difference.unit,
            error_before=before.difference.error,
            error_after=after.difference.error,
            seconds_before=trials.seconds(frozenset()),
            seconds_after=trials.seconds(pinned),
        )


class _Trials:
    """Real, fused runs, so that what is promised is what the returned Config gives."""

    def __init__(
        self, runtime: Runtime, findings: Findings, config: Config, tolerance: Tolerance, progress: Progress
    ) -> None:
        self._runtime, self._findings, self._config, self._progress = runtime, findings, config, progress
        self._network = findings.network
        self._baseline = Baseline(findings.run, pair_by_name(self._network, self._network), tolerance)
        self._inputs = {name: findings.run.values[name] for name in self._network.inputs}
        self.worst = functools.cache(self._worst_output)

    def config(self, pinned: frozenset[str]) -> Config:
        reference = self._findings.reference
        pin = {layer.name: reference for layer in self._network.layers if layer.name in pinned}
        options = [*self._config.options, *(self._findings.reference_config.options if pin else ())]
        return self._config.replace(pin=self._config.pin | pin, options=options)

    def suffices(self, pinned: frozenset[str]) -> bool:
        output = self.worst(pinned)
        return output.difference.error <= output.tolerance

    def seconds(self, pinned: frozenset[str]) -> float:
        """The median of a few runs after the first; NaN if it does not run."""
        try:
            with self._runtime.load(self._network, self.config(pinned), progress=self._progress) as model:
                runs = self._progress.track("Timing", range(1 + TIMED_RUNS))
                times = [seconds_of(model.run, self._inputs) for _ in runs]
        except BackendError:
            return math.nan
        return statistics.median(times[1:])

    def _worst_output(self, pinned: frozenset[str]) -> OutputFinding:
        self._progress.report("Trying layers on the reference", self.worst.cache_info().currsize, 0)
        try:
            with self._runtime.load(self._network, self.config(pinned), progress=self._progress) as model:
                outputs = self._baseline.judge_outputs(self._network, model.run(self._inputs))
        except BackendError:
            tensor = self._network.output_tensors[0]
            failure = Difference(math.inf, unit_of(tensor.dtype))
            return OutputFinding(tensor.name, failure, self._baseline.tolerance_for(tensor), None)
        return max(outputs, key=lambda o: (o.difference.error > o.tolerance, o.difference.error / (o.tolerance or 1)))
