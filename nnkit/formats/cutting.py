"""Cutting a graph, in either format. A step is what it reads and what it writes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from nnkit.errors import printable
from nnkit.graph import ExternalData

if TYPE_CHECKING:
    from nnkit.formats.parts import End

Key = TypeVar("Key", bound=Hashable)
Step = tuple[Collection[Key], Collection[Key]]


class FileOperator(NamedTuple):
    """`name` is the one that a reader gives its layer. Of the tensors that it `measures` it takes no values."""

    name: str
    kind: str
    reads: Sequence[Any]
    measures: Sequence[Any]
    writes: Sequence[Any]


class Cut(NamedTuple):
    """A model file. `borrowed` are runs of its bytes that come from the file which it was cut out of."""

    content: bytes
    data: ExternalData
    borrowed: Sequence[Any] = ()


class Listing(ABC):
    """A file's operators and ends. State that its runtime keeps is `hidden`, and an alias stands for another key."""

    operators: Sequence[FileOperator]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    hidden: set[Any]
    aliases: dict[Any, Any]

    @abstractmethod
    def is_framed(self, key: Any) -> bool:
        """Whether a part that ends at this tensor must keep the conversion on its other side."""

    @abstractmethod
    def cut(self, positions: Sequence[int], inputs: Sequence["End"], outputs: Sequence["End"]) -> Cut:
        """A file with just these operators, as they are."""


def needed_steps(steps: Sequence[Step[Key]], outputs: Iterable[Key]) -> set[int]:
    """The positions of the steps that these tensors come from."""
    return _reached(steps, outputs, backwards=True)


def last_before(
    steps: Sequence[Step[Key]], lacking: Collection[int], inputs: Iterable[Key], outputs: Sequence[Key]
) -> list[Key]:
    """The last tensors that can be computed from the inputs without the steps that are `lacking`."""
    blocked = {*lacking, *_reached(steps, (key for position in lacking for key in steps[position][1]))}
    good = {key for position in _reached(steps, inputs) - blocked for key in steps[position][1]}
    wanted = (*(key for position in sorted(blocked) for key in steps[position][0]), *outputs)
    return [key for key in dict.fromkeys(wanted) if key in good]


def cutting_hint(names: Sequence[str]) -> str:
    return f"\nTo load what comes before, pass outputs={printable(repr(list(names)))}." if names else ""


def _reached(steps: Sequence[Step[Key]], start: Iterable[Key], *, backwards: bool = False) -> set[int]:
    entered = defaultdict(list)
    for position, step in enumerate(steps):
        for key in step[backwards]:
            entered[key].append(position)
    reached, waiting = set(), list(start)
    while waiting:
        for position in entered.pop(waiting.pop(), ()):
            if position not in reached:
                reached.add(position)
                waiting += steps[position][not backwards]
    return reached
