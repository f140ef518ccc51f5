"""Which layers GpuAcc takes, and the tasks that run them."""

from dataclasses import replace
from types import ModuleType

from nnkit import ops
from nnkit.backends.gpu_acc import generic
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import convolution, depthwise, halves, images, lookup, simple
from nnkit.backends.gpu_acc.families.epilogue import Fused
from nnkit.backends.gpu_acc.fusion import Fuser
from nnkit.backends.gpu_acc.kernel import SLACK, Kernel, Schedule
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.tensor import Tensor

WEIGHTED = (convolution, depthwise)
SINGLE = (
    simple.addition,
    simple.pooling,
    simple.mean,
    simple.softmax,
    images.resize,
    images.transposition,
    halves.conversion,
)


def refusal(layer: Layer, device: Device) -> str | None:
    """Why the device cannot run the layer, or None."""
    tensors = (*layer.inputs, *layer.outputs)
    if not all(0 < tensor.size < 2**30 for tensor in tensors):
        return "a tensor is empty, or has 2**30 values or more"
    if (largest := max(tensor.nbytes for tensor in tensors)) + SLACK > device.handle.max_mem_alloc_size:
        return f"a tensor of {largest} bytes is larger than the device's largest buffer"
    if _is_alias(layer) or lookup.starts(layer) or _weighted_family(layer):
        return None
    return None if _single_task(layer, device) else generic.refusal(layer)


def plan_subgraph(subgraph: Subgraph, device: Device, fast_math: bool = False) -> Plan:
    fuser, groups = Fuser(subgraph), {}
    for layer in subgraph.layers:
        if family := _weighted_family(layer):
            fused = fuser.around_weighted_sum(layer)
            groups[fused.layers[-1]] = family.task(fused, device)
        elif layer not in fuser.taken and lookup.starts(layer):
            run = fuser.lookup_from(layer)
            groups[run[-1]] = lookup.task(run, device)

    tasks: list[Task] = []
    aliases: dict[str, Tensor] = {}
    for layer in subgraph.layers:
        if layer in groups:  # a group runs where its last layer stood, when all that it reads is ready
            tasks.append(groups[layer])
        elif _is_alias(layer):
            aliases[layer.outputs[0].name] = aliases.get(layer.inputs[0].name, layer.inputs[0])
        elif layer not in fuser.taken:
            tasks += _tasks_of(layer, device)

    # The option holds for a whole program, and must not reach floats that become integers or indices.
    if fast_math and all(tensor.dtype.kind == "f" for layer in subgraph.layers for tensor in layer.outputs):
        tasks = [replace(task, fast_math=True) for task in tasks]
    return Plan(tuple(tasks), subgraph.inputs, subgraph.outputs, aliases)


def _is_alias(layer: Layer) -> bool:
    return isinstance(layer.attributes, ops.Reshape)


def _weighted_family(layer: Layer) -> ModuleType | None:
    return next((family for family in WEIGHTED if family.takes(layer)), None)


def _single_task(layer: Layer, device: Device) -> Task | None:
    return next(filter(None, (make(layer, device) for make in SINGLE)), None)


def _tasks_of(layer: Layer, device: Device) -> list[Task]:
    if task := _single_task(layer, device):
        return [task]
    if family := _weighted_family(layer):
        return [family.task(Fused.of(layer), device)]
    if parts := halves.in_float32(layer):
        return [replace(task, layers=(layer,)) for part in parts for task in _tasks_of(part, device)]
    return [_fixed_task(layer, kernel) for kernel in generic.kernels(layer)]


def _fixed_task(layer: Layer, kernel: Kernel) -> Task:
    return Task.of(layer, lambda _: kernel, Schedule(lanes=1))
