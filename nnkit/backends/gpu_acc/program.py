"""A plan, built and ready to run."""

import dataclasses
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from nnkit.backends.gpu_acc.chained import ChainedLauncher
from nnkit.backends.gpu_acc.compiler import Compiler, Library
from nnkit.backends.gpu_acc.driver import cl, first_error, refuse_after_fork
from nnkit.backends.gpu_acc.joining import join_plans
from nnkit.backends.gpu_acc.kernel import FAULT, Kernel, Schedule
from nnkit.backends.gpu_acc.launching import Launcher, Resident, Work
from nnkit.backends.gpu_acc.queued import QueuedLauncher
from nnkit.backends.gpu_acc.task import BuildError, Plan, Task
from nnkit.errors import BackendError, InputError
from nnkit.extras import Event, KernelEvent, TransferEvent
from nnkit.progress import Progress
from nnkit.runtime import Call
from nnkit.tensor import Tensor


class Program:
    """Tensors stay on the device from the plan's inputs to its outputs. Threads take turns."""

    def __init__(
        self,
        plan: Plan,
        compiler: Compiler,
        schedules: Mapping[Task, Schedule] | None = None,
        progress: Progress | None = None,
        resident: Resident | None = None,
    ) -> None:
        refuse_after_fork()
        self.plan, self._compiler, progress = plan, compiler, progress or Progress()
        schedules = {task: (schedules or {}).get(task, task.default) for task in plan.tasks}
        absorbed = {task.feeder for task, schedule in schedules.items() if schedule.with_depthwise}
        tasks = progress.track("Generating OpenCL kernels", [task for task in plan.tasks if task not in absorbed])
        self.kernels = {task: plan.kernel(task, schedules[task]) for task in tasks}
        self._faults: dict[str, Task] = {}
        self._work = self._resolve()
        self._roots = [plan.root(tensor) for tensor in plan.outputs]
        self._lock = threading.Lock()

        progress.report("Building OpenCL kernels", 0, 1)
        launcher = ChainedLauncher if compiler.device.can_chain else QueuedLauncher
        try:
            resident = resident or Resident([self._build()] * len(self.kernels))
            self._launcher: Launcher | None = launcher(self._work, resident, compiler.device)
        except cl.Error as error:
            raise BuildError(plan.tasks, f"the device refused its subgraph: {first_error(error)}") from None
        self.activation_bytes = self._launcher.arena_bytes
        progress.report("Building OpenCL kernels", 1, 1)

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in self.plan.outputs]
        self.run_into(arrays, outputs)
        return tuple(outputs)

    def run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Fills C-contiguous arrays."""
        arrays = self._by_name(inputs)
        for root, output in zip(self._roots, outputs, strict=True):
            if root.name not in arrays:
                arrays[root.name] = output if root.value is None else root.value
        for name in self._faults:
            arrays[name] = np.zeros(1, np.int32)
        refuse_after_fork()
        with self._lock:
            self._open_launcher().run(arrays)
        for name, task in self._faults.items():
            if arrays[name][0]:
                raise InputError(f"Layer {task.layers[0].name!r} was given an index that is out of range")
        for root, output in zip(self._roots, outputs, strict=True):
            if arrays[root.name] is not output:  # a reshaped input, constant or other output
                output[...] = arrays[root.name].reshape(output.shape)

    def join_calls(self, calls: Sequence[Call], given: int) -> "Program":
        """Builds nothing and uploads nothing: the kernels and weights are those of the programs themselves."""
        plan = join_plans([(program.plan, program.kernels, reads) for program, reads in calls], given)
        return Program(plan, self._compiler, resident=Resident.joined([p._open_launcher().resident for p, _ in calls]))

    def layers_of(self, task: Task) -> list[str]:
        """The names of all that its kernel computes."""
        before = task.feeder.layers if task.feeder and task.feeder not in self.kernels else ()
        return [layer.name for layer in (*before, *task.layers)]

    def trace(self, *arrays: np.ndarray) -> list[Event]:
        """Runs once, and returns the uploads, kernels and downloads in order."""
        outputs = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in self._work.outputs}
        refuse_after_fork()
        with self._lock:
            spans = self._open_launcher().trace(self._by_name(arrays) | outputs)
        nanoseconds = np.array(spans, np.int64).reshape(-1, 3)
        times = iter(((nanoseconds - nanoseconds[:1, :1]) / 1e9).tolist())  # queued, started and ended

        def launch(task: Task, kernel: Kernel) -> KernelEvent:
            (queued, start, end), layers = next(times), self.layers_of(task)
            return KernelEvent(
                kernel.name, start, end, layers, queued, kernel.global_size, kernel.local_size, kernel.source
            )

        results = [tensor for tensor in self._work.outputs if tensor.name not in self._faults]  # flags come last
        return [
            *(TransferEvent(f"upload {tensor.name}", *next(times)[1:]) for tensor in self._work.inputs),
            *(launch(task, kernel) for task, kernel in self.kernels.items()),
            *(TransferEvent(f"download {tensor.name}", *next(times)[1:]) for tensor in results),
        ]

    def close(self) -> None:
        with self._lock:
            self._launcher = None

    def _open_launcher(self) -> Launcher:
        if not self._launcher:
            raise BackendError("the model was unloaded")
        return self._launcher

    def _by_name(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {tensor.name: array for tensor, array in zip(self.plan.inputs, arrays, strict=True)}

    def _resolve(self) -> Work:
        """Replaces each alias by its root, and gives each kernel that checks indices a flag of its own."""
        kernels, outputs = [], {root.name: root for root in map(self.plan.root, self.plan.outputs)}
        for task, kernel in self.kernels.items():
            arguments = [self.plan.root(arg) if isinstance(arg, Tensor) else arg for arg in kernel.arguments]
            for index, argument in enumerate(arguments):
                if isinstance(argument, Tensor) and argument.name == FAULT:
                    arguments[index] = flag = argument.info.named(f"{FAULT} {len(self._faults)}")
                    outputs[flag.name], self._faults[flag.name] = flag, task
            kernels.append(dataclasses.replace(kernel, arguments=tuple(arguments)))
        inputs = {tensor.name: tensor for tensor in self.plan.inputs}
        written = [tensor for tensor in outputs.values() if tensor.name not in inputs and not tensor.is_constant]
        return Work([*self.kernels], kernels, list(inputs.values()), written, self._faults.keys())

    def _build(self) -> Library:
        compiler, fast_math = self._compiler, all(task.fast_math for task in self.plan.tasks)
        try:
            return compiler.library(self.kernels.values(), fast_math)
        except cl.Error:
            for source, kernel in {kernel.source: kernel for kernel in self.kernels.values()}.items():
                try:
                    compiler.library([kernel], fast_math)
                except cl.Error as error:
                    failure = f"its kernel failed to build: {first_error(error)}"
                    raise BuildError([t for t, k in self.kernels.items() if k.source == source], failure) from None
            raise
