"""What `nk.estimate` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.display.story import Story
from nnkit.targets.ethos_n78.variants import Variant
from nnkit.targets.reporting import EstimateReport

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CYCLE_COLUMNS = ["mce_cycles", "ple_cycles", "cycles"]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(EstimateReport):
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
        from nnkit.targets.ethos_n78.plot import plot_cycles

        return plot_cycles(self, ax)

    def _story(self) -> Story:
        from nnkit.targets.ethos_n78.summary import estimate_story

        return estimate_story(self)

    def _fields(self) -> dict[str, Any]:
        return {
            "variant": self.variant.name,
            "sram_kib": self.variant.sram_kib,
            "limits": self.limits,
        } | super()._fields()
