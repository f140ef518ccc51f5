"""What a user says may count as close."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real

from nnkit.errors import InputError

ToleranceLike = float | Iterable[float] | None


@dataclass(frozen=True)
class Tolerance:
    """`steps` are for integers, and a `share` of the range for real values. None leaves it to the standard."""

    steps: float | None = None
    share: float | None = None

    def changed_by(self, given: ToleranceLike) -> "Tolerance":
        """A number of 1 or more counts steps, a smaller one is a share of the range, and 0 stands for both."""
        result = self
        numbers = () if given is None else given if isinstance(given, Iterable) else (given,)
        for number in sorted(map(_checked, numbers)):
            if number >= 1 or number == 0:
                result = replace(result, steps=number)
            if number < 1:
                result = replace(result, share=number)
        return result

    @property
    def stated(self) -> tuple[float, ...]:
        return tuple(number for number in (self.steps, self.share) if number is not None)


def _checked(number: object) -> float:
    if not isinstance(number, Real) or not 0 <= float(number) < math.inf:
        raise InputError(f"A tolerance is a number of steps, a share of the range below 1, or both, not {number!r}")
    return float(number)
