"""Putting off each transpose until a layer needs it, by when most have met their inverse."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network
from nnkit.ops.weighted import has_blocks
from nnkit.passes.layout.rules import CHANNELS_LAST, Axes, Layout, adapt
from nnkit.passes.rewriting import names_in, rebuild, sole_consumer
from nnkit.tensor import Quantization, Tensor


def cancel_transposes(
    network: Network, keep: Collection[str], layout: Layout = CHANNELS_LAST, pinned: Collection[Layer] = ()
) -> Network:
    """The same network with few transposes. Inputs and outputs keep their layout.

    A tensor that changes layout keeps its name, and its `file_axes` undo the change. `keep` holds the names that
    matter: a tensor with another name takes over the name of its transpose. The `pinned` layers keep their layout.
    """
    canceller = _Canceller(network, keep, layout)
    for layer in network.layers:
        if layer in pinned or not _may_change_layout(layer):
            canceller.add_as_in_file(layer)
        else:
            canceller.add(layer)
    for sink in network.sinks:
        canceller.deliver(sink)
    return rebuild(network, canceller.layers)


def _may_change_layout(layer: Layer) -> bool:
    """Scales along an axis would not follow, and a transpose that relabels its values is more than a view."""
    x, y = layer.variable_inputs, layer.outputs
    if not x or any(tensor.quantization and tensor.quantization.axis is not None for tensor in (*x, *y)):
        return False
    return not isinstance(layer.attributes, ops.Transpose) or x[0].quantization == y[0].quantization


class _View(NamedTuple):
    """A tensor of the old network, as the transpose of one in the new."""

    stored: Tensor
    axes: Axes

    def transposed(self, axes: Axes) -> "_View":
        return _View(self.stored, tuple(self.axes[axis] for axis in axes))

    @property
    def is_plain(self) -> bool:
        return self.axes == _identity(len(self.axes))

    @property
    def keeps_order(self) -> bool:
        """Whether only axes of size 1 move, so that a reshape does as well."""
        long_axes = [axis for axis in self.axes if self.stored.shape[axis] != 1]
        return long_axes == sorted(long_axes)

    def is_in(self, layout: Layout) -> bool:
        return len(self.axes) > 2 and self.axes == layout.back(len(self.axes))


def _identity(rank: int) -> Axes:
    return tuple(range(rank))


class _Canceller:
    def __init__(self, network: Network, keep: Collection[str], layout: Layout) -> None:
        self.layers: list[Layer] = []
        self._network = network
        self._keep, self._layout = keep, layout
        self._names = names_in(network)
        self._views = {tensor.name: _View(tensor, _identity(tensor.rank)) for tensor in network.sources}
        self._written = set(self._views)
        self._copies: dict[tuple[str, Axes], Tensor] = {}

    def add(self, layer: Layer) -> None:
        if isinstance(operator := layer.attributes, ops.Transpose):
            self._views[layer.outputs[0].name] = self._views[layer.inputs[0].name].transposed(operator.permutation)
        elif not (self._add_in_layout(layer) or self._add_reshape(layer) or self._add_flattening_dense(layer)):
            self.add_as_in_file(layer)

    def add_as_in_file(self, layer: Layer) -> None:
        self._emit(layer, layer.attributes, tuple(map(self._as_in_file, layer.inputs)))

    def deliver(self, sink: Tensor) -> None:
        if not sink.is_constant and sink.name not in self._written:
            self._copy(self._views[sink.name], sink.name)

    def _add_in_layout(self, layer: Layer) -> bool:
        rank = max((t.rank for t in layer.variable_inputs if self._views[t.name].is_in(self._layout)), default=0)
        adapted = adapt(layer, rank, self._layout) if rank else None
        if not adapted:
            return False
        moved, others = layer.inputs[: adapted.moved_inputs], layer.inputs[adapted.moved_inputs or len(layer.inputs) :]
        inputs = (*(self._in_layout(tensor, rank) for tensor in moved), *map(self._as_in_file, others))
        self._emit(layer, adapted.operator, inputs, adapted.restoring)
        return True

    def _add_reshape(self, layer: Layer) -> bool:
        if not isinstance(layer.attributes, ops.Reshape) or not (view := self._views[layer.inputs[0].name]).keeps_order:
            return False
        self._emit(layer, layer.attributes, (view.stored,))
        return True

    def _add_flattening_dense(self, layer: Layer) -> bool:
        """A dense layer can read an image in any order, given weights in that order."""
        if not isinstance(layer.attributes, ops.FullyConnected) or layer.attributes.keep_dims:
            return False
        flat, weights, *bias = layer.inputs
        flatten = self._network.producers.get(flat.name)
        if not (flatten and isinstance(flatten.attributes, ops.Reshape) and flatten.variable_inputs):
            return False
        if has_blocks(weights):  # their scales would not follow
            return False
        image, view = flatten.inputs[0], self._views[flatten.inputs[0].name]
        if weights.value is None or view.keeps_order or view.axes[0] or image.size != image.shape[0] * weights.shape[1]:
            return False
        reordered = weights.value.reshape(-1, *image.shape[1:]).transpose(np.argsort(view.axes)).reshape(weights.shape)
        weights = replace(weights, name=self._names.claim(weights.name), value=reordered)
        # Readers of a dense layer's input may expect it flat, so the reshape stays, in the stored order.
        rows = flat.info.named(self._names.claim(f"{flat.name}/{self._layout.name}"))
        name = flatten.name if sole_consumer(self._network, flat) else rows.name
        self.layers.append(Layer(name, flatten.attributes, (view.stored,), (rows,)))
        self._emit(layer, layer.attributes, (rows, weights, *map(self._as_in_file, bias)))
        return True

    def _emit(self, layer: Layer, operator: ops.Operator, inputs: tuple[Tensor, ...], restoring: Axes = ()) -> None:
        outputs = []
        for tensor in layer.outputs:
            axes = restoring or _identity(tensor.rank)
            outputs.append(self._stored_form(tensor, axes))
            self._views[tensor.name] = _View(outputs[-1], axes)
            self._written.add(outputs[-1].name)
        self.layers.append(Layer(layer.name, operator, inputs, tuple(outputs)))

    def _stored_form(self, tensor: Tensor, axes: Axes) -> Tensor:
        sinks = self._network.sink_names
        if axes != _identity(tensor.rank):
            name = self._names.claim(f"{tensor.name}/{self._layout.name}") if tensor.name in sinks else tensor.name
            return replace(tensor, name=name, shape=tuple(np.take(tensor.shape, np.argsort(axes))), file_axes=axes)
        reader = None if tensor.name in self._keep else sole_consumer(self._network, tensor)
        if not (reader and isinstance(reader.attributes, ops.Transpose)):
            return tensor
        if reader.outputs[0].name in self._keep and reader.outputs[0].name not in sinks:
            return replace(tensor, name=reader.outputs[0].name, file_axes=reader.attributes.permutation)
        return tensor

    def _as_in_file(self, tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return tensor
        return self._realize(self._views[tensor.name], tensor.name, tensor.name not in self._written)

    def _in_layout(self, tensor: Tensor, rank: int) -> Tensor:
        """For an input that may broadcast, and so have a lower rank."""
        if tensor.size == 1:
            return self._as_in_file(tensor)
        shape, axes = (1,) * (rank - tensor.rank) + tensor.shape, self._layout.into(rank)
        if tensor.value is not None:
            value = np.ascontiguousarray(tensor.value.reshape(shape).transpose(axes))
            return Tensor.constant(self._names.claim(tensor.name), value, _moved(tensor, self._layout.back(rank)))
        if tensor.rank == rank:
            return self._realize(self._views[tensor.name].transposed(axes), tensor.name)
        widened = tensor.with_shape(shape).named(self._names.claim(f"{tensor.name}/widened"))
        self.layers.append(Layer(widened.name, ops.Reshape(shape=shape), (self._as_in_file(tensor),), (widened,)))
        return self._realize(_View(widened, axes), tensor.name)

    def _realize(self, view: _View, name: str, name_is_free: bool = False) -> Tensor:
        """The view as a tensor of the new network, made at most once."""
        if view.is_plain:
            return view.stored
        if (key := (view.stored.name, view.axes)) not in self._copies:
            self._copies[key] = self._copy(view, name if name_is_free else self._names.claim(f"{name}/transposed"))
        return self._copies[key]

    def _copy(self, view: _View, name: str) -> Tensor:
        transpose = ops.Transpose(permutation=view.axes)
        output = transpose.infer(view.stored).named(name)
        origin = self._network.producers.get(name)
        is_original = origin is not None and isinstance(origin.attributes, ops.Transpose)
        layer_name = origin.name if origin and is_original else self._names.claim(f"{name}/transpose")
        operator = ops.Reshape(shape=output.shape) if view.keeps_order else transpose
        self.layers.append(Layer(layer_name, operator, (view.stored,), (output,)))
        self._written.add(name)
        return output


def _moved(constant: Tensor, back: Axes) -> Quantization | None:
    """A constant's quantization, once it is in the layout that `back` undoes."""
    quantization = constant.quantization
    if quantization is None or quantization.axis is None:
        return quantization
    return replace(quantization, axis=back[quantization.axis + len(back) - constant.rank])
