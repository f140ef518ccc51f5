"""An accelerator whose accumulators are narrow, and saturate after every product. How many bits does a model need?

It does its own arithmetic, from a layer's weights, attributes and quantization. With 32 bits it is within one step of
CpuRef, which rounds twice where this rounds once.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import nnkit as nk


class NarrowAccumulator(nk.Backend):
    options = (nk.Option("AccumulatorBits", 32, "The width of an accumulator, its sign included.", range=(8, 32)),)

    def probe(self):
        return f"{self.settings['AccumulatorBits']}-bit saturating accumulators, in numpy"

    def is_layer_supported(self, layer):
        if layer.op not in ("Convolution2d", "FullyConnected") or getattr(layer.attributes, "groups", 1) != 1:
            return nk.Support(False, "only dense layers and ungrouped convolutions")
        if layer.op == "Convolution2d" and len(layer.inputs[0].shape) != 4:
            return nk.Support(False, "only convolutions of images")
        if layer.inputs[0].dtype not in (np.int8, np.uint8):
            return nk.Support(False, "only 8-bit data")
        return nk.Support(all(tensor.value is not None for tensor in layer.inputs[1:]), "weights must be constant")

    def create_workload(self, layer):
        data, weights, *bias = layer.inputs
        (output,) = layer.outputs
        limit = 2 ** (self.settings["AccumulatorBits"] - 1)
        # A row for each product of a sum, and a column for each output channel.
        matrix = weights.value.reshape(len(weights.value), -1).T.astype(np.int64) - weights.quantization.zero_point
        scale = data.quantization.scale * np.float64(weights.quantization.scale)

        def run(x):
            values = x.astype(np.int64) - data.quantization.zero_point
            if layer.op == "Convolution2d":
                values = patches(values, weights.shape[1:3], layer.attributes)
            rows = values.reshape(-1, len(matrix))
            sums = np.zeros((len(rows), matrix.shape[1]), np.int64)
            for column, taps in zip(rows.T, matrix, strict=True):
                sums = np.clip(sums + np.outer(column, taps), -limit, limit - 1)
            if bias:
                sums += bias[0].value  # in the wider output stage
            real = np.clip(sums * scale, *ACTIVATION_BOUNDS[layer.attributes.activation])
            return (output.quantize(real).reshape(output.shape),)

        return run


ACTIVATION_BOUNDS = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}


def patches(x, kernel, convolution):
    """What each output pixel sees, as [batch, row, column, kernel row, kernel column, channel]."""
    (stride_y, stride_x), (dilation_y, dilation_x) = convolution.stride, convolution.dilation
    extent = ((kernel[0] - 1) * dilation_y + 1, (kernel[1] - 1) * dilation_x + 1)
    windows = sliding_window_view(np.pad(x, ((0, 0), *convolution.padding, (0, 0))), extent, axis=(1, 2))
    return np.moveaxis(windows[:, ::stride_y, ::stride_x, :, ::dilation_y, ::dilation_x], 3, -1)


def get_backend_id():
    return "NarrowAccumulator"


def get_version():
    return (1, 0)


def backend_factory():
    return NarrowAccumulator()
