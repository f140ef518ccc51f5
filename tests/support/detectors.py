"""A detector that is quick to quantize and repair. Its weights are random."""

import numpy as np

import nnkit as nk


def small_detector():
    """With a row for each cell: a box in pixels, an objectness, and scores for 80 classes."""
    builder, rng = nk.Builder(), np.random.default_rng(0)
    weights, bias = (
        rng.normal(0, 0.0003, (85, 8, 8, 3)),
        np.float32([0] * 4 + [2] * 2 + [-12] * 79),
    )  # it sees only people
    cells = builder.conv2d(builder.input("images", (1, 64, 64, 3)), weights, bias, stride=8)
    rows = builder.apply(nk.ops.Reshape(shape=(1, 64, 85)), builder.apply(nk.ops.Activation(function="sigmoid"), cells))
    sizes = nk.Tensor.constant("sizes", np.float32([64] * 4 + [1] * 81))
    return builder.build(builder.apply(nk.ops.Multiplication(), rows, sizes))
