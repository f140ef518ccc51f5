"""Noting where a data set was looked for, to tell later whether reading it again could give another."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from nnkit.data.samples import PHOTOS
from nnkit.files import file_version

Noted = Mapping[Path, Hashable]
_PER_SAMPLE = (*PHOTOS, ".npy", ".npz", ".txt")
_noted: ContextVar[dict[Path, Hashable] | None] = ContextVar("noted", default=None)


@contextmanager
def noting() -> Iterator[Noted]:
    noted: dict[Path, Hashable] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def note(paths: Iterable[Path]) -> None:
    """Files or folders, which need not be there."""
    if (noted := _noted.get()) is not None:
        noted.update({path: _version(path) for path in {path.absolute() for path in paths} if path not in noted})


def has_changed(noted: Noted) -> bool:
    return any(_version(path) != was for path, was in noted.items())


def _version(path: Path) -> Hashable:
    """Saving a notebook or a model in a folder leaves it the same."""
    for _, folders, files in os.walk(path):
        own = [(name, file_version(path / name)) for name in files if name.lower().endswith(_PER_SAMPLE)]
        return hash(frozenset([*own, *(name for name in folders if not name.startswith((".", "__")))]))
    return file_version(path)
