"""`nk.quantize`."""

from collections.abc import Iterable
from typing import Any

from nnkit.formats.arrays import bind_inputs
from nnkit.graph.network import Network
from nnkit.passes import quantize as passes


def quantize(network: Network, samples: Iterable[Any]) -> Network:
    """The int8 form of a float network, with per-channel weights. Typical inputs, `samples`, set its ranges."""
    return passes.quantize(network, (bind_inputs(network, sample) for sample in samples))
