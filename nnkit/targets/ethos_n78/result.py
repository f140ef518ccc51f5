"""What the Ethos-N78 would do with a network, as tables and in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.display.story import Fact, Section, Story, Table
from nnkit.display.text import count, shorten
from nnkit.graph import Layer, Network
from nnkit.targets.ethos_n78.costs import Cost, Planner
from nnkit.targets.ethos_n78.limits import Violation, violations_of
from nnkit.targets.ethos_n78.options import listed, parse_blocks
from nnkit.targets.ethos_n78.variants import Variant, find_variant
from nnkit.targets.reporting import EstimateReport, Split, acceptance, details, some_layers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LAYER_COLUMNS = ["layer", "op", "accepted", "reason", "subgraph", "algorithm", "algorithm_reason", "block"]
CYCLE_COLUMNS = ["mce_cycles", "ple_cycles", "cycles"]
CAVEAT = (
    "This is an estimate of compute cycles, from the formulas in Arm's driver, not checked against hardware. It leaves "
    "out memory traffic, the overhead of stripes, fusion between layers, and all time on the host."
)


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
        from nnkit.targets.plots import plot_ethos_n78

        return plot_ethos_n78(self, ax)

    def _story(self) -> Story:
        sections: list[Section | Table] = [Section("", list(_findings(self))), *_violations(self.limits)]
        winograd = "on" if self.options["EnableWinograd"] else "off"
        hardware = f"{self.variant.name}, {self.variant.sram_kib} KiB of SRAM, Winograd {winograd}"
        headline = f"Ethos-N78 estimate for {shorten(self.name, 60)}: {hardware}"
        return Story(headline, [*sections, *details(self, ["algorithm", "block", *CYCLE_COLUMNS])], [CAVEAT])

    def _fields(self) -> dict[str, Any]:
        return {
            "variant": self.variant.name,
            "sram_kib": self.variant.sram_kib,
            "limits": self.limits,
        } | super()._fields()


def _findings(estimate: Estimate) -> Iterator[Fact]:
    layers = estimate.layers
    accepted = layers[layers.accepted]
    yield acceptance(estimate)
    if len(accepted):
        parts = f"MCE {layers.mce_cycles.sum():,} and PLE {layers.ple_cycles.sum():,}, side by side"
        yield "Cycles", f"Estimated compute: {estimate.cycles:,} cycles ({parts})."
    elif estimate.limits.found.str.startswith("float").any():
        yield "Why", "It computes only in 8 bits: nk.quantize makes such a network from a float one."
    if with_winograd := int((layers.algorithm == "winograd").sum()):
        yield (
            "Winograd",
            f"Winograd is used in {count(with_winograd, 'layer')}. EthosnRef shows the error that it adds.",
        )
    if short := int((accepted.reason != "").sum()):
        yield "Blocks", f"BlockConfigs leaves no usable block for {count(short, 'layer')}, counted here as if it did."


def _violations(limits: pd.DataFrame) -> Iterator[Section]:
    """Layers that break a limit alike are listed together, and their limits under one heading."""
    by_layers = defaultdict(list)
    for (limit, found, allowed), rows in limits.groupby(["limit", "found", "allowed"], sort=False):
        by_layers[tuple(rows.layer)].append(f"{limit} is {found}; allowed: {allowed}")
    for layers, lines in by_layers.items():
        yield Section(f"Broken limits in {some_layers(layers)}:", [("", line) for line in lines], "warning")


def estimate_n78(network: Network, variant: str, sram_kib: int | None, settings: Mapping[str, Any]) -> Estimate:
    blocks = parse_blocks(settings["BlockConfigs"])
    planner = Planner(find_variant(variant, sram_kib), settings["EnableWinograd"], blocks)
    violations = {layer.name: violations_of(layer, planner.npu) for layer in network.layers}
    split = Split(network, {name for name, broken in violations.items() if broken})
    rows = [_layer_row(layer, violations[layer.name], split.number_of[layer], planner) for layer in network.layers]
    layers = pd.DataFrame(rows, columns=LAYER_COLUMNS + CYCLE_COLUMNS).astype({"accepted": bool})
    limits = [(layer.name, layer.op, *limit) for layer in network.layers for limit in violations[layer.name]]
    return Estimate(
        network.name,
        planner.npu,
        {"EnableWinograd": planner.winograd, "BlockConfigs": listed(planner.blocks)},
        layers,
        pd.DataFrame(limits, columns=["layer", "op", *Violation._fields]),
        split.table(layers),
    )


def _layer_row(layer: Layer, violations: Sequence[Violation], subgraph: int, planner: Planner) -> tuple[Any, ...]:
    cost = Cost() if violations else planner.cost(layer)
    reason = "; ".join(map(str, violations))
    if cost.missing_blocks:
        reason = f"needs a block that BlockConfigs leaves out ({listed(cost.missing_blocks)})"
    algorithm = (cost.algorithm.name, cost.algorithm.reason) if cost.algorithm else ("", "")
    cycles = cost.mce, cost.ple, max(cost.mce, cost.ple)
    return layer.name, layer.op, not violations, reason, subgraph, *algorithm, str(cost.block or ""), *cycles
