"""The runtime that most users deploy on. It is installed through the `nnkit.backends` entry point."""

from nnkit.backends.litert.backend import LiteRT

__all__ = ["LiteRT"]
