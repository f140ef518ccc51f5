"""Templates for the operators that sum products or slide a window."""

from collections.abc import Iterator
from typing import Any

from nnkit import ops
from nnkit.ops.windows import same_padding
from nnkit.tensor import Shape
from nnkit.testing.cases import EIGHT_BIT, FLOAT, SIGNED, Data, Template, Weights

# A note, the input's shape, the kernel, and attributes. "same" stands for that padding.
WINDOWS: tuple[tuple[str, Shape, Shape, dict[str, Any]], ...] = (
    ("3x3, same padding", (1, 8, 8, 8), (3, 3), {"padding": "same"}),
    ("1x1, 17 channels", (1, 5, 7, 17), (1, 1), {}),
    ("3x3, no padding, one channel", (1, 7, 6, 1), (3, 3), {}),
    ("stride 2, uneven padding", (1, 8, 10, 3), (3, 3), {"stride": (2, 2), "padding": "same"}),
    ("a batch of 3, unequal strides", (3, 7, 9, 5), (2, 3), {"stride": (1, 3), "padding": "same"}),
    ("a stride past the kernel", (1, 9, 9, 4), (2, 2), {"stride": (3, 3)}),
    ("a kernel larger than the input", (1, 2, 3, 4), (5, 5), {"padding": "same"}),
    ("a kernel that covers the input", (1, 7, 7, 16), (7, 7), {}),
    ("one pixel", (1, 1, 1, 6), (3, 3), {"padding": "same"}),
    ("padding on two sides only", (1, 6, 6, 4), (3, 3), {"padding": ((2, 0), (0, 1))}),
    ("fused relu", (1, 6, 5, 4), (3, 3), {"padding": "same", "activation": "relu"}),
    ("fused relu_n1_to_1", (1, 4, 9, 2), (1, 5), {"activation": "relu_n1_to_1"}),
)
DILATED = ("dilation (2, 3)", (1, 9, 11, 3), (3, 3), {"dilation": (2, 3), "padding": "same"})
PADDED = ((1, 1), (1, 1))


def templates() -> Iterator[Template]:
    yield from _convolutions()
    yield from _pooling()
    yield from _products()


def _resolved(shape: Shape, kernel: Shape, attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes.get("padding") != "same":
        return attributes
    stride, dilation = (attributes.get(name, (1, 1)) for name in ("stride", "dilation"))
    return attributes | {"padding": same_padding(shape[1:3], kernel, stride, dilation)}


def _convolutions() -> Iterator[Template]:
    for note, shape, kernel, attributes in (*WINDOWS, DILATED):
        window = _resolved(shape, kernel, attributes)
        yield Template(note, ops.Convolution2d(**window), [Data(shape), Weights((shape[3] + 2, *kernel, shape[3]))])
        yield Template(note, ops.DepthwiseConvolution2d(**window), [Data(shape), Weights((1, *kernel, shape[3]))])

    x, wide = Data((1, 6, 6, 4)), Data((1, 6, 6, 4), -12, 16)
    for kind, shape in ((ops.Convolution2d, (5, 3, 3, 4)), (ops.DepthwiseConvolution2d, (1, 3, 3, 4))):
        yield Template("fused relu6", kind(padding=PADDED, activation="relu6"), [wide, Weights(shape)])
        yield Template("no bias", kind(), [x, Weights(shape, bias=False)])
        yield Template("one scale for all weights", kind(), [x, Weights(shape, per_channel=False)], ["int8"])
        yield Template("a saturating output", kind(), [x, Weights(shape)], ["int8", "uint8", "int16"], 0.2)
        yield Template("the least zero point", kind(padding=PADDED), [Data(x.shape, 0, 6), Weights(shape)], EIGHT_BIT)
    yield Template("large sums", ops.Convolution2d(), [Data((1, 4, 4, 96), 0, 6), Weights((3, 3, 3, 96), value=1)])
    yield Template("2 groups", ops.Convolution2d(groups=2), [x, Weights((6, 3, 3, 2))], ["float32", "int8"])
    yield Template("a multiplier of 3", ops.DepthwiseConvolution2d(), [x, Weights((1, 3, 3, 12))])

    transposed = ops.TransposeConvolution2d
    yield Template("2x2, stride 2", transposed(stride=(2, 2)), [x, Weights((3, 2, 2, 4))])
    yield Template("overlapping taps", transposed(stride=(2, 2), padding=((0, 1), (0, 1))), [x, Weights((5, 3, 3, 4))])
    yield Template("no bias, batch 2", transposed(), [Data((2, 3, 4, 3)), Weights((2, 3, 2, 3), bias=False)])
    yield Template("2x3x3", ops.Convolution3d(), [Data((1, 4, 5, 5, 3)), Weights((4, 2, 3, 3, 3))], FLOAT)


def _pooling() -> Iterator[Template]:
    for note, shape, kernel, attributes in WINDOWS:
        for kind in ("max", "average"):
            operator = ops.Pooling2d(kind=kind, kernel=kernel, **_resolved(shape, kernel, attributes))
            yield Template(f"{kind}, {note}", operator, [Data(shape)])
    negative = Data((1, 5, 5, 3), -4, -1)
    yield Template("max of negatives, padded", ops.Pooling2d(kind="max", kernel=(3, 3), padding=PADDED), [negative])
    yield Template("l2", ops.Pooling2d(kind="l2", kernel=(2, 2), stride=(2, 2)), [Data((1, 6, 6, 3))], FLOAT)
    yield Template("max", ops.Pooling3d(kind="max", kernel=(2, 2, 2)), [Data((1, 3, 4, 5, 2))], FLOAT)


def _products() -> Iterator[Template]:
    dense = ops.FullyConnected
    yield Template("one row", dense(), [Data((1, 32)), Weights((10, 32))])
    yield Template("odd sizes, batch 3", dense(), [Data((3, 17)), Weights((7, 17), per_channel=False)])
    yield Template("one input", dense(), [Data((5, 1)), Weights((3, 1))])
    yield Template("flattened, no bias", dense(), [Data((2, 3, 3, 4)), Weights((5, 36), bias=False)])
    yield Template("keep_dims", dense(keep_dims=True), [Data((2, 3, 8)), Weights((5, 8))])
    yield Template("fused relu", dense(activation="relu"), [Data((4, 16)), Weights((9, 16))])
    yield Template("large sums", dense(), [Data((2, 1024), 0, 6), Weights((4, 1024), value=1)])
    yield Template("a saturating output", dense(), [Data((4, 16)), Weights((9, 16))], ["int8", "uint8", "int16"], 0.2)

    yield Template("a batch", ops.BatchMatMul(), [Data((2, 3, 5)), Data((2, 5, 4))], SIGNED)
    yield Template("broadcast batches", ops.BatchMatMul(), [Data((2, 1, 3, 5)), Data((3, 5, 2))], SIGNED)
    flipped = ops.BatchMatMul(transpose_a=True, transpose_b=True)
    yield Template("both transposed, one constant", flipped, [Data((7, 3)), Data((4, 7), constant=True)], SIGNED)
