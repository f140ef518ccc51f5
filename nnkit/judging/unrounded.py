"""A network's layers in real numbers, and what their own types and steps would do to those."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnkit import dtypes
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network
from nnkit.judging.rounding import indices_and_flags
from nnkit.ops import Trait
from nnkit.ops.base import is_built_in
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.dequantizing import converts, in_float, is_rounded
from nnkit.tensor import Arrays, Tensor

Bounds = tuple[float, float]

UNBOUNDED: Bounds = (-np.inf, np.inf)
NARROW_FLOATS = {"float8_e5m2": "FP8", "float8_e4m3fn": "FP8", "bfloat16": "bfloat16", "float16": "float16"}
TELLING_SIZE = 16  # a constant with fewer distinct values fits a narrow type by chance
MOST_KEPT_BYTES = 256 << 20  # of weights. A larger network's are widened anew for each run.


def real(tensor: Tensor, stored: np.ndarray) -> np.ndarray:
    return tensor.dequantize(stored) if is_rounded(tensor) else stored


def stored(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return tensor.quantize(np.nan_to_num(values) if tensor.quantization else values) if is_rounded(tensor) else values


def held_bounds(tensor: Tensor) -> Bounds:
    """The real values at which it saturates."""
    if not tensor.quantization or tensor.quantization.axis is not None:
        return UNBOUNDED
    limits = dtypes.bounds(tensor.dtype)
    low, high = ((float(end) - tensor.zero_point) * tensor.scale for end in (limits.min, limits.max))
    return low, high


def narrowest_float(values: np.ndarray) -> np.dtype:
    """The coarsest type that holds just these values. A file's float16 weights are float32 once loaded."""
    with np.errstate(all="ignore"):
        for dtype in map(dtypes.named, NARROW_FLOATS):
            if all(np.array_equal(part.astype(dtype), part, equal_nan=True) for part in (values.flat[:64], values)):
                return dtype
    return values.dtype


class Unrounded:
    """Runs layers on real values, with their own constants and no rounding of their results."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.position = {layer: index for index, layer in enumerate(network.layers)}
        self.layers_run = 0
        self._indices = indices_and_flags(network)
        self._keeps = sum(t.size * 4 for layer in network.layers for t in _constants(layer)) <= MOST_KEPT_BYTES
        self._in_float: dict[Layer, Layer | None] = {}
        self._grids: dict[Tensor, np.ndarray | float] = {}

    def run(
        self, layers: Iterable[Layer], given: Mapping[str, np.ndarray], *, saturating: bool = False
    ) -> dict[str, np.ndarray]:
        """What is given, and every tensor that the layers make of it."""
        values = dict(given)
        for layer in layers:
            if saturating:
                inputs = [
                    values[t.name].clip(*held_bounds(t)) if t.quantization else values[t.name]
                    for t in layer.variable_inputs
                ]
            else:
                inputs = [
                    given[t.name] if t.name in given else activated(t, values[t.name]) for t in layer.variable_inputs
                ]
            self.layers_run += 1
            values |= _computed(layer, self._float_form(layer), inputs)
        return values

    def shaken(self, layers: Iterable[Layer], given: Mapping[str, np.ndarray], rng: np.random.Generator) -> Arrays:
        """As `run`, but each value that would be rounded moves at random, as far as rounding might move it."""
        values, moved = dict(given), set()
        for layer in layers:
            for tensor in (t for t in layer.variable_inputs if t.name in given and t.name not in moved):
                values[tensor.name] = self._dithered(tensor, given[tensor.name], rng)
                moved.add(tensor.name)
            inputs = [
                values[t.name] if t.name in given else activated(t, values[t.name]) for t in layer.variable_inputs
            ]
            if _quantizes_as_it_runs(layer):
                inputs = [x + _uniform(rng, x.shape, np.abs(x).max(initial=0) / 127) for x in inputs]
            self.layers_run += 1
            made = _computed(layer, self._with_shaken_constants(layer, rng), inputs)
            is_copy = Trait.MOVES_VALUES in layer.attributes.traits
            values |= made if is_copy else {t.name: self._dithered(t, made[t.name], rng) for t in layer.outputs}
        return values

    def rounds(self, layers: Iterable[Layer]) -> bool:
        """Whether these layers hold anything more coarsely than float32 would."""
        return any(
            self.has_rounded_constants(layer) or any(map(self._is_coarse, (*layer.variable_inputs, *layer.outputs)))
            for layer in layers
        )

    def has_rounded_constants(self, layer: Layer) -> bool:
        return any(
            is_rounded(t) or (t.is_float and self._float_precision) or np.any(self._grid_of(layer, t))
            for t in _constants(layer)
        )

    @cached_property
    def is_exact(self) -> bool:
        return not self.rounds(self.network.layers)

    def steps_of(self, layer: Layer, constant: Tensor) -> np.ndarray | float:
        """The distance from each of its values to the next that it could have held."""
        if constant.quantization and constant.is_integer:
            scale, zero_point = constant.quantization.for_shape(constant.shape)
            # A quantizer gives zeros any scale, often 1.
            shared = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
            is_used = (
                True
                if constant.quantization.block_size
                else np.not_equal(np.asarray(constant.value), zero_point).any(shared, keepdims=True)
            )
            return np.abs(scale) * is_used
        if not constant.is_float:
            return self._grid_of(layer, constant)
        values = real(constant, np.asarray(constant.value))
        share = max(self._float_precision, dtypes.resolution(constant.dtype))
        return np.nan_to_num(np.abs(values), posinf=0) * share + self._grid_of(layer, constant)

    @cached_property
    def _float_precision(self) -> float:
        """Where the weights were once narrow floats, so was every constant, and whatever was folded from those."""
        constants = (t for layer in self.network.layers for t in _constants(layer) if t.dtype == np.float32)
        arrays = (np.asarray(t.value) for t in constants if t.size >= TELLING_SIZE)
        weights = [a for a in arrays if len(np.unique(a.flat[:256])) >= TELLING_SIZE and (a.flat[:256] % 2**-4).any()]
        narrow = [dtype for dtype in map(narrowest_float, weights) if dtype != np.float32]
        return min(map(dtypes.resolution, narrow)) if 2 * len(narrow) > len(weights) else 0.0

    def _grid_of(self, layer: Layer, constant: Tensor) -> np.ndarray | float:
        """The steps of weights whose scale is applied elsewhere, or was folded into them, and otherwise 0."""
        if constant not in self._grids:
            values, is_weights = np.asarray(constant.value), Trait.SUMS_PRODUCTS in layer.attributes.traits
            if is_rounded(constant) or constant.size < 2:
                self._grids[constant] = 0.0
            elif constant.is_float:  # a grid of whole numbers, as a detector adds, is meant as it is
                is_plain = not (is_weights or (values.flat[:256] % 2**-4).any())
                self._grids[constant] = 0.0 if is_plain else self._float_grid(layer, values)
            else:
                is_table = constant.rank > 1 and constant.size >= TELLING_SIZE
                self._grids[constant] = float(is_table and constant.is_integer and (is_weights or constant.bits == 8))
        return self._grids[constant]

    def _float_grid(self, layer: Layer, values: np.ndarray) -> np.ndarray | float:
        """A normalization's factor or shift may have been worked out from several vectors that were 8-bit."""
        grid, is_vector = _grid(values), values.size == max(values.shape) and np.isfinite(values).all()
        if np.any(grid) or not (is_vector and layer.op in ("Multiplication", "Addition")):
            return grid
        tensor = layer.variable_inputs[0]
        while (writer := self.network.producers.get(tensor.name)) and writer.op in ("Multiplication", "Transpose"):
            tensor = writer.variable_inputs[0]
        return float(np.abs(values).max()) / 127 if writer and writer.op == "Dequantize" else 0.0

    def _is_coarse(self, tensor: Tensor) -> bool:
        is_plain_byte = tensor.is_integer and tensor.bits == 8 and tensor.size > 1 and tensor.name not in self._indices
        return is_rounded(tensor) or (is_plain_byte and tensor.name in self.network.producers)

    def _dithered(self, tensor: Tensor, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self._is_coarse(tensor):
            return values
        if tensor.is_float:
            limits = dtypes.bounds(tensor.dtype)
            sizes = np.maximum(np.nan_to_num(np.abs(values), posinf=0), float(limits.smallest_normal) * tensor.scale)
            return values + _uniform(rng, values.shape, sizes * float(limits.eps))
        if tensor.quantization:
            return values + _uniform(rng, values.shape, tensor.quantization.for_shape(tensor.shape)[0])
        return _flipped(values, rng)

    def _float_form(self, layer: Layer) -> Layer | None:
        """None if its operator has no form in real numbers."""
        if not any(map(is_rounded, (*layer.inputs, *layer.outputs))):
            return layer
        if layer in self._in_float:
            return self._in_float[layer]
        form = None
        relabels_steps = layer.op == "Cast" and any(t.quantization for t in (*layer.inputs, *layer.outputs))
        if is_built_in(layer.attributes) and not (converts(layer) or relabels_steps):
            with suppress(NnkitError, *NONSENSE):
                form = in_float(layer)
        if self._keeps:
            self._in_float[layer] = form
        return form

    def _with_shaken_constants(self, layer: Layer, rng: np.random.Generator) -> Layer | None:
        if not ((form := self._float_form(layer)) and self.has_rounded_constants(layer)):
            return form

        def shaken(own: Tensor, wide: Tensor) -> Tensor:
            if wide.value is None or not np.any(steps := self.steps_of(layer, own)):
                return wide
            if not wide.is_float:
                return replace(wide, value=_flipped(wide.value, rng))
            return replace(wide, value=(wide.value + _uniform(rng, wide.shape, steps)).astype(wide.dtype))

        return replace(form, inputs=tuple(map(shaken, layer.inputs, form.inputs)))


def _constants(layer: Layer) -> Iterable[Tensor]:
    return (tensor for tensor in layer.inputs if tensor.is_constant)


def _quantizes_as_it_runs(layer: Layer) -> bool:
    if isinstance(layer.attributes, WeightedSum):
        return layer.attributes.is_hybrid(layer.operands)
    is_product = Trait.SUMS_PRODUCTS in layer.attributes.traits
    return is_product and layer.inputs[0].is_float and any(tensor.quantization for tensor in layer.inputs)


def activated(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """A converter may leave a ReLU or a ReLU6 to the range of the tensor that it ends in."""
    low, high = held_bounds(tensor)
    if low == 0 and values.size and (values.min() < 0 or abs(high - 6) < tensor.scale):
        return values.clip(0, 6 if abs(high - 6) < tensor.scale else None)
    return values


def _computed(layer: Layer, float_form: Layer | None, inputs: Sequence[np.ndarray]) -> Arrays:
    if converts(layer):
        return {layer.outputs[0].name: inputs[0].astype(np.float32, copy=False)}
    if float_form and float_form is not layer:
        with suppress(NnkitError, *NONSENSE):
            results = zip(float_form.outputs, float_form.reference(*inputs), strict=True)
            return {tensor.name: array.astype(tensor.dtype, copy=False) for tensor, array in results}
    made = layer.reference(*map(stored, layer.variable_inputs, inputs))
    return {tensor.name: real(tensor, array) for tensor, array in zip(layer.outputs, made, strict=True)}


def _uniform(rng: np.random.Generator, shape: tuple[int, ...], steps: np.ndarray | float) -> np.ndarray:
    return np.asarray((rng.random(shape, np.float32) - np.float32(0.5)) * steps, np.float32)


def _flipped(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers, with the variance that rounding has: a twelfth of them move by one."""
    draws, limits = rng.random(values.shape, np.float32), dtypes.bounds(values.dtype)
    moves = (draws < 1 / 24).astype(np.int64) - (draws > 23 / 24)
    return (values + moves).clip(limits.min, limits.max).astype(values.dtype)


def _grid(values: np.ndarray) -> np.ndarray | float:
    """The scales, if these floats were 8-bit integers until constant folding dequantized them, and otherwise 0."""
    sample = values.flat[:4096]
    levels = np.unique(sample[np.isfinite(sample)]).astype(np.float64)
    if len(np.unique(np.abs(levels[levels != 0]))) < 2 or not np.isfinite(values).all():
        return 0.0
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    for step in (max(-low, high) / 127, (high - low) / 255, (high - low) / 254):
        if _is_whole(levels / step):
            return step
    if len(levels) <= TELLING_SIZE:
        return 0.0
    gaps = np.diff(levels)
    if TELLING_SIZE < np.ptp(levels) / gaps.min() < 256 and _is_whole(gaps / gaps.min()):
        return float(gaps.min())
    for axis in (0, values.ndim - 1) if values.ndim > 1 else ():
        others = tuple(other for other in range(values.ndim) if other != axis)
        scales = np.maximum(values.max(others, keepdims=True), -values.min(others, keepdims=True)) / 127
        first = np.s_[:8] if axis == 0 else np.s_[..., :8]
        if scales.size * 4 <= values.size and _is_whole(values[first] / np.maximum(scales[first], 1e-30)):
            return scales
    return 0.0


def _is_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values - np.rint(values)) <= 0.01).all())
