"""Arrays side by side in a payload. Within one machine, shared memory is several times as fast as a pipe."""

from __future__ import annotations

import math
import mmap
import os
import pickle
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.runtime.alignment import aligned, allocate_aligned

if TYPE_CHECKING:
    Layout = Sequence[tuple[tuple[int, ...], np.dtype]]

SHARED_BYTES = 16 << 20  # in each direction
CACHED_BYTES = 32 << 10
NO_MEMORY = np.empty(0, np.uint8)


def shared_memory(descriptor: int) -> tuple[np.ndarray, np.ndarray]:
    """A file's halves for requests and for replies. Only Linux shares any."""
    if sys.platform != "linux":
        return NO_MEMORY, NO_MEMORY
    os.posix_fallocate(descriptor, 0, 2 * SHARED_BYTES)  # or a full disk would end the process at a write
    memory = np.frombuffer(mmap.mmap(descriptor, 2 * SHARED_BYTES), np.uint8)
    return memory[:SHARED_BYTES], memory[SHARED_BYTES:]


def layout_of(arrays: Iterable[np.ndarray]) -> Layout:
    return [(array.shape, array.dtype) for array in arrays]


def size_of(layout: Layout) -> int:
    return _starts(layout)[-1]


def lay_out(arrays: Sequence[np.ndarray], shared: np.ndarray) -> tuple[np.ndarray, bool]:
    """The payload, and whether it found room in the shared memory."""
    layout = layout_of(arrays)
    is_shared = 0 < (size := size_of(layout)) <= shared.size
    payload = shared[:size] if is_shared else np.zeros(size, np.uint8)  # the gaps must not leak this process's memory
    for place, array in zip(arrays_in(payload, layout), arrays):
        _copy(array, place)
    return payload, is_shared


def _copy(array: np.ndarray, place: np.ndarray) -> None:
    """A transposed image is read once for each channel, so it goes in bands that stay in the cache."""
    if array.nbytes <= CACHED_BYTES or array.flags.c_contiguous:
        place[...] = array
        return
    outer = max(range(array.ndim), key=lambda axis: abs(array.strides[axis]) * (array.shape[axis] > 1))
    array, place = array.swapaxes(0, outer), place.swapaxes(0, outer)
    step = max(CACHED_BYTES * len(array) // array.nbytes, 1)
    for first in range(0, len(array), step):
        place[first : first + step] = array[first : first + step]


def arrays_in(payload: np.ndarray, layout: Layout) -> list[np.ndarray]:
    return [np.ndarray(*kind, payload, start) for kind, start in zip(layout, _starts(layout))]


def kept(payload: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """A payload that outlasts the next message."""
    if not np.may_share_memory(payload, shared):
        return payload
    copy = allocate_aligned(payload.size)
    copy[:] = payload
    return copy


def reduced(value: object) -> Any:
    """For a pickler. numpy 2 pickles its arrays under names that numpy 1 lacks."""
    if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.hasobject:
        return NotImplemented
    content = pickle.PickleBuffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return _restored, (content, value.dtype, value.shape, isinstance(value, np.generic))


def _restored(content: bytes, dtype: np.dtype, shape: tuple[int, ...], is_scalar: bool) -> Any:
    array: np.ndarray = np.ndarray(shape, dtype, content)
    return array[()] if is_scalar else array


def _starts(layout: Layout) -> list[int]:
    return [*accumulate((aligned(math.prod(shape) * dtype.itemsize) for shape, dtype in layout), initial=0)]
