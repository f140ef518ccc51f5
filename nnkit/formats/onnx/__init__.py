"""Reading ONNX files."""

from nnkit.formats.onnx.reader import read_onnx

__all__ = ["read_onnx"]
