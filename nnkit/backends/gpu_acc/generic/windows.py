"""Pooling and resizing, and the loop over a window that convolutions share."""

import itertools
from collections.abc import Sequence

import numpy as np

from nnkit import dtypes, ops
from nnkit.backends.gpu_acc.generic.source import Source, coordinates, flat_index, is_float, loop, need, wide_type
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph import Layer
from nnkit.ops.pooling import Pooling
from nnkit.ops.resize import float_taps
from nnkit.ops.windows import Window
from nnkit.tensor import Shape, TensorInfo

# The start, the step from `total` and a value, and the result.
FLOAT_POOLS = {
    "max": ("-INFINITY", "larger(total, {a})", "total"),
    "average": ("0", "total + {a}", "total / {count}"),
    "l2": ("0", "total + {a} * {a}", "sqrt(total / {count})"),
}
INTEGER_POOLS = {
    "max": ("LONG_MIN", "max(total, (long){a})", "total"),
    "average": ("0", "total + {a}", "(total + {count} / 2 * (total < 0 ? -1 : 1)) / {count}"),
}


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


def pooling(pool: Pooling, layer: Layer) -> Kernel:
    x, y, source = layer.inputs[0], layer.outputs[0], Source("pooling")
    need(
        is_float(x, y) or pool.is_plain(layer.operands), "no quantized pooling that rescales, dilates or counts padding"
    )
    at, spatial = coordinates(y.shape), range(len(pool.kernel))
    value = source.stored(x, flat_index(x.shape, [at[0], *(f"s{n}" for n in spatial), at[-1]]))
    counts = pool.sums_and_counts(np.zeros((1, *x.shape[1:-1], 1), np.int32))[1]
    count = f"{source.table(counts)}[i / {y.shape[-1]} % {counts.size}]"
    start, step, result = (FLOAT_POOLS if is_float(x) else INTEGER_POOLS)[pool.kind]
    return source.kernel(
        y.size,
        f"{wide_type(x)} total = {start};",
        *window_loops(pool.window, x.shape, y.shape),
        f"total = {step.format(a=value)};",
        "}" * len(spatial),
        source.store(y, "i", f"{result.format(count=count)} - {y.zero_point}", pool.activation),
    )


def resize(operator: ops.Resize, layer: Layer) -> Kernel:
    x, y, source = layer.inputs[0], layer.outputs[0], Source("resize")
    need(is_float(x, y) or operator.is_litert_integer(layer.operands), "no bilinear resizing that rescales")
    axes, at, sides = [axis % x.rank for axis in operator.axes], coordinates(y.shape), []
    is_fixed_point = dtypes.is_signed_integer(x.dtype)
    for index, axis in enumerate(axes):
        taps = resize_taps(operator, x, index)
        sides.append(
            [[f"{source.table(v, v.dtype.type)}[{at[axis]}]" for v in (p.astype(np.int32), w)] for p, w in taps]
        )
    statements = [f"{'long' if is_fixed_point else 'float'} total = 0, term;"]
    for corner in itertools.product(*reversed(sides)):
        moved = {axis: position for axis, (position, _) in zip(reversed(axes), corner, strict=True)}
        value = source.stored(x, flat_index(x.shape, [moved.get(axis, own) for axis, own in enumerate(at)]))
        # Two statements keep the product from being fused with the sum, which would move uint8's ties.
        statements += [f"term = {' * '.join([value, *(weight for _, weight in reversed(corner))])};", "total += term;"]
    result = "total" if is_float(x) else "shift_half_away(total, 20)" if is_fixed_point else "(int)(total + 0.5f)"
    return source.kernel(y.size, *statements, source.store(y, "i", f"{result} - {y.zero_point}"))


def resize_taps(operator: ops.Resize, x: TensorInfo, index: int) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    """The positions and weights of both neighbours along an axis, as the definition finds them for this type."""
    if x.dtype == np.uint8:
        taps = float_taps(operator.positions(x.shape, index), x.shape[index + 1])
        return [(position, weight.astype(np.float32)) for position, weight in taps]
    low, high, weight = (operator.neighbours if is_float(x) else operator.fixed_neighbours)(x.shape, index)
    return (low, (1 if is_float(x) else 1024) - weight), (high, weight)
