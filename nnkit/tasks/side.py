"""One answer as it is shown: small enough to keep, and to send between processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MOST_NAMED = 8


class Bar(NamedTuple):
    label: int
    name: str
    value: float
    share: float  # of a whole bar


class Mark(NamedTuple):
    """`corners` are left, top, right and bottom, in shares of the input. `state` is "new", "missed" or empty."""

    label: int
    name: str
    score: float
    corners: Sequence[float]
    state: str = ""


@dataclass(frozen=True, eq=False)
class Side:
    """A task fills in what it has. `changed` marks the positions of the mask, or the points, that differ."""

    gist: str
    remarks: Sequence[str] = ()  # what would otherwise mislead
    bars: Sequence[Bar] = ()
    boxes: Sequence[Mark] | None = None
    mask: np.ndarray | None = None
    legend: Mapping[int, str] = field(default_factory=dict)
    points: np.ndarray | None = None  # x, y and whether it is seen
    point_names: Sequence[str] = ()
    bones: Sequence[tuple[int, int]] = ()  # the points that a line joins
    changed: np.ndarray | None = None
    image: np.ndarray | None = None
    curves: Sequence[np.ndarray] = ()  # some of the values, and the reference's
    extent: str = ""
    title: str = ""
    difference: str = ""
    is_changed: bool = False

    @property
    def is_on_photo(self) -> bool:
        return any(part is not None for part in (self.boxes, self.mask, self.points))


class Row(NamedTuple):
    """The sides of one output, and the photo that they belong to. `sample` names it, if there are several."""

    output: str
    sides: Sequence[Side]
    photo: np.ndarray | None
    sample: str = ""


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share <= 0.99 or share == 1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
