"""Asking the backends for workloads."""

import graphlib
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from nnkit.errors import BackendError
from nnkit.graph import Layer, Network, Subgraph
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend, OptimizationViews
from nnkit.runtime.blame import blaming
from nnkit.runtime.config import AfterLayer
from nnkit.runtime.placement import Placement, Placer, partition
from nnkit.runtime.step import Step, as_workload

Failures = list[tuple[Layer, str]]


def compile_network(
    network: Network,
    placer: Placer,
    backends: Mapping[str, Backend],
    progress: Progress,
    after_layer: AfterLayer | None,
) -> tuple[dict[str, Placement], list[Step]]:
    """Places and compiles, again for as long as a backend reports failed parts."""
    while True:
        placements = placer.place()
        backend_of = {name: placement.backend for name, placement in placements.items()}
        if after_layer is None:
            subgraphs = partition(network, backend_of, placer.units(placements))
        else:  # the callback must see every layer, so none may be fused with another
            subgraphs = [(backend_of[layer.name], Subgraph.of(network, [layer])) for layer in network.layers]
        steps: list[Step] = []
        any_failed = False
        with ExitStack() as unless_kept:
            for backend_id, subgraph in progress.track("Loading", subgraphs):
                compiled, failures = compile_subgraph(backend_id, backends[backend_id], subgraph)
                steps += compiled
                for step in compiled:
                    unless_kept.callback(step.close)
                for layer, reason in failures:
                    placer.exclude(layer, backend_id, reason)
                    any_failed = True
            if not any_failed:
                unless_kept.pop_all()
                return placements, [replace(step, after_layer=after_layer) for step in steps]


def compile_subgraph(backend_id: str, backend: Backend, subgraph: Subgraph) -> tuple[list[Step], Failures]:
    """The steps that run the subgraph, in order, and the layers that the backend gave up on."""
    steps: list[Step] = []
    with ExitStack() as unless_kept:
        with blaming(backend_id, f"to compile the subgraph that starts at {subgraph.layers[0].name!r}"):
            views = backend.optimize_subgraph(subgraph)
            if not isinstance(views, OptimizationViews):
                raise BackendError(f"optimize_subgraph must return OptimizationViews, not {views!r}")
            for part, run in views.substitutions:
                steps.append(Step(backend_id, part.layers, part.inputs, part.outputs, as_workload(run)))
                unless_kept.callback(steps[-1].close)
            _check_coverage(views, subgraph)
        for layer in views.untouched:
            with blaming(backend_id, f"to create a workload for layer {layer.name!r}"):
                workload = as_workload(backend.create_workload(layer))
            steps.append(Step(backend_id, (layer,), layer.variable_inputs, layer.outputs, workload))
            unless_kept.callback(steps[-1].close)
        steps = _in_order(steps, subgraph)
        unless_kept.pop_all()
    return steps, views.failed


def _check_coverage(views: OptimizationViews, subgraph: Subgraph) -> None:
    if not all(part.layers for part, _ in views.substitutions):
        raise BackendError("it substituted a part that has no layers")
    substituted = (layer for part, _ in views.substitutions for layer in part.layers)
    answered = Counter(layer.name for layer in (*substituted, *views.untouched, *(layer for layer, _ in views.failed)))
    asked = Counter(layer.name for layer in subgraph.layers)
    if missing := list(asked - answered):
        raise BackendError(f"its optimization views leave out the layers {missing}")
    if extra := list(answered - asked):
        raise BackendError(f"its optimization views have the layers {extra} twice, or from outside the subgraph")


def _in_order(steps: list[Step], subgraph: Subgraph) -> list[Step]:
    """Keeps the layers' own order, which keeps few tensors alive, wherever the substitutions allow it."""
    position = {layer.name: index for index, layer in enumerate(subgraph.layers)}
    steps = sorted(steps, key=lambda step: position[step.layers[-1].name])
    writers = {tensor.name: step for step in steps for tensor in step.outputs}
    needs = {step: [writers[tensor.name] for tensor in step.inputs if tensor.name in writers] for step in steps}
    rank = {step: index for index, step in enumerate(steps)}
    if all(rank[needed] < rank[step] for step in steps for needed in needs[step]):
        return steps
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        step = error.args[1][0]
        raise BackendError(f"{step.backend}'s substitutions form a cycle through {step.label}") from None
