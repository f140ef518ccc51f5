"""Keeping a `with` block's backends over several cells."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Self

from nnkit.files import file_version
from nnkit.runtime.builtin import registry

_kept: list["Block"] = []


class Block:
    """Registers backends while it is entered. `_claims` is what it loads: paths, ids or a machine's name."""

    _claims: frozenset[Hashable]
    _followed: Mapping[Path, Hashable] = {}  # the files that it reads again while it is kept, with their versions

    def keep(self) -> Self:
        """Registers the backends without a `with` block, until `close()`, or until they are loaded again."""
        with registry.in_one_change():
            _kept.append(self.__enter__())
        return self

    def close(self) -> None:
        """Ends `keep()`. It does nothing if that has ended already."""
        if self in _kept:
            _kept.remove(self)
            self.__exit__()

    def __enter__(self) -> Self:
        for replaced in [block for block in _kept if block is self or block._claims & self._claims]:
            replaced.close()
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        raise NotImplementedError

    def _open(self) -> None:
        raise NotImplementedError


def edited_blocks() -> list[Block]:
    """Of those that are kept."""
    return [block for block in _kept[:] if any(file_version(path) != was for path, was in block._followed.items())]


def follow_edits() -> None:
    if edited_blocks():
        with registry.in_one_change():
            for block in edited_blocks():  # unless another thread came first
                block.keep()
