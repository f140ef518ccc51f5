"""Whether a comparison fits in memory, known before it starts."""

import math
import sys
from collections.abc import Sequence

import psutil

from nnkit.candidates.shelf import Shelf, tensor_bytes
from nnkit.errors import ResourceError
from nnkit.graph import Network
from nnkit.graph.footprint import peak_bytes

GIB = 2**30


def check_room(reference: Network, candidates: Sequence[Network]) -> None:
    """It keeps every tensor of the reference and of each other form, guards the weights, and runs both sides.

    That is the least. What a backend makes is kept too, but only where it differs, which is not known yet.
    """
    forms = dict.fromkeys((reference, *candidates))
    constants = {
        id(t.value): t.nbytes for form in forms for layer in form.layers for t in layer.inputs if t.is_constant
    }
    working, kept = sum(constants.values()) + 2 * max(map(peak_bytes, forms)), sum(map(tensor_bytes, forms))
    in_memory = 0 if Shelf(reference).has_files else kept  # files take only addresses
    for needed, free in ((working + in_memory, _free_bytes()), (working + kept, _free_addresses())):
        if needed > free:
            raise ResourceError(
                f"Comparing the layers of {reference.name} needs at least {needed / GIB:.2f} GiB of memory, and "
                f"{free / GIB:.2f} GiB is free. Load it with smaller shapes=, or a part of it with outputs=."
            )


def _free_bytes() -> int:
    return psutil.virtual_memory().available + psutil.swap_memory().free


def _free_addresses() -> float:
    if sys.platform == "linux" and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        return limit - psutil.Process().memory_info().vms
    return math.inf
