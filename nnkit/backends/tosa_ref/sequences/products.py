"""Matrix products, and the quantization of float data that meets dynamic-range weights."""

from collections.abc import Iterable

import numpy as np

from nnkit.backends.tosa_ref.graph import Value, apply, zero_point_input
from nnkit.backends.tosa_ref.sequences.basic import clamp, maximum, minimum, reduce, where
from nnkit.backends.tosa_ref.sequences.floats import divide_exactly, round_half_away
from nnkit.backends.tosa_ref.sequences.movement import broadcast, transpose
from nnkit.backends.tosa_ref.specification import INT48, need

ACCUMULATORS: dict[str, np.dtype] = {"int8": np.dtype(np.int32), "int16": INT48, "float32": np.dtype(np.float32)}


def accumulator_of(x: Value) -> np.dtype:
    need(x.dtype.name in ACCUMULATORS, f"TOSA sums no products of {x.dtype}")
    return ACCUMULATORS[x.dtype.name]


def check_sums(x: Value, reach: float) -> None:
    """For the sums of products of these integers. TOSA leaves an overflow unpredictable."""
    need(reach < 2 ** (47 if accumulator_of(x) == INT48 else 31), "the sums could overflow TOSA's accumulator")


def batched_product(a: Value, b: Value, zero_points: tuple[int, int] = (0, 0)) -> Value:
    """`a @ b` with all of the batch's axes as one: an int48 result can be reshaped only once it is scaled."""
    need(a.dtype == b.dtype, f"TOSA's MATMUL does not mix {a.dtype} and {b.dtype}")
    if b.size == b.shape[-2] * b.shape[-1]:
        a, b = a.reshape(1, -1, a.shape[-1]), b.reshape(1, *b.shape[-2:])
    else:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (broadcast(side, (*batch, *side.shape[-2:])).reshape(-1, *side.shape[-2:]) for side in (a, b))
    inputs = [a, b, *(zero_point_input(point, a.dtype) for point in zero_points)]
    return apply("MATMUL", inputs, (*a.shape[:2], b.shape[2]), accumulator_of(a))


def matmul(a: Value, b: Value, zero_points: tuple[int, int] = (0, 0)) -> Value:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return batched_product(a, b, zero_points).reshape(*batch, a.shape[-2], b.shape[-1])


def transposed(x: Value) -> Value:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def quantize_on_the_fly(x: Value, axes: Iterable[int], *, asymmetric: bool) -> tuple[Value, Value]:
    """Steps from the zero point and their scale, both float32, as in ops/dynamic_range.py."""
    if not asymmetric:
        reach = reduce("MAX", abs(x), axes)
        reach = where(reach > 0, reach, 127)
        return round_half_away(x * divide_exactly(127, reach)), reach / 127
    low, high = minimum(reduce("MIN", x, axes), 0), maximum(reduce("MAX", x, axes), 0)
    scale = where(high > low, divide_exactly(high - low, 255), 1)
    zero_point = round_half_away(-128 - where(high > low, divide_exactly(low, high - low), 0) * 255)
    return clamp(round_half_away(zero_point + x * (1 / scale)), -128, 127) - zero_point, scale


def hybrid_product(x: Value, weights: Value, weight_scale: np.ndarray, *, asymmetric: bool) -> Value:
    """`x @ weights`, with each row of x quantized by itself. The weights are float32 steps."""
    steps, scale = quantize_on_the_fly(x, [-1], asymmetric=asymmetric)
    return matmul(steps, weights) * (scale * weight_scale)
