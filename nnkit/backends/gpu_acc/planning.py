"""Which layers GpuAcc takes, and the tasks that run them."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from types import ModuleType

from nnkit.backends.gpu_acc import generic, moves, rewrites
from nnkit.backends.gpu_acc.attention_finding import find_attention
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import (
    attention,
    bands,
    convolution,
    depthwise,
    dynamic_range,
    elementwise,
    images,
    lookup,
    matrices,
    narrow,
    rows,
    simple,
    whole_sums,
)
from nnkit.backends.gpu_acc.families.epilogue import Fused
from nnkit.backends.gpu_acc.fusion import Fuser
from nnkit.backends.gpu_acc.generic.source import Refusal
from nnkit.backends.gpu_acc.kernel import SLACK
from nnkit.backends.gpu_acc.layout import with_fewer_transposes
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.graph import Layer, Subgraph
from nnkit.passes.narrow_weights import narrow_refusal, with_wide_weights

WEIGHTED = (narrow, depthwise, convolution)
RUNS = (lookup, elementwise)
FIXED = (
    rows.alone,
    simple.addition,
    simple.multiplication,
    simple.pooling,
    simple.mean,
    simple.softmax,
    images.resize,
    images.transposition,
)
REWRITES = (dynamic_range.parts, rewrites.decomposed, rewrites.by_phase)


def refusal(layer: Layer, device: Device) -> str | None:
    """Why the device cannot run the layer, or None."""
    is_narrow = narrow.takes(layer)
    layer = layer if is_narrow else with_wide_weights(layer)
    tensors = (*layer.inputs, *layer.outputs)
    if not all(0 < tensor.size < 2**30 for tensor in tensors):
        return "a tensor is empty, or has 2**30 values or more"
    if not is_narrow and (reason_of_type := narrow_refusal(layer)):
        return reason_of_type
    if (largest := max(tensor.nbytes for tensor in tensors)) + SLACK > device.handle.max_mem_alloc_size:
        return f"a tensor of {largest} bytes is larger than the device's largest buffer"
    if not (moves.takes(layer) or _weighted_family(layer) or _run_family(layer)):
        try:
            _tasks_of(layer, device)
        except Refusal as reason:
            return str(reason)
    return None


def plan_subgraph(subgraph: Subgraph, device: Device, fast_math: bool = False) -> Plan:
    subgraph, originals = with_fewer_transposes(subgraph, lambda layer: not refusal(layer, device))
    fuser, groups = Fuser(subgraph), {}
    for find in (_attention, _whole_sums, _dynamic_range, _weighted_sum, _rows, _run, _any_but_moves):
        for layer in subgraph.layers:
            if layer not in fuser.taken and (found := find(layer, fuser, device)):
                fuser.taken.update(found[-1].layers)
                groups[found[-1].layers[-1]] = found  # a group runs where its last layer stood, with all ready

    mover = moves.Mover([*itertools.chain(*groups.values())], subgraph.outputs, device)
    last_readers = {x.name: layer for layer in subgraph.layers for x in layer.inputs}
    tasks: list[Task] = []
    for layer in subgraph.layers:
        tasks += groups.get(layer, []) if layer in fuser.taken else mover.tasks_of(layer)
        mover.forget(x for x in layer.inputs if last_readers[x.name] is layer)

    # The option holds for a whole program, and must not reach floats that become integers or indices.
    is_fast = fast_math and all(tensor.is_float for layer in subgraph.layers for tensor in layer.outputs)
    final: list[Task] = []
    for previous, task in zip([None, *tasks], tasks, strict=False):
        layers = tuple(dict.fromkeys(originals.get(layer, layer) for layer in task.layers))
        final.append(replace(task, layers=layers, fast_math=is_fast))
        if previous and fuser.feeds_only(previous.layers[-1], task.layers[0]) and bands.suit(previous, task, device):
            final[-1] = bands.offering_fusion(*final[-2:])
    return Plan(tuple(final), subgraph.inputs, subgraph.outputs, mover.aliases, mover.views)


def _attention(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    found = find_attention(layer, fuser) if device.is_cpu else None
    return [attention.task(found, device)] if found else []


def _whole_sums(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    layers = whole_sums.layers_up_to(layer, fuser)
    return [convolution.task(fuser.grown(whole_sums.WholeSums.through(layers)), device)] if layers else []


def _dynamic_range(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    if not dynamic_range.takes(layer):
        return []
    padded = fuser.with_padding(layer)
    *first, last = _credited(dynamic_range.parts(padded.core, device, fuser.grown), padded.layers, device)
    later = (part for part in last.parts if part is not layer and fuser.producer(part.outputs[0]) is part)
    return [*first, replace(last, layers=(*padded.layers, *later))]


def _weighted_sum(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    family = _weighted_family(layer)
    return [family.task(fuser.grown(fuser.with_padding(layer)), device)] if family else []


def _rows(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    layers = fuser.around_reduction(layer) if rows.reduced_shape(layer) else None
    return [Task.fixed(rows.kernel(layers, device), *layers)] if layers else []


def _run(layer: Layer, fuser: Fuser, device: Device) -> list[Task]:
    if not (family := _run_family(layer)):
        return []
    layers = fuser.run_from(layer, family.takes)
    if layers == [layer] and layer.op == "Dequantize" and elementwise.takes(layers):  # as exact as a table, and faster
        family = elementwise
    return [Task.fixed(family.kernel(layers, device), *layers)]


def _any_but_moves(layer: Layer, _: Fuser, device: Device) -> list[Task]:
    return [] if moves.takes(layer) else _tasks_of(layer, device)


def _weighted_family(layer: Layer) -> ModuleType | None:
    return next((family for family in WEIGHTED if family.takes(layer)), None)


def _run_family(layer: Layer) -> ModuleType | None:
    return next((family for family in RUNS if family.takes([layer])), None)


def _tasks_of(layer: Layer, device: Device) -> list[Task]:
    """For the layer alone. Raises `Refusal` if there are none."""
    if not narrow.takes(layer) and (wide := with_wide_weights(layer)) is not layer:
        return [replace(task, layers=(layer,)) for task in _tasks_of(wide, device)]
    if family := _weighted_family(layer):
        return [family.task(Fused.of(layer), device)]
    if family := _run_family(layer):
        return [Task.fixed(family.kernel([layer], device), layer)]
    if passes := rewrites.by_axis(layer):
        return _credited(passes, (layer,), device)
    if kernel := next(filter(None, (make(layer, device) for make in FIXED)), None):
        return [Task.fixed(kernel, layer)]
    if task := matrices.product(layer, device):
        return [task]
    if parts := next(filter(None, (rewrite(layer, device) for rewrite in REWRITES)), None):
        return _credited(parts, (layer,), device)
    return moves.alone(layer, device) or [Task.fixed(kernel, layer) for kernel in generic.kernels(layer)]


def _credited(parts: Iterable[Layer | Task], layers: tuple[Layer, ...], device: Device) -> list[Task]:
    tasks = ([part] if isinstance(part, Task) else _tasks_of(part, device) for part in parts)
    return [replace(task, layers=layers) for task in itertools.chain(*tasks)]
