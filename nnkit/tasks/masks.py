"""Outputs with a class for each position of the photo."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnkit.data.annotations import GIVEN, MASKS, read_mask
from nnkit.data.images import Frame
from nnkit.display import text
from nnkit.errors import InputError
from nnkit.tasks.classes import PROBABILITIES, Choices, Choosing
from nnkit.tasks.side import MOST_NAMED, Side, percent
from nnkit.tasks.task import CHANGED, SAME, SMALLEST_IMAGE, Change, Clues, Record, is_real
from nnkit.tasks.values import nan_remarks
from nnkit.tensor import Arrays, Tensor

UNLABELLED, MOST_CLASSES = 255, 256
# Edges always move a little. A mask has changed if its clear changes cover this much of it, or of a class that
# covers at least a speck of it.
OF_MASK, OF_CLASS, SPECK = 0.02, 0.25, 0.002


class Segmentation(Choosing):
    """Scores, a probability or a class for each position of the photo. The measure is the mean IoU of the classes."""

    metric = "mean IoU"
    label_kinds = (GIVEN, MASKS)
    needs = "scores or a class for each position"
    axis: int | None = None  # of the classes
    has_scores = True

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        photo, is_wanted = clues.photo, is_stated or MASKS in clues.labels
        if tensor.rank not in (3, 4) or not tensor.size or not (photo or is_stated):
            return None
        axes: list[int | None] = [None] if tensor.rank == 3 else [1, 3] if photo and photo.is_planar else [3, 1]
        for axis in axes[: 2 if is_wanted else 1]:
            rows, columns = (size for at, size in enumerate(tensor.shape) if at and at != axis)
            is_like_photo = not photo or abs(rows * photo.width / (columns * photo.height) - 1) <= 0.1
            if is_like_photo and (is_stated or min(rows, columns) >= SMALLEST_IMAGE):
                return self._found_along(clues, tensor, axis, is_wanted)
        return None

    def _found_along(self, clues: Clues, tensor: Tensor, axis: int | None, is_wanted: bool) -> Self | None:
        width, function = 1 if axis is None else tensor.shape[axis], clues.function(tensor)
        if not is_real(tensor):
            fits = (
                width == 1 and 0 <= clues.outputs[tensor.name].min() <= clues.outputs[tensor.name].max() < MOST_CLASSES
            )
            return self.of_scores(clues, tensor, 0, "a mask of classes", axis=axis, has_scores=False) if fits else None
        is_clear = is_wanted or function == "Softmax" or clues.is_called(tensor, "mask|seg")
        if width == 1:
            values = clues.outputs[tensor.name]
            is_probability = function in PROBABILITIES or not np.any((values < 0) | (values > 1))
            if not (is_clear or (is_probability and axis)):
                return None
            layout = {"axis": axis, "is_probability": is_probability, "is_guess": not is_clear}
            return self.of_scores(clues, tensor, 2, "a mask of two classes", **layout)
        if not is_clear and (width > MOST_CLASSES or (clues.photo and width == clues.photo.channels)):
            return None  # features, or an image
        if clues.names.get(width) == "":  # PASCAL VOC's list has a postscript, after an empty line
            clues = replace(clues, names={index: name for index, name in clues.names.items() if index < width})
        return self.of_scores(clues, tensor, width, f"a mask of {width} classes", axis=axis, is_guess=not is_clear)

    def read(self, real: Arrays) -> Choices:
        values = real[self.outputs[0]]
        values = values[..., None] if self.axis is None else np.moveaxis(values, self.axis, -1)
        return self.choices(values) if self.has_scores else Choices(np.nan_to_num(values[..., 0], nan=-1).astype(int))

    def change(self, ours: Choices, theirs: Choices, span: float) -> Change:
        if not (differs := ours.classes != theirs.classes).any():
            return Change()
        clear = self.clear_changes(ours, theirs) if theirs.scores is not None else differs & ~_on_edge(ours, theirs)
        sides = np.stack([ours.classes, theirs.classes]).clip(-1, MOST_CLASSES) + 1
        sizes = np.bincount(sides[1].ravel(), minlength=sides.max() + 1)
        moved = np.bincount(sides[:, clear].ravel(), minlength=len(sizes))
        is_class_changed = np.any(moved > np.maximum(OF_CLASS * sizes, SPECK * clear.size))
        is_noise = theirs.scores is None and differs.mean() > OF_CLASS / 2  # which is all edges
        words = f"The class differs at {percent(differs.mean())} of the positions"
        if clear.mean() > OF_MASK or is_class_changed or is_noise:
            return Change(CHANGED, f"{words}.", float(differs.mean()))
        return Change(SAME, f"{words}, at near ties or in specks.", float(differs.mean()))

    def truth(self, label: Any, frame: Frame) -> np.ndarray:
        """With -1 for what is unlabelled. In a mask of two classes that has no 1, 255 is the object."""
        mask, what = (read_mask(label), label) if isinstance(label, Path) else (np.squeeze(label), "A label")
        if mask.ndim not in (2, 3) or mask.dtype.kind not in "biu":
            raise InputError(f"A label is a mask, with a class's index at each position, not {mask.dtype}{mask.shape}")
        if isinstance(label, Path) and abs(mask.shape[1] * frame.size[1] / mask.shape[0] / frame.size[0] - 1) > 0.1:
            raise InputError(f"{label} is {text.dimensions(mask.shape[::-1])}, unlike its photo, {frame.size}")
        is_binary = self.classes == 2 and not np.any(mask == 1)
        mask = np.where(mask == UNLABELLED, 1 if is_binary else -1, mask.astype(int))
        if self.classes and mask.max() >= self.classes:
            raise InputError(f"{what} has the class {mask.max()}, but the model's count from 0 to {self.classes - 1}")
        return mask.reshape(-1, *mask.shape[-2:])

    def against_truth(self, answer: Choices, truth: np.ndarray, frame: Frame) -> Record:
        """At the label's size, with the nearest position of the answer. What a crop left out does not count."""
        inside, places = [], []
        for axis, (corner, extent) in zip((2, 1), zip(frame.corner, frame.extent, strict=True), strict=True):
            centres = corner + extent * (np.arange(truth.shape[axis]) + 0.5) / truth.shape[axis]
            inside.append((centres >= 0) & (centres < 1))
            places.append((centres[inside[-1]] * answer.classes.shape[axis]).astype(int))
        truth = truth[:, inside[1]][:, :, inside[0]]
        ours = answer.classes[: len(truth), places[1]][:, :, places[0]]
        return _overlaps(ours[truth >= 0], truth[truth >= 0])

    def against_reference(self, ours: Choices, theirs: Choices) -> Record:
        return _overlaps(ours.classes.ravel(), theirs.classes.ravel())

    def by_class(self, records: Sequence[Record]) -> dict[int, float]:
        classes, shared, either = np.concatenate(records).T
        totals = np.bincount(classes, shared), np.bincount(classes, either)
        return {int(index): float(totals[0][index] / totals[1][index]) for index in np.unique(classes)}

    def measure(self, records: Sequence[Record]) -> float:
        return float(np.mean(list(found.values()))) if (found := self.by_class(records)) else math.nan

    @property
    def chance(self) -> float:
        return 0.75 / (self.classes or MOST_CLASSES)  # all background

    def brief(self, answer: Choices) -> Any:
        return tuple(_shares(answer.classes))[:3]

    def side(self, answer: Choices, reference: Choices | None) -> Side:
        shares = list(_shares(answer.classes[0]).items())[:MOST_NAMED]
        legend = {index: f"{text.shorten(self.name(index), 24)} ({percent(share)})" for index, share in shares}
        return Side(
            ", ".join(legend.values()),
            [] if answer.scores is None else nan_remarks(answer.scores),
            mask=answer.classes[0].astype(np.int16),
            legend=legend,
            changed=None if reference is None else answer.classes[0] != reference.classes[0],
        )


def _overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A row for each class on either side: its index, its intersection and its union."""
    known = [side[(side >= 0) & (side < 2**16)] for side in (ours[ours == theirs], ours, theirs)]
    shared, *sizes = (np.bincount(side, minlength=max(one.max(initial=0) for one in known) + 1) for side in known)
    table = np.c_[np.arange(len(shared)), shared, sum(sizes) - shared]
    return table[table[:, 2] > 0].astype(np.int32)


def _on_edge(ours: Choices, theirs: Choices) -> np.ndarray:
    """Without scores, a near tie shows only in that the reference has our class right beside it."""
    padded = np.pad(theirs.classes, ((0, 0), (2, 2), (2, 2)), "edge")
    _, height, width = theirs.classes.shape
    return np.any([padded[:, y : y + height, x : x + width] == ours.classes for y, x in np.ndindex(5, 5)], axis=0)


def _shares(classes: np.ndarray) -> dict[int, float]:
    """The largest first."""
    found, counts = np.unique(classes, return_counts=True)
    return {int(found[at]): counts[at] / counts.sum() for at in np.argsort(-counts, kind="stable")}
