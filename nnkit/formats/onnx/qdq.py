"""Turning float layers between a Dequantize and a Quantize into the quantized layers that TFLite has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkit import dtypes, ops
from nnkit.graph import Layer, Network
from nnkit.limits import limits
from nnkit.ops import Trait
from nnkit.ops.activation import clamp_of
from nnkit.ops.pooling import Pooling
from nnkit.ops.weighted import WeightedSum, has_blocks
from nnkit.ops.windows import WIDEST_ITEM
from nnkit.passes.rewriting import names_in, rebuild, rewire
from nnkit.tensor import Quantization, Tensor, TensorInfo

# TFLite has these on quantized values, besides those that rescale.
ON_ONE_SCALE = (Pooling, ops.Concat, ops.Maximum, ops.Minimum, ops.Pad, ops.Resize)


def absorb_conversions(network: Network, quantized_constants: Mapping[str, Tensor]) -> Network:
    """`quantized_constants` gives the integers behind each float constant that was dequantized, by its name."""
    if not any(isinstance(layer.attributes, ops.Quantize) for layer in network.layers):
        return network
    absorber = _Absorber(
        network, {name: t for name, t in quantized_constants.items() if t.is_integer and not has_blocks(t)}
    )
    for layer in network.layers:
        absorber.add(layer)
    return rebuild(network, absorber.layers)


def _is_selecting(operator: ops.Operator) -> bool:
    if isinstance(operator, ops.Pad):
        return operator.mode != "constant" or operator.value == 0
    if isinstance(operator, ops.Resize):
        return operator.method == "nearest"
    return Trait.REARRANGES in operator.traits or (isinstance(operator, Pooling) and operator.kind == "max")


def _has_close_kernel(operator: ops.Operator, x: Tensor) -> bool:
    """TFLite has no uint16 arithmetic, and its resizing drifts unless every position is a whole number of 1024ths."""
    if isinstance(operator, ops.Resize):
        limits.check("memory_bytes", WIDEST_ITEM * sum(operator.size), "The size in bytes of a Resize's positions")
        positions = np.concatenate([operator.positions(x.shape, index) for index in range(len(operator.axes))])
        if (positions * 1024 % 1).any():
            return False
    return x.dtype != np.uint16 and not dtypes.is_narrow(x.dtype)


def _same_steps(a: TensorInfo, b: TensorInfo) -> bool:
    return (a.dtype, a.quantization) == (b.dtype, b.quantization)


def _targets(network: Network) -> dict[str, Tensor]:
    """For each float tensor that only goes to be quantized, perhaps after moves and clamps, the tensor it becomes."""
    targets: dict[str, Tensor] = {}

    def wanted_by(reader: Layer) -> Tensor | None:
        if isinstance(reader.attributes, ops.Quantize):
            return reader.outputs[0]
        commutes = isinstance(reader.attributes, ops.Reshape | ops.Transpose) or clamp_of(reader.attributes)
        return targets.get(reader.outputs[0].name) if commutes else None

    for tensor in reversed(network.activations):
        first, *others = [wanted_by(reader) for reader in network.consumers[tensor.name]] or [None]
        if first and tensor.name not in network.sink_names and all(t and _same_steps(t, first) for t in others):
            targets[tensor.name] = first
    return targets


class _Absorber:
    """Gives float tensors quantized twins. The float layers stay, and die where nothing reads them any more."""

    def __init__(self, network: Network, quantized_constants: Mapping[str, Tensor]) -> None:
        self.layers: list[Layer] = []
        self._network = network
        self._names = names_in(network)
        self._targets = _targets(network)
        self._constants, self._twins = quantized_constants, dict[str, Tensor]()
        self._substitutes: dict[str, Tensor] = {}
        self._written: set[str] = set()

    def _twin_of(self, tensor: Tensor) -> Tensor | None:
        """A constant that the reader made may have the name of one of the file's variables."""
        return (self._constants if tensor.is_constant else self._twins).get(tensor.name)

    def add(self, original: Layer) -> None:
        layer = rewire(original, self._substitutes)
        twin = self._twin_of(layer.inputs[0])
        if isinstance(layer.attributes, ops.Dequantize):
            self._twins[layer.outputs[0].name] = layer.inputs[0]
            self.layers.append(layer)
        elif isinstance(layer.attributes, ops.Quantize) and twin:
            self._quantize_twin(layer, twin)
        elif not (self._select(layer) or self._compute(layer)):
            self.layers.append(layer)

    def _quantize_twin(self, layer: Layer, twin: Tensor) -> None:
        output = layer.outputs[0]
        if output.name in self._written:
            return
        if not _same_steps(twin, output):
            self.layers.append(Layer(layer.name, ops.Quantize(), (twin,), (output,)))
        elif output.name in self._network.sink_names:
            self.layers.append(Layer(layer.name, ops.Reshape(shape=twin.shape), (twin,), (output,)))
        else:
            self._substitutes[output.name] = twin

    def _select(self, layer: Layer) -> bool:
        twin = self._twin_of(layer.inputs[0])
        if not (twin and _is_selecting(layer.attributes)) or np.ndim(twin.scale):
            return False
        self._emit(layer, (twin, *layer.inputs[1:]), twin)
        return True

    def _compute(self, layer: Layer) -> bool:
        operator, target = layer.attributes, self._targets.get(layer.outputs[0].name)
        if not (target and (Trait.RESCALES in operator.traits or isinstance(operator, ON_ONE_SCALE))):
            return False
        inputs = self._weighted_inputs(layer) if isinstance(operator, WeightedSum) else self._plain_inputs(layer)
        if not inputs or inputs[0].dtype != target.dtype or not _has_close_kernel(operator, inputs[0]):
            return False
        if isinstance(operator, ops.Concat | ops.Pad):  # TFLite's copy stored values
            inputs = tuple(self._requantized(tensor, target) for tensor in inputs)
        # TFLite's pooling does not rescale. Doing that afterwards is within a step unless the steps get much finer.
        keeps_steps = isinstance(operator, Pooling) and inputs[0].scale <= 2 * target.scale
        self._emit(layer, inputs, inputs[0] if keeps_steps else target)
        return True

    def _plain_inputs(self, layer: Layer) -> tuple[Tensor, ...]:
        twins = tuple(filter(None, (self._twin_of(tensor) for tensor in layer.inputs)))
        alike = all(twin.dtype == twins[0].dtype and not np.ndim(twin.scale) for twin in twins)
        return twins if alike and len(twins) == len(layer.inputs) else ()

    def _weighted_inputs(self, layer: Layer) -> tuple[Tensor, ...]:
        assert isinstance(layer.attributes, WeightedSum)
        x, weights = (self._twin_of(tensor) for tensor in layer.inputs[:2])
        if not (x and weights and weights.quantization) or x.is_constant:
            return ()
        if weights.dtype not in (np.int8, np.uint8) and (weights.dtype.name != "int4" or x.dtype == np.uint8):
            return ()
        if weights.quantization.axis not in (None, layer.attributes.channel_axis):
            return ()
        if not all(bias.is_constant for bias in layer.inputs[2:]):
            return ()
        steps = Quantization(np.float32(x.scale) * np.float32(weights.scale), 0, 0)
        biases = [self._bias(bias, steps) for bias in layer.inputs[2:]]
        return (x, self._in_type_of(weights, x), *filter(None, biases)) if all(biases) else ()

    def _bias(self, bias: Tensor, steps: Quantization) -> Tensor | None:
        """The bias in the accumulator's steps, if it fits."""
        assert bias.value is not None
        twin = self._twin_of(bias)
        with np.errstate(all="ignore"):
            if twin and twin.value is not None and not np.any(twin.zero_point):
                ratio = np.divide(twin.scale, steps.scale, dtype=np.float64)
                values = np.rint(twin.value * np.where(abs(ratio - 1) < 1e-6, 1, ratio))
            else:
                values = np.rint(bias.value.astype(np.float64) / steps.scale)
        fits = (abs(values) < 2**31).all()
        return Tensor.constant(self._names.claim(bias.name), values.astype(np.int32), steps) if fits else None

    def _in_type_of(self, weights: Tensor, x: Tensor) -> Tensor:
        """TFLite has uint8 weights, with one scale, only for uint8 data. The real values stay the same."""
        assert weights.quantization
        dtype = np.dtype(np.uint8 if x.dtype == np.uint8 and weights.quantization.axis is None else np.int8)
        if weights.dtype == dtype or weights.bits < 8 or weights.value is None:
            return weights
        shift = np.iinfo(dtype).min - np.iinfo(weights.dtype).min
        quantization = replace(weights.quantization, zero_point=weights.zero_point + shift)
        shifted = (weights.value.astype(np.int16) + shift).astype(dtype)
        return Tensor.constant(self._names.claim(weights.name), shifted, quantization)

    def _requantized(self, tensor: Tensor, like: Tensor) -> Tensor:
        if _same_steps(tensor, like):
            return tensor
        output = like.with_shape(tensor.shape).named(self._names.claim(f"{tensor.name}/requantized"))
        self.layers.append(Layer(output.name, ops.Quantize(), (tensor,), (output,)))
        return output

    def _emit(self, layer: Layer, inputs: tuple[Tensor, ...], like: Tensor) -> None:
        """Runs the layer on integers, and dequantizes its outputs for any float layer that needs them."""
        twins = tuple(self._twin_for(output, like) for output in layer.outputs)
        self.layers.append(Layer(layer.name, layer.attributes, inputs, twins))
        for output, twin in zip(layer.outputs, twins, strict=True):
            self._twins[output.name] = twin
            self.layers.append(
                Layer(self._names.claim(f"{layer.name}/dequantize"), ops.Dequantize(), (twin,), (output,))
            )

    def _twin_for(self, output: Tensor, like: Tensor) -> Tensor:
        """The file's own quantized tensor if it has one, else a new one."""
        for reader in self._network.consumers[output.name]:
            if isinstance(reader.attributes, ops.Quantize) and _same_steps(reader.outputs[0], like):
                self._written.add(reader.outputs[0].name)
                return reader.outputs[0]
        return like.with_shape(output.shape).named(self._names.claim(f"{output.name}/quantized"))
