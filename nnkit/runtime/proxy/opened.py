"""The far side of a file backend: it writes, opens and runs files. This keeps to Python 3.8 and numpy 1.19."""

from __future__ import annotations

import copy
import math
import pickle
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.errors import BackendError
from nnkit.runtime.proxy.server import Answer, notify

if TYPE_CHECKING:
    from nnkit.runtime.file_backend import FileBackend

NEWS_SECONDS = 0.02  # News gives the next file a timeout of its own, but costs more than a small one's run.


class Wanted(NamedTuple):
    """An output. A type that numpy lacks `is_bits`: it comes as any other of its size."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    open_axis: int | None
    is_bits: bool


class Plan(NamedTuple):
    """A model file's name and ends. A piece is a file's name and an offset in it, and a slice of one of the sources."""

    name: str
    is_part: bool
    input_shapes: Sequence[tuple[int, ...]]
    outputs: Sequence[Wanted | None]
    pieces: Sequence[tuple[str, int, int, slice]]


def start(factory: Callable[[], FileBackend], settings: Mapping[str, Any]) -> FileBackend:
    backend = factory()
    backend.settings = settings
    return backend


def probe(backend: FileBackend) -> str:
    return str(backend.probe() or "")


def pickled(content: bytes) -> Any:
    return pickle.loads(content)


class Opened:
    """A file in a folder of its own, which lasts as long as this does."""

    def __init__(self, backend: FileBackend, plan: Plan, *sources: bytes) -> None:
        folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, offset, source, span in plan.pieces:
            if folder.resolve() not in (path := (folder / name).resolve()).parents:
                raise BackendError(f"its external data, {name!r}, is not named from within its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("r+b" if path.exists() else "wb") as file:
                file.seek(offset)
                file.write(memoryview(sources[source])[span])
        self._backend, self._path, self._outputs = copy.copy(backend), str(folder / plan.name), plan.outputs
        self._backend.is_part, self._backend.input_shapes = plan.is_part, plan.input_shapes
        self._open()

    def _open(self) -> None:
        self._function, self._has_run = self._backend.open(self._path), False
        if not callable(self._function):
            raise BackendError(f"its open must return a function, not {self._function!r}")

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        self._has_run = True
        results = self._function(*(array.copy() for array in arrays))
        if isinstance(results, Mapping) and all(wanted.name in results for wanted in filter(None, self._outputs)):
            results = [wanted and results[wanted.name] for wanted in self._outputs]
        results = [results] if isinstance(results, (np.ndarray, np.generic, bytes)) else results
        if isinstance(results, Mapping) or len(results := list(results)) != len(self._outputs):
            raise BackendError(f"it must return the file's {len(self._outputs)} outputs, in order")
        return [_checked(result, wanted) for result, wanted in zip(results, self._outputs) if wanted]

    def resume(self, from_start: bool) -> bool:
        """Whether it has the state that is wanted. After a restart, it has none to go on from."""
        if from_start and self._has_run:
            getattr(self._function, "reset", self._open)()
        return from_start or self._has_run

    def division(self) -> Any:
        """Who stands before the CPU, whether that takes anything, and each operator's kind and place that it leaves."""
        return getattr(self._function, "division", ("", True, []))

    def notes(self) -> list[str]:
        return [str(note) for note in getattr(self._function, "notes", list)()]


def run_each(wiring: Sequence[tuple[Sequence[int], Sequence[int]]], given: Sequence[int], *arguments: Any) -> Answer:
    """The arguments are the opened files, then the `given` arrays. The wiring has what each reads and writes."""
    values, made = dict(zip(given, arguments[len(wiring) :])), []
    started = told = time.perf_counter()
    for place, (opened, (reads, writes)) in enumerate(zip(arguments, wiring)):
        if time.perf_counter() > told + NEWS_SECONDS:
            notify("at", place)
            told = time.perf_counter()
        made += (results := opened(*(values[slot] for slot in reads)))
        values.update(zip(writes, results))
    return Answer([time.perf_counter() - started, [array.shape for array in made]], made)


def _checked(result: Any, wanted: Wanted) -> np.ndarray:
    """A copy, since a runtime may use its buffer again. Bare bytes, a flat array and stray axes of size 1 all serve."""
    dtype = np.dtype(wanted.dtype)
    is_raw = isinstance(result, bytes) and len(result) % dtype.itemsize == 0
    array = np.frombuffer(result, dtype) if is_raw else np.array(result, order="C")
    if array.dtype != dtype and not (wanted.is_bits and array.itemsize == dtype.itemsize):
        raise BackendError(f"it gives {wanted.name!r} as {array.dtype} in place of {dtype}")
    shape = list(wanted.shape)
    if wanted.open_axis is not None:
        others = math.prod(size for axis, size in enumerate(shape) if axis != wanted.open_axis)
        shape[wanted.open_axis] = min(array.size // max(others, 1), shape[wanted.open_axis])
    sizes, wanted_sizes = ([size for size in side if size != 1] for side in (array.shape, shape))
    if array.size != math.prod(shape) or (array.size and array.ndim > 1 and sizes != wanted_sizes):
        raise BackendError(f"it gives {wanted.name!r} the shape {array.shape} in place of {wanted.shape}")
    return array.reshape(shape).view(dtype)
