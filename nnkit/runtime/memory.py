"""Planning one block of memory for many tensors, so that each may take the space of those that are dead."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from nnkit.runtime.alignment import ALIGNMENT
from nnkit.tensor import round_up

LONG_LIFE = 256  # steps. Longer-lived tensors share no space, since fitting many of them takes quadratic time.


@dataclass(frozen=True)
class Lifetime:
    """A tensor's size, and the first and last steps in which it is needed."""

    name: str
    nbytes: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    """Where each tensor starts, by name, in a block of `size` bytes."""

    lifetimes: Sequence[Lifetime]
    offsets: Mapping[str, int]
    size: int

    @property
    def peak(self) -> int:
        """The most bytes alive at once, which no plan can go below."""
        changes: dict[int, int] = defaultdict(int)
        for life in self.lifetimes:
            changes[life.first] += life.nbytes
            changes[life.last + 1] -= life.nbytes
        return max(accumulate(changes[step] for step in sorted(changes)), default=0)


def find_lifetimes(steps: Iterable[Iterable[str]], sizes: Mapping[str, int]) -> list[Lifetime]:
    """Of the tensors in `sizes`, given the names that each step reads or writes."""
    spans: dict[str, tuple[int, int]] = {}
    for step, names in enumerate(steps):
        for name in names:
            if name in sizes:
                spans[name] = (spans[name][0] if name in spans else step), step
    return [Lifetime(name, sizes[name], *span) for name, span in spans.items()]


def plan_memory(lifetimes: Sequence[Lifetime], alignment: int = ALIGNMENT) -> MemoryPlan:
    """Tensors that are alive in the same step never overlap. Every offset is a multiple of `alignment`."""
    brief = [life for life in lifetimes if life.last - life.first <= LONG_LIFE]
    orders = (
        sorted(brief, key=lambda life: -life.nbytes),
        sorted(brief, key=lambda life: -life.nbytes * (life.last - life.first + 1)),
        sorted(brief, key=lambda life: life.first),
    )
    size, offsets = min((_place(order, alignment) for order in orders), key=lambda placed: placed[0])
    for life in lifetimes:
        if life.name not in offsets:
            offsets[life.name], size = size, size + round_up(life.nbytes, alignment)
    return MemoryPlan(tuple(lifetimes), offsets, size)


def _place(lifetimes: Iterable[Lifetime], alignment: int) -> tuple[int, dict[str, int]]:
    """Gives each in turn the lowest gap that holds it."""
    # Indexed by step, so that a tensor meets only its contemporaries and a deep network plans in linear time.
    alive_in: dict[int, list[tuple[int, int]]] = defaultdict(list)
    born_in: dict[int, list[tuple[int, int]]] = defaultdict(list)
    size, offsets = 0, {}
    for life in lifetimes:
        nbytes, offset = round_up(life.nbytes, alignment), 0
        born_later = (extent for step in range(life.first + 1, life.last + 1) for extent in born_in[step])
        for start, end in sorted([*alive_in[life.first], *born_later]):
            if start - offset >= nbytes:
                break
            offset = max(offset, end)
        extent = (offset, offset + nbytes)
        born_in[life.first].append(extent)
        for step in range(life.first, life.last + 1):
            alive_in[step].append(extent)
        size, offsets[life.name] = max(size, extent[1]), offset
    return size, offsets
