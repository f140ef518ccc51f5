"""Giving each layer its precision, by TFLite's conventions, with every value rounded to the nearest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnkit import dtypes, ops
from nnkit.graph import Layer, Network
from nnkit.ops import Trait
from nnkit.ops.layout import Movement
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.pairs import Pairs
from nnkit.passes.rewriting import Retyping, retyped, sole_consumer
from nnkit.quantization.calibration import Range, covering, range_of, union
from nnkit.quantization.precision import FLOAT, HALF, Plan, Precision
from nnkit.quantization.weights import bias_info, weight_info, with_room_for, with_room_for_sums
from nnkit.tensor import Quantization, Tensor, TensorInfo

INT8 = np.dtype(np.int8)
INTEGER_ACTIVATIONS = {"relu", "relu6", "relu_n1_to_1", "leaky_relu", "hard_swish", "sigmoid", "tanh", "gelu"}
SMALLEST_TABLE = 1024  # values; a smaller one is not worth rounding


def keeps_scale(layer: Layer) -> bool:
    """Whether the inputs and outputs must share one quantization."""
    operator = layer.attributes
    is_pooling = isinstance(operator, ops.Pooling2d) and operator.is_plain(layer.operands)
    return is_pooling or (isinstance(operator, Movement | ops.Resize) and not isinstance(operator, ops.OneHot))


def has_weights(layer: Layer) -> bool:
    """Constant ones, that a device can take as integers."""
    is_weighted = isinstance(layer.attributes, WeightedSum) and not isinstance(layer.attributes, ops.Convolution3d)
    return is_weighted and all(tensor.is_constant for tensor in layer.inputs[1:])


def is_lookup(layer: Layer) -> bool:
    """Whether it reads an embedding table."""
    table = layer.inputs[0]
    return isinstance(layer.attributes, ops.Gather) and table.is_constant and table.size >= SMALLEST_TABLE


def has_integer_form(layer: Layer) -> bool:
    operator = layer.attributes
    if not layer.outputs[0].is_float:
        return False
    if isinstance(operator, WeightedSum):
        return has_weights(layer)
    if isinstance(operator, ops.Activation):
        return operator.function in INTEGER_ACTIVATIONS
    return Trait.RESCALES in operator.traits or keeps_scale(layer)


def real_values(constant: Tensor) -> np.ndarray:
    assert constant.value is not None
    return constant.dequantize(constant.value)


@dataclass(frozen=True)
class Style:
    """What holds for the whole network. `float_ends` names the inputs and outputs that stay float in any case."""

    block_size: int | None = None
    per_channel_dense: bool = True
    is_fitted: bool = True  # or else plain, as most converters are
    float_ends: frozenset[str] = frozenset()


class Quantizer:
    """`ranges` has each tensor's range for each integer type that the plan uses, by the type's name."""

    def __init__(self, network: Network, plan: Plan, ranges: Mapping[str, Mapping[str, Range]], style: Style) -> None:
        self._network, self._style = network, style
        self._ranges = {np.dtype(name): dict(spans) for name, spans in ranges.items()}
        self._retyping = Retyping(network)
        self.chosen = self._choose_layers(plan)
        self._share_ranges()

    def quantized(self) -> Network:
        network, retyping = self._network, self._retyping
        for tensor in network.input_tensors:
            types = [dtype for layer in network.consumers[tensor.name] if (dtype := self._integer_type(layer))]
            if tensor.is_float and types and tensor.name not in self._style.float_ends:
                retyping.define(tensor, retyped(tensor, self._measured(tensor, max(types, key=dtypes.bits))))
        for layer in network.layers:
            self._add(layer, self.chosen.get(layer, FLOAT))
        states = tuple(state._replace(after=self._dequantized(state.after)) for state in network.states)
        inputs = tuple(map(retyping.written, network.input_tensors))
        outputs = tuple(
            self._dequantized(tensor) if tensor.name in self._style.float_ends else retyping.written(tensor)
            for tensor in network.output_tensors
        )
        return replace(
            network, layers=tuple(retyping.layers), input_tensors=inputs, output_tensors=outputs, states=states
        )

    def _choose_layers(self, plan: Plan) -> dict[Layer, Precision]:
        chosen: dict[Layer, Precision] = {}
        integer = set(self._network.inputs)
        for layer in self._network.layers:
            precision = plan[layer.name]
            if precision in (FLOAT, HALF) or not has_integer_form(layer):
                continue
            # Merely moving values is no reason to round them.
            only_moves_floats = keeps_scale(layer) and not any(t.name in integer for t in layer.inputs if t.is_float)
            if is_lookup(layer) and self._style.is_fitted and precision.weights != "float16":
                precision = Precision("int8", "int8")
            elif only_moves_floats or not (precision.is_integer or (has_weights(layer) and layer.inputs[1].is_float)):
                continue
            chosen[layer] = precision
            if plan[layer.name].is_integer:
                integer.update(tensor.name for tensor in layer.outputs)
        return chosen

    def _integer_type(self, layer: Layer) -> np.dtype | None:
        precision = self.chosen.get(layer, FLOAT)
        return np.dtype(precision.activations) if precision.is_integer else None

    def _share_ranges(self) -> None:
        """Lets what flows into a concatenation be written on its scale from the start, which saves a rounding."""
        for layer in reversed(self._network.layers):
            if (dtype := self._integer_type(layer)) and keeps_scale(layer):
                for tensor in layer.variable_inputs:
                    if tensor.is_float and sole_consumer(self._network, tensor):
                        spans = (self._range(t, dtype) for t in (tensor, layer.outputs[0]))
                        self._ranges[dtype][tensor.name] = union(*spans)

    def _add(self, layer: Layer, precision: Precision) -> None:
        if dtype := self._integer_type(layer):
            inputs = self._integer_inputs(layer, precision, dtype)
            outputs = tuple(self._integer_output(layer, inputs, tensor, dtype) for tensor in layer.outputs)
            self._retyping.add(layer, inputs, outputs)
        elif precision == FLOAT:
            self._retyping.add(layer, tuple(map(self._dequantized, layer.inputs)), layer.outputs)
        else:
            self._add_with_float_data(layer, precision)

    def _add_with_float_data(self, layer: Layer, precision: Precision) -> None:
        operator, (x, weights, *bias) = layer.attributes, layer.inputs
        assert isinstance(operator, WeightedSum)
        if precision.weights == "float16":
            halves = Tensor.constant(self._retyping.names.claim(f"{weights.name}/float16"), np.float16(weights.value))
            operator = replace(operator, weight_only=True)
            self._retyping.add(
                replace(layer, attributes=operator), (self._dequantized(x), halves, *bias), layer.outputs
            )
            return
        is_dense, block_size = isinstance(operator, ops.FullyConnected), None
        if precision.activations == "float":
            operator = replace(operator, weight_only=True)
            if is_dense and precision.weights == "int4" and (size := self._style.block_size):
                block_size = None if weights.shape[1] % size else size
        elif isinstance(operator, ops.FullyConnected):
            operator = replace(operator, asymmetric_inputs=True)
        info = weight_info(real_values(weights), dtypes.named(precision.weights), self._axis(operator), block_size)
        if is_dense and precision == ("dynamic", "int8"):
            info = Pairs.of(operator, x.shape, weights.shape).with_room(real_values(weights), info)
        if precision.activations == "dynamic":
            info = with_room_for_sums(real_values(weights), info, operator.channel_axis)
        inputs = (self._dequantized(x), self._stored(weights, info), *bias)
        self._retyping.add(replace(layer, attributes=operator), inputs, layer.outputs)

    def _axis(self, operator: WeightedSum) -> int | None:
        """Along which the weights have scales."""
        is_plain_dense = isinstance(operator, ops.FullyConnected) and not operator.weight_only
        return None if is_plain_dense and not self._style.per_channel_dense else operator.channel_axis

    def _range(self, tensor: Tensor, dtype: np.dtype) -> Range:
        return self._ranges[dtype][tensor.name] if tensor.value is None else range_of(real_values(tensor))

    def _covering(self, tensor: Tensor, dtype: np.dtype) -> Quantization:
        return covering(self._range(tensor, dtype), dtype)

    def _measured(self, tensor: Tensor, dtype: np.dtype) -> TensorInfo:
        """As the tensor is written if that is in this type, and else on its own range."""
        written = self._retyping.written(tensor)
        if written.quantization and written.dtype == dtype:
            return written.info
        return TensorInfo(tensor.shape, dtype, self._covering(tensor, dtype))

    def _stored(self, tensor: Tensor, info: TensorInfo) -> Tensor:
        if tensor.value is None:
            return self._retyping.convert(tensor, info, ops.Quantize())
        name = self._retyping.names.claim(f"{tensor.name}/{info.dtype}")
        return Tensor.constant(name, info.quantize(real_values(tensor)), info.quantization)

    def _dequantized(self, tensor: Tensor) -> Tensor:
        return self._retyping.restore(tensor, ops.Dequantize())

    def _integer_inputs(self, layer: Layer, precision: Precision, dtype: np.dtype) -> tuple[Tensor, ...]:
        if isinstance(layer.attributes, WeightedSum):
            return self._weighted_inputs(layer.attributes, dtype, dtypes.named(precision.weights), *layer.inputs)
        needs_room = dtype == INT8 and self._style.is_fitted
        if needs_room and isinstance(layer.attributes, ops.BatchMatMul) and layer.inputs[1].is_constant:
            return self._product_inputs(layer.attributes, *layer.inputs)
        pads_a_value = isinstance(layer.attributes, ops.Pad) and layer.attributes.value != 0
        must_share = pads_a_value or (keeps_scale(layer) and sum(t.is_float for t in layer.inputs) > 1)
        shared = self._covering(layer.outputs[0], dtype) if must_share else None

        def stored(tensor: Tensor) -> Tensor:
            info = TensorInfo(tensor.shape, dtype, shared) if shared else self._measured(tensor, dtype)
            return self._stored(tensor, info)

        return tuple(stored(tensor) if tensor.is_float else tensor for tensor in layer.inputs)

    def _product_inputs(self, product: ops.BatchMatMul, x: Tensor, matrices: Tensor) -> tuple[Tensor, ...]:
        """Constant matrices are weights to a runtime, whose pairs can saturate as a dense layer's do."""
        real = real_values(matrices)
        rows = (real if product.transpose_b else real.swapaxes(-1, -2)).reshape(-1, x.shape[-1 - product.transpose_a])
        info = Pairs.of(ops.FullyConnected(), x.shape, rows.shape).with_room(rows, weight_info(real, INT8, None))
        return self._stored(x, self._measured(x, INT8)), self._stored(matrices, info)

    def _weighted_inputs(
        self, operator: WeightedSum, dtype: np.dtype, weight_type: np.dtype, x: Tensor, weights: Tensor, *bias: Tensor
    ) -> tuple[Tensor, ...]:
        x, axis = self._stored(x, self._measured(x, dtype)), self._axis(operator)
        info = weight_info(real_values(weights), weight_type, axis)
        if dtype == weight_type == INT8 and self._style.is_fitted:
            info = Pairs.of(operator, x.shape, weights.shape).with_room(real_values(weights), info)
        if dtype == INT8:
            info = with_room_for_sums(real_values(weights), info, operator.channel_axis)
        elif isinstance(operator, ops.FullyConnected) and not bias:  # only a bias gives it 64-bit sums in LiteRT
            bias = (Tensor.constant(f"{weights.name}/bias", np.zeros(weights.shape[0], np.float32)),)
        if bias:  # int16 has a wider accumulator in TFLite, but not in ONNX Runtime
            info = with_room_for(real_values(bias[0]), x, info, axis)
        accumulator = np.dtype(np.int32 if dtype == INT8 else np.int64)
        integer_bias = (self._stored(tensor, bias_info(tensor.size, x, info, accumulator)) for tensor in bias)
        return (x, self._stored(weights, info), *integer_bias)

    def _integer_output(self, layer: Layer, inputs: tuple[Tensor, ...], tensor: Tensor, dtype: np.dtype) -> Tensor:
        demanded = inputs[0].quantization if keeps_scale(layer) else layer.attributes.prescribed_quantization(dtype)
        name = self._retyping.names.claim(f"{tensor.name}/{dtype}") if tensor.name in self._style.float_ends else None
        return retyped(tensor, TensorInfo(tensor.shape, dtype, demanded or self._covering(tensor, dtype)), name)
