"""From a network to a TFLite flatbuffer."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit import dtypes
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.lowering import IN_PLACE, lower
from nnkit.formats.tflite.metadata import packed_metadata, with_files
from nnkit.formats.tflite.narrow import NATIVE_BLOCKS, has_native_blocks
from nnkit.formats.tflite.versions import version_of
from nnkit.formats.tflite.vocabulary import METADATA_NAME, SCHEMA_VERSION, options_table
from nnkit.formats.tflite.write_operators import Handle, Written, type_code
from nnkit.graph import Names, Network, Origin, SourceFile, State
from nnkit.passes.rewriting import names_in
from nnkit.tensor import Arrays, Quantization, Tensor

USUAL_SIGNATURE = "serving_default"
INITIALIZER = 1  # the index of the graph that gives variables their first value


def write_tflite(network: Network) -> bytes:
    return saved_as_tflite(network).file.content


def saved_as_tflite(network: Network) -> Origin:
    if network.extents:
        raise UnsupportedError(
            f"The size of output {network.extents[0][0]!r} depends on the data, which nnkit cannot save as TFLite. "
            "Load the model with `outputs=` to end it earlier."
        )
    names, file = names_in(network), _File(bool(network.source_file and network.source_file.format == "tflite"))
    operators = [written for layer in network.layers for written in lower(layer, network, names)]
    recurrent = (layer for layer in network.layers if isinstance(layer.attributes, IN_PLACE))
    in_place = {tensor.name for layer in recurrent for tensor in layer.outputs[1:]}
    variables = [state for state in network.states if state.after.name not in in_place]
    start, end, initializer = _variable_operators(variables, network.zero_state())
    main = _Graph(file, in_place)
    graphs = [main.table(network.name, [*start, *operators, *end], network)]
    if variables:
        graphs.append(_Graph(file, in_place).table("initializer", initializer))
    codes = [
        schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=name, version=version)
        for code, name, version in file.operator_codes
    ]
    table, files = packed_metadata(network.metadata, list(network.inputs), len(network.output_tensors))
    model = schema.ModelT(
        version=SCHEMA_VERSION,
        description="nnkit",
        operatorCodes=codes,
        subgraphs=graphs,
        buffers=file.buffers,
        signatureDefs=[_signature(network, graphs[0])],
        metadata=[schema.MetadataT(METADATA_NAME, file.buffer(np.frombuffer(table, np.uint8)))] if table else None,
    )
    places = {name: (index, None) for name, index in main.indices.items() if name in network.consumers}
    return Origin(SourceFile("tflite", with_files(packed(model), files), None), places)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise UnsupportedError("The network is larger than the 2 GB that a flatbuffer holds") from None
    except TypeError as error:  # how flatbuffers says it
        raise UnsupportedError(f"The network has a number that is too large for TFLite: {error}") from None
    return bytes(builder.Output())


def _signature(network: Network, graph: Any) -> Any:
    """With the names of the signature that the network was read from, or else the tensors' own."""

    def named(tensors: Sequence[Tensor], indices: Sequence[int], aliases: Sequence[tuple[str, str]]) -> list[Any]:
        index_of = {tensor.name: index for tensor, index in zip(tensors, indices, strict=True)}
        pairs = [(alias, name) for alias, name in aliases if name in index_of]
        names = Names(alias for alias, _ in pairs)
        pairs += [(names.claim(name), name) for name in index_of if name not in dict(aliases).values()]
        return [schema.TensorMapT(alias, index_of[name]) for alias, name in pairs]

    metadata = network.metadata
    inputs = named(network.input_tensors, graph.inputs, metadata.input_aliases)
    outputs = named(network.output_tensors, graph.outputs, metadata.output_aliases)
    return schema.SignatureDefT(inputs, outputs, metadata.signature or USUAL_SIGNATURE)


def _variable_operators(
    states: Sequence[State], first_values: Arrays
) -> tuple[list[Written], list[Written], list[Written]]:
    """What a run starts with, what it ends with, and what comes before the first run."""
    start = [Written("CALL_ONCE", (), {"initSubgraphIndex": INITIALIZER})] if states else []
    end: list[Written] = []
    initializer: list[Written] = []
    for before, after in states:
        handle = Handle(f"{before.name}/handle")
        naming = Written("VAR_HANDLE", (), {"container": "", "sharedName": before.name}, [handle])
        first = Tensor.constant(f"{before.name}/first", first_values[before.name], before.quantization)
        start += naming, Written("READ_VARIABLE", [handle], outputs=[before])
        end.append(Written("ASSIGN_VARIABLE", [handle, after]))
        initializer += naming, Written("ASSIGN_VARIABLE", [handle, first])
    return start, end, initializer


class AlignedBuffer(schema.BufferT):
    """The schema asks for data aligned to 16 bytes, which its Python binding overlooks."""

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _File:
    """The lists that all graphs refer to by index."""

    def __init__(self, is_as_loaded: bool) -> None:
        self._is_as_loaded = is_as_loaded
        self.buffers: list[Any] = [schema.BufferT()]
        self.operator_codes: dict[tuple[int, str | None, int], int] = {}

    def buffer(self, value: np.ndarray) -> int:
        self.buffers.append(AlignedBuffer(data=dtypes.packed(value)))
        return len(self.buffers) - 1

    def operator_code(self, written: Written) -> int:
        builtin, custom = (written.operator, None) if written.custom_options is None else ("CUSTOM", written.operator)
        key = getattr(schema.BuiltinOperator, builtin), custom, version_of(written, self._is_as_loaded)
        return self.operator_codes.setdefault(key, len(self.operator_codes))


class _Graph:
    def __init__(self, file: _File, in_place: Container[str]) -> None:
        self._file, self._in_place = file, in_place
        self._tensors: list[Any] = []
        self.indices: dict[Any, int] = {}
        self._names = Names()

    def table(self, name: str, operators: Sequence[Written], network: Network | None = None) -> Any:
        # The ends come first, so that no constant takes their names.
        inputs, outputs = map(self._index_all, (network.input_tensors, network.output_tensors) if network else ((), ()))
        entries = [self._operator(written) for written in operators]
        return schema.SubGraphT(name=name, inputs=inputs, outputs=outputs, operators=entries, tensors=self._tensors)

    def _operator(self, written: Written) -> Any:
        entry = schema.OperatorT(
            opcodeIndex=self._file.operator_code(written),
            inputs=self._index_all(written.inputs),
            outputs=self._index_all(written.outputs),
            intermediates=self._index_all(written.intermediates) or None,
        )
        if written.custom_options is not None:
            entry.customOptions = np.frombuffer(written.custom_options, np.uint8)
        elif table := options_table(written.operator):
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(schema, f"{table}T")(**written.fields)
        return entry

    def _index_all(self, tensors: Iterable[Tensor | Handle | None]) -> list[int]:
        return [-1 if tensor is None else self._index(tensor) for tensor in tensors]

    def _index(self, tensor: Tensor | Handle) -> int:
        key: object = tensor
        if isinstance(tensor, Tensor):
            # Constants may share a name without sharing values.
            key = tensor.name if tensor.value is None else (tensor, tensor.value.ctypes.data, tensor.value.strides)
        if key not in self.indices:
            self._tensors.append(self._entry(tensor))
            self.indices[key] = len(self._tensors) - 1  # only now, since an entry may add its scales first
        return self.indices[key]

    def _entry(self, tensor: Tensor | Handle) -> Any:
        name = self._names.claim(tensor.name)
        if isinstance(tensor, Handle):
            return schema.TensorT(name=name, shape=[], type=schema.TensorType.RESOURCE)
        entry = schema.TensorT(name=name, shape=list(tensor.shape), type=type_code(tensor), hasRank=True)
        entry.isVariable = tensor.name in self._in_place
        if tensor.quantization:
            entry.quantization = self._quantization(tensor, tensor.quantization)
        if tensor.value is not None:
            entry.buffer = self._file.buffer(tensor.value)
        return entry

    def _quantization(self, tensor: Tensor, quantization: Quantization) -> Any:
        if not quantization.block_size:
            return schema.QuantizationParametersT(
                scale=np.atleast_1d(quantization.scale).tolist(),
                zeroPoint=np.atleast_1d(quantization.zero_point).tolist(),
                quantizedDimension=quantization.axis or 0,
            )
        if not has_native_blocks(tensor):
            raise UnsupportedError(f"Tensor {tensor.name!r} is {tensor}, and {NATIVE_BLOCKS}")
        scales = self._index(Tensor.constant(f"{tensor.name}/scales", quantization.scale.astype(np.float16)))
        return schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales=scales, zeroPoints=-1, blockSize=quantization.block_size),
        )
