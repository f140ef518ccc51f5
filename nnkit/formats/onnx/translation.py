"""Walking a model's graphs, branches and functions, node by node."""

import contextlib
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from nnkit.errors import NONSENSE, InputError, ModelError, NnkitError, UnsupportedError, printable
from nnkit.formats.onnx import functions, standard
from nnkit.formats.onnx.cutting import hint_without
from nnkit.formats.onnx.emitter import OnnxEmitter
from nnkit.formats.onnx.inputs import Rebatch
from nnkit.formats.onnx.node import Node, Value, refuse
from nnkit.formats.onnx.operators import CONVERTERS, KEEP_QUANTIZATION, NEED_STATIC_SIZES
from nnkit.formats.onnx.structure import Opsets, domain_of, in_execution_order, label, opsets_of, qualified_type, reads
from nnkit.formats.onnx.vocabulary import Vocabulary
from nnkit.limits import limits
from nnkit.ops import Operator
from nnkit.ops.base import require
from nnkit.tensor import Tensor

_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Scope:
    values: MutableMapping[str, Value]
    opsets: Opsets
    depth: int = 0
    in_function: bool = False  # where names are the function's own, and mean nothing to the user


class Translation:
    """Adds a model's layers to a emitter."""

    def __init__(self, emitter: OnnxEmitter, vocabulary: Vocabulary, rebatch: Rebatch | None) -> None:
        self._emitter = emitter
        self._vocabulary = vocabulary
        self._rebatch = rebatch

    def graph(self, graph: GraphProto, scope: Scope) -> list[Value]:
        """The graph's outputs."""
        dense = ((entry.name, entry) for entry in graph.initializer)
        for name, entry in (*dense, *((entry.values.name, entry) for entry in graph.sparse_initializer)):
            scope.values[name] = self._emitter.constant(str(name), self._emitter.store.array(entry))
        self._nodes(graph.node, scope, None if scope.depth else graph)
        return [self._look_up(output.name, scope, "An output of the graph") for output in graph.output]

    def _subgraph(self, graph: GraphProto, outer: Scope, *arguments: Value) -> list[Value]:
        """A branch or a loop's body, which sees the names around it too."""
        given = dict(zip((entry.name for entry in graph.input), arguments, strict=True))
        return self.graph(graph, replace(outer, values=ChainMap(given, outer.values), depth=outer.depth + 1))

    def _call(self, function: FunctionProto, proto: NodeProto, inputs: Sequence[Any], outer: Scope) -> list[Any]:
        given = {name: value for name, value in zip(function.input, inputs, strict=False) if value is not None}
        opsets = {**outer.opsets, **opsets_of(function.opset_import)}
        scope = Scope(given, opsets, outer.depth + 1, in_function=True)
        self._nodes(functions.instantiate(function, proto, set(function.input) - set(given)), scope)
        # A body need not define the outputs that its caller leaves out.
        outputs = zip(function.output, proto.output, strict=False)
        return [self._look_up(name, scope, "An output of the function") if used else None for name, used in outputs]

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope, main: GraphProto | None = None) -> None:
        limits.check("nesting", scope.depth, "The depth of graphs and functions within one another")
        self._emitter.count_nodes(len(nodes) + bool(scope.depth))
        ordered = in_execution_order(nodes)
        self._vocabulary.check(nodes, scope.opsets)
        last_readers = {name: proto for proto in ordered for name in reads(proto)} if main else {}
        for output in main.output if main else ():
            last_readers.pop(output.name, None)
        for proto in ordered:
            try:
                self._node(proto, scope)
            except UnsupportedError as error:
                raise UnsupportedError(f"{error}{hint_without(main, [proto]) if main else ''}") from None
            for name in reads(proto) if main else ():
                if last_readers.get(name) is proto:  # packed weights would stay beside their unpacked form
                    scope.values.pop(name, None)

    def _node(self, proto: NodeProto, scope: Scope) -> None:
        name, since = label(proto), len(self._emitter)
        if not scope.depth and (taken := [output for output in proto.output if output in scope.values]):
            raise ModelError(f"Layer {name!r} writes {taken[0]!r}, which is an input or a constant of the model")
        inputs = [self._look_up(entry, scope, f"Layer {name!r}") if entry else None for entry in proto.input]
        node = Node(
            name, scope.opsets.get(domain_of(proto.domain), 1), tuple(proto.output), self._emitter, self._rebatch
        )
        with _blaming(proto):
            results = self._convert(node, proto, inputs, scope)
            outputs = results if isinstance(results, tuple | list) else (results,)
            require(not any(proto.output[len(outputs) :]), f"it makes {len(outputs)} outputs, not {len(proto.output)}")
        for output_name, value in zip(proto.output, outputs, strict=False):
            if output_name:
                scope.values[output_name] = value
            if output_name and isinstance(value, Tensor) and not scope.in_function:
                self._emitter.name_tensor(value, output_name, since, not scope.depth)

    def _convert(self, node: Node, proto: NodeProto, inputs: Sequence[Any], scope: Scope) -> Any:
        if function := self._vocabulary.function(proto):
            return self._call(function, proto, inputs, scope)
        kind, since, schema = qualified_type(proto), len(self._emitter), standard.schema_of(proto, scope.opsets)
        if schema and not self._vocabulary.custom(proto):
            standard.check_types(schema, proto, inputs)
        attributes = {entry.name: self._attribute(entry, scope) for entry in proto.attribute}
        is_bounded = any(isinstance(x, Tensor) and x.name in self._emitter.extents for x in inputs)
        refuse(is_bounded and kind in NEED_STATIC_SIZES, "it on a tensor whose size depends on the data")
        if kind not in KEEP_QUANTIZATION:
            inputs = [node.quantized_as(x, None) if isinstance(x, Tensor) else x for x in inputs]
        if factory := self._vocabulary.custom(proto):
            refuse(None in _without_trailing_gaps(inputs), "leaving out an input of your own operator before its last")
            results = node.apply(_custom_operator(factory, attributes), *inputs)
        elif kind in CONVERTERS:
            results = _call_converter(CONVERTERS[kind], node, inputs, attributes)
        else:
            results = self._call(standard.body_of(schema, proto, inputs), proto, inputs, scope)
        if not any(entry.HasField("g") for entry in proto.attribute):  # the layers in there have names of their own
            self._emitter.name_layer(node.name, since)
        return results

    def _attribute(self, proto: AttributeProto, scope: Scope) -> Any:
        """A graph becomes a function that adds its layers."""
        return partial(self._subgraph, proto.g, scope) if proto.HasField("g") else self._emitter.store.attribute(proto)

    def _look_up(self, name: str, scope: Scope, reader: str) -> Value:
        if name not in scope.values:
            raise ModelError(f"{reader} reads {name!r}, which nothing in the model defines")
        if (value := scope.values[name]) is None:
            raise UnsupportedError(f"{reader} reads {name!r}, an optional output that nnkit does not compute")
        return self._emitter.current(value) if isinstance(value, Tensor) else value


@contextlib.contextmanager
def _blaming(proto: NodeProto) -> Iterator[None]:
    """Names the innermost layer in any error."""
    where = f"Layer {label(proto)!r} ({printable(qualified_type(proto))})"
    try:
        yield
    except NnkitError as error:
        if str(error).startswith("Layer "):
            raise
        # An index that folding finds out of range is the model's fault.
        raise (ModelError if isinstance(error, InputError) else type(error))(f"{where}: {error}") from None
    except MemoryError as error:
        raise ModelError(f"{where} needs more memory than there is: {error}") from None
    except NONSENSE as error:
        raise ModelError(f"{where} has inputs or attributes that do not fit it: {error}") from error


def _without_trailing_gaps(inputs: Sequence[Any]) -> list[Any]:
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    return given


def _call_converter(
    converter: Callable[..., Any], node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    given = _without_trailing_gaps(inputs)
    try:
        _signature(converter).bind(node, *given, **attributes)
    except TypeError as error:
        raise ModelError(f"it cannot take {len(given)} inputs and the attributes {list(attributes)}: {error}") from None
    return converter(node, *given, **attributes)


def _custom_operator(factory: Callable[..., Operator], attributes: Mapping[str, Any]) -> Operator:
    operator = factory(**attributes)
    require(isinstance(operator, Operator), f"its entry in `operators` gave {operator!r}, not an nk.ops.Operator")
    return operator
