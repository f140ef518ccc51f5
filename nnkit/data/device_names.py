"""Finding a tensor by the name that a device's tool gave its file."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from urllib.parse import unquote

from nnkit.errors import InputError

# From the strictest to the loosest. Tools replace, escape or drop what a file system does not take.
SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: re.sub(r"\W", "_", unquote(name)),
    lambda name: re.sub(r"[\W_]+", "_", unquote(name)).strip("_"),
    lambda name: re.sub(r"[\W_]", "", unquote(name)),
)


def match_names(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The tensor that each given name stands for, if any does."""
    indexes: list[dict[str, list[str]]] = [defaultdict(list) for _ in SPELLINGS]
    for name in known:
        for index, spelling in zip(indexes, SPELLINGS, strict=True):
            index[spelling(name)].append(name)
    origins: dict[str, str] = {}
    for name in given:
        ways = (index.get(s(tail)) for tail in _tails(name) for index, s in zip(indexes, SPELLINGS, strict=True))
        tensors = next(filter(None, ways), [])
        if len(tensors) > 1:
            raise InputError(f"{name!r} may be any of the tensors {tensors}. Say which, with nk.Dump(..., names=).")
        if tensors and origins.setdefault(tensors[0], name) != name:
            raise InputError(f"Both {origins[tensors[0]]!r} and {name!r} stand for {tensors[0]!r}. Keep one of them.")
    return {name: tensor for tensor, name in origins.items()}


def _tails(name: str) -> Iterator[str]:
    """A slash in a tensor's name may have become a folder, and a tool may put all in a folder of its own."""
    yield name
    if "/" in name:
        yield name.partition("/")[2]
