"""What is known about a tensor before anything runs."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nnkit import dtypes
from nnkit.errors import InputError, ModelError, UnsupportedError

Shape = tuple[int, ...]
Arrays = dict[str, np.ndarray]  # by tensor name


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def round_half_away(values: np.ndarray) -> np.ndarray:
    """C's `round`. Adding a half before `floor` would be wrong just below a tie."""
    whole = np.trunc(values)
    return whole + np.trunc((values - whole) * 2)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = scale * (stored - zero_point)`.

    Per tensor, `scale` is a float, `zero_point` an int and `axis` None. Per channel, both are arrays along `axis`.
    With a `block_size`, that many neighbours along `axis` share a scale, and both arrays have the tensor's rank.
    Only a block's scale may be negative, as ONNX Runtime's quantizer makes it.
    Scales are held to float32 precision, as model files hold them.
    """

    scale: Any
    zero_point: Any = 0
    axis: int | None = None
    block_size: int | None = field(default=None)

    def __post_init__(self) -> None:
        if self.block_size is not None and self.block_size < 1:
            raise ModelError(f"A block has at least one value, not {self.block_size}")
        shape = np.shape(self.scale) if self.block_size else (-1,)
        scale, zero_point = np.array(self.scale, np.float32).reshape(shape), np.array(self.zero_point, np.int64).ravel()
        if not (scale.size and np.isfinite(scale).all() and (self.block_size or (scale >= 0).all())):
            shown = np.array2string(scale.squeeze(), threshold=8)
            raise ModelError(f"A quantization scale must be finite and not negative, but is {shown}")
        if zero_point.size not in (1, scale.size):
            raise ModelError(f"{scale.size} quantization scales came with {zero_point.size} zero points")
        if scale.size == 1 and (scale.item() > 0 or not self.block_size):
            vars(self).update(scale=scale.item(), zero_point=int(zero_point[0]), axis=None, block_size=None)
        elif self.axis is None:
            raise ModelError("Per-channel quantization needs an axis")
        else:
            zero_point = zero_point.reshape(shape) if zero_point.size > 1 else zero_point
            if self.block_size and abs(zero_point).max() < 2**15:  # as int64 they would rival the values in size
                zero_point = zero_point.astype(np.int16)
            vars(self).update(scale=_read_only(scale), zero_point=np.broadcast_to(zero_point, scale.shape))

    def broadcast(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The float32 scale and the zero point, shaped to broadcast against a tensor of this rank."""
        if self.block_size:
            raise UnsupportedError(f"{self} work only for weights, tables and conversions to and from float")
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.asarray(self.scale, np.float32).reshape(shape), np.asarray(self.zero_point).reshape(shape)

    def for_shape(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """As `broadcast`, and for blocks too. The last block may be short."""
        if not self.block_size or self.axis is None:
            return self.broadcast(len(shape))
        blocks = np.arange(shape[self.axis]) // self.block_size
        return self.scale.take(blocks, self.axis), self.zero_point.take(blocks, self.axis)

    def transposed(self, permutation: Shape) -> "Quantization":
        """For the tensor with its axes in this order."""
        if self.axis is None:
            return self
        parts = (part.transpose(permutation) if self.block_size else part for part in (self.scale, self.zero_point))
        return Quantization(next(parts), next(parts), permutation.index(self.axis), self.block_size)

    def _scale_shape(self, shape: Shape) -> Shape:
        if not self.block_size:
            return tuple(size for axis, size in enumerate(shape) if axis == self.axis)
        return tuple(ceil_div(size, self.block_size) if axis == self.axis else size for axis, size in enumerate(shape))

    def _check_fit(self, shape: Shape, dtype: np.dtype) -> None:
        if not (dtypes.is_integer(dtype) or (dtypes.is_float(dtype) and dtypes.bits(dtype) <= 8)):
            raise ModelError(f"Only integers and 8-bit floats can be quantized, not {dtype}")
        if self.axis is None:
            zero_points = [self.zero_point]
            if not self.scale:
                raise ModelError("A tensor's quantization scale cannot be zero")
        else:
            zero_points = [self.zero_point.min(), self.zero_point.max()]
            if not 0 <= self.axis < len(shape) or self.scale.shape != self._scale_shape(shape):
                raise ModelError(f"{self} do not fit the shape {shape}")
        bounds = dtypes.bounds(dtype)
        if outside := [point for point in zero_points if not int(bounds.min) <= point <= int(bounds.max)]:
            raise ModelError(f"The zero point {outside[0]} is outside {dtype}")

    def _key(self) -> tuple[object, ...]:
        return np.asarray(self.scale).tobytes(), np.asarray(self.zero_point).tobytes(), self.axis, self.block_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        blocks = f" for blocks of {self.block_size}" if self.block_size else ""
        return f"{self.scale.size} scales{blocks} along axis {self.axis}"


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's static shape, element type and quantization."""

    shape: Shape
    dtype: np.dtype
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        vars(self).update(shape=tuple(int(size) for size in self.shape), dtype=dtypes.named(self.dtype))
        if any(size < 0 for size in self.shape):
            raise ModelError(f"The shape {self.shape} has a negative size")
        if self.quantization:
            self.quantization._check_fit(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of its array in memory."""
        return self.size * self.dtype.itemsize

    @property
    def bits(self) -> int:
        """Of one value."""
        return dtypes.bits(self.dtype)

    @property
    def is_float(self) -> bool:
        """Whether its type is a real floating-point one, of any width."""
        return dtypes.is_float(self.dtype)

    @property
    def is_integer(self) -> bool:
        """Quantized or not."""
        return dtypes.is_integer(self.dtype)

    @property
    def scale(self) -> Any:
        """The quantization's scale; 1 without one."""
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> Any:
        """The quantization's zero point; 0 without one."""
        return self.quantization.zero_point if self.quantization else 0

    def with_shape(self, shape: Shape) -> "TensorInfo":
        """The same type and quantization, in another shape."""
        return TensorInfo(shape, self.dtype, self.quantization)

    def named(self, name: str) -> "Tensor":
        """A variable tensor of this shape, type and quantization."""
        return Tensor(self.shape, self.dtype, self.quantization, name=name)

    def quantize(self, real: ArrayLike, *, ties: Literal["away", "even"] = "away") -> np.ndarray:
        """Real values as this tensor stores them, saturating. Ties go away from zero, or to even."""
        if not self.quantization:
            return np.asarray(real).astype(self.dtype)
        values = np.asarray(real, np.float32)
        if np.isnan(values).any():
            raise InputError("NaN cannot be quantized")
        scale, zero_point = self.quantization.for_shape(values.shape)
        limits = dtypes.bounds(self.dtype)
        with np.errstate(over="ignore"):
            steps = np.clip(values / scale, -(2.0**62), 2.0**62)
        rounded = round_half_away(steps) if ties == "away" else np.rint(steps)
        exact = np.float32 if self.is_integer and self.bits <= 16 and self.quantization.axis is None else np.int64
        stored = rounded.astype(exact, copy=False) + zero_point.astype(exact)
        return np.clip(stored, limits.min, limits.max).astype(self.dtype)

    def dequantize(self, stored: ArrayLike) -> np.ndarray:
        """The real values, as float32, that this tensor's stored ones stand for."""
        values = np.asarray(stored)
        if not self.quantization:
            return values.astype(np.float32, copy=False)
        scale, zero_point = self.quantization.for_shape(values.shape)
        exact = np.float32 if dtypes.is_integer(values.dtype) and dtypes.bits(values.dtype) <= 16 else np.int64
        return (dtypes.widened(values) - zero_point.astype(exact)).astype(np.float32, copy=False) * scale

    def dequantize_rows(self, stored: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """`dequantize(stored)[rows]`, at the cost of those rows alone."""
        quantization, values = self.quantization, stored[rows].astype(np.float32)
        if not quantization:
            return values
        for apply, part in ((np.subtract, quantization.zero_point), (np.multiply, quantization.scale)):
            if not quantization.block_size:
                part = np.reshape(part, [-1 if axis == quantization.axis else 1 for axis in range(self.rank)])
                part = np.broadcast_to(part, self.shape)[rows].astype(np.float32)
            elif quantization.axis:
                axis = quantization.axis - self.rank
                part = part[rows].astype(np.float32).repeat(min(quantization.block_size, self.shape[axis]), axis)
                part = part[..., : self.shape[axis], *[slice(None)] * ~axis]
            else:
                part = part[np.arange(len(stored))[rows] // quantization.block_size].astype(np.float32)
            values = apply(values, part)
        return values

    def __str__(self) -> str:
        text = f"{self.dtype}{list(self.shape)}"
        return f"{text} ({self.quantization})" if self.quantization else text


@dataclass(frozen=True, kw_only=True)
class Tensor(TensorInfo):
    """A tensor of a network, known by its name. `value` is the array of a constant, and None otherwise."""

    name: str
    value: np.ndarray | None = field(default=None, compare=False, repr=False)
    # The transpose that restores the file's layout, for a tensor that is NHWC here but was not there.
    file_axes: tuple[int, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None:
            value = np.asarray(self.value)
            if (value.shape, value.dtype) != (self.shape, self.dtype):  # a device would read the wrong bytes
                raise ModelError(f"Tensor {self.name!r} is {self}, but its value is {value.dtype}{list(value.shape)}")
            vars(self).update(value=_read_only(value))

    @classmethod
    def constant(cls, name: str, value: ArrayLike, quantization: Quantization | None = None) -> "Tensor":
        """A constant with the shape and type of `value`."""
        array = np.asarray(value)
        return cls(array.shape, array.dtype, quantization, name=name, value=array)

    @property
    def info(self) -> TensorInfo:
        """Its shape, type and quantization, without its name and value."""
        return TensorInfo(self.shape, self.dtype, self.quantization)

    @property
    def is_constant(self) -> bool:
        """Whether it has a `value`."""
        return self.value is not None
