"""Finding moves of values that together amount to one transpose, as the strided slices of YOLO's Focus layer do.

Runtimes copy strided slices value by value, and have fast kernels for a transpose.
"""

from collections.abc import Collection, Iterator

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Names, Network
from nnkit.passes.rewriting import names_in, rebuild
from nnkit.tensor import Shape, Tensor

MOVES = (ops.StridedSlice, ops.Concat, ops.Transpose, ops.Reshape)
MOST_AXES = 4  # that every device transposes


def with_whole_transposes(network: Network, apart: Collection[str] = ()) -> Network:
    """For the moves that start at an input. Each takes the name and the output of its last layer."""
    names, merged = names_in(network), dict[Layer, list[Layer]]()
    for x in network.input_tensors:
        for layer, places, cost in _moves_from(network, x, apart):
            if cost > 1 and places.size == x.size > 1 and (found := _as_transpose(places.ravel())):
                merged[layer] = _transposing(layer, x, *found, names)
    layers = (new for layer in network.layers for new in merged.get(layer, [layer]))
    return rebuild(network, layers) if merged else network


def _moves_from(network: Network, x: Tensor, apart: Collection[str]) -> Iterator[tuple[Layer, np.ndarray, int]]:
    """Each with the places in `x` that its values come from, and the number of copies on the way."""
    known: dict[str, tuple[np.ndarray, int]] = {x.name: (np.arange(x.size, dtype=np.int32).reshape(x.shape), 0)}
    for layer in network.layers:
        if isinstance(layer.attributes, MOVES) and layer.name not in apart:
            tensors = (*layer.inputs, *layer.outputs)
            if all(t.name in known for t in layer.inputs) and all(t.quantization == x.quantization for t in tensors):
                given, costs = zip(*(known[tensor.name] for tensor in layer.inputs), strict=True)
                places = np.asarray(layer.attributes.compute(layer.operands, *given))
                known[layer.outputs[0].name] = places, max(costs) + (layer.op != "Reshape")
                yield layer, *known[layer.outputs[0].name]


def _as_transpose(places: np.ndarray) -> tuple[Shape, Shape] | None:
    """The shape to give the values, and the order of its axes that puts them in these places."""
    rest, sizes, strides = places, list[int](), list[int]()
    while rest.size > 1 and len(sizes) < MOST_AXES:
        is_even = rest == np.arange(rest.size) * rest[1]
        sizes.insert(0, rest.size if is_even.all() else max(int(is_even.argmin()), 2))
        strides.insert(0, int(rest[1]))
        rest = rest[:: sizes[0]]
    stored = np.argsort(strides)[::-1]
    shape, order = tuple(sizes[axis] for axis in stored), tuple(stored.argsort().tolist())
    if np.prod(shape) != places.size:
        return None
    return (shape, order) if (np.arange(places.size).reshape(shape).transpose(order).ravel() == places).all() else None


def _transposing(last: Layer, x: Tensor, shape: Shape, order: Shape, names: Names) -> list[Layer]:
    split = x.with_shape(shape).named(names.claim(f"{last.name}/split"))
    moved = x.with_shape(tuple(shape[axis] for axis in order)).named(names.claim(f"{last.name}/moved"))
    return [
        Layer(split.name, ops.Reshape(shape=shape), (x,), (split,)),
        Layer(moved.name, ops.Transpose(permutation=order), (split,), (moved,)),
        Layer(last.name, ops.Reshape(shape=last.outputs[0].shape), (moved,), last.outputs),
    ]
