"""Starting the OpenCL drivers, and living with their ways."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from nnkit.errors import BackendError, ResourceError
from nnkit.files import expanded
from nnkit.headroom import MIB, disk_shortage, memory_shortage

HOW_TO_GET_A_DRIVER = (
    "Install your GPU's OpenCL driver or, to run on the CPU, `conda install -c conda-forge pocl-cpu`, "
    "`apt install pocl-opencl-icd` or nnkit's `opencl-cpu` extra. "
    "If PoCL is installed, it needs room in a cache folder that it can write: set POCL_CACHE_DIR."
)
HOW_TO_ENABLE_RUSTICL = (
    "Mesa's Rusticl is installed, but offers a device only if RUSTICL_ENABLE names its driver: "
    "panfrost for Mali, freedreno for Adreno, iris for Intel, radeonsi for AMD"
)
COMPILER_BYTES = 128 * MIB
POCL_THREAD_SETTING = re.compile(r"POCL_(AFFINITY|\w+_(COUNT|THREADS|UNITS))")


def _import_pyopencl() -> Any:
    # The .icd file of Intel's pip package names a path that does not exist, so show the loader the library itself.
    intel_runtime = Path(sys.prefix, "lib", "libintelocl.so")
    if intel_runtime.exists() and not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        os.environ.setdefault("OCL_ICD_VENDORS", str(intel_runtime))
    import pyopencl

    return pyopencl


cl = _import_pyopencl()


@functools.cache
def _first_user() -> int:
    return os.getpid()


def refuse_after_fork() -> None:
    """A driver's threads do not survive a fork, so the child would wait for them for ever."""
    if _first_user() != os.getpid():
        raise BackendError(
            "OpenCL cannot run in a process that was forked after its parent had used it. "
            "Start workers with multiprocessing's 'spawn' or 'forkserver' method"
        )


def check_room_for_pocl() -> None:
    """Its compiler ends the whole process where it runs out."""
    cache = os.environ.get("POCL_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or expanded("~/.cache"), "pocl")
    if why := disk_shortage(cache) or memory_shortage(least=COMPILER_BYTES):
        raise ResourceError(f"GpuAcc cannot compile its kernels. {why}")


def list_devices() -> list[Any]:
    """Raises `cl.Error` if there is no driver. PoCL starts its threads here, and reads its settings only then."""
    settings = pocl_thread_settings()
    os.environ.update(settings)
    try:
        return [handle for driver in cl.get_platforms() for handle in driver.get_devices()]
    finally:
        for name in settings:
            os.environ.pop(name, None)


def idle_drivers() -> list[str]:
    """What to do about drivers that are installed and list no device."""
    is_idle = any(driver.name == "rusticl" and not driver.get_devices() for driver in cl.get_platforms())
    return [HOW_TO_ENABLE_RUSTICL] if is_idle else []


def pocl_thread_settings() -> dict[str, str]:
    """A core for each thread, or Linux often wakes two on one core, and the run takes twice as long.

    PoCL can only pin thread n to core n, so this is for a process that may use just the first cores, or all of them.
    """
    cores = usable_cores()
    if cores != set(range(len(cores))) or any(map(POCL_THREAD_SETTING.fullmatch, os.environ)):
        return {}
    try:
        os.sched_setaffinity(0, cores)  # changes nothing, but fails where PoCL would abort, as in a strict sandbox
    except (AttributeError, OSError):
        return {}
    count = str(len(cores))
    return {"POCL_AFFINITY": "1", "POCL_CPU_MAX_CU_COUNT": count, "POCL_MAX_PTHREAD_COUNT": count}  # new name and old


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def first_error(error: Exception) -> str:
    """The compiler's first complaint, or else the first line."""
    lines = [line.strip() for line in str(error).splitlines()] or [repr(error)]
    return next((line for line in lines if "error" in line), lines[0])[:300]
