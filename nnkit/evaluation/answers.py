"""What a model's outputs come to, as one value that can be set against a label."""

from collections.abc import Callable, Hashable

import numpy as np

from nnkit.candidates.outputs import holds_scores
from nnkit.graph import Network
from nnkit.tensor import Arrays

Answer = Callable[[Arrays], Hashable]


def has_answer(network: Network, answer: Answer | None) -> bool:
    return answer is not None or holds_scores(network, network.output_tensors[0])


def answer_of(network: Network, outputs: Arrays, answer: Answer | None) -> Hashable:
    """The top index of the first output, or what the user's function says. None if there is no answer."""
    if not (outputs and has_answer(network, answer)):
        return None
    return plain_value(answer(outputs)) if answer else int(outputs[network.output_tensors[0].name].argmax())


def plain_value(value: Hashable | np.ndarray | list) -> Hashable:
    """So that answers and labels compare with `==`, whether they are numpy's or Python's."""
    if isinstance(value, np.ndarray | np.generic | list):
        array = np.asarray(value)
        return array.item() if array.size == 1 else tuple(array.ravel().tolist())
    return value
