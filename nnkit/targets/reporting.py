"""What the estimates share in showing and saving themselves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from nnkit.display import html
from nnkit.display.results import Report, as_csv
from nnkit.display.story import Fact, Table
from nnkit.display.text import count, listed, shorten
from nnkit.files import Kind


class EstimateReport(Report):
    """Besides `.html` and `.json`, it saves its layers as `.csv` and its plot as `.png`."""

    _FORMAT = "nnkit-estimate", 1
    _KINDS = (*Report._KINDS, Kind.CSV_REPORT, Kind.PLOT)

    options: Mapping[str, Any]
    layers: pd.DataFrame
    subgraphs: pd.DataFrame
    cycles: Any
    plot: Any

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("options", "cycles", "layers", "subgraphs")}

    def _exhibits(self) -> Iterable[Any]:
        return [html.picture(self.plot(), "Estimated cycles of each layer")]

    def _content(self, kind: Kind) -> bytes:
        if kind is Kind.PLOT:
            return self.plot().png()
        return as_csv(self.layers) if kind is Kind.CSV_REPORT else super()._content(kind)


def acceptance(estimate: EstimateReport) -> Fact:
    layers, on_npu = estimate.layers, count(int((estimate.subgraphs.runs_on == "NPU").sum()), "subgraph")
    return "Layers", f"The NPU accepts {layers.accepted.sum():,} of {count(len(layers), 'layer')}, in {on_npu}."


def some_layers(names: Iterable[str]) -> str:
    return listed(map(shorten, names))


def details(estimate: EstimateReport, columns: Sequence[str]) -> list[Table]:
    """These columns of the layers, and the subgraphs."""
    placed = estimate.layers.assign(runs_on=estimate.layers.accepted.map({True: "NPU", False: "host"}))
    return [
        Table("Cycles of each layer", placed[["layer", "op", "runs_on", *columns]], is_folded=True, bar="cycles"),
        Table("Subgraphs", estimate.subgraphs, is_folded=True),
    ]
