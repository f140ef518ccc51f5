"""Copying values from and to places that are worked out at load, by kernels/copy.cl."""

import numpy as np

from nnkit.backends.gpu_acc.device import PORTABLE_LANES, Device
from nnkit.backends.gpu_acc.families.scales import UNUSED
from nnkit.backends.gpu_acc.families.shapes import gpu_group
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, make_kernel
from nnkit.tensor import Tensor, ceil_div

WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
LONGEST = 256  # values in a run, and in a pattern
RUN_BYTES = (64, 16)  # or else one value. There are few, so that layers share builds.
CPU_ROWS = 4


def kernel(
    x: Tensor, y: Tensor, origins: np.ndarray, places: np.ndarray, device: Device, translation: np.ndarray | None = None
) -> Kernel:
    """From flat positions in x to flat positions in y. `translation` has what each stored value becomes."""
    origins, places, width = origins.ravel(), places.ravel(), x.dtype.itemsize
    length = _run_length(origins, places)
    starts = np.stack([origins[::length], places[::length]], axis=1, dtype=np.int32)
    period = _period(starts, LONGEST // length)
    # The last part of a run may overlap the one before, but only where one work item copies both.
    fitting = (size // width for size in RUN_BYTES if size // width <= length and translation is None)
    run = next((size for size in fitting if device.is_cpu or length % size == 0), 1)
    within = np.arange(0, length, run, np.int32).clip(max=length - run)
    repeats, runs = starts[::period].copy(), ((starts[:period] - starts[0])[:, None] + within[:, None]).reshape(-1, 2)
    schedule = Schedule(PORTABLE_LANES, CPU_ROWS, sweep=len(runs))
    if not device.is_cpu:
        schedule = Schedule(PORTABLE_LANES, work_group=gpu_group(device, len(runs)))
    return make_kernel(
        ["copy"],
        device,
        schedule,
        defines={"RAGGED": False, "RESULT": WORDS[width], "RUN": run, "TRANSLATED": translation is not None},
        sizes={"REPEATS": len(repeats), "RUN_COUNT": len(runs)},
        items=(ceil_div(len(runs), schedule.sweep), ceil_div(len(repeats), schedule.rows)),
        arguments=(x, repeats, runs, UNUSED if translation is None else translation, y),
    )


def _run_length(origins: np.ndarray, places: np.ndarray) -> int:
    """The longest that all runs of consecutive positions can be cut into evenly."""
    ends = np.flatnonzero((np.diff(origins) != 1) | (np.diff(places) != 1)) + 1
    return _divisors(int(np.gcd.reduce(ends, initial=origins.size)), LONGEST)[0]


def _period(starts: np.ndarray, most: int) -> int:
    """The most runs that always lie in the same pattern."""

    def repeats(part: np.ndarray, period: int) -> bool:
        patterns = part.reshape(-1, period, 2)
        return bool((patterns - patterns[:, :1] == patterns[0] - patterns[0, 0]).all())

    return next(n for n in _divisors(len(starts), most) if repeats(starts[: LONGEST * n], n) and repeats(starts, n))


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(most, 0, -1) if number % divisor == 0]
