"""Writing a TOSA graph, one operator at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from tosa_tools import tosa_serializer as ts

from nnkit.tensor import Shape

DTYPES = {
    np.dtype(np.bool_): ts.DType.BOOL,
    np.dtype(np.int8): ts.DType.INT8,
    np.dtype(np.uint8): ts.DType.INT8,  # TOSA's integers have no sign; only RESCALE can read one as unsigned
    np.dtype(np.int16): ts.DType.INT16,
    np.dtype(np.int32): ts.DType.INT32,
    np.dtype(np.float32): ts.DType.FP32,
}
PROPAGATE_NAN = ts.NanPropagationMode.PROPAGATE


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: np.dtype


class TosaGraph:
    """Names are generated, so none from a model reaches the serializer."""

    def __init__(self) -> None:
        self._serializer = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self._block = self._serializer.currRegion.currBasicBlock
        self._count = 0
        self.operators: list[str] = []

    def input(self, shape: Shape, dtype: DTypeLike) -> Value:
        value = self._tensor(shape, dtype)
        self._block.addInput(value.name)
        return value

    def output(self, value: Value) -> None:
        self._block.addOutput(value.name)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(values, dtype, order="C")
        value = self._tensor(array.shape, array.dtype, array)
        self._operator("CONST", [], value)
        return value

    def shape(self, sizes: Sequence[int]) -> Value:
        value = Value(self._name(), (len(sizes),), np.dtype(np.int64))
        self._block.addShape(value.name, len(sizes), np.array(sizes, np.int64))
        self._operator("CONST_SHAPE", [], value)
        return value

    def apply(self, operator: str, inputs: Sequence[Value], shape: Shape, dtype: DTypeLike, *attributes: Any) -> Value:
        """`attributes` are the operator's, in the specification's order."""
        value = self._tensor(shape, dtype)
        self._operator(operator, inputs, value, *attributes)
        self.operators.append(operator)
        return value

    def serialize(self) -> bytes:
        return bytes(self._serializer.serialize())

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def _tensor(self, shape: Shape, dtype: DTypeLike, data: np.ndarray | None = None) -> Value:
        value = Value(self._name(), tuple(shape), np.dtype(dtype))
        self._block.addTensor(value.name, list(shape), DTYPES[value.dtype], data)
        return value

    def _operator(self, operator: str, inputs: Sequence[Value], output: Value, *attributes: Any) -> None:
        code, table = getattr(ts.Op, operator), ts.TosaSerializerAttribute()
        table.setAttribute(code, *attributes)
        self._block.addOperator(code, [value.name for value in inputs], [output.name], table)
