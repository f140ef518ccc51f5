"""Taking single layers of a quantized or float16 network back to float32."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network, State
from nnkit.ops import Operator
from nnkit.ops.weighted import WeightedSum, dequantized
from nnkit.passes.rewriting import names_in, retyped
from nnkit.tensor import Tensor, TensorInfo

SINGLE = np.dtype(np.float32)


def is_rounded(tensor: TensorInfo) -> bool:
    """Whether it holds real values, more coarsely than float32 would."""
    return bool(tensor.quantization) or (tensor.is_float and tensor.bits < 32)


def converts(layer: Layer) -> bool:
    """Whether the layer only changes how a variable's real values are stored."""
    is_cast = layer.op == "Cast" and layer.inputs[0].is_float and layer.outputs[0].is_float
    return (is_cast or layer.op in ("Quantize", "Dequantize")) and bool(layer.variable_inputs)


def as_single(tensor: Tensor) -> Tensor:
    """The same real values, in float32 if they were rounded. A variable keeps its name."""
    if not is_rounded(tensor):
        return tensor
    return dequantized(tensor) if tensor.is_constant else retyped(tensor, TensorInfo(tensor.shape, SINGLE))


def in_float(layer: Layer) -> Layer:
    """The layer on the real values of its own constants, with nothing else rounded."""
    operator = layer.attributes
    if isinstance(operator, WeightedSum):
        operator = replace(operator, weight_only=False)
    if isinstance(operator, ops.FullyConnected):
        operator = replace(operator, asymmetric_inputs=False)
    return Layer(layer.name, operator, tuple(map(as_single, layer.inputs)), tuple(map(as_single, layer.outputs)))


def spliced(network: Network, layers: Mapping[str, Layer], *, float_ends: bool = False) -> Network:
    """The network with these layers in the place of those of their names, though their tensors have other types.

    Every conversion is made anew, straight from the tensor as it is written, so none undoes another.
    """
    ends = [*network.input_tensors, *network.output_tensors] if float_ends else []
    for state in network.states:  # a state takes the type of its layer
        if (writer := network.producers.get(state.after.name)) and writer.name in layers:
            ends += state
    splice = _Splice(network, ends)
    inputs = tuple(splice.written(splice.end(tensor)) for tensor in network.input_tensors)
    befores = [splice.written(splice.end(state.before)) for state in network.states]
    for old in network.layers:
        if not converts(old):
            layer = layers.get(old.name, old)
            operands = tuple(map(splice.read, layer.inputs))
            splice.layers.append(replace(layer, inputs=operands, outputs=tuple(map(splice.written, layer.outputs))))
    outputs = tuple(splice.read(splice.end(tensor)) for tensor in network.output_tensors)
    states = tuple(map(State, befores, (splice.read(splice.end(state.after)) for state in network.states)))
    initial = tuple(replace(splice.end(tensor), name=tensor.name) for tensor in network.initial_values)
    return replace(
        network,
        layers=tuple(splice.layers),
        input_tensors=inputs,
        output_tensors=outputs,
        states=states,
        initial_values=initial,
    )


class _Splice:
    """A tensor and its conversions are forms of one origin. A form that the network had keeps its name."""

    def __init__(self, network: Network, float_ends: Iterable[Tensor]) -> None:
        self.layers: list[Layer] = []
        self._network, self._names = network, names_in(network)
        self._float_ends = {tensor.name for tensor in float_ends}
        self._origins = {tensor.name: tensor.name for tensor in network.activations}
        for layer in filter(converts, network.layers):
            self._origins[layer.outputs[0].name] = self._origins[layer.inputs[0].name]
        ends = {t.name: self.end(t) for t in (*network.sources, *network.sinks) if not t.is_constant}
        known = (*(tensor for tensor in network.activations if tensor.name not in ends), *ends.values())
        self._known = {(self._origins[tensor.name], tensor.info): tensor for tensor in known}
        self._forms: dict[str, dict[TensorInfo, Tensor]] = {}

    def end(self, tensor: Tensor) -> Tensor:
        return as_single(tensor) if tensor.name in self._float_ends else tensor

    def written(self, tensor: Tensor) -> Tensor:
        origin = self._origins[tensor.name]
        form = self._known.get((origin, tensor.info)) or replace(
            tensor, name=self._names.claim(f"{origin}/{tensor.dtype}")
        )
        return self._forms.setdefault(origin, {}).setdefault(tensor.info, form)

    def read(self, tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return tensor
        forms = self._forms[origin := self._origins[tensor.name]]
        if tensor.info not in forms:
            source = next(iter(forms.values()))
            if {source.dtype.name, tensor.dtype.name} == {"uint8", "int16"}:  # TFLite has no such conversion
                source = self.read(as_single(tensor))
            form = self.written(tensor)
            before = self._network.producers.get(form.name)
            name = before.name if before and converts(before) else self._names.claim(f"{origin}/to_{form.dtype}")
            self.layers.append(Layer(name, _conversion(source, form, before), (source,), (form,)))
        return forms[tensor.info]


def _conversion(source: Tensor, target: Tensor, before: Layer | None) -> Operator:
    if target.quantization:
        return before.attributes if before and before.op == "Quantize" else ops.Quantize()  # with its rule for ties
    return ops.Dequantize() if source.quantization else ops.Cast(dtype=target.dtype.name)
