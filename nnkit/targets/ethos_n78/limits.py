"""Which layers the Ethos-N78 accepts. A rule yields every limit that a layer breaks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph import Layer
from nnkit.targets.ethos_n78.variants import PLE_CODE_BYTES, Variant
from nnkit.tensor import Shape, Tensor, round_up

KERNEL_SIDES = {1, 2, 3, 5, 7, 9}
STRIDES = ((1, 1), (2, 2))
MEAN_SIZES = ((7, 7), (8, 8))
UNPADDED, PADDED_AFTER, PADDED_AROUND = ((0, 0), (0, 0)), ((0, 1), (0, 1)), ((1, 1), (1, 1))

RELUS = ("relu", "relu6", "relu_n1_to_1", "relu_0_to_1", "clip")
ACTIVATIONS = (*RELUS, "leaky_relu", "sigmoid", "tanh")
WINDOWED = ("Convolution2d", "DepthwiseConvolution2d", "TransposeConvolution2d", "Pooling2d", "DepthToSpace", "Resize")
RESHUFFLED_BY_DMA = ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2))


class Violation(NamedTuple):
    limit: str
    found: str
    allowed: str

    def __str__(self) -> str:
        return f"{self.limit} is {self.found} (allowed: {self.allowed})"


Violations = Iterator[Violation]


def violations_of(layer: Layer, npu: Variant) -> list[Violation]:
    if layer.op not in RULES:
        return [Violation("operator", layer.op, ", ".join(sorted(RULES)))]
    ranks = [tensor.rank for tensor in (*layer.inputs, *layer.outputs)]
    if max(ranks) > 4:
        return [Violation("rank", str(max(ranks)), "up to 4")]
    if layer.op in WINDOWED and ranks[0] != 4:
        return [Violation("rank", str(ranks[0]), "4")]
    general = (
        violation for tensor in (*layer.variable_inputs, *layer.outputs) for violation in _tensor(tensor, layer, npu)
    )
    return list(dict.fromkeys((*general, *RULES[layer.op](layer.attributes, layer, npu))))


def _tensor(tensor: Tensor, layer: Layer, npu: Variant) -> Violations:
    batch, _, width, channels = as_nhwc(tensor.shape)
    is_8_bit = tensor.quantization and tensor.bits == 8
    yield from check(is_8_bit, "data type", tensor.dtype, "quantized int8, uint8")
    yield from check(tensor.size, "number of values", 0, "1 or more")
    yield from check(batch == 1, "batch", batch, "1")
    yield from check(np.size(tensor.scale) == 1, "data quantization", "per channel", "per tensor")
    deepest = npu.sram_bytes // 64
    fits = channels <= deepest or width == 1 or layer.op == "FullyConnected"
    yield from check(fits, "number of channels", channels, f"up to {deepest} in {npu.sram_kib} KiB of SRAM")


def check(holds: object, limit: str, found: object, allowed: object) -> Violations:
    if not holds:
        yield Violation(limit, f"{found:.6g}" if isinstance(found, float) else str(found), str(allowed))


def keeps_quantization(layer: Layer) -> Violations:
    """For the operations that the driver cannot give an output quantization."""
    given, found = layer.inputs[0].quantization, layer.outputs[0].quantization
    yield from check(found == given, "output quantization", found, f"the input's, {given}")


def by(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def as_nhwc(shape: Shape) -> Shape:
    """Arm NN's backend makes every tensor 4-D: with a batch of 1 in front if need be, and then ones behind."""
    if 0 < len(shape) < 4 and shape[0] > 1:
        shape = (1, *shape)
    return (*shape, *(1,) * (4 - len(shape)))


def _convolution(conv: Any, layer: Layer, npu: Variant) -> Violations:
    kernel = layer.inputs[1].shape[1:3]
    yield from _sliding_sum(conv, layer, STRIDES)
    yield from check(max(kernel) <= 7 or conv.stride != (2, 2), "stride with a kernel side above 7", "2x2", "1x1")


def _depthwise(conv: Any, layer: Layer, npu: Variant) -> Violations:
    kernel, channels = layer.inputs[1].shape[1:3], layer.inputs[0].shape[-1]
    multiplier = layer.outputs[0].shape[-1] // channels
    yield from _sliding_sum(conv, layer, STRIDES)
    yield from check(kernel[0] == kernel[1], "depthwise kernel", by(kernel), "square")
    yield from check(kernel != (1, 1) or conv.stride != (2, 2), "stride with a 1x1 depthwise kernel", "2x2", "1x1")
    yield from check(1 in (multiplier, channels), "depth multiplier", multiplier, "1, or any on one input channel")


def _transposed(conv: Any, layer: Layer, npu: Variant) -> Violations:
    is_small = max(layer.inputs[1].shape[1:3]) <= 7
    yield from _sliding_sum(conv, layer, [(2, 2)])
    yield from check(is_small or conv.padding != UNPADDED, "padding with a kernel side above 7", "none", "SAME")
    is_within = all(extra <= after for extra, (_, after) in zip(conv.output_padding, conv.padding, strict=True))
    yield from check(is_within, "output padding", conv.output_padding, "at most the padding after")


def _fully_connected(_: Any, layer: Layer, npu: Variant) -> Violations:
    weights = layer.inputs[1]
    rows = layer.inputs[0].size // weights.shape[1]
    yield from _weighted_sum(layer)
    yield from check(rows == 1, "batch", rows, "1")
    yield from check(np.size(weights.scale) == 1, "weight quantization", "per channel", "per tensor")


def _mean(operator: Any, layer: Layer, npu: Variant) -> Violations:
    x = layer.inputs[0]
    axes = operator.sorted_axes(x.rank)
    yield from keeps_quantization(layer)
    yield from check(operator.keep_dims, "keep_dims", False, "True")
    if x.rank == 4 and axes == (1, 2):
        yield from check(x.shape[1:3] in MEAN_SIZES, "input size", by(x.shape[1:3]), "7x7, 8x8")
    else:
        yield from check(False, "axes", f"{axes} of rank {x.rank}", "(1, 2) of rank 4")


def _pooling(pool: Any, layer: Layer, npu: Variant) -> Violations:
    sizes = layer.inputs[0].shape[1:3]
    yield from keeps_quantization(layer)
    yield from check(pool.kind != "l2", "pooling kind", pool.kind, "max, average")
    yield from check(max(pool.window.dilation) == 1, "dilation", by(pool.window.dilation), "1x1")
    if pool.kind == "average":
        yield from _average(pool, layer, npu)
    elif pool.kind == "max":
        fits = min(np.subtract(sizes, pool.kernel)) >= 0
        yield from check(fits, "input size", by(sizes), f"at least the window, {by(pool.kernel)}")
        yield from check(pool.stride in STRIDES, "stride", by(pool.stride), "1x1, 2x2")
        if pool.stride == (1, 1):
            yield from _max_with_stride_1(pool, sizes, npu)
        if pool.stride == (2, 2):
            yield from _max_with_stride_2(pool, sizes)


def is_global(pool: Any, layer: Layer) -> bool:
    return pool.kernel == layer.inputs[0].shape[1:3] and pool.padding == UNPADDED


def _average(pool: Any, layer: Layer, npu: Variant) -> Violations:
    _, height, width, channels = layer.inputs[0].shape
    allowed = "3x3, or all of a 7x7 or 8x8 input"
    if is_global(pool, layer):
        yield from check(pool.kernel in MEAN_SIZES, "global average's size", by(pool.kernel), "7x7, 8x8")
    elif pool.kernel != (3, 3):
        yield from check(False, "average's window", by(pool.kernel), allowed)
    else:
        yield from check(pool.stride == (1, 1), "stride", by(pool.stride), "1x1")
        yield from check(pool.padding == PADDED_AROUND, "padding", pool.padding, "1 on every side")
        planes = 4 if channels > npu.input_groups else 2
        needed = planes * round_up(height, 8) * round_up(width, 8) + PLE_CODE_BYTES
        bank = npu.sram_bytes // npu.input_groups
        yield from check(needed <= bank, "use of an SRAM bank", f"{needed} bytes", f"up to {bank}")


def _max_with_stride_1(pool: Any, sizes: tuple[int, ...], npu: Variant) -> Violations:
    # An odd pixel of SAME padding may go before, after or on both sides.
    is_same = all(
        max(pad) == taps // 2 and sum(pad) >= taps - 1 for taps, pad in zip(pool.kernel, pool.padding, strict=True)
    )
    yield from check(is_same or pool.padding == UNPADDED, "padding", pool.padding, "VALID, SAME")
    largest = 17 if is_same else 9
    yield from check(max(pool.kernel) <= largest, "window", by(pool.kernel), "sides up to 9 if VALID, 17 if SAME")
    longest = (npu.sram_bytes - PLE_CODE_BYTES) // 2 // 128 // 8 * 8
    pooled = max((size for size, taps in zip(sizes, pool.kernel, strict=True) if taps > 1), default=0)
    yield from check(pooled <= longest, "pooled side", pooled, f"up to {longest}")


def _max_with_stride_2(pool: Any, sizes: tuple[int, ...]) -> Violations:
    if pool.kernel not in ((1, 1), (2, 2), (3, 3)):
        yield from check(False, "window with stride 2", by(pool.kernel), "1x1, 2x2, 3x3")
    elif pool.padding not in (UNPADDED, PADDED_AFTER):
        yield from check(False, "padding", pool.padding, "none, or 1 at the bottom and right")
    elif (side := pool.kernel[0]) > 1:
        is_padded = pool.padding == PADDED_AFTER
        parity = (side + is_padded) % 2
        allowed = f"{'odd' if parity else 'even'} sizes, for {'a padded' if is_padded else 'an unpadded'} {side}x{side}"
        yield from check(all(size % 2 == parity for size in sizes), "input size", by(sizes), allowed)
        yield from check(side == 2 or sizes[1] <= 417, "input width", sizes[1], "up to 417")


def _sliding_sum(conv: Any, layer: Layer, strides: Sequence[Shape]) -> Violations:
    kernel, groups = layer.inputs[1].shape[1:3], getattr(conv, "groups", 1)
    yield from _weighted_sum(layer)
    yield from check(set(kernel) <= KERNEL_SIDES, "kernel", by(kernel), "sides of 1, 2, 3, 5, 7, 9")
    yield from check(conv.stride in strides, "stride", by(conv.stride), ", ".join(map(by, strides)))
    yield from check(conv.dilation == (1, 1), "dilation", by(conv.dilation), "1x1")
    yield from check(groups == 1, "number of groups", groups, "1")
    yield from check(np.max(conv.padding) <= 7, "padding", conv.padding, "0 to 7 on each side")


def _weighted_sum(layer: Layer) -> Violations:
    (x, weights, *biases), output = layer.inputs, layer.outputs[0]
    yield from check(all(t.is_constant for t in layer.inputs[1:]), "source of weights or bias", "computed", "constant")
    if not (x.quantization and weights.quantization) or np.size(x.scale) > 1 or np.size(output.scale) > 1:
        return  # the limits on every tensor say it all
    product = x.scale * np.asarray(weights.scale, np.float64)
    scale = float(product.max() / output.scale)
    yield from check(weights.bits == 8, "weight type", weights.dtype, "int8, uint8")
    yield from check(scale < 65536, "input scale * weight scale / output scale", scale, "below 65536")
    for bias in biases:
        yield from check(bias.dtype == np.int32, "bias type", bias.dtype, "int32")
        yield from check(not np.any(bias.zero_point), "bias zero point", np.abs(bias.zero_point).max(), "0")
        found, wanted = np.broadcast_arrays(*np.atleast_1d(bias.scale if bias.quantization else product, product))
        for channel in np.flatnonzero(~np.isclose(found, wanted, rtol=0.01, atol=0))[:1]:
            allowed = f"input scale * weight scale, {wanted[channel]:.6g}"
            yield from check(False, "bias scale", float(found[channel]), allowed)


def _activation(operator: Any, layer: Layer, npu: Variant) -> Violations:
    function, output = operator.function, layer.outputs[0]
    yield from check(function in ACTIVATIONS, "activation", function, ", ".join(ACTIVATIONS))
    if function in RELUS:
        yield from keeps_quantization(layer)
    if function == "clip":
        yield from check(operator.alpha <= operator.beta, "lower bound", operator.alpha, f"up to {operator.beta}")
    if function == "leaky_relu":
        yield from check(0 < operator.alpha < 1, "alpha", operator.alpha, "above 0 and below 1")
    if function in ("sigmoid", "tanh") and output.quantization:
        steps, above_lowest = (256, 0) if function == "sigmoid" else (128, 128)
        zero_point = np.iinfo(output.dtype).min + above_lowest
        yield from check(np.allclose(output.scale * steps, 1), "output scale", output.scale, f"1/{steps}")
        yield from check(np.all(output.zero_point == zero_point), "output zero point", output.zero_point, zero_point)


def _elementwise(_: Any, layer: Layer, npu: Variant) -> Violations:
    """The driver makes a depthwise convolution of a constant for each channel, and a new quantization of a scalar."""
    (a, b), output = layer.inputs, layer.outputs[0]
    if a.shape == b.shape:
        return
    small, x = sorted((a, b), key=lambda tensor: (tensor.size, tensor.rank))
    is_rewritten = small.is_constant and small.size == math.prod(small.shape[-1:]) and x.shape == output.shape
    allowed = "equal shapes, or a constant that is a scalar or one value for each channel"
    yield from check(is_rewritten, "pair of shapes", f"{a.shape} and {b.shape}", allowed)
    if is_rewritten and small.size < x.shape[-1]:
        kept = "scale" if layer.op == "Addition" else "zero_point"  # the scalar goes into the other one
        before, after = getattr(x, kept), getattr(output, kept)
        limit = f"output {kept.replace('_', ' ')} with a scalar"
        yield from check(
            np.allclose(after, before, rtol=0, atol=1e-5), limit, after, f"the input's, {np.max(before):.6g}"
        )


def _requantize(_: Any, layer: Layer, npu: Variant) -> Violations:
    if layer.operands.all_quantized:
        least, scale = max(float(np.max(x.scale)) for x in layer.inputs) / 128, float(np.min(layer.outputs[0].scale))
        yield from check(scale > least, "output scale", scale, f"above input scale / 128, {least:.6g}")


def _split(operator: Any, layer: Layer, npu: Variant) -> Violations:
    rank = layer.inputs[0].rank
    yield from check(rank < 4 or operator.axis % rank, "axis", "0, the batch", "1, 2, 3")


def _concat(operator: Any, layer: Layer, npu: Variant) -> Violations:
    yield from _split(operator, layer, npu)
    yield from _requantize(operator, layer, npu)


def _resize(_: Any, layer: Layer, npu: Variant) -> Violations:
    (_, height, width, channels), after = layer.inputs[0].shape, layer.outputs[0].shape
    for side, size, found in (("height", height, after[1]), ("width", width, after[2])):
        yield from check(found in (2 * size - 1, 2 * size), f"output {side}", found, f"{2 * size - 1}, {2 * size}")
    yield from check(after[3] == channels, "number of output channels", after[3], str(channels))


def _pad(pad: Any, layer: Layer, npu: Variant) -> Violations:
    x, output = layer.inputs[0], layer.outputs[0]
    is_spatial = x.rank == 4 and not any((*pad.padding[0], *pad.padding[3]))
    yield from check(is_spatial, "padding", pad.padding, "on height and width only")
    yield from check(np.max(pad.padding, initial=0) <= 7, "padding", pad.padding, "0 to 7 on each side")
    yield from check(pad.mode == "constant", "padding mode", pad.mode, "constant")
    yield from check(np.all(output.quantize(pad.value) == output.zero_point), "padding value", pad.value, "0")
    yield from keeps_quantization(layer)


def _depth_to_space(operator: Any, layer: Layer, npu: Variant) -> Violations:
    yield from check(operator.block == 2, "block size", operator.block, "2")
    yield from check(not operator.channel_major, "channel order", "CRD", "DCR")


def _transpose(operator: Any, layer: Layer, npu: Variant) -> Violations:
    order, shape = operator.permutation, as_nhwc(layer.inputs[0].shape)
    yield from check(len(order) < 4 or order[0] == 0, "permutation", order, "any that leaves the batch first")
    if order in RESHUFFLED_BY_DMA:
        needed = 0 if order == (0, 1, 2, 3) else _brick_bytes(shape)
    else:  # the input, the output, an identity's weights and the PLE's code
        loaded = shape if order == (0, 2, 1, 3) else (1, shape[2], shape[3], shape[1])
        needed = 2 * _brick_bytes(loaded) + 59 * loaded[3] + PLE_CODE_BYTES * npu.input_groups
    found = f"{needed} bytes for {by(shape)}"
    yield from check(needed <= npu.sram_bytes, "use of SRAM", found, f"up to {npu.sram_bytes}")


def _brick_bytes(shape: Shape) -> int:
    return round_up(shape[1], 8) * round_up(shape[2], 8) * round_up(shape[3], 16)


RULES: dict[str, Callable[[Any, Layer, Variant], Violations]] = {
    "Activation": _activation,
    "Addition": _elementwise,
    "Concat": _concat,
    "Convolution2d": _convolution,
    "DepthToSpace": _depth_to_space,
    "DepthwiseConvolution2d": _depthwise,
    "FullyConnected": _fully_connected,
    "Mean": _mean,
    "Multiplication": _elementwise,
    "Pad": _pad,
    "Pooling2d": _pooling,
    "Quantize": _requantize,
    "Reshape": lambda *_: iter(()),
    "Resize": _resize,
    "Splitter": _split,
    "Transpose": _transpose,
    "TransposeConvolution2d": _transposed,
}
