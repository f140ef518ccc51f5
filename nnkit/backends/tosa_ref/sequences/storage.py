"""Between stored values and the numbers that they stand for, as in ops/real.py."""

from collections.abc import Callable, Sequence

import numpy as np

from nnkit import dtypes
from nnkit.backends.tosa_ref.graph import Value, apply, constant
from nnkit.backends.tosa_ref.sequences import floats
from nnkit.backends.tosa_ref.sequences.basic import cast, clamp, where
from nnkit.backends.tosa_ref.sequences.fixed_point import activate, widen
from nnkit.backends.tosa_ref.sequences.movement import look_up
from nnkit.backends.tosa_ref.specification import need
from nnkit.backends.tosa_ref.tosa_types import offset, tosa_constant, tosa_dtype
from nnkit.ops import Operands, real
from nnkit.ops.fused import FusedActivation
from nnkit.tensor import TensorInfo

TABLE_BITS = 16  # of all the inputs that index one table


def to_real(x: Value, info: TensorInfo) -> Value:
    """Quantized and float values as float32, and other integers as int32."""
    if not info.quantization:
        return x if x.dtype == bool else cast(x, np.float32) if x.is_float else widen(x, info)
    scale, zero_point = _per_channel(info)
    return (cast(x, np.float32) - zero_point) * scale


def from_real(x: Value, output: TensorInfo, activation: FusedActivation = None, *, ties: str = "away") -> Value:
    dtype = tosa_dtype(output)
    if not output.quantization:
        if x.is_float and dtypes.is_signed_integer(dtype):
            x = cast(floats.truncate(where(floats.is_nan(x), 0, x)), np.int32)
        stored = cast(x, dtype)
        return activate(stored ^ -128 if output.dtype == np.uint8 else stored, activation, output)
    scale, zero_point = _per_channel(output)
    steps = clamp(cast(x, np.float32) / scale, -(2.0**32), 2.0**32)
    steps = where(floats.is_nan(steps), 0, steps)
    steps = floats.round_half_away(steps) if ties == "away" else floats.round_half_even(steps)
    return activate(cast(steps + zero_point, dtype), activation, output)


def _per_channel(info: TensorInfo) -> tuple[np.ndarray, np.ndarray]:
    """The scale and TOSA's zero point: scalars, or arrays that broadcast."""
    assert info.quantization
    scale, zero_point = info.quantization.broadcast(0 if info.quantization.axis is None else info.rank)
    return scale, zero_point + offset(info)


def on_reals(
    function: Callable[..., Value], operands: Operands, *values: Value, activation: FusedActivation = None
) -> Value:
    return from_real(function(*map(to_real, values, operands.inputs)), operands.output, activation)


def requantize(x: Value, info: TensorInfo, output: TensorInfo) -> Value:
    if (info.dtype, info.quantization) == (output.dtype, output.quantization):
        return x
    if can_tabulate([info]):
        return tabulate(lambda stored: real.requantize(stored, info, output), [x], [info])
    return from_real(to_real(x, info), output)


def can_tabulate(infos: Sequence[TensorInfo]) -> bool:
    is_quantized = all(info.quantization and info.quantization.axis is None for info in infos)
    return is_quantized and 0 < sum(info.bits for info in infos) <= TABLE_BITS


def tabulate(function: Callable[..., np.ndarray], values: Sequence[Value], infos: Sequence[TensorInfo]) -> Value:
    """Applies an elementwise function of stored values exactly, by a table of its result for all of them."""
    domains = [np.arange(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max + 1).astype(info.dtype) for info in infos]
    with np.errstate(all="ignore"):
        table = tosa_constant(np.ravel(function(*(axis.ravel() for axis in np.meshgrid(*domains, indexing="ij")))))
    assert table.data is not None
    need(table.dtype != np.int64, "TOSA has no int64")
    if len(values) == 2:
        return look_up(table.data, (cast(values[0], np.int32) << 8) + cast(values[1], np.int32) + (128 * 256 + 128))
    x, middle = values[0], table.size // 2
    low, high = table.data.min(), table.data.max()
    if x.dtype == table.dtype and np.array_equal(table.data, np.arange(-middle, middle).clip(low, high)):
        return clamp(x, low, high)
    if x.dtype == table.dtype == np.int8:
        return apply("TABLE", [x, constant(table.data)], x.shape, np.int8)
    return look_up(table.data, cast(x, np.int32) + middle)
