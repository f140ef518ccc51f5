"""Writing a model's layers as TOSA files."""

import os
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from nnkit.errors import InputError, UnsupportedError, printable, warn
from nnkit.files import Kind, write_file
from nnkit.graph import Layer, Subgraph
from nnkit.runtime import LoadedNetwork, partition
from nnkit.targets.tosa.result import TosaExport, TosaFile

MOST_NAMED = 20


def export_tosa(loaded: LoadedNetwork, path: str | os.PathLike[str], partial: bool = False) -> TosaExport:
    lowerings = {
        layer: step.workload.to_tosa for step in loaded.steps if step.workload.to_tosa for layer in step.layers
    }
    parts, files = _parts(loaded, lowerings, partial), []
    for target, part in zip(_numbered(path, len(parts)), parts, strict=True):
        graph = lowerings[part.layers[0]](part)
        write_file(target, graph.flatbuffer, Kind.TOSA)
        files.append(TosaFile(target, len(graph.flatbuffer), graph.inputs, graph.outputs))
    return TosaExport(tuple(files), tosa_operators(loaded))


def tosa_operators(loaded: LoadedNetwork) -> pd.DataFrame:
    graphs = (step.workload.tosa for step in loaded.steps if step.workload.tosa)
    became = {name: operators for graph in graphs for name, operators in graph.operators.items()}
    rows = [
        (layer.name, layer.op, loaded.placements[layer.name].backend, list(became.get(layer.name, ())))
        for layer in loaded.network.layers
    ]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "operators"])


def _parts(loaded: LoadedNetwork, lowered: Collection[Layer], partial: bool) -> list[Subgraph]:
    """The whole network with its own inputs and outputs or, if that is allowed, each of TosaRef's subgraphs."""
    network = loaded.network
    elsewhere = [layer for layer in network.layers if layer not in lowered]
    if lowered and not elsewhere:
        return [Subgraph(network, network.layers, network.sources, network.sinks)]
    lines = [f"{len(elsewhere)} of the {len(network.layers)} layers do not run on TosaRef:"]
    for layer in elsewhere[:MOST_NAMED]:
        placement = loaded.placements[layer.name]
        reason = f" ({placement.reason})" if placement.reason else ""
        lines.append(f"{printable(layer.name)}, a {layer.op}, is on {placement.backend}{reason}")
    if rest := elsewhere[MOST_NAMED:]:
        lines.append(f"and {len(rest)} more, which `placement` lists")
    listing = "\n  ".join(lines)
    if not lowered:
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
