"""CpuRef: each operator's own definition, in numpy."""

import numpy as np

from nnkit.graph.layer import Layer
from nnkit.runtime.backend import Backend, Run, Support


class CpuRef(Backend):
    def probe(self) -> str:
        return f"numpy {np.__version__}"

    def is_layer_supported(self, layer: Layer) -> Support:
        return Support(True)

    def create_workload(self, layer: Layer) -> Run:
        return layer.reference
