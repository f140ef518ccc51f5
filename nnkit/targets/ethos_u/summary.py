"""The Ethos-U estimate, in words."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nnkit.display.colours import backend_colour
from nnkit.display.story import Fact, Section, Story, Table
from nnkit.display.text import duration, figure, shorten
from nnkit.targets.ethos_u.result import FIGURES, VelaEstimate
from nnkit.targets.reporting import acceptance, details, some_layers

COLOUR = backend_colour("EthosnRef")


def hardware_name(estimate: VelaEstimate) -> str:
    return estimate.variant.title()


def estimate_story(estimate: VelaEstimate) -> Story:
    system = "{SystemConfig}, {MemoryMode}".format_map(estimate.options)
    sections: list[Section | Table] = [
        Section("", list(_findings(estimate))),
        *_refusals(estimate),
        *details(estimate, FIGURES),
    ]
    headline = f"{hardware_name(estimate)} estimate for {shorten(estimate.name, 60)}: {system}"
    return Story(headline, sections, [_caveat(estimate)])


def _caveat(estimate: VelaEstimate) -> str:
    return (
        f"These are the figures of Vela {estimate.vela_version}. Its cycles guide its own choices: they are no "
        "measure of a board, do not compare across settings, and leave out all time on the host."
    )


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
