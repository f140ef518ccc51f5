"""Arrays in the files that devices and their tools write."""

import io
import os
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from nnkit.errors import InputError
from nnkit.files import expanded, read_file

Stored = np.ndarray | bytes  # a raw file tells neither its type nor its shape
SUFFIXES = (".npy", ".npz", ".raw", ".bin", ".pb")


def decode_arrays(content: bytes, file_name: str) -> np.ndarray | dict[str, np.ndarray]:
    """The array of a `.npy` file, or the named ones of a `.npz` file. Nothing is unpickled."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception:  # numpy passes on whatever zipfile, zlib, the tokenizer or the allocator raises
        raise InputError(f"{file_name} is damaged, or holds something other than plain numpy arrays") from None


def decode_stored(content: bytes, file_name: str) -> dict[str, Stored]:
    """By name. An array that has none of its own goes by its file's, without the suffix."""
    path = PurePath(file_name)
    stem, suffix = path.with_suffix("").as_posix(), path.suffix.lower()
    if suffix in (".raw", ".bin"):
        return {stem: content}
    if suffix == ".pb":
        name, array = _decode_tensor_proto(content, file_name)
        return {name or stem: array}
    arrays = decode_arrays(content, file_name)
    return dict(arrays) if isinstance(arrays, dict) else {stem: arrays}


def read_stored(path: str | os.PathLike[str]) -> dict[str, Stored]:
    """The arrays of one file, or of all the files in a folder and below it."""
    if not expanded(path).is_dir():
        return decode_stored(read_file(path), PurePath(path).name)
    found: dict[str, Stored] = {}
    for file in _array_files(path):
        for name, stored in decode_stored(read_file(expanded(path) / file), file.as_posix()).items():
            if found.setdefault(name, stored) is not stored:
                raise InputError(f"{path} holds {name!r} twice, once in {file}. Keep one run's files in a folder.")
    if not found:
        raise InputError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
    return found


def _array_files(folder: str | os.PathLike[str]) -> Iterator[PurePath]:
    for file in sorted(expanded(folder).rglob("*")):
        relative = file.relative_to(expanded(folder))
        is_hidden = any(part.startswith(".") for part in relative.parts)  # macOS leaves a "._" twin of each file
        if file.suffix.lower() in SUFFIXES and file.is_file() and not is_hidden:
            yield relative


def _decode_tensor_proto(content: bytes, file_name: str) -> tuple[str, np.ndarray]:
    import onnx

    try:
        proto = onnx.load_tensor_from_string(content)
        if proto.data_location != onnx.TensorProto.EXTERNAL:  # which would have another file read
            return proto.name, onnx.numpy_helper.to_array(proto)
    except Exception:  # protobuf, onnx and numpy each have errors of their own
        pass
    raise InputError(f"{file_name} is damaged, or is no ONNX TensorProto with its values inside")
