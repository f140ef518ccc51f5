"""Tools that passes share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nnkit.graph import Layer, Names, Network, State
from nnkit.ops import Operator
from nnkit.tensor import Tensor, TensorInfo


def names_in(network: Network) -> Names:
    """Hands out names that no layer or tensor of the network has."""
    constants = (tensor for layer in network.layers for tensor in layer.inputs if tensor.is_constant)
    return Names([*(layer.name for layer in network.layers), *(t.name for t in (*network.activations, *constants))])


def rewire(layer: Layer, substitutes: Mapping[str, Tensor]) -> Layer:
    """The layer, reading the substitute of each input that has one."""
    if not any(tensor.name in substitutes for tensor in layer.inputs):
        return layer
    return replace(layer, inputs=tuple(substitutes.get(tensor.name, tensor) for tensor in layer.inputs))


def rebuild(network: Network, layers: Iterable[Layer], substitutes: Mapping[str, Tensor] | None = None) -> Network:
    """The network with these layers, less those that no output needs, and with its own boundary substituted."""

    def swapped(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple((substitutes or {}).get(tensor.name, tensor) for tensor in tensors)

    needed, kept = {tensor.name for tensor in network.sinks}, []
    for layer in reversed(list(layers)):
        if any(tensor.name in needed for tensor in layer.outputs):
            needed.update(tensor.name for tensor in layer.variable_inputs)
            kept.append(layer)
    states = tuple(State(*swapped(state)) for state in network.states)
    inputs, outputs = swapped(network.input_tensors), swapped(network.output_tensors)
    return replace(network, layers=tuple(reversed(kept)), input_tensors=inputs, output_tensors=outputs, states=states)


def sole_consumer(network: Network, tensor: Tensor) -> Layer | None:
    """The one layer that reads the tensor, if nothing else needs it."""
    consumers = network.consumers[tensor.name]
    return consumers[0] if len(consumers) == 1 and tensor.name not in network.sink_names else None


class Retyping:
    """Takes the new layers in order, and adds a conversion wherever one needs a tensor in a form that it lacks."""

    def __init__(self, network: Network) -> None:
        self.layers: list[Layer] = []
        self.names = names_in(network)
        self._forms: dict[str, dict[TensorInfo, Tensor]] = {}
        for tensor in network.sources:
            self.define(tensor, tensor)

    def define(self, original: Tensor, new: Tensor) -> Tensor:
        """`new` takes the place of `original`."""
        self._forms[original.name] = {new.info: new}
        return new

    def written(self, original: Tensor) -> Tensor:
        """The form in which the tensor is first written."""
        return next(iter(self._forms[original.name].values())) if original.value is None else original

    def add(self, original: Layer, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        self.layers.append(replace(original, inputs=inputs, outputs=outputs))
        for old, new in zip(original.outputs, outputs, strict=True):
            self.define(old, new)

    def convert(self, original: Tensor, info: TensorInfo, conversion: Operator, name: str | None = None) -> Tensor:
        """The tensor in this form. `name` is for a result that must have one."""
        if original.value is not None:
            return original
        forms = self._forms[original.name]
        if info not in forms:
            layer_name = self.names.claim(f"{original.name}/to_{info.dtype}")
            forms[info] = retyped(original, info, name or layer_name)
            self.layers.append(Layer(layer_name, conversion, (self.written(original),), (forms[info],)))
        return forms[info]

    def restore(self, original: Tensor, conversion: Operator) -> Tensor:
        """The tensor as it was, under its own name if the written form has given that up."""
        is_free = self.written(original).name != original.name
        return self.convert(original, original.info, conversion, original.name if is_free else None)


def retyped(tensor: Tensor, info: TensorInfo, name: str | None = None) -> Tensor:
    return replace(tensor, dtype=info.dtype, quantization=info.quantization, name=name or tensor.name)
