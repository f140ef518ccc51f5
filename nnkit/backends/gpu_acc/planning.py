"""From a subgraph to tasks."""

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.operators import KERNELS
from nnkit.backends.gpu_acc.schedules import convolution_alternatives
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.backends.gpu_acc.weighted import convolution, default_schedule
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph


def plan_subgraph(subgraph: Subgraph, device: Device, fast_math: bool = False) -> Plan:
    aliases = {layer.outputs[0].name: layer.inputs[0] for layer in subgraph.layers if not KERNELS[layer.op]}
    tasks = tuple(_task(layer, device) for layer in subgraph.layers if KERNELS[layer.op])
    return Plan(tasks, subgraph.inputs, subgraph.outputs, aliases)


def _task(layer: Layer, device: Device) -> Task:
    make, ends = KERNELS[layer.op], ((layer,), layer.variable_inputs, layer.outputs)
    assert make
    if make is not convolution:
        return Task(*ends, lambda _: make(layer, device), Schedule(1))
    default = default_schedule(layer, device)
    return Task(*ends, lambda s: convolution(layer, device, s), default, lambda n: convolution_alternatives(default, n))
