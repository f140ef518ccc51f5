"""Post-training quantization to int8, by TFLite's conventions."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from nnkit import ops
from nnkit.errors import InputError
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.ops.layout import Movement
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.calibration import Range, calibrate, range_of, union
from nnkit.passes.fusion import fuse
from nnkit.passes.retyping import Retyping, retyped
from nnkit.passes.rewriting import sole_consumer
from nnkit.tensor import Quantization, Tensor, TensorInfo

INT8 = np.dtype(np.int8)
LARGEST_VALUE = 1e6  # a tensor that passes this is a mask, whose step would swallow everything else
RESCALING = (ops.Addition, ops.Subtraction, ops.Multiplication, ops.BatchMatMul, ops.Mean, ops.Prelu, ops.Softmax)
INTEGER_ACTIVATIONS = {"relu", "relu6", "relu_n1_to_1", "leaky_relu", "hard_swish", "sigmoid", "tanh", "gelu"}
PRESCRIBED = {
    "Softmax": Quantization(1 / 256, -128),
    "sigmoid": Quantization(1 / 256, -128),
    "tanh": Quantization(1 / 128),
}


def quantize(network: Network, samples: Iterable[Mapping[str, np.ndarray]], keep_float: Collection[str]) -> Network:
    network = fuse(network, apart={network.layer(name).name for name in keep_float})
    return _Quantizer(network, calibrate(network, samples), keep_float).quantized()


def _keeps_scale(layer: Layer) -> bool:
    """Whether the inputs and outputs must share one quantization."""
    operator = layer.attributes
    is_pooling = isinstance(operator, ops.Pooling2d) and operator.is_plain(layer.operands)
    return is_pooling or (isinstance(operator, Movement | ops.Resize) and not isinstance(operator, ops.OneHot))


def _has_integer_form(layer: Layer) -> bool:
    operator = layer.attributes
    if isinstance(operator, WeightedSum):
        return not isinstance(operator, ops.Convolution3d) and all(t.is_constant for t in layer.inputs[1:])
    if isinstance(operator, ops.Activation):
        return operator.function in INTEGER_ACTIVATIONS
    return isinstance(operator, RESCALING) or _keeps_scale(layer)


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def _real(constant: Tensor) -> np.ndarray:
    assert constant.value is not None
    return constant.dequantize(constant.value)


def _covering(span: Range) -> Quantization:
    scale = max((span[1] - span[0]) / 255, 1e-9)
    return Quantization(scale, round(-128 - span[0] / scale))


class _Quantizer:
    def __init__(self, network: Network, ranges: dict[str, Range], keep_float: Collection[str]) -> None:
        self._network = network
        self._ranges = ranges
        self._retyping = Retyping(network)
        self._chosen = self._choose_layers(keep_float)
        self._share_ranges()

    def quantized(self) -> Network:
        network, retyping = self._network, self._retyping
        if not self._chosen:
            raise InputError(f"The network {network.name!r} has no float layer to quantize")
        for tensor in filter(_is_float, network.input_tensors):
            if self._chosen.intersection(network.consumers[tensor.name]):
                retyping.define(tensor, retyped(tensor, TensorInfo(tensor.shape, INT8, self._measured(tensor))))
        for layer in network.layers:
            if layer in self._chosen:
                inputs = self._quantize_inputs(layer)
                retyping.add(layer, inputs, tuple(self._quantize_output(layer, inputs, t) for t in layer.outputs))
            else:
                retyping.add(layer, tuple(map(self._dequantized, layer.inputs)), layer.outputs)
        states = tuple(state._replace(after=self._dequantized(state.after)) for state in network.states)
        inputs, outputs = (
            tuple(map(retyping.written, ends)) for ends in (network.input_tensors, network.output_tensors)
        )
        return Network(tuple(retyping.layers), inputs, outputs, states, network.name)

    def _choose_layers(self, keep_float: Collection[str]) -> set[Layer]:
        chosen: set[Layer] = set()
        integer = set(self._network.inputs)
        for layer in self._network.layers:
            floats = [tensor for tensor in (*layer.inputs, *layer.outputs) if _is_float(tensor)]
            if layer.name in keep_float or not _is_float(layer.outputs[0]) or not _has_integer_form(layer):
                continue
            if any(max(map(abs, self._range(tensor))) > LARGEST_VALUE for tensor in floats):
                continue
            # Merely moving values is no reason to round them.
            if _keeps_scale(layer) and not any(t.name in integer for t in layer.variable_inputs if _is_float(t)):
                continue
            chosen.add(layer)
            integer.update(tensor.name for tensor in layer.outputs)
        return chosen

    def _share_ranges(self) -> None:
        """Lets what flows into a concatenation be written on its scale from the start, which saves a rounding."""
        for layer in reversed(self._network.layers):
            if layer in self._chosen and _keeps_scale(layer):
                for tensor in layer.variable_inputs:
                    if sole_consumer(self._network, tensor):
                        self._ranges[tensor.name] = union(self._range(tensor), self._range(layer.outputs[0]))

    def _range(self, tensor: Tensor) -> Range:
        return self._ranges[tensor.name] if tensor.value is None else range_of(_real(tensor))

    def _measured(self, tensor: Tensor) -> Quantization:
        return self._retyping.written(tensor).quantization or _covering(self._range(tensor))

    def _quantized(self, tensor: Tensor, quantization: Quantization, dtype: np.dtype = INT8) -> Tensor:
        info = TensorInfo(tensor.shape, dtype, quantization)
        if tensor.value is None:
            return self._retyping.convert(tensor, info, ops.Quantize())
        name = self._retyping.names.claim(f"{tensor.name}/{dtype}")
        return Tensor.constant(name, info.quantize(_real(tensor)), quantization)

    def _dequantized(self, tensor: Tensor) -> Tensor:
        return self._retyping.restore(tensor, ops.Dequantize())

    def _quantize_inputs(self, layer: Layer) -> tuple[Tensor, ...]:
        if isinstance(layer.attributes, WeightedSum):
            return self._quantize_weighted(layer.attributes, *layer.inputs)
        pads_a_value = isinstance(layer.attributes, ops.Pad) and layer.attributes.value != 0
        must_share = pads_a_value or (_keeps_scale(layer) and sum(map(_is_float, layer.inputs)) > 1)
        shared = _covering(self._range(layer.outputs[0])) if must_share else None
        return tuple(self._quantized(t, shared or self._measured(t)) if _is_float(t) else t for t in layer.inputs)

    def _quantize_weighted(
        self, operator: WeightedSum, x: Tensor, weights: Tensor, *bias: Tensor
    ) -> tuple[Tensor, ...]:
        x, axis = self._quantized(x, self._measured(x)), operator.channel_axis
        channels = np.moveaxis(_real(weights), axis, 0)
        scales = np.maximum(np.abs(channels).reshape(len(channels), -1).max(axis=1), 1e-6) / 127
        for tensor in bias:  # a coarser step, where the bias would otherwise overflow the accumulator
            scales = np.maximum(scales, np.abs(_real(tensor)) / (x.scale * 2**28))
        int32_bias = (
            self._quantized(tensor, Quantization(x.scale * scales, 0, 0), np.dtype(np.int32)) for tensor in bias
        )
        return (x, self._quantized(weights, Quantization(scales, 0, axis)), *int32_bias)

    def _quantize_output(self, layer: Layer, inputs: tuple[Tensor, ...], tensor: Tensor) -> Tensor:
        kind = getattr(layer.attributes, "function", layer.op)
        demanded = inputs[0].quantization if _keeps_scale(layer) else PRESCRIBED.get(kind)
        return retyped(tensor, TensorInfo(tensor.shape, INT8, demanded or _covering(self._range(tensor))))
