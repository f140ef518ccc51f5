"""Templates for the operators that work value by value, or along an axis."""

from collections.abc import Iterator

import numpy as np

from nnkit import ops
from nnkit.ops import activation, logic
from nnkit.testing.cases import EIGHT_BIT, FLOAT, NUMERIC, QUANTIZED, SIGNED, Data, Given, Template

SHAPE = (2, 3, 5, 7)
BROADCASTS = (
    ("equal shapes", SHAPE, SHAPE),
    ("one value for each channel", SHAPE, (7,)),
    ("a scalar first", (), (3, 5)),
    ("both broadcast", (2, 1, 5, 1), (1, 3, 1, 7)),
    ("one value", (1,), (1,)),
)
QUANTIZED_ACTIVATIONS = ("relu", "relu6", "relu_n1_to_1", "leaky_relu", "sigmoid", "tanh", "hard_swish")
ACTIVATION_PARAMETERS = {"clip": (-1.0, 2.0), "leaky_relu": (0.2, 0.0), "hard_sigmoid": (0.2, 0.5), "selu": (1.7, 1.1)}


def templates() -> Iterator[Template]:
    yield from _binary()
    yield from _unary()
    yield from _conversions()
    yield from _along_axes()


def _binary() -> Iterator[Template]:
    x, y, positive = Data(SHAPE), Data(SHAPE, -5, 2), Data(SHAPE, 0.5, 4)
    for note, first, second in BROADCASTS:
        for kind in (ops.Addition, ops.Subtraction, ops.Multiplication, ops.Maximum, ops.Minimum):
            yield Template(note, kind(), [Data(first), Data(second)], NUMERIC)
        yield Template(note, ops.Division(), [Data(first), Data(second, 0.5, 4)], (*EIGHT_BIT, "int32"))
    for arithmetic in (ops.Addition, ops.Subtraction, ops.Multiplication):
        yield Template("fused relu6", arithmetic(activation="relu6"), [x, Data(SHAPE, -5, 9)])
        yield Template("a constant", arithmetic(), [x, Data((7,), constant=True)])
        yield Template("a constant first", arithmetic(), [Data(SHAPE, constant=True), y])
        if arithmetic is not ops.Subtraction:
            yield Template("one tensor twice", arithmetic(), [x, x])
        yield Template("scales 100 times apart", arithmetic(), [x, Data(SHAPE, -0.03, 0.04)])
        yield Template("a saturating output", arithmetic(), [x, y], QUANTIZED[1:], 0.3)
    yield Template("three inputs", ops.AddN(), [x, y, positive], FLOAT)
    yield Template("power", ops.ElementwiseBinary(function="power"), [positive, x], FLOAT)
    yield Template(
        "squared_difference", ops.ElementwiseBinary(function="squared_difference"), [x, y], ["float32", "int8"]
    )
    for function in ("floor_div", "floor_mod"):
        yield Template(function, ops.ElementwiseBinary(function=function), [x, positive], ["int32"])
    yield Template("a slope for each channel", ops.Prelu(), [x, Data((7,), -0.5, 0.5, constant=True)])
    for function in logic.COMPARISONS:
        yield Template(function, ops.Comparison(function=function), [x, Data((5, 7))], (*EIGHT_BIT, "int32"))
    for function in logic.CONNECTIVES:
        yield Template(function, ops.LogicalBinary(function=function), [x, Data((5, 1))], ["bool"])
    yield Template("a broadcast condition", ops.Select(), [Given(np.arange(7) % 3 == 0), x, Data(SHAPE)], NUMERIC)


def _unary() -> Iterator[Template]:
    for function in activation.FUNCTIONS:
        alpha, beta = ACTIVATION_PARAMETERS.get(function, (1.0, 0.0))
        operator = ops.Activation(function=function, alpha=alpha, beta=beta)
        yield Template(
            function, operator, [Data(SHAPE, -7, 8)], QUANTIZED if function in QUANTIZED_ACTIVATIONS else FLOAT
        )
    for function in ("relu", "sigmoid", "tanh"):
        yield Template(
            f"{function}, far from zero", ops.Activation(function=function), [Data((257,), -100, 100)], FLOAT
        )
    for function in ("neg", "sign", "floor", "ceil", "round", "square", "sin", "cos"):
        yield Template(function, ops.ElementwiseUnary(function=function), [Data(SHAPE, -2.5, 3.5)], FLOAT)
    for function, low in (("abs", -3), ("exp", -3), ("sqrt", 0), ("rsqrt", 0.5), ("log", 0.5)):
        yield Template(function, ops.ElementwiseUnary(function=function), [Data(SHAPE, low, 4)], SIGNED)
    yield Template("logical_not", ops.ElementwiseUnary(function="logical_not"), [Data(SHAPE)], ["bool"])


def _conversions() -> Iterator[Template]:
    x = Data(SHAPE)
    for dtype in QUANTIZED[1:]:
        yield Template(f"to {dtype}, saturating", ops.Quantize(), [x], QUANTIZED, 0.7, dtype)
    yield Template("to float32", ops.Dequantize(), [x], (*QUANTIZED[1:], "float16"))
    yield Template("to int32", ops.Cast(dtype="int32"), [x], ["float32", "bool"])
    yield Template("to float32", ops.Cast(dtype="float32"), [x], ["int32", "bool"])


def _along_axes() -> Iterator[Template]:
    x = Data(SHAPE)
    yield Template("10 classes", ops.Softmax(), [Data((3, 10))])
    yield Template("1001 classes", ops.Softmax(), [Data((1, 1001), -8, 12)], EIGHT_BIT)
    yield Template("one class", ops.Softmax(), [Data((4, 1))])
    yield Template("beta 0.5, rank 4", ops.Softmax(beta=0.5), [x])
    yield Template("logits that overflow exp", ops.Softmax(), [Data((4, 9), 95, 100)], FLOAT)
    yield Template("a middle axis", ops.Softmax(axis=1), [x], FLOAT)
    yield Template("10 classes", ops.LogSoftmax(), [Data((3, 10))], EIGHT_BIT)
    yield Template("the last axis", ops.L2Normalization(), [x], EIGHT_BIT)
    yield Template("5 channels", ops.Normalization(size=5, alpha=0.1, beta=0.75), [x], FLOAT)
    for axes, keep_dims in (((1, 2), True), ((1, 2), False), ((-1,), False), ((0, 1, 2, 3), False)):
        yield Template(f"axes {axes}, keep_dims={keep_dims}", ops.Mean(axes=axes, keep_dims=keep_dims), [x])
    for function, dtypes in (("sum", NUMERIC), ("max", NUMERIC), ("min", NUMERIC), ("prod", FLOAT), ("any", ["bool"])):
        yield Template(function, ops.Reduce(function=function, axes=(1,)), [x], dtypes)
    yield Template("sum of two axes", ops.Reduce(function="sum", axes=(0, 3), keep_dims=True), [x])
    yield Template("exclusive, reversed", ops.CumSum(axis=2, exclusive=True, reverse=True), [x], ["float32", "int32"])
    yield Template("max, last axis", ops.ArgMinMax(function="max", axis=-1), [x])
    yield Template("min, int32", ops.ArgMinMax(function="min", axis=1, index_dtype="int32"), [x])
    yield Template("3 of 7", ops.TopK(k=3), [x], EIGHT_BIT)
