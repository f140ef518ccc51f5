"""Float data with quantized weights: the data is quantized, its whole steps are summed, and the sums are scaled."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import convolution, depthwise, elementwise
from nnkit.backends.gpu_acc.families.epilogue import Fused
from nnkit.backends.gpu_acc.families.shapes import gpu_group, lanes_for, vector_defines
from nnkit.backends.gpu_acc.families.whole_sums import WholeSums, has_whole_weights
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, make_kernel, scratch
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Emitter, Layer
from nnkit.ops.weighted import WeightedSum, centred, has_blocks
from nnkit.tensor import Tensor, ceil_div

CPU_PARTS, GPU_PARTS = 8, 256  # of a row, at most
SHORTEST_PART = 16  # vectors


def takes(layer: Layer) -> bool:
    if not (isinstance(layer.attributes, WeightedSum) and layer.attributes.is_hybrid(layer.operands)):
        return False
    x, weights, *bias = layer.inputs
    return weights.is_constant and all(tensor.dtype == np.float32 for tensor in (x, *bias, *layer.outputs))


def parts(layer: Layer, device: Device, grow: Callable[[Fused], Fused] = lambda fused: fused) -> list[Layer | Task]:
    """`grow` may add later layers to the last kernel."""
    if not takes(layer):
        return []
    operator, (x, weights, *_), (y,) = layer.attributes, layer.inputs, layer.outputs
    assert isinstance(operator, WeightedSum)
    is_dense, asymmetric = isinstance(operator, ops.FullyConnected), operator.quantizes_asymmetrically(weights)
    steps, sums = scratch(y, "steps", x.shape), scratch(y, "sums", y.shape)
    scales = scratch(y, "scales", (*y.shape[:-1], 1) if is_dense else (x.shape[0], *(1,) * (y.rank - 1)))
    zero_points = scratch(y, "zero points", scales.shape)
    if in_blocks := has_blocks(weights):  # whose scales do not factor out of the sums
        factor, weight_scale = weights, 1.0
    else:
        factor = Tensor.constant(f"{y.name}/<weights>", centred(np.asarray(weights.value), weights, np.float32))
        weight_scale = weights.scale
    weight_scales = Tensor.constant(f"{y.name}/<weight scales>", np.asarray(weight_scale, np.float32))
    summing = Layer(sums.name, replace(operator, activation=None, weight_only=in_blocks), (steps, factor), (sums,))

    fused, written = Fused.of(summing), steps
    if has_whole_weights(summing):
        written, widened = scratch(y, "bytes", x.shape, np.uint8), scratch(y, "widened", x.shape)
        cast = Layer(widened.name, ops.Cast(dtype="float32"), (written,), (widened,))
        centring = Layer(steps.name, ops.Subtraction(), (widened, zero_points), (steps,))
        fused = WholeSums.through([cast, centring, summing])
    quantizing = _quantizing(layer, written, scales, zero_points, asymmetric, device)
    factors, product = [weight_scales, scales], []
    if not operator.scales_in_turn(weights):
        factors = [scratch(y, "both scales", np.broadcast_shapes(weight_scales.shape, scales.shape))]
        product = [Layer(factors[0].name, ops.Multiplication(), (weight_scales, scales), (factors[0],))]
    scaling = _scaling(layer, sums, factors)
    if not (family := next((family for family in (depthwise, convolution) if family.takes(summing)), None)):
        return [*quantizing, summing, *product, Task.fixed(elementwise.kernel(scaling, device), layer)]
    fused = replace(fused, layers=(*fused.layers, *product, *scaling), curve=(*product, *scaling), output=y)
    return [*quantizing, family.task(grow(fused), device)]


def _quantizing(
    layer: Layer, steps: Tensor, scales: Tensor, zero_points: Tensor, asymmetric: bool, device: Device
) -> list[Task]:
    """`steps` gets bytes, or floats with the zero point taken off."""
    x, rows = layer.inputs[0], scales.size
    length = x.size // rows
    lanes = lanes_for(length, device)
    sweep = max(ceil_div(length, lanes * (CPU_PARTS if device.is_cpu else GPU_PARTS)), SHORTEST_PART)
    schedule = Schedule(lanes, sweep=sweep)
    count = schedule.items_across(length)
    if not device.is_cpu:
        schedule = replace(schedule, work_group=gpu_group(device, count))
    bounds = scratch(scales, "bounds", (rows, count, 2))

    result = {"RESULT": "float" if steps.is_float else "uchar", "CENTRED": steps.is_float}

    def kernel(name: str, *arguments: Tensor) -> Kernel:
        return make_kernel(
            ["reals", name],
            device,
            schedule,
            defines={**vector_defines(x, length, device, schedule), "ASYMMETRIC": asymmetric, **result},
            sizes={"ROW_COUNT": rows, "LENGTH": length, "PART_COUNT": count},
            items=(count, rows),
            arguments=arguments,
        )

    kernels = kernel("extremes", x, bounds), kernel("quantize", x, bounds, steps, scales, zero_points)
    return [Task.fixed(one, layer) for one in kernels]


def _scaling(layer: Layer, sums: Tensor, factors: list[Tensor]) -> list[Layer]:
    """From the sums to the layer's output."""
    (_, _, *bias), (y,) = layer.inputs, layer.outputs
    assert isinstance(layer.attributes, WeightedSum)
    emitter = Emitter()
    for factor in factors:
        (sums,) = emitter.apply(sums.name, ops.Multiplication(), (sums, factor))
    offset = bias[0] if bias else Tensor.constant(f"{y.name}/<no bias>", np.float32(0))
    emitter.emit(y.name, ops.Addition(activation=layer.attributes.activation), (sums, offset), lambda _: [y])
    return emitter.layers
