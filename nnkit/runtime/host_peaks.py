"""The most that this machine's CPU computes and moves through numpy."""

import functools
import timeit

import numpy as np

from nnkit.extras import HOST, Peaks


@functools.cache
def host_peaks() -> Peaks:
    side = 512
    matrix, other = np.ones((2, side, side), np.float32)
    source, target = np.ones((2, 2**18), np.float32)  # small enough to stay in a cache, as activations do
    product_seconds = min(timeit.repeat(lambda: matrix @ other, number=1, repeat=10))
    copy_seconds = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=20))
    return Peaks(HOST, {"float32": 2 * side**3 / product_seconds}, 2 * source.nbytes / copy_seconds)
