"""ONNX's recurrent layers, unrolled over time. The steps follow ops/cells.py."""

from collections.abc import Callable, Sequence

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import Value, constant
from nnkit.backends.tosa_ref.operators.elementwise import activate_real
from nnkit.backends.tosa_ref.operators.lstm import check_steps
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences.basic import cast, clamp, where
from nnkit.backends.tosa_ref.sequences.movement import look_up, part, split, stack, unstack
from nnkit.backends.tosa_ref.sequences.products import matmul, transposed
from nnkit.backends.tosa_ref.sequences.storage import to_real
from nnkit.ops import Operands
from nnkit.ops.cells import Recurrence

Step = Callable[..., Sequence[Value]]  # from one time's gates and the states to the next states


@lowers(ops.Rnn, ops.Gru, ops.Lstm, indices=[3])
def unrolled(cell: Recurrence, operands: Operands, *values: Value) -> Sequence[Value]:
    gates, weights, bias, *rest = (to_real(values[i], info) for i, info in enumerate(operands.inputs) if i != 3)
    check_steps(steps := gates.shape[0])
    states, step = rest[: cell.state_count], STEPS[type(cell)](cell, weights, bias, *rest[cell.state_count :])
    lengths, direction, sequence = _lengths(values[3], steps), -1 if cell.reverse else 1, []
    for time, now in list(enumerate(unstack(gates, 0)))[::direction]:
        stepped = list(step(now, *states))
        if lengths:
            is_running = lengths > time
            stepped = [where(is_running, new, old) for new, old in zip(stepped, states, strict=True)]
        sequence.append(where(is_running, stepped[0], 0) if lengths else stepped[0])
        states = stepped
    return [cast(result, operands.output.dtype) for result in (stack(sequence[::direction], 0), *states)]


def _lengths(lengths: Value, steps: int) -> Value | None:
    """A column, or None if every sequence is whole. Looking them up makes one that is out of range an error."""
    if lengths.data is not None:
        if (lengths.data == steps).all():
            return None
        lengths = constant(lengths.data.clip(-1, steps + 1), np.int32)
    return look_up(np.arange(steps + 1, dtype=np.int32), cast(lengths, np.int32)).reshape(-1, 1)


def _activate(cell: Recurrence, index: int, gate: Value) -> Value:
    return activate_real(cell.activations[index], gate if cell.clip is None else clamp(gate, -cell.clip, cell.clip))


def _affine(weights: Value, bias: Value) -> Callable[[Value], Value]:
    matrix, row = transposed(weights).reshape(1, *weights.shape[::-1]), bias.reshape(1, -1)
    return lambda x: matmul(x, matrix).reshape(x.shape[0], -1) + row


def _rnn(cell: ops.Rnn, weights: Value, bias: Value) -> Step:
    recur = _affine(weights, bias)
    return lambda gates, hidden: [_activate(cell, 0, gates + recur(hidden))]


def _gru(cell: ops.Gru, weights: Value, bias: Value) -> Step:
    units = weights.shape[1]
    first, last = (0, 2 * units), (2 * units, units)
    gate, remember = (_affine(part(weights, 0, *span), part(bias, 0, *span)) for span in (first, last))

    def step(gates: Value, hidden: Value) -> Sequence[Value]:
        update, reset = split(_activate(cell, 0, part(gates, 1, *first) + gate(hidden)), 1, 2)
        remembered = reset * remember(hidden) if cell.linear_before_reset else remember(reset * hidden)
        return [(1 - update) * _activate(cell, 1, part(gates, 1, *last) + remembered) + update * hidden]

    return step


def _lstm(cell: ops.Lstm, weights: Value, bias: Value, peepholes: Value | None = None) -> Step:
    recur = _affine(weights, bias)

    def gate(sums: Sequence[Value], index: int, memory: Value) -> Value:
        return _activate(cell, 0, sums[index] + (split(peepholes, 0, 3)[index] * memory if peepholes else 0))

    def step(gates: Value, hidden: Value, memory: Value) -> Sequence[Value]:
        sums = split(gates + recur(hidden), 1, 4)
        into = gate(sums, 0, memory)
        forget = 1 - into if cell.input_forget else gate(sums, 2, memory)
        memory = forget * memory + into * _activate(cell, 1, sums[3])
        return gate(sums, 1, memory) * activate_real(cell.activations[2], memory), memory

    return step


STEPS: dict[type[Recurrence], Callable[..., Step]] = {ops.Rnn: _rnn, ops.Gru: _gru, ops.Lstm: _lstm}
