"""Post-training quantization to int8, by TFLite's conventions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.errors import InputError
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Quantization, Tensor, TensorInfo

INT8 = np.dtype(np.int8)
Range = tuple[float, float]


def quantize(network: Network, samples: Iterable[Mapping[str, np.ndarray]]) -> Network:
    ranges = _calibrate(network, samples)
    converted = {tensor.name: _activation(tensor, _covering(ranges[tensor.name])) for tensor in network.input_tensors}
    layers = []
    for layer in network.layers:
        inputs = _quantize_inputs(layer, converted)
        outputs = tuple(
            _activation(tensor, _prescribed(layer, inputs) or _covering(ranges[tensor.name]))
            for tensor in layer.outputs
        )
        converted.update((tensor.name, tensor) for tensor in outputs)
        layers.append(replace(layer, inputs=inputs, outputs=outputs))
    return replace(
        network,
        layers=tuple(layers),
        input_tensors=tuple(converted[name] for name in network.inputs),
        output_tensors=tuple(converted[name] for name in network.outputs),
    )


def _calibrate(network: Network, samples: Iterable[Mapping[str, np.ndarray]]) -> dict[str, Range]:
    ranges: dict[str, Range] = {}
    for sample in samples:
        values = dict(sample)
        for layer in network.layers:
            results = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
            values.update(zip((tensor.name for tensor in layer.outputs), results, strict=True))
        for name, array in values.items():
            low, high = ranges.get(name, (0.0, 0.0))
            ranges[name] = min(low, float(array.min())), max(high, float(array.max()))
    if not ranges:
        raise InputError("Quantizing needs at least one sample input")
    return ranges


def _covering(span: Range) -> Quantization:
    low, high = min(span[0], 0.0), max(span[1], 0.0)
    scale = (high - low) / 255 or 1.0
    return Quantization(scale, round(-128 - low / scale))


def _prescribed(layer: Layer, inputs: tuple[Tensor, ...]) -> Quantization | None:
    """The output quantization that the operator demands, if it does."""
    if isinstance(layer.attributes, ops.Softmax):
        return Quantization(1 / 256, -128)
    return inputs[0].quantization if isinstance(layer.attributes, ops.Pooling2d | ops.Reshape) else None


def _activation(tensor: Tensor, quantization: Quantization) -> Tensor:
    return replace(tensor, dtype=INT8, quantization=quantization)


def _constant(tensor: Tensor, dtype: np.dtype, quantization: Quantization) -> Tensor:
    assert tensor.value is not None
    stored = TensorInfo(tensor.shape, dtype, quantization).quantize(tensor.value)
    return Tensor.constant(tensor.name, stored, quantization)


def _quantize_inputs(layer: Layer, converted: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    def plain(tensor: Tensor) -> Tensor:
        if tensor.value is None:
            return converted[tensor.name]
        return _constant(tensor, INT8, _covering((float(tensor.value.min()), float(tensor.value.max()))))

    if not isinstance(layer.attributes, WeightedSum) or layer.inputs[1].value is None:
        return tuple(map(plain, layer.inputs))
    x, axis = plain(layer.inputs[0]), layer.attributes.channel_axis
    channels = np.moveaxis(layer.inputs[1].value, axis, 0)
    scales = np.maximum(np.abs(channels).reshape(len(channels), -1).max(axis=1), 1e-6) / 127
    weights = _constant(layer.inputs[1], INT8, Quantization(scales, 0, axis))
    bias = (_constant(bias, np.dtype(np.int32), Quantization(x.scale * scales, 0, 0)) for bias in layer.inputs[2:])
    return (x, weights, *bias)
