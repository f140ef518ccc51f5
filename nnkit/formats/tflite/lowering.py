"""Rewriting layers until each is one of TFLite's operators, in a type that LiteRT has a kernel for."""

from collections.abc import Sequence
from dataclasses import replace

from nnkit import ops
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.decompositions import decompose
from nnkit.formats.tflite.retyping import retype
from nnkit.formats.tflite.tracing import Term
from nnkit.formats.tflite.write_operators import WRITERS, Written, custom
from nnkit.graph.layer import Layer, infer_outputs
from nnkit.graph.network import Network
from nnkit.passes.folding import fold
from nnkit.passes.rewriting import names_in
from nnkit.tensor import Tensor, TensorInfo


class Lowering:
    def __init__(self, network: Network) -> None:
        self.written: list[Written] = []
        self.in_place: set[str] = set()  # the state tensors that an operator updates by itself
        self._network = network
        self._names = names_in(network)
        self._origin = ""
        self._unclaimed: set[str] = set()  # new tensors, which may yet turn out to be a layer's output
        self._renamed: dict[str, Tensor] = {}

    def lower(self, layer: Layer) -> None:
        self._origin = layer.name
        try:
            if isinstance(layer.attributes, ops.UnidirectionalSequenceLstm):
                self._keep_state_in_place(layer)
            self._lower(layer)
        except UnsupportedError as error:
            raise UnsupportedError(f"Layer {layer.name!r} ({layer.op}) cannot be saved as TFLite: {error}") from None

    def final(self, tensor: Tensor) -> Tensor:
        while tensor.name in self._renamed:
            tensor = self._renamed[tensor.name]
        return tensor

    def name(self, role: str) -> str:
        return self._names.claim(f"{self._origin}/{role}")

    def apply(
        self, operator: ops.Operator, inputs: Sequence[Tensor], like: Sequence[TensorInfo] = (), *, folding: bool = True
    ) -> list[Tensor]:
        """Adds a layer. Its outputs have the types and quantization of `like`, if given."""
        role = type(operator).__name__.lower()
        inferred = infer_outputs(self._origin, operator, inputs)
        outputs = [
            Tensor(info.shape, kind.dtype, kind.quantization, name=self.name(role))
            for info, kind in zip(inferred, like or inferred, strict=True)
        ]
        layer = Layer(outputs[0].name, operator, tuple(inputs), tuple(outputs))
        if folding and (folded := fold(layer)):
            return list(folded)
        self._lower(layer)
        self._unclaimed.update(tensor.name for tensor in outputs)
        return outputs

    def _lower(self, layer: Layer) -> None:
        terms = [Term(self, tensor) for tensor in layer.inputs]
        if not type(layer.attributes).__module__.startswith(ops.__name__):
            self._write(layer, custom(layer, layer.attributes))
        elif (results := retype(layer, terms) or decompose(layer, terms)) is not None:
            for output, result in zip(layer.outputs, results, strict=True):
                self._deliver(result.tensor, output)
        elif type(layer.attributes) in WRITERS:
            self._write(layer, WRITERS[type(layer.attributes)](layer, layer.attributes))
        else:
            raise UnsupportedError(f"TFLite has no {layer.op}")

    def _write(self, layer: Layer, written: Written) -> None:
        self.written.append(replace(written, outputs=written.outputs or layer.outputs))

    def _deliver(self, result: Tensor, output: Tensor) -> None:
        if result.name in self._unclaimed and result.info == output.info:
            self._unclaimed.remove(result.name)
            self._renamed[result.name] = output
        else:
            copy = Layer(output.name, ops.Reshape(shape=output.shape), (result,), (output,))
            self._write(copy, WRITERS[ops.Reshape](copy, copy.attributes))

    def _keep_state_in_place(self, layer: Layer) -> None:
        for before, after in zip(layer.inputs[1:3], layer.outputs[1:], strict=True):
            if (before, after) not in self._network.states or len(self._network.consumers[before.name]) > 1:
                raise UnsupportedError("its state must pass from each run to the next, and nowhere else")
            self.in_place.add(after.name)
