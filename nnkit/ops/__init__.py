"""The operators. Each is defined once, by its attributes, its shape rule and its meaning in numpy."""

from nnkit.ops.arithmetic import Addition
from nnkit.ops.base import Operands, Operator
from nnkit.ops.conversion import Dequantize, Quantize
from nnkit.ops.convolution import Convolution2d, DepthwiseConvolution2d
from nnkit.ops.dense import FullyConnected
from nnkit.ops.layout import Reshape
from nnkit.ops.pooling import Pooling2d
from nnkit.ops.reduction import Mean
from nnkit.ops.softmax import Softmax

__all__ = [
    "Addition",
    "Convolution2d",
    "DepthwiseConvolution2d",
    "Dequantize",
    "FullyConnected",
    "Mean",
    "Operands",
    "Operator",
    "Pooling2d",
    "Quantize",
    "Reshape",
    "Softmax",
]
