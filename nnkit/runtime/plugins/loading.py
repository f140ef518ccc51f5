"""Loading a set of plug-ins, where one that fails never stops the others."""

import copy
import functools
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nnkit.errors import BackendError, NnkitWarning, warn
from nnkit.runtime.backend import Backend
from nnkit.runtime.blame import describe
from nnkit.runtime.plugins.discovery import LIBRARY_NAME, NAMING_RULE, NEAR_MISS, PLUGIN_NAME
from nnkit.runtime.plugins.entry_points import checked_id
from nnkit.runtime.plugins.native import NativePlugin
from nnkit.runtime.plugins.python import PythonPlugin
from nnkit.runtime.registry import Factory, Registration, Scope


class PluginSet:
    """Plug-ins that are loaded together and released together. The first with an id wins, after those `taken`.

    One that fails is skipped with a warning or, if `strict`, is an error.
    """

    def __init__(self, taken: Mapping[str, Registration], *, strict: bool = False) -> None:
        self._strict = strict
        self.scope: Scope = {}
        self.ids: list[str] = []
        self.skipped: dict[str, str] = {}
        self._taken = dict(taken)
        self._real_files: set[Path] = set()
        self._releases = ExitStack()

    def add_directories(self, directories: Iterable[Path]) -> None:
        for directory in directories:
            files = []
            with self._skipping(str(directory)):
                if not directory.is_dir():
                    raise BackendError(_why_not_a("directory", directory))
                files = sorted(directory.iterdir())
            for path in files:
                if PLUGIN_NAME.fullmatch(path.name):
                    self.add_file(path)
                elif NEAR_MISS.fullmatch(path.name):  # it may be a plug-in's helper, so it gets no warning
                    self.skipped[str(path)] = f"a plug-in's name must be {NAMING_RULE}"

    def add_file(self, path: Path) -> None:
        with self._skipping(str(path)):
            if not path.is_file():
                raise BackendError(_why_not_a("file", path))
            if (real := path.resolve()) not in self._real_files:
                self._real_files.add(real)
                self._load(path, real)

    def add_object(self, backend_id: str, backend: Backend | Factory) -> None:
        """A backend defined in a cell. An instance is copied for each load, which gives it its own settings."""
        factory = functools.partial(copy.copy, backend) if isinstance(backend, Backend) else backend
        with self._skipping(str(backend_id)):
            self._add(checked_id(backend_id), Registration(factory, "defined in Python", True, backend), backend_id)

    def release(self) -> None:
        self._releases.close()
        self._taken.clear()
        self.scope.clear()

    def _load(self, path: Path, real: Path) -> None:
        is_native = LIBRARY_NAME.fullmatch(path.name)
        if not is_native and path.suffix.lower() != ".py":
            raise BackendError("a plug-in is a .py file or a .so library")
        content = real.read_bytes()
        with ExitStack() as unless_added:
            plugin: NativePlugin | PythonPlugin
            if is_native:
                plugin = NativePlugin(real, content)
            else:
                plugin = PythonPlugin(real, content)
                unless_added.callback(plugin.release)
            self._add(plugin.backend_id, Registration(plugin, str(path), True, (real, content), path), str(path))
            self._releases.push(unless_added.pop_all())

    def _add(self, backend_id: str, registration: Registration, label: str) -> None:
        holder = self.scope.get(backend_id) or self._taken.get(backend_id)
        if holder and holder.fingerprint != registration.fingerprint:
            raise BackendError(f"it is a duplicate: the id {backend_id!r} is already taken ({holder.origin})")
        if type(registration.create()).is_layer_supported is Backend.is_layer_supported:
            raise BackendError("its backend does not define is_layer_supported")
        if holder is None:
            self.ids.append(backend_id)
        else:
            self.skipped[label] = f"it is already loaded, as {backend_id!r}"
        # Even if it is loaded already: the scope that loaded it may end before this one.
        self.scope[backend_id] = registration

    @contextmanager
    def _skipping(self, label: str) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, NnkitWarning):
            raise
        except BaseException as error:
            self.skipped[label] = f"{describe(error)}{_line_of(error, label)}"
            if self._strict:
                raise BackendError(f"Cannot load {label}: {self.skipped[label]}") from error
            warn(f"Skipped the plug-in {label}: {self.skipped[label]}")


def _why_not_a(kind: str, path: Path) -> str:
    if path.exists():
        return f"it is not a {kind}"
    return "it is a dangling link" if path.is_symlink() else "the path does not exist"


def _line_of(error: BaseException, path: str) -> str:
    """Where in the plug-in's own file the error arose."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(path).name]
    return f" (line {lines[-1]})" if lines else ""
