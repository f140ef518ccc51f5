"""Layers and networks. Knows no file format and no backend."""

from nnkit.graph.emitter import Emitter, fold
from nnkit.graph.layer import Layer, infer_outputs, run_reference
from nnkit.graph.names import Names
from nnkit.graph.network import ExternalData, Key, Network, Origin, SourceFile, State
from nnkit.graph.subgraph import Subgraph, Unit
