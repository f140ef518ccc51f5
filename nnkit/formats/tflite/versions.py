"""The version of each written operator. It makes an older runtime refuse what it would misread, such as a dilation."""

from typing import Any

import numpy as np

from nnkit.formats.tflite.write_operators import Written
from nnkit.tensor import Tensor

# For each operator, the version that brought in each feature. A bare type is that of the operator's data.
_GROUPS: dict[str, dict[str, int]] = {
    "ARG_MAX ARG_MIN": {"int8": 2, "bool": 3},
    "AVERAGE_POOL_2D CONCATENATION GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN "
    "RELU6 RSQRT SOFTMAX TANH TOPK_V2": {"int8": 2, "int16": 3},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {"int8": 2, "rank 3": 3, "int16": 4},
    "DEPTH_TO_SPACE GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM": {
        "int8": 2
    },
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": {"int8": 2, "int16": 2},
    "MAXIMUM MINIMUM": {"int8": 2, "broadcast above rank 4": 3, "int16": 4},
    "PAD PADV2": {"int8": 2, "int16": 3, "above rank 4": 4, "bool": 5},
    "ABS": {"int8": 2, "uint8": 2, "int16": 3, "plain int16": 4, "int32": 5},
    "ADD": {"int8": 2, "int16": 3, "int64": 4, "plain int16": 5},
    "BATCH_MATMUL": {"int8": 2, "int16": 3, "asymmetricQuantizeInputs": 4},
    "BROADCAST_TO": {"any": 2, "int8": 3, "int16": 3},
    "CAST": {
        f"{side}{dtype}": version
        for dtype, version in {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5}.items()
        for side in ("", "to ")
    },
    "CONV_2D": {
        "int8": 3,
        "int16": 4,
        "hybrid": 2,
        "hybrid per channel": 5,
        "groups": 6,
        "by int4": 7,
        "quantizedBiasType": 8,
    },
    "DEPTHWISE_CONV_2D": {"dilation": 2, "int8": 3, "hybrid": 4, "int16": 5, "hybrid per channel": 6, "by int4": 7},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "per channel": 5, "int4": 6, "int2": 7, "uint4": 8},
    "DIV": {"broadcast above rank 4": 2},
    "EMBEDDING_LOOKUP": {"per channel": 4, "by int4": 4},
    "EQUAL": {"int8": 2, "int16": 5},
    "FLOOR_DIV": {"float32": 2, "int8": 3, "int16": 3},
    "FULLY_CONNECTED": {
        "hybrid": 3,
        "int8": 4,
        "keepNumDims": 5,
        "omitted input": 6,
        "int16": 7,
        "asymmetricQuantizeInputs": 9,
        # It came with no version of its own. Runtimes before 2.10 misread it, and this is the first that they refuse.
        "integer per channel": 10,
        "by int4": 10,
        "quantizedBiasType": 11,
        "hybrid per channel": 12,
        "by int2": 14,
    },
    "GATHER": {"int8": 2, "bool": 3, "int16": 4, "batchDims": 5, "by int16": 6},
    "GATHER_ND": {"int16": 3, "by int16": 4, "bool": 5},
    "GELU": {"int8": 2, "uint8": 2},
    "LEAKY_RELU": {"int16": 2},
    "MUL": {"int8": 2, "rescales up": 3, "int16": 4, "int64": 5, "complex64": 6, "plain int16": 7},
    "NOT_EQUAL": {"int8": 2, "int16": 4},
    "QUANTIZE": {"to int16": 2, "per channel": 3},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "RESIZE_BILINEAR": {"int8": 2, "halfPixelCenters": 3, "int16": 4},
    "RESIZE_NEAREST_NEIGHBOR": {"int8": 2, "alignCorners": 3, "halfPixelCenters": 3, "int16": 4},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "SIGN": {"int32": 2},
    "STRIDED_SLICE": {"int8": 2, "bool": 3, "above rank 4": 4, "uint32": 7},
    "SUB": {"int8": 2, "broadcast above rank 4": 3, "int64": 4, "int16": 5},
    "SVDF": {"hybrid": 2, "int8": 3, "asymmetricQuantizeInputs": 4},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, "above rank 4": 4, "int16": 5, "rank 6": 6},
    "TRANSPOSE_CONV": {"any": 3, "fusedActivationFunction": 4, "quantizedBiasType": 5},  # 3 brought in the bias
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"hybrid": 2, "asymmetricQuantizeInputs": 3},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
}
VERSIONS = {operator: features for operators, features in _GROUPS.items() for operator in operators.split()}


def version_of(written: Written, is_as_loaded: bool = False) -> int:
    """An unchanged TFLite model keeps running wherever its own file ran."""
    if written.custom_options is not None or written.operator not in VERSIONS:
        return 1
    features = _features(written) - ({"integer per channel"} if is_as_loaded else set())
    return max(VERSIONS[written.operator].get(feature, 1) for feature in features)


def _features(written: Written) -> set[str]:
    """The types, the options that are set, and the forms in the table above that the operator has."""
    inputs = [tensor for tensor in written.inputs if isinstance(tensor, Tensor)]
    output: Any = written.outputs[0]
    x, second = inputs[0], inputs[1] if len(inputs) > 1 else inputs[0]
    is_hybrid = x.is_float and second.is_integer and second.bits <= 8
    is_per_channel = any(np.ndim(tensor.scale) for tensor in (x, second, output))
    forms = {
        "above rank 4": x.rank > 4,
        "broadcast above rank 4": x.shape != second.shape and output.rank > 4,
        "dilation": any(name.startswith("dilation") and factor > 1 for name, factor in written.fields.items()),
        "groups": x.shape[-1:] != second.shape[-1:],
        "hybrid": is_hybrid,
        "hybrid per channel": is_hybrid and is_per_channel,
        "integer per channel": x.is_integer and is_per_channel,
        "omitted input": len(inputs) < len(written.inputs),
        "per channel": is_per_channel,
        "plain int16": x.dtype == np.int16 and not x.quantization,
        "rescales up": x.quantization and not is_per_channel and x.scale * second.scale >= output.scale,
    }
    types = {x.dtype.name, f"by {second.dtype}", f"to {output.dtype}"}
    return {"any", f"rank {x.rank}", *types, *(name for name, holds in (forms | written.fields).items() if holds)}
