"""One side's answer, in words, and what sets it apart from the reference's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkit.answers.kinds import SEEN, SURE, Box, Boxes, Kind, Mask, Points, Scores, Values, overlap
from nnkit.data.labels import fitted
from nnkit.display import text

SAME_BOX = 0.7  # the overlap from which two boxes of a class count as one
SAME_POINT = 0.02  # of the photo's side
MOST_NAMED = 8


@dataclass(frozen=True, eq=False)
class Side:
    """One output of one run. `reference` is the same output of the run that it is set against."""

    title: str
    kind: Kind
    class_names: Mapping[int, str]
    reference: Kind | None = None

    @cached_property
    def names(self) -> Mapping[int, str]:
        match self.kind:
            case Scores(values):
                return fitted(self.class_names, values.size)
            case Mask(_, count) if count:
                has_postscript = self.class_names.get(count) == ""  # as PASCAL VOC's list has, after an empty line
                return fitted(
                    {n: name for n, name in self.class_names.items() if n < count or not has_postscript}, count
                )
        return self.class_names

    def name(self, index: int) -> str:
        return "NaN" if index < 0 else self.names.get(index) or f"class {index}"

    @cached_property
    def shares(self) -> dict[int, float]:
        """Of a mask's classes, the largest first."""
        assert isinstance(self.kind, Mask)
        classes, counts = np.unique(self.kind.classes, return_counts=True)
        return {int(classes[i]): counts[i] / counts.sum() for i in np.argsort(-counts, kind="stable")}

    @cached_property
    def changed(self) -> np.ndarray:
        """Whether each position of a mask, or each point, is not as the reference has it."""
        match self.kind, self.reference:
            case Mask(ours), Mask(theirs):
                return ours != theirs
            case Points(ours), Points(theirs):
                seen, was_seen = ours[:, 2] >= SEEN, theirs[:, 2] >= SEEN
                return (seen != was_seen) | (seen & (np.hypot(*(ours - theirs)[:, :2].T) > SAME_POINT))
        return np.zeros((), bool)

    @cached_property
    def unmatched(self) -> tuple[list[Box], list[Box]]:
        """The boxes that the reference lacks, and those that only it has."""
        if not (isinstance(self.kind, Boxes) and isinstance(self.reference, Boxes)):
            return [], []
        new, missed = [], self.reference.sure
        for box in self.kind.sure:
            twins = [other for other in missed if other.label == box.label and overlap(box, other) >= SAME_BOX]
            if twins:
                missed.remove(max(twins, key=lambda twin: overlap(box, twin)))
            else:
                new.append(box)
        return new, missed

    @property
    def gist(self) -> str:
        match self.kind:
            case Scores(values) as scores:
                return ", ".join(f"{self.name(i)} ({text.figure(values[i])})" for i in scores.best(3)) or "no class"
            case Boxes() as boxes:
                return self._listed(boxes.sure) or f"no box with a score of {SURE} or more"
            case Mask():
                return ", ".join(
                    f"{self.name(i)} ({percent(share)})" for i, share in [*self.shares.items()][:MOST_NAMED]
                )
            case Points(rows):
                return f"{np.sum(rows[:, 2] >= SEEN)} of {text.count(len(rows), 'point')} seen"
            case Values(real):
                return ", ".join(map(text.figure, real.ravel()[:5].tolist())) + ", …" * (real.size > 5)

    @property
    def difference(self) -> str:
        """Empty if a person would call the two answers the same."""
        match self.kind, self.reference:
            case _, None:
                return ""
            case Scores() as ours, Scores() as theirs:
                top, was = (next(map(self.name, side.best(1)), "none") for side in (ours, theirs))
                return "" if ours.best(1) == theirs.best(1) else f"The answer is {top}, not {was}."
            case Boxes(), Boxes():
                parts = zip(("New", "Missed"), self.unmatched, strict=True)
                return " ".join(f"{word}: {self._listed(boxes)}." for word, boxes in parts if boxes)
            case Mask(), Mask():
                return f"The class differs at {percent(self.changed.mean())} of the positions." * bool(
                    self.changed.any()
                )
            case Points(), Points():
                return f"{text.count(int(self.changed.sum()), 'point')} moved, came or went." * bool(self.changed.any())
            case Values(ours), Values(theirs):
                differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
                largest = np.abs(ours[differs] - theirs[differs]).max(initial=0)
                return f"The values differ by up to {text.figure(largest)}." * bool(differs.any())
        return "Its values make another kind of answer."

    @property
    def remarks(self) -> list[str]:
        """What would otherwise mislead."""
        values = self.kind.values if isinstance(self.kind, Scores) else getattr(self.kind, "real", np.zeros(0))
        remarks = [f"{lost:,} of {values.size:,} values are NaN."] if (lost := int(np.isnan(values).sum())) else []
        if self.class_names and not self.names and self.reference is None:
            classes = self.kind.count if isinstance(self.kind, Mask) else values.size
            remarks.append(f"The {max(self.class_names) + 1:,} labels do not fit its {classes:,} classes.")
        if (
            isinstance(self.kind, Scores)
            and len(best := self.kind.best(1))
            and (ties := sum(values == values[best])) > 1
        ):
            remarks.append(f"{ties:,} classes tie for the top.")
        return remarks

    def _listed(self, boxes: Sequence[Box]) -> str:
        named = ", ".join(f"{self.name(box.label)} ({box.score:.2f})" for box in boxes[:MOST_NAMED])
        return named + f" and {len(boxes) - MOST_NAMED} more" * (len(boxes) > MOST_NAMED)


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share <= 0.99 or share == 1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
