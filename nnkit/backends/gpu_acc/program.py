"""A plan on the device: its buffers, and its kernels with their arguments set."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nnkit.backends.gpu_acc.builder import Builder
from nnkit.backends.gpu_acc.device import cl
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.progress import Progress
from nnkit.tensor import Tensor

SLACK = 64  # bytes after each buffer, for a vector load that starts at its last value


class BuildError(BackendError):
    """The driver would not build or launch the kernel of these layers."""

    def __init__(self, layers: tuple[Layer, ...], message: str) -> None:
        super().__init__(message)
        self.layers = layers


@dataclass(frozen=True)
class Event:
    """A command as the device timed it, in nanoseconds on its own clock. A transfer is named after its tensor."""

    kind: Literal["upload", "kernel", "download"]
    name: str
    queued: int
    start: int
    end: int
    task: Task | None = None
    kernel: Kernel | None = None
    nbytes: int = 0


class Program:
    """Tensors stay on the device from the plan's inputs to its outputs."""

    def __init__(
        self,
        plan: Plan,
        builder: Builder,
        schedules: Mapping[Task, Schedule] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.plan = plan
        self.kernels = {task: task.kernel((schedules or {}).get(task, task.default)) for task in plan.tasks}
        self._context = builder.device.context
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._lock = threading.Lock()
        self._buffers: dict[str, Any] = {}
        self._launches: list[tuple[Any, Kernel, list[Any]]] = []
        for task, kernel in (progress or Progress()).track("Building OpenCL kernels", self.kernels.items()):
            try:
                handle = cl.Kernel(builder.build(kernel.source), kernel.name)
            except cl.Error as error:
                raise BuildError(task.layers, f"its kernel failed to build: {error}") from None
            buffers = [self._buffer(arg) if isinstance(arg, Tensor) else self._upload(arg) for arg in kernel.arguments]
            handle.set_args(*buffers)
            self._launches.append((handle, kernel, buffers))
        self.activation_bytes = sum(buffer.size for buffer in self._buffers.values())

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._run(arrays)[0]

    def trace(self, *arrays: np.ndarray) -> list[Event]:
        """Runs once, and returns the uploads, kernels and downloads in order."""
        times = ((e.profile.queued, e.profile.start, e.profile.end) for e in self._run(arrays)[1])
        return [
            *(Event("upload", tensor.name, *next(times), nbytes=tensor.nbytes) for tensor in self.plan.inputs),
            *(Event("kernel", kernel.name, *next(times), task, kernel) for task, kernel in self.kernels.items()),
            *(Event("download", tensor.name, *next(times), nbytes=tensor.nbytes) for tensor in self.plan.outputs),
        ]

    def _run(self, arrays: tuple[np.ndarray, ...]) -> tuple[tuple[np.ndarray, ...], list[Any]]:
        results, events = [np.empty(tensor.shape, tensor.dtype) for tensor in self.plan.outputs], []
        with self._lock:
            for tensor, array in zip(self.plan.inputs, arrays, strict=True):
                events.append(cl.enqueue_copy(self._queue, self._buffer(tensor), _flip_sign(array).copy()))
            for handle, kernel, _ in self._launches:
                events.append(cl.enqueue_nd_range_kernel(self._queue, handle, kernel.global_size, kernel.local_size))
            for tensor, result in zip(self.plan.outputs, results, strict=True):
                events.append(cl.enqueue_copy(self._queue, result, self._buffer(tensor)))
        return tuple(map(_flip_sign, results)), events

    def close(self) -> None:
        self._launches.clear()
        self._buffers.clear()

    def _buffer(self, tensor: Tensor) -> Any:
        while tensor.name in self.plan.aliases:
            tensor = self.plan.aliases[tensor.name]
        if tensor.name not in self._buffers:
            content = np.zeros(tensor.shape, tensor.dtype) if tensor.value is None else _flip_sign(tensor.value)
            self._buffers[tensor.name] = self._upload(content)
        return self._buffers[tensor.name]

    def _upload(self, array: np.ndarray) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=array.tobytes() + bytes(SLACK))


def _flip_sign(array: np.ndarray) -> np.ndarray:
    """Between int8 and the device's unsigned storage of it, in either direction."""
    return array ^ np.int8(-128) if array.dtype == np.int8 else array
