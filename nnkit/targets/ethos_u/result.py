"""What `nk.estimate` returns for an Ethos-U."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.display.story import Story
from nnkit.targets.reporting import EstimateReport

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURES = ["cycles", "compute_cycles", "macs", "sram_bytes"]


@dataclass(frozen=True, eq=False, repr=False)
class VelaEstimate(EstimateReport):
    """`layers` has a row for each layer, and `subgraphs` for each subgraph. `summary` is Vela's own, by its columns.

    A layer's `cycles` include waiting for memory, and its `compute_cycles` do not. Time on the host is in neither.
    """

    name: str
    variant: str
    options: Mapping[str, Any]
    layers: pd.DataFrame
    subgraphs: pd.DataFrame
    summary: Mapping[str, Any]
    vela_version: str

    @property
    def cycles(self) -> int:
        """Of the NPU, for one run."""
        return int(self.summary["cycles_total"])

    @property
    def seconds(self) -> float:
        """Of the NPU, at the system's clock."""
        return self.cycles / self.summary["core_clock"]

    @property
    def sram_bytes(self) -> int:
        """The most SRAM in use at once."""
        return self._used("sram")

    @property
    def flash_bytes(self) -> int:
        """The constants in flash, on the chip or off it."""
        return self._used("on_chip_flash") + self._used("off_chip_flash")

    @property
    def dram_bytes(self) -> int:
        """The constants and tensors in DRAM, where the system has it."""
        return self._used("dram")

    def _used(self, memory: str) -> int:
        return round(1024 * self.summary[f"{memory}_memory_used"])

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The cycles in which each layer computes, and those in which it waits for memory."""
        from nnkit.targets.ethos_u.plot import plot_cycles

        return plot_cycles(self, ax)

    def _story(self) -> Story:
        from nnkit.targets.ethos_u.summary import estimate_story

        return estimate_story(self)

    def _fields(self) -> dict[str, Any]:
        names = ("variant", "vela_version", "seconds", "sram_bytes", "flash_bytes", "dram_bytes", "summary")
        return {name: getattr(self, name) for name in names} | super()._fields()
