"""What TOSA 1.0 allows at level 8K. The reference model checks only some of it."""

import numpy as np

from nnkit.errors import UnsupportedError

MAX_RANK = 6
MAX_KERNEL = MAX_STRIDE = 8192
MAX_SCALE = 256
MAX_BYTES = 2**31 - 1
MAX_TENSOR_LIST = 64
MAX_SHIFT = 62  # of RESCALE

INT48 = np.dtype(np.int64)  # the accumulator of 16-bit data; TOSA has no int64
TYPE_NAMES = {
    "bool": "BOOL",
    "int8": "INT8",
    "uint8": "INT8",  # TOSA's integers have no sign; only RESCALE can read one as unsigned
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT48",
    "float16": "FP16",
    "float32": "FP32",
}

_FLOAT = "float16 float32"
_INTEGER = "int8 int16 int32"
_WIDE = f"int32 {_FLOAT}"
_NARROW = f"int8 int16 {_FLOAT}"
_NUMBER = f"{_INTEGER} {_FLOAT}"

_OPERATORS_BY_TYPES = {
    _FLOAT: "CEIL COS ERF EXP FLOOR LOG RECIPROCAL REDUCE_PRODUCT RSQRT SIGMOID SIN TANH",
    _INTEGER: "ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR LOGICAL_LEFT_SHIFT",
    _WIDE: "ABS ADD EQUAL GREATER GREATER_EQUAL MAXIMUM MINIMUM MUL REDUCE_SUM SUB",
    _NARROW: "ARGMAX AVG_POOL2D CLAMP CONV2D CONV3D DEPTHWISE_CONV2D MATMUL MAX_POOL2D RESIZE TRANSPOSE_CONV2D",
    _NUMBER: "GATHER NEGATE REDUCE_MAX REDUCE_MIN SCATTER",
    f"bool {_NUMBER}": "CAST CONCAT IDENTITY PAD RESHAPE REVERSE SLICE TILE TRANSPOSE",
    f"uint8 int64 {_INTEGER}": "RESCALE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGICAL_XOR REDUCE_ALL REDUCE_ANY SELECT",
    "int8 int16": "TABLE",
    "int32": "CLZ INTDIV",
    "float32": "RFFT2D",
}
# The types that each operator in use takes as its first input. MUL takes narrower ones too, but widens its result.
INPUT_TYPES = {name: types.split() for types, names in _OPERATORS_BY_TYPES.items() for name in names.split()}


class Inexpressible(UnsupportedError):
    """TOSA cannot express a layer. The message is the reason that the placement shows."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Inexpressible(reason)


def within_level(what: str, value: float, limit: int) -> None:
    need(value <= limit, f"TOSA's level 8K allows {what} of at most {limit}, not {value:.10g}")
