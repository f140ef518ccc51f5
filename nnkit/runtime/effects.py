"""Finding options that were set to no effect."""

from contextlib import suppress

from nnkit.errors import BackendError, UnsupportedError, collecting_warnings, warn
from nnkit.graph import Network
from nnkit.judging.measures import identical
from nnkit.progress import Progress
from nnkit.runtime.backend import KERNEL_PROFILING
from nnkit.runtime.config import Config
from nnkit.runtime.options import BackendOptions
from nnkit.runtime.runtime import Runtime
from nnkit.tensor import Arrays

NOT_FOR_OUTPUTS = (KERNEL_PROFILING, "TuningLevel", "TuningFile", "Threads", "Device")


def warn_of_idle_options(
    runtime: Runtime, network: Network, inputs: Arrays, config: Config, outputs: Arrays, progress: Progress
) -> None:
    """Runs the network without each option in turn, and warns of those that leave `outputs` and the placement alone."""
    settings = [(group.backend_id, name, value) for group in config.options for name, value in group]
    tried = [setting for setting in settings if setting[1] not in NOT_FOR_OUTPUTS]
    for setting in tried:
        rest = [
            BackendOptions(backend, **{name: value})
            for backend, name, value in settings
            if (backend, name) != setting[:2]
        ]
        other, is_idle = config.replace(options=rest), False
        with collecting_warnings(), suppress(BackendError, UnsupportedError):  # then it is needed to run at all
            if runtime.place(network, other) == runtime.place(network, config):
                with runtime.load(network, other, progress=progress) as model:
                    is_idle = all(identical(array, outputs[name]) for name, array in model.run(inputs).items())
        if is_idle:
            warn("{}'s {}={!r} has no effect on this input's outputs.".format(*setting))
