"""Walking a model's graphs, branches and functions, node by node."""

import contextlib
import inspect
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, defs

from nnkit import ops
from nnkit.errors import InputError, ModelError, NnkitError, UnsupportedError
from nnkit.formats.onnx import functions
from nnkit.formats.onnx.draft import Draft
from nnkit.formats.onnx.inputs import Rebatch
from nnkit.formats.onnx.node import Node, refuse
from nnkit.formats.onnx.operators import CONVERTERS, KEEP_QUANTIZATION
from nnkit.formats.onnx.structure import domain_of, in_execution_order, label, qualified_type, with_nested
from nnkit.limits import limits
from nnkit.ops.base import require
from nnkit.tensor import Tensor

CustomOperators = Mapping[str, Callable[..., ops.Operator]]
Arguments = Sequence[Tensor | None]
# What numpy, protobuf and Python raise at values that make no sense.
NONSENSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Scope:
    tensors: MutableMapping[str, Tensor]
    opsets: functions.Opsets
    depth: int = 0
    in_function: bool = False  # where names are the function's own, and mean nothing to the user


class Translation:
    """Adds a model's layers to a draft."""

    def __init__(self, model: ModelProto, draft: Draft, custom: CustomOperators, rebatch: Rebatch | None) -> None:
        self._draft = draft
        self._custom = custom
        self._rebatch = rebatch
        self._functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
        self._nodes_read = 0

    def graph(self, graph: GraphProto, scope: Scope) -> list[Tensor]:
        """The graph's outputs."""
        named = [(entry.name, entry) for entry in graph.initializer]
        for name, entry in (*named, *((sparse.values.name, sparse) for sparse in graph.sparse_initializer)):
            scope.tensors[name] = self._draft.constant(str(name), self._draft.store.array(entry))
        self._nodes(graph.node, scope)
        return [self._look_up(output.name, scope, "The graph's list of outputs") for output in graph.output]

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        limits.check("nesting", scope.depth, "The depth of graphs and functions within one another")
        self._nodes_read += len(nodes)
        limits.check("layers", self._nodes_read, "The number of layers")
        ordered = in_execution_order(nodes)
        if not all(self._is_known(proto, scope.opsets) for proto in nodes):
            self._refuse_unknown(nodes, scope.opsets)
        for proto in ordered:
            self._node(proto, scope)

    def _node(self, proto: NodeProto, scope: Scope) -> None:
        name, since = label(proto), len(self._draft)
        inputs = [self._look_up(entry, scope, f"Layer {name!r}") if entry else None for entry in proto.input]
        opset = scope.opsets.get(domain_of(proto.domain), 1)
        node = Node(name, opset, tuple(proto.output), self._draft, self._rebatch)
        with _blaming(proto):
            results = self._convert(node, proto, inputs, scope)
            outputs = (results,) if isinstance(results, Tensor) else results
            require(not any(proto.output[len(outputs) :]), f"it makes {len(outputs)} outputs, not {len(proto.output)}")
        for output_name, tensor in zip(proto.output, outputs, strict=False):
            if output_name:
                require(output_name not in self._draft.inputs or scope.depth, f"Layer {name!r} writes an input")
                scope.tensors[output_name] = tensor
                if not scope.in_function:
                    self._draft.name_tensor(tensor, output_name, since)

    def _convert(self, node: Node, proto: NodeProto, inputs: Arguments, scope: Scope) -> Any:
        kind, since = qualified_type(proto), len(self._draft)
        schema = functions.schema_of(proto, scope.opsets)
        _check_attributes(proto, schema)
        attributes = {entry.name: self._draft.store.attribute(entry) for entry in proto.attribute}
        factory = self._custom_factory(proto)
        if not factory and (function := self._own_function(proto)):
            return self._call(function, proto, inputs, scope)
        if kind == "If":
            return self._branch(node, scope, *inputs, **attributes)
        if kind not in KEEP_QUANTIZATION:
            inputs = [tensor and node.quantized_as(tensor, None) for tensor in inputs]
        if factory:
            results = node.apply(_custom_operator(factory, attributes), *inputs)
        elif kind in CONVERTERS:
            results = _call_converter(CONVERTERS[kind], node, inputs, attributes)
        else:
            assert schema
            results = self._call(functions.standard_body(schema, proto, inputs), proto, inputs, scope)
        self._draft.name_layer(node.name, since)
        return results

    def _call(self, function: FunctionProto, proto: NodeProto, inputs: Arguments, scope: Scope) -> list[Tensor]:
        given = {name: tensor for name, tensor in zip(function.input, inputs, strict=False) if tensor}
        opsets = {**scope.opsets, **functions.opsets_of(function.opset_import)}
        inner = Scope(given, opsets, scope.depth + 1, in_function=True)
        self._nodes(functions.instantiate(function, proto, set(function.input) - set(given)), inner)
        # A body need not define the outputs that its caller leaves out.
        wanted = zip(function.output, proto.output, strict=False)
        return [self._look_up(name, inner, "The function") if outer else None for name, outer in wanted]  # type: ignore[misc]

    def _branch(
        self, node: Node, scope: Scope, condition: Any, then_branch: GraphProto, else_branch: GraphProto
    ) -> list[Tensor]:
        def run(graph: GraphProto) -> list[Tensor]:
            return self.graph(
                graph, Scope(ChainMap({}, scope.tensors), scope.opsets, scope.depth + 1, scope.in_function)
            )

        if condition.is_constant:
            return run(then_branch if node.number(condition, "condition") else else_branch)
        pairs = list(zip(run(then_branch), run(else_branch), strict=True))
        refuse(any(a.shape != b.shape for a, b in pairs), "a variable condition between branches of different shapes")
        return [node.apply(ops.Select(), node.reshape(condition, ()), *pair) for pair in pairs]

    def _look_up(self, name: str, scope: Scope, reader: str) -> Tensor:
        if name not in scope.tensors:
            raise ModelError(f"{reader} reads {name!r}, which nothing in the model defines")
        return self._draft.current(scope.tensors[name])

    def _custom_factory(self, proto: NodeProto) -> Callable[..., ops.Operator] | None:
        return self._custom.get(qualified_type(proto)) or self._custom.get(proto.op_type)

    def _own_function(self, proto: NodeProto) -> FunctionProto | None:
        return self._functions.get((proto.domain, proto.op_type, proto.overload))

    def _is_known(self, proto: NodeProto, opsets: functions.Opsets) -> bool:
        kind = qualified_type(proto)
        if kind == "If" or kind in CONVERTERS or self._custom_factory(proto) or self._own_function(proto):
            return True
        return functions.has_body(functions.schema_of(proto, opsets))

    def _refuse_unknown(self, nodes: Iterable[NodeProto], opsets: functions.Opsets) -> None:
        unknown = defaultdict(list)
        others = (proto for function in self._functions.values() for proto in function.node)
        for proto in with_nested((*nodes, *others)):
            if not self._is_known(proto, opsets):
                unknown[qualified_type(proto)].append(str(label(proto)))
        lines = "".join(f"\n  {kind}: {', '.join(layers)}" for kind, layers in unknown.items())
        raise UnsupportedError(
            f"The model has operators that nnkit does not know:{lines}\nYou can define them with `operators=`."
        )


@contextlib.contextmanager
def _blaming(proto: NodeProto) -> Iterator[None]:
    """Names the innermost layer in any error."""
    where = f"Layer {label(proto)!r} ({qualified_type(proto)})"
    try:
        yield
    except NnkitError as error:
        if str(error).startswith("Layer "):
            raise
        # An index that folding finds out of range is the model's fault.
        raise (ModelError if isinstance(error, InputError) else type(error))(f"{where}: {error}") from None
    except NONSENSE as error:
        raise ModelError(f"{where} has inputs or attributes that do not fit it: {error}") from error


def _check_attributes(proto: NodeProto, schema: defs.OpSchema | None) -> None:
    declared = schema.attributes if schema and proto.attribute else {}
    for attribute in proto.attribute:
        if attribute.name in declared:
            expected = declared[attribute.name].type
            require(attribute.type == int(expected), f"its attribute {attribute.name!r} must be {expected.name}")


def _call_converter(converter: Callable[..., Any], node: Node, inputs: Arguments, attributes: Mapping[str, Any]) -> Any:
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    try:
        inspect.signature(converter).bind(node, *given, **attributes)
    except TypeError as error:
        raise ModelError(f"it cannot take {len(given)} inputs and the attributes {list(attributes)}: {error}") from None
    return converter(node, *given, **attributes)


def _custom_operator(factory: Callable[..., ops.Operator], attributes: Mapping[str, Any]) -> ops.Operator:
    operator = factory(**attributes)
    require(isinstance(operator, ops.Operator), f"its entry in `operators` gave {operator!r}, not an nk.ops.Operator")
    return operator
