"""The table of lowerings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from nnkit.backends.tosa_ref.graph import Value
from nnkit.ops import Operator

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Lowering:
    """`function` mirrors the operator's `compute`: it takes the operator, its operands and a value for each input.

    The rest names what it takes beyond the usual types: `indices` are the inputs that may be int64, and `per_channel`
    those that may be quantized per channel.
    """

    function: Callable[..., Value | Sequence[Value]]
    indices: Sequence[int] = ()
    per_channel: Sequence[int] = ()
    complex_data: bool = False


LOWERINGS: dict[type[Operator], Lowering] = {}


def lowers(
    *operators: type[Operator], indices: Sequence[int] = (), per_channel: Sequence[int] = (), complex_data: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, indices, per_channel, complex_data)))
        return function

    return register
