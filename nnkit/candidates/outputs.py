"""A candidate's output, set against the reference's."""

import math
from typing import NamedTuple

import numpy as np

from nnkit.candidates.pairing import Counterpart
from nnkit.graph import Network
from nnkit.judging.measures import OF_RANGE, Difference, stored_alike
from nnkit.judging.standard import FAULT, Judgement, Observation, Standard
from nnkit.tensor import Tensor

FAR = 0.1  # of its range: an output that moves further, and is no row of scores, is another answer


def holds_scores(network: Network, tensor: Tensor) -> bool:
    """Whether an output is a single row of scores, whose top index is an answer. Indices and detections are not."""
    writer = network.producers.get(tensor.name)
    is_real = bool(tensor.quantization) or tensor.is_float
    is_ranked = writer is not None and writer.op in ("DetectionPostProcess", "TopK")
    return is_real and not is_ranked and tensor.size > 1 and tensor.size in tensor.shape


class OutputFinding(NamedTuple):
    """For a row of scores, `answers` are the reference's top index and the candidate's, and `scores` are the real
    values that the reference gives those two.
    """

    judgement: Judgement
    counterpart: str
    is_far: bool
    answers: tuple[int, int] | None = None
    scores: tuple[float, float] | None = None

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

    @property
    def flipped(self) -> bool:
        return self.answers is not None and self.answers[0] != self.answers[1]

    @property
    def changes_answer(self) -> bool:
        return self.is_far if self.answers is None else self.flipped


def judge_output(
    network: Network, tensor: Tensor, end: Counterpart, ours: np.ndarray, theirs: np.ndarray, standard: Standard
) -> OutputFinding:
    actual, expected = end.comparable(tensor, ours, theirs)
    is_converted = not stored_alike(tensor, end.tensor)
    judgement = standard.judge(Observation(tensor, actual, expected, other_precision="steps" if is_converted else ""))
    error, unit = judgement.difference[:2]
    span = 1 if unit == OF_RANGE else 2**tensor.bits if tensor.quantization else 0
    found = OutputFinding(judgement, end.tensor.name, is_far=error > FAR * span)
    if not (holds_scores(network, tensor) and error < math.inf):
        return found
    answers = int(expected.argmax()), int(actual.argmax())
    real = (expected if is_converted else tensor.dequantize(expected)).ravel()
    return found._replace(answers=answers, scores=(float(real[answers[0]]), float(real[answers[1]])))
