"""Rearranging values. What is done to a constant is done at once."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnkit.backends.tosa_ref.graph import Value, apply, constant, sizes
from nnkit.backends.tosa_ref.sequences.basic import cast
from nnkit.backends.tosa_ref.specification import MAX_TENSOR_LIST, need
from nnkit.tensor import Shape


def with_size(shape: Shape, axis: int, *new: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    axis %= len(shape)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def transpose(x: Value, order: Sequence[int]) -> Value:
    shape = tuple(x.shape[axis] for axis in order)
    if x.data is not None:
        return constant(x.data.transpose(order))
    if (moved := [axis for axis in order if x.shape[axis] > 1]) == sorted(moved):
        return x.reshape(*shape)
    return apply("TRANSPOSE", [x], shape, x.dtype, [int(axis) for axis in order])


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(target % x.rank, order.pop(source))
    return transpose(x, order)


def crop(x: Value, start: Sequence[int], shape: Shape) -> Value:
    if x.data is not None:
        return constant(x.data[tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))])
    return x if x.shape == shape else apply("SLICE", [x, sizes(start), sizes(shape)], shape, x.dtype)


def part(x: Value, axis: int, start: int, size: int) -> Value:
    return crop(x, with_size((0,) * x.rank, axis, start), with_size(x.shape, axis, size))


def split(x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[axis] // count
    return [part(x, axis, index * size, size) for index in range(count)]


def unstack(x: Value, axis: int) -> list[Value]:
    return [piece.reshape(*with_size(x.shape, axis)) for piece in split(x, axis, x.shape[axis])]


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) > MAX_TENSOR_LIST:
        return concat(
            [concat(parts[i : i + MAX_TENSOR_LIST], axis) for i in range(0, len(parts), MAX_TENSOR_LIST)], axis
        )
    first = parts[0]
    shape = with_size(first.shape, axis, sum(piece.shape[axis] for piece in parts))
    return first if len(parts) == 1 else apply("CONCAT", parts, shape, first.dtype, axis % first.rank)


def stack(parts: Sequence[Value], axis: int) -> Value:
    axis %= parts[0].rank + 1
    return concat([piece.reshape(*piece.shape[:axis], 1, *piece.shape[axis:]) for piece in parts], axis)


def pad(x: Value, padding: Sequence[Sequence[int]], value: float = 0) -> Value:
    if not np.any(padding):
        return x
    if x.data is not None:
        return constant(np.pad(x.data, padding, constant_values=value))
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, padding, strict=True))
    return apply("PAD", [x, sizes(np.ravel(padding).tolist()), constant([value], x.dtype)], shape, x.dtype)


def pad_axis(x: Value, axis: int, before: int, after: int, value: float = 0) -> Value:
    return pad(x, [(before, after) if index == axis % x.rank else (0, 0) for index in range(x.rank)], value)


def tile(x: Value, multiples: Sequence[int]) -> Value:
    shape = tuple(size * times for size, times in zip(x.shape, multiples, strict=True))
    return x if shape == x.shape else apply("TILE", [x, sizes(multiples)], shape, x.dtype)


def broadcast(x: Value, shape: Shape) -> Value:
    x = x.reshape(*(1,) * (len(shape) - x.rank), *x.shape)
    return tile(x, [wanted // size for size, wanted in zip(x.shape, shape, strict=True)])


def reverse(x: Value, axis: int) -> Value:
    return apply("REVERSE", [x], x.shape, x.dtype, axis % x.rank)


def check_indices(indices: Value, limits: ArrayLike) -> None:
    """TOSA leaves an index out of range unpredictable. Only constant ones can be checked here."""
    known = indices.data
    need(known is None or ((known >= 0) & (known < limits)).all(), "an index is out of range")


def gather(table: Value, indices: Value) -> Value:
    """TOSA's own: from [batch, rows, columns] and [batch, count]."""
    if table.dtype == bool:
        return cast(gather(cast(table, np.int8), indices), bool)
    return apply("GATHER", [table, indices], (*indices.shape, table.shape[2]), table.dtype)


def take(x: Value, axis: int, indices: Value | ArrayLike) -> Value:
    """`numpy.take`, for indices that are not negative."""
    axis %= x.rank
    if not isinstance(indices, Value):
        indices = np.asarray(indices)
        first = int(indices.flat[0])
        if np.array_equal(indices.ravel(), np.arange(first, first + indices.size)):
            return part(x, axis, first, indices.size).reshape(*with_size(x.shape, axis, *indices.shape))
        indices = constant(indices, np.int32)
    check_indices(indices, x.shape[axis])
    outer = math.prod(x.shape[:axis])
    taken = gather(x.reshape(outer, x.shape[axis], -1), broadcast(indices.reshape(1, -1), (outer, indices.size)))
    return taken.reshape(*with_size(x.shape, axis, *indices.shape))


def look_up(table: np.ndarray, indices: Value) -> Value:
    return take(constant(table), 0, indices)
