"""`Model.export_tosa` and `Model.tosa_operators`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nnkit.errors import InputError, UnsupportedError, printable, warn
from nnkit.files import write_file
from nnkit.graph.subgraph import Subgraph
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.placement import partition
from nnkit.runtime.step import Step

if TYPE_CHECKING:
    import pandas as pd

    from nnkit.analysis.export import TosaExport

MOST_NAMED = 20


def tosa_operators(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    became = {name: ops for step in _steps(loaded) for name, ops in step.workload.artifacts["tosa_operators"].items()}
    rows = [
        (layer.name, layer.op, loaded.placements[layer.name].backend, list(became.get(layer.name, ())))
        for layer in loaded.network.layers
    ]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "operators"])


def export_tosa(loaded: LoadedNetwork, path: str | os.PathLike[str], partial: bool = False) -> "TosaExport":
    from nnkit.analysis.export import TosaExport, TosaFile

    steps, parts = _steps(loaded), _parts(loaded, partial)
    files = []
    for target, part in zip(_numbered(path, len(parts)), parts, strict=True):
        lowered = steps[0].workload.artifacts["lower_to_tosa"](part)
        write_file(target, lowered.flatbuffer)
        files.append(TosaFile(target, len(lowered.flatbuffer), lowered.inputs, lowered.outputs))
    return TosaExport(tuple(files), tosa_operators(loaded))


def _steps(loaded: LoadedNetwork) -> list[Step]:
    return [step for step in loaded.steps if "lower_to_tosa" in step.workload.artifacts]


def _parts(loaded: LoadedNetwork, partial: bool) -> list[Subgraph]:
    """The whole network with its own inputs and outputs or, if that is allowed, each of TosaRef's subgraphs."""
    network, steps = loaded.network, _steps(loaded)
    lowered = {layer for step in steps for layer in step.layers}
    elsewhere = [layer for layer in network.layers if layer not in lowered]
    if steps and not elsewhere:
        return [Subgraph(network, network.layers, network.sources, network.sinks)]

    lines = [f"{len(elsewhere)} of the {len(network.layers)} layers do not run on TosaRef:"]
    for layer in elsewhere[:MOST_NAMED]:
        placement = loaded.placements[layer.name]
        reason = f" ({placement.reason})" if placement.reason else ""
        lines.append(f"{printable(layer.name)}, a {layer.op}, is on {placement.backend}{reason}")
    if rest := elsewhere[MOST_NAMED:]:
        lines.append(f"and {len(rest)} more, which `placement` lists")
    listing = "\n  ".join(lines)
    if not steps:
        raise UnsupportedError(f"Nothing can be exported unless TosaRef is preferred and takes a layer. {listing}")
    if not partial:
        advice = "To write each TosaRef subgraph to a file of its own, pass partial=True or --partial."
        raise UnsupportedError(f"Only part of the model is on TosaRef, so nothing was written. {listing}\n{advice}")
    warn(f"Only part of the model is exported. {listing}")
    parts = partition(network, {name: placement.backend for name, placement in loaded.placements.items()})
    return [part for _, part in parts if part.layers[0] in lowered]


def _numbered(given: str | os.PathLike[str], count: int) -> list[Path]:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{given!r} is not a path")
    path = Path(given)
    return [path] if count == 1 else [path.parent / f"{path.stem}_{n}{path.suffix}" for n in range(1, count + 1)]
