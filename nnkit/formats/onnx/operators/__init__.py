"""ONNX's operators in terms of nnkit's.

A converter takes the node, then the node's inputs in order, then its attributes as keywords under ONNX's names.
So an attribute that it does not know is an error, and one that later became an input is a single parameter.
"""

from nnkit.formats.onnx.operators import (
    constants,
    control_flow,
    elementwise,
    encoders,
    fused,
    indexing,
    matrices,
    normalization,
    quantized,
    recurrent,
    reduction,
    resize,
    shaping,
    windowed,
)
from nnkit.formats.onnx.operators.registry import CONVERTERS, KEEP_QUANTIZATION

__all__ = [
    "CONVERTERS",
    "KEEP_QUANTIZATION",
    "constants",
    "control_flow",
    "elementwise",
    "encoders",
    "fused",
    "indexing",
    "matrices",
    "normalization",
    "quantized",
    "recurrent",
    "reduction",
    "resize",
    "shaping",
    "windowed",
]
