"""The constants of kernels/scale.cl, as int32 arrays of [vector, field, lane]."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from nnkit.backends.gpu_acc.kernel import Sizes, flip_sign, stored_zero_point
from nnkit.backends.gpu_acc.source import Defines
from nnkit.graph import Layer
from nnkit.ops import Operands, Operator
from nnkit.ops.arithmetic import AdditionScales
from nnkit.ops.fixed_point import split_scale
from nnkit.ops.fused import output_bounds
from nnkit.tensor import TensorInfo

LARGEST_SCALE = 16  # a larger one could shift a sum out of 32 bits
UNUSED = np.zeros(1, np.int32)  # for a parameter that a kernel does not read


def as_vectors(values: ArrayLike, lanes: int) -> np.ndarray:
    """[vector, 1, lane]. A single value fills one vector."""
    array = np.asarray(values)
    return np.broadcast_to(array, array.shape or lanes).reshape(-1, 1, lanes)


def round_twice_fields(multiplier: ArrayLike, shift: ArrayLike, lanes: int) -> np.ndarray:
    """A `scale` for `multiplier / 2**shift`.

    gemmlowp rounds at bit 31, ties up, and then shifts by `right` more, ties away from zero. Both halves can be added
    to the product at once, less 2**31 if it is negative. The kernel takes the product's upper 32 bits, which is one
    step of that shift; where there is none to take, it doubles the input first.
    """
    multiplier, right = as_vectors(multiplier, lanes), as_vectors(shift, lanes).astype(np.int64) - 31
    shifts = right > 0
    nudge = np.where(shifts, 2**30 + (2**30 << right.clip(0)), 2**31)
    fields = (
        _even_and_odd(multiplier),
        _even_and_odd(nudge),
        (right - 1).clip(0),
        (1 - right).clip(0),
        _even_and_odd(shifts * 2**31),
    )
    return np.concatenate(fields, axis=1).astype(np.int32)


def _even_and_odd(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[..., 0::2], values[..., 1::2]], axis=1).astype(np.int64).view(np.int32)


def float64_fields(scale: np.ndarray, lanes: int) -> np.ndarray:
    """A `float64_scale`."""
    fraction, exponent = np.frexp(as_vectors(scale, lanes))
    mantissa = (fraction * 2.0**53).astype(np.int64)
    parts = np.concatenate([mantissa >> 22, mantissa % 2**22, (30 - exponent).clip(0, 63)], axis=1).astype(np.int32)
    return np.concatenate([parts, scale.astype(np.float64).view(np.int32).reshape(-1, 2, lanes)], axis=1)


def addition_constants(
    layer: Layer, bounds: tuple[float, float], lanes: int, first: int = 0
) -> tuple[Defines, Sizes, np.ndarray]:
    """The defines, sizes and scales of `add`, whose `a` is the layer's input number `first`."""
    sizes, sides = {"SUM_LOW": bounds[0], "SUM_HIGH": bounds[1]}, (first, 1 - first)
    if not layer.outputs[0].quantization:
        return {"ADDS": True}, sizes, UNUSED
    sizes["SUM_ZERO_POINT"] = stored_zero_point(layer.outputs[0])
    if form := _linear_form(layer.attributes, *(t.with_shape((256, 256)) for t in (*layer.inputs, *layer.outputs))):
        sizes |= {"A_FACTOR": form[first], "B_FACTOR": form[1 - first], "SUM_OFFSET": form[2], "SUM_SHIFT": form[3]}
        return {"ADDS": True, "LINEAR_SUM": True}, sizes, UNUSED
    scales = AdditionScales.of(layer.operands)
    a, b = (stored_zero_point(layer.inputs[side]) for side in sides)
    sizes |= {"A_ZERO_POINT": a, "B_ZERO_POINT": b, "HEADROOM": scales.headroom}
    ordered = (*(scales.inputs[side] for side in sides), scales.output)
    return {"ADDS": True}, sizes, np.concatenate([round_twice_fields(*split_scale(one), lanes) for one in ordered])


@functools.lru_cache(256)
def _linear_form(addition: Operator, a: TensorInfo, b: TensorInfo, y: TensorInfo) -> tuple[int, int, int, int] | None:
    """Two factors, an offset and a shift that give the definition's sum for every pair of bytes, in place of its
    three requantizations. Most scales have them."""
    stored = np.indices((256, 256), np.uint8)
    pairs = (flip_sign(side.view(x.dtype)) for side, x in zip(stored, (a, b), strict=True))
    operands = Operands((a.named("a"), b.named("b")), (y.named("y"),))
    steps = np.asarray(addition.compute(operands, *pairs), np.int64) - y.zero_point
    low, high = output_bounds(vars(addition)["activation"], y)
    ratios, levels = np.array([a.scale, b.scale]) / y.scale, np.arange(256)
    if (shift := math.floor(31 - math.log2(256 * ratios.sum() + 2))) not in range(16, 31):
        return None
    floors, not_lowest, not_highest = steps << shift, steps + y.zero_point > low, steps + y.zero_point < high
    for nudge in sorted(itertools.product(range(-2, 3), repeat=2), key=np.linalg.norm):
        first, second = (np.rint(ratios * 2**shift).astype(int) + nudge).tolist()
        lacking = floors - levels[:, None] * first - levels * second
        offset = int(lacking.max(where=not_lowest, initial=-(2**40)))
        fits = -(2**31) <= offset < 2**31 - 255 * (first + second) and min(first, second) >= 0
        if fits and offset < lacking.min(where=not_highest, initial=2**40) + 2**shift:
            return first, second, offset, shift
    return None
