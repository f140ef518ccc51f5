"""From a subgraph to a TOSA flatbuffer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.flatbuffer import serialize
from nnkit.backends.tosa_ref.graph import Value, check_level, results_behind, unary
from nnkit.backends.tosa_ref.operators.table import LOWERINGS, lower_layer
from nnkit.backends.tosa_ref.sequences.fixed_point import rescale
from nnkit.backends.tosa_ref.specification import Inexpressible, need
from nnkit.backends.tosa_ref.tosa_types import file_dtype, tosa_constant, tosa_dtype, tosa_shape
from nnkit.extras import TosaGraph
from nnkit.graph import Layer, Names, Subgraph
from nnkit.ops.fixed_point import Rounding
from nnkit.passes.legalize import Term, legalize
from nnkit.passes.legalize.decompositions import padding_by_gathering, without_operator
from nnkit.passes.narrow_weights import narrow_refusal, with_wide_weights
from nnkit.progress import Progress
from nnkit.tensor import Tensor


@dataclass(frozen=True)
class Lowered(TosaGraph):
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
    sources = [tensor for tensor in subgraph.inputs if tensor.size]  # TOSA has no empty cache, and no layer reads it
    lowering = _Lowering(sources, rounding)
    layers = (progress or Progress()).track("Lowering to TOSA", subgraph.layers)
    operators = {layer.name: lowering.add(layer) for layer in layers}
    results = [lowering.deliver(tensor) for tensor in subgraph.outputs]

    names = Names()
    inputs, outputs = (
        {names.claim(_plain(tensor.name)): tensor for tensor in side} for side in (sources, subgraph.outputs)
    )
    boundary = dict(zip(lowering.inputs, inputs, strict=True)), dict(zip(results, outputs, strict=True))
    return Lowered(serialize(*boundary), inputs, outputs, operators, lowering.in_float)


class _Lowering:
    """Inside the graph every integer is signed; uint8 exists only at the boundary."""

    def __init__(self, inputs: Sequence[Tensor], rounding: Rounding | None) -> None:
        self.inputs = [Value(tosa_shape(tensor), file_dtype(tensor)) for tensor in inputs]
        self.in_float: set[str] = set()
        self._rounding = rounding
        self._given = {tensor.name: value for tensor, value in zip(inputs, self.inputs, strict=True)}
        self._values: dict[str, Value] = {}
        self._attributed: set[Value] = set()
        self._delivered: set[Value] = set()

    def add(self, layer: Layer) -> list[str]:
        """Returns the operators that the layer became."""
        self._attributed.update(map(self._value_of, layer.variable_inputs))
        for part in legalize(with_wide_weights(layer), _rewrite, origin=f"{layer.outputs[0].name}/<part>"):
            need(not (reason := narrow_refusal(part)), reason or "")
            values = lower_layer(part, self._rounding, list(map(self._value_of, part.inputs)))
            for tensor, value in zip(part.outputs, values, strict=True):
                is_as_declared = (value.shape, value.dtype) == (tosa_shape(tensor), tosa_dtype(tensor))
                need(is_as_declared, f"the lowering gives {value.dtype}{list(value.shape)}, not {tensor}")
                self._values[tensor.name] = value
        results = map(self._value_of, layer.outputs)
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
            return tosa_constant(tensor.value)
        if tensor.name not in self._values:
            check_level(value := self._given[tensor.name])
            self._values[tensor.name] = (
                rescale(value, np.int8, zero_points=(128, 0)) if value.dtype == np.uint8 else value
            )
        return self._values[tensor.name]


def _rewrite(layer: Layer, terms: Sequence[Term]) -> Any:
    if isinstance(layer.attributes, ops.Pad) and layer.attributes.mode != "constant":
        return padding_by_gathering(layer, layer.attributes, *terms)
    return None if type(layer.attributes) in LOWERINGS else without_operator(layer, terms)


def _plain(name: str) -> str:
    """Arm's programs take names in lists with commas, and make file names of them."""
    return re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)[-200:] or "tensor"
