"""Making the mended forms of a candidate. Whether they are any better is not judged here."""

import math
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain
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
from nnkit.graph.network import Metadata
from nnkit.judging.measures import measure
from nnkit.passes.dequantizing import converts, is_rounded, spliced
from nnkit.progress import Progress
from nnkit.quantization.calibration import Calibration, calibrate
from nnkit.quantization.fitting import Fitting
from nnkit.quantization.fragile import LARGEST_HALF
from nnkit.quantization.sweep import Run
from nnkit.repairs.moves import (
    FLOAT_ENDS,
    PIN,
    USUAL_SLOWDOWNS,
    WEIGHTS,
    Move,
    by_worth,
    in_float_instead,
    pins,
    plan_of,
    widenings,
    work_of,
)
from nnkit.repairs.ranges import with_mended_ranges, with_room_for_pairs
from nnkit.repairs.scoring import REFERENCE
from nnkit.repairs.sensitivity import Block, sensitive_blocks
from nnkit.repairs.site import Site
from nnkit.repairs.widening import widened
from nnkit.runtime import Config
from nnkit.tasks.reading import NO_ANSWERS, Reading
from nnkit.tensor import Arrays, Tensor

if TYPE_CHECKING:
    import pandas as pd

MOST_SEARCHED_FOR_FAULTS = 64  # samples
# In operations. They bound the samples for the steps that are repeated: a probe of each block, and each trial's fit.
PROBING_WORK, FITTING_WORK = 5e11, 2e10
FEWEST_FITTED = 8
# The types that data may go to, each with the most of float's time at which it is of use. Float loses the least.
SLOWEST_BESIDE_FLOAT = {"int16": 1.1, "dynamic": 0.9, "float": 1}


class Mender:
    """`samples` are the reference's inputs, and all that it may fit to. A candidate's config has no passes.

    Unless the backend `deviates` from the operators' definitions, those stand in for it.
    """

    def __init__(
        self,
        twins: Twins,
        is_other_form: bool,
        samples: Sequence[Arrays],
        reading: Reading,
        site: Site,
        workplace: Workplace,
        deviates: bool,
    ) -> None:
        self._samples, self._reading, self._site, self._workplace = samples, reading, site, workplace
        self._twins, self._is_other_form, self._deviates = twins, is_other_form, deviates

    def with_ranges(self, candidate: Candidate) -> Candidate:
        if not (self._is_other_form and any(tensor.quantization for tensor in candidate.network.activations)):
            return candidate
        return Candidate(with_mended_ranges(candidate.network, self._twins, self._calibration), candidate.config)

    def with_biases(self, candidate: Candidate) -> Candidate:
        return self._fitted(candidate, (), self._samples)

    def with_weights(self, candidate: Candidate) -> Candidate:
        """And with the biases that suit them."""
        return self._fitted(candidate, self._twins.layers, self._samples) if self._is_other_form else candidate

    def without_saturation(self, candidate: Candidate) -> Candidate:
        """For a runtime that adds to the error, as it does if its CPU adds pairs of products in 16 bits."""
        if not (self._deviates and self._site.takes_files):
            return candidate
        network = with_room_for_pairs(candidate.network, self._twins)
        changed = {layer.name for layer in set(network.layers) - set(candidate.network.layers)}
        return self._fitted(Candidate(network, candidate.config), changed, self._samples) if changed else candidate

    def with_moves(self, candidate: Candidate, moves: Collection[Move]) -> Candidate:
        """The biases are fitted again, since they made up for errors that are now gone."""
        network, config = self._widened(candidate.network, moves), candidate.config
        pinned = config.pin | {move.layers[0]: move.to for move in moves if move.what == PIN}
        samples = self._samples[: max(int(FITTING_WORK / work_of(network.layers)), FEWEST_FITTED)]
        moved = Candidate(network, _pinning(config, pinned, network.layers))
        return self._fitted(moved, plan_of(candidate.network, moves), samples)

    def ways_to_run_whole(self, candidate: Candidate) -> Iterator[frozenset[Move]]:
        """For the layers that a runtime refuses in their types, the cheapest first."""
        network = replace(candidate.network)  # which has no file, to be refused whole
        refused = tuple(name for name in self._site.refused(network) if not converts(network.layer(name)))
        for moves in ([Move(WEIGHTS, "int8", refused)], in_float_instead(Move(PIN, layers=refused))):
            if plan_of(network, moves):
                yield frozenset(moves)

    def against_overflow(self, candidate: Candidate) -> frozenset[Move]:
        """A CPU may compute float16 layers in float32, and so hide what would ruin them on a GPU."""

        def overflows(tensor: Tensor) -> bool:
            theirs = self._twins.pairing.get(tensor.name) if tensor.dtype == np.float16 else None
            return bool(theirs and max(map(abs, self._calibration.extremes[theirs.tensor.name])) > LARGEST_HALF)

        layers = (layer for layer in candidate.network.layers if self._is_other_form and not converts(layer))
        names = tuple(one.name for one in layers if any(map(overflows, (*one.variable_inputs, *one.outputs))))
        return frozenset(in_float_instead(Move(PIN, layers=names)) if names else ())

    def tiers(self, candidate: Candidate) -> list[list[Move]]:
        """Sets of moves that the backend runs, each in order of worth. Their types come in order of its time."""
        network, tiers = candidate.network, self._widenings(candidate.network) if self._is_other_form else []
        cures = list[Move]()
        if self._deviates:
            samples = self._inputs(network, self._samples[:MOST_SEARCHED_FOR_FAULTS])
            cures += pins(network, self._impacts(network, candidate, samples), REFERENCE)
        if self._site.takes_files:
            cures = self._offered(network, [move for pin in cures for move in in_float_instead(pin)])
        tiers = [by_worth(tier) for tier in (*tiers, [*chain(*tiers[-1:]), *cures] if cures else []) if tier]
        if self._is_other_form and any(map(is_rounded, (*network.input_tensors, *network.output_tensors))):
            tiers += [[FLOAT_ENDS, *tier] for tier in tiers]  # the network's own ends change only if they must
        return tiers

    def _widenings(self, network: Network) -> list[list[Move]]:
        blocks = self._blocks(network)
        if not self._site.is_device:
            return [list(widenings(network, blocks, *usual)) for usual in USUAL_SLOWDOWNS.items()]
        offered = {to: self._offered(network, widenings(network, blocks, to, 1)) for to in SLOWEST_BESIDE_FLOAT}
        forms = {to: self._widened(network, moves) for to, moves in offered.items() if any(m.to == to for m in moves)}
        every = (network, *forms.values())
        timed = [(self._site.unpinned(form), self._inputs(form, self._samples[:1])[0]) for form in every]
        before, *after = self._site.seconds(timed, self._workplace.progress)
        times = {to: seconds for to, seconds in zip(forms, after, strict=True) if seconds > 0}
        useful = [to for to in times if times[to] <= SLOWEST_BESIDE_FLOAT[to] * times.get("float", math.inf)]
        tiers = [[move for move in offered["int16"] if move.what == WEIGHTS]]
        for to in sorted(useful, key=lambda to: (to == "float", times[to])):
            allowed, slowdown = {move[:3] for move in offered[to]}, np.nan_to_num(times[to] / before - 1)
            tiers.append([move for move in widenings(network, blocks, to, slowdown) if move[:3] in allowed])
        return tiers

    def _offered(self, network: Network, moves: Iterable[Move]) -> list[Move]:
        """Those that leave their layers on the backend."""
        moves = list(moves)
        refused = self._site.refused(self._widened(network, moves)) if moves else frozenset()
        return [move for move in moves if refused.isdisjoint(move.layers) or move[:2] == (WEIGHTS, "int8")]

    def _widened(self, network: Network, moves: Collection[Move]) -> Network:
        if not ((plan := plan_of(network, moves)) or FLOAT_ENDS in moves):
            return network
        return widened(network, plan, self._twins, self._calibration.extremes, FLOAT_ENDS in moves)

    def _blocks(self, network: Network) -> list[Block]:
        pairing, reading = self._twins.pairing, self._reading

        def as_reference(real: Arrays) -> Arrays:
            return {pairing[name].tensor.name: pairing[name].as_theirs(real[name]) for name in real if name in pairing}

        def distance(ours: Arrays, right: Arrays) -> float:
            ours, right = as_reference(ours), as_reference(right)
            errors = {name: measure(ours[name], right[name]).relative for name in right}
            if len(right) == len(reading.tensors) and all(map(math.isfinite, errors.values())):
                errors |= reading.movements(reading.read_real(ours), reading.read_real(right), {})
            return max(errors.values(), default=0)

        count = np.clip(int(PROBING_WORK / (len(network.layers) / 3 * work_of(network.layers))), 2, IMPACT_SAMPLES)
        samples = self._inputs(spliced(network, {}, float_ends=True), self._samples[:count])
        return sensitive_blocks(network, self._twins.unrounded, samples, distance, self._workplace.progress)

    @cached_property
    def _calibration(self) -> Calibration:
        progress = self._workplace.progress
        return calibrate(self._twins.reference, progress.track("Measuring ranges", self._samples), progress)

    def _inputs(self, network: Network, samples: Sequence[Arrays]) -> list[Arrays]:
        return [inputs_for(network, self._twins.pairing, sample) for sample in samples]

    def _impacts(self, reference: Network, candidate: Candidate, samples: Sequence[Arrays]) -> "pd.DataFrame":
        reading = NO_ANSWERS if self._is_other_form else self._reading
        job = Comparing(
            Candidate(reference, Config(REFERENCE)), {"candidate": candidate}, reading=reading, probe=samples[0]
        )
        numbered = [(number, Sample(f"Sample {number}", inputs)) for number, inputs in enumerate(samples)]
        results = self._workplace.results(job, numbered, "Measuring impact")
        return layer_table({"": reduce(operator.add, (LayerTotals.of(one.outcomes["candidate"]) for one in results))})

    def _fitted(self, candidate: Candidate, rounded: Collection[str], samples: Sequence[Arrays]) -> Candidate:
        network, twins = candidate.network, self._twins
        device = partial(self._loaded_alone, candidate) if self._deviates else None
        fitting = Fitting(twins.reference, network, twins.layers, rounded=rounded, device=device)
        pairs = list(zip(samples, self._inputs(network, samples), strict=True))
        return Candidate(fitting.fitted(pairs, self._workplace.progress), candidate.config)

    @contextmanager
    def _loaded_alone(self, candidate: Candidate, layer: Layer) -> Iterator[Run]:
        """As a network of its own, which any backend can be given, wherever it runs."""
        inputs = {tensor.name: tensor for tensor in layer.variable_inputs}
        config, metadata = candidate.config, Metadata(format=candidate.network.metadata.format)
        alone = Network((layer,), tuple(inputs.values()), layer.outputs, metadata=metadata)

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            results = model.loaded.run({t.name: a.copy() for t, a in zip(layer.variable_inputs, arrays, strict=True)})
            return [results[tensor.name] for tensor in layer.outputs]

        with self._workplace.runtime.load(alone, _pinning(config, config.pin, [layer]), progress=Progress()) as model:
            yield run


def runs_by_definition(config: Config) -> bool:
    return {config.backends[0], *config.pin.values()} == {REFERENCE} and not (config.after_layer or config.options)


def _pinning(config: Config, pinned: dict[str, str], layers: Sequence[Layer]) -> Config:
    return config.replace(pin={layer.name: pinned[layer.name] for layer in layers if layer.name in pinned})
