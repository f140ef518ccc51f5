"""The contract between the runtime and every backend, built in or plugged in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from nnkit.errors import BackendError
from nnkit.extras import LARGE, Extras, Run
from nnkit.graph import Layer, Network, Subgraph, Unit
from nnkit.progress import Progress
from nnkit.runtime.options import Option

RunInto = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None]
Call = tuple[Any, tuple[int, ...]]  # for `join_calls`: a workload's `run`, and the places of its inputs
# The option that `Runtime(gpu_profiling=True)` sets, wherever it is declared.
KERNEL_PROFILING = "KernelProfilingEnabled"


@dataclass(frozen=True)
class Support:
    """Whether a backend takes a layer. The reason counts when it does not."""

    supported: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.supported)


@runtime_checkable
class Joinable(Protocol):
    """A workload's function whose class can run several of its kind in one call to the device."""

    def join_calls(self, calls: Sequence[Call], given: int) -> Run:
        """A function from `given` arrays to the outputs of every call, in order, as new arrays.

        A call's places count the given arrays, and then the outputs so far. Each runs as it was compiled, unfused.
        """


@dataclass(frozen=True)
class Workload(Extras):
    """A function from the variable inputs to a tuple of outputs, with extras. A bare function serves as well.

    Inputs are read-only, and their memory is used again once the call has returned. The keywords are those of
    docs/writing-a-backend.md, such as `tolerance` and `trace`.

    Args:
        run: The function.
        artifacts: Whatever is particular to the backend, for users to inspect.
        close: Called once, at unloading.
        run_into: Does what `run` does, but fills C-contiguous arrays, which saves the runtime a copy.
    """

    run: Run
    artifacts: Annotated[Mapping[str, Any], LARGE] = field(default_factory=dict)
    close: Callable[[], None] | None = None
    run_into: RunInto | None = None

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        return self.run(*arrays)


class OptimizationViews:
    """A backend's answer to a subgraph. Its parts must cover the subgraph's layers exactly once."""

    def __init__(self) -> None:
        self.substitutions: list[tuple[Subgraph, Run]] = []
        self.untouched: list[Layer] = []
        self.failed: list[tuple[Layer, str]] = []

    def substitute(self, part: Subgraph, workload: Run) -> "OptimizationViews":
        """Replaces a part by one precompiled layer: a workload from `part.inputs` to `part.outputs`."""
        if not isinstance(part, Subgraph):
            raise BackendError("substitute takes the subgraph, or `subgraph.part(layers)`")
        self.substitutions.append((part, workload))
        return self

    def leave(self, layers: Iterable[Layer]) -> "OptimizationViews":
        """Each of these layers will get a workload from `create_workload`."""
        self.untouched.extend(layers)
        return self

    def fail(self, layers: Iterable[Layer], reason: str) -> "OptimizationViews":
        """These layers will be placed again, without this backend."""
        self.failed.extend((layer, reason) for layer in layers)
        return self


class BackendContext:
    """What a backend keeps for one runtime's life, such as a device or a worker process.

    It hears of each network whose Config names the backend. A load that fails is followed by `after_unload`.
    """

    def before_load(self, network: Network) -> None:
        """The network is about to be compiled."""

    def after_load(self, network: Network) -> None:
        """The network has been compiled."""

    def before_unload(self, network: Network) -> None:
        """The network's workloads are about to be released."""

    def after_unload(self, network: Network) -> None:
        """The network's workloads have been released, or its load failed."""

    def close(self) -> None:
        """The runtime has ended."""


class Backend:
    """Subclass this, with `is_layer_supported` and either `create_workload` or `optimize_subgraph`.

    A runtime calls the backend's factory for every network that it loads, and then sets `settings` (a value for each
    declared option), `context` (from `create_context`, once per runtime) and `progress`.
    """

    options: ClassVar[Sequence[Option]] = ()
    uses_host_memory: bool = True  # False if workloads copy their arrays to and from a device or another process

    settings: Mapping[str, Any] = MappingProxyType({})
    context: Any = None
    progress: Progress = Progress()
    _remembered: dict[Any, Any]  # what a feature keeps for all of a runtime's backends and loads

    def create_context(self) -> BackendContext:
        """What this backend keeps for a runtime's life. A runtime calls this once."""
        return BackendContext()

    def probe(self) -> str:
        """Says in a line what does the computing. If the backend cannot work here, raises an error that says why."""
        return ""

    def units(self, network: Network) -> Sequence[Unit]:
        """Internal: the layers that it can only run together. It is asked this before anything else of a network."""
        return ()

    def is_layer_supported(self, layer: Layer) -> Support:
        """Whether this backend takes the layer and, if not, why."""
        raise NotImplementedError("it does not define is_layer_supported")

    def create_workload(self, layer: Layer) -> Run:
        """A function from the layer's variable inputs to a tuple of its outputs, or a `Workload`."""
        raise NotImplementedError("it does not define create_workload")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        """Override this to compile several layers together. By default each goes to `create_workload`."""
        return OptimizationViews().leave(subgraph.layers)
