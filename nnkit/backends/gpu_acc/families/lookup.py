"""Runs of layers that map each byte to a value, whatever they do on the way, as one table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.shapes import linear_schedule
from nnkit.backends.gpu_acc.kernel import Kernel, flip_sign, make_kernel
from nnkit.graph import Layer, run_reference
from nnkit.ops import Trait
from nnkit.tensor import Tensor, ceil_div

MOST_TABLES = 4  # one for each channel, if a constant differs by channel
RESULTS = {8: "uchar", 16: "ushort", 32: "uint"}


def takes(layers: Sequence[Layer]) -> bool:
    """Whether each output value depends only on its channel and on the byte in its place of one variable input."""
    x = next(iter(layers[0].variable_inputs), None)
    if not x or x.dtype not in (np.int8, np.uint8):
        return False
    known = {x.name, *(layer.outputs[0].name for layer in layers)}
    return all(_maps_values(layer) and all(t.name in known for t in layer.variable_inputs) for layer in layers)


def _maps_values(layer: Layer) -> bool:
    y = layer.outputs[0]
    is_per_tensor = all(not t.quantization or t.quantization.axis is None for t in (*layer.inputs, y))
    repeats = all(t.size == 1 or t.size == t.shape[-1] <= MOST_TABLES for t in layer.inputs if t.is_constant)
    fits = repeats and all(tensor.shape == y.shape for tensor in layer.variable_inputs)
    return Trait.ELEMENTWISE in layer.attributes.traits and y.bits in RESULTS and is_per_tensor and fits


def tables(layers: Sequence[Layer]) -> np.ndarray:
    """[channel, stored input] to stored output, by the operators' own definitions."""
    period = max(tensor.size if tensor.is_constant else 1 for layer in layers for tensor in layer.inputs)
    x = layers[0].variable_inputs[0]
    values = {x.name: np.repeat(flip_sign(np.arange(256, dtype=np.uint8).view(x.dtype))[:, None], period, axis=1)}

    def resized(tensor: Tensor) -> Tensor:
        if tensor.value is None:
            return tensor.with_shape((256, period)).named(tensor.name)
        return Tensor.constant(tensor.name, tensor.value.reshape(1, -1), tensor.quantization)

    small = (
        Layer(one.name, one.attributes, tuple(map(resized, one.inputs)), (resized(one.outputs[0]),)) for one in layers
    )
    results = flip_sign(run_reference(small, values)[layers[-1].outputs[0].name]).T
    return results[:1] if len({row.tobytes() for row in results}) == 1 else results


def kernel(layers: Sequence[Layer], device: Device) -> Kernel:
    x, y, table = layers[0].variable_inputs[0], layers[-1].outputs[0], tables(layers)
    pixels, schedule = y.size // len(table), linear_schedule(device)
    if is_vectorized := device.is_cpu and table.nbytes == 256:
        schedule = replace(schedule, lanes=device.lanes)
    defines = {"QUANTIZED": True, "RAGGED": True, "VECTORIZED": is_vectorized}
    return make_kernel(
        ["tables", "lookup"],
        device,
        schedule,
        defines={**defines, "RESULT": RESULTS[y.bits], "PERIOD": len(table)},
        sizes={"PIXELS": pixels},
        items=(ceil_div(pixels, schedule.sweep),),
        arguments=(x, table, y),
    )
