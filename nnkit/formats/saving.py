"""Saving a network in the format that its file's name asks for."""

import os

from nnkit.files import Kind, PathLike, real_path, write_file
from nnkit.graph import Network


def format_for(path: PathLike) -> Kind:
    """ONNX if the name ends in `.onnx`, and otherwise TFLite."""
    # A link's own name counts, and so does its target's, which may be the very file that the network came from.
    is_onnx = any(os.fspath(name).lower().endswith(".onnx") for name in (real_path(path), path))
    return Kind.ONNX if is_onnx else Kind.TFLITE


def save(network: Network, path: PathLike) -> None:
    if (kind := format_for(path)) is Kind.ONNX:
        from nnkit.formats.onnx.writing import write_onnx

        write_file(path, write_onnx(network), kind)
    else:
        from nnkit.formats.tflite import write_tflite

        write_file(path, write_tflite(network), kind)
