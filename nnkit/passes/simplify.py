"""What every network goes through as it is loaded."""

from nnkit.graph.network import Network
from nnkit.passes.folding import fold
from nnkit.passes.rewriting import rebuild, rewire
from nnkit.tensor import Tensor


def simplify(network: Network) -> Network:
    """Folds constants, and drops the layers that no output needs."""
    constants: dict[str, Tensor] = {}
    layers = []
    for original in network.layers:
        layer = rewire(original, constants)
        if (folded := fold(layer)) is None:
            layers.append(layer)
        else:
            constants.update((tensor.name, tensor) for tensor in folded)
    return rebuild(network, layers, constants)
