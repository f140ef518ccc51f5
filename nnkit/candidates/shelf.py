"""Keeping the tensors of a large comparison in temporary files, so that only those in use take memory."""

import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

import numpy as np

from nnkit.graph import Layer, Network, run_reference
from nnkit.runtime.alignment import aligned
from nnkit.tensor import Arrays

LARGE = 64 << 20  # bytes of the reference's tensors
SPARE = 6  # times that must be free for files: the reference's tensors, and what a few candidates make
FILE_BYTES = 256 << 20  # unless one tensor needs more


def tensor_bytes(network: Network) -> int:
    return sum(tensor.nbytes for tensor in network.activations)


class Shelf:
    """It gives back ordinary arrays, which the system reads in as they are used, and which keep their file alive.

    For a small network, or where there is no room for files, they stay in memory.
    """

    def __init__(self, reference: Network | None = None) -> None:
        self.has_files = False
        with suppress(OSError):  # there is no temporary folder
            nbytes = tensor_bytes(reference) if reference else 0
            self.has_files = nbytes >= LARGE and shutil.disk_usage(tempfile.gettempdir()).free >= SPARE * nbytes
        self._maps: list[mmap.mmap] = []
        self._file: IO[bytes] | None = None

    def copy_of(self, array: np.ndarray) -> np.ndarray:
        if not (self.has_files and array.size):
            return array.copy()
        self.release()
        file = self._file_with_room(array.nbytes)
        start = file.seek(aligned(file.tell()))
        file.write(array.ravel().view(np.uint8).data)  # on a full disk, a write to the map would end the process
        file.flush()
        return np.ndarray(array.shape, array.dtype, self._maps[-1], start)

    def kept(self, array: np.ndarray) -> np.ndarray:
        """To be held in the array's place."""
        owner = array
        while self.has_files and isinstance(owner.base, np.ndarray):
            owner = owner.base
        return self.copy_of(array) if self.has_files and not isinstance(owner.base, mmap.mmap) else array

    def run(self, layers: Iterable[Layer], given: Arrays) -> Arrays:
        """What is given, and all that the layers' definitions make of it."""
        values = dict(given)
        for layer in layers:
            values |= {name: self.kept(array) for name, array in run_reference([layer], values).items()}
        return values

    def take(self, holders: Iterable[Arrays]) -> None:
        """Replaces their arrays. Those that were one object stay one."""
        moved: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # each with its original, so that no id comes twice
        for holder in holders if self.has_files else ():
            for name, array in holder.items():
                if id(array) not in moved:
                    moved[id(array)] = array, self.kept(array)
                holder[name] = moved[id(array)][1]
        self.release()

    def release(self) -> None:
        """Gives up the memory of what has been read in. Windows does so by itself."""
        for one in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            one.madvise(mmap.MADV_DONTNEED)

    def _file_with_room(self, nbytes: int) -> IO[bytes]:
        if not self._file or aligned(self._file.tell()) + nbytes > len(self._maps[-1]):
            self._file = tempfile.TemporaryFile(prefix="nnkit-")  # noqa: SIM115 - it lasts as long as the shelf
            weakref.finalize(self, self._file.close)
            self._maps.append(mmap.mmap(self._file.fileno(), self._file.truncate(max(nbytes, FILE_BYTES))))
        return self._file
