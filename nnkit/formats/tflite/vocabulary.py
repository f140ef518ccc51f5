"""The schema's enumerations, in nnkit's terms."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.ops.fused import FusedActivation


def names_of(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = names_of(schema.BuiltinOperator)
TYPE_NAMES = names_of(schema.TensorType)

DTYPES: dict[int, np.dtype] = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in ("float16", "float32", "float64", "complex64", "bool", "int8", "int16", "int32", "int64", "uint8")
}

ACTIVATIONS: dict[int, FusedActivation] = {
    schema.ActivationFunctionType.NONE: None,
    schema.ActivationFunctionType.RELU: "relu",
    schema.ActivationFunctionType.RELU6: "relu6",
    schema.ActivationFunctionType.RELU_N1_TO_1: "relu_n1_to_1",
}
