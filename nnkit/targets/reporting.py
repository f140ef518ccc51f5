"""What the estimates share: how the NPU splits a network, and how they show and save themselves."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from nnkit.display import html
from nnkit.display.results import Report, as_csv
from nnkit.display.story import Fact, Table
from nnkit.display.text import count, listed, shorten
from nnkit.files import Kind
from nnkit.graph import Network, Subgraph
from nnkit.runtime import partition

COLUMNS = ["subgraph", "runs_on", "layers", "first", "last", "input_bytes", "output_bytes", "cycles"]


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


class Split:
    """Subgraphs are numbered from 1, in execution order."""

    def __init__(self, network: Network, refused: Collection[str]) -> None:
        places = {layer.name: "host" if layer.name in refused else "NPU" for layer in network.layers}
        self._parts = dict(enumerate(partition(network, places), 1))
        self.number_of = {layer: number for number, (_, part) in self._parts.items() for layer in part.layers}

    def table(self, layers: pd.DataFrame) -> pd.DataFrame:
        """`layers` has the columns `subgraph` and `cycles`."""
        cycles = layers.groupby("subgraph").cycles.sum()
        rows = [(number, place, *_extent(part), cycles[number]) for number, (place, part) in self._parts.items()]
        return pd.DataFrame(rows, columns=COLUMNS)


def _extent(part: Subgraph) -> tuple[Any, ...]:
    crossing = (sum(tensor.nbytes for tensor in side) for side in (part.inputs, part.outputs))
    return len(part.layers), part.layers[0].name, part.layers[-1].name, *crossing
