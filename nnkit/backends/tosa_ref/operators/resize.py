"""Resampling: by TOSA's RESIZE where its fractions land on the definition's positions, and otherwise by gathering."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.graph import Member, Value, apply, sizes
from nnkit.backends.tosa_ref.operators.table import lowers
from nnkit.backends.tosa_ref.sequences.basic import cast
from nnkit.backends.tosa_ref.sequences.fixed_point import Scale, rescale
from nnkit.backends.tosa_ref.sequences.movement import take
from nnkit.backends.tosa_ref.sequences.storage import on_reals
from nnkit.backends.tosa_ref.specification import MAX_SCALE, need
from nnkit.ops import Operands

POSITION_ERROR = 2e-5  # in pixels: what float32 alone may make


class Grid(NamedTuple):
    """Output pixel `i`, of `pixels`, lies at `(i * step + offset) / unit` in an input of `size`."""

    unit: int
    step: int
    offset: int
    size: int
    pixels: int

    @property
    def border(self) -> int:
        return (self.pixels - 1) * self.step + self.offset - (self.size - 1) * self.unit

    @property
    def positions(self) -> np.ndarray:
        return ((np.arange(self.pixels) * self.step + self.offset) / self.unit).clip(0, self.size - 1)

    @property
    def is_allowed(self) -> bool:
        unit = self.unit
        has_scale = unit <= 2048 and 0 < self.step < 16 * unit and unit <= MAX_SCALE * self.step
        has_ends = -unit <= self.offset < 16 * unit and -16 * unit <= self.border < unit
        return has_scale and has_ends and max(self.size, self.pixels) < 16384


@lowers(ops.Resize)
def resize(operator: ops.Resize, operands: Operands, x: Value) -> Value:
    if operator.method == "nearest":
        return _nearest(operator, x)
    if operator.is_litert_integer(operands) and operands.inputs[0].dtype != np.uint8:
        return _bilinear_in_1024ths(operator, x)
    return on_reals(lambda real: _bilinear(operator, real), operands, x)


def _nearest(operator: ops.Resize, x: Value) -> Value:
    indices = [operator.nearest_indices(x.shape, index) for index in range(len(operator.axes))]
    if _is_image(operator, x) and x.dtype.name not in ("bool", "int32"):
        grids = [_nearest_grid(operator, x, index, taken) for index, taken in enumerate(indices)]
        if all(
            g.is_allowed and np.array_equal(np.floor(g.positions + 0.5), t) for g, t in zip(grids, indices, strict=True)
        ):
            return _native(x, grids, "NEAREST", x.dtype)
    for axis, taken in zip(operator.axes, indices, strict=True):
        x = take(x, axis, taken)
    return x


def _bilinear(operator: ops.Resize, x: Value) -> Value:
    need(x.is_float, "integers are interpolated only if they are quantized")
    neighbours = [operator.neighbours(x.shape, index) for index in range(len(operator.axes))]
    if _is_image(operator, x):
        grids = [_grid(operator, x, index) for index in (0, 1)]
        errors = (
            np.abs(grid.positions - low - weight).max()
            for grid, (low, _, weight) in zip(grids, neighbours, strict=True)
        )
        if all(grid.is_allowed for grid in grids) and max(errors) <= POSITION_ERROR:
            return _native(x, grids, "BILINEAR", x.dtype)
    for axis, pixels in zip(operator.axes, neighbours, strict=True):
        x = _blend(x, axis % x.rank, *pixels, whole=1)
    return x


def _bilinear_in_1024ths(operator: ops.Resize, x: Value) -> Value:
    rows, columns = neighbours = [operator.fixed_neighbours(x.shape, index) for index in (0, 1)]
    grids = [
        _grid_through(low + weight / 1024, size)
        for (low, _, weight), size in zip(neighbours, x.shape[1:3], strict=True)
    ]
    if x.dtype == np.int8 and all(grids):
        # The multiplier's last bit takes ties away from zero.
        return rescale(
            _native(x, [*filter(None, grids)], "BILINEAR", np.dtype(np.int32)), np.int8, Scale(2**30 + 1, 50)
        )
    # The sum has 36 bits, so its last ten are kept apart.
    blended = _blend(cast(x, np.int32), 1, *rows, whole=1024)
    high, low = (_blend(bits, 2, *columns, whole=1024) for bits in (blended >> 10, blended & 1023))
    high += low >> 10
    is_negative_tie = (high < 0) & (low & 1023).equals(0)
    return cast((high + 512 - cast(is_negative_tie, np.int32)) >> 10, x.dtype)


def _is_image(operator: ops.Resize, x: Value) -> bool:
    return x.rank == 4 and tuple(operator.axes) == (1, 2)


def _grid(operator: ops.Resize, x: Value, index: int) -> Grid:
    """The ratio of the sizes, in halves so that half a pixel is whole."""
    size, count = x.shape[index + 1], operator.size[index]
    corners = int(operator.coordinates == "align_corners" and min(size, count) > 1)
    common = math.gcd(size - corners, count - corners)
    unit, step = 2 * (count - corners) // common, 2 * (size - corners) // common
    return Grid(unit, step, round(float(operator.positions(x.shape, index)[0]) * unit), size, count)


def _nearest_grid(operator: ops.Resize, x: Value, index: int, taken: np.ndarray) -> Grid:
    """With the least offset at which rounding reaches each pixel to be taken."""
    grid = _grid(operator, x, index)
    offsets = taken * grid.unit - grid.unit // 2 - np.arange(grid.pixels) * grid.step
    return grid._replace(offset=int(offsets.max()))


def _grid_through(positions: np.ndarray, size: int) -> Grid | None:
    """The grid in 1024ths on which these positions lie, but for those held at the edges."""
    inner = np.flatnonzero((positions > 0) & (positions < size - 1))
    if len(inner) < 2:
        return None
    first, second = (round(position * 1024) for position in positions[inner[:2]])
    grid = Grid(1024, second - first, first - int(inner[0]) * (second - first), size, len(positions))
    return grid if grid.is_allowed and np.array_equal(grid.positions, positions) else None


def _native(x: Value, grids: Sequence[Grid], mode: str, dtype: np.dtype) -> Value:
    rows, columns = grids
    geometry = (*rows[:2], *columns[:2]), (rows.offset, columns.offset), (rows.border, columns.border)
    shape = (x.shape[0], rows.pixels, columns.pixels, x.shape[3])
    return apply("RESIZE", [x, *map(sizes, geometry)], shape, dtype, Member("ResizeMode", mode))


def _blend(x: Value, axis: int, low: np.ndarray, high: np.ndarray, weight: np.ndarray, whole: int) -> Value:
    weight = weight.reshape(-1, *[1] * (x.rank - axis - 1))
    return take(x, axis, low) * (whole - weight) + take(x, axis, high) * weight
