"""LSTM, GRU and RNN. Each direction is a dense layer over all time steps at once, and then a recurrence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.node import Node, refuse
from nnkit.formats.onnx.operators.elementwise import ACTIVATIONS
from nnkit.formats.onnx.operators.registry import converts_each
from nnkit.formats.onnx.operators.shaping import cut
from nnkit.ops.base import require, require_choice
from nnkit.ops.cells import Recurrence
from nnkit.tensor import Tensor

REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
TAKE_ALPHA = ("leaky_relu", "thresholded_relu", "elu", "hard_sigmoid")


class Inputs(NamedTuple):
    """In ONNX's order. All but the data and the lengths have an axis of directions."""

    x: Tensor
    weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor | None = None
    lengths: Tensor | None = None
    hidden: Tensor | None = None
    cell: Tensor | None = None
    peepholes: Tensor | None = None


@converts_each({"LSTM": ops.Lstm, "GRU": ops.Gru, "RNN": ops.Rnn})
def recurrent(
    kind: type[Recurrence],
    node: Node,
    *tensors: Tensor,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    require_choice("direction", direction, REVERSALS)
    inputs, reversals = Inputs(*tensors), REVERSALS[direction]
    if layout:  # batch first
        swapped = {name: getattr(inputs, name) for name in ("x", "hidden", "cell")}
        inputs = inputs._replace(**{name: x and node.transpose(x, (1, 0, 2)) for name, x in swapped.items()})
    flags = {"linear_before_reset": linear_before_reset, "input_forget": input_forget}
    raised: dict[str, Any] = {name: True for name, flag in flags.items() if flag}
    usual = kind(clip=clip, **raised)
    functions = tuple(_activations(activations, iter(activation_alpha), iter(activation_beta)))
    count = len(usual.activations)
    needed = count * len(reversals)
    require(not functions or len(functions) >= needed, f"it needs {needed} activations, but has {len(functions)}")
    fits = inputs.weights.shape[0] == inputs.recurrent_weights.shape[0] == len(reversals)
    require(fits, f"the weights {inputs.weights.shape} do not fit the direction {direction!r}")
    runs = []
    for index, reverse in enumerate(reversals):
        chosen = functions[index * count :][:count] or usual.activations
        runs.append(_run(node, replace(usual, reverse=reverse, activations=chosen), inputs, index))
    sequences, *states = zip(*runs, strict=True)
    sequence, last = _stacked(node, sequences, 1), [_stacked(node, state, 0) for state in states]
    if layout:
        return node.transpose(sequence, (2, 0, 1, 3)), *(node.transpose(state, (1, 0, 2)) for state in last)
    return sequence, *last


def _activations(names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]) -> Iterator[ops.Activation]:
    """Each function that has parameters takes the next ones."""
    known = {name.lower(): activation for name, activation in ACTIVATIONS.items()}
    for name in names:
        refuse(name.lower() not in known, f"the activation {name}")
        activation = known[name.lower()]
        if activation.function in TAKE_ALPHA:
            activation = replace(activation, alpha=next(alphas, activation.alpha))
        yield replace(activation, beta=next(betas, activation.beta)) if activation.beta else activation


def _run(node: Node, operator: Recurrence, inputs: Inputs, direction: int) -> tuple[Tensor, ...]:
    require(inputs.x.rank == 3, f"the data must have rank 3, but has the shape {inputs.x.shape}")
    (steps, batch, _), (width, units) = inputs.x.shape, inputs.recurrent_weights.shape[1:]

    def own(tensor: Tensor | None, *shape: int) -> Tensor:
        """This direction's part, at the given shape. Absent inputs are zero."""
        if tensor is None:
            return node.apply(ops.BroadcastTo(shape=shape), np.zeros((), inputs.x.dtype))
        part = node.reshape(cut(node, tensor, {0: slice(direction, direction + 1)}), tensor.shape[1:])
        return part if part.shape == shape else node.apply(ops.BroadcastTo(shape=shape), part)

    bias = own(inputs.bias, 2 * width)
    input_bias, recurrent_bias = cut(node, bias, {0: slice(width)}), cut(node, bias, {0: slice(width, None)})
    weights = own(inputs.weights, width, inputs.x.shape[2])
    gates = node.apply(ops.FullyConnected(keep_dims=True), inputs.x, weights, input_bias)
    lengths = inputs.lengths or node.apply(ops.BroadcastTo(shape=(batch,)), np.array(steps, np.int32))
    operands = [gates, own(inputs.recurrent_weights, width, units), recurrent_bias, lengths]
    operands.append(own(inputs.hidden, batch, units))
    if isinstance(operator, ops.Lstm):
        operands += [own(inputs.cell, batch, units), *([own(inputs.peepholes, 3 * units)] if inputs.peepholes else [])]
    return node.apply(operator, *operands)


def _stacked(node: Node, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) > 1:
        return node.apply(ops.Stack(axis=axis), *parts)
    return node.reshape(parts[0], (*parts[0].shape[:axis], 1, *parts[0].shape[axis:]))
