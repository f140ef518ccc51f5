"""Where a candidate runs: what its backend takes, and how long a form takes there."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from nnkit.candidates.candidate import Candidate
from nnkit.errors import BackendError, UnsupportedError, collecting_warnings
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.repairs.scoring import REFERENCE, layers_elsewhere
from nnkit.runtime import Config, Runtime
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tensor import Arrays
from nnkit.timing import clock, seconds_of

FEWEST_ROUNDS, MOST_ROUNDS = 3, 40
BURST, SHORT_RUN = 5, 0.005  # runs in a row, and seconds. The first finds the caches cold.
SECONDS_EACH = 0.4  # for a form, after which the fewest rounds will do


class Site:
    """CpuRef only defines results, so it is no `is_device`: its times say nothing of any that a model is meant for."""

    def __init__(self, config: Config, runtime: Runtime) -> None:
        self._config, self._runtime = config, runtime
        self.backend = config.backends[0]
        self.is_device = self.backend != REFERENCE
        self.takes_files = bool(getattr(runtime.start(self.backend, config.options), "format", ""))

    def refused(self, network: Network) -> frozenset[str]:
        """The layers that the backend leaves to another. If the network does not load, that is all of them."""
        with ExitStack() as stack, suppress(BackendError, UnsupportedError):
            return layers_elsewhere(self._loaded(self.unpinned(network), stack))
        return frozenset(layer.name for layer in network.layers)

    def unpinned(self, network: Network) -> Candidate:
        return Candidate(network, self._config.replace(pin={}))

    def seconds(self, forms: Sequence[tuple[Candidate, Arrays]], progress: Progress) -> list[float]:
        """Each form's fastest run on its inputs, or NaN. They take turns, so a busy machine slows them all alike."""
        fastest = [math.nan] * len(forms)
        with ExitStack() as stack:
            runs = {}
            for at, (form, inputs) in enumerate(progress.track("Timing", forms)):
                with suppress(BackendError, UnsupportedError):
                    run = partial(self._loaded(form, stack).run, inputs | form.network.zero_state())
                    run()
                    runs[at], fastest[at] = run, math.inf
            deadline = clock() + SECONDS_EACH * len(runs)
            for done in range(MOST_ROUNDS if self.is_device else 1):
                if done < FEWEST_ROUNDS or clock() < deadline:
                    for at, run in runs.items():
                        with suppress(BackendError):
                            burst = BURST if fastest[at] < SHORT_RUN else 1
                            fastest[at] = min(fastest[at], *(seconds_of(run) for _ in range(burst)))
        return [math.nan if seconds == math.inf else seconds for seconds in fastest]

    def _loaded(self, form: Candidate, stack: ExitStack) -> LoadedNetwork:
        with collecting_warnings():  # of forms that are only tried
            return stack.enter_context(self._runtime.load(form.network, form.config, progress=Progress())).loaded
