"""Finding an array among the tensors of a run, by its values alone."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from nnkit import dtypes
from nnkit.candidates.pairing import Counterpart, moves_values, squeezed, transposed
from nnkit.judging.unrounded import UNBOUNDED, Bounds, real
from nnkit.passes.layout import channels_first, channels_last
from nnkit.passes.layout.rules import Axes
from nnkit.tensor import Shape, Tensor

PLACES = 192  # values that are sampled of each tensor
LARGEST = 1e15  # so that a mask's square is finite


class Catalogue:
    """A few seeded places of each tensor, in each of its usual layouts, by the tensor's size."""

    def __init__(self, tensors: Iterable[Tensor], values: Mapping[str, np.ndarray]) -> None:
        self._values = values
        self._tensors: dict[int, list[Tensor]] = defaultdict(list)
        self._shelves: dict[int, tuple[list[tuple[Tensor, Axes]], np.ndarray]] = {}
        for tensor in tensors:
            if tensor.size and not dtypes.is_complex(tensor.dtype):
                self._tensors[tensor.size].append(tensor)

    def nearest(self, array: np.ndarray, bounds: Bounds = UNBOUNDED) -> Iterator[tuple[float, Counterpart]]:
        """Every tensor of its size, nearest first, with the distance as a share of the array's norm."""
        if array.size not in self._tensors or dtypes.is_complex(array.dtype):
            return
        entries, samples = self._shelf(array.size)
        ours = _tame(array.reshape(-1)[_places(array.size)]).clip(*bounds)
        gaps = (samples if bounds == UNBOUNDED else samples.clip(*bounds)) - ours
        distances = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) / max(float(np.linalg.norm(ours)), 1e-30)
        for index in np.argsort(distances, kind="stable"):
            tensor, axes = entries[index]
            yield float(distances[index]), Counterpart(tensor, array.shape, axes)

    def fitting(self, shape: Shape) -> Iterator[Counterpart]:
        """The tensors that have this shape in one of their layouts, or would with their outer axes merged."""
        for tensor in self._tensors.get(int(np.prod(shape)), ()):
            usual = (), channels_first(tensor.rank), channels_last(tensor.rank)
            for axes in (axes for axes in layouts(tensor.shape) if axes in usual or tensor.shape != shape):
                theirs, ours = squeezed(transposed(tensor.shape, axes)), squeezed(shape)
                if theirs == ours or len(ours) < 2 or (len(theirs) != len(ours) and theirs[-1] == ours[-1]):
                    yield Counterpart(tensor, shape, axes)

    def _shelf(self, size: int) -> tuple[list[tuple[Tensor, Axes]], np.ndarray]:
        if size not in self._shelves:
            entries = [(tensor, axes) for tensor in self._tensors[size] for axes in layouts(tensor.shape)]
            self._shelves[size] = entries, np.stack([self._sample(*entry) for entry in entries])
        return self._shelves[size]

    def _sample(self, tensor: Tensor, axes: Axes) -> np.ndarray:
        values = self._values[tensor.name]
        is_per_channel = tensor.quantization and tensor.quantization.axis is not None
        values = real(tensor, values) if is_per_channel else values
        taken = (values.transpose(axes) if axes else values).flat[_places(tensor.size)]
        return _tame(taken if is_per_channel else real(tensor, taken))


@functools.lru_cache(1024)
def layouts(shape: Shape) -> tuple[Axes, ...]:
    """As it is, with its channels last or first, and with either of its last pairs of axes swapped."""
    rank, found = len(shape), {tuple(axis for axis, size in enumerate(shape) if size > 1): ()}
    options = [channels_last(rank), channels_first(rank)] if rank > 2 else []
    options += [(*range(rank - 2), rank - 1, rank - 2)] if rank > 1 else []
    options += [(*range(rank - 3), rank - 2, rank - 3, rank - 1)] if rank > 2 else []
    orders = {tuple(axis for axis in axes if shape[axis] > 1): axes for axes in options if moves_values(shape, axes)}
    return (*found.values(), *orders.values())


@functools.lru_cache(1024)
def _places(size: int) -> np.ndarray:
    return np.arange(size) if size <= PLACES else np.sort(np.random.default_rng(size).integers(0, size, PLACES))


def _tame(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32), nan=LARGEST / 2).clip(-LARGEST, LARGEST)
