"""Dynamic-range arithmetic, for a target that multiplies float data by the real values of quantized weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import ops
from nnkit.graph import Layer
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.legalize.terms import Term


def is_dynamic_range(layer: Layer) -> bool:
    if isinstance(layer.attributes, WeightedSum):
        return layer.attributes.is_hybrid(layer.operands)
    return layer.inputs[0].is_float and layer.inputs[1].quantization is not None


def rounding_data_first(layer: Layer, operator: Any, x: Term, weights: Term, *bias: Term) -> Term:
    """Rounds the data to the 8 bits that the layer would give it, and computes in float. Dense data must be rows."""
    axes: tuple[int, ...]
    if isinstance(operator, ops.BatchMatMul):
        axes, asymmetric = (-2 if operator.transpose_a else -1,), operator.asymmetric_inputs
        weights = weights.apply(ops.Dequantize())
    else:
        axes, asymmetric = (1,), operator.quantizes_asymmetrically(weights.tensor)
        operator = replace(operator, weight_only=True)
    return _rounded(x.astype(np.float32), axes, asymmetric).apply(operator, weights, *bias, like=layer.outputs[0])


def _rounded(x: Any, axes: tuple[int, ...], asymmetric: bool) -> Any:
    """The real values of `quantize_on_the_fly`."""
    low, high = (x.apply(ops.Reduce(function=function, axes=axes, keep_dims=True)) for function in ("min", "max"))
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    if not asymmetric:
        reach = np.where(high > low, np.maximum(-low, high), 127)
        return _round_half_away(x * (127 / reach)) * (reach / 127)
    scale = np.where(high > low, (high - low) / 255, 1)
    zero_point = _round_half_away(-128 - low / scale)
    return (_round_half_away(zero_point + x * (1 / scale)).clip(-128, 127) - zero_point) * scale


def _round_half_away(x: Any) -> Any:
    return (abs(x) + 0.5).apply(ops.ElementwiseUnary(function="floor")) * x.apply(ops.ElementwiseUnary(function="sign"))
