"""How far a score may be from the one that endless samples would give.

Most of a loss often comes from a few samples, and a small set is likely to have none of those. So the lower end counts
one more sample, which is worse than all that were seen, and is that of a gamma distribution, which has a long tail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.data.samples import Sample
from nnkit.graph import Network
from nnkit.tasks.classes import wilson_interval
from nnkit.tasks.task import Z, student_factor

# Both were chosen by drawing sets from the losses of quantized classifiers and a detector.
MOST_WORSE = 8  # times the worst loss that was seen
FEWEST_TELLING = 16  # samples; fewer do not show how uneven the losses are
LONG_TAIL, FURTHEST = 1.4, 4  # the largest input over the median one; and times that input, for the far sample


@dataclass(frozen=True)
class Estimate:
    """From `count` samples. One more may score `unseen` below the `best`; with None, it is a share of answers."""

    value: float
    count: float = math.inf
    standard_error: float = 0
    unseen: float | None = 0
    best: float = 1
    widest: float = 1  # of all losses

    @property
    def interval(self) -> tuple[float, float]:
        if self.unseen is None:
            return wilson_interval(self.value, round(self.count))
        spread, loss = student_factor(self.count) * self.standard_error, self.best - self.value
        added = max(self.unseen - loss, 0) / (self.count + 1)
        if not (math.isfinite(loss) and (spread or added)):
            return self.value, self.value
        mean, deviation = loss + added, math.hypot(spread, added)
        skew = min(deviation / mean / 3, 0.5) if mean > 0 else 0  # beyond that, Wilson and Hilferty's cube turns back
        most = max(mean * (1 - skew**2 + Z * skew) ** 3, mean + Z * deviation)
        return self.best - min(most, max(self.widest, loss)), min(self.value + Z * spread, max(self.best, self.value))

    def growth_to_tell(self, target: float) -> float:
        """About how many times as many samples would lift the interval to the target, if they were like these."""
        for factor in (1.1**step for step in range(1, 250) if self.value > target):
            more = replace(self, count=self.count * factor, standard_error=self.standard_error / math.sqrt(factor))
            if more.interval[0] >= target:
                return factor
        return math.inf


def mean_of(values: np.ndarray, exposures: np.ndarray, best: float, worst: float = -math.inf) -> Estimate:
    """The values lie between the `best` and the `worst`, as far as is known."""
    spread = float(values.std(ddof=1)) if len(values) > 1 else math.inf if values[0] < best else 0
    unseen = min(unseen_loss(best - values, exposures), best - worst)
    return Estimate(float(values.mean()), len(values), spread / math.sqrt(len(values)), unseen, best, best - worst)


def unseen_loss(losses: np.ndarray, exposures: np.ndarray) -> float:
    """As much worse than the worst as that is than the mean, or what the same noise would cost at a near tie.

    A sample's exposure is the share of the noise that its output lets through. With none, nothing is known of it.
    """
    if not (shown := float(np.mean(exposures**2))):
        return math.inf
    worst, mean = float(losses.max()), float(losses.mean())
    worse = max(min(worst / mean, MOST_WORSE), 1 + FEWEST_TELLING / len(losses)) if mean > 0 else 0
    return worse * max(worst, mean / shown)


def far_sample(network: Network, samples: Sequence[Sample]) -> list[Sample]:
    """Where the inputs' sizes have a long tail, one that lies beyond them all, to show what clipping would cost."""
    reals = [tensor.name for tensor in network.input_tensors if tensor.is_float]
    if not reals or any(sample.is_photo for sample in samples):
        return []
    loaded = (sample.inputs_for(network) for sample in samples)
    peaks = np.array([[np.abs(x[name]).max(initial=0) for name in reals] for x in loaded])
    ratios = np.divide(peaks, usual := np.median(peaks, axis=0), out=np.ones(peaks.shape), where=usual > 0)
    at, which = divmod(int(ratios.argmax()), len(reals))
    if ratios[at, which] < LONG_TAIL:
        return []
    inputs, name = samples[at].inputs_for(network), reals[which]
    far = (inputs[name] * min(float(ratios[at, which]) ** 2, FURTHEST)).astype(inputs[name].dtype)
    return [Sample(f"{samples[at].name}, enlarged", inputs | {name: far})] * bool(np.isfinite(far).all())
