"""The schedules of a convolution: the default, from a rough model of its cost, and those that tuning tries."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnkit.backends.gpu_acc.device import PORTABLE_LANES, Device
from nnkit.backends.gpu_acc.families.shapes import GPU_GROUP, gpu_group, lane_choices, lanes_for
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.tensor import ceil_div, round_up

# (rows, vectors) whose sums fit 16 and 32 vector registers. The lists are short so that layers share builds.
TILES = {
    16: ((6, 2), (4, 2), (3, 3), (8, 1), (1, 4)),
    32: ((6, 4), (8, 2), (8, 1), (1, 4)),
}
FLOAT_TILES = ((6, 2), (4, 2), (4, 3), (8, 1), (1, 4))  # for 16 registers: floats need none for their products
MORE_TILES = {
    16: ((5, 2), (4, 3), (2, 4), (12, 1), (4, 1), (2, 2), (1, 8), (1, 1)),
    32: ((7, 3), (4, 4), (5, 5), (4, 6), (8, 3), (5, 4), (12, 2), (7, 2), (4, 2), (16, 1), (2, 4), (1, 8), (1, 1)),
}
CACHED_WEIGHTS = 2**17  # bytes that one item sweeps at most, so that the next finds them in its core's cache
PRIVATE_STAGE = 2**17  # bytes
SHORTEST_STAGE_ROW = 2048  # a common length, so that layers share builds
GPU_TILES = ((1, 1), (2, 1), (4, 1), (4, 2))
SPLIT_GROUP = 128  # items in a group that splits its sums
SHORTEST_PART = 4  # steps
BUSY_GPU = 256  # work items for each compute unit, below which smaller tiles pay


@dataclass(frozen=True)
class Product:
    """[pixels, taps * depth] times [taps * depth, channels], with `pack` values to a 32-bit lane."""

    pixels: int
    channels: int
    taps: int
    depth: int
    pack: int
    has_halves: bool

    @property
    def steps(self) -> int:
        return ceil_div(self.taps * self.depth, self.pack)


def default_schedule(product: Product, device: Device) -> Schedule:
    return _ranked(product, device)[0]


def alternatives(product: Product, device: Device, level: int) -> list[Schedule]:
    """What a tuning level adds."""
    added = _cpu_alternatives(product, device, level) if device.is_cpu else _gpu_alternatives(product, device, level)
    return [schedule for schedule in added if _fits(product, device, schedule)]


def packed(weights: np.ndarray, block: int, pack: int) -> np.ndarray:
    """From [channel, tap, depth] to the order of reading: [block, tap, depth / pack, channel in the block, pack]."""
    channels, taps, depth = weights.shape
    padded = np.zeros((round_up(channels, block), taps, round_up(depth, pack)), weights.dtype)
    padded[:channels, :, :depth] = weights
    lanes = padded.view(np.int32) if pack > 1 else padded
    return lanes.reshape(-1, block, taps, ceil_div(depth, pack)).transpose(0, 2, 3, 1)


def stage_row(product: Product, schedule: Schedule) -> int:
    """Values in a staged patch, with room for a vector too many. The odd part keeps rows in different cache sets."""
    length = product.taps * product.depth
    if schedule.work_group[0] > 1:
        return round_up(length, 4) + 4
    return max(SHORTEST_STAGE_ROW, 1 << (length - 1).bit_length()) + 64


def _fits(product: Product, device: Device, schedule: Schedule) -> bool:
    nbytes = schedule.staged * schedule.rows * stage_row(product, schedule) * 4 // product.pack
    if device.is_cpu:
        return nbytes <= PRIVATE_STAGE
    if not device.allows_group(schedule.work_group):
        return False
    is_shared = schedule.work_group[0] > 1
    return not nbytes or (is_shared and nbytes * schedule.work_group[1] <= device.handle.local_mem_size // 2)


def _ranked(product: Product, device: Device) -> list[Schedule]:
    if not device.is_cpu:
        return _gpu_ranked(product, device)
    lanes = lanes_for(product.channels, device)
    tiles = FLOAT_TILES if _is_short_of_loads(product, device) else TILES[device.registers]
    schedules = (_cpu_schedule(product, device, lanes, *tile) for tile in tiles)
    return sorted(schedules, key=functools.partial(_cpu_cost, product, device))


def _is_short_of_loads(product: Product, device: Device) -> bool:
    """Without AVX-512, a float's multiply-add is one instruction, and the load of its input another."""
    return product.pack == 1 and device.registers == 16


def _cpu_cost(product: Product, device: Device, schedule: Schedule) -> float:
    rows, vectors = schedule.rows, schedule.vectors
    tiles = ceil_div(product.pixels, rows) * ceil_div(product.channels, vectors * schedule.lanes)
    loads = 1.4 * (rows + vectors) * _is_short_of_loads(product, device)
    step = max(rows * vectors, 8, loads) + 0.3 * rows + 0.6 * vectors  # multiply-adds or their latency, then loads
    return tiles * (product.steps * step + rows * vectors * (3 if product.pack == 1 else 10) + 20)


def _cpu_schedule(product: Product, device: Device, lanes: int, rows: int, vectors: int) -> Schedule:
    blocks, tiles = ceil_div(product.channels, vectors * lanes), ceil_div(product.pixels, rows)
    cores, weight_bytes = device.handle.max_compute_units, 4 * product.steps * blocks * vectors * lanes
    parts = max(ceil_div(weight_bytes, CACHED_WEIGHTS), ceil_div(6 * cores, tiles))
    if product.channels > 2 * product.pixels:  # then cores had better share out the weights than the pixels
        parts = round_up(parts, cores)
    # Staging joins short taps into one long row, and widens bytes or halves once where multiplying needs that.
    staged = product.pack == 2 or product.has_halves or (product.taps > 1 and product.depth < 8 * product.pack)
    steps = 2 if product.pack == 1 else 1
    schedule = Schedule(lanes, rows, vectors, sweep=ceil_div(blocks, parts), steps=steps, staged=staged)
    return schedule if _fits(product, device, schedule) else replace(schedule, staged=False)


def _cpu_alternatives(product: Product, device: Device, level: int) -> Iterator[Schedule]:
    default, *others = _ranked(product, device)
    blocks = ceil_div(product.channels, default.vectors * default.lanes)
    if level == 1:
        yield from others[:2]
        yield replace(default, sweep=blocks if default.sweep < blocks else ceil_div(blocks, 2))
        if product.taps > 1:
            yield replace(default, staged=not default.staged)
        return
    tiles = [tile for tile in TILES[device.registers] + MORE_TILES[device.registers] if tile[0] <= product.pixels]
    for lanes in lane_choices(device)[:level]:
        ranked = sorted(
            (_cpu_schedule(product, device, lanes, *tile) for tile in tiles),
            key=lambda s: _cpu_cost(product, device, s),
        )
        yield from ranked if level > 2 and lanes == default.lanes else ranked[: 5 if lanes == default.lanes else 1]
    for schedule in [default, *others[: 2 * (level - 2)]]:
        yield replace(schedule, staged=not schedule.staged)
        yield replace(schedule, steps=1 if schedule.steps > 1 else 2)
        yield replace(schedule, sweep=1)
        yield replace(schedule, work_group=(1, min(16, device.largest_group), 1))
        if level > 2:
            yield from (replace(schedule, steps=steps, specialized=True) for steps in (1, 4))


def _gpu_schedule(product: Product, device: Device, rows: int, vectors: int, group: int) -> Schedule:
    work_group = gpu_group(device, ceil_div(product.channels, vectors * PORTABLE_LANES), group)
    return Schedule(PORTABLE_LANES, rows, vectors, steps=8, work_group=work_group, specialized=True)


def _in_parts(product: Product, device: Device, rows: int, parts: int) -> Schedule:
    """A group whose items each make a part of the same sums."""
    group = min(SPLIT_GROUP, device.largest_group)
    width = min(gpu_group(device, ceil_div(product.channels, PORTABLE_LANES))[0], max(group // parts, 1))
    return Schedule(PORTABLE_LANES, rows, steps=8, work_group=(width, 1, parts), specialized=True)


def _gpu_ranked(product: Product, device: Device) -> list[Schedule]:
    """The largest tile that still leaves the device enough items, then its neighbours."""
    spare = product.pixels * product.channels / (PORTABLE_LANES * BUSY_GPU * device.handle.max_compute_units)

    def misfit(tile: tuple[int, int]) -> tuple[bool, float]:
        return math.prod(tile) > max(spare, 1), abs(math.prod(tile) - spare)

    ranked = [_gpu_schedule(product, device, *tile, GPU_GROUP) for tile in sorted(GPU_TILES, key=misfit)]
    most_parts = min(2 / spare, ceil_div(product.depth, product.pack) / SHORTEST_PART)
    splits = [_in_parts(product, device, 1, parts) for parts in (16, 8, 4) if parts <= most_parts]
    return [schedule for schedule in splits if _fits(product, device, schedule)][:1] + ranked


def _gpu_alternatives(product: Product, device: Device, level: int) -> Iterator[Schedule]:
    ranked = _gpu_ranked(product, device)
    whole = [schedule for schedule in ranked if schedule.work_group[2] == 1]
    parts = ranked[0].work_group[2]
    if level == 1:
        yield from (ranked[1], replace(whole[0], staged=True), _in_parts(product, device, 2, max(parts, 4)))
        return
    for tile, group in itertools.product(whole[: 2 * level - 2], (32, 128) if level == 2 else (64, 256)):
        schedule = _gpu_schedule(product, device, tile.rows, tile.vectors, group)
        yield from (schedule, replace(schedule, staged=True))
    yield from (_in_parts(product, device, 1 if level == 2 else 4, count) for count in (4, 8, 16))
    yield replace(whole[0], steps=32) if level == 2 else replace(whole[0], lanes=8)
