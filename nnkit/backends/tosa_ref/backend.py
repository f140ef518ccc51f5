"""The TosaRef backend."""

import importlib.metadata

from nnkit.backends.tosa_ref.lowering import lower, refusal
from nnkit.backends.tosa_ref.tolerance import declared_tolerance
from nnkit.backends.tosa_ref.worker import ReferenceModel, RunnableGraph
from nnkit.errors import BackendError
from nnkit.graph.layer import Layer
from nnkit.graph.subgraph import Subgraph
from nnkit.ops.fixed_point import Rounding
from nnkit.runtime.backend import Backend, OptimizationViews, Support, Workload
from nnkit.runtime.options import Option

ROUNDINGS: dict[str, Rounding | None] = {"LiteRT": None, "Double": "double", "Single": "single"}
MOST_LAYERS = 128  # in one graph: the reference model takes time with the square of its size


class TosaRef(Backend):
    options = (
        Option(
            "Rounding",
            "LiteRT",
            "How RESCALE rounds: as LiteRT does for each operator, or always twice, or always once.",
            choices=tuple(ROUNDINGS),
        ),
    )
    uses_host_memory = False
    context: ReferenceModel

    def create_context(self) -> ReferenceModel:
        return ReferenceModel()

    def probe(self) -> str:
        try:
            from tosa_tools import tosa_serializer  # noqa: F401
        except ImportError as error:
            raise BackendError(
                f"it needs the package tosa-tools, which has wheels for Linux, Windows and macOS 15 on Arm ({error})"
            ) from None
        return f"Arm's TOSA reference model {importlib.metadata.version('tosa-tools')}"

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer, self._rounding)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        views = OptimizationViews()
        for start in range(0, len(subgraph.layers), MOST_LAYERS):
            part = subgraph.part(subgraph.layers[start : start + MOST_LAYERS])
            views.substitute(part, self._workload(part))
        return views

    def _workload(self, subgraph: Subgraph) -> Workload:
        rounding = self._rounding
        lowered = lower(subgraph, rounding, self.progress)
        artifacts = {
            "tosa": lowered.flatbuffer,
            "tosa_operators": lowered.operators,
            "lower_to_tosa": lambda part: lower(part, rounding),
        }
        if len(subgraph.layers) == 1:
            artifacts |= declared_tolerance(subgraph.layers[0], in_float=bool(lowered.in_float))
        return Workload(RunnableGraph(self.context, lowered), artifacts)

    @property
    def _rounding(self) -> Rounding | None:
        return ROUNDINGS[self.settings["Rounding"]]
