"""Which layers GpuAcc takes, and with which kernel."""

import math
from collections.abc import Callable

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc import simple, weighted
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph.layer import Layer
from nnkit.ops.weighted import WeightedSum

# None marks an operator whose output shares its input's buffer.
KERNELS: dict[str, Callable[[Layer, Device], Kernel] | None] = {
    "Addition": simple.addition,
    "Convolution2d": weighted.convolution,
    "DepthwiseConvolution2d": weighted.depthwise,
    "FullyConnected": weighted.convolution,
    "Mean": simple.mean,
    "Pooling2d": simple.pooling,
    "Quantize": simple.requantize,
    "Reshape": None,
    "Softmax": simple.softmax,
}
MAX_EXACT_TAPS = 2**24 // 255**2


def refusal(layer: Layer, device: Device) -> str | None:
    if layer.op not in KERNELS:
        return f"no kernel for {layer.op}"
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    is_float = x.dtype == y.dtype == np.float32
    if not (is_float or all(t.quantization and t.dtype.itemsize == 1 for t in (x, y))):
        return f"only float32 or quantized 8-bit data, not {x.dtype} to {y.dtype}"
    if not all(0 < tensor.size < 2**30 for tensor in (*layer.inputs, y)):
        return "a tensor is empty, or has 2**30 values or more"
    if isinstance(operator, WeightedSum):
        return _weighted_refusal(layer, device)
    if isinstance(operator, ops.Addition) and x.shape != layer.inputs[1].shape:
        return "no broadcasting"
    if isinstance(operator, ops.Mean) and set(np.diff(operator.sorted_axes(x.rank))) - {1}:
        return "the axes must be adjacent"
    if isinstance(operator, ops.Softmax) and operator.axis % x.rank != x.rank - 1:
        return "only along the last axis"
    return None


def _weighted_refusal(layer: Layer, device: Device) -> str | None:
    operator, (x, weights, *_) = layer.attributes, layer.inputs
    if not all(tensor.is_constant for tensor in layer.inputs[1:]):
        return "weights and bias must be constant"
    if np.ptp(weights.zero_point):
        return "the weights' channels must share one zero point"
    if getattr(operator, "groups", 1) != 1:
        return "no grouped convolutions"
    if isinstance(operator, ops.DepthwiseConvolution2d):
        if weights.shape[-1] != x.shape[-1]:
            return "the depth multiplier must be 1"
        if math.prod(weights.shape[1:3]) > MAX_EXACT_TAPS:
            return f"the kernel has more than {MAX_EXACT_TAPS} taps"
    if isinstance(operator, ops.FullyConnected) and x.quantization and not device.has_float64:
        return "LiteRT's rounding of dense layers needs float64, which the device lacks"
    return None
