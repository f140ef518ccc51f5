"""LiteRT: hands subgraphs to Google's interpreter. It is installed through the `nnkit.backends` entry point."""

import importlib.metadata
import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnkit.errors import BackendError, NnkitError
from nnkit.formats.tflite import write_tflite
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.backend import Backend, OptimizationViews, Support, Workload
from nnkit.runtime.options import Option
from nnkit.tensor import Tensor

RESOLVERS = {
    "XNNPACK": OpResolverType.BUILTIN,
    "Optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "Reference": OpResolverType.BUILTIN_REF,
}
REJECTIONS = (NnkitError, RuntimeError, ValueError)  # the writer's and the interpreter's


class LiteRT(Backend):
    options = (
        Option(
            "Kernels",
            "XNNPACK",
            "XNNPACK is what LiteRT deploys by default, and leaves what it lacks to the Optimized kernels.",
            choices=tuple(RESOLVERS),
        ),
        Option("Threads", 1, "Threads for each subgraph.", range=(1, 256)),
    )
    uses_host_memory = False  # tensors are copied to and from the interpreter's arena

    def probe(self) -> str:
        return f"LiteRT {_version()} with its {self.settings['Kernels']} kernels"

    def is_layer_supported(self, layer: Layer) -> Support:
        if layer.op == "UnidirectionalSequenceLstm":
            return Support(False, "LiteRT keeps an LSTM's state to itself")
        try:
            write_tflite(_alone(layer))
        except NnkitError as error:
            return Support(False, str(error))
        return Support(True)

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        try:
            session = self._open(subgraph.as_network())
        except REJECTIONS as error:
            return self._single_out(subgraph, error)
        artifacts = {"tflite": session.flatbuffer}
        return OptimizationViews().substitute(subgraph, Workload(session.run, artifacts, session.close))

    def _open(self, network: Network) -> "Session":
        return Session(network, self.settings["Kernels"], self.settings["Threads"])

    def _single_out(self, subgraph: Subgraph, error: Exception) -> OptimizationViews:
        """Fails the layers that LiteRT rejects. The rest come back in new subgraphs."""
        views = OptimizationViews()
        for layer in self.progress.track("Finding what LiteRT rejects", subgraph.layers):
            part = subgraph.part([layer])
            try:
                session = self._open(part.as_network())
            except REJECTIONS as rejection:
                views.fail([layer], _one_line(rejection))
            else:
                views.substitute(part, Workload(session.run, close=session.close))
        return views if views.failed else OptimizationViews().fail(subgraph.layers, _one_line(error))


class Session:
    """An interpreter, which one thread at a time may use."""

    def __init__(self, network: Network, kernels: str, threads: int) -> None:
        self.flatbuffer = write_tflite(network)
        self._lock = threading.Lock()
        self._interpreter = Interpreter(
            model_content=self.flatbuffer, experimental_op_resolver_type=RESOLVERS[kernels], num_threads=threads
        )
        self._interpreter.allocate_tensors()
        self._inputs = [detail["index"] for detail in self._interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]
        self._shapes = [tensor.shape for tensor in network.output_tensors]
        self._rehearse(network.input_tensors)

    def run(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            if self._interpreter is None:
                raise BackendError("the interpreter has been released")
            for index, array in zip(self._inputs, arrays, strict=True):
                self._interpreter.set_tensor(index, array)
            self._interpreter.invoke()
            results = [self._interpreter.get_tensor(index) for index in self._outputs]
        return tuple(map(np.reshape, results, self._shapes))

    def close(self) -> None:
        with self._lock:
            self._interpreter = None

    def _rehearse(self, inputs: Sequence[Tensor]) -> None:
        """Many kernels reject a type only when they run. No one value suits both indices and divisors."""
        try:
            self.run(*(tensor.quantize(np.ones(tensor.shape)) for tensor in inputs))
        except RuntimeError:
            self.run(*(tensor.quantize(np.zeros(tensor.shape)) for tensor in inputs))


def _alone(layer: Layer) -> Network:
    return Network((layer,), tuple({tensor.name: tensor for tensor in layer.variable_inputs}.values()), layer.outputs)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@cache
def _version() -> str:
    return importlib.metadata.version("ai-edge-litert")
