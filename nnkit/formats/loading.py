"""Opening a model of any supported format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnkit.errors import ModelError
from nnkit.graph.network import Network


def load(source: str | os.PathLike[str] | bytes, *, shapes: Mapping[str, Sequence[int]] | None = None) -> Network:
    """Reads a model from a path or from bytes. `shapes` sets the shapes of inputs, by name."""
    if isinstance(source, bytes):
        content, name = source, "network"
    else:
        path = Path(source).expanduser()
        try:
            content, name = path.read_bytes(), path.stem
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}") from None
    if content[4:8] != b"TFL3":
        raise ModelError(f"{name} is not a TFLite model")

    from nnkit.formats.tflite import read_tflite

    return read_tflite(content, name, shapes or {})
