"""Recurrent layers, unrolled over time. ONNX's steps follow ops/cells.py, and TFLite's ops/lstm_cells.py."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import Value, constant
from nnkit.backends.tosa_ref.operators.elementwise import activate_real
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, clamp, mean, where
from nnkit.backends.tosa_ref.sequences.fixed_point import INT32_REACH, Scale, saturate, scaled, shift_right_half_away
from nnkit.backends.tosa_ref.sequences.movement import gather, look_up, part, split, stack, unstack
from nnkit.backends.tosa_ref.sequences.products import check_sums, hybrid_product, matmul, transposed
from nnkit.backends.tosa_ref.sequences.storage import to_real
from nnkit.backends.tosa_ref.specification import need
from nnkit.backends.tosa_ref.tosa_types import tosa_zero_point
from nnkit.ops import Operands
from nnkit.ops import transcendental as fixed
from nnkit.ops.cells import Recurrence
from nnkit.ops.fixed_point import float32_ratio
from nnkit.ops.lstm_cells import GATES
from nnkit.tensor import Quantization, TensorInfo

Step = Callable[..., Sequence[Value]]  # from one time's gates and the states to the next states

MOST_STEPS = 1024


@lowers(ops.Rnn, ops.Gru, ops.Lstm, indices=[3])
def unrolled(cell: Recurrence, operands: Operands, *values: Value) -> Sequence[Value]:
    gates, weights, bias, *rest = (to_real(values[i], info) for i, info in enumerate(operands.inputs) if i != 3)
    _check_steps(steps := gates.shape[0])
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


def _check_steps(steps: int) -> None:
    need(steps <= MOST_STEPS, f"a recurrent layer is unrolled_lstm for up to {MOST_STEPS} steps, not {steps}")


@lowers(ops.UnidirectionalSequenceLstm, per_channel=range(3, 32))
def unrolled_lstm(
    lstm: ops.UnidirectionalSequenceLstm, operands: Operands, x: Value, hidden: Value, cell: Value, *parameters: Value
) -> Sequence[Value]:
    time_axis, outputs = 0 if lstm.time_major else 1, []
    _check_steps(x.shape[time_axis])
    dtypes = {info.dtype.name for info in operands.inputs[:2]}
    need(dtypes in ({"float32"}, {"int8"}), "an LSTM's data must be float32 or int8")
    unit = (_FloatCell if x.is_float else _IntegerCell)(lstm, operands, parameters)
    gates = [gate for gate in GATES if f"input_to_{gate}" in lstm.parameters]
    for from_data in zip(*(unstack(unit.from_data(gate, x), time_axis) for gate in gates), strict=True):
        hidden, cell = unit.step(dict(zip(gates, from_data, strict=True)), hidden, cell)
        outputs.append(hidden)
    return stack(outputs, time_axis), hidden, cell


class _Cell:
    """`from_data` gives the data's share of a gate at all times; `step` gets one time's, by gate."""

    def __init__(self, lstm: ops.UnidirectionalSequenceLstm, operands: Operands, parameters: Sequence[Value]) -> None:
        self.lstm, self.operands = lstm, operands
        self.values = dict(zip(lstm.parameters, parameters, strict=True))
        self.infos = dict(zip(lstm.parameters, operands.inputs[3:], strict=True))
        # Made once, so that every step reads the same constant.
        self.matrices = {
            name: transposed(w).reshape(1, *w.shape[::-1]) for name, w in self.values.items() if w.rank == 2
        }


def _clip(x: Value, bound: float) -> Value:
    return clamp(x, -bound, bound) if bound > 0 else x


class _FloatCell(_Cell):
    def from_data(self, gate: str, x: Value) -> Value:
        return self._times(x, f"input_to_{gate}")

    def step(self, from_data: dict[str, Value], hidden: Value, cell: Value) -> tuple[Value, Value]:
        def gate(name: str, cell: Value) -> Value:
            return self._gate(name, from_data[name] + self._times(hidden, f"recurrent_to_{name}"), cell)

        forget = floats.sigmoid(gate("forget", cell))
        admit = floats.sigmoid(gate("input", cell)) if "input" in from_data else 1 - forget
        cell = _clip(forget * cell + admit * self._activate(gate("cell", cell)), self.lstm.cell_clip)
        result = floats.sigmoid(gate("output", cell)) * self._activate(cell)
        if "projection" in self.values:
            result = _clip(self._times(result, "projection") + self._real("projection_bias"), self.lstm.projection_clip)
        return result, cell

    def _gate(self, gate: str, sums: Value, cell: Value) -> Value:
        if f"cell_to_{gate}" in self.values:
            sums += cell * self._real(f"cell_to_{gate}")
        if f"{gate}_norm" in self.values:
            deviations = sums - mean(sums, 1)
            sums = deviations * floats.rsqrt(mean(floats.square(deviations), 1) + 1e-8) * self._real(f"{gate}_norm")
        return sums + self._real(f"{gate}_bias")

    def _activate(self, x: Value) -> Value:
        return activate_real(ops.Activation(function=self.lstm.activation), x) if self.lstm.activation else x

    def _real(self, name: str) -> Value | int:
        return to_real(self.values[name], self.infos[name]) if name in self.values else 0

    def _times(self, x: Value, name: str) -> Value:
        weights, info = cast(self.matrices[name], np.float32), self.infos[name]
        if info.quantization:
            sums = hybrid_product(x, weights, info.scale, asymmetric=self.lstm.asymmetric_inputs)
        else:
            sums = matmul(x, weights)
        return sums.reshape(*x.shape[:-1], -1)


class _IntegerCell(_Cell):
    GATE_SCALE = 2**-12

    def from_data(self, gate: str, x: Value) -> Value:
        need(f"{gate}_norm" not in self.values, "an integer LSTM's layer normalization needs int64, which TOSA lacks")
        sums = self._times(x, self.operands.inputs[0], f"input_to_{gate}", self.GATE_SCALE, f"{gate}_bias")
        return saturate(sums, 15)

    def step(self, from_data: dict[str, Value], hidden: Value, cell: Value) -> tuple[Value, Value]:
        def gate(name: str, cell: Value) -> Value:
            recurrent = self._times(hidden, self.operands.inputs[1], f"recurrent_to_{name}", self.GATE_SCALE)
            sums = self._with_peephole(name, saturate(from_data[name] + recurrent, 15), cell)
            return self._tanh(sums) if name == "cell" else self._sigmoid(sums)

        cell = cast(cell, np.int32)
        forget = gate("forget", cell)
        admit = gate("input", cell) if "input" in from_data else 2**15 - 1 - forget
        update = shift_right_half_away(admit * gate("cell", cell), 15 + self._cell_bits)
        cell = saturate(shift_right_half_away(forget * cell, 15) + update, 15)
        cell = _clip(cell, int(min(self.lstm.cell_clip / self.operands.inputs[2].scale, 2**15 - 1)))
        return self._hidden(gate("output", cell) * self._cell_tanh(cell)), cast(cell, np.int16)

    @cached_property
    def _cell_bits(self) -> int:
        return 15 + round(math.log2(self.operands.inputs[2].scale))

    @cached_property
    def _sigmoid(self) -> Callable[[Value], Value]:
        return _tabulated(fixed.sigmoid, 3)

    @cached_property
    def _tanh(self) -> Callable[[Value], Value]:
        return _tabulated(fixed.tanh, 3)

    @cached_property
    def _cell_tanh(self) -> Callable[[Value], Value]:
        return self._tanh if self._cell_bits == 3 else _tabulated(fixed.tanh, self._cell_bits)

    def _with_peephole(self, gate: str, sums: Value, cell: Value) -> Value:
        if (name := f"cell_to_{gate}") not in self.values:
            return sums
        ratio = np.float32(self.operands.inputs[2].scale * self.infos[name].scale / self.GATE_SCALE)
        return saturate(sums + scaled(cell * cast(self.values[name], np.int32), self._scale(ratio), 2**30), 15)

    def _hidden(self, product: Value) -> Value:
        inner, state = self.lstm.intermediates[4], self.operands.inputs[1]
        assert inner
        stored = scaled(product, self._scale(np.float32(2**-30 / inner.scale)), 2**30, np.int8, inner.zero_point)
        if "projection" not in self.values:
            return stored
        steps = self._times(stored, inner, "projection", state.scale, "projection_bias")
        bound = int(min(float32_ratio(self.lstm.projection_clip, over=state.scale), 127))
        return _clip(cast(saturate(steps + tosa_zero_point(state), 7), np.int8), bound)

    def _times(self, x: Value, data: TensorInfo | Quantization, name: str, scale: float, bias: str = "") -> Value:
        weights, known_bias = self.infos[name], self.infos[bias].value if bias in self.infos else None
        need(
            weights.dtype == np.int8 and np.size(weights.scale) == 1, "an integer LSTM needs int8 weights of one scale"
        )
        check_sums(x, 255 * 128 * x.shape[-1] + (0 if known_bias is None else np.abs(known_bias, dtype=float).max()))
        products = matmul(x, self.matrices[name], (data.zero_point, 0)).reshape(*x.shape[:-1], -1)
        ratio = float32_ratio(weights.scale, data.scale, over=scale)
        return scaled(products + self.values.get(bias, 0), self._scale(ratio), INT32_REACH)

    @staticmethod
    def _scale(ratio: float | np.floating) -> Scale:
        """The `Rounding` option stops here: time would amplify a step without bound."""
        return Scale.of(ratio, "double")


def _tabulated(function: Callable[..., np.ndarray], integer_bits: int) -> Callable[[Value], Value]:
    """A function of 16-bit values that are held in int32."""
    table = constant(function(np.arange(-(2**15), 2**15), integer_bits, 15).reshape(1, -1, 1), np.int16)
    return lambda x: cast(gather(table, (x + 2**15).reshape(1, -1)), np.int32).reshape(*x.shape)
