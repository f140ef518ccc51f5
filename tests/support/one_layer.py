"""Seeded one-layer networks, with random shapes, attributes and quantization.

`case(kind, dtype, seed)` gives `.network`, `.layer` and `.inputs`, a list of five dicts of arrays. `KINDS` pairs each
kind with the types that LiteRT has a kernel for, and `BEYOND_TFLITE` lists those that are saved as several operators.
Quantization and data come from `nnkit.testing`, whose own templates are fixed.
"""

import zlib

import numpy as np
from layer_dice import (
    Dice,
    activation,
    alike,
    batches,
    blocks,
    convolution,
    dense,
    depthwise,
    detection,
    extremum,
    gather,
    gather_nd,
    matmul,
    on_any,
    one_hot,
    pad,
    pooling,
    prelu,
    product,
    recurrence,
    reduction,
    resize,
    scatter,
    select,
    splitter,
    strided_slice,
    transposed,
    unit_interval,
)

from nnkit import ops
from nnkit.testing.cases import Template, make_case

FLOAT = ("float32",)
EIGHT_BIT = (*FLOAT, "int8", "uint8")
SIGNED = (*FLOAT, "int8", "int16")
QUANTIZED = (*EIGHT_BIT, "int16")
NUMERIC = (*QUANTIZED, "int32")
GENERATORS = {}


def kind(name, dtypes, generate, *arguments, beyond=False):
    GENERATORS[name] = (dtypes, beyond, lambda dice: generate(dice, *arguments))


def case(name, dtype, seed):
    dice = Dice(np.random.default_rng([seed, zlib.crc32(f"{name} {dtype}".encode())]))
    operator, *inputs = GENERATORS[name][2](dice)
    output_dtype = dice.pick("int8", "uint8", "int16") if name == "quantize" else None
    if name == "requantize":
        output_dtype = dice.pick("int8", {"int16": "int16"}.get(dtype, "uint8"))
    template = Template(f"{name} {seed}", operator, inputs, output_range=dice.real(0.7, 1.3), output_dtype=output_dtype)
    return make_case(template, dtype, seed)


def functions(family, names, dtypes, *, positive=False, beyond=False):
    for name in names.split():
        if family is ops.Activation:
            kind(name, dtypes, on_any, lambda dice, _, name=name: activation(dice, name, beyond), beyond=beyond)
        elif family is ops.ElementwiseUnary:
            kind(name, dtypes, on_any, lambda *_, name=name: family(function=name), positive, beyond=beyond)
        elif family is ops.Reduce:
            kind(
                f"reduce_{name}", dtypes, on_any, lambda d, s, name=name: reduction(d, s, name), positive, beyond=beyond
            )
        else:
            kind(name, dtypes, lambda dice, name=name: (family(function=name), *dice.pair(positive)), beyond=beyond)


kind("convolution", QUANTIZED, convolution, 2)
kind("convolution_3d", FLOAT, convolution, 3)
kind("depthwise", QUANTIZED, depthwise)
kind("transposed", QUANTIZED, transposed)
kind("dense", QUANTIZED, dense)
kind("matmul", SIGNED, matmul)
kind("max_pool", QUANTIZED, pooling, "max")
kind("average_pool", QUANTIZED, pooling, "average")
kind("l2_pool", FLOAT, pooling, "l2")
kind("bilinear", QUANTIZED, resize, "bilinear")
kind("nearest", QUANTIZED, resize, "nearest")
kind("add", NUMERIC, lambda dice: (ops.Addition(activation=dice.fused()), *dice.pair()))
kind("subtract", NUMERIC, lambda dice: (ops.Subtraction(activation=dice.fused()), *dice.pair()))
kind("multiply", NUMERIC, lambda dice: (ops.Multiplication(activation=dice.fused()), *dice.pair()))
kind("divide", QUANTIZED, lambda dice: (ops.Division(activation=dice.fused()), *dice.pair(positive=True)))
kind("maximum", NUMERIC, extremum, ops.Maximum())
kind("minimum", NUMERIC, extremum, ops.Minimum())
kind("add_n", (*FLOAT, "int32"), alike, lambda _: ops.AddN(), 3)
kind("select", NUMERIC, select)
kind("prelu", EIGHT_BIT, prelu)
functions(ops.Activation, "relu relu6 leaky_relu sigmoid tanh gelu gelu_tanh", QUANTIZED)
functions(ops.Activation, "relu_n1_to_1 relu_0_to_1 hard_swish", EIGHT_BIT)
functions(ops.Activation, "elu", (*FLOAT, "int8"))
functions(ops.ElementwiseUnary, "abs exp", SIGNED)
functions(ops.ElementwiseUnary, "log sqrt rsqrt", SIGNED, positive=True)
functions(ops.ElementwiseUnary, "ceil cos floor neg round sign sin square", FLOAT)
functions(ops.ElementwiseUnary, "logical_not", ("bool",))
functions(ops.ElementwiseBinary, "squared_difference", (*FLOAT, "int8", "int32"))
functions(ops.ElementwiseBinary, "power floor_div floor_mod atan2", FLOAT, positive=True)
functions(ops.ElementwiseBinary, "bitwise_xor", ("int32",))
functions(ops.Comparison, "equal not_equal greater greater_equal less less_equal", (*EIGHT_BIT, "int32"))
functions(ops.LogicalBinary, "and or", ("bool",))
functions(ops.Reduce, "sum max min", NUMERIC)
kind("reduce_prod", SIGNED, product)
functions(ops.Reduce, "any all", ("bool",))
kind("mean", NUMERIC, on_any, lambda dice, shape: ops.Mean(axes=dice.axes(shape), keep_dims=dice.flip()))
kind("cumsum", (*FLOAT, "int32"), on_any, lambda d, s: ops.CumSum(axis=d.axis(s), exclusive=d.flip(), reverse=d.flip()))
kind("softmax", QUANTIZED, on_any, lambda dice, _: ops.Softmax(beta=dice.pick(1.0, dice.real(0.3, 3))))
kind("log_softmax", EIGHT_BIT, on_any, lambda *_: ops.LogSoftmax())
kind("l2_normalization", EIGHT_BIT, on_any, lambda *_: ops.L2Normalization())
kind(
    "normalization", FLOAT, on_any, lambda d, _: ops.Normalization(size=d.pick(1, 3, 5), beta=d.real(0.3, 1)), False, 4
)
kind(
    "arg", EIGHT_BIT, on_any, lambda dice, shape: ops.ArgMinMax(function=dice.pick("max", "min"), axis=dice.axis(shape))
)
kind("top_k", NUMERIC, on_any, lambda dice, shape: ops.TopK(k=dice.int(1, shape[-1])))
kind("quantize", FLOAT, on_any, lambda *_: ops.Quantize())
kind("requantize", QUANTIZED[1:], on_any, lambda *_: ops.Quantize())
kind("dequantize", QUANTIZED[1:], on_any, lambda *_: ops.Dequantize())
kind(
    "cast", (*FLOAT, "int32", "bool"), on_any, lambda d, _: ops.Cast(dtype=d.pick("float32", "int32", "int64", "bool"))
)
kind("rfft", FLOAT, on_any, lambda d, _: ops.Rfft2d(length=(d.pick(1, 2, 8), d.pick(2, 4, 16))), False, 2)
kind("reshape", NUMERIC, on_any, lambda _, shape: ops.Reshape(shape=(-1, shape[0])))
kind("transpose", NUMERIC, on_any, lambda d, s: ops.Transpose(permutation=tuple(d.rng.permutation(len(s)).tolist())))
kind("strided_slice", NUMERIC, on_any, strided_slice)
kind("pad", NUMERIC, on_any, lambda dice, shape: pad(dice, shape, "constant"))
kind("mirror_pad", NUMERIC, on_any, lambda dice, shape: pad(dice, shape, "reflect", "symmetric"))
kind("tile", (*EIGHT_BIT, "int32"), on_any, lambda dice, shape: ops.Tile(multiples=dice.ints(len(shape), 1, 3)))
kind("broadcast", NUMERIC, on_any, lambda _, shape: ops.BroadcastTo(shape=(2, *(max(size, 2) for size in shape))))
kind("reverse", NUMERIC, on_any, lambda dice, shape: ops.ReverseV2(axes=dice.axes(shape)))
kind("split", NUMERIC, on_any, splitter)
kind("unstack", NUMERIC, on_any, lambda dice, shape: ops.Unstack(axis=dice.axis(shape)))
kind("concat", NUMERIC, alike, lambda axis: ops.Concat(axis=axis), 0, True)
kind("stack", NUMERIC, alike, lambda axis: ops.Stack(axis=axis), 0)
kind("space_to_depth", EIGHT_BIT, blocks, ops.SpaceToDepth)
kind("depth_to_space", EIGHT_BIT, blocks, ops.DepthToSpace)
kind("space_to_batch", QUANTIZED, batches, True)
kind("batch_to_space", QUANTIZED, batches, False)
kind("gather", NUMERIC, gather, False)
kind("gather_nd", NUMERIC, gather_nd, False)
kind("one_hot", (*FLOAT, "int32"), one_hot)
kind("detection", FLOAT, detection)

kind("padded_convolution", QUANTIZED, convolution, 2, True, beyond=True)
kind("padded_convolution_3d", FLOAT, convolution, 3, True, beyond=True)
kind("padded_depthwise", QUANTIZED, depthwise, True, beyond=True)
kind("general_transposed", QUANTIZED, transposed, True, beyond=True)
kind("general_max_pool", QUANTIZED, pooling, "max", True, beyond=True)
kind("general_average_pool", QUANTIZED, pooling, "average", True, beyond=True)
kind("general_bilinear", EIGHT_BIT, resize, "bilinear", True, beyond=True)
kind("general_nearest", EIGHT_BIT, resize, "nearest", True, beyond=True)
kind("unsigned_matmul", ("uint8",), matmul, beyond=True)
functions(
    ops.Activation, "clip thresholded_relu selu celu hard_sigmoid swish softplus softsign mish", EIGHT_BIT, beyond=True
)
functions(ops.ElementwiseUnary, "erf atan sinh cosh asinh is_nan is_inf", FLOAT, beyond=True)
functions(ops.ElementwiseUnary, "reciprocal", EIGHT_BIT, positive=True, beyond=True)
functions(ops.ElementwiseUnary, "bitwise_not", ("int32",), beyond=True)
functions(ops.ElementwiseBinary, "truncate_mod", FLOAT, beyond=True)
functions(ops.LogicalBinary, "xor", ("bool",), beyond=True)
functions(ops.Reduce, "l1 l2 sum_square log_sum log_sum_exp", FLOAT, positive=True, beyond=True)
for _name in ("tan", "asin", "acos", "acosh", "atanh"):
    kind(_name, FLOAT, unit_interval, _name, beyond=True)
for _cell in (ops.Rnn, ops.Gru, ops.Lstm):
    kind(_cell.__name__.lower(), FLOAT, recurrence, _cell, beyond=True)
kind("inner_softmax", QUANTIZED, on_any, lambda dice, shape: ops.Softmax(axis=dice.axis(shape)), beyond=True)
kind(
    "inner_l2",
    EIGHT_BIT,
    on_any,
    lambda d, s: ops.L2Normalization(axis=d.axis(s), epsilon=d.pick(1e-6, 2.0)),
    beyond=True,
)
kind("any_normalization", FLOAT, on_any, lambda dice, _: ops.Normalization(size=dice.int(1, 6)), beyond=True)
kind(
    "last_arg",
    EIGHT_BIT,
    on_any,
    lambda d, s: ops.ArgMinMax(function="max", axis=d.axis(s), keep_dims=True, last=True),
    beyond=True,
)
kind(
    "bottom_k",
    FLOAT,
    on_any,
    lambda d, s: ops.TopK(k=1, axis=d.axis(s), largest=False, index_dtype="int64"),
    beyond=True,
)
kind("edge_pad", EIGHT_BIT, on_any, lambda dice, shape: pad(dice, shape, "edge", "wrap"), beyond=True)
kind("channel_major", EIGHT_BIT, blocks, lambda block: ops.DepthToSpace(block=block, channel_major=True), beyond=True)
kind("gather_from_end", EIGHT_BIT, gather, True, beyond=True)
kind("batched_gather_nd", EIGHT_BIT, gather_nd, True, beyond=True)
kind("scatter", FLOAT, scatter, beyond=True)

KINDS, BEYOND_TFLITE = (
    [(name, dtype) for name, (dtypes, beyond, _) in GENERATORS.items() if beyond == wanted for dtype in dtypes]
    for wanted in (False, True)
)
