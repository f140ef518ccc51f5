"""Which layers share a kernel, and that sharing changes no result."""

import functools

import numpy as np
import pytest
from devices import posing_as
from kernel_cases import Sketch, check, curves, curves_with_operands, dynamic_range, elementwise_runs, reference_values

from nnkit import ops
from nnkit.backends.gpu_acc.compiler import Compiler
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.backends.gpu_acc.program import Program
from nnkit.graph.subgraph import Subgraph


def activation(s, x, function, **attributes):
    return s.apply(ops.Activation(function=function, **attributes), x)


def normalized(s):
    scaled = s.apply(ops.Multiplication(), s.depthwise(s.data(1, 4, 4, 8)), s.random.normal(size=8))
    return [activation(s, s.add(s.random.normal(size=(1, 1, 1, 8)), scaled), "clip", alpha=-0.5, beta=1)]


def bent_then_added(s):
    x = s.data(1, 4, 4, 8)
    bent = s.apply(ops.Prelu(), s.conv(x, 8), s.random.normal(size=8))
    return [activation(s, s.add(x, bent), "relu")]


def swished_then_clipped(s):
    return [activation(s, activation(s, s.conv(s.data(1, 4, 4, 8), 8), "hard_swish"), "relu6")]


def scaled_after_relu(s):
    return [s.apply(ops.Multiplication(), s.conv(s.data(1, 4, 4, 8), 8, activation="relu"), -2.0)]


def two_branches(s):
    x = s.data(1, 4, 4, 8)
    return [s.add(s.conv(x, 8), s.conv(x, 8), quantization=s.steps())]


def needed_on_the_way(s):
    y = s.conv(s.data(1, 4, 4, 8), 8)
    return [y, activation(s, y, "relu")]


def padded_and_clipped(s):
    padded = s.apply(ops.Pad(padding=((0, 0), (2, 0), (0, 1), (0, 0))), s.data(1, 4, 4, 8))
    return [activation(s, s.conv(padded, 8, (3, 3)), "relu")]


def padded_with_ones(s):
    return [s.conv(s.apply(ops.Pad(padding=((0, 0), (1, 1), (1, 1), (0, 0)), value=1), s.data(1, 2, 2, 8)), 8)]


def preprocessing(s):
    mean = s.constant(np.array([3, -40, 90], np.int8), s.steps())
    centred = s.apply(ops.Subtraction(), s.data(1, 4, 4, 3), mean, quantization=s.steps())
    return [s.apply(ops.Dequantize(), activation(s, centred, "tanh"))]


def spelled_out_hard_swish(s):
    x = s.data(1, 4, 4, 8)
    bounded = activation(s, s.add(x, 3.0), "relu6")
    return [s.apply(ops.Division(), s.apply(ops.Multiplication(), x, bounded), 6.0)]


def sum_of_six(s):
    return [functools.reduce(s.add, [s.data(3, 5) for _ in range(6)])]


def residual_after_a_curve(s):
    x = s.data(1, 4, 4, 8)
    return [s.add(activation(s, x, "tanh"), s.conv(x, 8))]


def gate_needed_elsewhere(s):
    y = s.conv(s.data(1, 4, 4, 8), 8)
    gate = activation(s, y, "sigmoid")
    return [gate, s.apply(ops.Multiplication(), y, gate)]


@pytest.fixture(scope="module")
def builder():
    return Compiler(posing_as())


@pytest.mark.parametrize(
    ("make", "dtype", "layers_in_each_task"),
    [
        (normalized, "float32", [4]),
        (bent_then_added, "float32", [4]),
        (swished_then_clipped, "float32", [3]),
        (scaled_after_relu, "float32", [2]),
        (two_branches, "int8", [1, 2]),
        (needed_on_the_way, "int8", [1, 1]),
        (padded_and_clipped, "int8", [3]),
        (padded_with_ones, "int8", [1, 1, 1]),
        (preprocessing, "int8", [3]),
        (spelled_out_hard_swish, "float32", [4]),
        (sum_of_six, "float32", [3, 2]),
        (residual_after_a_curve, "float32", [1, 2]),
        (curves, "float32", [3, 4]),
        (curves, "int8", [3, 4]),
        (curves_with_operands, "float32", [4]),
        (gate_needed_elsewhere, "float32", [1, 1, 1]),
        (dynamic_range, "float32", [1, 1, 1, 1, 1, 4, 2, 2, 4, 1, 1, 1]),
        (elementwise_runs, "float32", [2, 2]),
        (elementwise_runs, "int8", [1, 2, 1]),
    ],
)
def test_fusion(builder, make, dtype, layers_in_each_task):
    sketch = Sketch(dtype)
    net = sketch.build(*make(sketch))
    plan = plan_subgraph(Subgraph.of(net, net.layers), builder.device)
    assert [len(task.layers) for task in plan.tasks] == layers_in_each_task
    check(Program(plan, builder), reference_values(net))
