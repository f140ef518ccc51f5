"""One time step of an LSTM, in float and in LiteRT's integer arithmetic."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnkit.ops import transcendental as fixed
from nnkit.ops.activation import Activation
from nnkit.ops.base import Operands
from nnkit.ops.dynamic_range import hybrid_product
from nnkit.ops.fixed_point import float32_ratio, rescale, round_twice, shift_right_half_away, split_scale
from nnkit.ops.functions import divide, rounded_once, sigmoid
from nnkit.ops.real import to_real
from nnkit.tensor import TensorInfo

GATES = ("input", "forget", "cell", "output")


class Parameter(NamedTuple):
    value: np.ndarray
    info: TensorInfo


@dataclass(frozen=True)
class Cell:
    lstm: Any
    operands: Operands
    parameters: dict[str, Parameter]


def _clip(values: np.ndarray, bound: float) -> np.ndarray:
    return values.clip(-bound, bound) if bound > 0 else values


class FloatCell(Cell):
    """The weights may be dynamic-range ones, which turn a last-place error in the state into a whole step."""

    def step(self, x: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def opening(gate: str, cell: np.ndarray) -> np.ndarray:
            return rounded_once(sigmoid, self._gate(gate, x, hidden, cell))

        forget = opening("forget", cell)
        admit = opening("input", cell) if "input_to_input" in self.parameters else 1 - forget
        cell = _clip(forget * cell + admit * self._activate(self._gate("cell", x, hidden, cell)), self.lstm.cell_clip)
        hidden = opening("output", cell) * self._activate(cell)
        if "projection" in self.parameters:
            hidden = _clip(self._times(hidden, "projection") + self._real("projection_bias"), self.lstm.projection_clip)
        return hidden, cell

    def _gate(self, gate: str, x: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> np.ndarray:
        sums = self._times(x, f"input_to_{gate}") + self._times(hidden, f"recurrent_to_{gate}")
        if f"cell_to_{gate}" in self.parameters:
            sums += cell * self._real(f"cell_to_{gate}")
        if f"{gate}_norm" in self.parameters:
            deviations = sums - sums.mean(1, keepdims=True)
            sums = deviations / np.sqrt(deviations.var(1, keepdims=True) + 1e-8) * self._real(f"{gate}_norm")
        return sums + self._real(f"{gate}_bias")

    def _activate(self, values: np.ndarray) -> np.ndarray:
        return rounded_once(Activation(function=self.lstm.activation).real, values) if self.lstm.activation else values

    def _real(self, name: str) -> np.ndarray | int:
        return to_real(*self.parameters[name]) if name in self.parameters else 0

    def _times(self, x: np.ndarray, name: str) -> np.ndarray:
        weights, info = self.parameters[name]
        if info.quantization:
            return hybrid_product(x, weights.T, info.scale, asymmetric=self.lstm.asymmetric_inputs)
        return x @ weights.T


class IntegerCell(Cell):
    """On int8 data. Gates are Q3.12 before their function and Q0.15 after; the cell's scale is a power of two."""

    def step(self, x: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def gate(name: str, cell: np.ndarray) -> np.ndarray:
            return _table(fixed.tanh if name == "cell" else fixed.sigmoid, 3)[self._gate(name, x, hidden, cell)]

        cell, cell_scale = cell.astype(np.int64), self.operands.inputs[2].scale
        cell_bits = 15 + round(math.log2(cell_scale))
        forget = gate("forget", cell)
        admit = gate("input", cell) if "input_to_input" in self.parameters else 2**15 - 1 - forget
        update = shift_right_half_away(admit * gate("cell", cell), 15 + cell_bits)
        cell = fixed.saturate(shift_right_half_away(forget * cell, 15) + update, 15)
        cell = _clip(cell, int(min(self.lstm.cell_clip / cell_scale, 2**15 - 1)))
        return self._hidden(gate("output", cell) * _table(fixed.tanh, cell_bits)[cell]), cell

    def _gate(self, gate: str, x: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> np.ndarray:
        data, state, cell_info = self.operands.inputs[:3]
        has_norm, bias = f"{gate}_norm" in self.parameters, self.parameters[f"{gate}_bias"].value
        scale = self.lstm.intermediates[GATES.index(gate)].scale if has_norm else 2**-12
        sums = fixed.saturate(self._times(x, data, f"input_to_{gate}", scale, 0 if has_norm else bias), 15)
        sums = fixed.saturate(sums + self._times(hidden, state, f"recurrent_to_{gate}", scale), 15)
        if peephole := self.parameters.get(f"cell_to_{gate}"):
            ratio = np.float32(cell_info.scale * peephole.info.scale / scale)
            sums = fixed.saturate(sums + rescale(cell * peephole.value, ratio, "double"), 15)
        return _normalize(sums, self.parameters[f"{gate}_norm"], bias) if has_norm else sums

    def _hidden(self, product: np.ndarray) -> np.ndarray:
        """From Q0.30 to the hidden state's quantization."""
        inner, state = self.lstm.intermediates[4], self.operands.inputs[1]
        steps = rescale(product, np.float32(2**-30 / inner.scale), "double")
        if "projection" not in self.parameters:
            return fixed.saturate(steps + inner.zero_point, 7)
        bias = self.parameters["projection_bias"].value if "projection_bias" in self.parameters else 0
        steps = self._times(fixed.saturate(steps + inner.zero_point, 7), inner, "projection", state.scale, bias)
        bound = int(min(float32_ratio(self.lstm.projection_clip, over=state.scale), 127))
        return _clip(fixed.saturate(steps + state.zero_point, 7), bound)

    def _times(self, x: np.ndarray, data: Any, name: str, scale: float, bias: np.ndarray | int = 0) -> np.ndarray:
        """A matrix product, in steps of `scale`."""
        weights, info = self.parameters[name]
        sums = ((x.astype(np.float64) - data.zero_point) @ weights.T).astype(np.int64) + bias
        return rescale(sums, float32_ratio(info.scale, data.scale, over=scale), "double")


@functools.cache
def _table(function: Callable[[np.ndarray, int, int], np.ndarray], integer_bits: int) -> np.ndarray:
    """The function of every int16, with the negative ones last, where a negative index finds them."""
    return function(np.arange(2**16).astype(np.int16).astype(np.int64), integer_bits, 15)


def _normalize(x: np.ndarray, weights: Parameter, bias: np.ndarray) -> np.ndarray:
    """Layer normalization to Q3.12, keeping ten fraction bits on the way."""
    units = x.shape[1]
    mean = divide(x.sum(1, keepdims=True) << 10, np.array(units))
    variance = (np.square(x).sum(1, keepdims=True) * (2**20 // units) - np.square(mean)) >> 20
    variance = np.where(variance < 1, max(1, int(10000 * weights.info.scale)), variance)
    standard = round_twice((x << 10) - mean, *fixed.inverse_sqrt(variance))
    multiplier, shift = split_scale(weights.info.scale)
    weighted = shift_right_half_away(standard * weights.value + bias, 10)
    return fixed.saturate(round_twice(weighted, multiplier, shift - 12), 15)
