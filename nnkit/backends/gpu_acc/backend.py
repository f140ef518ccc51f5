"""The GpuAcc backend."""

from typing import Any

from nnkit.backends.gpu_acc.device import HOW_TO_GET_A_DRIVER, Device, choose_device
from nnkit.backends.gpu_acc.operators import KERNELS, refusal
from nnkit.backends.gpu_acc.program import Program
from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload


class GpuContext(BackendContext):
    """Builds each distinct source once."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._programs: dict[str, Any] = {}

    def build(self, source: str) -> Any:
        if source not in self._programs:
            self._programs[source] = self.device.build(source)
        return self._programs[source]

    def close(self) -> None:
        self._programs.clear()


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
        program, sources = Program(subgraph, self.context.device, self.context.build), {}
        for layer in self.progress.track("Building OpenCL kernels", subgraph.layers):
            if (make := KERNELS[layer.op]) is None:
                program.alias(layer.outputs[0], layer.inputs[0])
            else:
                kernel = make(layer, self.context.device)
                program.append(kernel)
                sources[layer.name] = kernel.source
        return OptimizationViews().substitute(subgraph, Workload(program, {"kernel_sources": sources}, program.close))
