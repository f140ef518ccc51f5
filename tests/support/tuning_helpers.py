"""Tiny networks for the tuner's and the profiler's tests, and ways to load them."""

import json

import numpy as np

import nnkit as nk


def convolutions(*channels, seed=0):
    """A chain of float 1x1 convolutions from the first number of channels, through each of the others."""
    rng, builder = np.random.default_rng(seed), nk.Builder("tiny")
    x = builder.input("x", (1, 9, 7, channels[0]))
    for index, count in enumerate(channels[1:]):
        weights = rng.normal(size=(count, 1, 1, x.shape[-1]))
        x = builder.conv2d(x, weights, rng.normal(size=count), name=f"conv_{index}")
    return builder.build(x)


def gpu(**options):
    return nk.Config("GpuAcc", options=[nk.BackendOptions("GpuAcc", **options)])


def entries_in(path):
    return json.loads(path.read_bytes())["entries"]


def assert_is_right(model):
    (tensor,) = model.network.input_tensors
    x = np.random.default_rng(5).normal(size=tensor.shape).astype(np.float32)
    expected = x
    for layer in model.network.layers:
        (expected,) = layer.reference(expected)
    np.testing.assert_allclose(*model.run(x).values(), expected, rtol=1e-4, atol=1e-3)
