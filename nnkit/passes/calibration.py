"""Measuring the range of each float tensor on sample inputs."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from nnkit.errors import InputError
from nnkit.graph.network import Network

Range = tuple[float, float]


def range_of(values: np.ndarray) -> Range:
    """Zero is always inside, so that padding is exact. NaN makes the range infinite."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return (-math.inf, math.inf) if math.isnan(low) else (low, high)


def union(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def calibrate(network: Network, samples: Iterable[Mapping[str, np.ndarray]]) -> dict[str, Range]:
    ranges: dict[str, Range] = {}
    for index, sample in enumerate(samples):
        if not all(np.isfinite(array).all() for array in sample.values()):
            raise InputError(f"Sample {index} holds NaN or an infinity")
        values = {**sample, **network.zero_state()}
        for layer in network.layers:
            results = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
            values.update(zip((tensor.name for tensor in layer.outputs), results, strict=True))
        for name, array in values.items():
            ranges[name] = union(ranges.get(name, (0, 0)), range_of(array)) if array.dtype.kind == "f" else (0, 0)
    if not ranges:
        raise InputError("Quantizing needs at least one sample input")
    return ranges
