"""Outputs that find objects."""

import contextlib
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nnkit.data.annotations import BOXES, GIVEN, BoxLabels, Labels
from nnkit.data.images import Frame
from nnkit.data.labels import indices_by_name, is_background, plain
from nnkit.display import text
from nnkit.errors import InputError, warn
from nnkit.tasks.heads import Head, Rows, head_of, own_head
from nnkit.tasks.side import MOST_NAMED, Mark, Side
from nnkit.tasks.task import CHANGED, SAME, Change, Clues, Record, Task
from nnkit.tensor import Arrays, Tensor

LEAST_SCORE, MOST_ROWS, MOST_BOXES = 0.01, 3000, 100  # for mAP, which counts unsure boxes too
ROWS_AT_ONCE = 200
THRESHOLDS = (0.25, 0.5)  # the scores from which programs usually keep a box
MARGIN = 0.2  # how far from a threshold the reference is at a near tie
SAME_BOX = 0.5  # the overlap from which two boxes of a class are of one object

# How each box fared, with a bit for each of COCO's ten overlaps.
MATCH = np.dtype([("label", "u2"), ("score", "f4"), ("found", "u2"), ("ignored", "u2")])
BITS = 1 << np.arange(10)[:, None]


class Boxes(NamedTuple):
    """The strongest first."""

    corners: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def where(self, which: Any) -> "Boxes":
        return Boxes(self.corners[which], self.scores[which], self.classes[which])


class Found(NamedTuple):
    """On one photo. `rows` still has those that were suppressed. Below `cut`, the model had no room for more."""

    boxes: Boxes
    rows: Boxes
    cut: float = 0.0


class Detection(Task):
    """Boxes, each with a class and a score. The measure is COCO's mAP, by pycocotools.

    SSD's postprocessing, boxes beside scores and YOLO's one tensor are read as they are. For a raw head, `decode` gets
    the dict of real outputs, and returns `(boxes, scores, classes)`, or `(boxes, scores)` with a column of scores for
    each class. A box is left, top, right and bottom, in the input's pixels.

    A box is suppressed if it overlaps a better one of its class by more than `overlap`. `threshold` is the score from
    which your program keeps a box; by default, an answer must hold at both 0.25 and 0.5.
    """

    metric = "mAP"
    label_kinds = (GIVEN, BOXES)
    needs = "boxes in a layout that nnkit knows, so give it a function that decodes them"
    head: Head

    def __init__(
        self, decode: Callable[[Arrays], Any] | None = None, *, overlap: float = 0.65, threshold: float | None = None
    ) -> None:
        super().__init__()
        if not (decode is None or callable(decode)):
            raise InputError(f"decode is a function of the dict of outputs, not {decode!r}")
        for name, share in (("overlap", overlap), ("threshold", 1 if threshold is None else threshold)):
            if not (isinstance(share, int | float) and 0 < share <= 1):
                raise InputError(f"{name} is a share from 0 to 1, not {share!r}")
        self.decode, self.overlap, self.thresholds = decode, overlap, (threshold,) if threshold else THRESHOLDS

    def found(self, clues: Clues, free: Sequence[Tensor], is_stated: bool) -> Self | None:
        if not (head := own_head(clues, free, self.decode) if self.decode else head_of(clues, free, is_stated)):
            return None
        found = self.of(head.tensors, head.assumed, head=head, classes=head.classes)
        return found.named(clues.names, _fitted(clues.names, head))

    def read(self, real: Arrays) -> list[Found]:
        if self.decode and all(np.isnan(array).all() for array in real.values()):
            return [self._found(Rows(np.zeros((0, 4)), np.zeros((0, 1))))]
        with np.errstate(all="ignore"):
            return list(map(self._found, self.head.decode(real)))

    def _found(self, rows: Rows) -> Found:
        is_known = np.isfinite(rows.corners).all(1)
        if rows.classes is None:
            at, classes = np.nonzero((rows.scores >= LEAST_SCORE) & is_known[:, None])
            scores = rows.scores[at, classes]
        else:
            (at,) = np.nonzero((rows.scores >= LEAST_SCORE) & is_known & (rows.classes >= 0) & (rows.classes < 2**16))
            scores, classes = rows.scores[at], rows.classes[at].astype(int)
        ranked = Boxes(rows.corners[at], scores, classes).where(np.argsort(-scores, kind="stable")[:MOST_ROWS])
        if self.head.is_cut:
            is_full = len(np.unique(at)) == len(rows.corners) > 0
            return Found(ranked, ranked, float(ranked.scores[-1]) if is_full else 0)
        return Found(_suppressed(ranked, self.overlap), ranked)

    def seen_from_inside(self, theirs: list[Found], tensors: Callable[[], Arrays]) -> list[Found]:
        if not self.head.runners_up:
            return theirs
        found = zip(theirs, map(self._found, self.head.runners_up(tensors())), strict=True)
        return [
            one._replace(rows=Boxes(*map(np.concatenate, zip(one.rows, more.rows, strict=True)))) for one, more in found
        ]

    def change(self, ours: list[Found], theirs: list[Found], span: float) -> Change:
        pairs = list(zip(ours, theirs, strict=True))
        for state, margin, thresholds in ((CHANGED, MARGIN, self.thresholds), (SAME, 0, self.thresholds[-1:])):
            marks = [mark for pair in pairs for mark in self._unmatched(*pair, margin, thresholds)]
            parts = ((word, [mark for mark in marks if mark.state == word]) for word in ("new", "missed"))
            if words := " ".join(f"{word.title()}: {_listed(some)}." for word, some in parts if some):
                distance = 1 - math.prod(1 - min(mark.score, 0.99) / 2 for mark in marks)
                return Change(state, words, distance, "The reference was at a near tie there." * (state == SAME))
        return Change()

    def _unmatched(self, ours: Found, theirs: Found, margin: float, thresholds: Sequence[float]) -> list[Mark]:
        """The boxes that cross a threshold, the highest that any does, though the reference was `margin` from it."""
        was, now = _best_scores(ours.boxes, theirs), _best_scores(theirs.boxes, ours)
        if margin and self.head.is_cut:
            now = np.maximum(now, _best_of_rivals(theirs, ours))
        had_room = ours.boxes.scores > (theirs.cut and theirs.cut + margin)
        has_room = theirs.boxes.scores > (ours.cut and ours.cut + margin)
        for threshold in reversed(thresholds):
            is_new = had_room & (ours.boxes.scores >= threshold) & (was < max(threshold - margin, LEAST_SCORE))
            is_missed = has_room & (theirs.boxes.scores >= min(threshold + margin, 0.95)) & (now < threshold)
            if is_new.any() or is_missed.any():
                new, missed = ours.boxes.where(is_new), theirs.boxes.where(is_missed)
                return self._marks(new, "new") + self._marks(missed, "missed")
        return []

    def labels(self, given: Labels) -> Labels:
        if given.kind != BOXES:
            return given
        used = {int(index) for boxes in given.values for index in boxes.classes}
        numbers, how = self._numbering(given, used)
        table = np.array([numbers.get(index, index) for index in range(max(used, default=0) + 1)])
        values = [boxes._replace(classes=table[boxes.classes]) for boxes in given.values]
        names = {numbers.get(index, index): name for index, name in given.names.items()}
        return replace(given, values=values, origin=given.origin + how, names=names)

    def _numbering(self, given: Labels, used: set[int]) -> tuple[dict[int, int], str]:
        """The model's number for each class of the labels, and how that was told."""
        theirs, ours, ids = given.names, indices_by_name(self.names), given.ids
        by_name = {index: ours[plain(name)][0] for index, name in theirs.items() if plain(name) in ours}
        count, first = len(theirs) or max(used, default=0) + 1, int(self.head.has_background)
        classes = self.classes or len(self.names) or count
        if all(index == number for index, number in by_name.items()) and by_name and classes == count:
            return {}, ""
        if len(by_name) > len(theirs) / 2:
            unknown = {index: 2**15 + index for index in sorted(used - by_name.keys())}
            if unknown:
                warn(
                    f"The model has no class called {text.listed(theirs[n] for n in unknown)}, so it misses all those."
                )
            return by_name | unknown, ", matched to the model's classes by name"
        if ids and classes - first != count and classes - max(ids) in (0, 1):
            return {index: number + classes - max(ids) - 1 for index, number in enumerate(ids)}, ", by COCO's ids"
        if classes - first < count or (theirs and classes - first != count):
            warn(
                f"The labels have {count} classes and the model has {classes - first}, so their numbers may mean other "
                "things. Give the model's own names with class_names= or --classes, and they are matched by name."
            )
        elif theirs and self.names:
            warn(
                f"The labels' classes, such as {theirs[0]!r}, are not called as the model's. They go by their numbers."
            )
        return {index: index + first for index in range(count)}, ""

    def truth(self, label: Any, frame: Frame) -> BoxLabels:
        if isinstance(label, BoxLabels):
            return label
        try:
            boxes, classes = (label["boxes"], label["labels"]) if isinstance(label, Mapping) else label
            corners = np.asarray(boxes, np.float64).reshape(-1, 4) / (frame.size * 2)
            return BoxLabels(
                corners, np.asarray(classes, np.uint16).reshape(len(corners)), np.zeros(len(corners), bool)
            )
        except (KeyError, OverflowError, TypeError, ValueError):
            raise InputError(
                "A detector's label is (boxes, classes), with left, top, right and bottom in the photo's pixels, "
                f"not {text.excerpt(repr(label), 60)}"
            ) from None

    def against_truth(self, answer: list[Found], truth: BoxLabels, frame: Frame) -> Record:
        boxes = answer[0].boxes
        return _matched(boxes._replace(corners=frame.to_photo(boxes.corners)), truth)

    def against_reference(self, ours: list[Found], theirs: list[Found]) -> Record:
        """The reference's boxes, from the lowest threshold on, stand for the labels.

        mAP goes only by rank, so boxes whose scores have sunk far below that threshold are left out.
        """
        sure = (one.boxes.where(one.boxes.scores >= self.thresholds[0]) for one in theirs)
        kept = (one.boxes.where(one.boxes.scores >= self.thresholds[0] / 2) for one in ours)
        truths = (BoxLabels(boxes.corners, boxes.classes, np.zeros(len(boxes.classes), bool)) for boxes in sure)
        records = list(map(_matched, kept, truths))
        return tuple(map(np.concatenate, zip(*records, strict=True)))

    def by_class(self, records: Sequence[Record]) -> dict[int, float]:
        matches, objects = map(np.concatenate, zip(*records, strict=True))
        classes, counts = np.unique(objects, return_counts=True)
        return dict(zip(classes.tolist(), _precisions(matches, classes, counts), strict=True)) if len(classes) else {}

    def measure(self, records: Sequence[Record]) -> float:
        return float(np.mean(list(found.values()))) if (found := self.by_class(records)) else math.nan

    def movement(self, ours: list[Found], theirs: list[Found], span: float) -> float | None:
        """The share of either side's scores that the other does not bear out, by its own score and its overlap."""
        total = kept = 0.0
        for one, other in (*zip(ours, theirs, strict=True), *zip(theirs, ours, strict=True)):
            sure, rows = one.boxes.where(one.boxes.scores >= max(self.thresholds[0], other.cut)), other.rows
            overlaps = _overlaps(sure.corners, rows.corners) * (sure.classes[:, None] == rows.classes)
            kept += (overlaps * np.minimum(sure.scores[:, None], rows.scores)).max(1, initial=0).sum(dtype=float)
            total += sure.scores.sum(dtype=float)
        return max(1 - kept / total, 0) if total else None

    def brief(self, answer: list[Found]) -> Any:
        boxes = answer[0].boxes
        return tuple(boxes.classes[boxes.scores >= self.thresholds[-1]].tolist())

    def side(self, answer: list[Found], reference: list[Found] | None) -> Side:
        boxes, least = answer[0].boxes, self.thresholds[-1]
        sure = self._marks(boxes.where(boxes.scores >= least), "")
        differing = self._unmatched(answer[0], reference[0], MARGIN, self.thresholds) if reference else []
        kept = [mark for mark in sure if mark._replace(state="new") not in differing]
        return Side(_listed(sure) or f"no box with a score of {least} or more", boxes=[*differing, *kept])

    def _marks(self, boxes: Boxes, state: str) -> list[Mark]:
        rows = zip(*(part.tolist() for part in boxes), strict=True)
        return [Mark(index, self.name(index), score, corners, state) for corners, score, index in rows]


def _fitted(names: Mapping[int, str], head: Head) -> dict[int, str]:
    """The background may be on one side only. A list by index may leave numbers out, as COCO's does."""
    surplus = max(names, default=-1) + 1 - head.classes
    if not head.classes or surplus == 0 or (surplus == 1 and is_background(names.get(0, ""))):
        return {index - surplus * bool(head.classes): name for index, name in names.items()}
    return {index + 1: name for index, name in names.items()} if surplus == -1 and head.has_background else {}


def _listed(marks: Sequence[Mark]) -> str:
    named = ", ".join(f"{mark.name} ({mark.score:.2f})" for mark in marks[:MOST_NAMED])
    return named + f" and {len(marks) - MOST_NAMED} more" * (len(marks) > MOST_NAMED)


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each with each: their intersection over their union."""
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)[:, None]  # numpy is slow along an axis of four
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = width * height
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    has_area = union > 0
    return (
        shared / union if has_area.all() else np.where(has_area, shared / np.where(has_area, union, 1), (a == b).all(0))
    )


def _suppressed(rows: Boxes, overlap: float) -> Boxes:
    kept: list[int] = []
    for first in range(0, len(rows.scores), MOST_BOXES):  # a block at a time, since few may be needed
        known = len(kept)
        places = np.array([*kept, *range(first, min(first + MOST_BOXES, len(rows.scores)))])
        better, block = rows.where(places), rows.where(places[known:])
        spares = (better.classes[:, None] != block.classes) | (_overlaps(better.corners, block.corners) <= overlap)
        is_left = spares[:known].all(0)
        for at in np.flatnonzero(is_left):
            if is_left[at]:
                kept.append(first + int(at))
                is_left &= spares[known + at]
        if len(kept) >= MOST_BOXES:
            break
    return rows.where(kept[:MOST_BOXES])


def _best_scores(boxes: Boxes, other: Found) -> np.ndarray:
    """What the other side gives each of these objects, also in a row that it then suppressed."""
    best, waiting = np.zeros(len(boxes.scores), other.rows.scores.dtype), np.arange(len(boxes.scores))
    for first in range(0, len(other.rows.scores), ROWS_AT_ONCE):  # they are ranked, so the first twin is the best
        some, rows = boxes.where(waiting), other.rows.where(slice(first, first + ROWS_AT_ONCE))
        is_twin = (some.classes[:, None] == rows.classes) & (_overlaps(some.corners, rows.corners) >= SAME_BOX)
        best[waiting] = (is_twin * rows.scores).max(1)
        if not (waiting := waiting[~is_twin.any(1)]).size:
            break
    return best


def _best_of_rivals(theirs: Found, ours: Found) -> np.ndarray:
    """A model that keeps one class for a place may give one that the reference scored nearly as high there."""
    boxes, rows = theirs.boxes, theirs.rows
    is_rival = (_overlaps(boxes.corners, rows.corners) >= SAME_BOX) & (
        rows.scores >= boxes.scores[:, None] - MARGIN / 2
    )
    is_rival &= rows.classes != boxes.classes[:, None]
    return (is_rival * _best_scores(rows, ours)).max(1, initial=0)


def _evaluator(classes: Sequence[int]) -> Any:
    from pycocotools.cocoeval import COCOeval

    coco = COCOeval(iouType="bbox")
    vars(coco.params).update(imgIds=[0], catIds=list(classes), areaRng=[[-math.inf, math.inf]], maxDets=[2**31])
    return coco


def _matched(boxes: Boxes, truth: BoxLabels) -> Record:
    """COCOeval's step for one photo: how each box fares, and the class of each object."""

    def entries(corners: np.ndarray, **columns: np.ndarray) -> list[dict[str, Any]]:
        sized = np.c_[corners[:, :2], corners[:, 2:] - corners[:, :2]].tolist()
        return [
            {"id": at + 1, "bbox": box, "area": 0} | {key: column[at] for key, column in columns.items()}
            for at, box in enumerate(sized)
        ]

    boxes = boxes.where(slice(MOST_BOXES))
    matches = np.zeros(len(boxes.scores), MATCH)
    matches["label"], matches["score"] = boxes.classes, boxes.scores
    coco = _evaluator(shared := np.intersect1d(boxes.classes, truth.classes).tolist())
    for index in shared:
        ours, theirs = boxes.classes == index, truth.classes == index
        coco._dts[0, index] = entries(boxes.corners[ours], score=boxes.scores[ours])
        coco._gts[0, index] = entries(truth.corners[theirs], iscrowd=truth.crowds[theirs], ignore=truth.crowds[theirs])
        coco.ious[0, index] = coco.computeIoU(0, index)
        result = coco.evaluateImg(0, index, coco.params.areaRng[0], MOST_BOXES)
        for field, key in (("found", "dtMatches"), ("ignored", "dtIgnore")):
            matches[field][ours] = ((result[key] > 0) * BITS).sum(0)
    return matches, truth.classes[~truth.crowds].astype(np.uint16)


def _precisions(matches: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> list[float]:
    """COCOeval's step for the whole set, which it is given as one photo. It needs less memory an overlap at a time."""
    coco, precisions = _evaluator(classes.tolist()), []
    coco._paramsEval, coco.params.iouThrs = coco.params, [None]
    by_class = [
        (matches[matches["label"] == index], np.zeros(count)) for index, count in zip(classes, counts, strict=True)
    ]
    for bit in BITS[:, None].astype(np.uint16):
        coco.evalImgs = [
            {
                "dtScores": some["score"],
                "dtMatches": some["found"] & bit,
                "dtIgnore": some["ignored"] & bit,
                "gtIgnore": none,
            }
            for some, none in by_class
        ]
        with contextlib.redirect_stdout(io.StringIO()):  # it prints how long it took
            coco.accumulate()
        precisions.append(coco.eval["precision"][0, :, :, 0, 0].mean(0))
    return np.mean(precisions, 0).round(12).tolist()
