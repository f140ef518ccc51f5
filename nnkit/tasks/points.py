"""Outputs that place points on the photo, such as a body's joints."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from nnkit.data.annotations import GIVEN, POINTS, PointLabels
from nnkit.data.images import Frame
from nnkit.display import text
from nnkit.errors import InputError
from nnkit.tasks.side import Side
from nnkit.tasks.task import CHANGED, SAME, Change, Clues, Record, Task, called, is_real
from nnkit.tasks.values import norms, relative_error
from nnkit.tensor import Arrays, Tensor

SEEN, MARGIN = 0.3, 0.2  # the score from which a point counts, and how far from that the reference is at a near tie
# COCO's 17 points of a body, which MoveNet and its like give.
_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
BODY = ("nose", *(f"{side} {part}" for part in _PAIRED for side in ("left", "right")))
BONES: tuple[tuple[int, int], ...] = ((0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10))
BONES += ((5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16))


class Keypoints(Task):
    """Points on the photo. The measure is the share that lie within `distance`, itself a share of the longer side.

    MoveNet's rows of y, x and score are read as they are. For any other output, `decode` gets the dict of real
    outputs, and returns a row for each point: x and y in the input's pixels and, if there is one, a score.
    """

    metric = "points within distance"
    label_kinds = (GIVEN, POINTS)
    needs = "rows of y, x and a score, so give it a function that decodes them"
    size = (1, 1)  # of the input

    def __init__(
        self, decode: Callable[[Arrays], Any] | None = None, *, distance: float = 0.05, output: str | None = None
    ) -> None:
        super().__init__(output=output)
        self.decode, self.distance = decode, distance

    def found(self, clues: Clues, free: Sequence[Tensor], is_stated: bool) -> Self | None:
        if self.decode:
            return self.of(free, "the points that decode gives", size=clues.photo[:2] if clues.photo else (1, 1))
        return super().found(clues, free, is_stated)

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        fits = tensor.shape[-1:] == (3,) and (is_stated or (tensor.rank == 4 and tensor.shape[1] == 1))
        if not (fits and tensor.size and clues.photo and is_real(tensor)):
            return None
        are_shares = np.all(np.abs(clues.outputs[tensor.name] - 0.5) < 0.6)
        return self.of([tensor], "points, as y, x and a score", size=clues.photo[:2]) if are_shares else None

    def read(self, real: Arrays) -> np.ndarray:
        """Rows of x, y and a score, in shares of the input."""
        if not self.decode:
            return real[self.outputs[0]].reshape(-1, 3)[:, [1, 0, 2]]
        if all(np.isnan(array).all() for array in real.values()):
            return np.zeros((0, 3))
        return _rows(called(self.decode, real, "decode"), self.size, "decode returns")

    def change(self, ours: np.ndarray, theirs: np.ndarray, span: float) -> Change:
        if not (count := int(self._changed(ours, theirs, MARGIN).sum())):
            near = int(self._changed(ours, theirs, 0).sum())
            words = f"{text.count(near, 'point')} moved, came or went, at near ties." * bool(near)
            return Change(SAME, words, near / max(len(theirs), 1))
        return Change(
            CHANGED, f"{text.count(count, 'point')} moved, came or went.", min(count / max(len(theirs), 1), 1)
        )

    def truth(self, label: Any, frame: Frame) -> np.ndarray:
        return label.rows if isinstance(label, PointLabels) else _rows(label, frame.size, "A label is")

    def against_truth(self, answer: np.ndarray, truth: np.ndarray, frame: Frame) -> Record:
        if len(answer) not in (0, len(truth)):
            raise InputError(f"The model gives {len(answer)} points, but a label has {len(truth)}")
        is_near = self._is_near(frame.to_photo(_as_many(answer, truth)[:, :2]), truth, frame.size)
        return int(is_near[truth[:, 2] > 0].sum()), int(np.sum(truth[:, 2] > 0))

    def against_reference(self, ours: np.ndarray, theirs: np.ndarray) -> Record:
        """A point that it has all but lost is not found, wherever it lies."""
        ours, seen = _as_many(ours, theirs), theirs[:, 2] >= SEEN
        return int(np.sum(self._is_near(ours, theirs, self.size) & (ours[:, 2] >= SEEN - MARGIN) & seen)), int(
            seen.sum()
        )

    def movement(self, ours: np.ndarray, theirs: np.ndarray, span: float) -> float | None:
        seen = theirs[:, 2] >= SEEN
        return relative_error(norms(_as_many(ours, theirs)[seen], theirs[seen])) if seen.any() else None

    def brief(self, answer: np.ndarray) -> Any:
        return int(np.sum(answer[:, 2] >= SEEN))

    def side(self, answer: np.ndarray, reference: np.ndarray | None) -> Side:
        is_beside = reference is not None and len(reference) == len(answer)
        is_body = len(answer) == len(BODY)
        return Side(
            f"{self.brief(answer)} of {text.count(len(answer), 'point')} seen",
            points=np.c_[answer[:, :2], answer[:, 2] >= SEEN],
            point_names=BODY if is_body else [f"point {number}" for number in range(len(answer))],
            bones=BONES * is_body,
            changed=self._changed(answer, reference, 0) if reference is not None and is_beside else None,
        )

    def _changed(self, ours: np.ndarray, theirs: np.ndarray, margin: float) -> np.ndarray:
        if len(ours) > len(theirs):
            return ours[:, 2] >= SEEN
        ours = _as_many(ours, theirs)
        is_sure, scores = theirs[:, 2] >= SEEN + margin, ours[:, 2]
        # One point's score is noisy in 8 bits, so it counts as lost only well below the threshold, unless most are.
        are_most_lost = np.sum(is_sure & (scores < SEEN)) > max(is_sure.sum() / 2, 2)
        is_near, is_seen = self._is_near(ours, theirs, self.size), theirs[:, 2] >= SEEN
        is_kept = (scores >= SEEN - margin * (not are_most_lost)) & is_near
        have_most_moved = np.sum(is_seen & ~is_near) > max(is_seen.sum() / 2, len(theirs) / 4, 2)
        is_new = (theirs[:, 2] < SEEN - margin) & (scores >= SEEN + margin)
        return ((is_seen if have_most_moved else is_sure) & ~is_kept) | is_new

    def _is_near(self, ours: np.ndarray, theirs: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        return np.hypot(*((ours[:, :2] - theirs[:, :2]) * size).T) <= self.distance * max(size)


def _as_many(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return ours if len(ours) == len(theirs) else np.full((len(theirs), 3), np.nan)


def _rows(given: Any, size: tuple[int, ...], what: str) -> np.ndarray:
    rows = np.asarray(given)
    if rows.shape[-1:] not in ((2,), (3,)) or rows.dtype.kind not in "fiu":
        raise InputError(f"{what} a row of x, y and maybe a score for each point, not {text.excerpt(repr(given), 60)}")
    rows = rows.reshape(-1, rows.shape[-1])
    return np.c_[rows[:, :2] / size, rows[:, 2] if rows.shape[1] == 3 else np.ones(len(rows))]
