"""3x3 convolutions by Winograd's algorithm, on a CPU: a schedule that a convolution may have."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.convolution_schedules import TILES, Product, packed
from nnkit.backends.gpu_acc.families.epilogue import EPILOGUE_FILES, Fused
from nnkit.backends.gpu_acc.families.shapes import image_sizes, lanes_for, vector_defines
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, Views, make_kernel, view_of
from nnkit.tensor import ceil_div, round_up

LEAST_DEPTH, MOST_DEPTH = 8, 512
SURE_DEPTH, SURE_TILES = 32, 8  # from which the transforms, and weights of 16/9 the size, are sure to pay
ALL_AT_ONCE = 12  # tiles
TWICE_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)


def suits(fused: Fused, product: Product, device: Device) -> bool:
    """Transformed bytes need 16 bits, so an 8-bit dot product does better without."""
    window = fused.window
    is_plain = (window.kernel, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    if not (is_plain and device.is_cpu and product.pack < 4 and LEAST_DEPTH <= product.depth <= MOST_DEPTH):
        return False
    return not fused.x.quantization or 4 * 255 * int(np.abs(fused.weights).sum(axis=1).max()) < 2**31


def is_the_default(fused: Fused, product: Product) -> bool:
    """Only for integers, which it leaves as they are."""
    is_large = min(product.depth, product.channels) >= SURE_DEPTH and _tiles(fused) >= SURE_TILES
    return bool(fused.x.quantization) and is_large and 16 * _tiles(fused) < 0.7 * 9 * product.pixels


def schedules(fused: Fused, product: Product, device: Device) -> Iterator[Schedule]:
    """The likeliest first."""
    lanes, tiles, cores = lanes_for(product.channels, device), _tiles(fused), device.handle.max_compute_units

    def cost(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        return round_up(tiles, rows) * round_up(product.channels, vectors * lanes) * (1 + 0.6 / rows + 0.3 / vectors)

    ranked = sorted(TILES[device.registers], key=cost)
    if tiles <= ALL_AT_ONCE:  # then fetching the weights is most of the work, and should overlap with the rest
        ranked.insert(0, (tiles, min(device.registers * 3 // 4 // tiles, 4)))
    for rows, vectors in ranked[:2]:
        blocks = ceil_div(product.channels, vectors * lanes)
        parts = ceil_div(4 * cores, ceil_div(tiles, rows))  # each of which transforms the inputs again
        parts = round_up(parts, cores) if product.channels > 2 * tiles else parts
        schedule = Schedule(lanes, rows, vectors, sweep=ceil_div(blocks, parts), steps=2, winograd=True)
        yield from (schedule, replace(schedule, sweep=ceil_div(schedule.sweep, 4)))


def kernel(fused: Fused, product: Product, device: Device, schedule: Schedule, views: Views | None) -> Kernel:
    block = schedule.vectors * schedule.lanes
    blocks = ceil_div(product.channels, block)
    taps = fused.weights.reshape(product.channels, 9, product.depth)
    weights = (np.kron(TWICE_G, TWICE_G) @ taps).astype(taps.dtype)
    epilogue, x = fused.epilogue(schedule.lanes, blocks * block, views), view_of(fused.x, views, product.depth)
    defines = {"PACK": product.pack, "MOST_DEPTH": MOST_DEPTH, **epilogue.defines}
    sizes = {"TILES": _tiles(fused), "DEPTH": ceil_div(product.depth, product.pack), "BLOCKS": blocks}
    return make_kernel(
        [*EPILOGUE_FILES, "dot", "winograd"],
        device,
        schedule,
        defines={**vector_defines(fused.output, product.channels, device, schedule), **defines},
        sizes={
            **sizes,
            **image_sizes(fused.window, fused.x.shape, fused.output.shape),
            **x.sizes("IN"),
            **epilogue.sizes,
        },
        items=(1, ceil_div(_tiles(fused), schedule.rows), ceil_div(blocks, schedule.sweep)),
        arguments=(x.host, fused.blank(product.depth), packed(weights, block, product.pack), *epilogue.arguments),
    )


def _tiles(fused: Fused) -> int:
    batch, height, width, _ = fused.output.shape
    return batch * ceil_div(height, 2) * ceil_div(width, 2)
