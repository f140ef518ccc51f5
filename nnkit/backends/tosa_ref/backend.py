"""The TosaRef backend."""

import importlib.metadata
from functools import partial

from nnkit.backends.tosa_ref.lowering import lower, refusal
from nnkit.backends.tosa_ref.reference_model import run_lowered
from nnkit.backends.tosa_ref.tolerance import declared_tolerance
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph
from nnkit.ops.fixed_point import Rounding
from nnkit.runtime import Backend, InWorker, OptimizationViews, Option, Support, Workload

ROUNDINGS: dict[str, Rounding | None] = {"LiteRT": None, "Double": "double", "Single": "single"}
MOST_LAYERS = 128  # in one graph: the reference model takes time with the square of its size


class ReferenceModel(Backend):
    options = (
        Option(
            "Rounding",
            "LiteRT",
            "How RESCALE rounds: as LiteRT does for each operator, or always twice, or always once.",
            choices=tuple(ROUNDINGS),
        ),
    )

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
        graph, (first, *others) = lower(subgraph, self._rounding, self.progress), subgraph.layers
        limit, why = (0, "") if others else declared_tolerance(first, bool(graph.in_float))
        run, to_tosa = partial(run_lowered, graph), partial(lower, rounding=self._rounding)
        return Workload(run, tolerance=limit, tolerance_reason=why, tosa=graph, to_tosa=to_tosa)

    @property
    def _rounding(self) -> Rounding | None:
        return ROUNDINGS[self.settings["Rounding"]]


class TosaRef(InWorker):
    """The reference model aborts on some errors."""

    needs = ("tosa_tools",)  # the modules that another machine must have
    title = "The TOSA reference model"
    inner = ReferenceModel
    options = ReferenceModel.options
