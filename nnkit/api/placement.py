"""Where layers run, as a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nnkit.graph.network import Network
from nnkit.runtime.placement import Placement

if TYPE_CHECKING:
    import pandas as pd


def placement_frame(network: Network, placements: Mapping[str, Placement]) -> "pd.DataFrame":
    import pandas as pd

    placed = ((layer, placements[layer.name]) for layer in network.layers if layer.name in placements)
    rows = [(layer.name, layer.op, placement.backend, placement.reason) for layer, placement in placed]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "reason"])
