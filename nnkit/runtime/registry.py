"""Backend factories, by id."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nnkit.errors import BackendError, InputError
from nnkit.runtime.backend import Backend
from nnkit.runtime.file_backend import FileBackend
from nnkit.runtime.options import Option
from nnkit.runtime.proxy.files import FileProxy

Factory = Callable[[], Backend]


@dataclass(frozen=True)
class Registration:
    """`file` is a plug-in's path. `fingerprint` is equal for two loads of the same code from the same place.

    `read` has the files that its code was read from, even for another machine, each with the version that it had.
    """

    factory: Factory
    origin: str
    dynamic: bool = False
    fingerprint: object = None
    file: Path | None = None
    read: tuple[tuple[Path, Hashable], ...] = ()

    def create(self) -> Backend:
        backend = self.factory()
        if isinstance(backend, type) and issubclass(backend, Backend):
            raise BackendError(f"its factory returned the class {backend.__name__}, not an instance of it")
        if not isinstance(backend, Backend):
            raise BackendError(f"its factory returned {backend!r}, which is no nk.Backend")
        if not (isinstance(backend.options, tuple | list) and all(isinstance(o, Option) for o in backend.options)):
            raise BackendError(f"its options must be a tuple of nk.Option, not {backend.options!r}")
        return FileProxy.in_worker(backend, self.factory) if isinstance(backend, FileBackend) else backend

    def create_checked(self) -> Backend:
        """For a plug-in, which is skipped if it could never take a layer."""
        if type(backend := self.create()).is_layer_supported is Backend.is_layer_supported:
            raise BackendError("its backend does not define is_layer_supported")
        return backend


Scope = dict[str, Registration]


class Registry:
    """A runtime takes a snapshot of this when it is made, so later changes never disturb it.

    An id belongs to the first that has it: what is built in or registered, what is installed, then each open scope.
    """

    def __init__(self, built_in: Mapping[str, Registration], installed: Callable[[], Scope]) -> None:
        self._registered = dict(built_in)
        self._installed = installed
        self._deregistered: set[str] = set()  # of those installed
        self._scopes: dict[int, Scope] = {}
        self._listeners: dict[object, Callable[[], None]] = {}
        self._lock, self._unfinished_changes = threading.RLock(), 0

    def register(self, backend_id: str, factory: Factory) -> None:
        """`factory` is called without arguments and returns a `Backend`; a subclass of it will do."""
        if not (isinstance(backend_id, str) and backend_id.strip()):
            raise InputError(f"A backend id must be a non-empty string, but is {backend_id!r}")
        if not callable(factory):
            raise InputError(f"The factory of {backend_id} must be a class or a function, but is {factory!r}")
        with self._lock:
            if taken := self.snapshot().get(backend_id):
                raise InputError(f"The backend id {backend_id!r} is taken ({taken.origin})")
            self._registered[backend_id] = Registration(factory, "registered by hand")
        self._announce()

    def deregister(self, backend_id: str) -> None:
        """Does nothing if the id is unknown."""
        with self._lock:
            if backend_id in self._installed():
                self._deregistered.add(backend_id)
            for scope in (self._registered, *self._scopes.values()):
                scope.pop(backend_id, None)
        self._announce()

    def subscribe(self, listener: Callable[[], None]) -> Callable[[], object]:
        """Calls `listener` after every change, on the thread that made it, until the returned function is called."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    def open_scope(self, scope: Scope) -> None:
        """Internal: adds these backends until `close_scope`. `nk.dynamic_backends` does both for you."""
        with self._lock:
            self._scopes[id(scope)] = scope
        self._announce()

    def close_scope(self, scope: Scope) -> None:
        """Internal: removes the backends that `open_scope` added."""
        with self._lock:
            self._scopes.pop(id(scope), None)
        self._announce()

    @contextmanager
    def in_one_change(self) -> Iterator[None]:
        """Internal: neither a listener nor another thread sees the steps in between."""
        try:
            with self._lock:
                self._unfinished_changes += 1
                try:
                    yield
                finally:
                    self._unfinished_changes -= 1
        finally:
            self._announce()

    def snapshot(self) -> Scope:
        """Internal: every backend's registration as it is now, by id."""
        with self._lock:
            installed = {key: entry for key, entry in self._installed().items() if key not in self._deregistered}
            merged: Scope = {}
            for scope in (self._registered, installed, *self._scopes.values()):
                for backend_id, registration in scope.items():
                    merged.setdefault(backend_id, registration)
            return merged

    def _announce(self) -> None:
        for listener in () if self._unfinished_changes else tuple(self._listeners.values()):
            listener()

    def list(self) -> list[str]:
        """Every id, whether or not its backend works here."""
        return [*self.snapshot()]

    def __contains__(self, backend_id: object) -> bool:
        return backend_id in self.snapshot()

    def __repr__(self) -> str:
        return f"<Registry: {', '.join(self.list())}>"
