"""Finding plug-in files, by Arm NN's rules."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from nnkit.errors import InputError
from nnkit.files import PathLike, expanded

SEARCH_PATH_VARIABLE = "NNKIT_BACKEND_PATHS"
NAMING_RULE = "<Vendor>_<Name>_backend.py or .so, with only letters and digits in vendor and name"
PLUGIN_NAME = re.compile(r"[A-Za-z0-9]+_[A-Za-z0-9]+_backend\.(py|so(\.[0-9]+)*)")
NEAR_MISS = re.compile(r"[^.].*backend\.(py|so)", re.IGNORECASE)
LIBRARY_NAME = re.compile(r".*\.so(\.[0-9]+)*")


def search_paths(given: PathLike | Iterable[PathLike] | None) -> list[Path]:
    """Absolute paths, from what was given or else the environment. Text may be a list like `PATH`."""
    if given is None:
        given = os.environ.get(SEARCH_PATH_VARIABLE, "")
    if isinstance(given, os.PathLike):
        return [_absolute(given)]
    if isinstance(given, str):
        # An empty entry would mean the current directory, which is never searched unasked.
        entries = [given] if os.path.exists(_absolute(given)) else map(str.strip, given.split(os.pathsep))  # noqa: PTH110
        return [_absolute(entry) for entry in entries if entry]
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise InputError(f"Plug-ins are searched for in a path or a list of paths, but {given!r} came")
    return [path for entry in given for path in search_paths(entry or "")]


def _absolute(path: PathLike) -> Path:
    return expanded(path).absolute()
