"""A plug-in that is a shared library, and opening a stranger's without risking the process."""

import _ctypes
import ctypes
import functools
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph
from nnkit.ops.weighted import has_blocks
from nnkit.passes.narrow_weights import narrow_refusal, with_wide_weights
from nnkit.runtime.backend import Backend, OptimizationViews, Support, Workload
from nnkit.runtime.plugins.c_interface import CBackend, Description, addresses, dense
from nnkit.runtime.plugins.entry_points import API_VERSION, check_version, checked_id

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


class NativePlugin:
    """The factory of a library's backend. The library stays loaded while this lives, and pickles as its bytes."""

    def __init__(self, path: Path, content: bytes) -> None:
        self._path, self._content = path, content
        self._lock = threading.RLock()
        library = open_library(path, content, owner=self)
        major, minor = ctypes.c_uint32(), ctypes.c_uint32()
        library.GetVersion(ctypes.byref(major), ctypes.byref(minor))
        check_version((major.value, minor.value))
        library.GetBackendId.restype = ctypes.c_char_p
        self.backend_id = checked_id(_text(library.GetBackendId()))
        library.BackendFactory.restype = ctypes.POINTER(CBackend)
        if not (table := library.BackendFactory()):
            raise BackendError("its BackendFactory returned NULL")
        self._table = table.contents
        if missing := [name for name in ("refusal", "compile", "run") if not getattr(self._table, name)]:
            raise BackendError(f"its nnkit_backend has NULL for {' and '.join(missing)}")
        self.description = _text(self._table.description) or f"the native library {path.name}"

    def __call__(self) -> Backend:
        return NativeBackend(self)

    def call(self, function: str, *arguments: Any) -> str | None:
        """Calls one of the backend's functions, if it has it. Returns its message, which is None for success."""
        with self._lock:
            pointer = getattr(self._table, function)
            return _text(pointer(*arguments)) if pointer else None

    def __reduce__(self) -> tuple[Any, ...]:
        return NativePlugin, (self._path, self._content)


class NativeBackend(Backend):
    """Substitutes a precompiled layer for each layer that the library takes."""

    def __init__(self, plugin: NativePlugin) -> None:
        self._plugin = plugin

    def probe(self) -> str:
        return self._plugin.description

    def is_layer_supported(self, layer: Layer) -> Support:
        layer = with_wide_weights(layer)
        if lack := narrow_refusal(layer) or any(map(has_blocks, layer.inputs)) * "no scales by blocks":
            return Support(False, f"the C interface has {lack}")
        description = Description(layer)
        reason = self._plugin.call("refusal", description.struct)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        views = OptimizationViews()
        for layer in subgraph.layers:
            part = subgraph.part([layer])
            try:
                compiled = PrecompiledLayer(self._plugin, part)
            except BackendError as error:
                views.fail([layer], str(error))
            else:
                views.substitute(part, Workload(compiled.run, close=compiled.close, run_into=compiled.run_into))
        return views


class PrecompiledLayer:
    def __init__(self, plugin: NativePlugin, part: Subgraph) -> None:
        self._plugin, self._part = plugin, part
        self._layer = with_wide_weights(part.layers[0])
        self._description = Description(self._layer)
        self._handle = ctypes.c_void_p()
        self._lock = threading.Lock()
        self._released = False
        if (reason := plugin.call("compile", self._description.struct, ctypes.byref(self._handle))) is not None:
            raise BackendError(reason)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = tuple(np.empty(tensor.shape, tensor.dtype) for tensor in self._part.outputs)
        self.run_into(inputs, outputs)
        return outputs

    def run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        arrays = dict(self._description.constants)
        for tensor, array in zip(self._part.inputs, inputs, strict=True):
            if (array.shape, array.dtype) != (tensor.shape, tensor.dtype):  # C would read past its end
                raise BackendError(f"{tensor.name!r} must be {tensor}, but is {array.dtype}{list(array.shape)}")
            arrays[tensor.name] = dense(array)
        sources = addresses([arrays[tensor.name] for tensor in self._layer.inputs])
        with self._lock:
            if self._released:
                raise BackendError("the workload has been released")
            if (reason := self._plugin.call("run", self._handle, sources, addresses(outputs))) is not None:
                raise BackendError(reason)

    def close(self) -> None:
        with self._lock:
            if not self._released:
                self._released = True
                self._plugin.call("release", self._handle)


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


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
