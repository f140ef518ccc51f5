"""Operators as users apply them, in forms that no model file has."""

import numpy as np
import pytest

import nnkit as nk
from nnkit import ops


@pytest.mark.parametrize(
    ("operator", "count", "span"),
    [(ops.Addition(), 2, 20), (ops.Activation(function="gelu"), 1, 10), (ops.BatchMatMul(), 2, 4000)],
)
def test_uint16_is_within_a_step_of_float(operator, count, span):
    def apply(dtype, *quantizations):
        builder = nk.Builder()
        x = builder.input("x", (64, 64), dtype, quantizations[0])
        return builder.build(builder.apply(operator, *[x] * count, quantization=quantizations[1])).layers[0]

    layer = apply(np.uint16, nk.Quantization(8 / 65535, 9000), nk.Quantization(span / 65535, 9000))
    x = np.random.default_rng(0).integers(0, 2**16, (64, 64), np.uint16)
    (real,) = apply(np.float32, None, None).reference(*[layer.inputs[0].dequantize(x)] * count)
    expected = layer.outputs[0].quantize(real).astype(int)
    np.testing.assert_allclose(layer.reference(*[x] * count)[0], expected, rtol=0, atol=1)
