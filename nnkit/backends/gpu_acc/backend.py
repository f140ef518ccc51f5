"""The GpuAcc backend."""

from typing import NoReturn

from nnkit.backends.gpu_acc.builder import Builder
from nnkit.backends.gpu_acc.device import HOW_TO_GET_A_DRIVER, Device, choose_device
from nnkit.backends.gpu_acc.operators import refusal
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.backends.gpu_acc.program import BuildError, Program
from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload


class GpuContext(BackendContext):
    def __init__(self, device: Device) -> None:
        self.device = device
        self.builder = Builder(device)

    def close(self) -> None:
        self.builder.close()


class GpuAcc(Backend):
    context: GpuContext

    def create_context(self) -> GpuContext:
        choice = choose_device()
        if choice.device is None:
            raise BackendError(". ".join([*(choice.passed_over or ["There is no OpenCL device"]), HOW_TO_GET_A_DRIVER]))
        return GpuContext(choice.device)

    def probe(self) -> str:
        return ". ".join([f"OpenCL on {self.context.device}", *choose_device().passed_over])

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer, self.context.device)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        plan = plan_subgraph(subgraph, self.context.device)
        try:
            program = Program(plan, self.context.builder, progress=self.progress)
        except BuildError as error:
            # The runtime places these layers elsewhere and asks again, so the rest need no workload now.
            rest = [layer for layer in subgraph.layers if layer not in error.layers]
            views = OptimizationViews().fail(error.layers, str(error))
            for layer in rest:
                views.substitute(subgraph.part([layer]), _never_run)
            return views
        sources = {layer.name: kernel.source for task, kernel in program.kernels.items() for layer in task.layers}
        artifacts = {"kernel_sources": sources, "activation_bytes": program.activation_bytes}
        return OptimizationViews().substitute(subgraph, Workload(program, artifacts, program.close))


def _never_run(*_: object) -> NoReturn:
    raise BackendError("a kernel of this subgraph failed to build")
