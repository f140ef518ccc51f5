"""The types that LiteRT has kernels for, and which to move a layer to if its own is not among them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.write_operators import padding_code, resize_flags
from nnkit.graph import Layer
from nnkit.ops.layout import Movement
from nnkit.ops.pooling import Pooling
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.legalize import Term
from nnkit.passes.legalize.types import FLOAT32, in_float, in_types, on_stored_values, with_sign
from nnkit.tensor import Quantization, TensorInfo

EVERY, SIGNED, EIGHT_BIT = ("int8", "uint8", "int16"), ("int8", "int16"), ("int8", "uint8")
LARGE_BIAS = 2**30

# The quantized types that each function has a kernel for.
FUNCTION_TYPES = {
    **dict.fromkeys(("relu", "relu6", "leaky_relu", "gelu", "gelu_tanh", "sigmoid", "tanh", "sum"), EVERY),
    **dict.fromkeys(("relu_n1_to_1", "relu_0_to_1", "hard_swish"), EIGHT_BIT),
    **dict.fromkeys(("abs", "exp", "log", "sqrt", "rsqrt", "prod"), SIGNED),
    **dict.fromkeys(("elu", "squared_difference"), ("int8",)),
}
ARITHMETIC = (ops.Addition, ops.Subtraction, ops.Multiplication, ops.Division)
CONVERSIONS = (ops.Cast, ops.Dequantize, ops.EmbeddingLookup, ops.Svdf, ops.UnidirectionalSequenceLstm)
SELECTIONS = (ops.Concat, ops.Stack, ops.Select, ops.Maximum, ops.Minimum)  # their inputs and output share a scale
SCALE_CHECKERS = (ops.Pad, ops.SpaceToBatchNd, ops.BatchToSpaceNd)  # they only move values, but LiteRT wants one scale
LACKING_INT64 = (ops.Division, ops.ArgMinMax, "abs", "floor_div", "power", "sign", "square", "squared_difference")


def retype(layer: Layer, terms: Sequence[Term]) -> list[Term] | None:
    """The layer's outputs, made in another type, or None if its own will do."""
    operator, tensors = layer.attributes, (*layer.inputs, *layer.outputs)
    _check_16_bit_types(layer)
    if isinstance(operator, CONVERSIONS):
        return None
    if any(tensor.is_float and tensor.dtype != FLOAT32 for tensor in tensors):
        return in_float(layer, list(map(_widened_at_run_time, terms)), keep_quantized=True)
    if isinstance(operator, ops.Quantize):
        return None
    if not any(tensor.quantization for tensor in layer.inputs):
        return _widened(layer, terms)
    if isinstance(operator, WeightedSum):
        return _weighted(layer, operator, terms)
    if isinstance(operator, SELECTIONS):
        return _on_one_scale(layer, terms)
    if isinstance(operator, SCALE_CHECKERS) and layer.inputs[0].quantization != layer.outputs[0].quantization:
        return [terms[0].apply(ops.Reshape(shape=terms[0].shape), like=layer.outputs[0]).apply(operator)]
    if _has_kernel(layer, operator):
        return None
    if isinstance(operator, Pooling) and operator.is_plain(layer.operands):
        return on_stored_values(layer, operator, terms[0])
    if all(tensor.dtype == np.uint8 for tensor in tensors) and getattr(operator, "function", "") in FUNCTION_TYPES:
        return with_sign(layer, terms, np.int8)
    return with_sign(layer, terms, np.int8) if _is_8_bit_product(layer) else in_float(layer, terms)


def _widened_at_run_time(term: Term) -> Term:
    """Half-precision weights stay so in the file."""
    if not (term.tensor.is_constant and term.dtype == np.float16):
        return term
    emitter = term.emitter
    real = TensorInfo(term.shape, FLOAT32).named(emitter.names.claim(f"{emitter.origin}/dequantize"))
    emitter.keep(Layer(real.name, ops.Dequantize(), (term.tensor,), (real,)))
    return Term(emitter, real)


def _check_16_bit_types(layer: Layer) -> None:
    """LiteRT cannot even dequantize these. It only moves them, and makes them of an 8-bit softmax."""
    if isinstance(layer.attributes, Movement | ops.Cast):
        return
    is_8_bit_softmax = isinstance(layer.attributes, ops.Softmax) and layer.inputs[0].bits == 8
    for tensor in () if is_8_bit_softmax else (*layer.inputs, *layer.outputs):
        is_off_centre = tensor.dtype == np.int16 and np.any(tensor.zero_point)
        if is_off_centre or (tensor.dtype == np.uint16 and tensor.quantization):
            raise UnsupportedError(f"{tensor.name!r} is {tensor}, and LiteRT has only int16 with a zero point of 0")


def _is_8_bit_product(layer: Layer) -> bool:
    tensors = (*layer.inputs, *layer.outputs)
    is_8_bit = all(tensor.bits == 8 and np.size(tensor.scale) == 1 for tensor in tensors)
    return isinstance(layer.attributes, ops.BatchMatMul) and is_8_bit


def _has_kernel(layer: Layer, operator: Any) -> bool:
    operands, data, output = layer.operands, layer.inputs[0], layer.outputs[0]
    match operator:
        case Movement() | ops.ArgMinMax() | ops.TopK() | ops.Resize(method="nearest") | ops.Comparison():
            return True
        case ops.DetectionPostProcess():
            return data.dtype == np.uint8
        case ops.Softmax() | ops.LogSoftmax():
            return operator.is_fixed_point(operands)
        case ops.BatchMatMul() if not operands.is_one_quantized_type:
            data_fits = output.dtype == np.int32 if data.dtype == np.int8 else data.dtype != np.uint8
            return data_fits and layer.inputs[1].dtype == np.int8
        case ops.Prelu() if data.dtype == np.int16:
            return layer.inputs[1].dtype == np.int8 and operands.all_quantized
    if not operands.is_one_quantized_type:
        return False
    if data.dtype == np.int16 and any(tensor.zero_point for tensor in (*layer.inputs, output)):
        return False
    match operator:
        case ops.Activation(function="sigmoid" | "tanh") if data.dtype == np.int16:
            return output.scale == 2**-15
        case ops.Activation(function="sigmoid"):
            return output.scale == 2**-8
        case ops.Activation(function="elu") if operator.alpha != 1:
            return False
        case ops.Activation(function="hard_swish") if data.scale >= 128 * output.scale:
            return False
        case ops.Reduce(function="max" | "min"):
            return data.quantization == output.quantization
        case ops.Pooling2d() if len(operator.kernel) == 2 and operator.is_plain(operands):
            return operator.kind == "max" or padding_code(data, operator.window) is not None
        case ops.Resize():
            return operator.is_litert_integer(operands) and resize_flags(operator) is not None
        case ops.L2Normalization():
            is_centred = output.zero_point == np.iinfo(data.dtype).min + 128
            return data.dtype.name in EIGHT_BIT and output.scale == 2**-7 and is_centred
        case ops.BatchMatMul():
            return data.dtype.name in SIGNED
        case ops.Addition() | ops.Subtraction():  # LiteRT stops the process unless the sum is scaled down
            return ops.arithmetic.AdditionScales.of(operands).output < 1
    types = FUNCTION_TYPES.get(getattr(operator, "function", ""), ())
    return isinstance(operator, (*ARITHMETIC, ops.Mean, ops.Prelu)) or data.dtype.name in types


def _weighted(layer: Layer, operator: WeightedSum, terms: Sequence[Term]) -> list[Term] | None:
    """LiteRT has uint8 with one scale and any zero point, and int8 weights with no zero point."""
    (data, weights, *_), output = layer.inputs, layer.outputs[0]
    is_symmetric = not np.any(weights.zero_point - (128 if weights.dtype == np.uint8 else 0))
    if isinstance(operator, ops.Convolution3d) or weights.bits > 8:
        return None if isinstance(operator, ops.FullyConnected) and is_symmetric else in_float(layer, terms)
    if dtypes.is_signed_integer(weights.dtype) and is_symmetric and data.dtype == output.dtype != np.uint8:
        return _with_room_in_sums(layer, operator, terms)
    if data.bits == output.bits == 8:
        if np.size(weights.scale) == 1 and data.dtype == weights.dtype == output.dtype == np.uint8:
            return None
        if is_symmetric or np.size(weights.scale) == 1:
            return with_sign(layer, terms, np.int8 if is_symmetric else np.uint8)
    return in_float(layer, terms)


def _with_room_in_sums(layer: Layer, operator: WeightedSum, terms: Sequence[Term]) -> list[Term] | None:
    """LiteRT's 32-bit sums wrap around. A dead channel's bias can be that large, and its weights can spare bits."""
    data, weights, *rest = layer.inputs
    if not (rest and data.bits == 8 and weights.value is not None and (bias := rest[0].value) is not None):
        return None
    if np.abs(bias.astype(np.int64)).max(initial=0) < LARGE_BIAS:
        return None
    rows = np.moveaxis(weights.value, operator.channel_axis, 0).reshape(len(bias), -1).astype(np.int64)
    reaches = np.abs(bias.astype(np.int64)) + 255 * np.abs(rows).sum(axis=1)
    if reaches.max() < 2**31:
        return None
    factors = np.where(reaches < 2**31, 1, 4) if np.ndim(weights.scale) else 4
    steps = Quantization(weights.scale * factors, 0, operator.channel_axis)
    coarse = replace(weights.info, quantization=steps).quantize(weights.dequantize(weights.value))
    x = terms[0]
    parameters = (
        x.constant(coarse, steps, "weights"),
        x.constant(np.rint(bias / factors).astype(bias.dtype), None, "bias"),
    )
    return x.apply_all(operator, *parameters, like=layer.outputs)


def _on_one_scale(layer: Layer, terms: Sequence[Term]) -> list[Term] | None:
    output = layer.outputs[0]
    is_rescaled = isinstance(layer.attributes, ops.Concat) and output.dtype == np.uint8
    if is_rescaled or all(tensor.quantization in (None, output.quantization) for tensor in layer.inputs):
        return None
    return in_float(layer, terms)


def _widened(layer: Layer, terms: Sequence[Term]) -> list[Term] | None:
    """LiteRT takes narrow integers to be quantized, so plain ones do their arithmetic in a wider type."""
    operator, dtype = layer.attributes, layer.inputs[0].dtype
    function = getattr(operator, "function", "")
    if isinstance(operator, Movement | ops.Resize) or not layer.inputs[0].is_integer:
        return None
    is_lacking = dtype == np.int64 and (type(operator) in LACKING_INT64 or function in LACKING_INT64)
    if is_lacking or dtype in (np.uint32, np.uint64):
        raise UnsupportedError(f"LiteRT has no kernel for it in {dtype}")
    if layer.inputs[0].bits > 16:
        return None
    wide = FLOAT32 if isinstance(operator, Pooling) and operator.kind == "max" else np.dtype(np.int32)
    inputs, outputs = (
        [TensorInfo(info.shape, wide) if info.dtype == dtype else info for info in side]
        for side in (layer.inputs, layer.outputs)
    )
    return in_types(layer, terms, inputs, outputs)
