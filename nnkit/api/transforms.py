"""`nk.quantize` and `nk.optimize`: from a network to a new one."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from nnkit.api.checks import check_network
from nnkit.errors import InputError
from nnkit.formats.arrays import Arrays, bind_inputs
from nnkit.graph.network import Network
from nnkit.passes import quantize as quantization
from nnkit.passes.fusion import fuse
from nnkit.progress import Progress, reporting


def optimize(network: Network) -> Network:
    """The same function in fewer layers: padding, batch normalization and activations fused, and reshapes merged."""
    check_network(network)
    return fuse(network)


def quantize(
    network: Network, samples: Iterable[Any], *, keep_float: Iterable[str] = (), progress: Progress | None = None
) -> Network:
    """The int8 form of a float network, fused as by `optimize`, with per-channel weights and int8 ends.

    `samples` are typical inputs, which set each tensor's range. The layers named in `keep_float`, and those that have
    no integer form, stay in float between conversions.
    """
    check_network(network)
    for name, value in (("samples", samples), ("keep_float", keep_float)):
        if not isinstance(value, Iterable):
            raise InputError(f"{name} must be a list or another iterable, not {type(value).__name__}")
    is_one_sample = isinstance(samples, Mapping) or (
        isinstance(samples, np.ndarray) and [samples.shape] == [tensor.shape for tensor in network.input_tensors]
    )
    given = [samples] if is_one_sample else samples
    kept = {keep_float} if isinstance(keep_float, str) else set(keep_float)

    def bound(progress: Progress) -> Iterator[Arrays]:
        for done, sample in enumerate(given):
            progress.report("Measuring ranges", done, len(given) if isinstance(given, Sized) else 0)
            yield bind_inputs(network, sample)

    with reporting(progress) as active:
        return quantization.quantize(network, bound(active), kept)
