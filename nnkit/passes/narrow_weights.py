"""Weights that a file dequantizes stay narrow; and the way back, for backends that have no narrow types."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkit import dtypes, ops
from nnkit.graph import Layer, Network
from nnkit.ops.weighted import WeightedSum, dequantized, has_blocks
from nnkit.passes.rewriting import rebuild
from nnkit.tensor import Quantization, Shape, Tensor


class QuantizedConstants(dict[str, Tensor]):
    """For each float constant that was dequantized or widened, by its name, the narrow one that it came from."""

    def __init__(self) -> None:
        self._cast_bytes: dict[str, Tensor] = {}

    def note(self, folded: Layer, outputs: Sequence[Tensor]) -> None:
        if not folded.inputs:
            return
        operator, source, result = folded.attributes, folded.inputs[0], outputs[0]
        is_every_row = isinstance(operator, ops.EmbeddingLookup) and np.array_equal(
            np.asarray(folded.inputs[1].value), np.arange(source.shape[0])
        )
        is_widened = isinstance(operator, ops.Cast) and source.is_float and result.dtype == np.float32
        if (is_widened and dtypes.is_narrow(source.dtype) and not source.quantization) or (
            (is_every_row or isinstance(operator, ops.Dequantize)) and source.quantization
        ):
            self[result.name] = source
        elif isinstance(operator, ops.Cast) and source.dtype == np.int8 and result.dtype == np.float32:
            self._cast_bytes[result.name] = source
        elif source.name in self._cast_bytes and operator == ops.Multiplication():
            if found := _by_channel(self._cast_bytes[source.name], np.asarray(folded.inputs[1].value), result):
                self[result.name] = found
        elif stored := self.get(source.name):
            is_product = operator == ops.Multiplication()
            if found := _scaled(stored, folded.inputs[1], result) if is_product else _moved(stored, operator, result):
                self[result.name] = found


def _by_channel(steps: Tensor, scales: np.ndarray, result: Tensor) -> Tensor | None:
    """Bytes times a scale for each channel, as nnkit saves the weights of a convolution on float data."""
    fits = steps.shape == result.shape and scales.ndim == steps.rank > 2 and scales.size == max(scales.shape)
    if not (fits and np.isfinite(scales).all() and (scales > 0).all()):
        return None
    quantization = Quantization(scales.ravel(), 0, int(np.argmax(scales.shape)) if scales.size > 1 else None)
    return Tensor.constant(result.name, np.asarray(steps.value), quantization)


def _scaled(stored: Tensor, scales: Tensor, result: Tensor) -> Tensor | None:
    """Rows of whole steps times a scale for each are blocks, as nnkit saves those that LiteRT lacks."""
    steps = stored.quantization
    if not (steps and not steps.block_size and not steps.axis and np.all(steps.scale == 1) and stored.rank == 2):
        return None
    if scales.shape != (stored.shape[0], 1) or not (stored.size and np.isfinite(np.asarray(scales.value)).all()):
        return None
    return Tensor.constant(
        result.name, np.asarray(stored.value), Quantization(scales.value, steps.zero_point, 1, stored.shape[1])
    )


def _moved(stored: Tensor, operator: ops.Operator, result: Tensor) -> Tensor | None:
    """The quantized constant, reshaped or transposed as its float form was, unless its scales cannot follow."""
    assert stored.value is not None
    if isinstance(operator, ops.Transpose):
        value = np.asarray(stored.value.transpose(operator.permutation), order="C")
        return Tensor.constant(result.name, value, operator.infer(stored).quantization)
    if not isinstance(operator, ops.Reshape):
        return None
    quantization = _reshaped(stored, result.shape)
    is_lost = stored.quantization and not quantization
    return None if is_lost else Tensor.constant(result.name, stored.value.reshape(result.shape), quantization)


def _reshaped(stored: Tensor, shape: Shape) -> Quantization | None:
    quantization = stored.quantization
    if not quantization or quantization.axis is None or shape == stored.shape:
        return quantization
    if size := quantization.block_size:
        is_whole = quantization.axis == stored.rank - 1 and shape and not (stored.shape[-1] % size or shape[-1] % size)
        parts = (part.reshape(*shape[:-1], -1) for part in (quantization.scale, quantization.zero_point))
        return Quantization(next(parts), next(parts), len(shape) - 1, size) if is_whole and stored.size else None
    if not stored.size:
        return None
    places = [(math.prod(shape[:index]), size) for index, size in enumerate(shape)]
    if (place := (math.prod(stored.shape[: quantization.axis]), stored.shape[quantization.axis])) in places:
        return replace(quantization, axis=places.index(place))
    run = math.prod(stored.shape[1:])  # of values with one scale
    if quantization.axis or not shape or shape[-1] % run:
        return None
    return Quantization(quantization.scale.reshape(*shape[:-1], -1), quantization.zero_point, len(shape) - 1, run)


def keep_weights_narrow(network: Network, quantized: Mapping[str, Tensor]) -> Network:
    """Gives float layers the narrow constants behind their weights."""

    def narrowed(layer: Layer) -> Layer:
        operator = layer.attributes
        if not (isinstance(operator, WeightedSum) and (stored := quantized.get(layer.inputs[1].name))):
            return layer
        axes = (stored.rank - 1,) if has_blocks(stored) else (None, operator.channel_axis)
        is_on_other_axis = stored.quantization and stored.quantization.axis not in axes
        if is_on_other_axis or (stored.is_integer and stored.bits > 8) or layer.inputs[0].quantization:
            return layer
        x, _, *bias = layer.inputs
        return replace(layer, attributes=replace(operator, weight_only=True), inputs=(x, stored, *bias))

    layers = tuple(map(narrowed, network.layers))
    return network if layers == network.layers else rebuild(network, layers)


def with_wide_weights(layer: Layer) -> Layer:
    """The same function of the same inputs, with its constants in types that C has. Unchanged if they are so already.

    Only a dense layer in dynamic range keeps its scales by blocks.
    """
    operator, inputs = layer.attributes, list(layer.inputs)
    if isinstance(operator, WeightedSum) and operator.weight_only:
        if not inputs[1].is_constant:
            return layer
        operator, inputs[1] = replace(operator, weight_only=False), dequantized(inputs[1])
    elif isinstance(operator, ops.EmbeddingLookup) and has_blocks(inputs[0]) and inputs[0].is_constant:
        operator, inputs[0] = ops.Gather(from_end=False), dequantized(inputs[0])
    elif {tensor.is_constant for tensor in (*inputs, *layer.outputs) if dtypes.is_narrow(tensor.dtype)} != {True}:
        return layer
    return replace(layer, attributes=operator, inputs=tuple(map(_widened, inputs)))


def _widened(tensor: Tensor) -> Tensor:
    if tensor.value is None or not dtypes.is_narrow(tensor.dtype):
        return tensor
    return Tensor.constant(f"{tensor.name}/wide", dtypes.widened(tensor.value), tensor.quantization)


def narrow_refusal(layer: Layer) -> str | None:
    """Why a backend without narrow types cannot take what `with_wide_weights` has left."""
    if getattr(layer.attributes, "weight_only", False):
        return "weight-only quantization needs constant weights"
    narrow = (tensor.dtype for tensor in (*layer.inputs, *layer.outputs) if dtypes.is_narrow(tensor.dtype))
    if dtype := next(map(str, narrow), None):
        return f"no {dtype} data"
    has_any_blocks = any(map(has_blocks, (*layer.inputs, *layer.outputs)))
    return "no scales by blocks" if has_any_blocks and not isinstance(layer.attributes, ops.FullyConnected) else None
