"""Built programs on disk, for drivers that would otherwise compile them again at every start."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from nnkit.backends.gpu_acc.driver import cl
from nnkit.errors import NnkitError
from nnkit.files import real_path, replace_file

VERSION = 1
MOST_BYTES = 2**28  # of all the files, beyond which the least recently used go
DIGEST_BYTES = 32


def build_with_cache(context: Any, source: str, options: Sequence[str]) -> Any:
    """A cache that is damaged, stale or read-only only costs the time of a build."""
    (handle,) = context.devices
    identity = (source, [*options], handle.name, handle.version, handle.driver_version, handle.platform.version)
    path = _folder() / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.bin"
    with suppress(OSError, cl.Error):
        if binary := _read(path):
            return cl.Program(context, [handle], [binary]).build(options)
    program = cl.Program(context, source).build(options, cache_dir=False)
    with suppress(OSError, NnkitError, cl.Error):
        _write(path, program.binaries[0])
    return program


def _folder() -> Path:
    return real_path(os.environ.get("NNKIT_CACHE_DIR") or platformdirs.user_cache_dir("nnkit")) / f"opencl-{VERSION}"


def _read(path: Path) -> bytes | None:
    """A file starts with its digest, since a driver may crash on a damaged binary."""
    content = path.read_bytes()
    with suppress(OSError):
        path.touch()
    digest, binary = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def _write(path: Path, binary: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(path, hashlib.sha256(binary).digest() + binary)
    total = 0
    for file in sorted(path.parent.glob("*.bin"), key=lambda file: (file != path, -file.stat().st_mtime)):
        total += file.stat().st_size
        if total > MOST_BYTES:
            file.unlink()
