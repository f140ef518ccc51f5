"""The TosaRef backend."""

import importlib.metadata

import numpy as np

from nnkit.backends.tosa_ref.lowering import lower, refusal
from nnkit.backends.tosa_ref.worker import Worker
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.backend import Backend, OptimizationViews, Support, Workload


class TosaRef(Backend):
    context: Worker

    def create_context(self) -> Worker:
        return Worker()

    def probe(self) -> str:
        return f"Arm's TOSA reference model {importlib.metadata.version('tosa-tools')}"

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        lowered, worker = lower(subgraph), self.context

        def run(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
            outputs = zip(subgraph.outputs, worker.run(lowered.flatbuffer, arrays), strict=True)
            return tuple(np.frombuffer(raw, tensor.dtype).reshape(tensor.shape) for tensor, raw in outputs)

        artifacts = {"tosa": lowered.flatbuffer, "tosa_operators": lowered.operators}
        return OptimizationViews().substitute(subgraph, Workload(run, artifacts))
