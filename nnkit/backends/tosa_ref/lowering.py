"""From a subgraph to a TOSA flatbuffer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.backends.tosa_ref.carriers import carried_constant, carried_dtype, carried_shape, file_dtype
from nnkit.backends.tosa_ref.flatbuffer import serialize
from nnkit.backends.tosa_ref.graph import Value, check_level, results_behind, unary
from nnkit.backends.tosa_ref.operators import lower_layer
from nnkit.backends.tosa_ref.sequences.fixed_point import rescale
from nnkit.backends.tosa_ref.specification import Inexpressible, need
from nnkit.graph.layer import Layer
from nnkit.graph.names import Names
from nnkit.graph.subgraph import Subgraph
from nnkit.ops.fixed_point import Rounding
from nnkit.progress import Progress
from nnkit.tensor import Tensor


@dataclass(frozen=True)
class Lowered:
    """`inputs` and `outputs` map the file's names, in its order, to the network's tensors."""

    flatbuffer: bytes
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operators: dict[str, list[str]]  # the TOSA operators that each layer became
    in_float: set[str]  # the layers that compute anything in floating point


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
    return Lowered(serialize(*boundary), inputs, outputs, operators, lowering.in_float)


class _Lowering:
    """Inside the graph every integer is signed; uint8 exists only at the boundary."""

    def __init__(self, inputs: Sequence[Tensor], rounding: Rounding | None) -> None:
        self.inputs = [Value(carried_shape(tensor), file_dtype(tensor)) for tensor in inputs]
        self.in_float: set[str] = set()
        self._rounding = rounding
        self._given = {tensor.name: value for tensor, value in zip(inputs, self.inputs, strict=True)}
        self._values: dict[str, Value] = {}
        self._attributed: set[Value] = set()
        self._delivered: set[Value] = set()

    def add(self, layer: Layer) -> list[str]:
        """Returns the operators that the layer became."""
        inputs = [self._value_of(tensor) for tensor in layer.inputs]
        self._attributed.update(inputs)
        results = lower_layer(layer, self._rounding, inputs)
        for tensor, value in zip(layer.outputs, results, strict=True):
            is_as_declared = (value.shape, value.dtype) == (carried_shape(tensor), carried_dtype(tensor))
            need(is_as_declared, f"the lowering gives {value.dtype}{list(value.shape)}, not {tensor}")
            self._values[tensor.name] = value
        made = results_behind(results, self._attributed)
        if any(value.is_float for value in made):
            self.in_float.add(layer.name)
        return [node.operator for node in dict.fromkeys(value.node for value in made) if node]

    def deliver(self, tensor: Tensor) -> Value:
        """A value that is this output's alone."""
        value = self._value_of(tensor)
        if tensor.dtype == np.uint8:
            value = rescale(value, np.uint8, zero_points=(0, 128))
        elif not value.node or value in self._delivered:
            value = unary("IDENTITY", value)
        self._delivered.add(value)
        return value

    def _value_of(self, tensor: Tensor) -> Value:
        if tensor.value is not None:
            return carried_constant(tensor.value)
        if tensor.name not in self._values:
            check_level(value := self._given[tensor.name])
            self._values[tensor.name] = (
                rescale(value, np.int8, zero_points=(128, 0)) if value.dtype == np.uint8 else value
            )
        return self._values[tensor.name]


def _plain(name: str) -> str:
    """Arm's programs take names in lists with commas, and make file names of them."""
    return re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)[-200:] or "tensor"
