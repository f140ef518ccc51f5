"""A tensor's values as a device wrote them: as bare bytes, flat, in the other layout, or dequantized."""

import math
from typing import Any

import numpy as np

from nnkit import dtypes
from nnkit.errors import InputError
from nnkit.passes.layout import channels_first, channels_last
from nnkit.tensor import Shape, Tensor


def typed(tensor: Tensor, stored: Any) -> np.ndarray:
    """In the tensor's type, and in the shape in which it came."""
    array = _from_bytes(tensor, stored) if isinstance(stored, bytes) else np.asarray(stored)
    is_float = dtypes.is_float(array.dtype)
    if is_float and tensor.quantization:
        return _quantized(tensor, array)
    is_other_width = dtypes.is_integer(array.dtype) and not tensor.is_float and dtypes.bits(array.dtype) != tensor.bits
    is_alike = array.dtype == tensor.dtype or (is_float and tensor.is_float)
    if not (is_alike or (is_other_width and (array.astype(tensor.dtype) == array).all())):
        raise InputError(f"{tensor.name!r} came as {array.dtype}, but it is a {tensor}. Dump it as stored.")
    return array.astype(tensor.dtype)


def _from_bytes(tensor: Tensor, content: bytes) -> np.ndarray:
    """The size tells the type. Tools write float32 for whatever is real, and many devices lack int64."""
    others = ["<f2", "<f4", "<f8"] if tensor.is_float else ["<f4"] if tensor.quantization else ["<i4"]
    for dtype in (tensor.dtype, *(np.dtype(code) for code in others)):
        if len(content) == tensor.size * dtype.itemsize:
            return np.frombuffer(content, dtype)
    raise InputError(f"{tensor.name!r} came as {len(content):,} bytes, but a {tensor} has {tensor.nbytes:,}")


def _quantized(tensor: Tensor, real: np.ndarray) -> np.ndarray:
    if not isinstance(tensor.scale, float):
        raise InputError(
            f"{tensor.name!r} came as {real.dtype}, but it has a scale for each channel. Dump it as stored."
        )
    steps = real.astype(np.float64) / tensor.scale + tensor.zero_point
    is_on_grid = np.allclose(steps, np.rint(steps), rtol=0, atol=0.05)
    is_whole = np.array_equal(real, np.rint(real))
    if is_whole and not (is_on_grid and (tensor.scale >= 1 or len(np.unique(real)) <= 2)):
        raise InputError(
            f"{tensor.name!r} came as {real.dtype}, but in whole numbers, which may be real values or steps. "
            f"Save steps as {tensor.dtype}."
        )
    limits = dtypes.bounds(tensor.dtype)
    if not ((steps > limits.min - 1) & (steps < limits.max + 1)).all():  # clipping them would hide a fault
        low, high = tensor.dequantize(np.array([limits.min, limits.max]))
        raise InputError(
            f"{tensor.name!r} came as {real.dtype} from {real.min():.4g} to {real.max():.4g}, "
            f"but a {tensor} holds only {low:.4g} to {high:.4g}"
        )
    return tensor.quantize(real)


def in_file_layout(tensor: Tensor, array: np.ndarray) -> np.ndarray | None:
    """As the network holds the tensor, if the array can be in the layout of the model's file."""
    return _read(tensor, array, tensor.file_axes or tuple(range(tensor.rank)))


def in_other_layout(tensor: Tensor, array: np.ndarray, file_has_channels_first: bool) -> np.ndarray | None:
    """Likewise, if its channels can be on the other side. Only a shape tells an image from a sequence."""
    if tensor.rank < (4 if array.ndim <= 1 else 3):
        return None
    other = (channels_last if file_has_channels_first else channels_first)(tensor.rank)
    return _read(tensor, array, tuple(np.take(tensor.file_axes or range(tensor.rank), other)))


def _read(tensor: Tensor, array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray | None:
    shape = tuple(tensor.shape[axis] for axis in axes)
    is_flat = len(_squeezed(array.shape)) <= 1 and array.size == math.prod(shape)
    if not (is_flat or _squeezed(array.shape) == _squeezed(shape)):
        return None
    return np.array(array.reshape(shape).transpose(np.argsort(axes).tolist()), order="C")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
