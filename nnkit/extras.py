"""What a workload may offer beyond running, for comparisons, profiles, tuning and exports.

The runtime only carries these. Its proxy mirrors them by their annotations, so a new one needs no change there.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from nnkit.errors import BackendError
from nnkit.graph import Subgraph
from nnkit.tensor import Tensor

HOST = "the host's CPU, through numpy"
LARGE = "large"  # marks a mapping whose entries cross from another process only when they are read

Run = Callable[..., Sequence[np.ndarray]]

# For a backend in another process that has all of these options: what keeps the first one's file on this machine.
RELAYS: dict[tuple[str, ...], str] = {("TuningFile", "TuningLevel"): "nnkit.tuning.relay:Relay"}


@dataclass(frozen=True)
class TransferEvent:
    """A copy to or from the device, in seconds since the run began."""

    name: str
    start: float
    end: float


@dataclass(frozen=True)
class KernelEvent:
    """One launch, in seconds since the run began. `layers` names those that the kernel computes."""

    name: str
    start: float
    end: float
    layers: Sequence[str]
    queued: float | None = None
    global_size: tuple[int, ...] = ()
    local_size: tuple[int, ...] | None = None
    source: str = ""


Event = KernelEvent | TransferEvent


@dataclass(frozen=True)
class Peaks:
    """The most that `device` can compute and move. The rates of operations are by type, such as "float32"."""

    device: str
    operations_per_second: dict[str, float]
    bytes_per_second: float

    @property
    def is_host(self) -> bool:
        """Whether these are the host's peaks, which stand in where a backend offers none."""
        return self.device == HOST


@dataclass
class Trial:
    """`status` is "default", "won", "within noise", "slower", "wrong" or "failed". The last two have no timings."""

    schedule: Any
    status: str
    samples: Sequence[float] = ()
    detail: str = ""


@dataclass(frozen=True)
class TunedKernel:
    """A launch whose schedule came from tuning. `origin` is "tuned" (in this load), "file" or "runtime"."""

    key: Hashable
    layer: str
    shape: str
    schedule: str
    is_default: bool
    default_ms: float
    tuned_ms: float
    level: int
    origin: str
    trials: Sequence[Trial]


@dataclass(frozen=True)
class TuningReport:
    """Made by `Tuner.report`. `untuned()` makes the workload as it would be with the default schedules."""

    kernels: Sequence[TunedKernel]
    file: str
    untuned: Callable[[], Run]


@dataclass(frozen=True)
class TosaGraph:
    """`inputs` and `outputs` map the file's names, in its order, to the network's tensors."""

    flatbuffer: bytes
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operators: Mapping[str, Sequence[str]]  # the TOSA operators that each layer became


@dataclass(frozen=True, kw_only=True)
class Extras:
    """The keywords of a `Workload`.

    Args:
        tolerance: The error that a lossy mode may have, in steps or as a share of a float tensor's range.
        tolerance_reason: Why, in words.
        algorithm: Which one was chosen, for `Model.algorithms`.
        algorithm_reason: Why, in words.
        kernel_sources: Source text by layer name.
        trace: Runs once on the given inputs, and returns the kernels and transfers in order.
        peaks: Measures the device, for a roofline.
        tuning: What `Tuner.report` returned.
        tosa: The TOSA graph that this runs.
        to_tosa: Lowers any part of the network as this was lowered, for `Model.export_tosa`.
        notes: What a user should know of how this runs, as clauses, for a comparison's summary and `Model.notes`.
        left_to_cpu: The layers, by name, that a delegate or a provider leaves to its runtime's CPU kernels, and why.
    """

    tolerance: float = 0
    tolerance_reason: str = ""
    algorithm: str = ""
    algorithm_reason: str = ""
    kernel_sources: Annotated[Mapping[str, str], LARGE] = field(default_factory=dict)
    trace: Callable[..., Sequence[Event]] | None = None
    peaks: Callable[[], Peaks] | None = None
    tuning: TuningReport | None = None
    tosa: TosaGraph | None = None
    to_tosa: Callable[[Subgraph], TosaGraph] | None = None
    notes: Callable[[], Sequence[str]] | None = None
    left_to_cpu: Callable[[], Mapping[str, str]] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, Real) and self.tolerance >= 0):
            raise BackendError(f"a workload's tolerance must be a number of at least 0, not {self.tolerance!r}")
        for name, kind in _CLASSES.items():
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise BackendError(f"a workload's {name} must be a {kind.__name__}, not {value!r}")


def without_none(hint: Any) -> Any:
    return get_args(hint)[0] if type(None) in get_args(hint) else hint


_CLASSES = {
    name: get_origin(without_none(hint)) or without_none(hint)
    for name, hint in get_type_hints(Extras).items()
    if hint is not float
}
