"""The table of lowerings, and what a layer must meet before its own is called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from nnkit import dtypes, ops
from nnkit.backends.tosa_ref.graph import Value
from nnkit.backends.tosa_ref.specification import need
from nnkit.backends.tosa_ref.tosa_types import fits_int32, tosa_constant
from nnkit.graph import Layer
from nnkit.ops.fixed_point import Rounding

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])

ON_MASKS_AND_INDICES = (
    *(ops.Addition, ops.Subtraction, ops.CumSum, ops.Maximum, ops.Minimum, ops.ArgMinMax),
    *(ops.Cast, ops.Comparison, ops.Concat, ops.Pad, ops.Select, ops.Stack),
)


@dataclass(frozen=True)
class Lowering:
    """`function` mirrors the operator's `compute`: it takes the operator, its operands and a value for each input.

    The rest names what it takes beyond the usual types: `indices` are the inputs that may be int64, and `per_channel`
    those that may be quantized per channel.
    """

    function: Callable[..., Value | Sequence[Value]]
    indices: Sequence[int] = ()
    per_channel: Sequence[int] = ()
    complex_data: bool = False


LOWERINGS: dict[type[ops.Operator], Lowering] = {}


def lowers(
    *operators: type[ops.Operator],
    indices: Sequence[int] = (),
    per_channel: Sequence[int] = (),
    complex_data: bool = False,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, indices, per_channel, complex_data)))
        return function

    return register


def lower_layer(layer: Layer, rounding: Rounding | None, inputs: Sequence[Value]) -> Sequence[Value]:
    need(type(layer.attributes) in LOWERINGS, f"TOSA has no operator, or short sequence, for {layer.op}")
    lowering = LOWERINGS[type(layer.attributes)]
    operands = ops.Operands(layer.inputs, layer.outputs, rounding)
    if _cannot_wrap_around(layer.attributes):
        operands, inputs = _in_int32(operands, inputs, lowering)
    _check_types(layer.attributes, operands, lowering)
    results = lowering.function(layer.attributes, operands, *inputs)
    return [results] if isinstance(results, Value) else results


def _cannot_wrap_around(operator: ops.Operator) -> bool:
    """In int32, a sum that is too large is an error of the reference model, but a product only loses its top."""
    if isinstance(operator, ops.Reduce | ops.ElementwiseUnary):
        return operator.function in ("max", "min", "sum", "abs", "neg")
    return ops.Trait.MOVES_VALUES in operator.traits or isinstance(operator, ON_MASKS_AND_INDICES)


def _in_int32(operands: ops.Operands, values: Sequence[Value], lowering: Lowering) -> tuple[ops.Operands, list[Value]]:
    """With int32 for the plain int64 inputs whose values fit it, or will be checked when they come."""
    inputs, narrowed = list(operands.inputs), list(values)
    for index, tensor in enumerate(inputs):
        is_data = tensor.dtype == np.int64 and not tensor.quantization and index not in lowering.indices
        if is_data and (tensor.value is None or fits_int32(tensor.value)):
            value = None if tensor.value is None else tensor.value.astype(np.int32)
            inputs[index] = replace(tensor, dtype=np.dtype(np.int32), value=value)
            narrowed[index] = values[index] if value is None else tosa_constant(value)
    return replace(operands, inputs=tuple(inputs)), narrowed


def _check_types(operator: ops.Operator, operands: ops.Operands, lowering: Lowering) -> None:
    for tensor in (*operands.inputs, *operands.outputs):
        need(tensor.size, "TOSA has no empty tensors")
        need(not dtypes.is_complex(tensor.dtype) or lowering.complex_data, "TOSA has no complex numbers")
    for index, tensor in enumerate(operands.inputs):
        is_bias = ops.Trait.HAS_WEIGHTS in operator.traits and index == 2
        need(tensor.dtype != np.int64 or is_bias or index in lowering.indices, "TOSA has no int64")
        need(np.size(tensor.scale) == 1 or index in lowering.per_channel, "only weights may be quantized per channel")
        need(tensor.is_constant or np.all(tensor.scale), "an input's scale is 0")
    for tensor in operands.outputs:
        need(np.size(tensor.scale) == 1 or 0 in lowering.per_channel, "only weights may be quantized per channel")
        need(np.all(tensor.scale), "an output's scale is 0")
        need(tensor.dtype != np.int64 or not tensor.quantization, "TOSA has no int64")
