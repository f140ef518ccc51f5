"""Layers that only move values. Their operators are applied to positions at load, and as little as possible is copied.

However many such layers follow each other, values go straight to the tensors that something else needs. They are not
copied at all where one tensor can be a `View` of another: a part of a join, or a slice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import copies, images
from nnkit.backends.gpu_acc.generic.source import STORAGE_TYPES, need
from nnkit.backends.gpu_acc.generic.tables import every_value
from nnkit.backends.gpu_acc.kernel import SLACK, View, flip_sign
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Layer
from nnkit.tensor import Tensor

JOINS = (ops.Concat, ops.Stack)
OPERATORS = (
    *(ops.Reshape, ops.Transpose, ops.StridedSlice, ops.Pad, ops.Tile, ops.BroadcastTo, ops.ReverseV2, *JOINS),
    *(ops.Splitter, ops.Unstack, ops.SpaceToDepth, ops.DepthToSpace, ops.SpaceToBatchNd, ops.BatchToSpaceNd),
)
FILL = 0  # the number of a value that comes from no input


def takes(layer: Layer) -> bool:
    """Whether it moves values as they are, to places that are known at load."""
    operator, y = layer.attributes, layer.outputs[0]
    if type(operator) is ops.Gather and (indices := layer.inputs[1].value) is not None:
        size = layer.inputs[0].shape[operator.axis]
        is_known = -size * operator.from_end <= indices.min() <= indices.max() < size
    else:
        is_known = type(operator) in OPERATORS
    is_stored = y.dtype.name in STORAGE_TYPES or type(operator) is ops.Reshape
    return is_known and is_stored and all(x.dtype == y.dtype and not _is_requantized(layer, x) for x in _data(layer))


def alone(layer: Layer, device: Device) -> list[Task]:
    """Copies that fill the layer's outputs, also for a join that requantizes, and for resizing to the nearest."""
    operator = layer.attributes
    if not (
        takes(layer) or type(operator) in OPERATORS or (type(operator) is ops.Resize and operator.method == "nearest")
    ):
        return []
    before, after = layer.inputs[0].dtype, layer.outputs[0].dtype
    need(before == after and before.name in STORAGE_TYPES, f"no moving from {before} to {after}")
    return [*Mover([], layer.outputs, device, shares=False).tasks_of(layer)]


def positions_in(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)


def moved(layer: Layer, *numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    """What the layer makes of these in place of its data."""
    dtype = np.result_type(*numbers)
    data = (Tensor.constant(x.name, n.astype(dtype, copy=False)) for x, n in zip(layer.inputs, numbers, strict=False))
    operator = replace(layer.attributes, value=FILL) if isinstance(layer.attributes, ops.Pad) else layer.attributes
    outputs = tuple(replace(tensor, dtype=dtype, quantization=None) for tensor in layer.outputs)
    return Layer(layer.name, operator, (*data, *layer.inputs[len(numbers) :]), outputs).reference()


class _Moved(NamedTuple):
    """A tensor that has no bytes of its own yet."""

    numbers: np.ndarray  # of each value: its position in a source, plus that source's key
    sources: dict[int, Tensor]
    layers: tuple[Layer, ...]


class Mover:
    """Given a plan's other tasks and its outputs, takes the moving layers in their order.

    Unless it `shares`, every tensor gets bytes of its own.
    """

    def __init__(self, others: Sequence[Task], outputs: Iterable[Tensor], device: Device, shares: bool = True) -> None:
        self.aliases: dict[str, Tensor] = {}
        self._device, self._shares = device, shares
        kept = {tensor.name for tensor in outputs}
        parts = [(task, layer) for task in others for layer in task.parts]
        self._read = kept | {x.name for _, layer in parts for x in layer.inputs}
        uses = ((task, tensor.name) for task, layer in parts for tensor in (*layer.inputs, *layer.outputs))
        # A name leaves this set once some kernel counts on finding that tensor dense.
        self._viewable = {name for task in others for name in task.viewable} - kept
        self._viewable -= {name for task, name in uses if name not in task.viewable}
        self._written = {y.name for _, layer in parts for y in layer.outputs}
        self._views: dict[str, View] = {}
        self._moved: dict[str, _Moved] = {}
        self._keys: dict[str, int] = {}
        self._next_key = FILL + 1
        self._credited: set[Layer] = set()

    @property
    def views(self) -> dict[str, View]:
        return {name: view.within(self._views) for name, view in self._views.items()}

    def tasks_of(self, layer: Layer) -> Iterator[Task]:
        x, y = layer.inputs[0], layer.outputs[0]
        root = self.aliases.get(x.name, x)
        is_dense = self._shares and x.name not in self._moved and root.name not in self._views
        if is_dense and isinstance(layer.attributes, ops.Reshape):
            self.aliases[y.name] = root
            if y.name in self._read:
                self._viewable.discard(root.name)
            return
        if is_dense and y.name in self._read and (kernel := images.transposition(layer, self._device)):
            self._viewable.discard(root.name)
            yield Task.fixed(kernel, layer)
            return
        inputs = [self._moved.get(tensor.name) or self._numbered(tensor) for tensor in _data(layer)]
        sources = {key: source for one in inputs for key, source in one.sources.items()}
        layers = (*dict.fromkeys(past for one in inputs for past in one.layers if past not in self._credited), layer)
        for y, numbers in zip(layer.outputs, moved(layer, *(one.numbers for one in inputs)), strict=True):
            self._moved[y.name] = self._filled(y, _Moved(numbers, sources, layers))
            if y.name in self._read:
                yield from self._realize(y)

    def forget(self, tensors: Iterable[Tensor]) -> None:
        """Frees the numbers of those that no later layer reads."""
        for tensor in tensors:
            self._moved.pop(tensor.name, None)

    def _numbered(self, tensor: Tensor) -> _Moved:
        root = self.aliases.get(tensor.name, tensor)
        key = self._next_key if root.is_constant else self._keys.setdefault(root.name, self._next_key)
        self._next_key = max(self._next_key, end := key + root.size)
        numbers = np.arange(key, end, dtype=np.int32 if end < 2**31 else np.int64)
        return _Moved(numbers.reshape(tensor.shape), {key: root}, ())

    def _filled(self, y: Tensor, result: _Moved) -> _Moved:
        """With a row of padding among its sources, if it has any."""
        if result.numbers.all():
            return result
        value = y.quantize(np.full(y.shape[-1], getattr(result.layers[-1].attributes, "value", 0)))
        row = self._numbered(Tensor.constant(f"{y.name}/<fill>", value))
        numbers = np.where(result.numbers == FILL, row.numbers, result.numbers)
        return _Moved(numbers, result.sources | row.sources, result.layers)

    def _realize(self, y: Tensor) -> Iterator[Task]:
        numbers, sources, layers = self._moved[y.name]
        numbers = numbers.ravel()
        for key, x in sources.items():
            places = np.flatnonzero((numbers >= key) & (numbers < key + x.size)).astype(np.int32)
            origins = (numbers[places] - key).astype(np.int32, copy=False)
            if not places.size or (self._shares and self._share(x, y, origins, places)):
                continue
            if view := self._views.get(x.name):
                x, origins = view.host, view.place_of(origins, x.shape[-1])
            self._viewable.discard(x.name)
            self._credited.update(layers)
            translation = None if self._shares else _translation(layers[-1], x)
            yield Task.fixed(copies.kernel(x, y, origins, places, self._device, translation), *layers)
        if y.name not in self._views:  # a slice stays what it was a slice of, which may yet be joined whole
            del self._moved[y.name]

    def _share(self, x: Tensor, y: Tensor, origins: np.ndarray, places: np.ndarray) -> bool:
        """Lets y be x itself, or x a part of y, or y a slice of x, if the kernels that use them can follow."""
        is_free, has_all = x.name not in self._views, places.size == y.size
        if is_free and origins.size == x.size and (np.diff(origins) == 1).all():
            if has_all:
                self.aliases[y.name] = x
                self._viewable.discard(x.name)
                return True
            view = View.at(y, places, x.shape[-1]) if x.name in self._viewable and x.name in self._written else None
            if view and (_is_in_lines(view, x) or (self._device.is_cpu and x.name not in self._read)):
                self._views[x.name] = view
                return True
        view = View.at(x, origins, y.shape[-1]) if has_all and y.name in self._viewable else None
        if not (view and x.rank and view.pitch == x.shape[-1] >= view.start % view.pitch + y.shape[-1]):
            return False
        if is_aligned := _is_in_lines(view, y) and _is_in_lines(view.within(self._views), y):
            self._views[y.name] = view
            self._read.add(x.name)
        return is_aligned


def _is_in_lines(view: View, tensor: Tensor) -> bool:
    """Then a vector load is aligned, and never strays into values that the same kernel is writing."""
    return all(count * tensor.dtype.itemsize % SLACK == 0 for count in (view.start, view.pitch, tensor.shape[-1]))


def _data(layer: Layer) -> tuple[Tensor, ...]:
    return layer.inputs if isinstance(layer.attributes, JOINS) else layer.inputs[:1]


def _is_requantized(layer: Layer, x: Tensor) -> bool:
    return isinstance(layer.attributes, JOINS) and x.quantization != layer.outputs[0].quantization


def _translation(layer: Layer, x: Tensor) -> np.ndarray | None:
    """What each stored value of an input becomes, by its bits."""
    if not _is_requantized(layer, x):
        return None
    need(x.bits <= 16, f"no requantizing of {x.dtype}")
    values = flip_sign(every_value(np.dtype(f"uint{x.bits}")).view(x.dtype))
    return flip_sign(ops.Concat(axis=0).compute(ops.Operands((x,), layer.outputs), values))
