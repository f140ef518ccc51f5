"""Is this error rounding? One ordered list of rules decides, wherever nnkit asks. docs/verdicts.md has it in words."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.graph import Layer, Network
from nnkit.judging import rounding
from nnkit.judging.measures import OF_RANGE, Difference, centre_of, measure, span_of, unit_of
from nnkit.judging.mismatch import Mismatch
from nnkit.judging.tolerance import Tolerance
from nnkit.judging.truth import is_as_near_the_truth
from nnkit.tensor import Arrays, Tensor

EXACT, CLOSE, FAULT = "exact", "close", "fault"
USUAL_STEPS, USUAL_SHARE, OTHER_PRECISION_SHARE = 1, 1e-4, 0.1


class Limit(NamedTuple):
    """The largest error that is still close and, if that is not the usual one, why."""

    amount: float
    reason: str = ""


class Noise(NamedTuple):
    """What a region's own types and steps allow, as a share of the range, and whether they explain its error."""

    share: float
    is_explained: bool


@dataclass(frozen=True, eq=False)
class Observation:
    """What something made of a tensor, beside what it should have.

    Args:
        actual: None if it made nothing.
        inputs: What the tensor's own layer read. None if it was fused with others, and so may have read anything.
        near_inputs: What that layer would have read, had it not been fused.
        declared: By the backend, for a lossy mode.
        other_precision: Whether the reference is held in another one.
        noise: Where it was simulated, for a region in another precision.
        breach: What it did that no value excuses, such as raising or writing into an input.
        excuse: An experiment that gave just these values by sound rounding.
        group: The few layers that made it as one, if `near_inputs` has just what entered them.
    """

    tensor: Tensor
    actual: np.ndarray | None
    expected: np.ndarray
    inputs: Arrays | None = None
    near_inputs: Arrays | None = None
    declared: Limit = Limit(0)  # noqa: RUF009 - a tuple
    other_precision: bool = False
    noise: Noise | None = None
    breach: str = ""
    excuse: str = ""
    group: tuple[Layer, ...] = ()

    @cached_property
    def difference(self) -> Difference:
        if self.actual is None:
            return Difference(math.inf, unit_of(self.expected.dtype))
        return measure(self.actual, self.expected, centre_of(self.tensor))


@dataclass(frozen=True)
class Judgement:
    tensor: Tensor
    difference: Difference
    verdict: str
    limit: Limit
    breach: str = ""


def worst_of(judgements: Iterable[Judgement]) -> Judgement:
    return max(judgements, key=lambda one: (one.verdict == FAULT, one.difference.error))


class Standard:
    """For the tensors of one network."""

    def __init__(self, network: Network, tolerance: Tolerance) -> None:
        self.tolerance, self._producers = tolerance, network.producers
        self._states = {after.name for _, after in network.states}
        self._indices = rounding.indices_and_flags(network)

    def judge(self, seen: Observation) -> Judgement:
        verdict, limit = next(filter(None, (rule(self, seen) for rule in RULES)))
        return Judgement(seen.tensor, seen.difference, verdict, limit, seen.breach)

    def limit(self, seen: Observation) -> Limit:
        """Before anything is known of the values."""
        share, steps, tensor = self.tolerance.share, self.tolerance.steps, seen.tensor
        if self.is_index(tensor):
            return Limit(0, "an index or a flag is right or wrong")
        if seen.other_precision:
            return Limit(OTHER_PRECISION_SHARE if share is None else share, "the reference has another precision")
        if unit_of(seen.expected.dtype) == OF_RANGE:
            # float16 is coarser than the usual share, and a sum in another order can round to the next value.
            usual = 0 if share == 0 else max(share or USUAL_SHARE, dtypes.resolution(seen.expected.dtype))
        elif tensor.quantization:
            usual = USUAL_STEPS if steps is None else steps
        else:  # plain integers do not round, and a stated 1 is only the usual step
            usual = steps if steps and steps > 1 else 0
        declared, reason = seen.declared
        return Limit(declared, reason or "declared by the backend") if declared > usual else Limit(usual)

    def stated_for(self, seen: Observation) -> float | None:
        return self.tolerance.share if seen.difference.unit == OF_RANGE else self.tolerance.steps

    def is_index(self, tensor: Tensor) -> bool:
        return tensor.name in self._indices

    def is_state(self, tensor: Tensor) -> bool:
        return tensor.name in self._states and self.is_computed(tensor)

    def layer_of(self, tensor: Tensor) -> Layer:
        return self._producers[tensor.name]

    def is_computed(self, tensor: Tensor) -> bool:
        return tensor.name in self._producers


Ruling = tuple[str, Limit] | None


def _breach(standard: Standard, seen: Observation) -> Ruling:
    return (FAULT, standard.limit(seen)) if seen.breach or seen.actual is None else None


def _equal(standard: Standard, seen: Observation) -> Ruling:
    return (EXACT, standard.limit(seen)) if seen.difference.error == 0 else None


def _beyond_measure(standard: Standard, seen: Observation) -> Ruling:
    return (FAULT, standard.limit(seen)) if seen.difference.error == math.inf else None


def _held_to_its_noise(standard: Standard, seen: Observation) -> Ruling:
    if seen.noise is None or standard.tolerance.share is not None:
        return None
    share, is_explained = seen.noise
    if is_explained:
        return CLOSE, Limit(max(share, seen.difference.error), "its own types and steps explain that much")
    return FAULT, Limit(min(share, seen.difference.error), "its own types and steps explain no more")


def _reproduced_by_rounding(standard: Standard, seen: Observation) -> Ruling:
    if not seen.excuse or standard.tolerance.steps == 0:
        return None
    return CLOSE, Limit(max(standard.limit(seen).amount, seen.difference.error), seen.excuse)


def _right_to_its_whole_range(standard: Standard, seen: Observation) -> Ruling:
    """A sigmoid whose values are all near 0 is still computed to the precision of numbers near 1."""
    if seen.other_precision or not seen.tensor.is_float or standard.tolerance.share is not None:
        return None
    if seen.difference.error <= standard.limit(seen).amount or not standard.is_computed(seen.tensor):
        return None
    limit = rounding.absolute_precision(standard.layer_of(seen.tensor)) / span_of(seen.expected)
    reason = "it is right to the precision of the function's whole range"
    return (CLOSE, Limit(limit, reason)) if seen.difference.error <= limit else None


def _state_within_a_step_of_the_output(standard: Standard, seen: Observation) -> Ruling:
    """An integer LSTM's cell has finer steps than what is fed back into it, so one step there is many here."""
    if seen.other_precision or standard.stated_for(seen) is not None or not standard.is_state(seen.tensor):
        return None
    output = standard.layer_of(seen.tensor).outputs[0]
    if not (seen.tensor.quantization and output.quantization and output.bits < seen.tensor.bits):
        return None
    limit = Limit(
        float(np.max(output.scale) // np.max(seen.tensor.scale)), "a state may be off by a step of its output"
    )
    return (CLOSE, limit) if standard.limit(seen).amount < seen.difference.error <= limit.amount else None


def _past_the_limit(standard: Standard, seen: Observation) -> Ruling:
    return (FAULT, limit) if seen.difference.error > (limit := standard.limit(seen)).amount else None


def _within_a_stated_limit(standard: Standard, seen: Observation) -> Ruling:
    return (CLOSE, standard.limit(seen)) if standard.stated_for(seen) is not None or seen.declared.amount else None


def _small_values_wrong(standard: Standard, seen: Observation) -> Ruling:
    """Where there are steps, small values have errors as large as large ones have."""
    if not dtypes.is_float(seen.expected.dtype) or seen.other_precision or seen.actual is None:
        return None
    # A constant that the file computes may round either way, and so may the result.
    share = max(standard.limit(seen).amount, 2 * dtypes.resolution(seen.expected.dtype))
    if seen.inputs is None:
        sizes: np.ndarray | float = rounding.bulk_size(seen.expected)
    elif rounding.is_plainly_within(share, standard.layer_of(seen.tensor), seen.inputs, seen.actual, seen.expected):
        return None
    else:
        sizes = rounding.term_sizes(standard.layer_of(seen.tensor), seen.inputs, seen.tensor, seen.expected)
    if not np.ndim(sizes) and seen.difference.error * span_of(seen.expected) < rounding.SURELY * share * sizes:
        return None
    limit = rounding.limit_beside_outliers(share, seen.actual, seen.expected, sizes)
    reason = "the tensor's largest values excuse no error in its small ones"
    return None if limit is None else (FAULT, Limit(limit, reason))


def _no_rounding_gives_it(standard: Standard, seen: Observation) -> Ruling:
    tensor, inputs = seen.tensor, seen.near_inputs if seen.inputs is None else seen.inputs
    if seen.other_precision or not tensor.quantization or tensor.bits > 16 or inputs is None or seen.actual is None:
        return None
    if seen.difference.differing < rounding.LEAST_SHARE:
        return None
    layer = standard.layer_of(tensor)
    if not all(t.name in inputs for t in layer.variable_inputs):  # it was made before the layers that are judged
        return None
    arrays = tuple(inputs[t.name] for t in layer.variable_inputs)
    mismatch = Mismatch(layer, arrays, seen.expected, seen.actual, layer.outputs.index(tensor))
    is_wrong = rounding.is_no_rounding(mismatch, fused=seen.inputs is None)
    return (FAULT, Limit(0, "no rounding of the exact result gives these values")) if is_wrong else None


def _unless_as_near_the_truth(rule: Callable[[Standard, Observation], Ruling]) -> Callable[..., Ruling]:
    """The reference has TFLite's tables, and rounds between all layers. A runtime may do without either."""

    def lenient(standard: Standard, seen: Observation) -> Ruling:
        ruling, inputs = rule(standard, seen), seen.near_inputs if seen.inputs is None else seen.inputs
        layers = seen.group or (() if seen.inputs is None else (standard.layer_of(seen.tensor),))
        if not (ruling and layers) or inputs is None or seen.actual is None:
            return ruling
        if seen.other_precision or standard.stated_for(seen) is not None:
            return ruling
        if not is_as_near_the_truth(layers, inputs, seen.tensor, seen.actual, seen.expected):
            return ruling
        return CLOSE, Limit(seen.difference.error, "it is as near the true function as the reference is, or nearer")

    return lenient


def _rounding(standard: Standard, seen: Observation) -> Ruling:
    return CLOSE, standard.limit(seen)


# The first that rules decides.
RULES: tuple[Callable[[Standard, Observation], Ruling], ...] = (
    _breach,
    _equal,
    _beyond_measure,
    _held_to_its_noise,
    _reproduced_by_rounding,
    _right_to_its_whole_range,
    _state_within_a_step_of_the_output,
    _unless_as_near_the_truth(_past_the_limit),
    _within_a_stated_limit,
    _unless_as_near_the_truth(_small_values_wrong),
    _no_rounding_gives_it,
    _rounding,
)
