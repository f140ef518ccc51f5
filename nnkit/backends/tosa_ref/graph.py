"""A TOSA graph as plain data, checked against the specification as it grows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnkit.backends.tosa_ref.specification import INPUT_TYPES, MAX_BYTES, MAX_RANK, need, within_level
from nnkit.tensor import Shape


class Member(NamedTuple):
    """An attribute that is a member of one of TOSA's enumerations."""

    enumeration: str
    name: str


PROPAGATE_NAN = Member("NanPropagationMode", "PROPAGATE")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. A constant has `data`, and joins the graph when an operator reads it."""

    shape: Shape
    dtype: np.dtype
    data: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"


class Sizes(Value):
    """A constant of TOSA's shape type."""


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(values, dtype)
    return Value(array.shape, array.dtype, array)


def sizes(values: Sequence[int]) -> Value:
    return Sizes((len(values),), np.dtype(np.int64), np.array(values, np.int64))


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: Sequence[Value]
    output: Value
    attributes: Sequence[Any]


class TosaGraph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def apply(self, operator: str, inputs: Sequence[Value], shape: Shape, dtype: DTypeLike, *attributes: Any) -> Value:
        """`attributes` are the operator's, in the specification's order."""
        output = Value(tuple(shape), np.dtype(dtype))
        need(inputs[0].dtype.name in INPUT_TYPES[operator], f"TOSA's {operator} does not take {inputs[0].dtype}")
        for value in (*inputs, output):
            check_level(value)
        self.nodes.append(Node(operator, inputs, output, attributes))
        return output


def check_level(value: Value) -> None:
    need(value.size or isinstance(value, Sizes), "TOSA has no empty tensors")
    within_level("a rank", value.rank, MAX_RANK)
    within_level("a tensor's size in bytes", value.size * value.dtype.itemsize, MAX_BYTES)
