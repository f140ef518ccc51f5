"""Operators that are defined by other operators: the model's own functions, and the standard's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs

from nnkit.errors import ModelError
from nnkit.formats.onnx.structure import domain_of, label, with_nested
from nnkit.tensor import Tensor

Opsets = Mapping[str, int]


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def schema_of(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    domain = domain_of(node.domain)
    try:
        return defs.get_schema(node.op_type, min(opsets.get(domain, 1), defs.onnx_opset_version()), domain)
    except defs.SchemaError:
        return None


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(schema: Any, node: NodeProto, inputs: Sequence[Tensor | None]) -> FunctionProto:
    """The newest body of this version of the operator, with its attributes' defaults."""
    if versions := schema.context_dependent_function_opset_versions:
        types = [_type_of(tensor).SerializeToString() for tensor in inputs]
        content = schema.get_context_dependent_function_with_opset_version(
            max(versions), node.SerializeToString(), types
        )
    else:
        content = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    if not content:
        raise ModelError("its inputs or attributes are not valid")
    body = FunctionProto.FromString(content)
    body.attribute_proto.extend(entry.default_value for entry in schema.attributes.values() if entry.default_value.name)
    return body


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


def _type_of(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
