"""A convolution or dense layer with what was fused into it, and the constants of kernels/epilogue.cl."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkit.backends.gpu_acc.families import lookup
from nnkit.backends.gpu_acc.families.scales import (
    LARGEST_SCALE,
    UNUSED,
    addition_constants,
    as_vectors,
    float64_fields,
    round_twice_fields,
)
from nnkit.backends.gpu_acc.families.shapes import are_plain
from nnkit.backends.gpu_acc.families.statements import as_macro, has_statements, inputs_in_memory, statements
from nnkit.backends.gpu_acc.kernel import Sizes, Views, stored_bounds, stored_zero_point, view_of
from nnkit.backends.gpu_acc.source import Defines
from nnkit.graph import Layer
from nnkit.ops.convolution import SlidingSum
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.weighted import WeightedSum, centred
from nnkit.ops.windows import NO_PADDING, Window
from nnkit.tensor import Tensor

POINTWISE = Window((1, 1), (1, 1), NO_PADDING, (1, 1))
MOST_OPERANDS = 4  # as kernels/epilogue.cl has
EPILOGUE_FILES = ("scale", "reals", "tables", "epilogue")


def is_plain_weighted_sum(layer: Layer) -> bool:
    operator, (x, weights, *bias), y = layer.attributes, layer.inputs, layer.outputs[0]
    assert isinstance(operator, WeightedSum)
    if not (are_plain(x, y, or_halves=True) and all(tensor.is_constant for tensor in (weights, *bias))):
        return False
    if not x.quantization:
        return all(tensor.is_float for tensor in (weights, *bias))
    has_bytes = weights.bits == 8 and not np.ptp(weights.zero_point)
    has_int32_bias = all(tensor.dtype == np.int32 for tensor in bias)
    return has_bytes and has_int32_bias and operator.output_scale(layer.operands).max() < LARGEST_SCALE


@dataclass(frozen=True, eq=False)
class Epilogue:
    """The part of a kernel's parameters that kernels/epilogue.cl takes."""

    defines: Defines
    sizes: Sizes
    arguments: tuple[Tensor | np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Fused:
    """`core`'s sums are bounded, bent by a curve, added to a residual, and bounded again."""

    layers: tuple[Layer, ...]
    core: Layer
    output: Tensor
    bounds: tuple[float, float]  # of stored values
    curve: tuple[Layer, ...] = ()  # elementwise layers, such as those of a SiLU
    addition: Layer | None = None
    residual_index: int = 1  # among the addition's inputs
    sum_bounds: tuple[float, float] = (0, 0)

    @classmethod
    def of(cls, layer: Layer) -> "Fused":
        assert isinstance(layer.attributes, WeightedSum)
        return cls((layer,), layer, layer.outputs[0], stored_bounds(layer.outputs[0], layer.attributes.activation))

    @property
    def operator(self) -> WeightedSum:
        assert isinstance(self.core.attributes, WeightedSum)
        return self.core.attributes

    @property
    def x(self) -> Tensor:
        return self.core.inputs[0]

    @property
    def window(self) -> Window:
        return self.operator.window(self.core.inputs[1].shape) if isinstance(self.operator, SlidingSum) else POINTWISE

    @property
    def channels(self) -> int:
        return self.output.shape[-1]

    @cached_property
    def weights(self) -> np.ndarray:
        """[channel, the rest]: real values, or steps from the zero point."""
        tensor = self.core.inputs[1]
        assert tensor.value is not None
        values = centred(tensor.value, tensor, np.int16) if self.x.quantization else tensor.dequantize(tensor.value)
        return np.moveaxis(values, self.operator.channel_axis, 0).reshape(self.channels, -1)

    @cached_property
    def bias(self) -> np.ndarray:
        """Less what the input's zero point adds to each sum."""
        values = np.asarray(self.core.inputs[2].value) if self.core.inputs[2:] else np.zeros(self.channels, np.int32)
        if not self.x.quantization:
            return values.astype(np.float32)
        return (values - stored_zero_point(self.x) * self.weights.sum(axis=1, dtype=np.int64)).astype(np.int32)

    def blank(self, count: int) -> np.ndarray:
        """Input values that stand for padding."""
        return np.full(count, stored_zero_point(self.x), np.uint8 if self.x.quantization else self.x.dtype)

    @property
    def residual(self) -> Tensor | None:
        return self.addition.inputs[self.residual_index] if self.addition else None

    @property
    def operands(self) -> list[Tensor]:
        """What a curve on floats reads besides the sums."""
        return [tensor for tensor in inputs_in_memory(self.curve) if tensor.name != self.sums.name]

    @property
    def sums(self) -> Tensor:
        """What enters the curve."""
        return self.layers[self.layers.index(self.curve[0]) - 1].outputs[0]

    @property
    def viewable(self) -> set[str]:
        """Those that the kernel finds by rows of their last axis."""
        has_rows = self.x.shape[-1] == self.core.inputs[1].shape[-1] or isinstance(self.operator, SlidingSum)
        names = {tensor.name for tensor in (self.x, self.residual, self.output) if tensor}
        return names - {tensor.name for tensor in self.operands + [self.x] * (not has_rows)}

    def takes_curve(self) -> bool:
        """On bytes it is one table. On floats, an operand may vary by channel, or by the leading axes."""
        if self.sums.quantization:
            return lookup.takes(self.curve) and not self.operands
        fit = all(tensor.dtype == np.float32 and self._pixels_of(tensor) for tensor in self.operands)
        has_halves = any(tensor.dtype == np.float16 for layer in self.curve for tensor in (self.sums, *layer.outputs))
        return fit and len(self.operands) < MOST_OPERANDS and not has_halves and all(map(has_statements, self.curve))

    def epilogue(self, lanes: int, padded_channels: int, views: Views | None, added: np.ndarray | int = 0) -> Epilogue:
        """`added` goes on top of the bias."""

        def padded(values: np.ndarray) -> np.ndarray:
            return np.resize(np.broadcast_to(values, self.channels), padded_channels)

        zero_point, (low, high) = stored_zero_point(self.core.outputs[0]), self.bounds
        defines: dict[str, int | float | str] = {}
        fields = [as_vectors(padded((self.bias + added).astype(self.bias.dtype)), lanes)]
        is_quantized = self.core.outputs[0].quantization is not None
        if is_quantized and self.operator.litert_rounding(self.core.operands) == "float64":
            defines["FLOAT64_ROUNDING"] = True
            fields.append(float64_fields(padded(self.operator.output_scale(self.core.operands)), lanes))
        elif is_quantized:
            multiplier, shift = split_scale(padded(self.operator.output_scale(self.core.operands)))
            shift = np.where(multiplier == 0, 32, shift)
            defines["RECTIFIED"] = low >= zero_point and bool(shift.min() > 31)
            fields.append(round_twice_fields(multiplier, shift, lanes))

        sizes = {"ZERO_POINT": zero_point, "LOW": low, "HIGH": high}
        is_saturation = is_quantized and (zero_point, low, high) == (0, 0, 255)
        if is_saturation or (self.curve and (low, high) == (-math.inf, math.inf)):  # the usual cases, which cost less
            defines, sizes = {**defines, **sizes}, {}
        operands: Sequence[Tensor | np.ndarray] = []
        if self.curve and is_quantized:
            defines["CURVE"], operands = "value = look_up(value, (global const int *)p0);", [*lookup.tables(self.curve)]
        elif self.curve:
            defines["CURVE"], operands = as_macro(self._statements(sizes)), self.operands
        y = view_of(self.output, views, self.channels)
        residual, sum_scales = view_of(self.residual or self.output, views, self.channels), UNUSED
        if self.addition:
            adds, more, sum_scales = addition_constants(self.addition, self.sum_bounds, lanes, 1 - self.residual_index)
            defines, sizes = {**defines, **adds}, {**sizes, **more, **residual.sizes("RESIDUAL")}
        operands = [*operands, *[UNUSED] * (MOST_OPERANDS - len(operands))]
        arguments = (np.concatenate(fields, axis=1), residual.host if self.addition else UNUSED, sum_scales, *operands)
        return Epilogue(defines, sizes | y.sizes("OUT"), (*arguments, y.host))

    def _pixels_of(self, operand: Tensor) -> int | None:
        """How many pixels in a row share each of its values, if it varies only by channel or by the leading axes."""
        *leading, last = (1,) * (self.sums.rank - operand.rank) + operand.shape
        varying = max((axis + 1 for axis, size in enumerate(leading) if size > 1), default=0)
        fits = not varying or (last == 1 and tuple(leading[:varying]) == self.sums.shape[:varying])
        return math.prod(self.sums.shape[varying:-1]) if fits else None

    def _statements(self, sizes: dict[str, float]) -> list[str]:
        reads, lines = {self.sums.name: "sums"}, ["floats a, b, sums = value"]
        for n, tensor in enumerate(self.operands):
            if tensor.size == 1 or tensor.shape[-1] > 1:
                reads[tensor.name] = f"(floats)(*p{n})" if tensor.size == 1 else f"WIDE(vload)(vector, p{n})"
            else:
                reads[tensor.name] = f"(floats)(p{n}[(uint)pixel / PIXELS_OF_{n}])"
                sizes[f"PIXELS_OF_{n}"] = self._pixels_of(tensor) or 1
        for n, layer in enumerate(self.curve):
            lines += [*statements(layer, lambda x: reads[x.name], sizes), f"const floats result{n} = value"]
            reads[layer.outputs[0].name] = f"result{n}"
        return lines
