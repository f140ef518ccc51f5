"""Kernels for the operators without weights."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.kernel import (
    Kernel,
    ceil_div,
    make_kernel,
    output_defines,
    round_twice_operands,
    storage_offset,
    stored_zero_point,
)
from nnkit.backends.gpu_acc.schedules import simple_schedule
from nnkit.backends.gpu_acc.weighted import window_defines
from nnkit.graph.layer import Layer
from nnkit.ops.arithmetic import AdditionScales
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.softmax import SUM_BITS
from nnkit.ops.transcendental import NEWTON_START


def addition(layer: Layer, device: Device) -> Kernel:
    if not layer.outputs[0].quantization:
        return _elementwise(layer, device, "READ(x0) + READ(x1)")
    scales = AdditionScales.of(layer.operands)
    terms = (
        _rescaled(f"(READ(x{index}) - {stored_zero_point(tensor)}) << {scales.headroom}", scales.inputs[index])
        for index, tensor in enumerate(layer.inputs)
    )
    return _elementwise(layer, device, _rescaled(" + ".join(terms), scales.output))


def requantize(layer: Layer, device: Device) -> Kernel:
    x, y = layer.inputs[0], layer.outputs[0]
    return _elementwise(layer, device, _rescaled(f"READ(x0) - {stored_zero_point(x)}", x.scale / y.scale))


def pooling(layer: Layer, device: Device) -> Kernel:
    pool, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    assert isinstance(pool, ops.Pooling2d)
    schedule = simple_schedule(device)
    defines = {
        **window_defines(pool.window, x.shape, y.shape),
        **output_defines(y, pool.activation),
        "MAXIMUM": pool.kind == "max",
        "STORAGE_OFFSET": storage_offset(x),
    }
    items = (ceil_div(y.shape[-1], schedule.lanes), math.prod(y.shape[:-1]))
    return make_kernel(["pooling"], defines, schedule, items, (x, y))


def mean(layer: Layer, device: Device) -> Kernel:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, ops.Mean)
    schedule, axes = simple_schedule(device), operator.sorted_axes(x.rank)
    outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    defines = {**output_defines(y), "OUTER": outer, "COUNT": operator.count(x.shape), "INNER": inner}
    if x.quantization:
        defines.update(INPUT_ZERO_POINT=stored_zero_point(x), SCALE=_scale(*operator.multiplier(layer.operands)))
    return make_kernel(["mean"], defines, schedule, (ceil_div(inner, schedule.lanes), outer), (x, y))


def softmax(layer: Layer, device: Device) -> Kernel:
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, ops.Softmax)
    rows = math.prod(x.shape[:-1])
    defines = {
        **output_defines(y),
        "ROW_COUNT": rows,
        "DEPTH": x.shape[-1],
        "BETA": float(operator.beta),
        "SUM_BITS": SUM_BITS,
        "NEWTON_OFFSET": NEWTON_START[0],
        "NEWTON_SLOPE": NEWTON_START[1],
    }
    table = operator.exponentials(x) if x.quantization else np.zeros(1)
    return make_kernel(["softmax"], defines, simple_schedule(device), (rows,), (x, table.astype(np.int32), y))


def _elementwise(layer: Layer, device: Device, formula: str) -> Kernel:
    y, schedule = layer.outputs[0], simple_schedule(device)
    defines = {
        **output_defines(y, getattr(layer.attributes, "activation", None)),
        "SIZE": y.size,
        "INPUTS": ", ".join(f"global const element *x{index}" for index in range(len(layer.inputs))),
        "RESULT": formula,
    }
    items = (ceil_div(y.size, schedule.vectors * schedule.lanes),)
    return make_kernel(["elementwise"], defines, schedule, items, (*layer.inputs, y))


def _rescaled(expression: str, scale: float) -> str:
    return f"round_twice({expression}, {_scale(*split_scale(scale))})"


def _scale(multiplier: np.ndarray | int, shift: np.ndarray | int) -> str:
    return ", ".join(f"(ints)({value})" for value in round_twice_operands(multiplier, shift))
