"""What the ONNX standard says of an operator: its types and, for some, a body of simpler operators."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, TypeProto, defs

from nnkit.errors import ModelError
from nnkit.formats.onnx.structure import Opsets, domain_of
from nnkit.formats.onnx.values import TYPE_NAMES
from nnkit.ops.base import require
from nnkit.tensor import Tensor


def schema_of(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    domain = domain_of(node.domain)
    try:
        return defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except defs.SchemaError:
        return None


def check_types(schema: Any, node: NodeProto, inputs: Sequence[object]) -> None:
    declared = schema.attributes if node.attribute else {}
    for attribute in node.attribute:
        if attribute.name in declared:
            expected = declared[attribute.name].type
            require(attribute.type == int(expected), f"its attribute {attribute.name!r} must be {expected.name}")
    for formal, given in zip(schema.inputs, inputs, strict=False):
        if isinstance(given, Tensor):
            kind = TYPE_NAMES[onnx.helper.np_dtype_to_tensor_dtype(given.dtype)]
            require(f"tensor({kind})" in formal.types, f"its input {formal.name} cannot be {given.dtype}")


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: NodeProto, inputs: Sequence[Tensor | None]) -> FunctionProto:
    """The newest body of this version of the operator, with its attributes' defaults."""
    unknown = [attribute.name for attribute in node.attribute if attribute.name not in schema.attributes]
    require(not unknown, f"it has no attributes {unknown} in this opset")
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


def _type_of(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
