"""Choosing between direct and Winograd convolution."""

import math
from typing import NamedTuple

from nnkit import ops
from nnkit.errors import warn
from nnkit.graph.layer import Layer

BLOCKS = ("16x16", "32x8", "8x32", "16x8", "8x16", "8x8")  # width x height
WINOGRAD_2D_BLOCKS = ("16x8", "8x16", "8x8")


class Algorithm(NamedTuple):
    winograd: bool
    reason: str


def parse_blocks(text: str) -> tuple[str, ...]:
    """The blocks that `BlockConfigs` allows. Empty text allows them all."""
    items = [item for item in "".join(text.split()).lower().split(",") if item]
    if unknown := [item for item in items if item not in BLOCKS]:
        warn(f"EthosnRef's BlockConfigs has the unknown items {unknown}. The valid ones are {', '.join(BLOCKS)}.")
    return tuple(block for block in BLOCKS if block in items or not items)


def choose_algorithm(layer: Layer, enabled: bool, blocks: tuple[str, ...]) -> Algorithm:
    conv = layer.attributes
    if not enabled:
        return Algorithm(False, "EnableWinograd is off")
    if not isinstance(conv, ops.Convolution2d):
        return Algorithm(False, "only ordinary convolutions use Winograd")
    if conv.stride != (1, 1) or conv.dilation != (1, 1):
        return Algorithm(False, "Winograd needs a stride and a dilation of 1")
    if layer.inputs[0].dtype.itemsize > 1:
        return Algorithm(False, "Winograd needs 8-bit data")
    sides = [taps for taps in layer.inputs[1].shape[1:3] if taps > 1]
    if len(sides) == 2 and not set(blocks) & set(WINOGRAD_2D_BLOCKS):
        return Algorithm(False, f"2-D Winograd needs one of the blocks {', '.join(WINOGRAD_2D_BLOCKS)}")
    direct, winograd = math.prod(2 * taps for taps in sides), math.prod(4 * math.ceil(taps / 3) for taps in sides)
    return Algorithm(winograd < direct, f"Winograd takes {winograd} multiplications where direct takes {direct}")
