"""Lowering elementwise operators and reductions."""

from nnkit import ops
from nnkit.backends.tosa_ref.emitter import Emitter
from nnkit.backends.tosa_ref.graph import Value
from nnkit.graph.layer import Layer
from nnkit.ops.arithmetic import AdditionScales
from nnkit.ops.fixed_point import split_scale


def addition(emit: Emitter, layer: Layer, a: Value, b: Value) -> Value:
    add, output = layer.attributes, layer.outputs[0]
    assert isinstance(add, ops.Addition)
    if not output.quantization:
        return emit.activate(emit.binary("ADD", a, b), add.activation, output)
    scales = AdditionScales.of(layer.operands)
    left, right = (
        emit.rescale(emit.widen(value, info, scales.headroom), "int32", split_scale(scale), double=True)
        for value, info, scale in zip((a, b), layer.inputs, scales.inputs, strict=True)
    )
    total = emit.narrow(emit.binary("ADD", left, right), output, split_scale(scales.output))
    return emit.activate(total, add.activation, output)


def requantize(emit: Emitter, layer: Layer, x: Value) -> Value:
    data, output = layer.inputs[0], layer.outputs[0]
    return emit.narrow(emit.widen(x, data), output, split_scale(data.scale / output.scale))


def mean(emit: Emitter, layer: Layer, x: Value) -> Value:
    operator, data, output = layer.attributes, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, ops.Mean)
    total = emit.widen(x, data) if data.quantization else x
    for axis in operator.sorted_axes(data.rank):
        total = emit.reduce("REDUCE_SUM", total, axis)
    if data.quantization:
        return emit.reshape(emit.narrow(total, output, operator.multiplier(layer.operands)), output.shape)
    return emit.reshape(emit.multiply(total, 1 / operator.count(data.shape)), output.shape)
