"""Random operators and their inputs, for `one_layer`. Each function returns an operator, then its inputs."""

from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.formats.tflite.vocabulary import BILINEAR_MODES, NEAREST_MODES
from nnkit.ops.resize import COORDINATES, NEAREST
from nnkit.ops.windows import same_padding
from nnkit.testing.cases import Data, Given, Weights


class Dice:
    def __init__(self, rng):
        self.rng = rng

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def real(self, low, high):
        return float(np.float32(self.rng.uniform(low, high)))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flip(self):
        return self.pick(False, True)

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 7)

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, shape):
        return tuple(self.rng.permutation(len(shape))[: self.int(1, len(shape))].tolist())

    def data(self, shape, positive=False, **options):
        reach = self.real(0.5, 6)
        return Data(tuple(shape), reach / 10 if positive else -reach * self.real(0.2, 1.5), reach, **options)

    def pair(self, positive=False):
        """Two inputs that broadcast."""
        shape = self.shape()
        other = self.pick(shape, tuple(self.pick(size, 1) for size in shape)[self.int(0, len(shape)) :])
        inputs = [self.data(shape, positive), self.data(other, positive, constant=self.flip())]
        return inputs[:: self.pick(1, -1)]

    def fused(self):
        return self.pick(None, "relu", "relu6", "relu_n1_to_1")

    def weights(self, *shape):
        return Weights(shape, bias=self.flip(), per_channel=self.flip())

    def window(self, rank=2, dilated=True, explicit=False):
        """Spatial sizes, a kernel, and the attributes that slide it."""
        kernel, stride, dilation = self.ints(rank, 1, 4), self.ints(rank, 1, 3), self.ints(rank, 1, 1 + dilated)
        sizes = tuple((taps - 1) * gap + self.int(1, 7) for taps, gap in zip(kernel, dilation, strict=True))
        padding = self.pick(((0, 0),) * rank, same_padding(sizes, kernel, stride, dilation))
        if explicit:
            padding = tuple(self.ints(2, 0, taps - 1) for taps in kernel)
        attributes = {"stride": stride, "padding": padding, "activation": self.fused()}
        return sizes, kernel, attributes | ({"dilation": dilation} if dilated else {})

    def indices(self, shape, sizes, from_end=False):
        array = self.rng.integers(-np.array(sizes) * from_end, sizes, shape).astype(self.pick(np.int32, np.int64))
        return Given(array, constant=self.flip())


def convolution(dice, rank, explicit=False):
    sizes, kernel, attributes = dice.window(rank, explicit=explicit)
    groups, depth = dice.pick(1, 1, 2, 3) if rank == 2 or explicit else 1, dice.int(1, 9)
    operator = (ops.Convolution2d if rank == 2 else ops.Convolution3d)(groups=groups, **attributes)
    return (
        operator,
        dice.data((dice.int(1, 2), *sizes, depth * groups)),
        dice.weights(dice.int(1, 9) * groups, *kernel, depth),
    )


def depthwise(dice, explicit=False):
    sizes, kernel, attributes = dice.window(explicit=explicit)
    x = dice.data((dice.int(1, 2), *sizes, dice.int(1, 19)))
    return ops.DepthwiseConvolution2d(**attributes), x, dice.weights(1, *kernel, x.shape[3] * dice.pick(1, 1, 2, 3))


def transposed(dice, general=False):
    sizes, kernel, attributes = dice.window(dilated=general, explicit=general)
    groups, depth, stride = dice.int(1, 1 + 2 * general), dice.int(1, 6), attributes["stride"]
    extra = tuple(dice.int(0, step - 1) for step in stride)
    if not general and dice.flip():
        attributes["padding"] = same_padding(np.multiply(sizes, stride).tolist(), kernel, stride, (1, 1))
        extra = tuple(max(step - taps, 0) for step, taps in zip(stride, kernel, strict=True))
    elif not general:
        attributes["padding"] = ((0, 0), (0, 0))
    operator = ops.TransposeConvolution2d(groups=groups, output_padding=extra, **attributes)
    return (
        operator,
        dice.data((dice.int(1, 2), *sizes, depth * groups)),
        dice.weights(dice.int(1, 6) * groups, *kernel, depth),
    )


def dense(dice):
    x = dice.data((*dice.shape(1, 3), dice.int(1, 40)))
    return (
        ops.FullyConnected(keep_dims=dice.flip(), activation=dice.fused()),
        x,
        dice.weights(dice.int(1, 20), x.shape[-1]),
    )


def matmul(dice):
    batch, (rows, depth, columns), flips = dice.shape(0, 2), dice.ints(3, 1, 12), (dice.pick(1, -1), dice.pick(1, -1))
    other = tuple(dice.pick(size, 1) for size in batch)[dice.int(0, len(batch)) :]
    a, b = (*batch, *(rows, depth)[:: flips[0]]), (*other, *(depth, columns)[:: flips[1]])
    return (
        ops.BatchMatMul(transpose_a=flips[0] < 0, transpose_b=flips[1] < 0),
        dice.data(a),
        dice.data(b, constant=dice.flip()),
    )


def pooling(dice, which, general=False):
    rank = dice.pick(2, 2, 3) if general else 2
    sizes, kernel, attributes = dice.window(rank, dilated=general and dice.flip(), explicit=general)
    if general and which == "average" and dice.flip():
        attributes["counted_padding"] = attributes["padding"]
    operator = (ops.Pooling2d if rank == 2 else ops.Pooling3d)(kind=which, kernel=kernel, **attributes)
    return operator, dice.data((dice.int(1, 2), *sizes, dice.int(1, 9)))


def resize(dice, method, general=False):
    if general:
        coordinates, nearest = dice.pick(*COORDINATES), dice.pick(*NEAREST)
    else:
        coordinates, nearest = dice.pick(*NEAREST_MODES.values())
        coordinates = dice.pick(*BILINEAR_MODES.values()) if method == "bilinear" else coordinates
    operator = ops.Resize(size=dice.ints(2, 1, 15), method=method, coordinates=coordinates, nearest=nearest)
    return operator, dice.data(dice.shape(4, 4))


def on_any(dice, make, positive=False, least=1):
    """An operator of one input. `make` gets the dice and the input's shape."""
    x = dice.data(dice.shape(least), positive)
    return make(dice, x.shape), x


def alike(dice, make, count, differing=False):
    """An operator of several inputs with one range, and one shape but perhaps along the axis."""
    x = dice.data(dice.shape(1, 3))
    axis = dice.axis(x.shape)
    shapes = [list(x.shape) for _ in range(count or dice.int(2, 4))]
    for shape in shapes[1:] if differing else ():
        shape[axis] = dice.int(1, 5)
    return make(axis), *(replace(x, shape=tuple(shape)) for shape in shapes)


def extremum(dice, operator):
    a, b = dice.pair()
    return operator, a, replace(b, low=a.low, high=a.high)


def select(dice):
    _, a, b = extremum(dice, None)
    return ops.Select(), Given(dice.rng.random(dice.pick(a, b).shape) < 0.5), a, b


def prelu(dice):
    x = dice.data(dice.shape(2))
    return ops.Prelu(), x, Data(x.shape[dice.int(1, len(x.shape) - 1) :], -0.3, 1.2, constant=True)


def strided_slice(dice, shape):
    spans = [sorted(dice.rng.choice(size + 1, 2, replace=False).tolist()) for size in shape]
    stride = tuple(dice.pick(1, 1, 2, 3, -1, -2) for _ in shape)
    begin = tuple(low if step > 0 else high - 1 for (low, high), step in zip(spans, stride, strict=True))
    end = tuple(high if step > 0 else low - 1 if low else None for (low, high), step in zip(spans, stride, strict=True))
    dropped = tuple(
        axis for axis, (low, high) in enumerate(spans) if high - low == 1 and stride[axis] > 0 and dice.flip()
    )
    return ops.StridedSlice(begin=begin, end=end, stride=stride, drop_axes=dropped)


def pad(dice, shape, *modes):
    mode = dice.pick(*modes)
    padding = tuple(dice.ints(2, 0, size - 1 if mode in ("reflect", "symmetric") else 3) for size in shape)
    return ops.Pad(padding=padding, mode=mode, value=dice.pick(0, 1))


def splitter(dice, shape):
    axis = dice.axis(shape)
    cuts = sorted({0, shape[axis], *dice.ints(2, 0, shape[axis])})
    return ops.Splitter(axis=axis, sizes=tuple(np.diff(cuts).tolist()))


def blocks(dice, make):
    block, (batch, height, width, channels) = dice.int(1, 3), dice.ints(4, 1, 3)
    if make is ops.SpaceToDepth:
        return make(block=block), dice.data((batch, height * block, width * block, channels))
    return make(block=block), dice.data((batch, height, width, channels * block**2))


def batches(dice, to_batch):
    rank = dice.int(1, 2)
    block, sizes = dice.ints(rank, 1, 3), dice.ints(rank, 3, 5)
    borders = tuple(dice.ints(2, 0, 1) for _ in block)
    if to_batch:
        whole = (size * side - sum(border) for size, side, border in zip(sizes, block, borders, strict=True))
        return ops.SpaceToBatchNd(block=block, padding=borders), dice.data((dice.int(1, 2), *whole, 3))
    return ops.BatchToSpaceNd(block=block, crops=borders), dice.data((dice.int(1, 2) * int(np.prod(block)), *sizes, 3))


def gather(dice, from_end):
    x = dice.data(dice.shape())
    axis = dice.axis(x.shape)
    batch = dice.int(0, min(axis % len(x.shape), 1))
    indices = dice.indices(x.shape[:batch] + dice.shape(0, 2), x.shape[axis], from_end)
    return ops.Gather(axis=axis, batch_dims=batch, from_end=from_end), x, indices


def gather_nd(dice, general):
    x, batch = dice.data(dice.shape(2)), dice.int(0, general)
    sizes = x.shape[batch : dice.int(batch + 1, len(x.shape))]
    indices = dice.indices((*x.shape[:batch], *dice.shape(1, 2), len(sizes)), sizes, general)
    return ops.GatherNd(batch_dims=batch, from_end=general), x, indices


def scatter(dice):
    x = dice.data(dice.shape(2, 3))
    rows = dice.rng.permutation(x.shape[0])[: dice.int(1, x.shape[0]), None] - dice.pick(0, x.shape[0])
    updates = replace(x, shape=(len(rows), *x.shape[1:]))
    return ops.ScatterUpdate(reduction=dice.pick("none", "add")), x, Given(rows), updates


def one_hot(dice):
    depth, shape, from_end = dice.int(1, 6), dice.shape(1, 3), dice.flip()
    indices = replace(dice.indices(shape, depth + 1, from_end=True), constant=False)
    on, off = (Data((), constant=True) for _ in range(2))
    return ops.OneHot(depth=depth, axis=dice.axis(shape), from_end=from_end), indices, on, off


def recurrence(dice, make):
    steps, batch, units = dice.ints(3, 1, 4)
    operator = make(reverse=dice.flip(), clip=dice.pick(None, 1.0))
    width = operator.gate_count * units
    constants = (Data(shape, -1, 1, constant=True) for shape in ((width, units), (width,)))
    lengths = Given(np.array(dice.pick(dice.ints(batch, 1, steps), [steps] * batch), np.int32), constant=dice.flip())
    states = (dice.data((batch, units)) for _ in range(operator.state_count))
    return operator, dice.data((steps, batch, width)), *constants, lengths, *states


def detection(dice):
    anchors, classes = dice.int(20, 60), dice.int(1, 4)
    operator = ops.DetectionPostProcess(
        max_detections=dice.int(1, 4),
        num_classes=classes,
        nms_score_threshold=0.0,
        nms_iou_threshold=dice.real(0.4, 0.8),
        detections_per_class=dice.int(1, 4),
        use_regular_nms=dice.flip(),
    )
    scores = Data((1, anchors, classes + dice.flip()), 0, 1)
    return operator, dice.data((1, anchors, 4)), scores, Data((anchors, 4), 0.1, 0.9, constant=True)


def activation(dice, function, beyond):
    alpha = dice.real(0.1, 1.5) if beyond or function == "leaky_relu" else 1.0
    return ops.Activation(function=function, alpha=alpha, beta=dice.real(1.5, 2) * beyond)


def reduction(dice, shape, function):
    return ops.Reduce(function=function, axes=dice.axes(shape), keep_dims=dice.flip())


def product(dice):
    """Of few factors near 1, since LiteRT's running product wraps around."""
    x = Data(dice.ints(dice.int(1, 3), 1, 3), 0.8, 1.2)
    return reduction(dice, x.shape[:2], "prod"), x


def unit_interval(dice, function):
    return ops.ElementwiseUnary(function=function), Data(
        dice.shape(), *((1, 5) if function == "acosh" else (-0.9, 0.9))
    )
