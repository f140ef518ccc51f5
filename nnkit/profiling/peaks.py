"""The most that a device can compute and move, for a roofline."""

from nnkit.extras import Peaks
from nnkit.runtime import LoadedNetwork
from nnkit.runtime.host_peaks import host_peaks


def measure_peaks(loaded: LoadedNetwork) -> dict[str, Peaks]:
    """For each backend in use: its own device's peaks if its workloads offer them, and otherwise the host's."""
    offered = {step.backend: step.workload.peaks for step in loaded.steps}
    return {backend: (measure or host_peaks)() for backend, measure in offered.items()}
