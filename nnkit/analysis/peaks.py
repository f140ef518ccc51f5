"""The most that a device can compute and move, for a roofline."""

import functools
import timeit
from dataclasses import dataclass

import numpy as np

from nnkit.runtime.loaded import LoadedNetwork

HOST = "the host's CPU, through numpy"


@dataclass(frozen=True)
class Peaks:
    """Measured on `device`. The rates of operations are by type of data: "float32" and, if measured, "int8"."""

    device: str
    operations_per_second: dict[str, float]
    bytes_per_second: float

    @property
    def is_host(self) -> bool:
        return self.device == HOST


def measure_peaks(loaded: LoadedNetwork) -> dict[str, Peaks]:
    """For each backend in use: its own device's peaks if its workloads offer them, and otherwise the host's."""
    offered = {step.backend: step.workload.artifacts.get("peaks") for step in loaded.steps}
    return {backend: Peaks(**measure()) if measure else _host_peaks() for backend, measure in offered.items()}


@functools.cache
def _host_peaks() -> Peaks:
    side = 512
    matrix, other = np.ones((2, side, side), np.float32)
    source, target = np.ones((2, 2**18), np.float32)  # small enough to stay in a cache, as activations do
    product_seconds = min(timeit.repeat(lambda: matrix @ other, number=1, repeat=10))
    copy_seconds = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=20))
    return Peaks(HOST, {"float32": 2 * side**3 / product_seconds}, 2 * source.nbytes / copy_seconds)
