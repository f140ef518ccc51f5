"""Cutting parts out of an ONNX file, with its nodes' own opsets, attributes and constants."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from nnkit.formats.cutting import Cut, FileOperator, Listing
from nnkit.formats.onnx.cutting import true_inputs
from nnkit.formats.onnx.structure import in_execution_order, label, reads, stored_tensors, with_nested
from nnkit.formats.onnx.values import external_place
from nnkit.graph import Names, Origin

if TYPE_CHECKING:
    from nnkit.formats.parts import End

MEASURED_INPUT = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
MOST_INLINED = 2**30  # bytes of external data that a part takes into its file. Protobuf holds twice that.


class OnnxListing(Listing):
    def __init__(self, origin: Origin) -> None:
        self._model, self._data = ModelProto.FromString(origin.file.content), origin.data
        graph = self._model.graph
        self._nodes = in_execution_order(graph.node)
        self.operators = list(map(_listed, self._nodes))
        self.inputs, self.outputs = ([entry.name for entry in side] for side in (true_inputs(graph), graph.output))
        self.hidden, self.aliases = set(), {}  # a state is an input with a default
        self._constants = {entry.name: entry for entry in graph.initializer}
        self._declared = {entry.name: entry for entry in (*graph.value_info, *graph.input)}
        self._writers = {name: node for node in self._nodes for name in node.output}
        self._readers = defaultdict(list)
        for node in self._nodes:
            for name in reads(node):
                self._readers[name].append(node)
        self._names = {*self._writers, *self._constants, *self._declared}

    def is_framed(self, key: str) -> bool:
        """On x86, ONNX Runtime computes on int8 only where a tensor runs from a QuantizeLinear to a DequantizeLinear.

        A layer that was simply cut out would run in float, and hide whatever its integer kernel does wrong.
        """
        frame = [self._writers.get(key, NodeProto()), *self._readers[key]]
        if key in self.outputs or [node.op_type for node in frame] != ["QuantizeLinear", "DequantizeLinear"]:
            return False
        if len(self._readers[frame[1].output[0]]) + (frame[1].output[0] in self.outputs) != 1:  # each gets its own
            return False
        into, out_of = ([self._scalar(name) for name in node.input[1:]] for node in frame)
        return into == out_of and all(into) and into[0][0] == TensorProto.FLOAT

    def _scalar(self, name: str) -> tuple[object, ...]:
        """A constant's type and value, if it is a single number."""
        if (one := self._constants.get(name)) is None or one.dims:
            return ()
        return one.data_type, one.raw_data, *one.float_data, *one.int32_data

    def cut(self, positions: Sequence[int], inputs: Sequence["End"], outputs: Sequence["End"]) -> Cut:
        whole = self._model
        model = ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
        graph, names = model.graph, Names(self._names if any(end.is_real for end in (*inputs, *outputs)) else ())
        graph.name = whole.graph.name or "part"
        branches = any(self._nodes[position].op_type == "If" for position in positions)
        for end in inputs:
            is_declared = end.key in self.inputs or (branches and end.key in self._declared and not end.is_real)
            graph.input.append(self._declared[end.key] if is_declared else _declared(end, names))
            if branches and not is_declared:  # a branch that is never taken may not fit the real shape
                graph.input[-1].type.tensor_type.ClearField("shape")
            if end.is_real:
                graph.node.append(self._writers[end.key])
                graph.node[-1].input[0] = graph.input[-1].name
        graph.node.extend(self._nodes[position] for position in positions)
        for end in outputs:
            graph.output.append(_declared(end, names))
            if end.is_real:
                graph.node.append(self._readers[str(end.key)][0])
                graph.node[-1].output[0] = graph.output[-1].name
        read = {name for node in graph.node for name in reads(node)} - {end.key for end in inputs}
        constants = [entry for name, entry in self._constants.items() if name in read]
        graph.initializer.extend(constants)
        graph.sparse_initializer.extend(one for one in whole.graph.sparse_initializer if one.values.name in read)
        graph.input.extend(entry for entry in whole.graph.input if entry.name in read)  # as old files list weights
        inner = {name for node in graph.node for name in node.output} - {entry.name for entry in graph.output}
        graph.value_info.extend(self._declared[name] for name in sorted(inner & self._declared.keys()))
        if {node.domain for node in with_nested(graph.node)} & {function.domain for function in whole.functions}:
            model.functions.extend(whole.functions)
        return self._with_data(model)

    def _with_data(self, model: ModelProto) -> Cut:
        external = [tensor for tensor in stored_tensors(model) if tensor.data_location == TensorProto.EXTERNAL]
        data = {place: self._data[place] for place in map(external_place, external) if place in self._data}
        if sum(map(len, data.values())) <= MOST_INLINED:
            for tensor in external:
                tensor.raw_data = data.get(external_place(tensor), b"")
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            data = {}
        borrowed = [tensor.raw_data or tensor.SerializeToString() for tensor in stored_tensors(model)]
        return Cut(model.SerializeToString(), data, borrowed)


def _listed(node: NodeProto) -> FileOperator:
    read = reads(node)
    measured = [read.pop(place)] if (place := MEASURED_INPUT.get(node.op_type)) is not None else []
    return FileOperator(label(node), node.op_type, read, measured, list(filter(None, node.output)))


def _declared(end: "End", names: Names) -> ValueInfoProto:
    name = names.claim(f"{end.key}/real") if end.is_real else str(end.key)
    shape = [None if axis == end.open_axis else size for axis, size in enumerate(end.info.shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(end.info.dtype), shape)
