"""`Model.profile` and `Model.kernel_sources`."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

from nnkit.errors import InputError
from nnkit.formats.arrays import bind_inputs, random_inputs
from nnkit.progress import Progress, reporting
from nnkit.runtime.loaded import LoadedNetwork

if TYPE_CHECKING:
    from nnkit.analysis.profile import Profile


def profile(loaded: LoadedNetwork, inputs: Any, runs: int, progress: Progress | None) -> "Profile":
    from nnkit.analysis.profiler import profile_network

    if not isinstance(runs, Integral) or runs < 1:
        raise InputError(f"runs must be a whole number, 1 or more, not {runs!r}")
    arrays = random_inputs(loaded.network) if inputs is None else bind_inputs(loaded.network, inputs)
    with reporting(progress) as progress:
        return profile_network(loaded, arrays, runs, inputs is None, progress)


def kernel_sources(loaded: LoadedNetwork) -> dict[str, str]:
    each = (step.workload.artifacts.get("kernel_sources", {}) for step in loaded.steps)
    return {layer: source for sources in each for layer, source in sources.items()}
