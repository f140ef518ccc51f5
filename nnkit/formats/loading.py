"""Opening a model of any supported format."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nnkit.errors import InputError, ModelError
from nnkit.files import PathLike, expanded, protect
from nnkit.formats.bounded import with_blank_spares
from nnkit.graph import Network, Origin
from nnkit.graph.footprint import check_footprint
from nnkit.limits import limits
from nnkit.ops import Operator
from nnkit.passes.simplify import simplify
from nnkit.tensor import Shape

TFLITE_MARK = b"TFL3"
ONNX_START = b"\x08"  # ONNX has no magic number, but protobuf writes its first field, the IR version, first

PYTORCH = (
    "a PyTorch file or a pickle, which can run code as it opens. Export it to ONNX or TFLite. To check that export, "
    "load the module yourself and pass it: nk.compare(module, x, 'model.onnx')"
)
# What people mistake for a model, by its first bytes.
OTHER_FILES = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` to get the model itself",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)": "an HTML page: download the raw file instead",
    rb"(?s)PK.{28}[^\0]*(data\.pkl|/data/|archive_format|serialized_)|\x80[\x02-\x05]": PYTORCH,
    rb"(?s)\x89HDF|PK.{28}(metadata|config)\.json": "a Keras file: convert it to TFLite first",
    rb'(?s).{8}\{"': "a safetensors file, which has weights but no graph: nk.Builder makes a network from weights",
    rb"(?s)PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|.{257}ustar": "an archive: unpack it first",
}


class HasNetwork(Protocol):
    """Such as a repair's result."""

    @property
    def network(self) -> Network: ...


NetworkLike = Network | PathLike | bytes | HasNetwork


def as_network(model: NetworkLike) -> Network:
    if isinstance(model, str | os.PathLike | bytes):
        return load(model)
    if not isinstance(network := getattr(model, "network", model), Network):
        raise InputError(f"This needs a Network or a model's path, not {type(model).__name__}")
    return network


def declared_inputs(source: PathLike | bytes) -> list[str]:
    """The names of an ONNX file's inputs, which may lack the shapes to load it with. Empty for anything else."""
    import onnx

    from nnkit.formats.onnx.cutting import true_inputs

    with suppress(Exception):  # loading says what is wrong with it
        content = source if isinstance(source, bytes) else expanded(source).read_bytes()
        return [entry.name for entry in true_inputs(onnx.load_from_string(content).graph)]
    return []


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    operators: Mapping[str, Callable[..., Operator]] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | str | None = None,
) -> Network:
    """Reads a TFLite or ONNX model from a path or from bytes.

    `shapes` sets the shapes of inputs, by name. `operators` defines custom operators, by their names in the file:
    each is called with a node's attributes as keywords. `signature` picks one of a TFLite file's entry points.
    `outputs` names the tensors to end at: what they do not need is not read.
    """
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"A model is loaded from a path or from bytes, not from a {type(source).__name__}")
    if not isinstance(operators or {}, Mapping):
        raise InputError(f"`operators` must map names in the file to operators, but is {operators!r}")
    # Links stay: external data lies beside the name that was given.
    path = expanded(source) if isinstance(source, str | os.PathLike) else None
    content = _read(path) if path else bytes(source)  # type: ignore[arg-type]
    limits.check("file_bytes", len(content), "The model's size in bytes")
    network, origin = _parse(content, path, _checked(shapes or {}), operators or {}, signature, _names(outputs))
    network = with_blank_spares(simplify(network))
    check_footprint(network)  # now, since inputs may be made for it before any runtime sees it
    if origin:
        file = origin.file._replace(folder=path.parent.absolute() if path else None)
        is_as_stored = origin.is_whole and not operators  # else the file may compute something else
        vars(network).update(_origin=replace(origin, file=file), source_file=file if is_as_stored else None)
    return network


def _parse(
    content: bytes,
    path: Path | None,
    shapes: dict[str, Shape],
    operators: Mapping[str, Callable[..., Operator]],
    signature: str | None,
    outputs: Sequence[str],
) -> tuple[Network, Origin | None]:
    arguments = (content, path.stem if path else "network", shapes, operators)
    if content[4:8] == TFLITE_MARK:
        from nnkit.formats.tflite import read_tflite

        return read_tflite(*arguments, signature=signature, outputs=outputs)
    described = f"{path.name} is" if path else "These bytes are"
    for pattern, what in OTHER_FILES.items():
        if re.match(pattern, content[:512]):
            raise ModelError(f"{described} {what}")
    if not content.startswith(ONNX_START):
        raise ModelError(f"{described} neither a TFLite nor an ONNX model")
    if signature is not None:
        raise InputError(f"{described} an ONNX model, and only TFLite models have signatures")

    from nnkit.formats.onnx import read_onnx

    return read_onnx(*arguments, folder=path.parent if path else None, outputs=outputs)


def _names(outputs: Iterable[str] | str | None) -> list[str]:
    if outputs is None:
        return []
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]
    if not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f"`outputs` must list the names of one or more tensors, but is {outputs!r}")
    return names


def _read(path: Path) -> bytes:
    try:
        limits.check("file_bytes", path.stat().st_size, f"The size in bytes of {path.name}")
        if not path.is_file():
            raise ModelError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}, so it is no model")
        protect(path)
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not a path: {error}") from None


def _checked(shapes: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    try:
        checked = {name: tuple(map(operator.index, shape)) for name, shape in shapes.items()}
    except (AttributeError, TypeError):
        raise InputError(f"`shapes` must map input names to tuples of integers, but is {shapes!r}") from None
    if any(size < (not axis) for shape in checked.values() for axis, size in enumerate(shape)):
        raise InputError(
            f"Every size in `shapes` must be at least 1, or 0 for an empty cache after the batch: {checked}"
        )
    return checked
