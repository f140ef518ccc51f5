"""Finding the layers that one kernel can compute together: what `passes.fusion` folds, and the kernels' epilogues."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.families import lookup, rows
from nnkit.backends.gpu_acc.families.epilogue import Fused
from nnkit.backends.gpu_acc.families.simple import is_plain_addition
from nnkit.backends.gpu_acc.kernel import stored_bounds
from nnkit.graph import Layer, Names, Subgraph
from nnkit.ops.activation import clamp_of
from nnkit.passes.fusion import fold_channel_constant, fold_padding
from nnkit.tensor import Tensor

LONGEST_RUN = 16


class Fuser:
    """Grows groups of layers in a subgraph. None takes a layer that is `taken`, or loses a tensor that others need."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._consumers = subgraph.network.consumers
        self._producers = {tensor.name: layer for layer in subgraph.layers for tensor in layer.outputs}
        self._order = {layer: index for index, layer in enumerate(subgraph.layers)}
        self._kept = {tensor.name for tensor in subgraph.outputs}
        self.taken: set[Layer] = set()

    def with_padding(self, layer: Layer) -> Fused:
        before = self.private_producer(layer.inputs[0])
        core = fold_padding(before, layer, Names()) if before else None
        return replace(Fused.of(core), layers=(before, layer)) if before and core else Fused.of(layer)

    def grown(self, fused: Fused) -> Fused:
        """With as many of the later layers as its epilogue takes."""
        while bigger := self._with_next_layer(fused) or self._with_curve(fused):
            fused = bigger
        return fused

    def _with_next_layer(self, fused: Fused) -> Fused | None:
        if not (after := self.only_reader(fused.output)) or after.outputs[0].shape != fused.output.shape:
            return None
        absorbed = (rule(fused, after) for rule in (_with_scale_or_shift, _with_clip, _with_residual))
        bigger = next(filter(None, absorbed), None)
        return replace(bigger, layers=(*fused.layers, after), output=after.outputs[0]) if bigger else None

    def _with_curve(self, fused: Fused) -> Fused | None:
        def bent(group: Sequence[Layer]) -> Fused:
            added = group[1:]
            return replace(fused, layers=(*fused.layers, *added), curve=(*fused.curve, *added))

        def takes(group: Sequence[Layer]) -> bool:
            return group[-1].outputs[0].shape == fused.output.shape and bent(group).takes_curve()

        if fused.addition or len(fused.curve) >= LONGEST_RUN:
            return None
        groups = self._closed_groups([fused.layers[-1]], takes)
        group = next((one for one in groups if one[1:] and one[-1].outputs[0].dtype == fused.output.dtype), None)
        return replace(bent(group), output=group[-1].outputs[0]) if group else None

    def run_from(self, layer: Layer, takes: Callable[[Sequence[Layer]], bool]) -> list[Layer]:
        """As many layers, each the only reader of the one before, as a family takes together."""
        run = [layer]
        while len(run) < LONGEST_RUN and (after := self.only_reader(run[-1].outputs[0])) and takes([*run, after]):
            run.append(after)
        return run

    def around_reduction(self, reduction: Layer) -> list[Layer]:
        """The most layers that kernels/rows.cl takes with it, of which only the last has a result for others."""
        before = self.private_producer(reduction.inputs[0])
        group = [before, reduction] if before and rows.takes([before, reduction], reduction) else [reduction]
        return max(self._closed_groups(group, lambda more: rows.takes(more, reduction)), key=len, default=[reduction])

    def _closed_groups(self, group: list[Layer], takes: Callable[[Sequence[Layer]], bool]) -> Iterator[list[Layer]]:
        """Adds reader after reader, and gives each group in which only the last layer has a result for others."""
        while len(group) <= LONGEST_RUN:
            readers = [set(self.readers(layer.outputs[0])) for layer in group]
            if all(own and own.issubset(group) for own in readers[:-1]):
                yield group
            everyone = sorted(set[Layer]().union(*readers), key=self._order.__getitem__)
            later = (one for one in everyone if self._order[one] > self._order.get(group[-1], -1))
            if not (after := next((one for one in later if takes([*group, one])), None)):
                return
            group = [*group, after]

    def readers(self, tensor: Tensor) -> list[Layer]:
        """In order. None if the tensor is also needed outside the subgraph, or by a layer that is taken."""
        readers = set() if tensor.name in self._kept else set(self._consumers[tensor.name])
        return [] if readers & self.taken else sorted(readers, key=self._order.__getitem__)

    def only_reader(self, tensor: Tensor) -> Layer | None:
        return readers[0] if len(readers := self.readers(tensor)) == 1 else None

    def feeds_only(self, layer: Layer, reader: Layer) -> bool:
        name = layer.outputs[0].name
        return name not in self._kept and [*self._consumers[name]] == [reader]

    def producer(self, tensor: Tensor) -> Layer | None:
        return self._producers.get(tensor.name)

    def private_producer(self, tensor: Tensor) -> Layer | None:
        """The layer that makes the tensor, if it is free, and only one layer reads that, and only once."""
        layer = self.producer(tensor)
        if not layer or layer in self.taken or not (reader := self.only_reader(tensor)):
            return None
        return layer if [x.name for x in reader.inputs].count(tensor.name) == 1 else None


def _with_scale_or_shift(fused: Fused, after: Layer) -> Fused | None:
    is_linear = type(fused) is Fused and not (fused.addition or fused.curve) and fused.bounds == (-math.inf, math.inf)
    core = fold_channel_constant(fused.core, after, Names()) if is_linear else None
    return Fused.of(core) if core else None


def _clip_of(layer: Layer) -> tuple[float, float] | None:
    """The bounds on stored values, if bounding them is all that the layer does."""
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not isinstance(operator, ops.Activation) or x.info != y.info:
        return None
    if lookup.takes([layer]):
        (table,) = lookup.tables([layer]).view(np.uint8)
        low, high = int(table[0]), int(table[-1])
        return (low, high) if np.array_equal(table, np.arange(256).clip(low, high)) else None
    clamp = clamp_of(operator)
    return (float(clamp[0]), float(clamp[1])) if clamp and clamp[0] <= clamp[1] else None


def _with_clip(fused: Fused, after: Layer) -> Fused | None:
    if not (clip := _clip_of(after)):
        return None
    low, high = (min(max(bound, clip[0]), clip[1]) for bound in (fused.sum_bounds if fused.addition else fused.bounds))
    if fused.addition:
        return replace(fused, sum_bounds=(low, high))
    return None if fused.curve else replace(fused, bounds=(low, high))


def _with_residual(fused: Fused, after: Layer) -> Fused | None:
    operator, names = after.attributes, [tensor.name for tensor in after.inputs]
    if fused.addition or not (isinstance(operator, ops.Addition) and is_plain_addition(after)) or names[0] == names[1]:
        return None
    if after.inputs[0].shape != after.inputs[1].shape:
        return None
    bounds = stored_bounds(after.outputs[0], operator.activation)
    return replace(fused, addition=after, residual_index=1 - names.index(fused.output.name), sum_bounds=bounds)
