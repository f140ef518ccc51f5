"""Loading a set of plug-ins, where one that fails never stops the others."""

import copy
import functools
import os
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nnkit.errors import BackendError, LinkLost, NnkitWarning, warn
from nnkit.files import file_version
from nnkit.runtime.backend import Backend
from nnkit.runtime.blame import describe
from nnkit.runtime.plugins.discovery import LIBRARY_NAME, NAMING_RULE, NEAR_MISS, PLUGIN_NAME
from nnkit.runtime.plugins.entry_points import checked_id
from nnkit.runtime.plugins.neighbours import neighbours
from nnkit.runtime.plugins.opening import open_plugin
from nnkit.runtime.plugins.python import PythonPlugin
from nnkit.runtime.proxy import service
from nnkit.runtime.proxy.backend import declared
from nnkit.runtime.proxy.peer import FarCall, Peer
from nnkit.runtime.registry import Factory, Registration, Scope


class PluginSet:
    """Plug-ins that are loaded together and released together. The first with an id wins, after those `taken`.

    One that fails is skipped with a warning or, if `strict`, is an error. With `peer_for`, each is loaded in the
    process that this function gives for its name, and none of its code runs here.
    """

    def __init__(
        self, taken: Mapping[str, Registration], *, strict: bool = False, peer_for: Callable[[str], Peer] | None = None
    ) -> None:
        self._strict, self._peer_for = strict, peer_for
        self.scope: Scope = {}
        self.ids: list[str] = []
        self.skipped: dict[str, str] = {}
        self.versions: dict[Path, Hashable] = {}  # of every file that it tried, and of their neighbours
        self._taken = dict(taken)
        self._real_files: set[Path] = set()
        self._releases = ExitStack()

    def add_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises where permission is lacking)
                self.add_file(path)
            else:
                self.add_directories([path])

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
        self.versions[path.absolute()] = file_version(path)
        with self._skipping(str(path)):
            if not path.is_file():
                raise BackendError(_why_not_a("file", path))
            if (real := path.resolve()) not in self._real_files:
                self._real_files.add(real)
                self._load(path, real)

    def add_object(self, backend_id: str, backend: Backend | Factory) -> None:
        """A backend defined in a cell. An instance is copied for each load, which gives it its own settings."""
        factory = functools.partial(copy.copy, backend) if isinstance(backend, Backend) else backend
        with self._skipping(str(backend_id)), ExitStack() as unless_added:
            checked_id(backend_id)
            if self._peer_for:
                import cloudpickle

                _, factory = self._far((service.pickled, cloudpickle.dumps(factory)), backend_id, unless_added)
            self._add(backend_id, Registration(factory, "defined in Python", True, self._mark(backend)), backend_id)
            self._releases.push(unless_added.pop_all())

    def release(self) -> None:
        self._releases.close()
        self._taken.clear()
        self.scope.clear()

    def _load(self, path: Path, real: Path) -> None:
        if not LIBRARY_NAME.fullmatch(path.name) and path.suffix.lower() != ".py":
            raise BackendError("a plug-in is a .py file or a .so library")
        content, imported = real.read_bytes(), neighbours(real)
        self.versions |= imported
        with ExitStack() as unless_added:
            if self._peer_for:
                backend_id, factory = self._far((service.plugin, str(real), content, path.name), "", unless_added)
            else:
                factory = plugin = open_plugin(real, content, path.name)
                backend_id = plugin.backend_id
                if isinstance(plugin, PythonPlugin):
                    unless_added.callback(plugin.release)
            mark = self._mark((real, content, *imported.items()))
            read = (path.absolute(), self.versions[path.absolute()]), *imported.items()
            self._add(backend_id, Registration(factory, str(path), True, mark, path, read), str(path))
            self._releases.push(unless_added.pop_all())

    def _far(self, factory: FarCall, backend_id: str, owner: ExitStack) -> tuple[str, Factory]:
        assert self._peer_for
        peer = self._peer_for(backend_id or factory[-1])
        peer.hold()
        owner.callback(peer.release)
        backend_id, proxy = declared(peer, factory, backend_id)
        return checked_id(backend_id), proxy

    def _mark(self, fingerprint: object) -> object:
        """A plug-in that runs in this process must never pass for the same one isolated."""
        return ("isolated", fingerprint) if self._peer_for else fingerprint

    def _add(self, backend_id: str, registration: Registration, label: str) -> None:
        holder = self.scope.get(backend_id) or self._taken.get(backend_id)
        if holder and holder.fingerprint != registration.fingerprint:
            raise BackendError(f"it is a duplicate: the id {backend_id!r} is already taken ({holder.origin})")
        registration.create_checked()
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
        except (KeyboardInterrupt, LinkLost, NnkitWarning):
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
