"""What `export_tosa` wrote."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nnkit.display.results import Result
from nnkit.display.story import Section, Story, Table
from nnkit.display.text import count, size
from nnkit.tensor import Tensor

LONGEST_SEQUENCE = 12


@dataclass(frozen=True)
class TosaFile:
    """`inputs` and `outputs` map the file's names, in its order, to the network's tensors."""

    path: Path
    size: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True, eq=False, repr=False)
class TosaExport(Result):
    """`layers` has a row for each layer, with its backend and the TOSA operators that it became."""

    files: tuple[TosaFile, ...]
    layers: pd.DataFrame

    def _story(self) -> Story:
        files = [Section(f"{file.path} ({size(file.size)})", list(_boundary(file))) for file in self.files]
        became = [sequence(operators) if operators else "" for operators in self.layers.operators]
        return Story(_headline(self), [*files, Table("Layers", self.layers.assign(operators=became), is_folded=True)])


def sequence(operators: Sequence[str]) -> str:
    """In order if there are few, and otherwise counted."""
    if len(operators) <= LONGEST_SEQUENCE:
        return " → ".join(operators)
    counted = ", ".join(f"{number} {name}" for name, number in Counter(operators).most_common())
    return f"{len(operators):,} operators: {counted}"


def _headline(export: TosaExport) -> str:
    layers = export.layers
    exported = int((layers.backend == "TosaRef").sum())
    share = "" if exported == len(layers) else f"{exported:,} of "
    return f"Exported {share}{count(len(layers), 'layer')} as TOSA 1.0."


def _boundary(file: TosaFile) -> Iterator[tuple[str, str]]:
    for side, tensors in (("input", file.inputs), ("output", file.outputs)):
        for name, tensor in tensors.items():
            yield side, f"{name} {str(tensor).replace('int64', 'int32')}"
