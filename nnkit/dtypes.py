"""All that is known about an element type.

numpy takes most of ml_dtypes' types, such as bfloat16 and int4, for opaque bytes, so ask here and not `dtype.kind`.
ml_dtypes is imported only when one of its types is met.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def named(dtype: DTypeLike) -> np.dtype:
    """`np.dtype`, which also knows names such as "bfloat16"."""
    if isinstance(dtype, str) and dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 - teaches numpy its names
    return np.dtype(dtype)


@cache
def _kind(dtype: np.dtype) -> str:
    if not is_narrow(dtype):
        return dtype.kind
    return "f" if "float" in dtype.name else dtype.name[0]


def is_narrow(dtype: np.dtype) -> bool:
    """One of the types that numpy and C lack, such as int4, bfloat16 and the 8-bit floats."""
    return dtype.type.__module__ == "ml_dtypes"


def is_float(dtype: np.dtype) -> bool:
    return _kind(dtype) == "f"


def is_complex(dtype: np.dtype) -> bool:
    return _kind(dtype) == "c"


def is_inexact(dtype: np.dtype) -> bool:
    """Float or complex."""
    return _kind(dtype) in "fc"


def is_integer(dtype: np.dtype) -> bool:
    return _kind(dtype) in "iu"


def is_signed_integer(dtype: np.dtype) -> bool:
    return _kind(dtype) == "i"


@cache
def bounds(dtype: DTypeLike) -> Any:
    """An `iinfo` or a `finfo`, with `min` and `max`."""
    library: Any = np
    if is_narrow(dtype := named(dtype)):
        import ml_dtypes as library
    return library.finfo(dtype) if is_inexact(dtype) else library.iinfo(dtype)


def bits(dtype: np.dtype) -> int:
    """In a file or on a device. An array holds even an int4 in a byte of its own."""
    return bounds(dtype).bits if is_narrow(dtype) else 8 * dtype.itemsize


def resolution(dtype: np.dtype) -> float:
    """The most that two neighbouring floats of this type differ by, as a share of their size."""
    return float(bounds(dtype).eps)


def widened(values: np.ndarray) -> np.ndarray:
    """The same values in a type that numpy computes with: float32 for narrow floats, and int8 for narrow integers."""
    if is_float(values.dtype):
        return values.astype(np.float32) if values.itemsize < 4 else values
    return values.astype(np.int8) if is_narrow(values.dtype) else values


def unpacked(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Bytes that hold several values each, lowest bits first, with the values along the last axis."""
    width = bits(dtype)
    values = np.empty((*data.shape, 8 // width), np.uint8)
    for place in range(8 // width):
        values[..., place] = data >> place * width & 2**width - 1
    return values.reshape(*data.shape[:-1], data.shape[-1] * 8 // width).view(dtype)


def packed(values: np.ndarray) -> np.ndarray:
    """The bytes of an array as files hold them: values of under 8 bits share a byte, lowest bits first."""
    data, width = np.ascontiguousarray(values).reshape(-1).view(np.uint8), bits(values.dtype)
    if width >= 8:
        return data
    groups = np.pad(data & 2**width - 1, (0, -data.size % (8 // width))).reshape(-1, 8 // width)
    return np.bitwise_or.reduce(groups << np.arange(0, 8, width, dtype=np.uint8), axis=1)
