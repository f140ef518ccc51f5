"""Pooling and resizing, and the loop over a window that convolutions share."""

import itertools

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.generic.movement import movement
from nnkit.backends.gpu_acc.generic.source import Source, coordinates, flat_index, is_float, loop, need
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph.layer import Layer
from nnkit.ops.pooling import Pooling
from nnkit.ops.windows import Window
from nnkit.tensor import Shape


def window_loops(window: Window, x: Shape, y: Shape, *, transposed: bool = False) -> list[str]:
    """Opens a block for each spatial axis `n`, with the tap `t{n}` and the input position `s{n}` that it meets."""
    statements = []
    for n, at in enumerate(coordinates(y)[1:-1]):
        stride, offset = window.stride[n], f"(t{n} * {window.dilation[n]} - {window.padding[n][0]})"
        position = f"({at} - {offset}) / {stride}" if transposed else f"{at} * {stride} + {offset}"
        missed = f" || ({at} - {offset}) % {stride}" if transposed else ""
        statements += [
            f"{loop(f't{n}', window.kernel[n])} {{",
            f"const int s{n} = {position};",
            f"if (s{n} < 0 || s{n} >= {x[n + 1]}{missed}) continue;",
        ]
    return statements


def pooling(layer: Layer) -> list[Kernel]:
    pool, x, y, source = layer.attributes, layer.inputs[0], layer.outputs[0], Source("pooling")
    assert isinstance(pool, Pooling)
    need(
        is_float(x, y) or pool.is_plain(layer.operands), "no quantized pooling that rescales, dilates or counts padding"
    )
    at, spatial = coordinates(y.shape), range(len(pool.kernel))
    value = source.stored(x, flat_index(x.shape, [at[0], *(f"s{n}" for n in spatial), at[-1]]))
    counts = pool.sums_and_counts(np.zeros((1, *x.shape[1:-1], 1), np.int32))[1]
    count = f"{source.table(counts)}[i / {y.shape[-1]} % {counts.size}]"
    if is_float(x):
        start, step, result = {
            "max": ("float total = -INFINITY", f"larger(total, {value})", "total"),
            "average": ("float total = 0", f"total + {value}", f"total / {count}"),
            "l2": ("float total = 0", f"total + {value} * {value}", f"sqrt(total / {count})"),
        }[pool.kind]
    elif pool.kind == "max":
        start, step, result = "long total = LONG_MIN", f"max(total, (long){value})", "total"
    else:
        start, step, result = (
            "long total = 0",
            f"total + {value}",
            f"(total + {count} / 2 * (total < 0 ? -1 : 1)) / {count}",
        )
    return [
        source.kernel(
            y.size,
            f"{start};",
            *window_loops(pool.window, x.shape, y.shape),
            f"total = {step};",
            "}" * len(spatial),
            source.store(y, "i", f"{result} - {y.zero_point}", pool.activation),
        )
    ]


def resize(layer: Layer) -> list[Kernel]:
    operator, x, y, source = layer.attributes, layer.inputs[0], layer.outputs[0], Source("resize")
    assert isinstance(operator, ops.Resize)
    if operator.method == "nearest":
        return movement(layer)
    need(is_float(x, y), f"no bilinear resizing of {x.dtype}")
    axes, at, sides = [axis % x.rank for axis in operator.axes], coordinates(y.shape), []
    for index, axis in enumerate(axes):
        low, high, weight = operator.neighbours(x.shape, index)
        pairs = ((low, 1 - weight), (high, weight))
        sides.append(
            [(f"{source.table(p)}[{at[axis]}]", f"{source.table(w, np.float32)}[{at[axis]}]") for p, w in pairs]
        )
    terms = []
    for corner in itertools.product(*sides):
        moved = {axis: position for axis, (position, _) in zip(axes, corner, strict=True)}
        value = source.stored(x, flat_index(x.shape, [moved.get(axis, own) for axis, own in enumerate(at)]))
        terms.append(" * ".join([value, *(weight for _, weight in corner)]))
    return [source.kernel(y.size, source.store(y, "i", " + ".join(terms)))]
