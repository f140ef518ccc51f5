"""Checks of the arguments that several functions take."""

from nnkit.errors import InputError
from nnkit.graph.network import Network


def check_network(network: object) -> None:
    if not isinstance(network, Network):
        raise InputError(f"This needs a Network, such as nk.load(path) returns, not {type(network).__name__}")
