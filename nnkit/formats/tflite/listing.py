"""Cutting parts out of a TFLite file, with its operators' own versions, options and constants."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.formats.cutting import Cut, FileOperator, Listing
from nnkit.formats.tflite.parsing import Graph, Operation, integers, parse, text
from nnkit.formats.tflite.read_control import callees, reachable
from nnkit.formats.tflite.writer import AlignedBuffer, packed
from nnkit.graph import Names, Origin

if TYPE_CHECKING:
    from nnkit.formats.parts import End

MEASURING = ("SHAPE", "RANK", "ZEROS_LIKE")
ON_VARIABLES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
INNER_VARIABLES = "those that a called graph uses"  # a key that no part can be given
# These change how a runtime computes. Other entries describe the file's own tensors, which a part lacks.
KEPT_METADATA = ("min_runtime_version", "reduced_precision_support")


class TfliteListing(Listing):
    """A part takes its state as inputs and gives it as outputs.

    A tensor that is updated in place has the key `~index` before that. A variable is the tensor that first reads it.
    """

    def __init__(self, origin: Origin) -> None:
        self._root, self._main = schema.Model.GetRootAs(origin.file.content), origin.graph
        self._graphs = parse(origin.file.content).graphs
        graph = self._graphs[origin.graph]
        self.hidden = {~index for index, tensor in enumerate(graph.tensors) if tensor.isVariable}
        self.aliases = {}
        self._follow_variables(graph)
        names = graph.claim_names(Names())
        self.operators = [self._listed(operation, names) for operation in graph.operations]
        self.inputs, self.outputs = graph.inputs, [self.aliases.get(index, index) for index in graph.outputs]

    def is_framed(self, key: int) -> bool:
        return False

    def cut(self, positions: Sequence[int], inputs: Sequence["End"], outputs: Sequence["End"]) -> Cut:
        file = _File(self._root, self._graphs)
        given, wanted = ([max(int(end.key), ~int(end.key)) for end in side] for side in (inputs, outputs))
        main = file.add_graph(self._main, positions, given, wanted, self.aliases)
        for index, end in zip(main.inputs, inputs, strict=True):
            main.tensors[index].shape, main.tensors[index].buffer = list(end.info.shape), 0
        return file.finish()

    def _follow_variables(self, graph: Graph) -> None:
        handles: dict[int, tuple[str, str]] = {}
        values: dict[object, int] = {}  # the tensor that each variable holds so far
        for operation in graph.operations:
            if operation.operator == "VAR_HANDLE":
                handles[operation.outputs[0]] = text(operation.options.container), text(operation.options.sharedName)
            elif operation.operator == "ASSIGN_VARIABLE":
                values[handles.get(operation.inputs[0])] = self.aliases.get(operation.inputs[1], operation.inputs[1])
            elif operation.operator == "READ_VARIABLE":
                read = operation.outputs[0]
                if (value := values.setdefault(handles.get(operation.inputs[0]), read)) == read:
                    self.hidden.add(read)
                else:
                    self.aliases[read] = value

    def _listed(self, operation: Operation, names: dict[int, str]) -> FileOperator:
        name = names[operation.outputs[0]] if operation.outputs else ""
        if operation.operator in ON_VARIABLES:
            return FileOperator(name, operation.operator, (), (), ())
        given = [self.aliases.get(index, index) for index in operation.inputs if index >= 0]
        updated = [index for index in given if ~index in self.hidden]
        read: list[int | str] = [~index if index in updated else index for index in given]
        called = reachable(Graph([], [], [operation], (), ()), self._graphs)
        if any(inner.operator in ON_VARIABLES for graph in called for inner in graph.operations):
            self.hidden.add(INNER_VARIABLES)
            read.append(INNER_VARIABLES)
        reads, measures = ((), read) if operation.operator in MEASURING else (read, ())
        return FileOperator(name, operation.operator, reads, measures, (*operation.outputs, *updated))


class _File:
    """A new file, which takes from the old one only what its operators refer to."""

    def __init__(self, root: Any, graphs: list[Graph]) -> None:
        self._root, self._graphs = root, graphs
        self._model = schema.ModelT(version=root.Version(), subgraphs=[], buffers=[schema.BufferT()], metadata=[])
        self._codes: dict[int, int] = {}
        self._called: dict[int, int] = {}
        self._buffers = {0: 0}

    def add_graph(
        self, index: int, positions: Sequence[int], inputs: Sequence[int], outputs: Sequence[int], aliases: Any = None
    ) -> Any:
        source, table = self._graphs[index], self._root.Subgraphs(index)
        graph = schema.SubGraphT(name=table.Name(), tensors=[], operators=[])
        self._model.subgraphs.append(graph)
        places = {-1: -1}

        def place_of(old: int) -> int:
            if (old := (aliases or {}).get(old, old)) not in places:
                tensor, places[old] = copy.copy(source.tensors[old]), len(graph.tensors)
                graph.tensors.append(tensor)
                tensor.buffer = self._buffer(tensor.buffer, source.data[old])
                if isinstance(getattr(tensor.quantization, "details", None), schema.BlockwiseQuantizationT):
                    tensor.quantization = copy.deepcopy(tensor.quantization)
                    blocks = tensor.quantization.details
                    blocks.scales, blocks.zeroPoints = place_of(blocks.scales), place_of(max(blocks.zeroPoints, -1))
            return places[old]

        graph.inputs = list(map(place_of, inputs))
        for position in positions:
            entry, operation = schema.OperatorT.InitFromObj(table.Operators(position)), source.operations[position]
            entry.opcodeIndex = self._codes.setdefault(entry.opcodeIndex, len(self._codes))
            entry.inputs, entry.outputs = list(map(place_of, operation.inputs)), list(map(place_of, operation.outputs))
            entry.intermediates = list(map(place_of, operation.intermediates)) or None
            if operation.is_custom:
                entry.customOptions = np.frombuffer(operation.options, np.uint8)
                entry.largeCustomOptionsOffset = entry.largeCustomOptionsSize = 0
            options = entry.builtinOptions or entry.builtinOptions2
            for field in (field for field in dir(options) if callees(operation) and field.endswith("SubgraphIndex")):
                setattr(options, field, self._callee(getattr(options, field)))
            graph.operators.append(entry)
        graph.outputs = list(map(place_of, outputs))
        return graph

    def finish(self) -> Cut:
        model, root = self._model, self._root
        model.operatorCodes = [schema.OperatorCodeT.InitFromObj(root.OperatorCodes(index)) for index in self._codes]
        for entry in map(root.Metadata, range(root.MetadataLength())):
            if text(entry.Name()) in KEPT_METADATA and entry.Buffer() < root.BuffersLength():
                data = np.array(integers(schema.BufferT.InitFromObj(root.Buffers(entry.Buffer())).data), np.uint8)
                model.metadata.append(schema.MetadataT(entry.Name(), self._buffer(entry.Buffer(), data)))
        stored = [tensor.quantization for graph in model.subgraphs for tensor in graph.tensors if tensor.quantization]
        vectors = [vector for one in stored for vector in (one.scale, one.zeroPoint) if isinstance(vector, np.ndarray)]
        return Cut(packed(model), {}, [*(buffer.data for buffer in model.buffers[1:]), *vectors])

    def _buffer(self, old: int, data: np.ndarray) -> int:
        if len(data) and old not in self._buffers:
            self._buffers[old] = len(self._model.buffers)
            self._model.buffers.append(AlignedBuffer(data=data))
        return self._buffers.get(old, 0)

    def _callee(self, index: int) -> int:
        if index not in self._called:
            graph, self._called[index] = self._graphs[index], len(self._model.subgraphs)
            self.add_graph(index, range(len(graph.operations)), graph.inputs, graph.outputs)
        return self._called[index]
