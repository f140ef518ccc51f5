"""Backend factories, by id."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from nnkit.errors import InputError
from nnkit.runtime.backend import Backend

Factory = Callable[[], Backend]


@dataclass(frozen=True)
class Registration:
    factory: Factory
    origin: str
    dynamic: bool = False


class Registry:
    """A runtime takes a snapshot of this when it is made, so later changes never disturb it."""

    def __init__(self) -> None:
        self._registrations: dict[str, Registration] = {}
        self._lock = threading.Lock()

    def register(self, backend_id: str, factory: Factory, *, origin: str = "registered by hand") -> None:
        """`factory` is called without arguments and returns a `Backend`; a subclass of it will do."""
        if not (isinstance(backend_id, str) and backend_id):
            raise InputError(f"A backend id must be a non-empty string, but is {backend_id!r}")
        if not callable(factory):
            raise InputError(f"The factory of {backend_id} must be a class or a function, but is {factory!r}")
        with self._lock:
            if taken := self._registrations.get(backend_id):
                raise InputError(f"The backend id {backend_id!r} is taken ({taken.origin})")
            self._registrations[backend_id] = Registration(factory, origin)

    def deregister(self, backend_id: str) -> None:
        """Does nothing if the id is unknown."""
        with self._lock:
            self._registrations.pop(backend_id, None)

    def snapshot(self) -> dict[str, Registration]:
        with self._lock:
            return dict(self._registrations)

    def list(self) -> list[str]:
        return [*self.snapshot()]

    def __contains__(self, backend_id: object) -> bool:
        return backend_id in self._registrations

    def __repr__(self) -> str:
        return f"<Registry: {', '.join(self.list())}>"
