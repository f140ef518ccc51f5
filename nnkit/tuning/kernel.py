"""What a backend describes in order to be tuned."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.extras import Run
from nnkit.graph import Layer
from nnkit.timing import seconds_of


class TunableKernel:
    """The code for one layer, or for several fused ones. Subclass this, with `schedules` and `build`.

    A schedule is a frozen dataclass of counts, flags, words and tuples of counts. It says how the kernel computes,
    such as in which tiles, and never what.
    """

    def __init__(self, *layers: Layer) -> None:
        written = {tensor.name for layer in layers for tensor in layer.outputs}
        self.layers = layers
        self.inputs = tuple(t for layer in layers for t in layer.variable_inputs if t.name not in written)
        self.outputs = layers[-1].outputs

    @property
    def key(self) -> str:
        """Equal for kernels that can share a schedule. By default: this class, the attributes and the shapes."""
        layers = [(layer.attributes, [(t.shape, t.dtype.name) for t in layer.inputs]) for layer in self.layers]
        return hashlib.sha256(repr((type(self).__qualname__, layers)).encode()).hexdigest()[:32]

    def schedules(self, level: int) -> Sequence[Any]:
        """The default first, then the others to try at this level, 0 to 3. A level includes those below it."""
        raise NotImplementedError("its kernel does not define schedules")

    def build(self, schedule: Any) -> Run:
        """A workload from `inputs` to `outputs`. If this raises, the schedule is passed over."""
        raise NotImplementedError("its kernel does not define build")

    def build_ahead(self, schedules: Sequence[Any]) -> None:
        """Hears which schedules `build` gets next, in case they compile sooner together."""

    def time(self, run: Any, inputs: Sequence[np.ndarray]) -> float:
        """The seconds of one run of what `build` returned. By default, by the host's clock."""
        return seconds_of(run, *inputs)
