"""Running many samples through a network a layer at a time."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nnkit.graph import Layer, Network
from nnkit.tensor import Arrays, Tensor

Batch = list[np.ndarray]  # one tensor, for each sample
Run = Callable[..., Sequence[np.ndarray]]  # from a layer's variable inputs to its outputs


class Sweep:
    """Holds only the tensors that are still to be read, so its memory does not grow with the number of layers.

    `wanted` names a tensor once for each time that it will be taken.
    """

    def __init__(self, network: Network, samples: Sequence[Arrays], wanted: Iterable[str] = ()) -> None:
        self._count, self._waiting = len(samples), iter(network.layers)
        self._uses = Counter(wanted) + Counter(t.name for layer in network.layers for t in layer.variable_inputs)
        self._values = {name: [sample[name] for sample in samples] for name in network.inputs}
        self._values |= {name: [zeros] * len(samples) for name, zeros in network.zero_state().items()}

    def __getitem__(self, tensor: Tensor) -> Batch:
        return self._values[tensor.name]

    def take(self, tensor: Tensor) -> Batch:
        """Runs the network's own layers, by their definitions, as far as this tensor."""
        while tensor.name not in self._values:
            layer = next(self._waiting)
            self.advance(layer, layer.reference)
        self._uses[tensor.name] -= 1
        return self._values[tensor.name] if self._uses[tensor.name] else self._values.pop(tensor.name)

    def advance(self, layer: Layer, run: Run) -> None:
        # An input that is not needed again is freed as it is used, so that a result can take its memory.
        inputs = [deque(self.take(tensor)) for tensor in layer.variable_inputs]
        results = [run(*(batch.popleft() for batch in inputs)) for _ in range(self._count)]
        for position, tensor in enumerate(layer.outputs):
            if self._uses[tensor.name]:
                self._values[tensor.name] = [outputs[position] for outputs in results]
