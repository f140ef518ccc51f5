"""Opening a stranger's shared library without risking the process."""

import _ctypes
import ctypes
import functools
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

from nnkit.errors import BackendError
from nnkit.runtime.plugins.entry_points import API_VERSION

MARKER = "NnkitBackendMarker"
ENTRY_POINTS = ("GetBackendId", "GetVersion", "BackendFactory")
TRIAL_SECONDS = 60

# Does what loading will do. It says "survived" after any Python error too, which loading will then meet and explain.
TRIAL = f"""
import ctypes, sys
try:
    library = ctypes.CDLL(sys.argv[1])
    library.{MARKER}
    library.GetBackendId.restype = ctypes.c_char_p
    library.GetBackendId()
    major, minor = ctypes.c_uint32(), ctypes.c_uint32()
    library.GetVersion(ctypes.byref(major), ctypes.byref(minor))
    if major.value == {API_VERSION[0]} and minor.value <= {API_VERSION[1]}:
        library.BackendFactory()
finally:
    print("survived")
"""


def open_library(path: Path, content: bytes, owner: object) -> ctypes.CDLL:
    """The library, checked to be one of nnkit's. It is unloaded when `owner` is collected."""
    # By its bytes first, so that none of a foreign library's code runs, not even its constructors.
    _check_symbols({name for name in (MARKER, *ENTRY_POINTS) if name.encode() in content})
    _try_in_child(path, content)
    library = _load(path, content)
    weakref.finalize(owner, _ctypes.dlclose, library._handle).atexit = False
    _check_symbols({name for name in (MARKER, *ENTRY_POINTS) if hasattr(library, name)})
    return library


def _check_symbols(present: set[str]) -> None:
    if not present:
        raise BackendError(f"it is not a shared library that exports the entry points {', '.join(ENTRY_POINTS)}")
    if MARKER not in present:
        raise BackendError(
            f"it lacks the marker symbol {MARKER}, so it was not built with nnkit's header, nnkit_backend.h. "
            "Arm NN's own backends have the same entry points, but a C++ interface that nnkit cannot call"
        )
    if missing := [name for name in ENTRY_POINTS if name not in present]:
        raise BackendError(f"it lacks the entry point {' and '.join(missing)}")


@functools.lru_cache(maxsize=8)
def _try_in_child(path: Path, content: bytes) -> None:
    """A truncated file or a faulty factory kills the process that loads it."""
    with tempfile.TemporaryDirectory(prefix="nnkit-") as folder:
        target = path if _holds(path, content) else _copy(path, content, folder)
        command = [sys.executable, "-I", "-S", "-c", TRIAL, str(target)]
        trial = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=TRIAL_SECONDS)
    if b"survived" not in trial.stdout:
        how = f"signal {-trial.returncode}" if trial.returncode < 0 else f"exit status {trial.returncode}"
        raise BackendError(f"it ended the process that tried loading it, with {how}")


def _load(path: Path, content: bytes) -> ctypes.CDLL:
    """From a private copy: the loader caches by name, and a loaded file that is overwritten crashes its process."""
    with tempfile.TemporaryDirectory(prefix="nnkit-") as folder:
        try:
            return ctypes.CDLL(str(_copy(path, content, folder)))
        except OSError:
            if not _holds(path, content):
                raise
    return ctypes.CDLL(str(path))  # it may need to be beside the libraries that it links to


def _holds(path: Path, content: bytes) -> bool:
    """False on another machine, or after a rebuild."""
    return path.is_file() and path.read_bytes() == content


def _copy(path: Path, content: bytes, folder: str) -> Path:
    copy = Path(folder, path.name)
    copy.write_bytes(content)
    return copy
