"""Operators whose indices are known only at run time. Each is checked before it is used."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.generic.source import Source, coordinates, flat_index, loop
from nnkit.backends.gpu_acc.kernel import FAULT, Kernel
from nnkit.graph import Layer
from nnkit.tensor import Tensor

RUN = 32


def gather(operator: ops.Operator, layer: Layer) -> Kernel:
    (x, indices), y = layer.inputs, layer.outputs[0]
    source, at = Source("gather"), coordinates(y.shape, "at")
    batch, from_end = getattr(operator, "batch_dims", 0), getattr(operator, "from_end", False)
    if isinstance(operator, ops.GatherNd):
        axis, taken = batch, indices.rank - 1
        places = [[*at[:taken], str(number)] for number in range(indices.shape[-1])]
    else:
        axis = getattr(operator, "axis", 0) % x.rank
        taken = axis + indices.rank - batch
        places = [[*at[:batch], *at[axis:taken]]]

    statements, fault = [], source.pointer(Tensor((1,), np.dtype(np.int32), name=FAULT))
    for number, place in enumerate(places):
        name, size = f"index{number}", x.shape[axis + number]
        statements += [
            f"long {name} = {source.stored(indices, flat_index(indices.shape, place))};",
            f"if ({name} < 0) {name} += {size if from_end else 0};",
            f"if ({name} < 0 || {name} >= {size}) {{ atomic_or({fault}, 1); return; }}",
        ]
    origin = (
        flat_index(x.shape, [*at[:axis], *(f"index{number}" for number in range(len(places))), *at[taken:]]) + " + k"
    )
    value = source.real(x, origin) if isinstance(operator, ops.EmbeddingLookup) else source.stored(x, origin)
    # An item checks its indices once, for a run of the values that share them.
    run, store = (
        math.gcd(math.prod(y.shape[taken:]), RUN),
        source.store(Tensor(y.shape, y.dtype, name=y.name), "at + k", value),
    )
    return source.kernel(y.size // run, f"const int at = i * {run};", *statements, f"{loop('k', run)} {store}")
