"""Finding an OpenCL device that really works."""

import functools
import math
import platform
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.driver import cl, first_error, list_devices
from nnkit.backends.gpu_acc.source import Defines, source_of
from nnkit.errors import BackendError

# The instruction sets that have code of their own, best first, with the lanes of their vectors.
X86_LANES = {"avx512_vnni": 16, "avx512bw": 16, "avx2": 8}
GPU_DOT_PRODUCTS = {
    "khr_dot": "cl_khr_integer_dot_product",
    "arm_dot": "cl_arm_integer_dot_product_int8",
    "nvidia_dp4a": "cl_nv_device_attribute_query",
}
PORTABLE_LANES = 4


class Device:
    """An OpenCL device with its context. It has built and run a kernel."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.context = cl.Context([handle])
        self.is_cpu = bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU
        # PoCL's CPU device works in the host's own memory, and has Clang's atomics: all that chain.cl needs.
        self.can_chain = self.is_cpu and handle.platform.name == "Portable Computing Language"
        self._is_simulator = handle.platform.name == "Oclgrind"
        # Oclgrind checks accesses against the ends of buffers, so there each tensor gets its own.
        self.largest_arena = 0 if self._is_simulator else handle.max_mem_alloc_size
        self.instructions: str | None = next(filter(self.can_use, self.offered_instructions()), None)
        if not self.instructions:
            self._run_probe(None)

    def __str__(self) -> str:
        return describe(self.handle)

    @property
    def lanes(self) -> int:
        is_wide = self.is_cpu and self.handle.native_vector_width_float >= 8
        return X86_LANES.get(self.instructions or "", 8 if is_wide else PORTABLE_LANES)

    @property
    def pack(self) -> int:
        """How many 8-bit products a lane sums at once. Without VNNI, a CPU has to widen them to 16 bits."""
        return 2 if self.is_cpu and self.instructions != "avx512_vnni" else 4

    @property
    def defines(self) -> Defines:
        return _instruction_defines(self.instructions)

    def allows_group(self, sizes: Sequence[int]) -> bool:
        fits = all(size <= most for size, most in zip(sizes, self.handle.max_work_item_sizes, strict=False))
        return fits and math.prod(sizes) <= self.handle.max_work_group_size

    def offered_instructions(self) -> list[str]:
        # The CPU's flags are asked first, because a driver will build an instruction for a CPU that then dies of it.
        if self.is_cpu:
            return [name for name in X86_LANES if name in _cpu_flags()]
        return [name for name, extension in GPU_DOT_PRODUCTS.items() if extension in self.handle.extensions.split()]

    def can_use(self, instructions: str) -> bool:
        try:
            self._run_probe(instructions)
        except (cl.Error, BackendError):
            return False
        return True

    def build(self, source: str, options: Sequence[str] = ()) -> Any:
        if self._is_simulator:  # it lacks an intrinsic that inlining restrict pointers needs
            options = [*options, "-Drestrict="]
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            # Drivers have caches of their own, and PyOpenCL's fails in some of its versions.
            return cl.Program(self.context, source).build(["-w", *options], cache_dir=False)

    def _run_probe(self, instructions: str | None) -> None:
        lanes = X86_LANES.get(instructions or "", PORTABLE_LANES)
        defines = {**_instruction_defines(instructions), "LANES": lanes, "QUANTIZED": True, "RAGGED": False}
        program = self.build(source_of(defines, ["common", "dot", "probe"]))
        # Read as bytes or as 16-bit pairs, these give 42 + 200 * -1.
        values = np.array([42, 200, 0xFFFF], np.int32)
        queue = cl.CommandQueue(self.context)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel = cl.Kernel(program, "probe")
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, values, buffer)
        if values[0] != -158:
            raise BackendError("a test kernel gave a wrong result")


def _instruction_defines(instructions: str | None) -> Defines:
    return {"X86": instructions in X86_LANES, (instructions or "portable").upper(): True}


@functools.cache
def _cpu_flags() -> list[str]:
    return Path("/proc/cpuinfo").read_text().split() if platform.system() == "Linux" else []


@dataclass(frozen=True)
class Choice:
    """The device to use, if any, and why each one before it was passed over."""

    device: Device | None
    passed_over: tuple[str, ...]


def choose_among(handles: list[Any]) -> Choice:
    """The first working device, GPUs before the rest."""
    passed_over: list[str] = []
    for handle in sorted(handles, key=lambda handle: not handle.type & cl.device_type.GPU):
        try:
            return Choice(Device(handle), tuple(passed_over))
        except (cl.Error, BackendError) as error:
            passed_over.append(f"{handle.name.strip()} cannot run a kernel: {first_error(error)}")
    return Choice(None, tuple(passed_over))


@functools.cache
def choose_device(wanted: str = "") -> Choice:
    """`wanted` is "gpu", "cpu", or a part of a device's or driver's name, in any case. Empty means any."""
    try:
        handles = list_devices()
    except cl.Error as error:
        return Choice(None, (f"No OpenCL driver answered ({error})",))
    matching = [handle for handle in handles if wanted.strip().casefold() in describe(handle).casefold()]
    if handles and not matching:
        return Choice(None, (f"No OpenCL device matches {wanted!r} among: {'; '.join(map(describe, handles))}",))
    return choose_among(matching)


def describe(handle: Any) -> str:
    kind = "GPU" if handle.type & cl.device_type.GPU else "CPU" if handle.type & cl.device_type.CPU else "accelerator"
    return f"{handle.name.strip()} ({kind}, {handle.platform.name})"
