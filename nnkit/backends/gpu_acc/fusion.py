"""Finding the layers that one kernel can compute together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.families import lookup
from nnkit.backends.gpu_acc.families.epilogue import Fused
from nnkit.backends.gpu_acc.families.simple import is_plain_addition
from nnkit.backends.gpu_acc.kernel import stored_bounds
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.ops.activation import CLIPS
from nnkit.ops.windows import add_padding
from nnkit.tensor import Tensor

LONGEST_RUN = 16


class Fuser:
    """Grows groups of layers in a subgraph. No layer joins two, and no tensor that is needed elsewhere is lost."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._consumers = subgraph.network.consumers
        self._producers = {tensor.name: layer for layer in subgraph.layers for tensor in layer.outputs}
        self._kept = {tensor.name for tensor in subgraph.outputs}
        self.taken: set[Layer] = set()

    def around_weighted_sum(self, layer: Layer) -> Fused:
        fused = Fused.of(layer)
        if (before := self._producers.get(fused.x.name)) and self._only_reader(fused.x):
            fused = _with_padding(fused, before) or fused
        while after := self._only_reader(fused.output):
            absorbed = (rule(fused, after) for rule in (_with_scale_or_shift, _with_clip, _with_curve, _with_residual))
            if after.outputs[0].shape != fused.output.shape or not (grown := next(filter(None, absorbed), None)):
                break
            fused = replace(grown, layers=(*fused.layers, after), output=after.outputs[0])
        self.taken.update(fused.layers)
        return fused

    def run_from(self, layer: Layer, takes: Callable[[Sequence[Layer]], bool]) -> list[Layer]:
        """As many layers, each the only reader of the one before, as a family takes together."""
        run = [layer]
        while len(run) < LONGEST_RUN and (after := self._only_reader(run[-1].outputs[0])) and takes([*run, after]):
            run.append(after)
        self.taken.update(run)
        return run

    def _only_reader(self, tensor: Tensor) -> Layer | None:
        readers = set() if tensor.name in self._kept else set(self._consumers[tensor.name])
        return readers.pop() if len(readers) == 1 and not readers & self.taken else None


def _with_padding(fused: Fused, before: Layer) -> Fused | None:
    pad, operator, x = before.attributes, fused.operator, before.inputs[0]
    if not (isinstance(pad, ops.Pad) and isinstance(operator, ops.Convolution2d | ops.DepthwiseConvolution2d)):
        return None
    is_spatial = not any((*pad.padding[0], *pad.padding[3]))
    if not (is_spatial and pad.mode == "constant" and pad.value == 0 and x.quantization == fused.x.quantization):
        return None
    padding = add_padding(operator.padding, pad.padding[1:3])
    core = replace(fused.core, attributes=replace(operator, padding=padding), inputs=(x, *fused.core.inputs[1:]))
    return replace(fused, layers=(before, *fused.layers), core=core)


def _per_channel(fused: Fused, after: Layer) -> np.ndarray | None:
    """The layer's second input, if that is a finite float constant that varies at most by channel."""
    if len(after.inputs) != 2 or fused.x.quantization or after.outputs[0].dtype != np.float32:
        return None
    commutes = isinstance(after.attributes, ops.Addition | ops.Multiplication)
    constant = after.inputs[0] if commutes and after.inputs[0].is_constant else after.inputs[1]
    if constant.value is None or constant.dtype != np.float32 or math.prod(constant.shape[:-1]) != 1:
        return None
    return np.broadcast_to(constant.value.ravel(), fused.channels) if np.isfinite(constant.value).all() else None


def _is_bent(fused: Fused) -> bool:
    return fused.slope is not None or fused.hard_swish


def _with_scale_or_shift(fused: Fused, after: Layer) -> Fused | None:
    """Folds what is left of a batch normalization into the weights and the bias."""
    operator = after.attributes
    if not isinstance(operator, ops.Addition | ops.Multiplication) or (values := _per_channel(fused, after)) is None:
        return None
    if fused.addition or _is_bent(fused) or fused.bounds != (-math.inf, math.inf):
        return None
    x, weights, *_ = fused.core.inputs
    if isinstance(operator, ops.Multiplication):
        along = [-1 if axis == fused.operator.channel_axis else 1 for axis in range(weights.rank)]
        weights = Tensor.constant(weights.name, weights.dequantize(np.asarray(weights.value)) * values.reshape(along))
    bias = Tensor.constant(f"{after.name} bias", type(operator).real(fused.bias, values))
    core = replace(fused.core, inputs=(x, weights, bias))
    return replace(fused, core=core, bounds=stored_bounds(after.outputs[0], operator.activation))


def _clip_of(layer: Layer) -> tuple[float, float] | None:
    """The bounds on stored values, if bounding them is all that the layer does."""
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if not isinstance(operator, ops.Activation) or x.info != y.info:
        return None
    if lookup.takes([layer]):
        (table,) = lookup.tables([layer]).view(np.uint8)
        low, high = int(table[0]), int(table[-1])
        return (low, high) if np.array_equal(table, np.arange(256).clip(low, high)) else None
    if operator.function == "clip" and operator.alpha <= operator.beta:
        return float(operator.alpha), float(operator.beta)
    return CLIPS.get(operator.function)


def _with_clip(fused: Fused, after: Layer) -> Fused | None:
    if not (clip := _clip_of(after)):
        return None
    low, high = (min(max(bound, clip[0]), clip[1]) for bound in (fused.sum_bounds if fused.addition else fused.bounds))
    if fused.addition:
        return replace(fused, sum_bounds=(low, high))
    return None if _is_bent(fused) else replace(fused, bounds=(low, high))


def _with_curve(fused: Fused, after: Layer) -> Fused | None:
    operator = after.attributes
    if fused.addition or _is_bent(fused) or fused.x.quantization or after.outputs[0].dtype != np.float32:
        return None
    if isinstance(operator, ops.Prelu) and (slope := _per_channel(fused, after)) is not None:
        return replace(fused, slope=slope)
    if isinstance(operator, ops.Activation) and operator.function == "leaky_relu":
        return replace(fused, slope=np.array(operator.alpha, np.float32))
    if isinstance(operator, ops.Activation) and operator.function == "hard_swish":
        return replace(fused, hard_swish=True)
    return None


def _with_residual(fused: Fused, after: Layer) -> Fused | None:
    operator, names = after.attributes, [tensor.name for tensor in after.inputs]
    if fused.addition or not (isinstance(operator, ops.Addition) and is_plain_addition(after)) or names[0] == names[1]:
        return None
    bounds = stored_bounds(after.outputs[0], operator.activation)
    return replace(fused, addition=after, residual_index=1 - names.index(fused.output.name), sum_bounds=bounds)
