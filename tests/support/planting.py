"""Backends that are right in every layer but one, and the mistakes to plant in them.

Each mistake takes a layer and a random generator, and gives a workload, or None if it does not apply. They are written
apart from the experiments that must find them, and several variants have no experiment of their own.
"""

from dataclasses import replace

import numpy as np

import nnkit as nk
from nnkit import ops
from nnkit.ops.fused import finish
from nnkit.ops.weighted import WeightedSum
from nnkit.ops.winograd import winograd_sums


def backend_with(workloads):
    """`workloads` maps layer names to functions from the layer to its workload."""

    class Planted(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return workloads[layer.name](layer) if layer.name in workloads else layer.reference

    return Planted


def editing(edit):
    """A workload maker that changes the right output."""
    return lambda layer: lambda *arrays: (edit(layer.reference(*arrays)[0].copy()),)


def flipping_bits(output):
    return output ^ 21


def _sums(layer, x):
    weights, *bias = (tensor.value for tensor in layer.inputs[1:])
    return layer.attributes.integer_sums(layer.operands, x, weights, bias[0] if bias else None)


def _scale(layer):
    return layer.inputs[0].scale * np.asarray(layer.inputs[1].scale, np.float64) / layer.outputs[0].scale


def _stored(layer, steps):
    return (finish(np.asarray(steps).astype(np.int64), layer.attributes.activation, layer.outputs[0]),)


def _with_16_bits(layer, sums):
    fraction, exponent = np.frexp(_scale(layer).astype(np.float32))
    multiplier, shift = np.floor(fraction * 65536.0 + 0.5).astype(np.int64), (16 - exponent).astype(np.int64)
    return _stored(layer, (sums * multiplier + (1 << (shift - 1))) >> shift)


def _is_weighted(layer):
    return isinstance(layer.attributes, WeightedSum)


def rounding(layer, rng):
    mode = rng.choice(["single", "float", "even", "floor"])
    if mode in ("single", "float"):
        return lambda *arrays: layer.reference(*arrays, rounding=mode)
    to_integer = np.rint if mode == "even" else np.floor
    return _is_weighted(layer) and (lambda x: _stored(layer, to_integer(_sums(layer, x) * _scale(layer))))


def narrow_multiplier(layer, rng):
    if rng.random() < 0.5:
        return lambda *arrays: layer.reference(*arrays, rounding="16-bit")
    return _is_weighted(layer) and (lambda x: _with_16_bits(layer, _sums(layer, x)))


def winograd(layer, rng):
    if layer.op != "Convolution2d" or layer.attributes.stride != (1, 1) or layer.inputs[1].shape[1] == 1:
        return None
    data, weights, bias = layer.inputs

    def run(x):
        centred = x.astype(np.int64) - data.zero_point, weights.value.astype(np.int64)
        return _with_16_bits(layer, winograd_sums(*centred, layer.attributes.padding) + bias.value)

    return run


def missing_clamp(layer, rng):
    has_one = getattr(layer.attributes, "activation", None)
    return has_one and replace(layer, attributes=replace(layer.attributes, activation=None)).reference


def zero_point(layer, rng):
    offset, output = int(rng.choice([-9, -3, -1, 1, 2, 5, 17])), layer.outputs[0]
    if _is_weighted(layer) and rng.random() < 0.3:
        forgetful = replace(layer.inputs[0], quantization=nk.Quantization(layer.inputs[0].scale, 0))
        return replace(layer, inputs=(forgetful, *layer.inputs[1:])).reference
    limits = np.iinfo(output.dtype)
    return editing(lambda y: np.clip(y.astype(int) + offset, limits.min, limits.max).astype(y.dtype))(layer)


def padding(layer, rng):
    if not (_is_weighted(layer) and np.any(getattr(layer.attributes, "padding", 0))):
        return None
    value, (data, *constants) = int(rng.choice([0, 0, 37, -60])), layer.inputs

    def run(x):
        padded = np.pad(x, ((0, 0), *layer.attributes.padding, (0, 0)), constant_values=value)
        valid = replace(layer.attributes, padding=((0, 0), (0, 0)))
        return replace(layer, attributes=valid, inputs=(replace(data, shape=padded.shape), *constants)).reference(
            padded
        )

    return run


def channel_scales(layer, rng):
    if not (_is_weighted(layer) and np.size(layer.inputs[1].scale) > 1):
        return None
    data, weights, *bias = layer.inputs
    scale = np.array(weights.scale)
    if rng.random() < 0.4:
        scale[:] = scale[0]
    else:
        scale[rng.choice(len(scale), rng.integers(1, len(scale) // 2), replace=False)] *= rng.choice([0.5, 1.3, 2])
    wrong = replace(weights, quantization=nk.Quantization(scale, 0, weights.quantization.axis))
    return replace(layer, inputs=(data, wrong, *bias)).reference


def shift(layer, rng):
    axis = rng.choice([axis for axis, size in enumerate(layer.outputs[0].shape) if size > 1])
    by = rng.choice([-1, 1])
    return editing(lambda y: np.roll(y, by, axis))(layer)


def overflow(layer, rng):
    if not _is_weighted(layer):
        return None
    output, kind = layer.outputs[0], rng.choice(["output", "wrapping", "saturating"])

    def run(x):
        sums = _sums(layer, x)
        if kind == "output":
            return ((np.floor(sums * _scale(layer) + 0.5).astype(np.int64) + output.zero_point).astype(output.dtype),)
        narrow = sums.astype(np.int16) if kind == "wrapping" else np.clip(sums, -(2**15), 2**15 - 1)
        rounding = layer.attributes.litert_rounding(layer.operands)
        return _stored(layer, ops.fixed_point.rescale(narrow.astype(np.int64), _scale(layer), rounding))

    return run


MISTAKES = {
    "rounding mode": rounding,
    "16-bit multiplier": narrow_multiplier,
    "Winograd": winograd,
    "missing activation clamp": missing_clamp,
    "zero-point offset": zero_point,
    "padding": padding,
    "per-channel scales": channel_scales,
    "shifted output": shift,
    "overflow": overflow,
}
