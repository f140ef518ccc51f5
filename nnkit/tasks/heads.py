"""The ways in which detectors lay their boxes out, and telling which one a model has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from nnkit import ops
from nnkit.display import text
from nnkit.errors import InputError
from nnkit.graph import run_reference
from nnkit.tasks.classes import PROBABILITIES
from nnkit.tasks.task import Clues, called, is_real
from nnkit.tensor import Arrays, Tensor

COCO_CLASSES = 80
FEWEST_ROWS = 8


class Rows(NamedTuple):
    """One photo's. `corners` are left, top, right and bottom, in shares of the input.

    `scores` has a column for each class, unless there are `classes`.
    """

    corners: np.ndarray
    scores: np.ndarray
    classes: np.ndarray | None = None


@dataclass(frozen=True)
class Head:
    """`decode` gives the rows of each item of the batch. `is_cut` says that the model gives only its best few."""

    tensors: Sequence[Tensor]
    assumed: str
    decode: Callable[[Arrays], list[Rows]]
    classes: int = 0
    has_background: bool = False
    is_cut: bool = False
    runners_up: Callable[[Arrays], list[Rows]] | None = None  # from all of a run's tensors


class Coordinates(NamedTuple):
    are_centres: bool
    unit: tuple[float, ...]

    def corners(self, boxes: np.ndarray) -> np.ndarray:
        centres, halves = boxes[:, :2], boxes[:, 2:4] / 2
        return (np.c_[centres - halves, centres + halves] if self.are_centres else boxes[:, :4]) / (self.unit * 2)

    def __str__(self) -> str:
        form = "centre and size" if self.are_centres else "left, top, right and bottom"
        return f"{form} in {'shares' if self.unit == (1, 1) else 'pixels'}"


def head_of(clues: Clues, free: Sequence[Tensor], is_stated: bool) -> Head | None:
    if found := _post_processed(clues, free):
        return found
    tables = [t for t in free if is_real(t) and t.rank in (2, 3) and t.size] if clues.photo or is_stated else []
    beside = (_boxes_beside_scores(clues, tensor, free) for tensor in tables if tensor.shape[-1] == 4)
    return next(filter(None, beside), None) or next(filter(None, (_one_tensor(clues, t) for t in tables)), None)


def own_head(clues: Clues, free: Sequence[Tensor], function: Callable[[Arrays], Any]) -> Head:
    size = clues.photo[:2] if clues.photo else (1, 1)

    def decode(real: Arrays) -> list[Rows]:
        rows = as_rows(called(function, real, "decode"))
        return [rows._replace(corners=rows.corners / (size * 2))]

    first = decode(clues.outputs)[0]
    if size != (1, 1) and len(first.corners) and np.abs(first.corners * (size * 2)).max() <= 2:
        raise InputError(f"decode returns boxes in shares. Give them in the input's pixels, of which it has {size}.")
    return Head(free, "the boxes that decode gives", decode, first.scores.shape[1] if first.classes is None else 0)


def as_rows(given: Any) -> Rows:
    """From what a user's function returns. A batch axis of 1 may be left on."""
    try:
        boxes, scores, *rest = np.split(given, [4, 5], -1) if isinstance(given, np.ndarray) else map(np.asarray, given)
        corners = boxes.reshape(-1, 4).astype(np.float64)
        scores = scores.reshape(len(corners), -1 if len(corners) else 1).astype(np.float64)
        classes = np.reshape(rest, len(corners)) if rest else None
        is_whole = classes is None or (np.all(classes == np.abs(np.rint(classes))) and scores.shape[1] == 1)
        if boxes.shape[-1:] in ((4,), (0,)) and is_whole and not np.any((scores < 0) | (scores > 1.01)):
            return Rows(corners, scores if classes is None else scores[:, 0], classes)
    except (TypeError, ValueError):
        pass
    raise InputError(
        "decode must return (boxes, scores, classes), or (boxes, scores) with a column of scores for each class. A box "
        f"is left, top, right and bottom, and a score is from 0 to 1. It returned {text.excerpt(repr(given), 120)}"
    )


def _post_processed(clues: Clues, free: Sequence[Tensor]) -> Head | None:
    named = {tensor.name for tensor in free}
    layers = (layer for layer in clues.network.layers if all(tensor.name in named for tensor in layer.outputs))
    if not (layer := next((one for one in layers if isinstance(one.attributes, ops.DetectionPostProcess)), None)):
        return None
    names, op = [tensor.name for tensor in layer.outputs], cast(ops.DetectionPostProcess, layer.attributes)

    def decode(real: Arrays) -> list[Rows]:
        boxes, classes, scores, counts = (real[name] for name in names)
        is_filled = np.arange(scores.shape[1]) < counts[:, None] * op.max_classes_per_detection
        return list(map(Rows, boxes[..., [1, 0, 3, 2]], scores * is_filled, classes))

    def runners_up(tensors: Arrays) -> list[Rows]:
        """It gives only the best class of a place, unless it suppresses within each class."""
        by_class = replace(op, use_regular_nms=True, max_detections=100, max_classes_per_detection=1)
        by_class = replace(by_class, nms_score_threshold=max(op.nms_score_threshold, 0.05))
        outputs = tuple(info.named(name) for info, name in zip(by_class.infer(*layer.inputs), names, strict=True))
        return decode(run_reference([replace(layer, attributes=by_class, outputs=outputs)], tensors))

    assumed = "the boxes of DetectionPostProcess"
    return Head(layer.outputs, assumed, decode, op.num_classes, is_cut=True, runners_up=runners_up)


def _boxes_beside_scores(clues: Clues, boxes: Tensor, free: Sequence[Tensor]) -> Head | None:
    """With a score for each class of each anchor or, after suppression, with a score and maybe a class for each box."""
    rows = boxes.shape[:-1]
    others = [t for t in free if t is not boxes and t.shape[: len(rows)] == rows and t.rank <= boxes.rank]
    if not others or rows[-1] < 2:
        return None
    real = clues.outputs
    whole = [t for t in others if t.shape == rows and np.all(real[t.name] == np.rint(real[t.name]))]
    shares = [t for t in others if is_real(t) and np.all((real[t.name] >= 0) & (real[t.name] <= 1))]
    scores = min(shares, key=lambda t: (not clues.is_called(t, "score|conf"), t in whole), default=None)
    if scores is None or not (form := _coordinates(clues, real[boxes.name].reshape(-1, 4))):
        return None
    classes, is_cut = next((t for t in whole if t is not scores), None), scores.shape == rows
    count = 0 if is_cut else scores.shape[-1]
    has_background = count > 1 and np.allclose(real[scores.name].sum(-1), 1, atol=0.05)

    def decode(real: Arrays) -> list[Rows]:
        tables = real[scores.name].reshape(-1, rows[-1], count or 1) * (np.arange(count or 1) >= has_background)
        labels = real[classes.name].reshape(len(tables), -1) if classes else [None] * len(tables)
        items = zip(real[boxes.name].reshape(len(tables), -1, 4), tables, labels, strict=True)
        return [Rows(form.corners(one), table[:, 0] if classes else table, label) for one, table, label in items]

    assumed = f"boxes as {form}, beside their scores{', of which the first is the background' * has_background}"
    return Head([boxes, scores, *filter(None, [classes])], assumed, decode, count, has_background, is_cut)


def _one_tensor(clues: Clues, tensor: Tensor) -> Head | None:
    """YOLO's: a box, maybe an objectness, and each class's score. After suppression: a box, a score and a class."""
    if tensor.rank != 3 or min(tensor.shape[1:]) < 5 or max(tensor.shape[1:]) < FEWEST_ROWS:
        return None
    if clues.function(tensor) in PROBABILITIES:  # all through, as for each letter of a line or each frame of a sound
        return None
    for is_planar in (tensor.shape[1] < tensor.shape[2], tensor.shape[1] >= tensor.shape[2]):
        rows = clues.outputs[tensor.name][0].T if is_planar else clues.outputs[tensor.name][0]
        scores, last = rows[:, 4:], rows[:, -1]
        is_cut = rows.shape[1] == 6 and np.all(last == np.rint(last)) and np.all(rows[:, 2:4] >= rows[:, :2])
        if np.all(np.abs(scores[:, : 1 if is_cut else None] - 0.5) <= 0.51) and (form := _coordinates(clues, rows)):
            break
    else:
        return None
    objectness = not is_cut and _has_objectness(scores, len(clues.names) or clues.classes or COCO_CLASSES, is_planar)

    def decode(real: Arrays) -> list[Rows]:
        items = real[tensor.name].swapaxes(1, 2) if is_planar else real[tensor.name]
        if is_cut:
            return [Rows(form.corners(item), item[:, 4], item[:, 5]) for item in items]
        return [Rows(form.corners(item), item[:, 5:] * item[:, 4:5] if objectness else item[:, 4:]) for item in items]

    count = 0 if is_cut else scores.shape[1] - objectness
    rest = "a score and a class" if is_cut else f"{'an objectness, ' * objectness}and scores for {count} classes"
    return Head([tensor], f"YOLO's boxes: {form}, {rest}", decode, count, is_cut=bool(is_cut))


def _has_objectness(scores: np.ndarray, expected_classes: int, is_planar: bool) -> bool:
    """With one, the classes' scores are free to be high where there is no object, and one is high where there is."""
    if scores.shape[1] == 1 or scores.shape[1] - expected_classes in (0, 1):
        return scores.shape[1] > max(expected_classes, 1)
    first, best = scores[:, 0], scores[:, 1:].max(1)
    if np.median(best) < 0.02:
        return bool(np.any(first > 0.25) and np.all(best[first > 0.25] > 0.25))
    return bool(np.median(first) < 0.02 or not is_planar)


def _coordinates(clues: Clues, rows: np.ndarray) -> Coordinates | None:
    """None if they are no boxes, such as a raw head's offsets and logarithms."""
    boxes, size = rows[rows[:, :4].any(1), :4], clues.photo[:2] if clues.photo else (1, 1)
    if not len(boxes):
        return None
    unit = size if np.abs(boxes).max() > 4 else (1, 1)
    form = Coordinates(not np.all(boxes[:, 2:] >= boxes[:, :2]), unit)
    corners = form.corners(boxes)
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    is_on_photo = not clues.photo or np.mean(np.abs(centres - 0.5) < 0.6) > 0.95
    return form if is_on_photo and np.all(corners[:, 2:] >= corners[:, :2]) else None
