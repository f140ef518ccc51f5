"""Whether a comparison fits in memory, known before it starts."""

import sys
from collections.abc import Sequence

import psutil

from nnkit.errors import ResourceError
from nnkit.graph import Network
from nnkit.graph.footprint import peak_bytes

GIB = 2**30


def check_room(reference: Network, candidates: Sequence[Network]) -> None:
    """It keeps every tensor of the reference and of each other form, and a run needs room besides.

    That is the least. What a backend makes is kept too, but only where it differs, which is not known yet.
    """
    forms = dict.fromkeys((reference, *candidates))
    needed = sum(tensor.nbytes for form in forms for tensor in form.activations) + max(map(peak_bytes, forms))
    if needed > (free := _free_bytes()):
        raise ResourceError(
            f"Comparing the layers of {reference.name} needs at least {needed / GIB:.2f} GiB of memory, and "
            f"{free / GIB:.2f} GiB is free. Load it with smaller shapes=, or a part of it with outputs=."
        )


def _free_bytes() -> int:
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    if sys.platform == "linux" and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        return min(free, limit - psutil.Process().memory_info().vms)
    return free
