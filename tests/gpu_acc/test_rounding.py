"""Requantization at and beside its ties, where a shortcut would show."""

import numpy as np
import pytest

from nnkit import ops
from nnkit.graph.builder import Builder
from nnkit.tensor import Quantization

CHANNELS = 4096


def scales_and_ties():
    """Ties in binary, ties that only float64's rounding reaches, and scales so small that the bias is all."""
    random = np.random.default_rng(0)
    scales = np.concatenate(
        [
            2.0 ** random.integers(-22, 3, CHANNELS // 4),
            3 * 2.0 ** random.integers(-22, 1, CHANNELS // 4),
            2.0 ** random.uniform(-22, 3, CHANNELS // 4),
            2.0 ** random.uniform(-40, -22, CHANNELS // 4),
        ]
    ).astype(np.float32)
    ties = random.integers(-100, 100, CHANNELS) + 0.5
    return scales, ties


@pytest.mark.parametrize("output_scale", [1, 49])
@pytest.mark.parametrize(("op", "activation"), [("conv2d", None), ("conv2d", "relu"), ("dense", None)])
def test_sums_around_ties_round_as_on_cpu_ref(runtime, op, activation, output_scale):
    scales, ties = scales_and_ties()
    if activation:  # the shorter form is only for scales below a half
        scales = scales.clip(max=0.49)
    build = Builder()
    x = build.input("x", (1, 1, 256, 1), np.int8, Quantization(1, 0))
    shape = (CHANNELS, 1, 1, 1) if op == "conv2d" else (CHANNELS, 1)
    weights = build.constant(np.ones(shape, np.int8), Quantization(scales, 0, axis=0))
    bias = (ties * output_scale / scales).clip(-(2**30), 2**30).round().astype(np.int32)
    y = getattr(build, op)(x, weights, bias, activation=activation, quantization=Quantization(output_scale, -3))
    net, values = build.build(y), np.arange(-128, 128, dtype=np.int8).reshape(x.shape)

    model = runtime.load(net, "GpuAcc")
    assert "kernel void convolution(IN(size_table)" in model.kernel_sources[y.name]
    np.testing.assert_array_equal(model.run(values)[y.name], runtime.load(net, "CpuRef").run(values)[y.name])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_pair_of_bytes_adds_as_on_cpu_ref(runtime, dtype):
    random, build, least = np.random.default_rng(0), Builder(), np.iinfo(dtype).min
    grids = dict(zip("ab", (np.indices((256, 256)) + least).astype(dtype), strict=True))
    inputs, outputs = {}, []
    for number, scales in enumerate([(1, 1, 2), (1, 0.5, 1), (1, 1, 1e-3), *random.uniform(0.01, 0.1, (9, 3))]):
        *steps, summed = (Quantization(scale, least + random.integers(256)) for scale in scales)
        sides = [build.input(f"{name}{number}", (256, 256), dtype, q) for name, q in zip("ab", steps, strict=True)]
        inputs |= {side.name: grids[side.name[0]] for side in sides}
        outputs.append(build.add(*sides, activation="relu" if number % 2 else None, quantization=summed))
    net = build.build(*outputs)
    model = runtime.load(net, "GpuAcc")
    assert {"#define LINEAR_SUM" in source for source in model.kernel_sources.values()} == {True, False}
    np.testing.assert_equal(model.run(inputs), runtime.load(net, "CpuRef").run(inputs))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_pair_of_bytes_multiplies_as_on_cpu_ref(runtime, dtype):
    random, build, least = np.random.default_rng(0), Builder(), np.iinfo(dtype).min
    grids = dict(zip("ab", (np.indices((256, 256)) + least).astype(dtype), strict=True))
    inputs, outputs = {}, []
    for number, scale in enumerate([15.9, 1, 0.5, 3 / 256, 2**-7, 2**-32, 1e-12, *2 ** random.uniform(-10, 0, 5)]):
        *steps, product = (Quantization(one, least + random.integers(256)) for one in (scale, 1, 1))
        pair = {f"a{number}": grids["b"][: 1 if number % 3 else None], f"b{number}": grids["a"]}  # mostly a row first
        sides = [build.input(name, pair[name].shape, dtype, q) for name, q in zip(pair, steps, strict=True)]
        inputs |= pair
        operator = ops.Multiplication(activation="relu" if number % 2 else None)
        outputs.append(build.apply(operator, *sides, quantization=product))
    net = build.build(*outputs)
    model = runtime.load(net, "GpuAcc")
    assert all("kernel void multiplication" in source for source in model.kernel_sources.values())
    np.testing.assert_equal(model.run(inputs), runtime.load(net, "CpuRef").run(inputs))


@pytest.mark.parametrize("ties", ["even", "away"])
def test_floats_at_and_beside_ties_quantize_as_on_cpu_ref(runtime, ties):
    halves = np.arange(-300, 300, dtype=np.float32) + 0.5
    values = np.concatenate([halves, np.nextafter(halves, 0), np.nextafter(halves, 2 * halves), [1e30, -np.inf]])
    build = Builder()
    x = build.input("x", values.shape)
    net = build.build(build.apply(ops.Quantize(ties=ties), x, dtype=np.int8, quantization=Quantization(1, -21)))
    inputs = values.astype(np.float32)
    np.testing.assert_equal(runtime.load(net, "GpuAcc").run(inputs), runtime.load(net, "CpuRef").run(inputs))
