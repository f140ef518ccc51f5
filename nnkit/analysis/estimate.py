"""Whether a network fits an Ethos-N78, and how many cycles it would compute for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.backends.ethosn_ref.n78.broken import BrokenLimit
from nnkit.backends.ethosn_ref.n78.costs import Cost, Planner
from nnkit.backends.ethosn_ref.n78.limits import broken_limits
from nnkit.backends.ethosn_ref.n78.variants import Variant
from nnkit.backends.ethosn_ref.options import listed
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.placement import partition

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CYCLE_COLUMNS = ["mce_cycles", "ple_cycles", "cycles"]
LAYER_COLUMNS = ["layer", "op", "accepted", "reason", "subgraph", "algorithm", "algorithm_reason", "block"]
SUBGRAPH_COLUMNS = ["subgraph", "runs_on", "layers", "first", "last", "input_bytes", "output_bytes", "cycles"]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """`layers` has a row for each layer, `limits` for each limit that one breaks, `subgraphs` for each subgraph.

    The MCE and the PLE work side by side, so a layer's `cycles` are the larger of their two counts.
    """

    name: str
    variant: Variant
    options: Mapping[str, Any]
    layers: pd.DataFrame
    limits: pd.DataFrame
    subgraphs: pd.DataFrame

    @property
    def cycles(self) -> int:
        """Compute cycles of all the layers that the NPU accepts."""
        return int(self.layers.cycles.sum())

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """MCE and PLE cycles for each layer."""
        from nnkit.views.estimate_plot import plot_cycles

        return plot_cycles(self, ax)

    def __repr__(self) -> str:
        from nnkit.views.estimate import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from nnkit.views.estimate import card

        return card(self)


def estimate_network(network: Network, planner: Planner) -> Estimate:
    broken = {layer.name: broken_limits(layer, planner.npu) for layer in network.layers}
    parts = partition(network, {name: "host" if limits else "NPU" for name, limits in broken.items()})
    number_of = {layer: number for number, (_, part) in enumerate(parts, 1) for layer in part.layers}
    rows = [_layer_row(layer, broken[layer.name], number_of[layer], planner) for layer in network.layers]
    layers = pd.DataFrame(rows, columns=LAYER_COLUMNS + CYCLE_COLUMNS).astype({"accepted": bool})
    limits = [(layer.name, layer.op, *limit) for layer in network.layers for limit in broken[layer.name]]
    cycles = layers.groupby("subgraph").cycles.sum()
    subgraphs = [(number, place, *_extent(part), cycles[number]) for number, (place, part) in enumerate(parts, 1)]
    return Estimate(
        network.name,
        planner.npu,
        {"EnableWinograd": planner.winograd, "BlockConfigs": listed(planner.blocks)},
        layers,
        pd.DataFrame(limits, columns=["layer", "op", *BrokenLimit._fields]),
        pd.DataFrame(subgraphs, columns=SUBGRAPH_COLUMNS),
    )


def _layer_row(layer: Layer, broken: Sequence[BrokenLimit], subgraph: int, planner: Planner) -> tuple[Any, ...]:
    cost = Cost() if broken else planner.cost(layer)
    reason = "; ".join(map(str, broken))
    if cost.missing_blocks:
        reason = f"needs a block that BlockConfigs leaves out ({listed(cost.missing_blocks)})"
    algorithm = (cost.algorithm.name, cost.algorithm.reason) if cost.algorithm else ("", "")
    cycles = cost.mce, cost.ple, max(cost.mce, cost.ple)
    return layer.name, layer.op, not broken, reason, subgraph, *algorithm, str(cost.block or ""), *cycles


def _extent(part: Subgraph) -> tuple[Any, ...]:
    crossing = (sum(tensor.nbytes for tensor in side) for side in (part.inputs, part.outputs))
    return len(part.layers), part.layers[0].name, part.layers[-1].name, *crossing
