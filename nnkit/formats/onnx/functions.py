"""Expanding a call to a function: an operator that other operators define."""

from collections.abc import Collection, Sequence

from onnx import AttributeProto, FunctionProto, NodeProto

from nnkit.formats.onnx.structure import label, with_nested


def instantiate(function: FunctionProto, call: NodeProto, absent: Collection[str]) -> Sequence[NodeProto]:
    """The function's nodes, named after the call, with its attributes filled in and the `absent` inputs left out."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    nodes = FunctionProto(node=function.node).node
    for node in list(with_nested(nodes)):
        node.name = f"{label(call)}/{node.name or node.op_type}"
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                _assign(attribute, given[attribute.ref_attr_name])
            elif attribute.ref_attr_name:
                del node.attribute[index]
    return nodes


def _assign(attribute: AttributeProto, value: AttributeProto) -> None:
    name = attribute.name
    attribute.CopyFrom(value)
    attribute.name = name
