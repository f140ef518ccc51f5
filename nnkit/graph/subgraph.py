"""A part of a network, with its boundary."""

from collections.abc import Iterable
from dataclasses import dataclass

from nnkit.graph.layer import Layer
from nnkit.graph.network import Network, SourceFile
from nnkit.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Layers in execution order, the variable tensors that enter them, and those that something else needs."""

    network: Network
    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @classmethod
    def of(cls, network: Network, layers: Iterable[Layer]) -> "Subgraph":
        """These layers of a network, given in execution order."""
        members = tuple(layers)
        inside = set(members)
        written = {tensor.name: tensor for layer in members for tensor in layer.outputs}
        read = {tensor.name: tensor for layer in members for tensor in layer.variable_inputs}

        def leaves(name: str) -> bool:
            # A tensor that nothing reads leaves too, so that a lone layer shows all of its outputs.
            return name in network.sink_names or name not in read or not inside.issuperset(network.consumers[name])

        inputs = tuple(tensor for name, tensor in read.items() if name not in written)
        return cls(network, members, inputs, tuple(tensor for name, tensor in written.items() if leaves(name)))

    def part(self, layers: Iterable[Layer]) -> "Subgraph":
        """Some of these layers, given in execution order, with a boundary of their own."""
        return Subgraph.of(self.network, layers)

    @property
    def source_file(self) -> SourceFile | None:
        """The user's own file, if this is the whole network as it was loaded."""
        return self.network.source_file if len(self.layers) == len(self.network.layers) else None

    def as_network(self) -> Network:
        """These layers as a network of their own, which can be saved."""
        return Network(self.layers, self.inputs, self.outputs, name=self.network.name)


@dataclass(frozen=True, eq=False)
class Unit(Subgraph):
    """The fewest neighbouring layers that stand for whole operators of a file, and so can be cut out of it.

    Its outputs are those that the file has too. `chief` is the layer that answers for them all.
    """

    operators: tuple[str, ...]  # their kinds, in the file's words. A transpose that nnkit added has none.
    chief: Layer

    @property
    def is_one_layer(self) -> bool:
        return len(self.layers) == 1 and len(self.outputs) == len(self.chief.outputs)
