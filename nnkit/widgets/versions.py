"""Telling when something outside the controls has changed: a file, a backend's code and variables, or a module."""

import dis
import os
import sys
import zlib
from collections.abc import Container, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nnkit.candidates.recording import as_numpy
from nnkit.files import expanded, file_version
from nnkit.runtime import Backend

NOTEBOOK = "__main__"
MOST_ENTRIES, MOST_DEPTH = 10_000, 4
SETTINGS = (int, float, str, tuple, FunctionType)  # a module's other attributes are mostly what its last run left there


def folder_version(path: str | os.PathLike[str], suffixes: Container[str]) -> Hashable:
    """Of the files of those kinds in it, at any depth. In a huge folder, only the first are looked at."""
    if not os.path.isdir(expanded(path)):  # noqa: PTH112 (pathlib's raises where permission is lacking)
        return file_version(path)
    entries = (
        Path(root, name) for root, _, files in os.walk(expanded(path), followlinks=True) for name in ["", *files]
    )
    wanted = (entry for entry in islice(entries, MOST_ENTRIES) if entry.suffix.lower() in suffixes)
    return hash(frozenset((entry, file_version(entry)) for entry in wanted))


def code_version(factory: object) -> frozenset[CodeType]:
    """All the notebook's code that a backend's factory leads to. Running a cell again unchanged leaves it equal."""
    return frozenset(thing.__code__ for thing in _reachable(factory) if isinstance(thing, FunctionType))


def variables_version(factory: object) -> Hashable:
    """What that code reads: the notebook's variables, and the attributes of its classes and of a backend."""
    return tuple(_state(value) for thing in _reachable(factory) for value in _referred_to(thing))


def module_version(module: Any) -> Hashable:
    """Of a PyTorch module: its weights, its parts with their settings and modes, and their code in the notebook."""
    parts = list(module.modules())
    kinds = tuple(dict.fromkeys(map(type, parts)))
    settings = [value for part in parts for value in list(vars(part).values()) if isinstance(value, SETTINGS)]
    checks = tuple(_state(as_numpy(tensor)) for tensor in (*module.parameters(), *module.buffers()))
    code = tuple((code_version(kind), variables_version(kind)) for kind in kinds)
    return tuple(map(id, parts)), tuple(map(_state, settings)), checks, code


def successor(factory: object) -> type | None:
    """The class that now has the name of this factory's in the notebook, if that is other code."""
    kind = next((thing for thing in _reachable(factory) if isinstance(thing, type)), None)
    now = kind and vars(sys.modules[NOTEBOOK]).get(kind.__qualname__)
    return now if isinstance(now, type) and code_version(now) != code_version(kind) else None


def _reachable(root: object) -> Iterator[object]:
    seen, unvisited = {}, [root]
    while unvisited:
        if id(thing := unvisited.pop()) not in seen:
            seen[id(thing)] = thing
            if isinstance(thing, partial):
                unvisited += [thing.func, *thing.args]
            elif isinstance(thing, staticmethod | classmethod):
                unvisited.append(thing.__func__)
            elif isinstance(thing, Backend):
                yield thing
                unvisited.append(type(thing))
            elif isinstance(thing, type | FunctionType) and thing.__module__ == NOTEBOOK:
                yield thing
                unvisited += _referred_to(thing)


def _referred_to(thing: object) -> list[object]:
    if not isinstance(thing, FunctionType):
        return [*vars(thing).values(), *getattr(thing, "__bases__", ())]
    enclosed: list[object] = []
    with suppress(ValueError):  # one has no value yet
        enclosed += (cell.cell_contents for cell in thing.__closure__ or ())
    return [*map(thing.__globals__.get, _names(thing.__code__)), *enclosed, thing.__defaults__]


@lru_cache(1024)
def _names(code: CodeType) -> tuple[str, ...]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return (*own, *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)))


def _state(value: object, depth: int = 0) -> Hashable:
    """Of data, its content. Any other object counts by its identity, and a definition goes by `code_version`."""
    if isinstance(value, FunctionType):
        return value.__code__
    if isinstance(value, type | ModuleType):
        return None
    if isinstance(value, int | float | complex | str | bytes | PurePath | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, zlib.crc32(value.tobytes())
    if isinstance(value, SimpleNamespace) or type(value).__module__ == NOTEBOOK:
        value = getattr(value, "__dict__", value)
    if isinstance(value, dict | list | tuple | set | frozenset) and depth < MOST_DEPTH:
        items = [part for pair in list(value.items()) for part in pair] if isinstance(value, dict) else list(value)
        return len(items), *(_state(item, depth + 1) for item in items[:MOST_ENTRIES])
    return id(value)
