"""Outputs that are taken as they are: embeddings, and any other values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nnkit.data.annotations import GIVEN, TEXT
from nnkit.data.images import Frame
from nnkit.display import text
from nnkit.errors import InputError
from nnkit.tasks.side import Side
from nnkit.tasks.task import CHANGED, SAME, Change, Clues, Record, Task, image_geometry, is_real
from nnkit.tensor import Arrays, Shape, Tensor

FAR = 0.2  # the relative error from which values are another answer
LOST = 0.45  # the same for small columns, which are noisier
LEAST_COSINE = 0.95  # for an embedding
GAP = 6  # columns are measured apart from larger ones if this factor lies between them, with no column in it
FEW = 8  # values, which do not tell how large they usually are
MOST_COLUMNS, MOST_DRAWN = 128, 200


class Norms(NamedTuple):
    """Of each column's error and of its right values, over so many rows."""

    error: np.ndarray
    size: np.ndarray
    rows: int


class Values(Task):
    """Any numbers. The measure is 1 less their relative error, in which small columns count beside large ones."""

    metric = "1 - relative error"
    label_kinds = (GIVEN, TEXT)
    is_exact = False  # indices and flags are right or wrong
    shape: Shape = ()

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        is_exact = tensor.dtype in (np.bool_, np.int32, np.int64) and not tensor.quantization
        return self.of([tensor], "plain values", is_exact=is_exact, shape=tensor.shape)

    def read(self, real: Arrays) -> np.ndarray:
        return real[self.outputs[0]]

    def change(self, ours: np.ndarray, theirs: np.ndarray, span: float) -> Change:
        if (error := self.movement(ours, theirs, span) or 0.0) == 0:
            return Change()
        if self.is_exact:
            return Change(CHANGED, f"{text.percent(error**2)} of the values differ.", error)
        is_far = error > LOST or (error > FAR and relative_error(norms(ours, theirs)._replace(rows=0)) > FAR)
        return Change(CHANGED if is_far else SAME, f"The values are off by {text.percent(error)}.", min(error, 1))

    def truth(self, label: Any, frame: Frame) -> np.ndarray:
        try:
            return np.asarray(label, np.float64).reshape(self.shape)
        except (TypeError, ValueError):
            shown = text.excerpt(repr(label), 60)
            raise InputError(
                f"{self.outputs[0]!r} is read as {self.assumed}, so a label has its shape, {self.shape}, "
                f"unlike {shown}. For other labels, pass task= or answer=."
            ) from None

    def against_truth(self, answer: np.ndarray, truth: np.ndarray, frame: Frame) -> Record:
        return norms((answer == truth) * 1.0, np.ones_like(truth)) if self.is_exact else norms(answer, truth)

    def measure(self, records: Sequence[Record]) -> float:
        errors, sizes, rows = zip(*records, strict=True)
        pooled = (np.linalg.norm(np.array(part, np.float64), axis=0) for part in (errors, sizes))
        return max(0.0, 1 - relative_error(Norms(next(pooled), next(pooled), sum(rows))))

    def brief(self, answer: np.ndarray) -> Any:
        return answer.item() if answer.size == 1 else None

    def side(self, answer: np.ndarray, reference: np.ndarray | None) -> Side:
        flat, step = answer.ravel(), answer.size // MOST_DRAWN + 1
        known = flat[~np.isnan(flat)]
        extent = f", from {text.figure(known.min())} to {text.figure(known.max())}" if known.size > 1 else ""
        is_beside = reference is not None and reference.shape == answer.shape
        return Side(
            ", ".join(map(text.figure, flat[:5].tolist())) + ", …" * (flat.size > 5),
            nan_remarks(answer),
            image=pixels(answer),
            curves=[one.ravel()[::step].copy() for one in (answer, reference)[: 1 + is_beside] if one is not None],
            extent=text.dimensions(answer.shape) + extent,
        )

    def movement(self, ours: np.ndarray, theirs: np.ndarray, span: float) -> float | None:
        """A lone number may be near zero by chance, so its error is held against the range that it was given."""
        found = self.against_reference(ours, theirs)
        if theirs.size < FEW and span:
            return float(np.linalg.norm(found.error) / max(np.linalg.norm(found.size), span / 10 * theirs.size**0.5))
        return relative_error(found)


class Embedding(Values):
    """Vectors along the last axis, of which only the direction matters. The measure is their mean cosine."""

    metric = "cosine"
    needs = "vectors of real values"

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        is_clear = clues.function(tensor) == "L2Normalization" or clues.is_called(tensor, "embed|hidden_state|pooler")
        fits = is_real(tensor) and tensor.rank and tensor.size > 1
        return self.of([tensor], "embeddings", shape=tensor.shape) if fits and (is_stated or is_clear) else None

    def change(self, ours: np.ndarray, theirs: np.ndarray, span: float) -> Change:
        if np.array_equal(ours, theirs, equal_nan=True):
            return Change()
        least = float(_cosines(ours, theirs).min())
        return Change(CHANGED if least < LEAST_COSINE else SAME, f"The cosine is {least:.4g}.", min(1 - least, 1))

    def against_truth(self, answer: np.ndarray, truth: np.ndarray, frame: Frame) -> Record:
        return float(_cosines(answer, truth).mean()), 1

    measure, movement = Task.measure, Task.movement


def norms(ours: np.ndarray, theirs: np.ndarray) -> Norms:
    """NaN is as wrong as zero, and an infinity has no size."""
    if not theirs.size:
        return Norms(np.zeros(1), np.zeros(1), 0)
    right = np.nan_to_num(np.asarray(theirs, np.float64), posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        error = np.where(ours == theirs, 0, ours - right)
    error = np.where(np.isfinite(error), error, np.where(np.isfinite(theirs), np.abs(right) + (right == 0), 0))
    shape = [size for size in right.shape if size != 1] or [1]
    is_planar = len(shape) > 1 and shape[-1] > 4 * shape[0]  # the few kinds of value come first, as in YOLOv8's output
    tables = (a.reshape(shape[0], -1).T if is_planar else a.reshape(-1, shape[-1]) for a in (error, right))
    squares = [np.einsum("ij,ij->j", table, table) for table in tables]
    starts = np.arange(0, len(squares[0]), math.ceil(len(squares[0]) / MOST_COLUMNS))
    errors, sizes = (np.sqrt(np.add.reduceat(part, starts)).astype(np.float32) for part in squares)
    return Norms(errors, sizes, right.size // len(squares[0]))


def relative_error(found: Norms) -> float:
    """Of the band of columns in which it is largest. With few rows, all columns are one band."""
    error, size = (part.astype(np.float64) for part in found[:2])
    if not size.any():
        return float(error.any())
    ranked = np.sort(size[size > 0])
    bands = np.searchsorted(ranked[1:][ranked[1:] > GAP * ranked[:-1]], size, "right") * (found.rows >= FEW)
    errors, sizes = (np.bincount(bands, part**2) for part in (error, size))
    return math.sqrt((errors[sizes > 0] / sizes[sizes > 0]).max())


def pixels(real: np.ndarray) -> np.ndarray | None:
    """RGB bytes, with the values spread from black to white. None if they are no image."""
    if not ((geometry := image_geometry(real.shape)) and np.isfinite(real[0]).all()):
        return None
    image = real[0].transpose(1, 2, 0) if geometry.is_planar else real[0]
    spread = np.interp(image, (image.min(), image.max()), (0, 255)).astype(np.uint8)
    return np.broadcast_to(spread, (*spread.shape[:2], 3)).copy()


def nan_remarks(values: np.ndarray) -> list[str]:
    return [f"{lost:,} of {values.size:,} values are NaN."] if (lost := int(np.isnan(values).sum())) else []


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    length = next(size for size in reversed(theirs.shape) if size > 1)
    a, b = (side.reshape(-1, length).astype(np.float64) for side in (ours, theirs))
    with np.errstate(all="ignore"):
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return np.where((a == b).all(1), 1, np.nan_to_num(cosines).clip(-1, 1))
