"""Which of the network's tensors a dump's arrays are, where their names say nothing."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.candidates.catalogue import Catalogue
from nnkit.candidates.walk import SHORTLIST, TIE, varies
from nnkit.data.device_arrays import typed
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network, run_reference
from nnkit.tensor import Arrays, Tensor

FOUND_WITHIN = 0.3  # of the norm
LOOK_AHEAD = 4  # layers, within which a guess must lead to another of the dump's arrays


def place(network: Network, stored: Mapping[str, Any], inputs: Arrays) -> tuple[Arrays, list[str]]:
    """The arrays by the names of their tensors, and the names of those that have no place."""
    arrays = {
        name: a for name, a in stored.items() if isinstance(a, np.ndarray) and a.dtype.kind in "fiu" and varies(a)
    }
    values = inputs | network.zero_state()
    with np.errstate(all="ignore"):
        placed, left = _nearest(network.activations, values | run_reference(network.layers, values), arrays)
        if left and not network.producers.keys().isdisjoint(placed):
            with suppress(NnkitError, *NONSENSE):
                _follow_faults(network, values, placed, left)
    return placed, [name for name in stored if name in left or name not in arrays]


def _nearest(tensors: tuple[Tensor, ...], values: Mapping[str, np.ndarray], arrays: Arrays) -> tuple[Arrays, Arrays]:
    """The arrays that are near to one of these tensors, by its name, and the others by their own."""
    catalogues = {
        True: Catalogue(tensors, values),
        False: Catalogue((replace(t, quantization=None) for t in tensors if not t.is_float), values),
    }
    by_name, placed, left = {tensor.name: tensor for tensor in tensors}, Arrays(), Arrays()
    for name, array in arrays.items():
        centre = 0 if array.dtype.kind == "f" else array.mean()  # a zero point makes all tensors look alike
        nearest = list(itertools.islice(catalogues[array.dtype.kind == "f"].nearest(array), SHORTLIST))
        reach = FOUND_WITHIN * float(np.linalg.norm(array - centre) / np.linalg.norm(array.astype(float)))
        near = [one for distance, one in nearest if distance <= min(reach, TIE * nearest[0][0] + 1e-6)]
        if free := [one for one in near if one.tensor.name not in placed]:
            one = min(free, key=lambda one: (one.tensor.shape != array.shape, bool(one.axes)))
            placed[one.tensor.name] = typed(by_name[one.tensor.name], one.as_theirs(array))
        elif not near:
            left[name] = array
    return placed, left


def _follow_faults(network: Network, values: Arrays, placed: Arrays, left: Arrays) -> None:
    """After a gross fault nothing is near the reference, but each tensor still follows from the dump's before it."""
    for index, layer in enumerate(network.layers):
        values |= run_reference([layer], {t.name: values[t.name] for t in layer.variable_inputs})
        for tensor in (t for t in layer.outputs if t.name not in placed and left):
            fitting = {name: array for name, array in left.items() if array.size == tensor.size}
            found, others = _nearest((tensor,), values, fitting)
            name = next((name for name in fitting if name not in others), None)
            if not found and (name := _wrong_one(network, index, tensor, values, left)):
                found = {tensor.name: typed(tensor, left[name])}
            if name:
                placed |= found
                del left[name]
        values |= {tensor.name: placed[tensor.name] for tensor in layer.outputs if tensor.name in placed}


def _wrong_one(network: Network, index: int, tensor: Tensor, values: Arrays, left: Arrays) -> str | None:
    """The array that later layers make another of the dump's of or, for an output, the only one that fits."""
    options = [name for name, a in left.items() if a.shape == tensor.shape and (a.dtype.kind == "f") == tensor.is_float]
    if tensor.name in network.outputs and len(options) == 1:
        return options[0]
    for name in options:
        trial, changed = values | {tensor.name: typed(tensor, left[name])}, {tensor.name}
        following = (one for one in network.layers[index + 1 :] if _follows(one, changed, trial))
        for layer in itertools.islice(following, LOOK_AHEAD):
            made = run_reference([layer], {t.name: trial[t.name] for t in layer.variable_inputs})
            if np.array_equal(made[layer.outputs[0].name], left[name]):
                break  # it may as well be this layer's
            trial.update(made)
            changed.update(t.name for t in layer.outputs)
            if _nearest(layer.outputs, trial, {key: a for key, a in left.items() if key != name})[0]:
                return name
    return None


def _follows(layer: Layer, changed: set[str], values: Mapping[str, np.ndarray]) -> bool:
    names = [tensor.name for tensor in layer.variable_inputs]
    return not changed.isdisjoint(names) and all(name in values for name in names)
