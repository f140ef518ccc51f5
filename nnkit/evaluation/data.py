"""Checking the samples and labels that a user gives."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.data.arrays import bind_inputs
from nnkit.errors import InputError, warn
from nnkit.evaluation.answers import Answer, has_answer, plain_value
from nnkit.graph import Network
from nnkit.tensor import Arrays

_NO_MORE = object()


def labelled(
    network: Network, samples: Iterable[Any], labels: Iterable[Any] | None, answer: Answer | None
) -> Iterator[tuple[Arrays, Hashable]]:
    """Each sample's inputs and label. What can be checked without reading them is checked at once."""
    _check_data(network, samples, labels, answer)
    if labels is not None and answer is None:
        labels = (_class_index(label, network.output_tensors[0].size) for label in labels)
    return _bound(network, samples, labels)


def _check_data(network: Network, samples: object, labels: object, answer: Answer | None) -> None:
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        raise InputError(f"Samples come as a list, an array or a generator of inputs, not {type(samples).__name__}")
    if labels is not None and (isinstance(labels, Mapping | str) or not isinstance(labels, Iterable)):
        raise InputError(f"Labels come as a list, an array or a generator, not {type(labels).__name__}")
    if not (answer is None or callable(answer)):
        raise InputError(f"answer is a function of the dict of outputs, not {answer!r}")
    if isinstance(samples, Sized) and isinstance(labels, Sized) and len(samples) != len(labels):
        raise InputError(f"There are {len(samples)} samples but {len(labels)} labels")
    if labels is not None and not has_answer(network, answer):
        first = network.output_tensors[0]
        raise InputError(f"The output {first.name!r} is no row of scores, so pass answer= to match it with labels")


def _class_index(label: Any, classes: int) -> int:
    """From an index, as a number or as text, or from a one-hot row. Any other label would only ever count as wrong."""
    with suppress(TypeError, ValueError):
        values = np.asarray(label, np.float64).ravel()
        if values.size == classes:
            return int(values.argmax())
        if values.size == 1 and values.item().is_integer():
            if not 0 <= (index := int(values.item())) < classes:
                raise InputError(
                    f"The label {index} is none of this model's classes, which count from 0 to {classes - 1}"
                )
            return index
    raise InputError(f"A label is a class's index or a row of {classes} scores, not {label!r}. Others need answer=.")


def warn_if_shifted(labels: Iterable[int], answers: Iterable[int]) -> None:
    """Labels that count from 1, or lack a class for the background, are all in range and nearly all wrong."""
    shifts = Counter(label - answer for label, answer in zip(labels, answers, strict=True))
    shift = max((1, -1), key=shifts.__getitem__)
    if shifts[shift] >= max(5, shifts.total() / 3, 4 * shifts[0]):
        warn(
            f"The labels seem to be one too {'high' if shift > 0 else 'low'}: the reference gets {shifts[0]} of "
            f"{shifts.total()} right, and would get {shifts[shift]} if each were {'less' if shift > 0 else 'more'} by "
            "1. The model's classes count from 0, and the first may be the background."
        )


def _bound(network: Network, samples: Iterable[Any], labels: Iterable[Any] | None) -> Iterator[tuple[Arrays, Hashable]]:
    """Copies, since a generator may fill one buffer again and again while workers have yet to read it."""
    unread = iter(() if labels is None else labels)
    for index, sample in enumerate(samples):
        if (label := None if labels is None else next(unread, _NO_MORE)) is _NO_MORE:
            raise InputError(f"The labels ran out at sample {index}")
        try:
            inputs = bind_inputs(network, sample)
        except InputError as error:
            raise InputError(f"Sample {index}: {error}") from None
        yield {name: array.copy() for name, array in inputs.items()}, plain_value(label)
