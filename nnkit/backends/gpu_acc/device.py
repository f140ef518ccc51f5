"""Finding an OpenCL device that really works."""

import functools
import os
import platform
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.errors import BackendError

HOW_TO_GET_A_DRIVER = (
    "Install your GPU's OpenCL driver or, to run on the CPU, `conda install -c conda-forge pocl-cpu`, "
    "`apt install pocl-opencl-icd` or nnkit's `opencl-cpu` extra."
)
PLAIN_KERNEL = "kernel void probe(global int *y) { *y = 42; }"
# Instruction sets with kernels of their own, best first: the CPU's flag, and a kernel that needs it.
INSTRUCTION_KERNELS = {
    "avx512_vnni": """kernel void probe(global int *y) {
        int16 sums = 40, ones = 0x0101;
        __asm__("vpdpbusd %1, %1, %0" : "+v"(sums) : "v"(ones));
        *y = sums.s0;
    }""",
    "avx2": "kernel void probe(global int *y) { *y = __builtin_ia32_pmaddwd256((short16)(3), (short16)(7))[0]; }",
}


def _import_pyopencl() -> Any:
    # The .icd file of Intel's pip package names a path that does not exist, so show the loader the library itself.
    intel_runtime = Path(sys.prefix, "lib", "libintelocl.so")
    if intel_runtime.exists() and not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        os.environ.setdefault("OCL_ICD_VENDORS", str(intel_runtime))
    import pyopencl

    return pyopencl


cl = _import_pyopencl()


class Device:
    """An OpenCL device with its context. It has built and run a kernel."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.context = cl.Context([handle])
        self._run_probe(PLAIN_KERNEL)
        self.is_cpu = bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU
        self.has_float64 = "cl_khr_fp64" in handle.extensions
        # The flag is asked first, because a driver will build an instruction for a CPU that then dies of it.
        flags = _cpu_flags() if self.is_cpu else []
        usable = (flag for flag, source in INSTRUCTION_KERNELS.items() if flag in flags and self._can_run(source))
        self.instructions = next(usable, None)

    def __str__(self) -> str:
        return describe(self.handle)

    def build(self, source: str) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self.context, source).build(["-w"])

    def _run_probe(self, source: str) -> None:
        queue, result = cl.CommandQueue(self.context), np.zeros(1, np.int32)
        buffer = cl.Buffer(self.context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        cl.Kernel(self.build(source), "probe")(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
        if result[0] != 42:
            raise BackendError("a test kernel gave a wrong result")

    def _can_run(self, source: str) -> bool:
        try:
            self._run_probe(source)
        except (cl.Error, BackendError):
            return False
        return True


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
            passed_over.append(f"{handle.name.strip()} cannot run a kernel: {' '.join(str(error).split())[:300]}")
    return Choice(None, tuple(passed_over))


@functools.cache
def choose_device(wanted: str = "") -> Choice:
    """`wanted` is "gpu", "cpu", or a part of a device's or driver's name, in any case. Empty means any."""
    try:
        handles = [handle for driver in cl.get_platforms() for handle in driver.get_devices()]
    except cl.Error as error:
        return Choice(None, (f"No OpenCL driver answered ({error})",))
    matching = [handle for handle in handles if wanted.strip().casefold() in describe(handle).casefold()]
    if handles and not matching:
        return Choice(None, (f"No OpenCL device matches {wanted!r} among: {'; '.join(map(describe, handles))}",))
    return choose_among(matching)


def describe(handle: Any) -> str:
    kind = "GPU" if handle.type & cl.device_type.GPU else "CPU" if handle.type & cl.device_type.CPU else "accelerator"
    return f"{handle.name.strip()} ({kind}, {handle.platform.name})"
