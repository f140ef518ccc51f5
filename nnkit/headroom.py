"""Whether the machine has room left. Native code that runs out may abort, or fail without saying why.

A board runs this file before it imports nnkit, so it keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

MIB = 2**20
LEAST_DISK = 8 * MIB
LEAST_MEMORY = 512 * MIB  # of address space, which libraries and their threads take in large pieces


def shortage() -> str:
    """Of this process, or of a child that has its limits. Empty if there is none."""
    try:
        return memory_shortage() or disk_shortage(tempfile.gettempdir())
    except OSError:
        return "The machine is nearly out of disk space: no temporary folder can be written."


def disk_shortage(folder: str | Path) -> str:
    """The folder need not exist yet."""
    for place in (Path(folder), *Path(folder).parents):
        with contextlib.suppress(OSError):
            if (free := shutil.disk_usage(place).free) >= LEAST_DISK:
                return ""
            return f"The machine is nearly out of disk space: {place} has {free // 1024:,} KiB free."
    return ""


def memory_shortage(process: int | str = "self", least: int = LEAST_MEMORY) -> str:
    """Under `ulimit -v`. Without such a limit Linux kills a process, which tells of itself."""
    if sys.platform != "linux":
        return ""
    import resource

    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return ""
    with contextlib.suppress(OSError):
        size = re.search(rb"VmSize:\s*(\d+)", Path(f"/proc/{process}/status").read_bytes())
        if size and int(size[1]) * 1024 > limit - least:
            return f"The machine is nearly out of memory: `ulimit -v` allows a process only {limit // MIB:,} MiB."
    return ""
