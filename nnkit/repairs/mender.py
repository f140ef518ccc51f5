"""Making the mended forms of a candidate. Whether they are any better is not judged here."""

import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import inputs_for
from nnkit.candidates.twins import Twins
from nnkit.data.samples import Sample
from nnkit.evaluation.evaluator import IMPACT_SAMPLES, Comparing
from nnkit.evaluation.outcomes import LayerTotals, layer_table
from nnkit.evaluation.workers import Workplace
from nnkit.graph import Layer, Network
from nnkit.progress import Progress
from nnkit.quantization.calibration import Calibration, calibrate
from nnkit.quantization.fitting import Fitting
from nnkit.quantization.sweep import Run
from nnkit.repairs.moves import FLOAT_ENDS, PIN, Move, pins, plan_of, widenings
from nnkit.repairs.ranges import with_mended_ranges
from nnkit.repairs.scoring import REFERENCE
from nnkit.repairs.widening import widened
from nnkit.runtime import Config
from nnkit.tasks.reading import NO_ANSWERS, Reading
from nnkit.tensor import Arrays

if TYPE_CHECKING:
    import pandas as pd

MOST_SEARCHED_FOR_FAULTS = 64  # samples


class Mender:
    """`samples` are the reference's inputs, and all that it may fit to. A candidate's config has no passes."""

    def __init__(
        self, reference: Network, given: Network, samples: Sequence[Arrays], reading: Reading, workplace: Workplace
    ) -> None:
        self._reference, self._samples, self._reading, self._workplace = reference, samples, reading, workplace
        self._twins, self._is_other_form = Twins(reference, given, samples[0]), given is not reference

    def with_ranges(self, candidate: Candidate) -> Candidate:
        if not (self._is_other_form and any(tensor.quantization for tensor in candidate.network.activations)):
            return candidate
        return Candidate(with_mended_ranges(candidate.network, self._twins, self._calibration), candidate.config)

    def with_biases(self, candidate: Candidate) -> Candidate:
        return self._fitted(candidate, ())

    def with_weights(self, candidate: Candidate) -> Candidate:
        """And with the biases that suit them."""
        return self._fitted(candidate, self._twins.layers) if self._is_other_form else candidate

    def with_moves(self, candidate: Candidate, moves: Collection[Move]) -> Candidate:
        """The biases are fitted again, since they made up for errors that are now gone."""
        network, config = candidate.network, candidate.config
        if (plan := plan_of(network, moves)) or FLOAT_ENDS in moves:
            network = widened(network, plan, self._twins, self._calibration.extremes, FLOAT_ENDS in moves)
        pinned = config.pin | {move.layers[0]: move.to for move in moves if move.what == PIN}
        return self._fitted(Candidate(network, _pinning(config, pinned, network.layers)), plan)

    def moves(self, candidate: Candidate) -> list[Move]:
        """The form's errors and the backend's are measured apart, since they have different cures."""
        network, found = candidate.network, list[Move]()
        by_definition = Candidate(network, Config(REFERENCE))
        if self._is_other_form:
            # A sample takes about a run for each layer, and rounding errors are much alike on all of them.
            samples = self._samples[: np.clip(2 * len(self._samples) // len(network.layers), 2, IMPACT_SAMPLES)]
            found += widenings(network, self._impacts(self._reference, by_definition, samples))
        if not _runs_by_definition(candidate.config):
            samples = self._inputs(network, self._samples[:MOST_SEARCHED_FOR_FAULTS])
            found += pins(network, self._impacts(network, candidate, samples), REFERENCE)
        return found

    @cached_property
    def _calibration(self) -> Calibration:
        progress = self._workplace.progress
        return calibrate(self._twins.reference, progress.track("Measuring ranges", self._samples), progress)

    def _inputs(self, network: Network, samples: Sequence[Arrays]) -> list[Arrays]:
        return [inputs_for(network, self._twins.pairing, sample) for sample in samples]

    def _impacts(self, reference: Network, candidate: Candidate, samples: Sequence[Arrays]) -> "pd.DataFrame":
        reading = self._reading if reference is self._reference else NO_ANSWERS
        job = Comparing(
            Candidate(reference, Config(REFERENCE)), {"candidate": candidate}, reading=reading, probe=samples[0]
        )
        numbered = [(number, Sample(f"Sample {number}", inputs)) for number, inputs in enumerate(samples)]
        results = self._workplace.results(job, numbered, "Measuring impact")
        return layer_table({"": reduce(operator.add, (LayerTotals.of(one.outcomes["candidate"]) for one in results))})

    def _fitted(self, candidate: Candidate, rounded: Collection[str]) -> Candidate:
        network, twins = candidate.network, self._twins
        device = None if _runs_by_definition(candidate.config) else partial(self._loaded_alone, candidate.config)
        fitting = Fitting(twins.reference, network, twins.layers, rounded=rounded, device=device)
        pairs = list(zip(self._samples, self._inputs(network, self._samples), strict=True))
        return Candidate(fitting.fitted(pairs, self._workplace.progress), candidate.config)

    @contextmanager
    def _loaded_alone(self, config: Config, layer: Layer) -> Iterator[Run]:
        """As a network of its own, which any backend can be given, wherever it runs."""
        inputs = {tensor.name: tensor for tensor in layer.variable_inputs}
        alone = Network((layer,), tuple(inputs.values()), layer.outputs)

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            results = model.loaded.run({t.name: a.copy() for t, a in zip(layer.variable_inputs, arrays, strict=True)})
            return [results[tensor.name] for tensor in layer.outputs]

        with self._workplace.runtime.load(alone, _pinning(config, config.pin, [layer]), progress=Progress()) as model:
            yield run


def _runs_by_definition(config: Config) -> bool:
    return {config.backends[0], *config.pin.values()} == {REFERENCE} and not (config.after_layer or config.options)


def _pinning(config: Config, pinned: dict[str, str], layers: Sequence[Layer]) -> Config:
    return config.replace(pin={layer.name: pinned[layer.name] for layer in layers if layer.name in pinned})
