"""float16 layers, computed as CpuRef does: in float32, between two conversions."""

from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.shapes import channel_items, sweeping_schedule, vector_defines
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, make_kernel
from nnkit.backends.gpu_acc.source import Defines
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph.layer import Layer
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Tensor

TYPES = {"float16": "half", "float32": "float"}


def in_float32(layer: Layer) -> list[Layer]:
    """Three layers to run in place of this one, or none if that would gain nothing."""
    if not isinstance(layer.attributes, WeightedSum | ops.Pooling2d | ops.Activation):
        return []
    (x, *constants), (y,) = layer.inputs, layer.outputs
    if not (x.dtype == y.dtype == np.float16 and layer.variable_inputs == (x,)):
        return []
    wide_x, wide_y = (
        Tensor(tensor.shape, np.dtype(np.float32), name=f"{layer.name}/<wide {role}>")
        for tensor, role in ((x, "input"), (y, "output"))
    )
    return [
        Layer(wide_x.name, ops.Cast(dtype="float32"), (x,), (wide_x,)),
        replace(layer, inputs=(wide_x, *constants), outputs=(wide_y,)),
        Layer(wide_y.name, ops.Cast(dtype="float16"), (wide_y,), (y,)),
    ]


def conversion(layer: Layer, device: Device) -> Task | None:
    x, y = layer.inputs[0], layer.outputs[0]
    if not (isinstance(layer.attributes, ops.Cast) and {x.dtype.name, y.dtype.name} == TYPES.keys()):
        return None
    types: Defines = {"SOURCE": TYPES[x.dtype.name], "TARGET": TYPES[y.dtype.name], "WIDENS": y.dtype == np.float32}

    def kernel(schedule: Schedule) -> Kernel:
        return make_kernel(
            ["conversion"],
            device,
            schedule,
            defines={**vector_defines(y, y.size, device, schedule), **types},
            sizes={"COUNT": y.size},
            items=(channel_items(y.size, schedule),),
            arguments=(x, y),
        )

    return Task.of(layer, kernel, sweeping_schedule(device, y.size, 1))
