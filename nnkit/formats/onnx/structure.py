"""The order of a graph's nodes, and the graphs within them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import ModelProto, NodeProto, OperatorSetIdProto, TensorProto

from nnkit.errors import ModelError

Opsets = Mapping[str, int]  # versions by domain


def label(node: NodeProto) -> str:
    """The name of the node's layer."""
    return node.name or next(filter(None, node.output), node.op_type)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def qualified_type(node: NodeProto) -> str:
    """Such as "Conv" or "com.microsoft.QLinearAdd"."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def with_nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their branches and bodies at any depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from with_nested(attribute.g.node)


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The weights and the attributes, of the graph and its functions, at any depth."""
    nodes = with_nested([*model.graph.node, *(node for function in model.functions for node in function.node)])
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for graph in (model.graph, *(attribute.g for attribute in attributes)):
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    yield from (tensor for attribute in attributes for tensor in (attribute.t, *attribute.tensors))


def reads(node: NodeProto) -> list[str]:
    """The names that the node reads, with those of its branches and bodies."""
    inner = list(with_nested([node]))
    returned = (output.name for each in inner for attribute in each.attribute for output in attribute.g.output)
    return [name for name in (*(name for each in inner for name in each.input), *returned) if name]


def in_execution_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The file's own order, wherever that is valid. Tools that edit models often leave it invalid."""
    writers = _writers(nodes)
    waits = [{writers[name] for name in reads(node) if name in writers} for node in nodes]
    readers = defaultdict(list)
    for index, needed in enumerate(waits):
        for writer in needed:
            readers[writer].append(index)
    ready, ordered = [index for index, needed in enumerate(waits) if not needed], []
    while ready:
        done = heapq.heappop(ready)
        ordered.append(nodes[done])
        for index in readers[done]:
            waits[index].remove(done)
            if not waits[index]:
                heapq.heappush(ready, index)
    if stuck := [label(node) for node, needed in zip(nodes, waits, strict=True) if needed]:
        raise ModelError(f"The graph has a cycle, which holds up the layer {stuck[0]!r}")
    return ordered


def _writers(nodes: Sequence[NodeProto]) -> dict[str, int]:
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        if not all(isinstance(text, str) for text in (node.name, node.op_type, node.domain, *node.output)):
            raise ModelError("The model is damaged: a name in it is not text")
        for name in filter(None, node.output):
            if name in writers:
                raise ModelError(f"Layers {label(nodes[writers[name]])!r} and {label(node)!r} both write {name!r}")
            writers[name] = index
    return writers
