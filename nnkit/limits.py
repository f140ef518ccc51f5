"""Bounds on what a model file may ask for, checked before anything is allocated."""

from dataclasses import dataclass
from typing import Literal

from nnkit.errors import ModelError

GIB = 2**30
OPEN_LOOP_WEIGHT = 5
Limit = Literal["file_bytes", "layers", "nesting", "memory_bytes", "folding_operations"]


@dataclass(slots=True)
class Limits:
    """Far above what real edge models need. Assign to a field to change it for the process."""

    file_bytes: int = 2 * GIB  # a model file, with its external data
    layers: int = 100_000
    nesting: int = 32  # graphs within graphs
    memory_bytes: int = 4 * GIB  # the constants that reading makes, or the tensors that a run keeps alive at once

    folding_operations: int = 10**10  # the arithmetic of one layer that is computed at load
    loop_turns: int = 10_000  # in one run of a loop whose end depends on the data
    worker_seconds: float = 600  # that a runtime in a worker process may take to open or run a file

    def check(self, limit: Limit, found: int, what: str) -> None:
        """Internal: raises an error that names `what`, if `found` is past this limit."""
        if found > (allowed := getattr(self, limit)):
            raise ModelError(f"{what} is {found:,}, past the limit of {allowed:,}. Set nk.limits.{limit} to allow it.")


limits = Limits()


def check_open_loop(rounds: int, operators: int) -> None:
    """A loop that only its condition ends may never end. Its operators count several times, so it is refused soon."""
    what = f"A loop has not ended after {rounds:,} rounds. {OPEN_LOOP_WEIGHT} times its number of operators"
    limits.check("layers", OPEN_LOOP_WEIGHT * operators, what)
