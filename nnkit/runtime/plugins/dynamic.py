"""`nk.dynamic_backends`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nnkit.errors import InputError
from nnkit.runtime.backend import Backend
from nnkit.runtime.builtin import registry
from nnkit.runtime.plugins.discovery import search_paths
from nnkit.runtime.plugins.keeping import Block
from nnkit.runtime.plugins.loading import PluginSet
from nnkit.runtime.proxy.peer import TIMEOUT, Peer, checked_timeout

Source = Path | tuple[str, Any]


def dynamic_backends(
    *sources: object, isolated: bool = False, timeout: float | None = TIMEOUT, **named: object
) -> "DynamicBackends":
    """Registers backends for the length of a `with` block or, with `.keep()`, over several cells.

    A source is a directory, a plug-in file, a `Backend` subclass or instance (its id is the class's name), a dict from
    ids to such backends or their factories, or a list of sources. Keywords work like that dict. With no source,
    `NNKIT_BACKEND_PATHS` is searched.

    If `isolated`, each runs in a child process, so that a crash or a hang is an error here. It counts as hung after
    `timeout` seconds without any news.
    """
    found: list[Source] = [*_flattened([*sources, named])] if sources or named else [*search_paths(None)]
    return DynamicBackends(found, partial(Peer, timeout=checked_timeout(timeout), echoes=True) if isolated else None)


class DynamicBackends(Block):
    """`ids` lists what entering registered. `skipped` gives the reason for each of the rest, by path."""

    def __init__(self, sources: list[Source], peer_for: Callable[[str], Peer] | None = None) -> None:
        self.ids: list[str] = []
        self.skipped: dict[str, str] = {}
        self._sources, self._peer_for = sources, peer_for
        self._claims = frozenset(one.resolve() if isinstance(one, Path) else one[0] for one in sources)
        self._entered: list[PluginSet] = []

    def _open(self) -> None:
        plugins = PluginSet(registry.snapshot(), peer_for=self._peer_for)
        self._entered.append(plugins)
        try:
            for source in self._sources:
                if isinstance(source, Path):
                    plugins.add_paths([source])
                else:
                    plugins.add_object(*source)
            self.ids, self.skipped, self._followed = plugins.ids, plugins.skipped, plugins.versions
            registry.open_scope(plugins.scope)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if self._entered:
            plugins = self._entered.pop()
            try:
                registry.close_scope(plugins.scope)
            finally:
                plugins.release()

    def __repr__(self) -> str:
        if not (self._entered or self.ids or self.skipped):
            return "<Dynamic backends: none. They are registered by `.keep()`, or on entering a `with` block.>"
        state = "Registered" if self._entered else "No longer registered"
        skipped = (f"Skipped {path}: {reason}" for path, reason in self.skipped.items())
        return "\n".join([f"{state}: {', '.join(self.ids) or 'none'}", *skipped])


def _flattened(source: object) -> Iterator[Source]:
    if isinstance(source, str | os.PathLike):
        yield from search_paths(source)
    elif isinstance(source, Backend):
        yield type(source).__name__, source
    elif isinstance(source, type) and issubclass(source, Backend):
        yield source.__name__, source
    elif isinstance(source, Mapping):
        yield from source.items()
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for item in source:
            yield from _flattened(item)
    else:
        raise InputError(f"Expected a path, an nk.Backend subclass or {{id: factory}}, but {source!r} came")
