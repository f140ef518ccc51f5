"""From a subgraph to a TOSA flatbuffer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.backends.tosa_ref.emitter import Emitter, signed_dtype
from nnkit.backends.tosa_ref.flatbuffer import serialize
from nnkit.backends.tosa_ref.graph import Value, check_level, constant
from nnkit.backends.tosa_ref.operators import lower_layer
from nnkit.backends.tosa_ref.specification import Inexpressible
from nnkit.graph.layer import Layer
from nnkit.graph.names import Names
from nnkit.graph.subgraph import Subgraph
from nnkit.ops.fixed_point import Rounding
from nnkit.progress import Progress
from nnkit.tensor import Tensor

INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Lowered:
    """`inputs` and `outputs` map the file's names, in its order, to the network's tensors."""

    flatbuffer: bytes
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operators: dict[str, list[str]]  # the TOSA operators that each layer became

    def encode(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Only indices come as int64. One that is out of int32's range stays out of its tensor's."""
        return [x.clip(INT32.min, INT32.max).astype(np.int32) if x.dtype == np.int64 else x for x in arrays]

    def decode(self, buffers: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(
            np.frombuffer(raw, _file_dtype(tensor)).reshape(tensor.shape).astype(tensor.dtype, copy=False)
            for tensor, raw in zip(self.outputs.values(), buffers, strict=True)
        )


def refusal(layer: Layer, rounding: Rounding | None) -> str | None:
    """Lowers the layer on trial, so that what is accepted and what can be lowered never differ."""
    try:
        lowering = _Lowering(layer.variable_inputs, rounding)
        lowering.add(layer)
        for tensor in layer.outputs:
            lowering.deliver(tensor)
    except Inexpressible as reason:
        return str(reason)
    return None


def lower(subgraph: Subgraph, rounding: Rounding | None, progress: Progress | None = None) -> Lowered:
    lowering = _Lowering(subgraph.inputs, rounding)
    layers = (progress or Progress()).track("Lowering to TOSA", subgraph.layers)
    operators = {layer.name: lowering.add(layer) for layer in layers}
    results = [lowering.deliver(tensor) for tensor in subgraph.outputs]

    names = Names()
    inputs, outputs = (
        {names.claim(_plain(tensor.name)): tensor for tensor in side} for side in (subgraph.inputs, subgraph.outputs)
    )
    boundary = dict(zip(lowering.inputs, inputs, strict=True)), dict(zip(results, outputs, strict=True))
    return Lowered(serialize(lowering.emit.nodes, *boundary), inputs, outputs, operators)


class _Lowering:
    """Inside the graph every integer is signed; uint8 exists only at the boundary."""

    def __init__(self, inputs: Sequence[Tensor], rounding: Rounding | None) -> None:
        self.emit = Emitter(rounding)
        self.inputs = [Value(tensor.shape, _file_dtype(tensor)) for tensor in inputs]
        self._values = {tensor.name: value for tensor, value in zip(inputs, self.inputs, strict=True)}
        self._on_boundary = set(self.inputs)

    def add(self, layer: Layer) -> list[str]:
        """Returns the operators that the layer became."""
        inputs = [self._value_of(tensor) for tensor in layer.inputs]
        start = len(self.emit.nodes)
        for tensor, value in zip(layer.outputs, lower_layer(self.emit, layer, inputs), strict=True):
            assert (value.shape, value.dtype) == (tensor.shape, signed_dtype(tensor)), f"{layer} became {value}"
            self._values[tensor.name] = value
        return [node.operator for node in self.emit.nodes[start:]]

    def deliver(self, tensor: Tensor) -> Value:
        value = self._value_of(tensor)
        if tensor.dtype == np.uint8:
            value = self.emit.rescale(value, np.uint8, zero_points=(0, 128))
        elif value in self._on_boundary or value.data is not None:  # a layer that became nothing
            value = self.emit.unary("IDENTITY", value)
        self._on_boundary.add(value)
        return value

    def _value_of(self, tensor: Tensor) -> Value:
        if tensor.value is not None:
            return _signed_constant(tensor.value)
        value = self._values[tensor.name]
        check_level(value)
        if value.dtype == np.uint8:
            value = self._values[tensor.name] = self.emit.rescale(value, np.int8, zero_points=(128, 0))
        return value


def _signed_constant(array: np.ndarray) -> Value:
    return constant((array ^ np.uint8(128)).view(np.int8) if array.dtype == np.uint8 else array)


def _file_dtype(tensor: Tensor) -> np.dtype:
    return np.dtype(np.int32) if tensor.dtype == np.int64 else tensor.dtype


def _plain(name: str) -> str:
    """Arm's programs take names in lists with commas, and make file names of them."""
    return re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)[-200:] or "tensor"
