"""Which of the network's tensors a dump's arrays are, where their names say nothing."""

import itertools
from collections.abc import Container, Mapping, Sequence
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
MOST_FAULTS = 8  # each costs a run
LOOK_AHEAD = 4  # layers, within which a guess must lead to another of the dump's arrays


def place(network: Network, stored: Mapping[str, Any], inputs: Arrays) -> tuple[Arrays, list[str]]:
    """The arrays by the names of their tensors, and the names of those that have no place."""
    arrays = {
        name: a for name, a in stored.items() if isinstance(a, np.ndarray) and a.dtype.kind in "fiu" and varies(a)
    }
    wrong = Arrays()
    with np.errstate(all="ignore"):
        while True:  # after a gross fault nothing is near the reference, until that goes on from the wrong tensor
            values = inputs | network.zero_state()
            for layer in network.layers:
                values |= run_reference([layer], values)
                values |= {t.name: wrong[t.name] for t in layer.outputs if t.name in wrong}
            placed, left = _nearest(network.activations, values, arrays)
            is_ours = left and len(wrong) < MOST_FAULTS and not network.producers.keys().isdisjoint(placed)
            if not (is_ours and (found := _first_wrong(network, values, placed.keys() | wrong.keys(), left))):
                return placed, [name for name in stored if name in left or name not in arrays]
            wrong |= found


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


def _first_wrong(network: Network, values: Arrays, taken: Container[str], left: Arrays) -> Arrays:
    """An array from which later layers make another of those left or, for an output, the only one that fits."""
    for index, layer in enumerate(network.layers):
        for tensor in (t for t in layer.outputs if t.name not in taken):
            catalogue = Catalogue([tensor], {})
            alike = (name for name, array in left.items() if (array.dtype.kind == "f") == tensor.is_float)
            options = [(name, one) for name in alike for one in catalogue.fitting(left[name].shape)]
            for name, counterpart in options:
                with suppress(NnkitError, *NONSENSE):
                    guess = {tensor.name: typed(tensor, counterpart.as_theirs(left[name]))}
                    others = {other: array for other, array in left.items() if other != name}
                    is_only = tensor.name in network.outputs and len(dict(options)) == 1
                    if is_only or _leads_to(others, network.layers[index + 1 :], values | guess, tensor.name):
                        return guess
    return {}


def _leads_to(arrays: Arrays, layers: Sequence[Layer], values: Arrays, start: str) -> bool:
    changed = {start}
    following = (layer for layer in layers if any(tensor.name in changed for tensor in layer.variable_inputs))
    for layer in itertools.islice(following, LOOK_AHEAD):
        values |= run_reference([layer], values)
        changed.update(tensor.name for tensor in layer.outputs)
        if np.array_equal(values[layer.outputs[0].name], values[start]):
            return False  # the array may as well be this layer's
        if _nearest(layer.outputs, values, arrays)[0]:
            return True
    return False
