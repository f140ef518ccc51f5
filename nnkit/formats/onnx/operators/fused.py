"""The fused operators that ONNX Runtime's optimizer and quantizer write, taken apart again."""

from typing import Any

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.node import Node, refuse
from nnkit.formats.onnx.operators.elementwise import clip, gelu
from nnkit.formats.onnx.operators.matrices import gemm, matmul
from nnkit.formats.onnx.operators.normalization import layer_normalization
from nnkit.formats.onnx.operators.quantized import dequantize, integer_matmul, quantize_dynamically
from nnkit.formats.onnx.operators.recurrent import recurrent
from nnkit.formats.onnx.operators.registry import CONVERTERS, converts
from nnkit.formats.onnx.operators.windowed import convolution
from nnkit.tensor import Tensor


def plus(node: Node, x: Tensor, addend: Tensor | None) -> Tensor:
    return node.add(x, addend) if addend else x


@converts("com.microsoft.FusedConv")
def fused_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "Identity",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Tensor:
    result = plus(node, convolution(node, x, w, bias, **attributes), addend)
    if activation == "Clip":
        return clip(node, result, *activation_params)
    return CONVERTERS[activation](node, result, **dict(zip(("alpha", "beta"), activation_params, strict=False)))


@converts("com.microsoft.FusedGemm")
def fused_gemm(node: Node, *inputs: Tensor, activation: str = "Identity", **attributes: Any) -> Tensor:
    parameters = {key.removeprefix("activation_"): attributes.pop(key) for key in list(attributes) if "_" in key}
    return CONVERTERS[activation](node, gemm(node, *inputs, **attributes), **parameters)


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    node: Node, a: Tensor, b: Tensor, *, alpha: float = 1.0, transA: int = 0, transB: int = 0, **batch_moves: int
) -> Tensor:
    refuse(any(batch_moves.values()), " or ".join(batch_moves))
    if transA or transB:
        product = node.apply(ops.BatchMatMul(transpose_a=bool(transA), transpose_b=bool(transB)), a, b)
    else:
        product = matmul(node, a, b)
    return product if alpha == 1 else node.multiply(product, alpha)


@converts("com.microsoft.BiasGelu")
def bias_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    return gelu(node, node.add(x, bias))


@converts("com.microsoft.FastGelu")
def fast_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(node, plus(node, x, bias), approximate="tanh")


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return node.apply(ops.Activation(function="swish", alpha=alpha), x)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = plus(node, node.add(x, skip), bias)
    return *layer_normalization(node, total, scale, shift, epsilon=epsilon), total


@converts("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = node.cast(integer_matmul(node, a, b, a_zero, b_zero), a_scale.dtype)
    return plus(node, node.multiply(sums, node.multiply(a_scale, b_scale)), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    node: Node, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    stored, a_scale, a_zero = quantize_dynamically(node, a)
    return scaled_integer_matmul(node, stored, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(node: Node, x: Tensor, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """The data is quantized as in ONNX Runtime. The hidden state stays in float."""
    weights, recurrent_weights, *rest, w_scale, w_zero, r_scale, r_zero = inputs

    def real(stored: Tensor, *parameters: Tensor) -> Tensor:
        scale, zero_point = (node.reshape(part, (stored.shape[0], 1, -1)) for part in parameters)
        steps = node.subtract(node.cast(stored, np.float32), node.cast(zero_point, np.float32))
        return node.transpose(node.multiply(steps, scale), (0, 2, 1))

    operands = real(weights, w_scale, w_zero), real(recurrent_weights, r_scale, r_zero)
    return recurrent(ops.Lstm, node, dequantize(node, *quantize_dynamically(node, x)), *operands, *rest, **attributes)
