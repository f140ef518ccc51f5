"""Runs of layers that map each byte to a value, whatever they do on the way, as one table."""

from collections.abc import Sequence

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.shapes import linear_schedule
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, flip_sign, make_kernel
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph.layer import Layer
from nnkit.ops.arithmetic import Arithmetic
from nnkit.tensor import Tensor, ceil_div

ELEMENTWISE = (
    Arithmetic,
    ops.Activation,
    ops.Cast,
    ops.Dequantize,
    ops.ElementwiseUnary,
    ops.Maximum,
    ops.Minimum,
    ops.Prelu,
    ops.Quantize,
)
MOST_TABLES = 4  # one for each channel, if a constant differs by channel
RESULTS = {1: "uchar", 2: "ushort", 4: "uint"}


def continues(layer: Layer) -> bool:
    """Whether each output value depends only on the value in its place of the one variable input, and its channel."""
    if not (isinstance(layer.attributes, ELEMENTWISE) and len({t.name for t in layer.variable_inputs}) == 1):
        return False
    x, y = layer.variable_inputs[0], layer.outputs[0]
    is_per_tensor = all(not t.quantization or t.quantization.axis is None for t in (*layer.inputs, y))
    constants = (tensor for tensor in layer.inputs if tensor.is_constant)
    repeats = all(t.size == 1 or (t.size == t.shape[-1] and t.size <= MOST_TABLES) for t in constants)
    return x.shape == y.shape and y.dtype.itemsize in RESULTS and is_per_tensor and repeats


def starts(layer: Layer) -> bool:
    return continues(layer) and layer.variable_inputs[0].dtype in (np.int8, np.uint8)


def tables(layers: Sequence[Layer]) -> np.ndarray:
    """[channel, stored input] to stored output, by the operators' own definitions."""
    period = max(tensor.size if tensor.is_constant else 1 for layer in layers for tensor in layer.inputs)
    stored = np.arange(256, dtype=np.uint8).view(layers[0].variable_inputs[0].dtype)
    values = np.repeat(flip_sign(stored)[:, None], period, axis=1)

    def resized(tensor: Tensor) -> Tensor:
        if tensor.value is None:
            return tensor.with_shape(values.shape).named(tensor.name)
        return Tensor.constant(tensor.name, tensor.value.reshape(1, -1), tensor.quantization)

    for layer in layers:
        small = Layer(layer.name, layer.attributes, tuple(map(resized, layer.inputs)), (resized(layer.outputs[0]),))
        (values,) = small.reference(*[values] * len(small.variable_inputs))
    return flip_sign(values).T


def task(layers: Sequence[Layer], device: Device) -> Task:
    x, y, table = layers[0].variable_inputs[0], layers[-1].outputs[0], tables(layers)
    pixels = y.size // len(table)

    def kernel(schedule: Schedule) -> Kernel:
        return make_kernel(
            ["lookup"],
            device,
            schedule,
            defines={"QUANTIZED": True, "RAGGED": False, "RESULT": RESULTS[y.dtype.itemsize], "PERIOD": len(table)},
            sizes={"PIXELS": pixels},
            items=(ceil_div(pixels, schedule.sweep),),
            arguments=(x, table, y),
        )

    return Task(tuple(layers), (x,), (y,), kernel, linear_schedule(device))
