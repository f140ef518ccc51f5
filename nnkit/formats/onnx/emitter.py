"""The network while it is being read. Names are provisional until the end, when the file's own get first choice."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit import ops
from nnkit.formats.bounded import BoundedEmitter
from nnkit.formats.onnx.values import Store
from nnkit.graph import Layer, Names, Network
from nnkit.limits import limits
from nnkit.passes.narrow_weights import QuantizedConstants
from nnkit.tensor import Quantization, Tensor, TensorInfo


class OnnxEmitter(BoundedEmitter):
    """Adds layers, and computes at once those that read only constants."""

    def __init__(self, store: Store, inputs: Mapping[str, TensorInfo]) -> None:
        super().__init__(Names(inputs))
        self.store = store
        self.nodes_read = 0  # with loops unrolled and functions expanded
        self._births: dict[str, int] = {}  # the index of the layer that writes each tensor
        self.inputs = {name: info.named(name) for name, info in inputs.items()}
        self._unread_inputs = set(inputs)
        # The file's names for tensors and for layers, by their provisional ones.
        self.tensor_names: dict[str, str] = {}
        self._layer_names: dict[str, str] = {}
        self._of_main_graph: set[str] = set()
        self.shared_names: set[str] = set()  # of the tensors that the file's main graph has too, once it is finished
        self.quantized_constants = QuantizedConstants()

    def __len__(self) -> int:
        return len(self.layers)

    def count_nodes(self, count: int) -> None:
        self.nodes_read += count
        limits.check("layers", self.nodes_read, "The number of layers")

    def keep(self, layer: Layer) -> None:
        limits.check("layers", len(self) + 1, "The number of layers")
        self._unread_inputs.difference_update(tensor.name for tensor in layer.inputs)
        self._births.update((tensor.name, len(self)) for tensor in layer.outputs)
        super().keep(layer)

    def quantized_as(self, node: str, x: Tensor, quantization: Quantization | None) -> Tensor:
        """The same stored values with another meaning. In ONNX, it is the reader of a tensor that gives it one."""
        if x.quantization == quantization:
            return x
        if x.is_constant:
            return replace(x, name=self.names.claim(x.name), quantization=quantization)
        if x.name in self._unread_inputs:
            self.inputs[x.name] = replace(x, quantization=quantization)
            return self.inputs[x.name]
        return self.apply(node, ops.Cast(dtype=x.dtype.name), [x], [TensorInfo(x.shape, x.dtype, quantization)])[0]

    def current(self, tensor: Tensor) -> Tensor:
        """The tensor, with any quantization that it has been given since."""
        return self.inputs.get(tensor.name, tensor)

    def name_tensor(self, tensor: Tensor, name: str, since: int, in_main_graph: bool) -> None:
        """Gives the tensor a name from the file, if it was made after the emitter had the length `since`."""
        if self._births.get(tensor.name, -1) >= since:
            self.tensor_names[tensor.name] = name
            if in_main_graph and tensor.name not in self.extents:
                self._of_main_graph.add(tensor.name)

    def name_layer(self, name: str, since: int) -> None:
        """Gives a node's name to the busiest of the layers that it became."""
        if layers := self.layers[since:]:
            self._layer_names[max(reversed(layers), key=_importance).name] = name

    def finish(self, name: str, outputs: Mapping[str, Tensor]) -> Network:
        results = [self._output(output_name, self.current(tensor)) for output_name, tensor in outputs.items()]
        boundary = {name: name for name in self.inputs} | dict(zip((t.name for t in results), outputs, strict=True))
        tensor_names = _settle(boundary, self.tensor_names, {name: name for name in self._births})
        self.shared_names = {*boundary.values()} | {
            tensor_names[name] for name in self._of_main_graph if tensor_names[name] == self.tensor_names[name]
        }
        layer_names = _settle(self._layer_names, {layer.name: layer.name for layer in self.layers})

        def renamed(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(replace(t, name=tensor_names[t.name]) if t.name in tensor_names else t for t in tensors)

        layers = (
            Layer(layer_names[layer.name], layer.attributes, renamed(layer.inputs), renamed(layer.outputs))
            for layer in self.layers
        )
        extents = tuple(
            (tensor_names[output], extent._replace(length=renamed([extent.length])[0]))
            for output, extent in self.extents_of(results)
        )
        return Network(tuple(layers), tuple(self.inputs.values()), renamed(results), name=name, extents=extents)

    def _output(self, name: str, tensor: Tensor) -> Tensor:
        """A tensor that is free to take the output's name."""
        if tensor.value is not None:
            return self.constant(name, tensor.value)
        if self.tensor_names.get(tensor.name, tensor.name) == name:
            return tensor
        (copy,) = self.apply(name, ops.Reshape(shape=tensor.shape), [tensor])
        self.name_layer(name, len(self) - 1)
        return copy

    def fold(self, layer: Layer) -> tuple[Tensor, ...]:
        if not isinstance(layer.attributes, ops.Reshape):
            self.store.reserve(sum(tensor.nbytes for tensor in layer.outputs))
        outputs = super().fold(layer)
        self.quantized_constants.note(layer, outputs)
        return outputs


def _importance(layer: Layer) -> tuple[bool, int]:
    """Layers that adapt data for another come last, since later passes remove them."""
    adapts = isinstance(layer.attributes, ops.Transpose | ops.Reshape) or ops.Trait.CONVERTS in layer.attributes.traits
    return not adapts, layer.attributes.count_operations(layer.operands)


def _settle(*wishes: Mapping[str, str]) -> dict[str, str]:
    """A unique name for each provisional one. Earlier wishes win."""
    names, settled = Names(), {}
    for provisional, wanted in itertools.chain.from_iterable(wish.items() for wish in wishes):
        if provisional not in settled:
            settled[provisional] = names.claim(wanted)
    return settled
