"""Writing ONNX files."""

from nnkit.formats.onnx.writing.writer import write_onnx

__all__ = ["write_onnx"]
