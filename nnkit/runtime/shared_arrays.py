"""Passing arrays to or from a worker in shared memory, which is several times as fast as a pipe.

The worker runs this file too, so it imports nothing of nnkit.
"""

import mmap
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

SIZE, ALIGNMENT = 16 << 20, 64
Parcel = np.ndarray | tuple[tuple[int, ...], str, int, int]  # an array itself, or its shape, type, start and end


class SharedArrays:
    """One direction's part of a file. Only Linux shares it; an array that finds no room goes through the pipe."""

    def __init__(self, descriptor: int, part: int) -> None:
        self._descriptor, self._start, self._used = descriptor, part * SIZE, 0

    @cached_property
    def _memory(self) -> np.ndarray:
        if sys.platform != "linux":
            return np.empty(0, np.uint8)
        os.posix_fallocate(self._descriptor, self._start, SIZE)  # or a full disk would end the process at a write
        return np.frombuffer(mmap.mmap(self._descriptor, SIZE, offset=self._start), np.uint8)

    def clear(self) -> None:
        self._used = 0

    def put(self, array: np.ndarray) -> Parcel:
        """Keeps no hold on the array."""
        start, end = self._used, self._used + array.nbytes
        if end >= self._memory.size:
            return np.array(array, order="C")
        np.ndarray(array.shape, array.dtype, self._memory, start)[...] = array
        self._used = end + -end % ALIGNMENT
        return array.shape, array.dtype.str, start, end

    def views(self, parcels: Iterable[Parcel]) -> list[np.ndarray]:
        """They last until the sender clears its side."""
        return _arrays_in(self._memory, parcels)

    def copies(self, parcels: Sequence[Parcel], allocate: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        end = max((parcel[-1] for parcel in parcels if isinstance(parcel, tuple)), default=0)
        block = allocate(end)
        block[:] = self._memory[:end]
        return _arrays_in(block, parcels)


def _arrays_in(memory: np.ndarray, parcels: Iterable[Parcel]) -> list[np.ndarray]:
    return [np.ndarray(p[0], p[1], memory, p[2]) if isinstance(p, tuple) else p for p in parcels]
