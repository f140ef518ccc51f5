"""From a network to a TFLite flatbuffer."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.errors import NnkitError, UnsupportedError
from nnkit.formats.tflite.vocabulary import TYPE_CODES
from nnkit.formats.tflite.write_operators import WRITERS
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.tensor import Tensor


def save_tflite(network: Network, path: str | os.PathLike[str]) -> None:
    content = write_tflite(network)
    try:
        Path(path).expanduser().write_bytes(content)
    except OSError as error:
        raise NnkitError(f"Cannot write {path}: {error.strerror}") from None


def write_tflite(network: Network) -> bytes:
    tables = _Tables()
    graph = schema.SubGraphT(
        name=network.name,
        inputs=tables.indices(network.input_tensors),
        operators=[tables.operator(layer) for layer in network.layers],
        outputs=tables.indices(network.output_tensors),
        tensors=tables.tensors,
    )
    codes = [
        schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)) for code in tables.operator_codes
    ]
    model = schema.ModelT(
        version=3, description="nnkit", operatorCodes=codes, subgraphs=[graph], buffers=tables.buffers
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    """The schema asks for data aligned to 16 bytes, which its Python binding overlooks."""

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _Tables:
    """The lists that a file's operators refer to by index."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.operator_codes: dict[int, int] = {}
        self._tensor_indices: dict[str, int] = {}

    def indices(self, tensors: Iterable[Tensor]) -> list[int]:
        return [self._index(tensor) for tensor in tensors]

    def operator(self, layer: Layer) -> Any:
        if layer.op not in WRITERS:
            raise UnsupportedError(f"Layer {layer.name!r} is a {layer.op}, which TFLite lacks")
        written = WRITERS[layer.op](layer, layer.attributes)
        code = getattr(schema.BuiltinOperator, written.operator)
        entry = schema.OperatorT(
            opcodeIndex=self.operator_codes.setdefault(code, len(self.operator_codes)),
            inputs=self.indices(written.inputs),
            outputs=self.indices(layer.outputs),
        )
        if written.options:
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, written.options)
            entry.builtinOptions = getattr(schema, f"{written.options}T")(**written.fields)
        return entry

    def _index(self, tensor: Tensor) -> int:
        if tensor.name not in self._tensor_indices:
            self._tensor_indices[tensor.name] = len(self.tensors)
            self.tensors.append(self._entry(tensor))
        return self._tensor_indices[tensor.name]

    def _entry(self, tensor: Tensor) -> Any:
        entry = schema.TensorT(name=tensor.name, shape=list(tensor.shape), type=TYPE_CODES[tensor.dtype])
        if quantization := tensor.quantization:
            entry.quantization = schema.QuantizationParametersT(
                scale=np.atleast_1d(quantization.scale).tolist(),
                zeroPoint=np.atleast_1d(quantization.zero_point).tolist(),
                quantizedDimension=quantization.axis or 0,
            )
        if tensor.value is not None:
            entry.buffer = len(self.buffers)
            self.buffers.append(_AlignedBuffer(data=np.frombuffer(tensor.value.tobytes(), np.uint8)))
        return entry
