"""The EthosnRef backend: what the NPU computes for a layer, and how far that may lie from LiteRT's result."""

import math
from functools import cached_property, partial

import numpy as np

from nnkit import ops
from nnkit.extras import Run
from nnkit.graph import Layer
from nnkit.judging.standard import Limit
from nnkit.ops.accumulators import stored_sums
from nnkit.ops.fixed_point import round_once, split_scale
from nnkit.ops.fused import finish
from nnkit.ops.weighted import WeightedSum, centred
from nnkit.ops.windows import NO_PADDING
from nnkit.ops.winograd import winograd_sums
from nnkit.runtime import Backend, Option, Support, Workload
from nnkit.targets.ethos_n78.costs import choose_algorithm
from nnkit.targets.ethos_n78.options import OPTIONS, Block, parse_blocks

CONVOLUTIONS = (ops.Convolution2d, ops.DepthwiseConvolution2d, ops.TransposeConvolution2d)

PROBE_SIDE = 8
MARGIN = 1.5  # over the largest error that the probes meet


class EthosnRef(Backend):
    options = (
        *OPTIONS,
        Option(
            "AveragePooling",
            "Firmware",
            "The NPU's firmware adds a half and rounds down. Arm NN's EthosnRef cuts towards zero instead, "
            "which makes most negative averages a step too high.",
            choices=("Firmware", "ArmNN"),
        ),
    )

    def probe(self) -> str:
        _ = self._blocks  # a typo must warn even if no layer comes here
        return "Ethos-N arithmetic in numpy"

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = _refusal(layer)
        return Support(reason is None, reason or "")

    def create_workload(self, layer: Layer) -> Run:
        if isinstance(layer.attributes, ops.Pooling2d):
            return partial(average_pool, layer, self.settings["AveragePooling"] == "ArmNN")
        algorithm = choose_algorithm(layer, self.settings["EnableWinograd"], self._blocks)
        limit, why = declared_tolerance(layer, algorithm.winograd)
        run = partial(convolve, layer, algorithm.winograd)
        return Workload(
            run, tolerance=limit, tolerance_reason=why, algorithm=algorithm.name, algorithm_reason=algorithm.reason
        )

    @cached_property
    def _blocks(self) -> tuple[Block, ...]:
        return parse_blocks(self.settings["BlockConfigs"])


def _refusal(layer: Layer) -> str | None:
    operator = layer.attributes
    is_average = isinstance(operator, ops.Pooling2d) and operator.kind == "average"
    if not (is_average or isinstance(operator, CONVOLUTIONS)):
        return "only convolutions and average pooling"
    for tensor in (*layer.inputs[:2], *layer.outputs):
        if not tensor.quantization or tensor.dtype.name not in ("int8", "uint8", "int16"):
            return f"only quantized int8, uint8 and int16 data, not {tensor}"
    if any(
        tensor.quantization and tensor.quantization.axis is not None for tensor in (layer.inputs[0], *layer.outputs)
    ):
        return "only weights may be quantized per channel"
    if layer.inputs[0].rank != 4:
        return "only windows of two dimensions"
    if isinstance(operator, ops.Pooling2d):
        return None if operator.is_plain(layer.operands) else "pooling cannot rescale, dilate or count its padding"
    if getattr(operator, "groups", 1) != 1:
        return "no grouped convolutions"
    if not layer.inputs[1].is_constant:
        return "the weights must be constant"
    if not layer.outputs[0].scale or multiplier_and_shift(layer)[1].min() < 0:
        return "input scale * weight scale / output scale must be below 65536"
    return None


def multiplier_and_shift(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The unsigned 16-bit multiplier, from a scale computed in float32."""
    x, weights = layer.inputs[:2]
    scale = np.float32(x.scale) * np.asarray(weights.scale, np.float32) / np.float32(layer.outputs[0].scale)
    return split_scale(scale, bits=16)


def convolve(layer: Layer, winograd: bool, *arrays: np.ndarray) -> tuple[np.ndarray]:
    conv, output = layer.attributes, layer.outputs[0]
    assert isinstance(conv, WeightedSum)
    x, weights, *bias = layer.with_constants(arrays)
    if winograd:
        assert isinstance(conv, ops.Convolution2d)
        steps = centred(x, layer.inputs[0], np.int64), centred(weights, layer.inputs[1], np.int64)
        sums = np.clip(winograd_sums(*steps, conv.padding), -(2**31), 2**31 - 1) + sum(bias)
    elif all(tensor.bits == 8 for tensor in (*layer.inputs[:2], output)) and bias and bias[0].dtype == np.int32:
        multiplier, shift = multiplier_and_shift(layer)  # such sums are small enough to take it in 31 bits
        sums, scale = conv.exact_sums(layer.operands, x, weights), np.ldexp(multiplier, -shift)
        return (stored_sums(sums, bias[0], scale, "single", conv.activation, output),)
    else:
        sums = conv.integer_sums(layer.operands, x, weights, bias[0] if bias else None)
    limit = 2**8 if output.bits == 8 else 2**15
    scaled = np.clip(round_once(sums, *multiplier_and_shift(layer)), -limit, limit - 1)
    return (finish(scaled, conv.activation, output),)


def average_pool(layer: Layer, truncates: bool, x: np.ndarray) -> tuple[np.ndarray]:
    pool, output = layer.attributes, layer.outputs[0]
    assert isinstance(pool, ops.Pooling2d)
    sums, counts = pool.sums_and_counts(x.astype(np.int64))
    nudged = sums + counts // 2
    averages = np.sign(nudged) * (np.abs(nudged) // counts) if truncates else nudged // counts
    return (finish(averages - output.zero_point, pool.activation, output),)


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
