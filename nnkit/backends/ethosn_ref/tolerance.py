"""How far a convolution here may lie from LiteRT's, where that is more than one step."""

import math

import numpy as np

from nnkit.graph import Layer
from nnkit.judging.standard import Limit
from nnkit.ops.weighted import WeightedSum, centred
from nnkit.ops.windows import NO_PADDING
from nnkit.ops.winograd import winograd_sums

PROBE_SIDE = 8
MARGIN = 1.5  # over the largest error that the probes meet


def declared_tolerance(layer: Layer, winograd: bool) -> Limit:
    if winograd:
        return Limit(_winograd_steps(layer), "Winograd rounds its transformed data and weights to 8-bit mantissas")
    if layer.outputs[0].bits > 8:
        return Limit(2, "on 16-bit data, the last bit of a 16-bit multiplier is worth a step")
    return Limit(0)


def _winograd_steps(layer: Layer) -> int:
    """Arm's own test tolerance or, if this layer's weights and scales make more noise on random data, that."""
    conv, (data, weights) = layer.attributes, layer.inputs[:2]
    assert isinstance(conv, WeightedSum)
    assert weights.value is not None
    limits, (_, height, width, channels) = np.iinfo(data.dtype), weights.shape
    shape, rng = (height + PROBE_SIDE - 1, width + PROBE_SIDE - 1, channels), np.random.default_rng(0)
    probes = rng.integers(limits.min, limits.max + 1, shape), rng.choice([limits.min, limits.max], shape)
    steps = np.stack(probes) - data.zero_point, centred(weights.value, weights, np.int64)
    errors = winograd_sums(*steps, NO_PADDING) - winograd_sums(*steps, NO_PADDING, lossy=False)
    noise = np.abs(errors * conv.output_scale(layer.operands)).max()
    return max(2 if max(height, width) <= 3 else 3, math.ceil(MARGIN * noise + 0.5))
