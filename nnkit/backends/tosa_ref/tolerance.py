"""The layers that may lie further from CpuRef than one step, or than 1e-4 of a float tensor's range."""

from typing import Any

import numpy as np

from nnkit import ops
from nnkit.graph.layer import Layer
from nnkit.ops.weighted import WeightedSum

PRODUCTS = (WeightedSum, ops.BatchMatMul, ops.UnidirectionalSequenceLstm)


def declared_tolerance(layer: Layer) -> dict[str, Any]:
    """The artifacts that `compare` reads."""
    if bound := _bound(layer):
        return {"tolerance": bound[0], "tolerance_reason": bound[1]}
    return {}


def _bound(layer: Layer) -> tuple[float, str] | None:
    if not layer.inputs:
        return None
    data, output = layer.inputs[0], layer.outputs[0]
    if isinstance(layer.attributes, PRODUCTS):
        if data.dtype.kind == "f" and any(tensor.quantization for tensor in layer.inputs):
            return 0.02, "dynamic range: TOSA has no float64, so a datum next to a tie may take the other 8-bit step"
        if data.dtype == np.int16:
            return 2, "TOSA scales a 48-bit sum by a 16-bit multiplier, whose last bit is worth a step"
    if output.dtype == np.float16:
        return 1e-3, "a float32 result next to a tie may round to the other float16"
    return None
