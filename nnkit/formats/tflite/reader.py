"""From a TFLite flatbuffer to a network."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.errors import InputError, ModelError, UnsupportedError, printable, suggest, warn
from nnkit.formats.bounded import BoundedEmitter
from nnkit.formats.tflite import read_control, read_custom, read_layout, read_operators, read_recurrent, read_selection
from nnkit.formats.tflite.batching import with_new_batch
from nnkit.formats.tflite.compiled import refuse_compiled
from nnkit.formats.tflite.cutting import cut, hint_without
from nnkit.formats.tflite.metadata import with_metadata
from nnkit.formats.tflite.node import Read
from nnkit.formats.tflite.parsing import Graph, Operation, ParsedFile, Signature, integers, parse, text
from nnkit.formats.tflite.scope import Scope
from nnkit.formats.tflite.sources import module_path
from nnkit.graph import Layer, Names, Network, Origin, SourceFile, State
from nnkit.graph.network import Metadata
from nnkit.limits import limits
from nnkit.ops.base import is_built_in
from nnkit.passes.narrow_weights import QuantizedConstants, keep_weights_narrow
from nnkit.tensor import Shape, Tensor, TensorInfo

READERS: dict[str, Read] = {
    name: read
    for family in (read_operators, read_layout, read_recurrent, read_selection, read_control)
    for name, read in family.READERS.items()
}

# Operators whose output may be quantized to another type than their input.
REQUANTIZERS = (ops.BatchMatMul, ops.Convolution2d, ops.FullyConnected, ops.Multiplication, ops.Softmax)


def read_tflite(
    content: bytes,
    name: str,
    shapes: Mapping[str, Sequence[int]],
    operators: Mapping[str, Callable[..., ops.Operator]] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] = (),
) -> tuple[Network, Origin | None]:
    """The network and, unless the file does not take its shapes, where its tensors are there.

    `operators` makes each custom operator, by its name in the file, from its options as keywords.
    """
    file = parse(content)
    key, entry = _entry_point(file, signature)
    if not (whole := file.graphs[entry.graph]).outputs:
        raise ModelError("The TFLite file has no outputs")
    main, names = cut(whole, outputs, entry.outputs) if outputs else whole, whole.claim_names(Names())
    custom = read_custom.READERS | {
        operator: functools.partial(read_custom.from_options, make) for operator, make in (operators or {}).items()
    }
    refuse_compiled(file.graphs, custom)
    _refuse_unknown(main, file.graphs, custom)
    known = {**entry.inputs, **{names[index]: index for index in whole.inputs}}
    if unknown := [given for given in shapes if given not in known]:
        raise InputError(f"The model has no input {unknown[0]!r}. {suggest(unknown[0], known)}")
    wanted = {names[known[given]]: tuple(shape) for given, shape in shapes.items() if known[given] in main.inputs}
    network, reader = _at_shapes(functools.partial(Reader, main, file.graphs, custom), name, wanted)

    metadata = Metadata(
        format="tflite",
        signature=key,
        sources=tuple((layer.name, path) for layer in network.layers if (path := module_path(layer))),
        input_aliases=tuple((alias, names[index]) for alias, index in entry.inputs.items() if index in main.inputs),
        output_aliases=tuple((alias, names[index]) for alias, index in entry.outputs.items() if index in main.outputs),
    )
    if file.metadata and not entry.graph:
        metadata = with_metadata(metadata, file.metadata, content, [names[index] for index in whole.inputs])
    if outputs or len(network.output_tensors) != len(whole.outputs):  # the table describes other outputs
        metadata = replace(metadata, table=b"", files=(), class_names=() if outputs else metadata.class_names)
    if not reader:
        return replace(network, metadata=metadata), None
    shared = network.consumers.keys() - (reader.extents.keys() - network.outputs.keys())
    places = {name: (index, None) for index, name in names.items() if name in shared}
    origin = Origin(SourceFile("tflite", content, None), places, {}, entry.graph, not (entry.graph or outputs))
    return replace(network, metadata=metadata), origin


def _entry_point(file: ParsedFile, key: str | None) -> tuple[str, Signature]:
    listed = ", ".join(map(repr, file.signatures))
    if key is None:
        key = next((name for name, signature in file.signatures.items() if not signature.graph), "")
        if file.signatures.keys() - {key}:
            taken = repr(key) if key else "its first graph"
            warn(f"The model has the signatures {listed}, and {taken} was loaded. Choose one with `signature=`.")
    elif not isinstance(key, str) or key not in file.signatures:
        raise InputError(f"The model has no signature {key!r}. It has {listed or 'none'}.")
    return key, file.signatures.get(key, Signature(0, {}, {}))


def _at_shapes(
    new_reader: Callable[..., "Reader"], name: str, wanted: dict[str, Shape]
) -> tuple[Network, "Reader | None"]:
    """The network and, if the file's own constants suit its batch, the reader that made it."""
    reader = new_reader()
    at_file_batch, is_batch_open = reader.shapes_keeping_batch(wanted)
    if at_file_batch == wanted:
        return reader.network(name, wanted), reader
    if is_batch_open:
        try:
            return reader.network(name, wanted), reader
        except ModelError:
            pass  # converters write a batch of 1 into some layers of a model that they mark as taking any
    original = new_reader().network(name, at_file_batch)
    return with_new_batch(original, wanted, lambda known: new_reader(known).network(name, wanted)), None


def _refuse_unknown(main: Graph, graphs: list[Graph], custom: Mapping[str, Read]) -> None:
    def lacking(graph: Graph) -> list[Operation]:
        return [each for each in graph.operations if each.operator not in (custom if each.is_custom else READERS)]

    unknown: dict[str, list[str]] = defaultdict(list)
    for graph in (read := list(read_control.reachable(main, graphs))):
        for operation in lacking(graph):
            names = [text(graph.tensors[index].name) or f"tensor_{index}" for index in operation.outputs[:1]]
            unknown[operation.operator + " (custom)" * operation.is_custom] += names
    if unknown:
        lines = "".join(f"\n  {printable(kind)}: {printable(', '.join(layers))}" for kind, layers in unknown.items())
        hint = "\nDefine a custom one with `nk.load(..., operators={name: Operator})`." * ("(custom):" in lines)
        callers = [operation for operation in main.operations if read_control.callees(operation)]
        blocked = lacking(main) + callers * any(map(lacking, read[1:]))
        raise UnsupportedError(
            f"The model has operators that nnkit does not know:{lines}{hint}{hint_without(main, blocked)}"
        )


class Reader(BoundedEmitter):
    """Gathers the layers of one network, folding those that are constant."""

    def __init__(
        self,
        main: Graph,
        graphs: list[Graph],
        custom: Mapping[str, Read],
        shapes_at_file_batch: Mapping[str, Shape] | None = None,
    ) -> None:
        super().__init__()
        self.graphs, self._custom = graphs, custom
        self.shapes_at_file_batch = shapes_at_file_batch or {}
        self.states: list[State] = []
        self.variables: dict[str, read_control.Variable] = defaultdict(read_control.Variable)
        self.operations_read = self.state_changes = self._constant_bytes = 0
        self._quantized_constants = QuantizedConstants()
        self._main = Scope(self, main)
        self._inputs = {self._main.names[index]: index for index in main.inputs}

    def shapes_keeping_batch(self, shapes: Mapping[str, Shape]) -> tuple[dict[str, Shape], bool]:
        """The shapes with the file's own first sizes, and whether the file leaves all of those open."""
        kept, is_open = {}, True
        for name, shape in shapes.items():
            entry = self._main.graph.tensors[self._inputs[name]]
            stored = integers(entry.shape)
            if stored and len(shape) != len(stored):
                raise InputError(f"The input {name!r} has the shape {stored}, so {shape} has the wrong rank")
            kept[name] = (*stored[:1], *shape[1:]) if len(stored) > 1 else shape
            is_open &= kept[name] == shape or integers(entry.shapeSignature)[:1] == (-1,)
        return kept, is_open

    def network(self, name: str, shapes: Mapping[str, Shape]) -> Network:
        inputs = [self._input(index, shapes) for index in self._main.graph.inputs]
        outputs = tuple(dict.fromkeys(self._main.run(inputs)))
        variables = list(read_control.variable_states(self))
        network = Network(
            tuple(self.layers),
            tuple(inputs),
            outputs,
            (*self.states, *(state for state, _ in variables)),
            name,
            extents=self.extents_of(outputs),
            initial_values=tuple(initial for _, initial in variables if initial),
        )
        return keep_weights_narrow(network, self._quantized_constants)

    def function_for(self, operation: Operation) -> Read:
        self.count_operation()
        return (self._custom if operation.is_custom else READERS)[operation.operator]

    def count_operation(self) -> None:
        self.operations_read += 1
        limits.check("layers", self.operations_read, "The number of operators, with loops unrolled,")

    def reserve(self, nbytes: int) -> None:
        self._constant_bytes += nbytes
        limits.check("memory_bytes", self._constant_bytes, "The size in bytes of the model's computed constants")

    def add(self, operator: ops.Operator, inputs: Sequence[Tensor], declared: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Adds a layer. Its outputs have their declared types, and the shapes that follow from its inputs."""
        where = f"Layer {declared[0].name!r} ({type(operator).__name__})"

        def reconciled(inferred: Sequence[TensorInfo]) -> list[Tensor]:
            if len(inferred) != len(declared):
                raise ModelError(f"{where} has {len(inferred)} outputs, but the file lists {len(declared)}")
            return [_reconcile(where, operator, *pair) for pair in zip(inferred, declared, strict=True)]

        return self.emit(declared[0].name, operator, inputs, reconciled)

    def fold(self, layer: Layer) -> tuple[Tensor, ...]:
        self.reserve(sum(tensor.nbytes for tensor in layer.outputs))
        outputs = super().fold(layer)
        self._quantized_constants.note(layer, outputs)
        return outputs

    def _input(self, index: int, shapes: Mapping[str, Shape]) -> Tensor:
        tensor = replace(self._main.declared(index), value=None)
        if tensor.name in shapes:
            return replace(tensor, shape=shapes[tensor.name])
        signature = integers(self._main.graph.tensors[index].shapeSignature)
        # A converter stores 1 for a size that it does not know.
        if any(pair == (-1, 1) for pair in zip(signature[1:], tensor.shape[1:], strict=False)):
            sizes = ", ".join("?" if axis and size < 0 else str(abs(size)) for axis, size in enumerate(signature))
            raise InputError(f"The input {tensor.name!r} has open sizes. Pass shapes={{{tensor.name!r}: ({sizes})}}")
        return tensor


def _reconcile(where: str, operator: ops.Operator, inferred: TensorInfo, declared: Tensor) -> Tensor:
    output = replace(declared, shape=inferred.shape, value=None)
    if not is_built_in(operator):
        return output
    if isinstance(operator, ops.Quantize) or (isinstance(operator, REQUANTIZERS) and inferred.quantization):
        needs_scale = output.dtype != np.int32 or not isinstance(operator, ops.BatchMatMul)
    elif output.dtype != inferred.dtype:
        raise ModelError(f"{where} makes {inferred.dtype}, but {output.name!r} is {output.dtype}")
    elif ops.Trait.MOVES_VALUES in operator.traits:
        return replace(output, quantization=output.quantization or inferred.quantization)
    elif not inferred.quantization and not isinstance(operator, ops.Cast):
        return replace(output, quantization=None)
    else:
        needs_scale = inferred.quantization is not None
    if needs_scale and not output.quantization:
        raise ModelError(f"{where} is quantized, but its output is {output}, with a scale of zero or none")
    return output
