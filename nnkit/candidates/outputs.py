"""A candidate's outputs, set against the reference's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.candidates.pairing import Counterpart
from nnkit.graph import Network
from nnkit.judging.measures import Difference, stored_alike
from nnkit.judging.standard import FAULT, Judgement, Observation, Standard
from nnkit.passes.dequantizing import converts
from nnkit.tasks.reading import Answers, Reading, Verdict
from nnkit.tensor import Arrays, Tensor


class OutputFinding(NamedTuple):
    """`span` is the range that the output holds, if either side quantizes it."""

    judgement: Judgement
    counterpart: str
    span: float

    @property
    def name(self) -> str:
        return self.judgement.tensor.name

    @property
    def difference(self) -> Difference:
        return self.judgement.difference

    @property
    def is_close(self) -> bool:
        """Rounding adds up along a network, so an output that is not close need not have a layer at fault."""
        return self.judgement.verdict != FAULT


def judge_output(
    network: Network, tensor: Tensor, end: Counterpart, ours: np.ndarray, theirs: np.ndarray, standard: Standard
) -> OutputFinding:
    actual, expected = end.comparable(tensor, ours, theirs)
    is_converted = not stored_alike(tensor, end.tensor)
    judgement = standard.judge(Observation(tensor, actual, expected, other_precision=is_converted))
    writer = network.producers.get(tensor.name)
    forms = (tensor, end.tensor, *(writer.inputs if writer and converts(writer) else ()))
    spans = (float(np.max(t.scale)) * 2 ** dtypes.bits(t.dtype) for t in forms if t.quantization)
    return OutputFinding(judgement, end.tensor.name, max(spans, default=0))


def judge_answers(
    reading: Reading, outputs: Arrays, found: Sequence[OutputFinding], theirs: Answers
) -> tuple[Answers, Verdict]:
    """`outputs` are as the reference has them, which may have hidden a NaN. `found` knows of it."""
    is_usable = outputs and all(output.difference.error < math.inf for output in found)
    ours = reading.read(outputs) if is_usable else reading.nothing(theirs)
    return ours, reading.judge(ours, theirs, spans_of(found))


def spans_of(found: Sequence[OutputFinding]) -> dict[str, float]:
    return {output.counterpart: output.span for output in found}
