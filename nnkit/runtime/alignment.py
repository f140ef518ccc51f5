"""Memory that starts where vector instructions want it. A board runs this file, so it keeps to Python 3.8."""

import numpy as np

ALIGNMENT = 64
HUGE_PAGE = 2 << 20


def aligned(nbytes: int, alignment: int = ALIGNMENT) -> int:
    return nbytes + -nbytes % alignment


def allocate_aligned(nbytes: int) -> np.ndarray:
    """A large block lies on whole huge pages, which numpy asks for. Small ones cost a fault for every 4 kB."""
    alignment = HUGE_PAGE if nbytes >= HUGE_PAGE else ALIGNMENT
    block = np.empty(aligned(nbytes, alignment) + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + nbytes]
