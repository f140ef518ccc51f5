"""A kernel, ready to build: its source, its arguments and its work sizes."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnkit.ops.fused import FusedActivation, output_bounds
from nnkit.tensor import Shape, Tensor, TensorInfo

Defines = Mapping[str, int | float | str]
FAULT = "<fault>"  # the name of an int32 argument that a kernel sets when it meets an index out of range


@dataclass(frozen=True)
class Schedule:
    """How a kernel's work is cut up. It never changes an integer result."""

    lanes: int  # the vector width
    rows: int = 1  # pixels for each work item
    vectors: int = 1  # vectors of channels for each work item
    work_group: Shape = (1, 1, 1)


@dataclass(frozen=True)
class Kernel:
    """An argument is a tensor, which lives on the device, or an array to upload once."""

    name: str
    source: str
    arguments: tuple[Tensor | np.ndarray, ...]
    global_size: Shape
    local_size: Shape


def make_kernel(
    files: Sequence[str], defines: Defines, schedule: Schedule, items: Shape, arguments: Sequence[Tensor | np.ndarray]
) -> Kernel:
    """Puts the defines before the files. The last file has the kernel, under the file's own name."""
    constants = {"LANES": schedule.lanes, "ROWS": schedule.rows, "VECTORS": schedule.vectors, **defines}
    header = "".join(f"#define {name} {literal(value)}\n" for name, value in constants.items())
    local_size = schedule.work_group[: len(items)]
    global_size = tuple(round_up(count, size) for count, size in zip(items, local_size, strict=True))
    source = "\n".join([header, *map(_read, ("common", *files))])
    return Kernel(files[-1], source, tuple(arguments), global_size, local_size)


def literal(value: int | float | str) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, float):
        return str(int(value)) if value >= 0 else f"({value})"
    return f"({value:.9e}f)" if math.isfinite(value) else f"({value})".replace("inf", "INFINITY")


def output_defines(output: TensorInfo, activation: FusedActivation = None) -> Defines:
    low, high = (bound + storage_offset(output) for bound in output_bounds(activation, output))
    return {"QUANTIZED": output.dtype.kind != "f", "ZERO_POINT": stored_zero_point(output), "LOW": low, "HIGH": high}


def storage_offset(tensor: TensorInfo) -> int:
    """Dot product instructions want unsigned activations, so int8 is stored 128 higher."""
    return 128 if tensor.dtype == np.int8 else 0


def stored_zero_point(tensor: TensorInfo) -> int:
    return tensor.zero_point + storage_offset(tensor)


def round_twice_operands(multiplier: np.ndarray | int, shift: np.ndarray | int) -> np.ndarray:
    """The multiplier, left shift and right shift that the kernels' `round_twice` takes."""
    return np.array([multiplier, np.maximum(31 - shift, 0), np.maximum(shift - 31, 0)], np.int32)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


@functools.cache
def _read(name: str) -> str:
    return (Path(__file__).parent / "kernels" / f"{name}.cl").read_text()
