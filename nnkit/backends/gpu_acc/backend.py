"""The GpuAcc backend."""

from functools import cached_property, partial
from typing import Any, NoReturn

from nnkit.backends.gpu_acc.builder import Builder
from nnkit.backends.gpu_acc.device import Choice, Device, choose_device
from nnkit.backends.gpu_acc.driver import HOW_TO_GET_A_DRIVER, refuse_after_fork
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.planning import plan_subgraph, refusal
from nnkit.backends.gpu_acc.profiling import measure_peaks, trace
from nnkit.backends.gpu_acc.program import BuildError, Program
from nnkit.backends.gpu_acc.task import Plan, Task
from nnkit.backends.gpu_acc.tuning.entries import Entry, Key
from nnkit.backends.gpu_acc.tuning.report import report
from nnkit.backends.gpu_acc.tuning.tuner import Tuner
from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload
from nnkit.runtime.options import Option


class GpuContext(BackendContext):
    """What a runtime's networks share: the kernels built for each device, and what tuning has found."""

    def __init__(self) -> None:
        self.builders: dict[Device, Builder] = {}
        self.tuning: dict[Key, Entry] = {}

    def close(self) -> None:
        for builder in self.builders.values():
            builder.close()


class GpuAcc(Backend):
    context: GpuContext
    uses_host_memory = False
    options = (
        Option(
            "TuningLevel",
            0,
            "How widely to search for each kernel's fastest schedule at loading. 0 only uses what is already known.",
            choices=("None", "Rapid", "Normal", "Exhaustive"),
        ),
        Option("TuningFile", "", "A JSON file of tuned schedules: read at loading, and added to as results arrive."),
        Option("KernelProfilingEnabled", False, "Adds each kernel's times, work sizes and source to a profile."),
        Option(
            "FastMathEnabled",
            False,
            "Lets float kernels reorder arithmetic and assume no NaN or infinity. Integer results do not change.",
        ),
        Option(
            "Device",
            "",
            "Which OpenCL device: 'gpu', 'cpu', or a part of its name or its driver's. "
            "By default the first that works, GPUs first.",
        ),
    )

    def __init__(self) -> None:
        self._compiled: set[Layer] = set()
        self._is_prepared = False

    def create_context(self) -> GpuContext:
        return GpuContext()

    def probe(self) -> str:
        return ". ".join([f"OpenCL on {self._builder.device}", *self._choice.passed_over])

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer, self._builder.device)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        plan = self._plan(subgraph)
        try:
            # A layer that comes again, alone, is wanted for analysis, which should not wait for a search.
            if len(subgraph.layers) > 1 or subgraph.layers[0] not in self._compiled:
                self._tuner.tune(plan.tasks, self.progress)
            elif not self._is_prepared:
                self._prepare_single_layers(subgraph)
            program = Program(plan, self._builder, {task: self._schedule(task) for task in plan.tasks}, self.progress)
        except BuildError as error:
            return _giving_up_on(error, subgraph)
        self._compiled.update(subgraph.layers)
        return OptimizationViews().substitute(
            subgraph, Workload(program, self._artifacts(program), program.close, program.run_into)
        )

    def _plan(self, subgraph: Subgraph) -> Plan:
        return plan_subgraph(subgraph, self._builder.device, self.settings["FastMathEnabled"])

    def _schedule(self, task: Task) -> Schedule:
        known = self._tuner.decision(task)
        return known.schedule if known else task.default

    def _prepare_single_layers(self, first: Subgraph) -> None:
        """Analysis wants the others next."""
        self._is_prepared = True
        layers = self.progress.track("Generating OpenCL kernels", list(self._compiled))
        tasks = [task for layer in layers for task in self._plan(first.part([layer])).tasks]
        for fast_math in {task.fast_math for task in tasks}:
            self._builder.prepare([t.kernel(self._schedule(t)) for t in tasks if t.fast_math == fast_math], fast_math)

    def _artifacts(self, program: Program) -> dict[str, Any]:
        sources: dict[str, list[str]] = {}
        for task, kernel in program.kernels.items():
            for layer in task.layers:
                sources.setdefault(layer.name, []).append(kernel.source)
        return {
            "kernel_sources": {name: "\n".join(parts) for name, parts in sources.items()},
            "activation_bytes": program.activation_bytes,
            "trace": partial(trace, program),
            "kernel_profiling": self.settings["KernelProfilingEnabled"],
            "peaks": partial(measure_peaks, self._builder.device),
            "tuning": report(self._tuner, program.plan.tasks),
            "untuned": partial(_untuned, program.plan, self._builder),
        }

    @cached_property
    def _choice(self) -> Choice:
        refuse_after_fork()
        return choose_device(self.settings["Device"])

    @cached_property
    def _builder(self) -> Builder:
        if (device := self._choice.device) is None:
            raise BackendError(
                ". ".join([*(self._choice.passed_over or ["There is no OpenCL device"]), HOW_TO_GET_A_DRIVER])
            )
        return self.context.builders.setdefault(device, Builder(device))

    @cached_property
    def _tuner(self) -> Tuner:
        return Tuner(self._builder, self.context.tuning, self.settings["TuningLevel"], self.settings["TuningFile"])


def _untuned(plan: Plan, builder: Builder) -> Workload:
    program = Program(plan, builder)
    return Workload(program, close=program.close, run_into=program.run_into)


def _giving_up_on(error: BuildError, subgraph: Subgraph) -> OptimizationViews:
    """The runtime places the failed layers elsewhere and asks again, so the rest need no workload now."""
    views = OptimizationViews().fail(error.layers, str(error))
    for layer in subgraph.layers:
        if layer not in error.layers:
            views.substitute(subgraph.part([layer]), _never_run)
    return views


def _never_run(*_: object) -> NoReturn:
    raise BackendError("a kernel of this subgraph failed to build")
