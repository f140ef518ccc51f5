"""What `export_tosa` wrote."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nnkit.tensor import Tensor


@dataclass(frozen=True)
class TosaFile:
    """`inputs` and `outputs` map the file's names, in its order, to the network's tensors."""

    path: Path
    size: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True, eq=False, repr=False)
class TosaExport:
    """`layers` has a row for each layer, with its backend and the TOSA operators that it became."""

    files: tuple[TosaFile, ...]
    layers: pd.DataFrame

    def __repr__(self) -> str:
        from nnkit.views.export import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from nnkit.views.export import card

        return card(self)
