"""Small networks of awkward shapes for each of GpuAcc's kernel families, and a check of all their schedules.

As a script it checks one kind of device in a process of its own, which is how Oclgrind runs it.
"""

import dataclasses
import sys

import numpy as np
from devices import AS_GPU, emulating, posing_as
from oracles import assert_agrees

from nnkit import dtypes, ops
from nnkit.backends.gpu_acc.compiler import Compiler
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.backends.gpu_acc.program import Program
from nnkit.data.arrays import random_inputs
from nnkit.graph.builder import Builder
from nnkit.graph.subgraph import Subgraph
from nnkit.tensor import Quantization

DTYPES = ("float32", "int8", "uint8")
KINDS = {
    "gpu": lambda: posing_as(**AS_GPU),
    "cpu": lambda: posing_as(is_cpu=True, lanes=16),
    "avx2": lambda: emulating("avx2"),
    "avx512_vnni": lambda: emulating("avx512_vnni"),
}


class Sketch(Builder):
    """Makes up weights and quantization, such that results neither vanish nor saturate."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(0)

    def steps(self, zero_point=100, scale=None):
        if self.dtype.kind == "f":
            return None
        return Quantization(scale or self.random.uniform(0.02, 0.04), zero_point + np.iinfo(self.dtype).min)

    def data(self, *shape):
        return self.input("x", shape, self.dtype, self.steps(131))

    def weighted(self, method, x, shape, axis=0, zero_point=100, **attributes):
        spread = 1 / np.sqrt(np.prod(shape) / shape[axis])
        if self.dtype.kind == "f":
            return method(x, self.random.normal(0, spread, shape), self.random.normal(size=shape[axis]), **attributes)
        if self.dtype == np.int8:
            steps = Quantization(self.random.uniform(0.5, 1, shape[axis]) * spread / 100, 0, axis)
        else:
            steps = Quantization(spread / 100, 121)
        weights = self.constant(self.random.integers(0, 256, shape).astype(self.dtype), steps)
        bias = self.random.integers(-3000, 3000, shape[axis], np.int32)
        return method(x, weights, bias, **{"quantization": self.steps(zero_point), **attributes})

    def conv(self, x, channels, kernel=(1, 1), groups=1, **attributes):
        return self.weighted(self.conv2d, x, (channels, *kernel, x.shape[-1] // groups), groups=groups, **attributes)

    def depthwise(self, x, kernel=(3, 3), multiplier=1, **attributes):
        return self.weighted(self.depthwise_conv2d, x, (1, *kernel, x.shape[-1] * multiplier), axis=3, **attributes)

    def silu(self, x):
        gate = self.apply(ops.Activation(function="sigmoid"), x, quantization=self.steps(0, 1 / 256))
        return self.apply(ops.Multiplication(), x, gate, quantization=self.steps())

    def join(self, *parts, axis=-1):
        return self.apply(ops.Concat(axis=axis), *parts)

    def move(self, x, *order):
        return self.apply(ops.Transpose(permutation=order), x)

    def transposed(self, x, channels, kernel, groups=1, **attributes):
        def apply(x, weights, bias, **options):
            return self.apply(ops.TransposeConvolution2d(groups=groups, **attributes), x, weights, bias, **options)

        return self.weighted(apply, x, (channels, *kernel, x.shape[-1] // groups))


def pointwise(s):
    x = s.data(1, 1, 13, 21)
    return [s.add(x, s.conv(x, 21), activation="relu", quantization=s.steps())]


def first_layer(s):
    return [s.conv(s.data(2, 2, 19, 3), 8, (3, 3), stride=(1, 2), activation="relu", zero_point=0)]


def dilated(s):
    return [s.conv(s.data(1, 3, 3, 8), 3, (2, 3), dilation=(1, 2))]


def dense(s):
    return [s.weighted(s.dense, s.data(2, 67), (37, 67))]


def depthwise(s):
    return [s.depthwise(s.data(2, 2, 9, 19), activation="relu6", zero_point=0)]


def strided_depthwise(s):
    padded = s.apply(ops.Pad(padding=((0, 0), (1, 0), (2, 3), (0, 0))), s.data(1, 4, 11, 8))
    return [s.depthwise(padded, (2, 5), stride=2, padding="valid", dilation=(2, 1))]


def separable(s):
    x = s.data(2, 5, 7, 9)
    return [s.add(x, s.conv(s.depthwise(x, activation="relu6", zero_point=0), 9), quantization=s.steps())]


def without_weights(s):
    x, wide = s.data(2, 5, 7, 11), s.data(2, 131)
    probabilities = s.steps(0, 1 / 256)
    return [
        s.pool2d(x, "max", 3, stride=2, padding="same"),
        s.pool2d(x, "max", (5, 6), stride=(1, 2), padding="same"),
        s.pool2d(x, "average", (2, 3), stride=1, padding="same"),
        s.mean(x, (1, 2), quantization=s.steps()),
        s.add(x, s.data(*x.shape), quantization=s.steps()),
        s.softmax(x, quantization=probabilities),
        s.softmax(wide, quantization=probabilities),
        s.apply(ops.Activation(function="tanh"), x, quantization=s.steps(128, 1 / 128)),
    ]


def images(s):
    x = s.data(2, 3, 5, 11)
    return [
        s.apply(ops.Resize(size=(7, 6), coordinates="half_pixel"), x),
        s.apply(ops.Resize(size=(2, 9), method="nearest"), x),
        s.apply(ops.Transpose(permutation=(0, 3, 1, 2)), x),
        s.apply(ops.Transpose(permutation=(0, 2, 3, 1)), x),
    ]


def matrices(s):
    return [s.apply(ops.BatchMatMul(), s.data(2, 1, 5, 3), s.data(2, 3, 19), quantization=s.steps(scale=0.2))]


def winograd(s):
    x = s.data(2, 3, 5, 9)
    return [s.add(x, s.conv(x, 9, (3, 3)), quantization=s.steps())]


def attention(s, queries=11, keys=5, mask_shape=(11, 5), guarded=True):
    def heads(name, length, order):
        return s.apply(ops.Transpose(permutation=order), s.reshape(s.input(name, (1, length, 6)), (1, length, 2, 3)))

    scores = s.apply(ops.BatchMatMul(), heads("q", queries, (0, 2, 1, 3)), heads("k", keys, (0, 2, 3, 1)))
    weights = s.apply(ops.Division(), scores, 0.3)
    weights = s.softmax(s.add(weights, s.input("mask", mask_shape)) if mask_shape else weights)
    if guarded:
        weights = s.apply(ops.Select(), s.apply(ops.ElementwiseUnary(function="is_nan"), weights), 0.0, weights)
    mixed = s.apply(ops.BatchMatMul(), weights, heads("v", keys, (0, 2, 1, 3)))
    return [s.reshape(s.apply(ops.Transpose(permutation=(0, 2, 1, 3)), mixed), (1, queries, 6))]


def narrow_weights(s):
    def layer(dtype, values, steps):
        weights = s.constant(values.astype(dtypes.named(dtype)), steps)
        return s.apply(ops.FullyConnected(weight_only=True), x, weights, s.random.normal(size=len(values)))

    x, draw = s.input("rows", (5, 32), np.float32), s.random
    blocks = Quantization(draw.normal(size=(19, 2)), draw.integers(0, 16, (19, 2)), axis=1, block_size=16)
    return [
        layer("uint4", draw.integers(0, 16, (19, 32)), blocks),
        layer("int8", draw.integers(-128, 128, (3, 32)), Quantization(draw.uniform(0.1, 1, 3), 0, axis=0)),
    ]


def layer_normalization(s, depth=67):
    x = s.input("rows", (3, depth), np.float32)
    centred = s.apply(ops.Subtraction(), x, s.mean(x, (1,), keep_dims=True))
    variance = s.mean(s.apply(ops.ElementwiseUnary(function="square"), centred), (1,), keep_dims=True)
    scaled = s.apply(ops.Division(), centred, s.apply(ops.ElementwiseUnary(function="sqrt"), s.add(variance, 1e-5)))
    return [s.add(s.apply(ops.Multiplication(), scaled, s.random.normal(size=depth)), s.random.normal(size=depth))]


def reductions(s):
    x = s.input("values", (2, 3, 29), np.float32)
    kinds = (("max", (0, 1, 2)), ("min", (2,)), ("sum", (1, 2)))
    return [s.apply(ops.Reduce(function=function, axes=axes), x) for function, axes in kinds]


def integer_product(s):
    """As ONNX's MatMulInteger is read."""
    widened = (s.apply(ops.Cast(dtype="float32"), s.input("bytes", shape, np.uint8)) for shape in ((7, 21), ()))
    sums = s.dense(s.apply(ops.Subtraction(), *widened), s.random.integers(-100, 156, (11, 21)).astype(np.float32))
    return [s.apply(ops.Cast(dtype="int32"), sums)]


def conversions(s):
    x = s.input("reals", (3, 13), np.float32)
    large = s.apply(ops.Multiplication(), s.apply(ops.ElementwiseUnary(function="abs"), x), 250.0)
    stored = s.apply(ops.Quantize(), x, dtype=np.int8, quantization=Quantization(0.005, -20))
    whole = s.apply(ops.Cast(dtype="float32"), s.input("whole", (13,), np.int32))
    return [stored, s.apply(ops.Cast(dtype="uint8"), large), s.apply(ops.Activation(function="gelu"), whole)]


def with_a_bias(s):
    x = s.data(2, 3, 11)
    gated = s.apply(ops.Multiplication(), x, s.data(11), quantization=s.steps())
    return [s.add(s.data(11), x, quantization=s.steps()), s.softmax(x, quantization=s.steps(3, 0.001)), gated]


def halves(s):
    x = s.input("half", (1, 3, 5, 7), np.float16)
    mixed = s.add(x, s.conv2d(x, s.random.integers(-1, 2, (7, 2, 2, 7)).astype(np.float16)))
    pooled = s.pool2d(s.depthwise_conv2d(mixed, s.random.integers(-1, 2, (1, 3, 3, 7)).astype(np.float16)), "max", 2)
    shifted = s.add(pooled, s.input("shift", (7,), np.float16))
    return [s.apply(ops.Multiplication(), shifted, pooled), s.mean(x, (1, 2)), s.softmax(x)]


def elementwise_runs(s):
    x = s.data(2, 3, 6, 11)
    excited = s.apply(ops.Multiplication(), s.data(2, 1, 1, 11), x, quantization=s.steps())
    return [
        s.silu(x),
        s.apply(ops.Subtraction(activation="relu"), excited, s.data(3, 6, 1), quantization=s.steps()),
    ]


def dynamic_range(s):
    def weights(*shape):
        steps = Quantization(s.random.uniform(0.5, 1, shape[0]) / 100, 0, axis=0)
        return s.constant(s.random.integers(-127, 128, shape, np.int8), steps)

    image, rows = s.input("image", (2, 5, 9, 7), np.float32), s.input("rows", (3, 5), np.float32)
    padded = s.apply(ops.Pad(padding=((0, 0), (1, 0), (1, 1), (0, 0))), image)
    return [
        s.conv2d(image, weights(3, 1, 1, 7), np.ones(3), activation="relu"),
        s.add(image, s.silu(s.conv2d(image, weights(7, 1, 1, 7)))),
        s.silu(s.conv2d(padded, weights(2, 2, 3, 7), padding="valid")),
        s.dense(rows, weights(2, 5)),
    ]


def curves(s):
    x = s.data(1, 2, 3, 19)
    return [s.add(x, s.silu(s.conv(s.silu(s.depthwise(x)), 19)), quantization=s.steps())]


def curves_with_operands(s):
    bent = s.apply(ops.Prelu(), s.conv(s.data(2, 2, 3, 5), 19), s.random.normal(size=19))
    return [s.apply(ops.Multiplication(), s.apply(ops.Subtraction(), bent, s.data(2, 1, 1, 1)), s.data(19))]


def split_and_joined(s):
    """As in YOLOv8, and in rows of whole cache lines: one half is read where it lies, in the join."""
    width, steps = 64 // s.dtype.itemsize, s.steps()
    whole = s.conv(s.data(1, 1, 3, 2), 2 * width, quantization=steps)
    first, second = s.apply(ops.Splitter(axis=3, sizes=(width, width)), whole)
    return [s.join(first, second, s.add(second, s.depthwise(second), quantization=steps))]


def moves(s):
    x, steps = s.data(2, 3, 4, 6), s.steps()
    head = s.join(s.conv(x, 1, quantization=steps), s.conv(x, 21, quantization=steps))
    shuffled = s.reshape(s.move(s.reshape(x, (2, 3, 4, 2, 3)), 0, 1, 2, 4, 3), x.shape)
    return [head, s.apply(ops.Pad(padding=((0, 0), (1, 0), (0, 1), (0, 0))), shuffled), s.join(x, head)]


def rewritten(s):
    x = s.data(1, 2, 3, 4)
    return [
        s.conv(x, 6, groups=2),
        s.apply(ops.BatchMatMul(transpose_a=True, transpose_b=True), x, s.data(8, 3), quantization=s.steps(scale=0.2)),
        s.transposed(x, 3, (3, 2), stride=(2, 1), padding=((1, 0), (0, 1))),
        s.depthwise(s.data(1, 3, 3, 1), (2, 2), multiplier=3),
    ]


# Those whose schedules all get tried, and those that only put more kernels around such ones.
FAMILIES = {
    make.__name__: make
    for make in (
        pointwise,
        first_layer,
        dilated,
        dense,
        depthwise,
        strided_depthwise,
        without_weights,
        images,
        matrices,
        winograd,
    )
}
COMPOSITES = (elementwise_runs, rewritten, with_a_bias, curves, split_and_joined, moves)
# Those that have types of their own, whatever the sketch's.
OF_ONE_TYPE = (
    halves,
    dynamic_range,
    curves_with_operands,
    attention,
    narrow_weights,
    layer_normalization,
    reductions,
    integer_product,
    conversions,
)


def network(make, dtype):
    sketch = Sketch(dtype)
    return sketch.build(*make(sketch))


def reference_values(net, seed=0):
    values = dict(random_inputs(net, seed))
    for layer in net.layers:
        results = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
        values.update(zip((tensor.name for tensor in layer.outputs), results, strict=True))
    return values


def check(program, values, label=""):
    results = program(*(values[tensor.name] for tensor in program.plan.inputs))
    for tensor, result in zip(program.plan.outputs, results, strict=True):
        expected = values[tensor.name]
        if tensor.dtype == np.float16:  # a sum in another order can round to the next value
            share = max(dtypes.resolution(tensor.dtype), *(task.tolerance for task in program.plan.tasks))
            np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.ptp([*expected.flat, 0]), strict=True)
        else:
            assert_agrees(result, expected, f"{tensor.name}: {label}")


def check_schedules(device, nets, level):
    """Runs each net's plan as it is, and then with each candidate of each task. Returns how many kernels that was."""
    builder = Compiler(device)
    plans = [plan_subgraph(Subgraph.of(net, net.layers), device) for net in nets]
    builder.library(plan.kernel(task, s) for plan in plans for task in plan.tasks for s in task.candidates(level))
    count = 0
    for net, plan in zip(nets, plans, strict=True):
        values = reference_values(net)
        check(Program(plan, builder), values, plan.tasks[0].default)
        for task in plan.tasks:
            count += len(task.candidates(level))
            for schedule in task.candidates(level)[1:]:
                check(Program(plan, builder, {task: schedule}), values, dataclasses.asdict(schedule))
    return count


if __name__ == "__main__":
    kind, dtype, level = sys.argv[1:]
    posing = KINDS[kind]()
    count = sum(check_schedules(posing, [network(make, dtype)], int(level)) for make in FAMILIES.values())
    count += check_schedules(posing, [network(make, dtype) for make in COMPOSITES], level=0)
    count += check_schedules(posing, [network(separable, dtype)], level=1)
    if dtype == "float32":
        count += check_schedules(posing, [network(make, dtype) for make in OF_ONE_TYPE], level=1)
    print(posing, "ran", count, "kernels")
