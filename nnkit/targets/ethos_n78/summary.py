"""The Ethos-N78 estimate, in words."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from nnkit.display.story import Fact, Section, Story, Table
from nnkit.display.text import count, shorten
from nnkit.targets.ethos_n78.result import CYCLE_COLUMNS, Estimate
from nnkit.targets.reporting import acceptance, details, some_layers

CAVEAT = (
    "This is an estimate of compute cycles, from the formulas in Arm's driver, not checked against hardware. It leaves "
    "out memory traffic, the overhead of stripes, fusion between layers, and all time on the host."
)


def estimate_story(estimate: Estimate) -> Story:
    sections: list[Section | Table] = [Section("", list(_findings(estimate))), *_violations(estimate.limits)]
    headline = f"Ethos-N78 estimate for {shorten(estimate.name, 60)}: {_hardware(estimate)}"
    return Story(headline, [*sections, *details(estimate, ["algorithm", "block", *CYCLE_COLUMNS])], [CAVEAT])


def _hardware(estimate: Estimate) -> str:
    npu, winograd = estimate.variant, "on" if estimate.options["EnableWinograd"] else "off"
    return f"{npu.name}, {npu.sram_kib} KiB of SRAM, Winograd {winograd}"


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
