"""What `nk.estimate` returns for an Ethos-U."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.display.story import Fact, Section, Story, Table
from nnkit.display.text import duration, figure, shorten
from nnkit.targets.reporting import EstimateReport, acceptance, details, some_layers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURES = ["cycles", "compute_cycles", "macs", "sram_bytes"]
CAVEAT = (
    "These are the figures of Vela {}. Its cycles guide its own choices: they are no measure of a board, do not "
    "compare across settings, and leave out all time on the host."
)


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
        from nnkit.targets.plots import plot_ethos_u

        return plot_ethos_u(self, ax)

    def _story(self) -> Story:
        system = "{SystemConfig}, {MemoryMode}".format_map(self.options)
        sections: list[Section | Table] = [
            Section("", list(_findings(self))),
            *_refusals(self),
            *details(self, FIGURES),
        ]
        headline = f"{self.variant.title()} estimate for {shorten(self.name, 60)}: {system}"
        return Story(headline, sections, [CAVEAT.format(self.vela_version)])

    def _fields(self) -> dict[str, Any]:
        names = ("variant", "vela_version", "seconds", "sram_bytes", "flash_bytes", "dram_bytes", "summary")
        return {name: getattr(self, name) for name in names} | super()._fields()


def _findings(estimate: VelaEstimate) -> Iterator[Fact]:
    layers = estimate.layers
    yield acceptance(estimate)
    if estimate.cycles:
        clock = figure(estimate.summary["core_clock"] / 1e6)
        yield "Cycles", f"{estimate.cycles:,} cycles, which is {duration(estimate.seconds)} at {clock} MHz."
        memories = {"SRAM": estimate.sram_bytes, "flash": estimate.flash_bytes, "DRAM": estimate.dram_bytes}
        yield "Memory", f"{', '.join(f'{used / 1024:,.2f} KiB of {name}' for name, used in memories.items() if used)}."
    elif layers.reason.str.contains("Float").any():
        yield "Why", "It computes only on integers: nk.quantize makes such a network from a float one."


def _refusals(estimate: VelaEstimate) -> Iterator[Section]:
    """Layers whose reasons differ only in a tensor's name are listed together."""
    by_reason = defaultdict(list)
    for layer, reason in estimate.layers.loc[~estimate.layers.accepted, ["layer", "reason"]].itertuples(index=False):
        by_reason[re.sub(r"(DataType \w+) \(.*\)\.", r"\1.", reason)].append(layer)
    for reason, names in by_reason.items():
        yield Section(f"On the host: {some_layers(names)}", [("", reason)], "warning")
