"""Outputs that choose: a class for the sample, or a token for each position."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from nnkit import ops
from nnkit.data.annotations import FOLDERS, GIVEN, TEXT, Labels
from nnkit.data.arrays import table_rows
from nnkit.data.images import Frame
from nnkit.data.labels import class_indices, fitted
from nnkit.display import text
from nnkit.errors import InputError
from nnkit.graph import Layer
from nnkit.tasks.side import Bar, Side
from nnkit.tasks.task import CHANGED, TIE, Change, Clues, Record, Task, Z, called, is_real
from nnkit.tasks.values import nan_remarks
from nnkit.tensor import Arrays, Tensor

ODDS = 1.5  # a class is near the top one if that is at most this much likelier
LEAST_GAP = 0.01  # between probabilities: a few steps of 8 bits
OVERTURNED = 0.5  # by which a class that has a sigmoid of its own may not move
TOP = 5
PROBABILITIES = ("Softmax", "sigmoid", "hard_sigmoid")
CLASS_LABELS, VALUE_LABELS = "classes", "values"  # clues: what the labels look like


class Choices(NamedTuple):
    """A class for each position, or -1 where a score is NaN. `scores` have one more axis, if the model gives them."""

    classes: np.ndarray
    scores: np.ndarray | None = None


class Choosing(Task):
    """What classes, tokens and masks share."""

    is_probability = False  # by the operator that makes it
    step = 0.0  # of its quantization
    chooser: Layer | None = None  # that picks the class, if the model gives no scores

    def of_scores(self, clues: Clues, tensor: Tensor, classes: int, assumed: str, **layout: Any) -> Self:
        maker, scores = clues.maker(tensor), tensor
        if maker and isinstance(op := maker.attributes, ops.ArgMinMax) and op.function == "max":
            scores, layout["chooser"] = maker.inputs[0], maker
        step = float(np.max(scores.scale)) if scores.quantization else 0
        layout = {"is_probability": clues.function(scores) in PROBABILITIES, "classes": classes, "step": step} | layout
        names = fitted(clues.names, classes) if classes else clues.names
        return self.of([tensor], assumed, **layout).named(clues.names, names)

    def choices(self, scores: np.ndarray) -> Choices:
        """One score stands for two classes."""
        if scores.shape[-1] == 1:
            scores = np.concatenate([1 - scores if self.is_probability else np.zeros_like(scores), scores], -1)
        return Choices(np.where(np.isnan(scores.max(-1)), -1, scores.argmax(-1)), scores)

    def seen_from_inside(self, theirs: Choices, tensors: Callable[[], Arrays]) -> Choices:
        if not self.chooser:
            return theirs
        (tensor,), axis = self.chooser.inputs, cast(ops.ArgMinMax, self.chooser.attributes).axis
        scores = np.moveaxis(tensor.dequantize(tensors()[tensor.name]), axis, -1)
        if scores.size != theirs.classes.size * scores.shape[-1]:
            return theirs
        scores = scores.reshape(*theirs.classes.shape, -1)
        return theirs._replace(scores=scores) if np.mean(scores.argmax(-1) == theirs.classes) > 0.9 else theirs

    def clear_changes(self, ours: Choices, theirs: Choices) -> np.ndarray:
        """Where the class is another, though the reference was at no near tie between the two."""
        differs = ours.classes != theirs.classes
        if theirs.scores is None or not differs.any():
            return differs
        rows, chosen = theirs.scores[differs].astype(np.float64), ours.classes[differs]
        top = rows.max(-1)
        is_known = (chosen >= 0) & (chosen < rows.shape[1])
        gaps = top - rows[np.arange(len(rows)), chosen * is_known]
        if self.holds_probabilities(rows):
            margins = np.maximum(top * (1 - 1 / ODDS), LEAST_GAP)
        else:  # logits, unless they are spread far more widely or narrowly than logits are
            spread = top - np.where(np.isfinite(rows), rows, top[:, None]).min(-1)
            margins = np.clip(math.log(ODDS), spread / 50, spread / 4 if rows.shape[1] > 2 else math.inf)
            margins = np.maximum(margins, np.maximum(1.5 * self.step, 1e-3 * np.abs(top)))
        differs[differs] = ~(gaps <= margins) | ~is_known
        return differs

    def holds_probabilities(self, rows: np.ndarray) -> bool:
        return self.is_probability or bool(rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=0.02))


class Classification(Choosing):
    """A row of scores for each item of the batch, or one score for two classes. The measure is top-1."""

    metric = "top-1"
    label_kinds = (GIVEN, TEXT, FOLDERS)
    needs = "rows of scores"
    noun = "class"
    width = 0  # of a row, or 0 if the output is the class itself
    rows = 1
    shown = 0  # the row that is drawn
    is_multiple = False  # several classes may hold at once

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        function, inputs = clues.function(tensor), clues.network.input_tensors
        batch = inputs[0].shape[0] if inputs and inputs[0].rank > 1 else 1
        if not is_real(tensor):
            maker = clues.maker(tensor)
            fits = is_stated or (maker is not None and maker.op == "ArgMinMax" and tensor.size in (1, batch))
            return self.of_scores(clues, tensor, 0, "a class's index") if fits else None
        sizes = [size for size in tensor.shape if size != 1]
        is_batch = batch > 1 and tensor.shape[:1] == (batch,)
        is_sequence = tensor.rank == 3 and function == "Softmax" and len(clues.network.outputs) == 1  # as of letters
        if not tensor.size or function == "TopK" or (len(sizes) > 1 + is_batch and not (is_stated or is_sequence)):
            return None
        others = (t for t in clues.network.output_tensors if t is not tensor and t.rank == tensor.rank == 3)
        if not is_stated and any(t.shape[1] == tensor.shape[1] > 1 == tensor.shape[2] for t in others):
            return None  # a score for each anchor
        width = sizes[-1] if len(sizes) > is_batch else 1
        is_clear = is_stated or self._is_clear(clues, tensor, width)
        if not (is_clear or (width > 1 and self._may_be_scores(clues, tensor))):
            return None
        assumed = "one score for two classes" if width == 1 else f"scores for {width:,} classes"
        layout = {"width": width, "rows": tensor.size // width, "is_multiple": width > 1 and "sigmoid" in function}
        return self.of_scores(clues, tensor, max(width, 2), assumed, is_guess=not is_clear, **layout)

    def _is_clear(self, clues: Clues, tensor: Tensor, width: int) -> bool:
        """Labels speak for the first output, unless another plainly has classes."""
        outputs, function = clues.network.output_tensors, clues.function(tensor)
        if function in ("Softmax", "LogSoftmax") or clues.is_called(tensor, "logit|prob|class"):
            return True
        is_labelled = CLASS_LABELS in clues.labels and not any("Softmax" in clues.function(t) for t in outputs)
        is_named = bool(fitted(clues.names, max(width, 2))) and len(outputs) == 1
        return (width == 1 and function in PROBABILITIES) or is_named or (is_labelled and tensor is outputs[0])

    def _may_be_scores(self, clues: Clues, tensor: Tensor) -> bool:
        """Not beside an output that is marked as scores, and not if it has an input's shape or a telling name."""
        network = clues.network
        is_unlike = any(t is not tensor and clues.function(t) in PROBABILITIES for t in network.output_tensors)
        is_restored = tensor.size > 32 and any(
            t.shape == tensor.shape and t is not tensor for t in network.input_tensors
        )
        is_named = clues.is_called(tensor, "box|landmark|point|coord|offset|state|feat")
        return not (is_unlike or is_restored or is_named or VALUE_LABELS in clues.labels)

    def read(self, real: Arrays) -> Choices:
        values = real[self.outputs[0]]
        if not self.width:
            return Choices(np.nan_to_num(values, nan=-1).astype(int).ravel())
        return self.choices(values.reshape(-1, self.width))

    def change(self, ours: Choices, theirs: Choices, span: float) -> Change:
        change = self._of_top(ours, theirs)
        if change.state == CHANGED or ours.scores is None or theirs.scores is None:
            return change
        is_flat = (ours.scores == ours.scores[:, :1]).all(-1)  # the first class is then on top only by its place
        if self.clear_changes(Choices(np.where(is_flat, theirs.scores.argmin(-1), theirs.classes)), theirs).any():
            return Change(CHANGED, "The answer is none: all its scores are equal.", 1)
        if self.is_multiple and (moved := np.abs(ours.scores - theirs.scores)).max() > OVERTURNED:
            at = np.unravel_index(moved.argmax(), moved.shape)
            words = f"{self.name(int(at[-1]))} is {ours.scores[at]:.2f}, not {theirs.scores[at]:.2f}"
            return Change(CHANGED, f"The score of {words}.", float(moved[at]))
        return change

    def _of_top(self, ours: Choices, theirs: Choices) -> Change:
        if not (differs := ours.classes != theirs.classes).any():
            return Change()
        clear = self.clear_changes(ours, theirs)
        at = int((clear if clear.any() else differs).argmax())
        now, was = int(ours.classes[at]), int(theirs.classes[at])
        words = f"The answer is {self.name(now) if now >= 0 else 'none'}, not {self.name(was)}."
        if len(differs) > 1:
            words = f"The {self.noun} differs in {differs.sum()} of {len(differs)} places. {words[:-1]}, at {at}."
        if theirs.scores is None or min(now, was) < 0 or now >= theirs.scores.shape[-1]:
            return Change(CHANGED, words, 1)
        scores, shares = theirs.scores[at], np.exp(self._log_shares(theirs.scores[at]))
        state, remark = (CHANGED, ".") if clear.any() else (TIE, ", which is a near tie.")
        closeness = f"The reference scores those {scores[now]:.4g} and {scores[was]:.4g}{remark}"
        return Change(state, words, float(shares[was] - shares[now]), closeness)

    def labels(self, given: Labels) -> Labels:
        texts = [value.strip() for value in given.values if isinstance(value, str)]
        names, origin = self.names, given.origin
        if given.kind == FOLDERS and not (names or all(map(str.isdecimal, texts))):
            folders = sorted(set(texts)) if len(set(texts)) == self.classes else list(given.names.values())
            if not (names := fitted(dict(enumerate(folders)), self.classes)):
                raise InputError(
                    f"Folders need numbers, class_names= or --classes, or one for each of the {self.classes} classes."
                )
            origin += ", numbered in alphabetical order"
        indices = class_indices(texts, names)
        values = [indices[value.strip()] if isinstance(value, str) else value for value in given.values]
        for index in set(indices.values()):
            self.truth(index, Frame())
        return replace(given, values=values, origin=origin)

    def truth(self, label: Any, frame: Frame) -> Choices:
        """From an index or a row of scores, or one of those for each item of the batch."""
        with suppress(TypeError, ValueError):
            values = np.asarray(label, np.float64)
            if values.shape[-1:] == (self.classes,) and (values.ndim > 1 or self.rows != self.classes):
                if np.any(np.sum(values == values.max(-1, keepdims=True), -1) > 1):
                    raise InputError(
                        f"The label {text.excerpt(repr(label), 60)} marks no single class, and top-1 needs one. "
                        "For several at once, pass answer=."
                    )
                values = values.argmax(-1)
            if np.all(values == np.rint(values)) and values.size:
                if values.min() < 0 or values.max() >= (self.classes or math.inf):
                    raise InputError(
                        f"The label {int(values.min() if values.min() < 0 else values.max())} is none of this "
                        f"model's classes, which count from 0 to {self.classes - 1}"
                    )
                return Choices(values.astype(int).ravel())
        raise InputError(
            f"A label is a class's index or a row of {self.classes} scores, not {text.excerpt(repr(label), 60)}. "
            "Others need task= or answer=."
        )

    def against_truth(self, answer: Choices, truth: Choices, frame: Frame) -> Record:
        if len(truth.classes) not in (1, len(answer.classes)):
            raise InputError(f"A sample has {len(answer.classes)} answers, but its label has {len(truth.classes)}")
        return int(np.count_nonzero((answer.classes == truth.classes) & (answer.classes >= 0))), len(answer.classes)

    def standard_error(self, records: Sequence[Record]) -> float:
        return float(
            np.std([right / max(count, 1) for right, count, *_ in records]) / math.sqrt(max(len(records) - 1, 1))
        )

    def interval(self, records: Sequence[Record]) -> tuple[float, float]:
        return wilson_interval(self.measure(records), max(sum(record[1] for record in records), 1))

    @property
    def chance(self) -> float:
        return 1 / self.classes if self.classes else 0

    def movement(self, ours: Choices, theirs: Choices, span: float) -> float | None:
        """A lone score may be near zero by chance, so it goes by the two classes' probabilities."""
        if self.width != 1:
            return None
        now, was = (np.exp(self._log_shares(side.scores)) for side in (ours, theirs))
        return float(np.linalg.norm(now - was) / np.linalg.norm(was))

    def brief(self, answer: Choices) -> Any:
        classes = [None if index < 0 else index for index in answer.classes.tolist()]
        return classes[0] if len(classes) == 1 else tuple(classes)

    def side(self, answer: Choices, reference: Choices | None) -> Side:
        """Bars start from zero, and quantized zeros have no rank."""
        at = self.shown
        if answer.scores is None:
            return Side(self.name(int(answer.classes[at])))
        row, remarks = answer.scores[at], nan_remarks(answer.scores)
        ranked = [index for index in np.argsort(-row, kind="stable")[:TOP].tolist() if not np.isnan(row[index])]
        best = [index for index in ranked if row[index] != 0 or index == ranked[0]]
        gist = ", ".join(f"{self.name(index)} ({text.figure(row[index])})" for index in best[:3]) or "no class"
        if best and (ties := np.count_nonzero(row == row[best[0]])) > 1:
            remarks.append(f"{ties:,} classes tie for the top.")
        if reference is not None and (was := int(reference.classes[at])) not in (-1, *best):
            best.append(was)
        finite = row[np.isfinite(row)]
        whole = 1.0 if np.all((finite >= 0) & (finite <= 1)) else float(np.abs(finite).max())
        return Side(gist, remarks, [Bar(n, self.names.get(n, ""), float(row[n]), float(row[n] / whole)) for n in best])

    def _log_shares(self, scores: Any) -> np.ndarray:
        logits = np.asarray(scores, np.float64)
        with np.errstate(all="ignore"):
            logits = np.log(logits.clip(1e-9)) if self.holds_probabilities(logits) else logits
            return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


class Tokens(Classification):
    """A language model's scores for the next token. The measure is the share of positions with the same one."""

    metric = "next token"
    noun = "next token"
    shown = -1

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        if not (is_real(tensor) and tensor.rank and tensor.size):
            return None
        width, tables = tensor.shape[-1], {table_rows(clues.network, one) for one in clues.network.input_tensors} - {0}
        is_clear = width == max(tables, default=0) or (tables and tensor.rank == 3 and clues.is_called(tensor, "logit"))
        if width < 2 or not (is_stated or is_clear):
            return None
        return self.of_scores(clues, tensor, width, f"scores for {width:,} tokens at each position", width=width)

    def truth(self, label: Any, frame: Frame) -> Choices:
        """The next token at each position, or only at the last. A negative one is left out."""
        if (ids := np.asarray(label).ravel()).dtype.kind not in "iu" or ids.max(initial=0) >= self.classes:
            raise InputError(f"A label is a token below {self.classes:,}, or one for each position, not {label!r}")
        return Choices(ids)

    def against_truth(self, answer: Choices, truth: Choices, frame: Frame) -> Record:
        ours = Choices(answer.classes[-1:] if len(truth.classes) == 1 else answer.classes)
        return super().against_truth(ours, truth, frame)[0], int(np.count_nonzero(truth.classes >= 0))

    def against_reference(self, ours: Choices, theirs: Choices) -> Record:
        """With the sum of the positions' Kullback-Leibler divergences."""
        q, p = self._log_shares(ours.scores), self._log_shares(theirs.scores)
        with np.errstate(all="ignore"):
            divergence = np.where(np.exp(p) > 0, np.exp(p) * (p - q), 0).sum()
        return *super().against_truth(ours, theirs, Frame()), math.inf if np.isnan(divergence) else float(divergence)

    def measure(self, records: Sequence[Record]) -> float:
        return super().measure([record[:2] for record in records])

    def divergence(self, records: Sequence[Record]) -> float:
        return super().measure([(divergence, count) for _, count, divergence in records])

    def brief(self, answer: Choices) -> Any:
        return super().brief(Choices(answer.classes[-1:]))

    def name(self, index: int) -> str:
        return self.names.get(index) or f"token {index}"


class OwnAnswer(Task):
    """`answer=`: whatever a function makes of the outputs as they are stored. It knows no near ties."""

    metric = "same answer"
    label_kinds = (GIVEN, TEXT)
    standard_error, interval = Classification.standard_error, Classification.interval

    def __init__(self, function: Callable[[Arrays], Hashable]) -> None:
        super().__init__()
        self.function = function

    def found(self, clues: Clues, free: Sequence[Tensor], is_stated: bool) -> Self:
        return self.of(free, "what answer= makes of them")

    def read(self, real: Arrays) -> Hashable:
        if any(np.isnan(array).any() for array in real.values()):
            return None
        return self.truth(called(self.function, real, "answer="), Frame())

    def change(self, ours: Hashable, theirs: Hashable, span: float) -> Change:
        return Change() if ours == theirs else Change(CHANGED, f"The answer is {ours}, not {theirs}.", 1)

    def labels(self, given: Labels) -> Labels:
        """A table's numbers are numbers."""
        is_number = given.kind == TEXT and all(str(value).isdecimal() for value in given.values if value is not None)
        return replace(given, values=[value and int(value) for value in given.values]) if is_number else given

    def truth(self, label: Any, frame: Frame) -> Hashable:
        """So that answers and labels compare with `==`, whether they are numpy's or Python's."""
        if isinstance(label, np.ndarray | np.generic | list):
            array = np.asarray(label)
            return array.item() if array.size == 1 else tuple(array.ravel().tolist())
        return label

    def against_truth(self, answer: Hashable, truth: Hashable, frame: Frame) -> Record:
        return int(answer is not None and answer == truth), 1

    def brief(self, answer: Hashable) -> Hashable:
        return answer

    def side(self, answer: Hashable, reference: Hashable) -> Side:
        return Side(text.excerpt(str(answer), 80))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Unlike the normal approximation, it stays honest for few samples and near 100%."""
    centre, half = share + Z * Z / (2 * count), Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    low, high = ((centre + side * half) / (1 + Z * Z / count) for side in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)
