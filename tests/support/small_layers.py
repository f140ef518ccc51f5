"""One-layer networks with seeded contents."""

import numpy as np

import nnkit as nk


def variable(builder, name, shape, dtype="int8", scale=0.05, zero_point=0):
    """An input, which is quantized unless `scale` is None or it is float."""
    is_quantized = scale is not None and np.dtype(dtype).kind in "iu"
    return builder.input(name, shape, dtype, nk.Quantization(scale, zero_point) if is_quantized else None)


def apply_to(operator, *inputs, **output):
    """A network of one layer, and its inputs. An array is a variable, and a Tensor a constant."""
    builder = nk.Builder()
    arrays = {f"x{index}": value for index, value in enumerate(inputs) if isinstance(value, np.ndarray)}
    tensors = [
        builder.input(f"x{index}", value.shape, value.dtype) if f"x{index}" in arrays else value
        for index, value in enumerate(inputs)
    ]
    results = builder.apply(operator, *tensors, name="y", **output)
    return builder.build(*(results if isinstance(results, tuple) else [results])), arrays


def on_quantized(operator, *shapes, dtype="int8", scale=0.05, zero_point=0, output=None):
    builder = nk.Builder()
    inputs = [variable(builder, f"x{i}", shape, dtype, scale, zero_point) for i, shape in enumerate(shapes)]
    results = builder.apply(operator, *inputs, name="y", quantization=output and nk.Quantization(*output))
    return builder.build(*(results if isinstance(results, tuple) else [results]))


def weighted(operator, shape, weights, *, dtype="int8", per_channel=False, scale=None, weight_zero_point=0):
    """A quantized convolution or dense layer. `scale`, from sums to outputs, by default leaves few saturated."""
    rng, builder = np.random.default_rng(0), nk.Builder()
    axis = operator.channel_axis
    channels, zero_point = weights[axis], {"int8": -5, "uint8": 120, "int16": 0}[dtype]
    scale = scale or 1 / (150 * np.sqrt(np.prod(weights) / channels))
    weight_scale = rng.uniform(0.005, 0.01, channels if per_channel else 1)
    steps = rng.integers(-127, 128, weights)
    stored, origin = (steps.astype(np.int8), 0) if dtype != "uint8" else ((steps + 128).astype(np.uint8), 128)
    w = builder.constant(stored, nk.Quantization(weight_scale, origin + np.asarray(weight_zero_point), axis))
    bias = rng.integers(-2000, 2000, channels).astype(np.int64 if dtype == "int16" else np.int32)
    b = builder.constant(bias, nk.Quantization(0.05 * weight_scale, 0, 0))
    x, output = (
        variable(builder, "x", shape, dtype, 0.05, zero_point),
        nk.Quantization(0.05 * weight_scale.max() / scale, zero_point),
    )
    return builder.build(builder.apply(operator, x, w, b, name="y", quantization=output))


def steps_apart(actual, expected):
    return int(np.abs(actual.astype(np.int64) - expected).max())
