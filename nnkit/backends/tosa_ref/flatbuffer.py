"""From a graph to a TOSA 1.0 file, through Arm's serializer."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.backends.tosa_ref.graph import Member, Sizes, Value, results_behind
from nnkit.backends.tosa_ref.specification import TYPE_NAMES
from nnkit.graph import Names

SHARED_SIZE = 12


def serialize(inputs: Mapping[Value, str], outputs: Mapping[Value, str]) -> bytes:
    """`inputs` and `outputs` give the boundary its order and its names."""
    return _Writer({**inputs, **outputs}).write(list(inputs), list(outputs))


class _Writer:
    def __init__(self, given_names: Mapping[Value, str]) -> None:
        from tosa_tools import tosa_serializer

        self._ts = tosa_serializer
        self._file = self._ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self._block = self._file.currRegion.currBasicBlock
        self._given_names = given_names
        self._free_names = Names(given_names.values())
        self._declared: dict[object, str] = {}

    def write(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> bytes:
        for value in inputs:
            self._block.addInput(self._name(value))
        for node, results in itertools.groupby(results_behind(outputs, set()), lambda value: value.node):
            assert node
            self._operator(node.operator, [*map(self._name, node.inputs)], [*map(self._name, results)], node.attributes)
        for value in outputs:
            self._block.addOutput(self._name(value))
        return self._file.serialize()

    def _name(self, value: Value) -> str:
        # Arm's tools take time with the square of the number of tensors, so equal small constants are one.
        is_small = value.data is not None and value.size <= SHARED_SIZE
        key = (type(value), value.shape, value.dtype, np.asarray(value.data).tobytes()) if is_small else value
        if key not in self._declared:
            self._declared[key] = self._given_names.get(value) or self._free_names.claim("t")
            self._declare(self._declared[key], value)
        return self._declared[key]

    def _declare(self, name: str, value: Value) -> None:
        data = None if value.data is None else np.asarray(value.data, order="C")
        if isinstance(value, Sizes):
            self._block.addShape(name, value.size, data)
        else:
            self._block.addTensor(name, value.shape, getattr(self._ts.DType, TYPE_NAMES[value.dtype.name]), data)
        if data is not None:
            self._operator("CONST_SHAPE" if isinstance(value, Sizes) else "CONST", [], [name], ())

    def _operator(self, operator: str, inputs: list[str], outputs: list[str], attributes: Sequence[Any]) -> None:
        code, table = getattr(self._ts.Op, operator), self._ts.TosaSerializerAttribute()
        table.setAttribute(code, *map(self._attribute, attributes))
        self._block.addOperator(code, inputs, outputs, table)

    def _attribute(self, value: Any) -> Any:
        return getattr(getattr(self._ts, value.enumeration), value.name) if isinstance(value, Member) else value
