"""Lowering softmax. The 8-bit form follows ops/softmax.py step by step, so it is exact."""

import numpy as np

from nnkit import ops
from nnkit.backends.tosa_ref.emitter import Emitter
from nnkit.backends.tosa_ref.graph import PROPAGATE_NAN, Value, constant
from nnkit.graph.layer import Layer
from nnkit.ops.softmax import SUM_BITS
from nnkit.ops.transcendental import NEWTON_START


def softmax(emit: Emitter, layer: Layer, x: Value) -> Value:
    operator, data = layer.attributes, layer.inputs[0]
    assert isinstance(operator, ops.Softmax)
    axis = operator.axis % data.rank
    largest = emit.reduce("REDUCE_MAX", x, axis, PROPAGATE_NAN)
    if not data.quantization:
        exponentials = emit.unary("EXP", emit.multiply(emit.binary("SUB", x, largest), operator.beta))
        return emit.multiply(exponentials, emit.unary("RECIPROCAL", emit.reduce("REDUCE_SUM", exponentials, axis)))

    distance = emit.binary("SUB", emit.widen(largest, data), emit.widen(x, data))
    exponentials = _look_up(emit, emit.rescale(distance, np.int8, zero_points=(0, -128)), operator.exponentials(data))
    total = emit.reduce("REDUCE_SUM", emit.binary("ARITHMETIC_RIGHT_SHIFT", exponentials, SUM_BITS, True), axis)
    headroom = emit.unary("CLZ", total)
    half_denominator = emit.binary("LOGICAL_LEFT_SHIFT", total, emit.binary("SUB", headroom, 1))
    shares = emit.multiply(exponentials, _half_over(emit, half_denominator), 31)
    # The whole shift may pass TOSA's limit of 31. Dropping bits below the rounding bit first changes nothing.
    shares = emit.binary("ARITHMETIC_RIGHT_SHIFT", shares, SUM_BITS, False)
    steps = emit.binary("ARITHMETIC_RIGHT_SHIFT", shares, emit.binary("SUB", 31 - 8, headroom), True)
    return emit.rescale(steps, np.int8, zero_points=(0, -128))


def _look_up(emit: Emitter, index: Value, table: np.ndarray) -> Value:
    """A table of 256 non-negative int32 values, as four tables of bytes."""
    result = None
    for bit in range(0, 32, 8):
        entries = constant(((table >> bit) & 255) - 128, np.int8)
        byte = emit.rescale(
            emit.apply("TABLE", [index, entries], index.shape, np.int8), np.int32, zero_points=(-128, 0)
        )
        result = emit.binary("ADD", result, emit.binary("LOGICAL_LEFT_SHIFT", byte, bit)) if result else byte
    assert result
    return result


def _half_over(emit: Emitter, half_denominator: Value) -> Value:
    """The Newton steps of `one_over_one_plus`."""
    estimate = emit.binary("ADD", emit.multiply(half_denominator, NEWTON_START[1], 31), NEWTON_START[0])
    for _ in range(3):
        error = emit.binary("SUB", 1 << 29, emit.multiply(half_denominator, estimate, 31))
        estimate = emit.binary("ADD", estimate, emit.multiply(emit.multiply(estimate, error, 31), 4))
    # Doubles with saturation, which TOSA's ADD lacks.
    room = emit.binary("SUB", 2**31 - 1, estimate)
    return emit.binary("ADD", estimate, emit.binary("MINIMUM", estimate, room, PROPAGATE_NAN))
