"""Finding an OpenCL device that really works."""

import copy
import functools
import math
import platform
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.binaries import build_with_cache
from nnkit.backends.gpu_acc.driver import check_room_for_pocl, cl, first_error, idle_drivers, list_devices
from nnkit.backends.gpu_acc.source import Defines, source_of
from nnkit.errors import BackendError, ResourceError
from nnkit.headroom import memory_shortage

# The instruction sets that have code of their own, best first, with the lanes of their vectors.
X86_LANES = {"avx512_vnni": 16, "avx512bw": 16, "avx2": 8}
GPU_DOT_PRODUCTS = {
    "khr_dot": "cl_khr_integer_dot_product",
    "arm_dot": "cl_arm_integer_dot_product_int8",
    "nvidia_dp4a": "cl_nv_device_attribute_query",
}
ARM_CPU_DOT_PRODUCT = "asimddp"  # as Linux names it
PORTABLE_LANES = 4
POCL = "Portable Computing Language"
NEED_NO_CACHE = (POCL, "NVIDIA CUDA", "Oclgrind")  # the first two keep their own
# For kernels/probe.cl. Read as bytes or as 16-bit pairs, the first three give 42 + 200 * -1.
PROBE_INPUT = (42, 200, 0xFFFF, 2**30 + 5, 0x0400)
PROBE_RESULTS = {
    "8-bit products": (0, -158),
    "64-bit integers": (1, 536871000),
    "atomics": (2, 0x1FFFF),
    "float16 storage": (4, 0x4400),
}


class Device:
    """An OpenCL device with its context. It has built and run a kernel."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.context = cl.Context([handle])
        self.is_cpu = bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU
        # PoCL's CPU device works in the host's own memory, and has Clang's atomics: all that chain.cl needs.
        self.can_chain = self.is_cpu and handle.platform.name == POCL
        self._is_simulator = handle.platform.name == "Oclgrind"
        # Oclgrind checks accesses against the ends of buffers, so there each tensor gets its own.
        self.largest_arena = 0 if self._is_simulator else handle.max_mem_alloc_size
        self.largest_group: int = handle.max_work_group_size
        self.extensions: list[str] = handle.extensions.split()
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
    def registers(self) -> int:
        """A CPU's vector registers."""
        return 32 if self.lanes == 16 or self.instructions == ARM_CPU_DOT_PRODUCT else 16

    @property
    def pack(self) -> int:
        """How many 8-bit products a lane sums at once. Without dot products, a CPU has to widen them to 16 bits."""
        return 2 if self.is_cpu and self.instructions not in ("avx512_vnni", ARM_CPU_DOT_PRODUCT) else 4

    @property
    def defines(self) -> Defines:
        has_doubles = self.is_cpu and "cl_khr_fp64" in self.extensions  # a GPU's are slow, if it has any
        return {**_instruction_defines(self.instructions), "CPU": self.is_cpu, "DOUBLES": has_doubles}

    @property
    def dot_offset(self) -> int:
        """What the dot product takes off each input, for which a kernel's bias must make up."""
        return int(_instruction_defines(self.instructions)["DOT_OFFSET"])

    @property
    def multiplies_halves(self) -> bool:
        """A CPU's driver may offer float16 too, but only emulates it."""
        return not self.is_cpu and "cl_khr_fp16" in self.extensions

    def with_groups_up_to(self, items: int) -> "Device":
        narrower = copy.copy(self)
        narrower.largest_group = items
        return narrower

    def allows_group(self, sizes: Sequence[int]) -> bool:
        fits = all(size <= most for size, most in zip(sizes, self.handle.max_work_item_sizes, strict=False))
        return fits and math.prod(sizes) <= self.largest_group

    def offered_instructions(self) -> list[str]:
        # The CPU's flags are asked first, because a driver will build an instruction for a CPU that then dies of it.
        if self.is_cpu:
            return [name for name in (*X86_LANES, ARM_CPU_DOT_PRODUCT) if name in _cpu_flags()]
        return [name for name, extension in GPU_DOT_PRODUCTS.items() if extension in self.extensions]

    def can_use(self, instructions: str) -> bool:
        try:
            self._run_probe(instructions)
        except (cl.Error, BackendError):
            return False
        return True

    def build(self, source: str, options: Sequence[str] = ()) -> Any:
        if self.handle.platform.name == POCL:
            check_room_for_pocl()
        if self._is_simulator:  # it lacks an intrinsic that inlining restrict pointers needs
            options = [*options, "-Drestrict="]
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            if self.handle.platform.name not in NEED_NO_CACHE:
                return build_with_cache(self.context, source, ["-w", *options])
            # PyOpenCL's own cache fails in some of its versions.
            return cl.Program(self.context, source).build(["-w", *options], cache_dir=False)

    def _run_probe(self, instructions: str | None) -> None:
        lanes = X86_LANES.get(instructions or "", PORTABLE_LANES)
        defines = {**_instruction_defines(instructions), "LANES": lanes, "QUANTIZED": True, "RAGGED": False}
        program = self.build(source_of(defines, ["common", "dot", "probe"]))
        values = np.array(PROBE_INPUT, np.int32)
        queue = cl.CommandQueue(self.context)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel = cl.Kernel(program, "probe")
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, values, buffer)
        if wrong := [need for need, (index, right) in PROBE_RESULTS.items() if values[index] != right]:
            raise BackendError(f"a test kernel gave a wrong result for {' and '.join(wrong)}")


def _instruction_defines(instructions: str | None) -> Defines:
    offset = 128 if instructions == ARM_CPU_DOT_PRODUCT else 0
    return {"X86": instructions in X86_LANES, (instructions or "portable").upper(): True, "DOT_OFFSET": offset}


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
        if why := memory_shortage():
            raise ResourceError(f"No OpenCL driver can start. {why}") from error
        return Choice(None, (f"No OpenCL driver answered ({error})",))
    if not handles:
        return Choice(None, ("There is no OpenCL device", *idle_drivers()))
    matching = [handle for handle in handles if wanted.strip().casefold() in describe(handle).casefold()]
    if not matching:
        reason = f"No OpenCL device matches {wanted!r} among: {'; '.join(map(describe, handles))}"
        return Choice(None, (reason, *idle_drivers()))
    return choose_among(matching)


def describe(handle: Any) -> str:
    kind = "GPU" if handle.type & cl.device_type.GPU else "CPU" if handle.type & cl.device_type.CPU else "accelerator"
    return f"{handle.name.strip()} ({kind}, {handle.platform.name})"
