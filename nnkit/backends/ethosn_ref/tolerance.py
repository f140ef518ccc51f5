"""How far a convolution here may lie from LiteRT's, where that is more than one step."""

import math
from typing import Any

import numpy as np

from nnkit.backends.ethosn_ref.algorithm import transformed_sides
from nnkit.graph.layer import Layer
from nnkit.ops.weighted import WeightedSum, centred
from nnkit.ops.winograd import rounding_noise

DEVIATIONS = 4


def declared_tolerance(layer: Layer, winograd: bool) -> dict[str, Any]:
    """The artifacts that `compare` reads."""
    if winograd:
        reason = "Winograd rounds its transformed data and weights to 8-bit mantissas"
        return {"tolerance": _winograd_steps(layer), "tolerance_reason": reason}
    if layer.outputs[0].dtype.itemsize > 1:
        return {
            "tolerance": 2,
            "tolerance_reason": "on 16-bit data, the last bit of a 16-bit multiplier is worth a step",
        }
    return {}


def _winograd_steps(layer: Layer) -> int:
    """Arm's own test tolerance or, if this layer's weights and scales make more noise, that."""
    conv, (data, weights) = layer.attributes, layer.inputs[:2]
    assert isinstance(conv, WeightedSum)
    assert weights.value is not None
    limits = np.iinfo(data.dtype)
    reach = max(limits.max - data.zero_point, data.zero_point - limits.min)
    noise = rounding_noise(centred(weights.value, weights, np.int64), reach) * conv.output_scale(layer.operands)
    return max(2 if max(transformed_sides(layer)) <= 3 else 3, math.ceil(DEVIATIONS * noise.max()))
