"""CpuRef: each operator's own definition, in numpy."""

from functools import partial

import numpy as np

from nnkit.extras import Run
from nnkit.graph import Layer
from nnkit.runtime import Backend, Option, Support


class CpuRef(Backend):
    options = (
        Option(
            "Rounding",
            "LiteRT",
            "How integer layers rescale: each as LiteRT's reference kernel does, in fixed point with two roundings "
            "or one, or in float32 with ties away from zero as Arm NN does.",
            choices=("LiteRT", "Double", "Single", "Float"),
        ),
    )

    def probe(self) -> str:
        return f"numpy {np.__version__}"

    def is_layer_supported(self, layer: Layer) -> Support:
        return Support(True)

    def create_workload(self, layer: Layer) -> Run:
        rounding = self.settings.get("Rounding", "LiteRT")
        return layer.reference if rounding == "LiteRT" else partial(layer.reference, rounding=rounding.lower())
