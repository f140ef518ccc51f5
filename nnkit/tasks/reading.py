"""All of a network's outputs, each with its task. Everything that asks about an answer asks here."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnkit.data.images import Frame
from nnkit.display.text import figure, listed, percent, short
from nnkit.errors import InputError, suggest
from nnkit.graph import Layer, Network, run_reference
from nnkit.tasks.boxes import Detection
from nnkit.tasks.classes import Classification, OwnAnswer, Tokens
from nnkit.tasks.masks import Segmentation
from nnkit.tasks.points import Keypoints
from nnkit.tasks.side import Row, Side
from nnkit.tasks.task import CHANGED, SAME, Change, Clues, Record, Task, cosine, real_outputs
from nnkit.tasks.values import FEW, LOST, Embedding, Values, norms, pixels, relative_error
from nnkit.tensor import Arrays, Tensor

TaskLike = Task | type[Task] | Sequence[Task | type[Task]] | None
AnswerFunction = Callable[[Arrays], Hashable]
Records = tuple[Record | None, ...]  # one sample's, for each part

KNOWN = (Detection(), Keypoints(), Segmentation(), Tokens(), Embedding(), Classification())
FACTOR = 1.25  # by which outputs that are only guessed to be scores may not grow or shrink
LEAST_SIZE = 0.25  # that their error is held against, since scores may all be near zero
MOSTLY_LOST = 0.25  # an agreement of boxes or points that no near ties account for
SPOILT = Change(CHANGED, "The outputs have a NaN or an infinity.", 1)


class Answers(NamedTuple):
    """One run's: its real outputs, and the answer of each part. `tensors` runs the reference again, for all of its."""

    real: Arrays
    parts: Sequence[Any]
    is_spoilt: bool = False
    tensors: Callable[[], Arrays] | None = None


class Verdict(NamedTuple):
    """A candidate's answers against the reference's, for each part."""

    changes: Sequence[Change] = ()
    records: Records = ()

    @property
    def worst(self) -> Change:
        return max(self.changes, key=lambda change: (change.state, change.distance), default=Change())


@dataclass(frozen=True)
class Reading:
    """The first part is the one whose measure stands for the model."""

    tensors: Sequence[Tensor]
    parts: Sequence[Task]
    layers: Sequence[Layer] = ()

    @classmethod
    def of(cls, clues: Clues, task: TaskLike = None, answer: AnswerFunction | None = None) -> "Reading":
        free, parts = list(clues.network.output_tensors), list[Task]()

        def take(task: Task, is_stated: bool) -> bool:
            offered = [tensor for tensor in free if task.output in (None, tensor.name)]
            if found := task.found(clues, offered, is_stated) if offered else None:
                parts.append(found)
                free[:] = (tensor for tensor in free if tensor.name not in found.outputs)
            return bool(found)

        stated = _stated(clues.network, task, answer)
        for one in stated:
            if not take(one, is_stated=True):
                shapes = {tensor.name: tensor.shape for tensor in free}
                raise InputError(f"{type(one).__name__} finds among the outputs {shapes} no {one.needs or 'values'}")
        is_all_values = any(type(one) is Values and not one.output for one in stated)
        with np.errstate(all="ignore"):
            for one in (*KNOWN * (not is_all_values), Values()):
                while take(one, is_stated=False):
                    pass
        order = list(clues.network.outputs)
        rest = sorted(parts[len(stated) :], key=lambda p: (type(p) is Values, p.is_guess, order.index(p.outputs[0])))
        return cls(clues.network.output_tensors, [*parts[: len(stated)], *rest], clues.network.layers)

    @classmethod
    def of_run(cls, network: Network, outputs: Arrays, names: Mapping[int, str], task: TaskLike = None) -> "Reading":
        return cls.of(Clues(network, lambda: outputs, names), task)

    @property
    def main(self) -> Task:
        return self.parts[0]

    @property
    def assumed(self) -> str:
        """In words."""
        groups: dict[str, list[str]] = {}
        for part in self.parts:
            groups.setdefault(part.assumed + ", which is a guess" * part.is_guess, []).extend(map(short, part.outputs))
        if len(groups) == 1:
            return f"The output{'s are' if len(self.tensors) > 1 else ' is'} read as {next(iter(groups))}."
        return f"The outputs are read so. {' '.join(f'{listed(names, 3)}: {what}.' for what, names in groups.items())}"

    @property
    def unfit_names(self) -> str:
        """In words, if there are class names and no part has a use for them."""
        return (
            "" if any(part.names for part in self.parts) else max((one.unfit_names for one in self.parts), default="")
        )

    def read(self, stored: Arrays, sources: Arrays | None = None) -> Answers:
        """With the `sources` that a run started from, near ties that its outputs hide can be looked for."""
        real = real_outputs(self.tensors, stored)
        parts = [part.read(stored if isinstance(part, OwnAnswer) else real) for part in self.parts]
        tensors = cache(lambda: sources | run_reference(self.layers, sources)) if sources else None
        return Answers(real, parts, tensors=tensors)

    def read_real(self, real: Arrays) -> Answers:
        """For `movements`, from real values that no tensor has rounded."""
        real = real_outputs([Tensor(a.shape, a.dtype, name=name) for name, a in real.items()], real)
        return Answers(real, [None if isinstance(part, OwnAnswer) else part.read(real) for part in self.parts])

    def nothing(self, theirs: Answers) -> Answers:
        """In place of outputs that are missing or worthless: wrong by every measure."""
        real = {name: np.full(array.shape, np.nan, np.float32) for name, array in theirs.real.items()}
        return Answers(real, [part.read(real) for part in self.parts], is_spoilt=True)

    def judge(self, ours: Answers, theirs: Answers, spans: Mapping[str, float]) -> Verdict:
        """A part with another measure than the first counts by whether it changed."""
        changes, records = list[Change](), []
        for part, answer, expected in zip(self.parts, ours.parts, theirs.parts, strict=True):
            change = SPOILT if ours.is_spoilt else part.change(answer, expected, spans.get(part.outputs[0], 0))
            if change.state == CHANGED and theirs.tensors and not ours.is_spoilt:
                closer = part.seen_from_inside(expected, theirs.tensors)
                change = change if closer is expected else part.change(answer, closer, 0)
            if change.state != CHANGED and (misfit := _misfit(part, ours.real, theirs.real, spans)):
                change, answer = misfit, self.nothing(theirs).parts[len(changes)]
            changes.append(change)
            records.append(
                part.against_reference(answer, expected) if self._is_alike(part) else change.state != CHANGED
            )
        return Verdict(changes, tuple(records))

    def truths(self, label: Any, frame: Frame) -> list[Any]:
        """For each part, or None. Several heads take a dict by output, or a label for each."""
        heads = [part for part in self.parts if self._is_alike(part)]
        if isinstance(label, np.ndarray) and label.shape == (len(heads),) and len(heads) > 1:
            label = list(label)
        if label is None or not self.parts:
            labels = {}
        elif isinstance(label, Mapping) and label.keys() <= {part.outputs[0] for part in heads}:
            labels = dict(label)
        elif isinstance(label, tuple | list) and len(label) == len(heads) > 1:
            labels = {part.outputs[0]: one for part, one in zip(heads, label, strict=True)}
        else:
            labels = {self.main.outputs[0]: label}
        return [
            part.truth(labels[part.outputs[0]], frame) if part.outputs[0] in labels else None for part in self.parts
        ]

    def score(self, answers: Answers, truths: Sequence[Any], frame: Frame) -> Records:
        triples = zip(self.parts, answers.parts, truths, strict=True)
        return tuple(None if truth is None else part.against_truth(one, truth, frame) for part, one, truth in triples)

    def weakest(self, samples: Sequence[Records]) -> tuple[float, Task, list[Record]]:
        """The lowest measure of any part, with that part and its records. NaN if there is nothing to measure."""
        found: list[tuple[float, Task, list[Record]]] = []
        for part, column in zip(self.parts, zip(*samples, strict=True), strict=False):
            if records := [record for record in column if record is not None]:
                task, records = (
                    (part, records) if self._is_alike(part) else (Classification(), [(n, 1) for n in records])
                )
                found.append((task.measure(records), task, records))
        return min(found, key=lambda one: one[0], default=(math.nan, self.main, []))

    def drift(self, samples: Sequence[Records]) -> str:
        """What only many samples show: a small column that is lost, or near ties that all go against the reference."""
        least = {Values: 1 - LOST, Detection: MOSTLY_LOST, Keypoints: MOSTLY_LOST}
        value, part, records = self.weakest(samples) if type(self.main) in least else (1, self.main, [])
        if not (len(records) >= FEW and value < least.get(type(part), 0)):
            return ""
        if type(part) is Values:
            return f"over all samples, {short(part.outputs[0])} is off by {percent(1 - value)} or more"
        return f"over all samples, the agreement by {part.metric} is only {percent(value)}"

    def movements(self, ours: Answers, theirs: Answers, spans: Mapping[str, float]) -> dict[str, float]:
        """By output, for those whose norm does not tell how far the answer has moved."""
        found: dict[str, float] = {}
        for part, answer, expected in zip(self.parts, ours.parts, theirs.parts, strict=True):
            if (moved := part.movement(answer, expected, spans.get(part.outputs[0], 0))) is not None:
                found |= dict.fromkeys(part.outputs, moved)
        return found

    def cosine(self, ours: Answers, theirs: Answers, spans: Mapping[str, float]) -> float:
        """The worst output's. A plain cosine sees no factor and no small column, so where those matter it is that of
        two equally long vectors that lie as far apart as the answers do.
        """
        if ours.is_spoilt:
            return -1.0
        moved = self.movements(ours, theirs, spans)
        scaled = (part.outputs[0] for part in self.parts if _misfit(part, ours.real, theirs.real, spans))
        moved |= {name: relative_error(norms(ours.real[name], theirs.real[name])) for name in scaled}
        plain = (cosine(ours.real[name], theirs.real[name]) for name in theirs.real.keys() - moved.keys())
        return min([*plain, *(max(1 - distance**2 / 2, -1.0) for distance in moved.values())])

    def sides(
        self, title: str, ours: Answers, theirs: Answers | None = None, changes: Sequence[Change] = ()
    ) -> dict[str, Side]:
        """By the first output of each part."""
        sides = {}
        for at, part in enumerate(self.parts):
            expected = theirs.parts[at] if theirs else None
            if theirs and theirs.tensors and changes[at].words:  # so that the picture shows what was judged
                expected = part.seen_from_inside(expected, theirs.tensors)
            side = part.side(ours.parts[at], expected)
            remarks = [*side.remarks, *[self.unfit_names] * bool(self.unfit_names and not (at or theirs))]
            change = changes[at] if changes else Change()
            words, state = f"{change.words} {change.closeness}".strip(), change.state
            sides[part.outputs[0]] = replace(
                side, title=title, remarks=remarks, difference=words, is_changed=state != SAME
            )
        return sides

    def picture(self, titles: tuple[str, str], ours: Answers, theirs: Answers, verdict: Verdict) -> Row:
        """Of the part that differs most, first as the reference has it."""
        at = verdict.changes.index(verdict.worst)
        one = replace(self, parts=self.parts[at : at + 1])
        ours, theirs = (side._replace(parts=side.parts[at : at + 1]) for side in (ours, theirs))
        sides = one.sides(titles[0], theirs), one.sides(titles[1], ours, theirs, [verdict.worst])
        return Row(one.main.outputs[0], [side[one.main.outputs[0]] for side in sides], None)

    def _is_alike(self, part: Task) -> bool:
        return part.metric == self.main.metric


NO_ANSWERS = Reading((), ())  # where only the layers matter


def photo_of(network: Network, inputs: Arrays, is_bgr: bool = False) -> np.ndarray | None:
    """The first input that is an image, as pixels."""
    images = map(pixels, real_outputs(network.input_tensors, inputs).values())
    return next((image[..., :: -1 if is_bgr else 1] for image in images if image is not None), None)


def _stated(network: Network, task: TaskLike, answer: AnswerFunction | None) -> list[Task]:
    if answer is not None:
        if not callable(answer):
            raise InputError(f"answer is a function of the dict of outputs, not {answer!r}")
        if task is not None:
            raise InputError("answer= stands for a task, so give only one of the two")
        return [OwnAnswer(answer)]
    given = [] if task is None else task if isinstance(task, list | tuple) else [task]
    tasks: list[Any] = [one() if isinstance(one, type) and issubclass(one, Task) else one for one in given]
    for one in tasks:
        if not isinstance(one, Task) or type(one) is Task:
            raise InputError(f"task is one of nk.tasks, such as nk.tasks.Detection(decode), not {one!r}")
        if one.output not in (None, *network.outputs):
            raise InputError(f"The model has no output {one.output!r}. {suggest(str(one.output), network.outputs)}")
    return tasks


def _misfit(part: Task, ours: Arrays, theirs: Arrays, spans: Mapping[str, float]) -> Change | None:
    """What a top class is blind to, which matters if the outputs were no scores after all.

    One of many in a row seldom stays on top by luck, so there only a factor counts.
    """
    if not part.is_guess:
        return None
    a, b = ours[part.outputs[0]], theirs[part.outputs[0]]
    with np.errstate(all="ignore"):
        factor = float(np.linalg.norm(a.ravel()) / np.linalg.norm(b.ravel()))
        error, size = (float(np.linalg.norm(columns)) for columns in norms(a, b)[:2])
    if (factor > FACTOR or factor < 1 / FACTOR) and cosine(a, b) > 0.98:
        return Change(CHANGED, f"The values are {figure(factor)} times the reference's.", 1)
    if isinstance(part, Classification) and (part.classes >= FEW or part.holds_probabilities(b)):
        return None
    share = error / max(size, max(LEAST_SIZE, spans.get(part.outputs[0], 0) / 10) * b.size**0.5)
    return Change(CHANGED, f"The values are off by {percent(share)}.", 1) if share > LOST else None
