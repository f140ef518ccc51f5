"""Convolutions, also as dense layers and as depthwise ones with one input channel."""

import math
from functools import partial

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families import winograd
from nnkit.backends.gpu_acc.families.convolution_schedules import (
    Product,
    alternatives,
    default_schedule,
    packed,
    stage_row,
)
from nnkit.backends.gpu_acc.families.epilogue import EPILOGUE_FILES, POINTWISE, Fused, is_plain_weighted_sum
from nnkit.backends.gpu_acc.families.shapes import image_sizes, tap_sizes, vector_defines
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, Views, make_kernel, view_of
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Layer
from nnkit.tensor import ceil_div, round_up

HALF_TOLERANCE = 2**-8  # of the range: four times float16's resolution


def takes(layer: Layer) -> bool:
    operator = layer.attributes
    is_dense = isinstance(operator, ops.FullyConnected)
    is_whole = isinstance(operator, ops.Convolution2d) and operator.groups == 1
    is_grey = isinstance(operator, ops.DepthwiseConvolution2d) and layer.inputs[0].shape[-1] == 1
    return (is_dense or ((is_whole or is_grey) and layer.inputs[0].rank == 4)) and is_plain_weighted_sum(layer)


def task(fused: Fused, device: Device) -> Task:
    taps = math.prod(fused.window.kernel)
    depth = fused.core.inputs[1].size // (fused.channels * taps)
    pack = device.pack if fused.x.quantization else 1
    product = Product(
        fused.output.size // fused.channels, fused.channels, taps, depth, pack, fused.x.dtype == np.float16
    )
    kernel, direct = partial(_kernel, fused, product, device), default_schedule(product, device)
    fast = [*winograd.schedules(fused, product, device)] if winograd.suits(fused, product, device) else []
    default = fast[0] if fast and winograd.is_the_default(fused, product) else direct

    def others(level: int) -> list[Schedule]:
        return [direct, *fast[: 2 * level], *alternatives(product, device, level)]

    tolerance = HALF_TOLERANCE * _multiplies_halves(fused, device)
    return Task(fused.layers, kernel, default, others, tolerance=tolerance, viewable=fused.viewable)


def _multiplies_halves(fused: Fused, device: Device) -> bool:
    return fused.x.dtype == fused.core.inputs[1].dtype == np.float16 and device.multiplies_halves


def _kernel(fused: Fused, product: Product, device: Device, schedule: Schedule, views: Views | None = None) -> Kernel:
    if schedule.winograd:
        return winograd.kernel(fused, product, device, schedule, views)
    window, (members, tiles, parts) = fused.window, schedule.work_group
    block = schedule.vectors * members * schedule.lanes
    blocks = ceil_div(product.channels, block)
    weights, zero_point = _stored_weights(fused, product.pack, device)
    weights = weights.reshape(product.channels, 1 if schedule.staged else product.taps, -1)
    ones = np.arange(round_up(weights.shape[-1], 64)) < weights.shape[-1]
    offsets = device.dot_offset * weights.sum(axis=(1, 2)) if product.pack == 4 else 0
    epilogue, x = fused.epilogue(schedule.lanes, blocks * block, views, offsets), view_of(fused.x, views, product.depth)

    defines = {
        **vector_defines(fused.output, product.channels, device, schedule),
        **epilogue.defines,
        "PACK": product.pack,
        "HALF_PRODUCTS": weights.dtype == np.float16,
        "POINTWISE": window == POINTWISE,
        "SUMS_INPUTS": zero_point != 0,
        "ALIGNED_INPUT": product.depth % 4 == 0 and not device.is_cpu,
        "GROUP_H": tiles if members > 1 else 1,
        "PARTS": parts,
        "STAGE_ROW": stage_row(product, schedule) if schedule.staged else 0,
    }
    sizes = {"DEPTH": ceil_div(weights.shape[-1], product.pack), "BLOCKS": blocks, "WEIGHT_ZERO_POINT": zero_point}
    if window == POINTWISE:
        defines |= tap_sizes(window)
        sizes |= image_sizes(window, (1, 1, product.pixels, product.depth), (1, 1, product.pixels, product.channels))
    else:
        sizes |= tap_sizes(window) | image_sizes(window, fused.x.shape, fused.output.shape)
    blank = fused.blank(window.kernel[1] * product.depth)
    return make_kernel(
        [*EPILOGUE_FILES, "dot", "patches", "convolution"],
        device,
        schedule,
        defines=defines,
        sizes={**sizes, **x.sizes("IN"), **epilogue.sizes},
        items=(members, ceil_div(product.pixels, schedule.rows), ceil_div(blocks, schedule.sweep) * parts),
        arguments=(x.host, blank, packed(weights, block, product.pack), ones, *epilogue.arguments),
    )


def _stored_weights(fused: Fused, pack: int, device: Device) -> tuple[np.ndarray, int]:
    """As the kernel multiplies by them, and their zero point there. Steps from it may not fit a signed byte."""
    if pack < 4:
        return fused.weights.astype(np.float16) if _multiplies_halves(fused, device) else fused.weights, 0
    zero_point = max(-128 - int(fused.weights.min()), 0) + min(127 - int(fused.weights.max()), 0)
    return (fused.weights + zero_point).astype(np.int8), zero_point
