"""A kernel, ready to build: its source, its arguments and its work sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.source import Defines, source_of
from nnkit.ops.fused import FusedActivation, output_bounds
from nnkit.tensor import Shape, Tensor, TensorInfo, ceil_div, round_up

Sizes = Mapping[str, int | float]
OWN = "\ud800"  # starts a name that is not the network's: no file can spell a lone surrogate
FAULT = f"{OWN}fault"  # an int32 argument that a kernel sets at an index out of range
SLACK = 64  # bytes that may be read after any tensor, by a vector load that starts at its last value


@dataclass(frozen=True)
class Schedule:
    """How a kernel's work is cut up. It never changes an integer result."""

    lanes: int  # the vector width
    rows: int = 1  # pixels in a work item's registers
    vectors: int = 1  # vectors of channels in its registers
    sweep: int = 1  # how many such tiles it makes, one after another
    steps: int = 1  # how far its inner loop is unrolled
    work_group: Shape = (1, 1, 1)
    staged: bool = False  # whether inputs are first gathered into private or local memory
    specialized: bool = False  # whether sizes are constants, which needs a build for each shape
    winograd: bool = False  # whether a 3x3 convolution uses that algorithm, whose rows are tiles of 2x2 pixels
    with_depthwise: bool = False  # whether a pointwise convolution's kernel also runs the depthwise one before it

    def items_across(self, channels: int) -> int:
        """How many work items sweep a row of this many channels."""
        return ceil_div(channels, self.lanes * self.sweep)


@dataclass(frozen=True)
class Kernel:
    """An argument is a tensor, which lives on the device, or an array to upload once."""

    name: str
    source: str
    arguments: tuple[Tensor | np.ndarray, ...]
    global_size: Shape
    local_size: Shape | None


class View(NamedTuple):
    """Where a tensor's rows, along its last axis, lie in its `host`: from `start` on, `pitch` values apart."""

    host: Tensor
    start: int
    pitch: int

    @classmethod
    def at(cls, host: Tensor, positions: np.ndarray, length: int) -> "View | None":
        """If the rows at these positions are unbroken, evenly spaced and apart."""
        rows = positions.reshape(-1, length)
        view = cls(host, int(rows[0, 0]), int(rows[1, 0] - rows[0, 0]) if len(rows) > 1 else host.size)
        is_even = (np.diff(rows[:, 0]) == view.pitch).all() and (np.diff(rows) == 1).all()
        return view if is_even and view.pitch >= length else None

    def place_of(self, positions: np.ndarray, length: int) -> np.ndarray:
        return self.start + positions // length * self.pitch + positions % length

    def within(self, views: "Views") -> "View":
        """For a slice whose host may itself be a view."""
        outer = views.get(self.host.name)
        return outer._replace(start=int(outer.place_of(np.array(self.start), self.pitch))) if outer else self

    def sizes(self, role: str) -> dict[str, int]:
        return {f"{role}_START": self.start, f"{role}_PITCH": self.pitch}


Views = Mapping[str, View]  # by the tensor's name


def view_of(tensor: Tensor, views: Views | None, length: int) -> View:
    return (views or {}).get(tensor.name) or View(tensor, 0, length)


def make_kernel(
    files: Sequence[str],
    device: Device,
    schedule: Schedule,
    *,
    defines: Defines,
    sizes: Sizes,
    items: Shape,
    arguments: Sequence[Tensor | np.ndarray],
) -> Kernel:
    """The last file has the kernel, under the file's own name. Its first parameter is the table of `sizes`."""
    constants = {
        "LANES": schedule.lanes,
        "ROWS": schedule.rows,
        "VECTORS": schedule.vectors,
        "STEPS": schedule.steps,
        "STAGED": schedule.staged,
        "GROUP_W": schedule.work_group[0],
        **device.defines,
        **defines,
    }
    sizes = {"SWEEP": schedule.sweep, **sizes}
    constants |= sizes if schedule.specialized else {name: _lookup(i, sizes[name]) for i, name in enumerate(sizes)}
    constants["SIZE_COUNT"] = len(sizes)
    table = np.array([np.float32(v).view(np.int32) if isinstance(v, float) else v for v in sizes.values()], np.int32)
    local_size = schedule.work_group[: len(items)]
    global_size = tuple(round_up(count, size) for count, size in zip(items, local_size, strict=True))
    return Kernel(files[-1], source_of(constants, ["common", *files]), (table, *arguments), global_size, local_size)


def _lookup(index: int, value: float) -> str:
    return f"as_float(sizes.at[{index}])" if isinstance(value, float) else f"sizes.at[{index}]"


def scratch(owner: Tensor, role: str, shape: Shape, dtype: DTypeLike = np.float32) -> Tensor:
    """Room for values that only one layer's kernels use."""
    return Tensor(shape, np.dtype(dtype), name=f"{owner.name}/<{role}>")


def storage_offset(tensor: TensorInfo) -> int:
    """Dot product instructions want unsigned activations, so int8 is stored 128 higher."""
    return 128 if tensor.dtype == np.int8 else 0


def stored_zero_point(tensor: TensorInfo) -> int:
    return tensor.zero_point + storage_offset(tensor)


def stored_bounds(output: TensorInfo, activation: FusedActivation = None) -> tuple[float, float]:
    low, high = output_bounds(activation, output)
    return low + storage_offset(output), high + storage_offset(output)


def flip_sign(array: np.ndarray) -> np.ndarray:
    """Between int8 and the device's unsigned storage of it, in either direction."""
    return np.asarray(array ^ np.int8(-128)) if array.dtype == np.int8 else array


def copy_flipping_sign(source: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = flip_sign(source)` in one pass, or none if there is nothing to do."""
    if source.dtype == np.int8:
        np.bitwise_xor(source, np.int8(-128), out=target)
    elif source is not target:
        target[...] = source
