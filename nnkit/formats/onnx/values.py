"""The arrays and attributes that an ONNX file stores."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, SparseTensorProto, TensorProto

from nnkit import dtypes
from nnkit.errors import ModelError, UnsupportedError
from nnkit.files import protect
from nnkit.limits import limits
from nnkit.tensor import ceil_div

NUMPYS = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
NARROW = (
    *("int2", "uint2", "int4", "uint4", "bfloat16", "float4_e2m1fn"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)
DTYPES: dict[int, np.dtype] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in map(dtypes.named, (*NUMPYS, *NARROW))
}
TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}


def dtype_of(element_type: int, what: str = "a tensor") -> np.dtype:
    if element_type not in DTYPES:
        raise UnsupportedError(f"{what} has the type {TYPE_NAMES.get(element_type, element_type)}, which nnkit lacks")
    return DTYPES[element_type]


def external_place(proto: TensorProto) -> tuple[str, int]:
    entries = {entry.key: entry.value for entry in proto.external_data}
    return entries.get("location", ""), int(entries.get("offset", 0))


class Store:
    """Decodes one model's values. `folder` holds its external data, and is None for a model that came as bytes."""

    def __init__(self, folder: Path | None, file_bytes: int) -> None:
        self._folder = folder
        self._file_bytes = file_bytes
        self._made_bytes = 0
        self.external: dict[tuple[str, int], bytes] = {}  # kept, since the files may be written again

    def read_external(self, protos: Iterable[TensorProto]) -> None:
        """A runtime wants even those that nnkit never looks at. What is wrong with one is told when it is needed."""
        for proto in protos:
            if proto.data_location == TensorProto.EXTERNAL:
                with suppress(ModelError, UnsupportedError, ValueError):
                    self._external(proto, dtype_of(proto.data_type))

    def reserve(self, size: int) -> None:
        """Counts a constant that is about to be made."""
        self._made_bytes += size
        limits.check("memory_bytes", self._made_bytes, "The size in bytes of the constants that the model computes")

    def attribute(self, proto: AttributeProto) -> Any:
        return self._decode(onnx.helper.get_attribute_value(proto))

    def array(self, proto: TensorProto | SparseTensorProto) -> np.ndarray:
        if isinstance(proto, SparseTensorProto):
            return self._densify(proto)
        what, shape = f"Tensor {proto.name!r}", tuple(proto.dims)
        dtype = dtype_of(proto.data_type, what)
        if min(shape, default=0) < 0:
            raise ModelError(f"{what} has the impossible shape {shape}")
        if proto.data_location == TensorProto.EXTERNAL:
            data = np.frombuffer(self._external(proto, dtype), np.uint8)
            values = dtypes.unpacked(data, dtype)[: math.prod(shape)] if dtypes.bits(dtype) < 8 else data.view(dtype)
            return values.reshape(shape)
        if dtypes.bits(dtype) < 8 and math.prod(shape) > 8 * proto.ByteSize():  # onnx would pad what is missing
            raise ModelError(f"{what} is {dtype}{list(shape)}, but its data has another size")
        try:
            return onnx.numpy_helper.to_array(proto)
        except ValueError:
            raise ModelError(f"{what} is {dtype}{list(shape)}, but its data has another size") from None

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._decode, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return self.array(value) if isinstance(value, TensorProto | SparseTensorProto) else value

    def _densify(self, proto: SparseTensorProto) -> np.ndarray:
        values, indices = self.array(proto.values), self.array(proto.indices)
        self.reserve(math.prod(map(abs, proto.dims)) * values.itemsize)
        dense = np.zeros(tuple(proto.dims), values.dtype)
        (dense.reshape(-1) if indices.ndim == 1 else dense)[tuple(np.atleast_2d(indices.T))] = values
        return dense

    def _external(self, proto: TensorProto, dtype: np.dtype) -> memoryview:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, offset = external_place(proto)
        where = f"Tensor {proto.name!r} has its data in {location!r}"
        if self._folder is None:
            raise ModelError(f"{where}, beside the model. Load the model from its path, not from bytes.")
        size = ceil_div(math.prod(proto.dims) * dtypes.bits(dtype), 8)
        if int(entries.get("length", size)) != size:
            raise ModelError(f"{where} and takes {size} bytes, but its length is given as {entries['length']}")
        if 0 < size <= len(known := self.external.get((location, offset), b"")):
            return memoryview(known)[:size]
        self._file_bytes += size
        limits.check("file_bytes", self._file_bytes, "The size in bytes of the model with its external data")
        try:
            path = (self._folder / location).resolve()
            if not path.is_relative_to(self._folder.resolve()):
                raise ModelError(f"{where}, which leads outside the model's folder. Copy both files into one folder.")
            if not path.is_file():
                raise ModelError(f"{where}, but {self._folder} has no such file")
            if not 0 <= offset <= path.stat().st_size - size:
                raise ModelError(f"{where}, which is too short for {size} bytes at offset {offset}")
            protect(path, "it holds the model's weights")
            with path.open("rb") as file:
                file.seek(offset)
                self.external[location, offset] = content = file.read(max(size, 0))
            return memoryview(content)
        except (OSError, RuntimeError) as error:  # the latter for a loop of links
            raise ModelError(f"{where}, which cannot be read: {error}") from None
