"""A layer's two results, with the steps of its arithmetic that tell how they came about."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.graph import Layer
from nnkit.judging.measures import largest_error
from nnkit.ops.fixed_point import rescale
from nnkit.ops.fused import finish
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Tensor

Requantizer = Callable[[np.ndarray], np.ndarray]  # from accumulators to steps


@dataclass(frozen=True, eq=False)
class Mismatch:
    """A layer, the variable inputs that both sides got, and what each made of its output number `index`."""

    layer: Layer
    inputs: tuple[np.ndarray, ...]
    expected: np.ndarray
    actual: np.ndarray
    index: int = 0

    @property
    def output(self) -> Tensor:
        return self.layer.outputs[self.index]

    @property
    def operator(self) -> Any:
        return self.layer.attributes

    @property
    def activation(self) -> Any:
        return getattr(self.operator, "activation", None)

    @property
    def is_integer_sum(self) -> bool:
        return isinstance(self.operator, WeightedSum) and bool(self.layer.inputs[0].quantization)

    @property
    def is_hybrid(self) -> bool:
        return isinstance(self.operator, WeightedSum) and self.operator.is_hybrid(self.layer.operands)

    @cached_property
    def error(self) -> float:
        return largest_error(self.actual, self.expected)

    @cached_property
    def slack(self) -> float:
        """How far a prediction may miss and still account for the error: a backend may also round in its own way."""
        if self.output.is_float:
            return min(self.error / 100, 1e-4)
        return 1 if self.error > 2 else 0

    @cached_property
    def sums(self) -> np.ndarray:
        """The accumulators of an integer sum, bias included."""
        x, weights, *bias = self.layer.with_constants(self.inputs)
        return self.operator.integer_sums(self.layer.operands, x, weights, bias[0] if bias else None)

    @property
    def bias(self) -> Any:
        return sum(self.layer.with_constants(self.inputs)[2:])

    @cached_property
    def scale(self) -> np.ndarray:
        """Output steps per accumulator step."""
        return self.operator.output_scale(self.layer.operands)

    def rescale(self, sums: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
        """From accumulators to steps, as the operator's definition does it."""
        return rescale(sums, self.scale if scale is None else scale, self.operator.litert_rounding(self.layer.operands))

    def requantized(self, requantize: Requantizer, sums: np.ndarray | None = None) -> np.ndarray | None:
        """The output that a requantizer gives, or None if a few pixels are enough to rule it out."""
        sums = self.sums if sums is None else sums
        some_sums, some_actual = (a.reshape(-1, a.shape[-1])[self._telling_pixels] for a in (sums, self.actual))
        if largest_error(finish(requantize(some_sums), self.activation, self.output), some_actual) > self.slack:
            return None
        return finish(requantize(sums), self.activation, self.output)

    def recomputed(self, **changes: Any) -> np.ndarray:
        """The output of the layer with some of its fields changed."""
        return replace(self.layer, **changes).reference(*self.inputs)[self.index]

    def recomputed_as(self, output: Tensor, **changes: Any) -> np.ndarray:
        outputs = tuple(output if tensor is self.output else tensor for tensor in self.layer.outputs)
        return self.recomputed(outputs=outputs, **changes)

    @cached_property
    def unrounded(self) -> np.ndarray:
        """What the layer would store, had it real arithmetic and no need to round or saturate."""

        def real(tensor: Tensor) -> Tensor:
            if not tensor.quantization:
                return tensor
            value = None if tensor.value is None else tensor.dequantize(tensor.value)
            return replace(tensor, dtype=np.dtype(np.float32), quantization=None, value=value)

        layer = self.layer
        twin = replace(layer, inputs=tuple(map(real, layer.inputs)), outputs=tuple(map(real, layer.outputs)))
        given = zip(layer.variable_inputs, self.inputs, strict=True)
        values = twin.reference(*(tensor.dequantize(x) if tensor.quantization else x for tensor, x in given))
        return values[self.index] / np.float32(self.output.scale) + np.float32(self.output.zero_point)

    @property
    def exact(self) -> np.ndarray:
        """`unrounded`, but for an integer sum without float32's error, and without its activation."""
        return self.sums * self.scale + self.output.zero_point if self.is_integer_sum else self.unrounded

    @cached_property
    def _telling_pixels(self) -> np.ndarray:
        differs = (self.actual != self.expected).reshape(-1, self.actual.shape[-1]).any(axis=1)
        return np.flatnonzero(differs)[: 1 + 8192 // self.actual.shape[-1]]
