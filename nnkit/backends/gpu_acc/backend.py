"""The GpuAcc backend."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NoReturn

from nnkit.backends.gpu_acc.compiler import Compiler
from nnkit.backends.gpu_acc.device import Choice, Device, choose_device
from nnkit.backends.gpu_acc.driver import HOW_TO_GET_A_DRIVER, refuse_after_fork
from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.peaks import measure_peaks
from nnkit.backends.gpu_acc.planning import plan_subgraph, refusal
from nnkit.backends.gpu_acc.program import Program
from nnkit.backends.gpu_acc.task import BuildError, GroupTooLarge, Plan, Task
from nnkit.backends.gpu_acc.tuning import TunableTask, WholePlan
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph
from nnkit.runtime import KERNEL_PROFILING, Backend, BackendContext, OptimizationViews, Option, Support, Workload
from nnkit.tuning.tuner import Tuner


class GpuContext(BackendContext):
    """What a runtime's networks share: the kernels built for each device."""

    def __init__(self) -> None:
        self.compilers: dict[Device, Compiler] = {}

    def close(self) -> None:
        for compiler in self.compilers.values():
            compiler.close()


class GpuAcc(Backend):
    context: GpuContext
    needs = ("pyopencl",)  # the modules that another machine must have
    uses_host_memory = False
    options = (
        *Tuner.options,
        Option(KERNEL_PROFILING, False, "Adds each kernel's times, work sizes and source to a profile."),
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
        return ". ".join([f"OpenCL on {self._compiler.device}", *self._choice.passed_over])

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer, self._compiler.device)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        try:
            program = self._compile(subgraph)
        except BuildError as error:
            return _giving_up_on(error, subgraph)
        self._compiled.update(subgraph.layers)
        return OptimizationViews().substitute(subgraph, self._workload(program))

    def _compile(self, subgraph: Subgraph) -> Program:
        """Only a built kernel can say how large its work groups may be. Those that are too large are halved."""
        plan = self._plan(subgraph)
        while True:
            try:
                self._tuner.tune(self._tunable(plan), WholePlan(plan, self._compiler))
                if len(subgraph.layers) == 1 and subgraph.layers[0] in self._compiled and not self._is_prepared:
                    self._prepare_single_layers(subgraph)
                return Program(plan, self._compiler, {task: self._schedule(task) for task in plan.tasks}, self.progress)
            except GroupTooLarge as error:
                if not error.items:
                    raise
                pairs = zip(plan.tasks, self._plan(subgraph, error.items).tasks, strict=True)
                plan = replace(plan, tasks=tuple(narrow if task in error.tasks else task for task, narrow in pairs))

    def _plan(self, subgraph: Subgraph, largest_group: int = 0) -> Plan:
        device = self._compiler.device
        device = device.with_groups_up_to(largest_group) if largest_group else device
        return plan_subgraph(subgraph, device, self.settings["FastMathEnabled"])

    def _schedule(self, task: Task) -> Schedule:
        return self._tuner.schedule(TunableTask(task, self._compiler))

    def _tunable(self, plan: Plan) -> list[TunableTask]:
        return [TunableTask(task, self._compiler) for task in plan.tasks]

    def _prepare_single_layers(self, first: Subgraph) -> None:
        """Analysis wants the others next."""
        self._is_prepared = True
        layers = self.progress.track("Generating OpenCL kernels", list(self._compiled))
        tasks = [task for layer in layers for task in self._plan(first.part([layer])).tasks]
        for fast_math in {task.fast_math for task in tasks}:
            self._compiler.prepare([t.kernel(self._schedule(t)) for t in tasks if t.fast_math == fast_math], fast_math)

    def _workload(self, program: Program) -> Workload:
        sources: dict[str, list[str]] = {}
        for task, kernel in program.kernels.items():
            for name in program.layers_of(task):
                sources.setdefault(name, []).append(kernel.source)
        tolerance = max((task.tolerance for task in program.plan.tasks), default=0)
        return Workload(
            program,
            {"activation_bytes": program.activation_bytes},
            program.close,
            program.run_into,
            tolerance=tolerance,
            tolerance_reason="it multiplies in float16" if tolerance else "",
            kernel_sources={name: "\n".join(dict.fromkeys(parts)) for name, parts in sources.items()},
            trace=program.trace,
            peaks=partial(measure_peaks, self._compiler.device),
            tuning=self._tuner.report(self._tunable(program.plan), partial(_untuned, program.plan, self._compiler)),
        )

    @cached_property
    def _choice(self) -> Choice:
        refuse_after_fork()
        return choose_device(self.settings["Device"])

    @cached_property
    def _compiler(self) -> Compiler:
        if (device := self._choice.device) is None:
            raise BackendError(". ".join([*self._choice.passed_over, HOW_TO_GET_A_DRIVER]))
        return self.context.compilers.setdefault(device, Compiler(device))

    @cached_property
    def _tuner(self) -> Tuner:
        handle = self._compiler.device.handle
        return Tuner(self, handle.name.strip(), f"{handle.platform.name} {handle.driver_version}")


def _untuned(plan: Plan, compiler: Compiler) -> Workload:
    program = Program(plan, compiler)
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
