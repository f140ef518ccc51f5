"""The causes that nnkit knows, and the forms that an explanation takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkit.graph import Layer
from nnkit.judging.mismatch import Mismatch

CONFIRMED, LIKELY = "confirmed", "likely"
ROUNDING = "rounding mode"
NARROW_MULTIPLIER = "16-bit multiplier"
WINOGRAD = "Winograd"
CLAMP = "missing activation clamp"
ZERO_POINT = "zero-point offset"
PADDING = "padding"
CHANNEL_SCALES = "per-channel scales"
SHIFT = "shifted output"
SAMPLING = "sampling positions"
OVERFLOW = "overflow"
NOISE = "quantization noise"
CLIPPING = "clipping"
ERROR = "error"
DYNAMIC_RANGE = "dynamic-range quantization"
FUSION = "fusion"
STALE_STATE = "stale state"
REAL_RUN = "real run only"
OVERWRITTEN = "overwritten input"
WRONG_WEIGHTS = "wrong weights"
CHANGED = "changed layer"
NOT_FINITE = "NaN or infinity"


class Cause(NamedTuple):
    """`confidence` is confirmed if an experiment reproduced the output, and likely if only a pattern points to it."""

    name: str = ""
    confidence: str = ""
    explanation: str = ""


class Blame(NamedTuple):
    """The layer of a region that a cause lies in and, if the reference is a module, the submodule that differs."""

    layer: Layer
    cause: Cause
    source: str = ""


class Hypothesis(NamedTuple):
    """A way in which a backend might compute a layer. `predict` gives the output that it would have, or None."""

    cause: str
    explanation: str
    predict: Callable[[Mismatch], np.ndarray | None]
