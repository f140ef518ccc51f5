"""The cycles that each accepted layer asks of the MCE, which multiplies and accumulates, and of the PLE."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nnkit import ops
from nnkit.graph import Layer
from nnkit.targets.ethos_n78.limits import RELUS, RESHUFFLED_BY_DMA, as_nhwc, is_global
from nnkit.targets.ethos_n78.options import ACCUMULATORS, BLOCKS, Block, listed
from nnkit.targets.ethos_n78.variants import Variant
from nnkit.tensor import Shape, ceil_div, round_up

# A tile of 2-D Winograd keeps four accumulators for each output. Every block has room for the 1-D form's two.
WINOGRAD_2D_BLOCKS = tuple(block for block in BLOCKS if 4 * math.prod(block) <= ACCUMULATORS)


class Algorithm(NamedTuple):
    winograd: bool
    reason: str

    @property
    def name(self) -> str:
        return "winograd" if self.winograd else "direct"


def transformed_sides(layer: Layer) -> list[int]:
    """The sides of the kernel along which Winograd works."""
    return [taps for taps in layer.inputs[1].shape[1:3] if taps > 1]


def obstacle_to_winograd(layer: Layer, enabled: bool, blocks: tuple[Block, ...]) -> str | None:
    conv = layer.attributes
    if not enabled:
        return "EnableWinograd is off"
    if not isinstance(conv, ops.Convolution2d):
        return "only ordinary convolutions use Winograd"
    if conv.stride != (1, 1):
        return f"Winograd needs a stride of 1, not {conv.stride}"
    if conv.dilation != (1, 1):
        return f"Winograd needs a dilation of 1, not {conv.dilation}"
    if layer.inputs[0].bits > 8:
        return "Winograd needs 8-bit data, not 16-bit"
    if not (sides := transformed_sides(layer)):
        return "Winograd saves nothing on a 1x1 kernel"
    if len(sides) == 2 and not set(blocks) & set(WINOGRAD_2D_BLOCKS):
        return f"2-D Winograd needs one of the blocks {listed(WINOGRAD_2D_BLOCKS)} in BlockConfigs"
    return None


def choose_algorithm(layer: Layer, enabled: bool, blocks: tuple[Block, ...]) -> Algorithm:
    if obstacle := obstacle_to_winograd(layer, enabled, blocks):
        return Algorithm(False, obstacle)
    sides = transformed_sides(layer)
    direct, winograd = math.prod(2 * taps for taps in sides), math.prod(4 * math.ceil(taps / 3) for taps in sides)
    counts = f"{winograd} multiplications a tile, and direct takes {direct}"
    return Algorithm(winograd < direct, f"{len(sides)}-D Winograd takes {counts}")


@dataclass(frozen=True)
class MceWork:
    """`channels` counts the input's, and is None for a depthwise convolution. `output` is NHWC."""

    kernel: Shape
    channels: int | None
    output: Shape

    def direct_cycles(self, npu: Variant) -> int:
        _, height, width, outputs = self.output
        taps = math.prod(self.kernel) * round_up(height, 4) * round_up(width, 2)
        if self.channels is None:
            return taps * round_up(outputs, npu.input_groups) // (8 * npu.input_groups)
        channel_pairs = round_up(self.channels, npu.input_groups) * round_up(outputs, npu.output_groups)
        return taps * channel_pairs // npu.macs_per_cycle

    def winograd_cycles(self, npu: Variant, block: Block) -> int:
        """The products and the transform of the weights run side by side."""
        assert self.channels
        _, height, width, outputs = self.output
        tile = Block(2, 4) if self.kernel[0] == 1 else Block(4, 2) if self.kernel[1] == 1 else Block(2, 2)
        pieces = math.prod(math.ceil(taps / 3) for taps in self.kernel)
        products = round_up(self.channels, npu.input_groups) * _count(tile, height, width) * 16 * pieces
        transform = 2 * self.channels * pieces * _count(block, height, width)
        return max(products // (8 * npu.input_groups), transform) * math.ceil(outputs / npu.output_groups)


@dataclass(frozen=True)
class PleKernel:
    """`blocks` holds those that it can work in, each with how many it can take at once. Some kernels use none."""

    cycles_per_patch: int
    blocks: Mapping[Block, tuple[int, ...]]

    def cycles(self, npu: Variant, x: Shape, output: Shape, block: Block | None) -> int:
        _, height, width, channels = x
        rounds = math.ceil(channels / (npu.engines * npu.ple_lanes))
        if not block:
            return _count(Block(4, 4), height, width) * rounds * self.cycles_per_patch
        patches = _count(Block(4, 4), round_up(height, block.height), round_up(width, block.width)) * rounds
        blocks = _count(block, *output[1:3]) * rounds
        choices = self.blocks[block]
        at_once = next((count for count in choices if count * block.width >= width), choices[-1])
        return patches * self.cycles_per_patch + 10 * blocks + 100 * (blocks // at_once)


def _count(block: Block, height: int, width: int) -> int:
    return math.ceil(height / block.height) * math.ceil(width / block.width)


_ANY_BLOCK = {**dict.fromkeys(BLOCKS, (1,)), Block(16, 8): (1, 2), Block(8, 8): (1, 2, 4)}
_HALVING_BLOCKS = {Block(16, 16): (1,), Block(32, 8): (1,), Block(16, 8): (2,), Block(8, 8): (4,)}
_SMALLEST_BLOCK = {Block(8, 8): (1,)}

PASSTHROUGH = PleKernel(6, _ANY_BLOCK)
DENSE_PASSTHROUGH = PleKernel(6, _SMALLEST_BLOCK)
DOWNSAMPLE = PleKernel(10, {**_HALVING_BLOCKS, Block(16, 8): (1, 2), Block(8, 8): (2, 4)})
INTERLEAVE = PleKernel(13, {Block(16, 16): (1,)})
MAX_POOL_2X2 = PleKernel(13, _HALVING_BLOCKS)
TRANSPOSE = PleKernel(14, {Block(8, 8): (1, 2, 4)})
ADD = PleKernel(15, {})
RESCALING_ADD = PleKernel(35, {})
LEAKY_RELU = PleKernel(37, _ANY_BLOCK)
MAX_POOL_3X3 = PleKernel(37, {Block(32, 8): (1,), Block(8, 8): (4,)})
MEAN = PleKernel(37, _SMALLEST_BLOCK)
MAX_POOL_1D = PleKernel(40, {})
SIGMOID = PleKernel(41, _ANY_BLOCK)
AVERAGE_POOL_3X3 = PleKernel(97, {})


@dataclass(frozen=True)
class Cost:
    """`missing_blocks` are those of which the layer needs one, if `BlockConfigs` leaves them all out."""

    mce: int = 0
    ple: int = 0
    block: Block | None = None
    algorithm: Algorithm | None = None
    missing_blocks: tuple[Block, ...] = ()

    def __add__(self, other: "Cost") -> "Cost":
        """The block and the algorithm shown are those of the first part that has any."""
        totals = self.mce + other.mce, self.ple + other.ple
        missing = self.missing_blocks or other.missing_blocks
        return Cost(*totals, self.block or other.block, self.algorithm or other.algorithm, missing)


@dataclass(frozen=True)
class Planner:
    """Of the allowed blocks it takes the one with the fewest MCE cycles, and then with the fewest PLE cycles."""

    npu: Variant
    winograd: bool
    blocks: tuple[Block, ...]

    def cost(self, layer: Layer) -> Cost:
        plan = PLANS.get(layer.op)
        return plan(self, layer.attributes, layer) if plan else Cost()

    def ple(self, kernel: PleKernel, x: Shape, output: Shape) -> Cost:
        return min(self._ple_choices(kernel, as_nhwc(x), as_nhwc(output)), key=lambda cost: cost.ple)

    def direct(self, work: MceWork, kernel: PleKernel = PASSTHROUGH) -> Cost:
        return replace(self.ple(kernel, work.output, work.output), mce=work.direct_cycles(self.npu))

    def identity(self, shape: Shape) -> Cost:
        """A 1x1 depthwise convolution: the NPU's way to rescale, clamp, pad and upsample."""
        return self.direct(MceWork((1, 1), None, as_nhwc(shape)))

    def convolution(self, work: MceWork, layer: Layer) -> Cost:
        direct = self.direct(work)
        if obstacle := obstacle_to_winograd(layer, self.winograd, self.blocks):
            return replace(direct, algorithm=Algorithm(False, obstacle))
        choices = (
            replace(cost, mce=work.winograd_cycles(self.npu, cost.block))
            for cost in self._ple_choices(PASSTHROUGH, work.output, work.output)
            if cost.block and (cost.block in WINOGRAD_2D_BLOCKS or len(transformed_sides(layer)) == 1)
        )
        best = min(choices, key=lambda cost: (cost.mce, cost.ple))
        reason = f"Winograd takes {best.mce:,} MCE cycles, and direct takes {direct.mce:,}"
        return replace(best if best.mce < direct.mce else direct, algorithm=Algorithm(best.mce < direct.mce, reason))

    def _ple_choices(self, kernel: PleKernel, x: Shape, output: Shape) -> list[Cost]:
        if not kernel.blocks:
            return [Cost(ple=kernel.cycles(self.npu, x, output, None))]
        allowed = [block for block in kernel.blocks if block in self.blocks]
        missing = () if allowed else tuple(kernel.blocks)
        return [
            Cost(ple=kernel.cycles(self.npu, x, output, block), block=block, missing_blocks=missing)
            for block in allowed or missing
        ]


def _convolution(plan: Planner, conv: Any, layer: Layer) -> Cost:
    x, weights = (tensor.shape for tensor in layer.inputs[:2])
    is_depthwise = layer.op == "DepthwiseConvolution2d" and x[3] == weights[3]
    cost = plan.convolution(MceWork(weights[1:3], None if is_depthwise else x[3], layer.outputs[0].shape), layer)
    if conv.stride == (2, 2) and layer.op != "TransposeConvolution2d":
        cost += plan.ple(INTERLEAVE, x, (1, ceil_div(x[1], 2), ceil_div(x[2], 2), 4 * x[3]))
    return cost


def _fully_connected(plan: Planner, _: Any, layer: Layer) -> Cost:
    """The driver reads the input as 4x4 patches in brick groups of 8x8x16, and counts only the groups' channels."""
    units, depth = layer.inputs[1].shape
    groups, patches = divmod(ceil_div(depth, 16), 64)
    return plan.direct(MceWork((1, 1), 16 * groups + min(patches, 16), (1, 1, 1, units)), DENSE_PASSTHROUGH)


def _on_ple(plan: Planner, kernel: PleKernel, layer: Layer) -> Cost:
    return plan.ple(kernel, layer.inputs[0].shape, layer.outputs[0].shape)


def _pooling(plan: Planner, pool: Any, layer: Layer) -> Cost:
    if pool.kind == "average":
        return _on_ple(plan, MEAN if is_global(pool, layer) else AVERAGE_POOL_3X3, layer)
    if pool.stride == (2, 2):
        return _on_ple(plan, (DOWNSAMPLE, MAX_POOL_2X2, MAX_POOL_3X3)[pool.kernel[0] - 1], layer)
    x, output = layer.inputs[0].shape, layer.outputs[0].shape
    passes = zip(pool.kernel[::-1], (x, (1, x[1], *output[2:])), strict=True)  # along the width, then the height
    return sum((plan.ple(MAX_POOL_1D, shape, output) for taps, shape in passes if taps > 1), Cost())


def _activation(plan: Planner, operator: Any, layer: Layer) -> Cost:
    if operator.function in RELUS:
        return plan.identity(layer.outputs[0].shape)
    return _on_ple(plan, LEAKY_RELU if operator.function == "leaky_relu" else SIGMOID, layer)


def _elementwise(plan: Planner, _: Any, layer: Layer) -> Cost:
    (a, b), output = layer.inputs, layer.outputs[0]
    if a.shape != b.shape:
        return Cost() if min(a.size, b.size) == 1 else plan.identity(output.shape)
    if layer.op == "Multiplication":
        return Cost()  # Arm gives its kernel no cost
    return _on_ple(plan, ADD if a.quantization == b.quantization == output.quantization else RESCALING_ADD, layer)


def _requantize(plan: Planner, _: Any, layer: Layer) -> Cost:
    return sum(
        (plan.identity(x.shape) for x in layer.inputs if x.quantization != layer.outputs[0].quantization), Cost()
    )


def _transpose(plan: Planner, operator: Any, layer: Layer) -> Cost:
    return Cost() if operator.permutation in RESHUFFLED_BY_DMA else _on_ple(plan, TRANSPOSE, layer)


PLANS: dict[str, Callable[[Planner, Any, Layer], Cost]] = {
    "Activation": _activation,
    "Addition": _elementwise,
    "Concat": _requantize,
    "Convolution2d": _convolution,
    "DepthToSpace": lambda plan, _, layer: plan.direct(
        MceWork((2, 2), layer.inputs[0].shape[3], layer.outputs[0].shape)
    ),
    "DepthwiseConvolution2d": _convolution,
    "FullyConnected": _fully_connected,
    "Mean": lambda plan, _, layer: plan.ple(MEAN, layer.inputs[0].shape, (1, 1, 1, layer.outputs[0].size)),
    "Multiplication": _elementwise,
    "Pad": lambda plan, _, layer: plan.identity(layer.outputs[0].shape),
    "Pooling2d": _pooling,
    "Quantize": _requantize,
    "Resize": lambda plan, _, layer: plan.identity(layer.outputs[0].shape),
    "Transpose": _transpose,
    "TransposeConvolution2d": _convolution,
}
