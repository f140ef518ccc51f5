"""Choosing the range of each float tensor from sample inputs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.errors import InputError
from nnkit.graph import Network, run_reference
from nnkit.passes.activations import floor_of
from nnkit.progress import Item, Progress
from nnkit.tensor import Arrays, Quantization

Range = tuple[float, float]
Histogram = tuple[np.ndarray, np.ndarray]  # the bins that have values, and their counts

MOST_KEPT_BYTES, MOST_KEPT_SAMPLES = 2**29, 1024
MOST_KEPT_BINS = 2**22  # of histograms, each of which spares a second run of its sample
FEWEST_RUNS = 4  # whose outputs are kept, evenly spaced; at most twice as many are
# The ends that are tried, as shares of a tensor's extremes: closely spaced near them, and down to 2**-16.
SHARES = 2 ** -np.square(np.linspace(0, 4, 48))
# Samples to come will reach further than these did, so a range is cut only where that buys more than this factor.
CAUTION = 1.25
# Pixels scaled to -1..1 lie just halfway between the steps of their own range, where float noise would round them.
OFF_TIES = 1.0001
DROPPED_BITS = 18  # of a float32, which leaves 32 bins of a histogram to each power of two


def range_of(values: np.ndarray) -> Range:
    """Zero is always inside, so that padding is exact. NaN makes the range infinite."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return (-math.inf, math.inf) if math.isnan(low) else (low, high)


def union(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def covering(span: Range, dtype: np.dtype) -> Quantization:
    """As in TFLite, 8 bits have a zero point, and 16 bits are symmetric."""
    limits = dtypes.bounds(dtype)
    if dtypes.bits(dtype) > 8:
        return Quantization(max(max(map(abs, span)) / limits.max, 1e-9))
    scale = max((span[1] - span[0]) / 255, 1e-9)
    return Quantization(scale, round(limits.min - span[0] / scale))


class Run(NamedTuple):
    inputs: Arrays
    outputs: Arrays


@dataclass
class Calibration:
    """`extremes` are over every sample. `samples` are all of them, or evenly spaced ones if there are very many."""

    network: Network
    extremes: dict[str, Range]
    samples: Sequence[Arrays]
    histograms: Sequence[dict[str, Histogram]]  # of each sample, or none
    runs: Sequence[Run]
    typical_norms: dict[str, float]
    progress: Progress

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Where 8 bits lose the least, by clipping and by rounding, as a share of each sample's own size.

        A sample that is clipped away altogether thus costs only one sample's worth, however large it is.
        """
        searches = {
            name: _RangeSearch(span, self.typical_norms[name], floor_of(self.network, name))
            for name, span in self.extremes.items()
            if 0 < span[1] - span[0] < math.inf
        }
        for at, sample in enumerate(self.progress.track("Choosing ranges", self.samples)):
            histograms = self.histograms[at] or _histograms(all_tensors(self.network, sample))
            for name in searches.keys() & histograms.keys():
                searches[name].add(*histograms[name])
        ranges = self.extremes | {name: search.best() for name, search in searches.items()}
        inputs = (name for name in searches if name in self.network.inputs)
        return ranges | {name: (ranges[name][0] * OFF_TIES, ranges[name][1] * OFF_TIES) for name in inputs}


def calibrate(network: Network, samples: Iterable[Arrays], progress: Progress, in_one_run: bool = False) -> Calibration:
    """The samples are not copied. `in_one_run` spends memory on histograms, to spare `ranges` a second run."""
    extremes: dict[str, Range] = dict.fromkeys((tensor.name for tensor in network.activations), (0, 0))
    log_norms = dict.fromkeys(extremes, np.zeros(2))  # a sum and its count
    most = min(max(MOST_KEPT_BYTES // max(sum(t.nbytes for t in network.input_tensors), 1), 2), MOST_KEPT_SAMPLES)
    kept, runs = _Spaced[tuple[Arrays, dict[str, Histogram]]](most), _Spaced[Run](2 * FEWEST_RUNS)
    room = MOST_KEPT_BINS * in_one_run
    for index, sample in enumerate(samples):
        if not all(np.isfinite(array).all() for array in sample.values()):
            raise InputError(f"Sample {index} holds NaN or an infinity")
        tensors = all_tensors(network, sample)
        for name, values in _floats(tensors):
            extremes[name] = union(extremes.get(name, (0, 0)), range_of(values))
            if 0 < (energy := float(np.vdot(values, values))) < math.inf:
                log_norms[name] = np.add(log_norms.get(name, 0), (math.log(energy) / 2, 1))
        kept.add((sample, histograms := _histograms(tensors) if room > 0 else {}))
        room -= sum(len(bins) for bins, _ in histograms.values())
        runs.add(Run(sample, {name: tensors[name] for name in network.outputs}))
    if not kept.items:
        raise InputError("Quantizing needs at least one sample input")
    norms = {name: math.exp(total / max(count, 1)) for name, (total, count) in log_norms.items()}
    inputs, counted = zip(*kept.items, strict=True)
    return Calibration(network, extremes, inputs, counted, runs.items, norms, progress)


def all_tensors(network: Network, sample: Arrays) -> Arrays:
    values = sample | network.zero_state() | {t.name: t.value for t in network.output_tensors if t.value is not None}
    return values | run_reference(network.layers, values)


def stored_inputs(quantized: Network, network: Network, sample: Arrays) -> Arrays:
    ends = zip(network.input_tensors, quantized.input_tensors, strict=True)
    return {new.name: sample[old.name] if new == old else new.quantize(sample[old.name]) for old, new in ends}


def _floats(tensors: Arrays) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, dtypes.widened(array)) for name, array in tensors.items() if dtypes.is_float(array.dtype))


def _histograms(tensors: Arrays) -> dict[str, Histogram]:
    """The top bits of a float are its bin in a logarithmic histogram, which needs no range."""
    found = {}
    for name, values in _floats(tensors):
        bits = values.astype(np.float32, copy=False).ravel("K").view(np.uint32)
        counts = np.bincount(np.right_shift(bits, DROPPED_BITS, dtype=np.intp))
        bins = np.flatnonzero(counts > 0)
        found[name] = bins.astype(np.uint32), counts[bins].astype(np.uint32)
    return found


class _Spaced(Generic[Item]):
    """Keeps at most so many of a stream's items, evenly spaced."""

    def __init__(self, most: int) -> None:
        self.items: list[Item] = []
        self._most, self._seen, self._stride = most, 0, 1

    def add(self, item: Item) -> None:
        self.items += [item] * (self._seen % self._stride == 0)
        self._seen += 1
        if len(self.items) > self._most:
            self.items, self._stride = self.items[::2], self._stride * 2


def _clipping(levels: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The squared error of cutting these rising levels off at each end, from the moments of those beyond it."""
    moments = np.zeros((3, len(levels) + 1))
    np.cumsum(np.array([counts, counts * levels, counts * levels**2])[:, ::-1], axis=1, out=moments[:, 1:])
    count, total, squares = moments[:, len(levels) - np.searchsorted(levels, ends)]
    return np.maximum(squares - 2 * ends * total + ends**2 * count, 0)


class _RangeSearch:
    """Sums the relative error of every pair of ends over the samples, in memory that does not grow with them."""

    def __init__(self, extremes: Range, typical_norm: float, floor: float) -> None:
        self._floor, ends = floor, (max(extremes[0], floor), extremes[1])
        self._lows, self._highs = (end * SHARES if end else np.zeros(1) for end in ends)
        self._rounding = np.square((self._highs - self._lows[:, None]) / 255) / 12
        self._typical_energy = typical_norm**2
        self._errors = np.zeros_like(self._rounding)

    def add(self, bins: np.ndarray, counts: np.ndarray) -> None:
        levels = (bins << DROPPED_BITS).view(np.float32).astype(np.float64).clip(self._floor)
        counts = np.where(levels == 0, 0.0, counts)  # zero is stored exactly
        first_negative = np.searchsorted(bins, 1 << (31 - DROPPED_BITS))
        above = _clipping(levels[:first_negative], counts[:first_negative], self._highs)
        below = _clipping(-levels[first_negative:], counts[first_negative:], -self._lows)
        noise = below[:, None] + above + counts.sum() * self._rounding
        self._errors += np.sqrt(noise / max(np.square(levels) @ counts, self._typical_energy))

    def best(self) -> Range:
        widths = np.where(self._errors <= CAUTION * self._errors.min(), self._rounding, -1)
        low, high = np.unravel_index(widths.argmax(), widths.shape)
        return float(self._lows[low]), float(self._highs[high])
