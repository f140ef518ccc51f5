"""What the rounding in each block of a network does to its answers.

Each block's rounding is put into the network's float form alone. Held against the reference, a fitted bias would
count as an error, though it makes up for those before it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.graph import Layer, Network
from nnkit.judging.measures import measure
from nnkit.judging.unrounded import real, stored
from nnkit.ops import Trait
from nnkit.passes.dequantizing import converts, in_float
from nnkit.progress import Progress
from nnkit.repairs.widening import rounded_weights
from nnkit.tasks.values import FEW
from nnkit.tensor import Arrays, Tensor

MOST_LAYERS = 4  # in a block

Distance = Callable[[Arrays, Arrays], float]  # between two sets of a network's real outputs


class Block(NamedTuple):
    """A layer and the light ones after it, such as its activation, with the impact of their data and their weights."""

    layers: tuple[Layer, ...]
    data: float
    weights: float


def sensitive_blocks(
    network: Network,
    unrounded: Callable[[Layer], Layer | None],
    samples: Sequence[Arrays],
    distance: Distance,
    progress: Progress,
) -> list[Block]:
    """`samples` are the network's inputs, as real values."""
    blocks, form = list(_blocks(network)), _FloatForm(network, unrounded)
    squares = np.zeros((len(blocks), 2))
    for number, sample in enumerate(samples):
        right = form.run(sample | {t.name: real(t, network.zero_state()[t.name]) for t, _ in network.states})
        for at, block in enumerate(blocks):
            progress.report("Measuring impact", number * len(blocks) + at, len(samples) * len(blocks))
            with np.errstate(all="ignore"):
                rounded, share = form.rounded(block, right)
                if rounded:
                    outputs = (
                        {name: side[name] for name in form.outputs} for side in (form.run(right, rounded), right)
                    )
                    impact = np.nan_to_num(distance(*outputs), nan=math.inf).clip(max=10)
                    squares[at] += impact**2 * np.array([1 - share, share])
    return [
        Block(block, *np.sqrt(both / len(samples))) for block, both in zip(blocks, squares, strict=True) if any(both)
    ]


def _blocks(network: Network) -> Iterator[tuple[Layer, ...]]:
    blocks: list[list[Layer]] = []
    homes: dict[str, list[Layer]] = {}
    for layer in network.layers:
        home = next((homes[t.name] for t in reversed(layer.variable_inputs) if t.name in homes), None)
        if home is None or Trait.SUMS_PRODUCTS in layer.attributes.traits or len(home) >= MOST_LAYERS:
            blocks.append(home := [])
        home.append(layer)
        homes |= dict.fromkeys((tensor.name for tensor in layer.outputs), home)
    return map(tuple, blocks)


class _FloatForm:
    """The network on real values, under its own names, with nothing rounded."""

    def __init__(self, network: Network, unrounded: Callable[[Layer], Layer | None]) -> None:
        self._network = network
        self._layers = {one: unrounded(one) or in_float(one) for one in network.layers if not converts(one)}
        self.outputs = [tensor.name for tensor in network.output_tensors if not tensor.is_constant]

    def run(self, known: Arrays, changed: Arrays | None = None) -> Arrays:
        """Given `changed` tensors of a `known` run, it computes only what follows from them."""
        values, fresh = known | (changed or {}), set(known if changed is None else changed)
        for layer in self._network.layers:
            if layer.outputs[0].name not in fresh and any(t.name in fresh for t in layer.variable_inputs):
                results = self._results(layer, [values[tensor.name] for tensor in layer.variable_inputs])
                values.update(zip((tensor.name for tensor in layer.outputs), results, strict=True))
                fresh.update(tensor.name for tensor in layer.outputs)
                for name in (t.name for t in layer.variable_inputs if changed and t.name not in self.outputs):
                    if self._network.consumers[name][-1] is layer:
                        values[name] = known[name]  # which frees its changed form
        return values

    def rounded(self, block: Sequence[Layer], right: Arrays) -> tuple[Arrays, float]:
        """The block's tensors with its rounding in them, and the share of that error's energy that is the weights'."""
        made, of_data, of_weights = dict[str, np.ndarray](), 0.0, 0.0
        for layer in block:
            given = [made.get(tensor.name, right[tensor.name]) for tensor in layer.variable_inputs]
            inputs = [
                _rounded(tensor, values) if tensor.name in self._network.inputs else values
                for tensor, values in zip(layer.variable_inputs, given, strict=True)
            ]
            of_data += sum(_energy(*pair) for pair in zip(inputs, given, strict=True))
            results = list(self._results(layer, inputs))
            if rounded_weights(layer) and dtypes.is_float(results[0].dtype):
                exact, results[0] = results[0], self._with_rounded_weights(layer, inputs, results[0])
                of_weights += _energy(results[0], exact)
            for tensor, values in zip(layer.outputs, results, strict=True):
                made[tensor.name] = _rounded(tensor, values)
                of_data += _energy(made[tensor.name], values)
        return (made, of_weights / total) if (total := of_data + of_weights) else ({}, 0)

    def _results(self, layer: Layer, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self._layers[layer].reference(*inputs) if layer in self._layers else inputs

    def _with_rounded_weights(self, layer: Layer, inputs: Sequence[np.ndarray], exact: np.ndarray) -> np.ndarray:
        """Less each channel's mean error, which a bias takes up."""
        plain, weights = self._layers[layer], rounded_weights(layer)
        pairs = zip(layer.inputs, in_float(layer).inputs, plain.inputs, strict=True)
        operands = tuple(coarse if own in weights else fine for own, coarse, fine in pairs)
        error = replace(plain, inputs=operands).reference(*inputs)[0] - exact
        has_rows = error.ndim > 1 and error.size >= FEW * error.shape[-1] > 0
        return exact + error - (error.mean(axis=tuple(range(error.ndim - 1))) if has_rows else 0)


def _rounded(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return real(tensor, stored(tensor, values))


def _energy(ours: np.ndarray, exact: np.ndarray) -> float:
    return 0 if ours is exact else min(measure(ours, exact).relative, 1) ** 2
