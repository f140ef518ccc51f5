"""Transposes, slices, joins and shuffles: what they cost, and that sparing them changes no result."""

import numpy as np
import pytest
from devices import AS_GPU, posing_as
from kernel_cases import Sketch, check_schedules, network, split_and_joined

import nnkit as nk
from nnkit import ops
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.graph import Subgraph

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def kernel_names(net, **traits):
    plan = plan_subgraph(Subgraph.of(net, net.layers), posing_as(**{"is_cpu": True} | traits))
    assert all(layer in net.layers for task in plan.tasks for layer in task.layers)
    return [plan.kernel(task, task.default).name for task in plan.tasks]


def converted(s):
    """As a converter writes a model that had its channels first."""
    x = s.data(1, 3, 6, 6)
    x = s.silu(s.move(s.conv(s.move(x, *LAST), 8), *FIRST))
    x = s.apply(ops.Pad(padding=((0, 0), (0, 0), (1, 1), (1, 1))), x)
    return [s.silu(s.move(s.depthwise(s.move(x, *LAST), padding="valid"), *FIRST))]


def heads(s):
    steps = s.steps()

    def head(x):
        return s.reshape(s.join(*(s.conv(x, n, quantization=steps) for n in (4, 1, 7))), (1, -1, 12))

    return [s.join(head(s.data(1, 4, 4, 8)), head(s.data(1, 2, 2, 8)), axis=1)]


def focus(s):
    x = s.data(1, 3, 8, 8)
    corners = [ops.StridedSlice(begin=(0, 0, i, j), end=x.shape, stride=(1, 1, 2, 2)) for i, j in np.ndindex(2, 2)]
    return [s.move(s.join(*(s.apply(corner, x) for corner in corners), axis=1), *LAST)]


def shuffled(s):
    """As in ShuffleNet, where a half passes by, and is picked by a gather."""
    x = s.move(s.data(1, 4, 4, 12), *FIRST)
    pairs = s.reshape(s.move(s.reshape(x, (6, 2, 16)), 1, 0, 2), (2, 1, 6, 4, 4))
    even, odd = (s.move(s.apply(ops.Gather(), pairs, s.constant(np.int32(n))), *LAST) for n in range(2))
    return [s.join(even, s.conv(odd, 6, quantization=even.quantization))]


EXPECTED = {
    converted: ["transposition", "convolution", "depthwise", "transposition"],
    heads: ["convolution"] * 6,
    split_and_joined: ["convolution", "depthwise"],
    focus: ["copy"],
    shuffled: ["copy", "convolution", "copy"],
}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("make", EXPECTED)
def test_only_what_must_move_is_copied(make, dtype):
    assert kernel_names(network(make, dtype)) == EXPECTED[make]


def test_the_results_stay():
    assert check_schedules(posing_as(), [network(make, "int8") for make in EXPECTED], level=0)


def test_a_gpu_shares_only_rows_that_keep_its_vectors_aligned():
    assert "copy" not in kernel_names(network(split_and_joined, "float32"), **AS_GPU)
    assert kernel_names(network(heads, "float32"), **AS_GPU).count("copy") == 6


def test_every_layer_keeps_its_row_in_a_profile_and_a_comparison(runtime):
    net = network(converted, "int8")
    with runtime.load(net, "GpuAcc") as model:
        layers = model.profile(runs=1).layers
    assert list(layers.layer) == [layer.name for layer in net.layers]
    assert set(layers.op[layers.method == "no kernel"]) == {"Transpose"}
    nk.compare(net, nk.random_inputs(net), "GpuAcc", runtime=runtime).assert_close()


def test_what_a_change_of_layout_would_change_keeps_its_own(runtime):
    s = Sketch("int8")
    x = s.move(s.data(1, 5, 5, 3), *FIRST)
    resized = s.apply(ops.Resize(size=(13, 11), axes=(2, 3)), x)
    relabelled = s.apply(ops.Transpose(permutation=LAST), x, quantization=s.steps(7))
    by_channel = nk.Quantization([0.1, 0.2, 0.3], 0, axis=1)
    stored = s.apply(ops.Quantize(), s.apply(ops.Dequantize(), x), dtype=np.int8, quantization=by_channel)
    real = s.move(s.apply(ops.Dequantize(), stored), *LAST)
    net = s.build(s.move(resized, *LAST), s.apply(ops.Dequantize(), relabelled), real)
    inputs = nk.random_inputs(net)
    with runtime.load(net, ["GpuAcc", "CpuRef"]) as model, runtime.load(net, "CpuRef") as reference:
        np.testing.assert_equal(model.run(inputs), reference.run(inputs))


def tangle(dtype, seed):
    s, random = Sketch(dtype), np.random.default_rng(seed)
    unit = int(random.choice([3, 64 // s.dtype.itemsize], p=[0.3, 0.7]))
    tensors = [s.data(2, 3, 3, 2 * unit)]
    steps = tensors[0].quantization

    def earlier():
        return tensors[-min(random.geometric(0.45), len(tensors))]

    def part(x):
        begin, end = np.sort(random.choice(x.shape[3] // unit + 1, 2, replace=False)) * unit
        return s.apply(ops.StridedSlice(begin=(0, 0, 0, int(begin)), end=(2, 3, 3, int(end)), stride=(1,) * 4), x)

    def conv(x, channels):
        return s.conv(x, channels, (int(random.choice([1, 3])),) * 2, quantization=steps)

    def shifted(x):
        padded = s.apply(ops.Pad(padding=((0, 0), (1, 0), (0, 0), (0, 0)), value=0.5), x)
        return s.apply(ops.StridedSlice(begin=(0,) * 4, end=x.shape, stride=(1,) * 4), padded)

    makers = (
        *[part, lambda x: conv(x, unit * int(random.integers(1, 4))), lambda x: s.join(part(earlier()), x)] * 3,
        lambda x: s.add(x, conv(earlier(), x.shape[3]), quantization=steps),
        lambda x: s.depthwise(x, quantization=steps),
        lambda x: s.pool2d(x, "max", 3, stride=1, padding="same"),
        lambda x: s.move(s.apply(ops.Activation(function="relu"), s.move(x, *FIRST)), *LAST),
        lambda x: s.move(x, 0, 2, 1, 3),
        lambda x: s.reshape(s.reshape(x, (6, -1)), x.shape),
        lambda x: s.join(*s.apply(ops.Splitter(axis=1, sizes=(1, 2)), x)[:: random.choice([1, -1])], axis=1),
        shifted,
    )
    for _ in range(14):
        tensors.append(random.choice(makers)(earlier()))
    return s.build(tensors[random.integers(1, 13)], s.join(*tensors[-2:]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_tangles_of_moves_agree_with_the_definitions(dtype):
    nets = [tangle(dtype, seed) for seed in range(60)]
    assert sum(len(plan_subgraph(Subgraph.of(net, net.layers), posing_as()).views) for net in nets) > 30
    assert check_schedules(posing_as(), nets, level=0)


@pytest.mark.slow
def test_every_algorithm_finds_its_tensors_inside_others():
    s = Sketch("float32")
    _, half = s.apply(ops.Splitter(axis=3, sizes=(16, 16)), s.conv(s.data(1, 5, 11, 3), 32))
    net = s.build(s.join(s.add(half, s.conv(half, 16, (3, 3))), s.conv(s.depthwise(half), 16), half))
    assert check_schedules(posing_as(), [net], level=1)
