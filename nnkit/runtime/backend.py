"""The contract between the runtime and every backend, built in or plugged in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.progress import Progress
from nnkit.runtime.options import Option

Run = Callable[..., Sequence[np.ndarray]]
RunInto = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None]
Call = tuple[Any, tuple[int, ...]]  # for `join_calls`: a workload's `run`, and the places of its inputs


@dataclass(frozen=True)
class Support:
    """Whether a backend takes a layer. The reason counts when it does not."""

    supported: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.supported)


@dataclass(frozen=True)
class Workload:
    """A function from the variable inputs to a tuple of outputs, with extras. A bare function serves as well.

    `artifacts` holds whatever is particular to the backend, for users to inspect. `close` is called at unloading.
    `run_into(inputs, outputs)` does what `run` does, but fills C-contiguous arrays, which saves the runtime a copy.
    Inputs are read-only, and their memory is used again once the call has returned.
    """

    run: Run
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    close: Callable[[], None] | None = None
    run_into: RunInto | None = None

    def __post_init__(self) -> None:
        tolerance = self.artifacts.get("tolerance", 0)
        if not (isinstance(tolerance, Real) and float(tolerance) >= 0):
            raise BackendError(f"a workload's tolerance must be a number of at least 0, not {tolerance!r}")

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
        pass

    def after_load(self, network: Network) -> None:
        pass

    def before_unload(self, network: Network) -> None:
        pass

    def after_unload(self, network: Network) -> None:
        pass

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

    def create_context(self) -> BackendContext:
        return BackendContext()

    def probe(self) -> str:
        """Says in a line what does the computing. If the backend cannot work here, raises an error that says why."""
        return ""

    def is_layer_supported(self, layer: Layer) -> Support:
        raise NotImplementedError("it does not define is_layer_supported")

    def create_workload(self, layer: Layer) -> Run:
        raise NotImplementedError("it does not define create_workload")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        return OptimizationViews().leave(subgraph.layers)
