"""Keeping data channels-last from one convolution to the next."""

from nnkit.passes.layout.cancelling import cancel_transposes
from nnkit.passes.layout.rules import channels_first, channels_last

__all__ = ["cancel_transposes", "channels_first", "channels_last"]
