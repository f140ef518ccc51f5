import numpy as np
import pytest
from oracles import assert_agrees

import nnkit as nk
from nnkit import ops

RNG = np.random.default_rng(0)


def padded(b, x, value=0.0):
    return b.apply(ops.Pad(padding=((0, 0), (1, 0), (1, 1), (0, 0)), value=value), x)


def check(runtime, net, expected_ops):
    fused, x = nk.optimize(net), nk.random_inputs(net)
    assert [layer.op for layer in fused.layers] == expected_ops
    actual = runtime.load(fused).run(x)
    for name, expected in runtime.load(net).run(x).items():
        assert_agrees(actual[name], expected)
    return fused


@pytest.mark.parametrize("depthwise", [False, True])
def test_padding_batch_normalization_and_activation_join_a_convolution(runtime, depthwise):
    b = nk.Builder()
    convolve, shape = (b.depthwise_conv2d, (1, 3, 3, 4)) if depthwise else (b.conv2d, (4, 3, 3, 4))
    x = convolve(padded(b, b.input("x", (1, 6, 5, 4))), RNG.normal(size=shape), name="conv")
    x = b.add(RNG.normal(size=4), b.apply(ops.Multiplication(), x, RNG.normal(size=(1, 1, 1, 4))))
    x = b.apply(ops.Activation(function="clip", alpha=0, beta=6), x)
    net = b.build(b.reshape(b.reshape(x, (-1, 4)), (-1,)))
    assert check(runtime, net, [net.layer("conv").op, "Reshape"]).layer("conv").attributes.activation == "relu6"


@pytest.mark.parametrize(("kind", "value", "folds"), [("average", 0, True), ("max", -np.inf, True), ("max", 0, False)])
def test_padding_joins_pooling_only_where_it_means_the_same(runtime, kind, value, folds):
    b = nk.Builder()
    net = b.build(b.pool2d(padded(b, b.input("x", (1, 6, 5, 4)), value), kind, 3, stride=1))
    check(runtime, net, ["Pooling2d"] if folds else ["Pad", "Pooling2d"])


def test_a_tensor_that_something_else_needs_is_not_fused_away(runtime):
    b = nk.Builder()
    x = b.conv2d(b.input("x", (1, 6, 5, 4)), RNG.normal(size=(4, 1, 1, 4)))
    check(runtime, b.build(x, b.apply(ops.Activation(function="relu"), x)), ["Convolution2d", "Activation"])
