"""Templates for the operators that move or resample values."""

from collections.abc import Iterator

import numpy as np

from nnkit import ops
from nnkit.testing.cases import EIGHT_BIT, FLOAT, NUMERIC, Data, Given, Template

SHAPE = (2, 4, 6, 3)
BORDER = ((0, 0), (1, 2), (3, 0), (0, 0))

ONE_INPUT = (
    ("flatten", ops.Reshape(shape=(2, -1))),
    ("to rank 5", ops.Reshape(shape=(1, 2, 2, 12, 3))),
    ("to NCHW", ops.Transpose(permutation=(0, 3, 1, 2))),
    ("every axis reversed", ops.Transpose(permutation=(3, 2, 1, 0))),
    ("a crop", ops.StridedSlice(begin=(0, 1, 2, 0), end=(2, 3, 5, 3))),
    ("negative strides", ops.StridedSlice(begin=(None, -1, 1, None), end=(None,) * 4, stride=(1, -2, 2, -1))),
    ("a dropped axis", ops.StridedSlice(begin=(1, 0, 0, 0), end=(2, 4, 6, 3), drop_axes=(0,))),
    ("zeros", ops.Pad(padding=BORDER)),
    ("a value, on batch and channels", ops.Pad(padding=((1, 0), (0, 0), (0, 0), (2, 3)), value=2)),
    ("reflect", ops.Pad(padding=BORDER, mode="reflect")),
    ("symmetric", ops.Pad(padding=BORDER, mode="symmetric")),
    ("two axes", ops.Tile(multiples=(1, 2, 1, 3))),
    ("a new axis", ops.BroadcastTo(shape=(2, *SHAPE))),
    ("one axis", ops.ReverseV2(axes=(2,))),
    ("equal parts", ops.Splitter(axis=1, sizes=(2, 2))),
    ("unequal parts", ops.Splitter(axis=-2, sizes=(1, 3, 2))),
    ("channels", ops.Unstack(axis=3)),
    ("blocks of 2", ops.SpaceToDepth(block=2)),
    ("padded", ops.SpaceToBatchNd(block=(3, 2), padding=((1, 1), (0, 2)))),
    ("cropped", ops.BatchToSpaceNd(block=(2, 1), crops=((1, 0), (0, 2)))),
)


def templates() -> Iterator[Template]:
    x, y = Data(SHAPE), Data(SHAPE)
    for note, operator in ONE_INPUT:
        yield Template(note, operator, [x], NUMERIC)
    yield Template("blocks of 2", ops.DepthToSpace(block=2), [Data((2, 3, 2, 12))], NUMERIC)
    yield Template("channels", ops.Concat(axis=-1), [x, Data((2, 4, 6, 1)), Data((2, 4, 6, 17))], NUMERIC)
    yield Template("a constant, and one tensor twice", ops.Concat(axis=1), [x, Data(SHAPE, constant=True), x], NUMERIC)
    yield Template("a middle axis", ops.Stack(axis=2), [x, y], NUMERIC)

    indices = np.array([[3, 0], [1, 3]], np.int32)
    yield Template("constant indices", ops.Gather(axis=1), [x, Given(indices, constant=True)], NUMERIC)
    yield Template("a batch axis", ops.Gather(axis=2, batch_dims=1), [x, Given(indices)], NUMERIC)
    yield Template("pairs", ops.GatherNd(), [Data((4, 5, 3)), Given(indices)], NUMERIC)
    table = Data((4, 5), constant=True)
    yield Template("a repeated row", ops.EmbeddingLookup(), [table, Given(indices.ravel())], ["int8"])
    yield Template("two rows", ops.ScatterUpdate(), [Data((4, 5, 3)), Given(indices), Data((2, 3))], NUMERIC)
    on, off = (Given(np.array(value, np.float32), constant=True) for value in (2, -1))
    yield Template("an index past the depth", ops.OneHot(depth=3), [Given(indices), on, off], FLOAT)

    for note, size in (("up", (7, 13)), ("down", (3, 2))):
        for coordinates in ("asymmetric", "align_corners", "half_pixel"):
            bilinear = ops.Resize(size=size, coordinates=coordinates)
            yield Template(f"bilinear, {coordinates}, {note}", bilinear, [x], EIGHT_BIT)
        yield Template(f"nearest, {note}", ops.Resize(size=size, method="nearest"), [x])
