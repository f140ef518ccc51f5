"""A tiny network that every built-in backend takes whole, for tests that go through all of them."""

import numpy as np

import nnkit as nk

BACKENDS = ["CpuRef", "EthosnRef", "TosaRef", "LiteRT", "GpuAcc"]


def tiny_network(names=("x", "weights", "conv", "pool", "last"), title="tiny"):
    rng, builder, quantization = np.random.default_rng(0), nk.Builder(title), nk.Quantization(2**-5)
    x = builder.input(names[0], (1, 8, 8, 4), np.int8, quantization)
    weights = builder.constant(rng.integers(-99, 99, (4, 3, 3, 4), np.int8), nk.Quantization(2**-9), names[1])
    bias = builder.constant(np.arange(4, dtype=np.int32), nk.Quantization(2**-14), f"{names[1]}/bias")
    conv = builder.conv2d(x, weights, bias, name=names[2], quantization=quantization)
    pool = builder.pool2d(conv, "average", 3, stride=1, padding="same", name=names[3])
    return builder.build(builder.conv2d(pool, weights, bias, name=names[4], quantization=nk.Quantization(2**-4)), conv)


def assert_close(actual, expected):
    """Within the two steps that the backends' roundings can add up to in the tiny network."""
    assert list(actual) == list(expected)
    for name, array in actual.items():
        np.testing.assert_allclose(array.astype(int), expected[name], atol=2)
