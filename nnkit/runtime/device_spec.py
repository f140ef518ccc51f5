"""Which backends a runtime offers."""

from contextlib import suppress
from dataclasses import dataclass, field

from nnkit.errors import BackendError, InputError, LinkLost, ResourceError
from nnkit.runtime.host import Host
from nnkit.runtime.options import Option


@dataclass(frozen=True)
class BackendInfo:
    """`description` says what computes or, if the backend is not available, why not."""

    origin: str
    dynamic: bool
    available: bool
    description: str
    options: tuple[Option, ...] = ()
    _formats: tuple[str, ...] = field(default=(), repr=False)  # of the model files that it takes


@dataclass(frozen=True, repr=False)
class DeviceSpec:
    """`backends` describes each one by id, available or not. `skipped` says why each plug-in file did not load."""

    backends: dict[str, BackendInfo]
    skipped: dict[str, str]

    @property
    def supported_backends(self) -> list[str]:
        """The ids of the backends that work here."""
        return [backend_id for backend_id, info in self.backends.items() if info.available]

    @property
    def dynamic_backends(self) -> list[str]:
        """The supported backends that came from plug-ins."""
        return [backend_id for backend_id in self.supported_backends if self.backends[backend_id].dynamic]

    def _repr_html_(self) -> str:
        from nnkit.runtime.cards import device_spec_html

        return device_spec_html(self.backends, self.skipped)

    def __repr__(self) -> str:
        lines = [
            f"{backend_id}: {'' if info.available else 'unavailable: '}{info.description or info.origin}"
            for backend_id, info in self.backends.items()
        ]
        return "\n".join([*lines, *(f"Skipped {path}: {reason}" for path, reason in self.skipped.items())])


def declared_options(host: Host) -> dict[str, tuple[Option, ...]]:
    """Of each backend that can be made. None is started."""
    declared = {}
    for backend_id in host.registrations:
        with suppress(BackendError, InputError):
            declared[backend_id] = tuple(host.create(backend_id).options)
    return declared


def survey(host: Host) -> DeviceSpec:
    return DeviceSpec({backend_id: describe(host, backend_id) for backend_id in host.registrations}, host.skipped)


def describe(host: Host, backend_id: str) -> BackendInfo:
    entry = host.registrations[backend_id]
    options: tuple[Option, ...] = ()
    try:
        options = tuple(host.create(backend_id).options)
        backend = host.start(backend_id)
        formats = tuple(getattr(backend, "format", ()))
        return BackendInfo(entry.origin, entry.dynamic, True, str(backend.probe() or ""), options, formats)
    except (BackendError, InputError, LinkLost, ResourceError) as error:
        return BackendInfo(entry.origin, entry.dynamic, False, str(error), options)
