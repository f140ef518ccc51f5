"""A plan of work for the device: one task for each kernel launch."""

import functools
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, Views
from nnkit.errors import BackendError
from nnkit.graph import Layer
from nnkit.tensor import Shape, Tensor


@dataclass(frozen=True, eq=False)
class Task:
    """What one kernel computes, and the schedules that it may have."""

    layers: tuple[Layer, ...]  # all that were fused into it
    kernel: Callable[..., Kernel]  # from a schedule and, if any tensor is `viewable`, perhaps the views
    default: Schedule
    alternatives: Callable[[int], Iterable[Schedule]] = lambda level: []
    fast_math: bool = False
    tolerance: float = 0  # as a share of the range, where its arithmetic is coarser than CpuRef's
    parts: tuple[Layer, ...] = ()  # what it computes: `layers`, until a rewrite credits it to the layer that it split
    feeder: "Task | None" = None  # the one before it, whose work a schedule `with_depthwise` takes over
    viewable: Collection[str] = ()  # the tensors that its kernel can find inside others

    def __post_init__(self) -> None:
        vars(self).update(parts=self.parts or self.layers)

    @classmethod
    def fixed(cls, kernel: Kernel, *layers: Layer) -> "Task":
        """For a kernel with nothing to tune."""
        return cls(layers, lambda _: kernel, Schedule(lanes=1))

    def candidates(self, level: int) -> list[Schedule]:
        """The default, then what each tuning level up to this one adds."""
        added = (schedule for step in range(1, level + 1) for schedule in self.alternatives(step))
        return list(dict.fromkeys([self.default, *added]))

    @functools.cached_property
    def key(self) -> str:
        """Equal for tasks with the same source and shapes, which can share a tuned schedule."""
        kernel = self.kernel(self.default)
        shapes = [argument.shape for argument in kernel.arguments]
        identity = repr((kernel.source, kernel.global_size, shapes, self.fast_math))
        identity += self.feeder.key if self.feeder else ""
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


class BuildError(BackendError):
    """The driver would not build or launch the kernel of these tasks."""

    def __init__(self, tasks: Iterable[Task], message: str) -> None:
        super().__init__(message)
        self.tasks = tuple(tasks)
        self.layers = tuple(dict.fromkeys(layer for task in self.tasks for layer in task.layers))


class GroupTooLarge(BuildError):
    """These tasks may do with work groups of `items`, which is 0 if they cannot be smaller."""

    def __init__(self, tasks: Iterable[Task], group: Shape, items: int) -> None:
        super().__init__(tasks, f"the device lacks the items or the local memory for work groups of {group}")
        self.items = items


@dataclass(frozen=True, eq=False)
class Plan:
    """Tasks in execution order. `aliases` maps a tensor's name to the tensor whose bytes it shares."""

    tasks: tuple[Task, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    aliases: Mapping[str, Tensor] = field(default_factory=dict)
    views: Views = field(default_factory=dict)

    def kernel(self, task: Task, schedule: Schedule) -> Kernel:
        return task.kernel(schedule, self.views) if task.viewable and self.views else task.kernel(schedule)

    def root(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's bytes."""
        return self.aliases.get(tensor.name, tensor)
