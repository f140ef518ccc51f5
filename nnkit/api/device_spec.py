"""Which backends a runtime offers."""

from dataclasses import dataclass

from nnkit.errors import BackendError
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


@dataclass(frozen=True, repr=False)
class DeviceSpec:
    backends: dict[str, BackendInfo]

    @classmethod
    def of(cls, host: Host) -> "DeviceSpec":
        infos = {}
        for backend_id, entry in host.registrations.items():
            try:
                backend = host.start(backend_id)
                infos[backend_id] = BackendInfo(entry.origin, entry.dynamic, True, backend.probe(), (*backend.options,))
            except BackendError as error:
                infos[backend_id] = BackendInfo(entry.origin, entry.dynamic, False, str(error))
        return cls(infos)

    @property
    def supported_backends(self) -> list[str]:
        return [backend_id for backend_id, info in self.backends.items() if info.available]

    @property
    def dynamic_backends(self) -> list[str]:
        """The supported backends that came from plug-ins."""
        return [backend_id for backend_id in self.supported_backends if self.backends[backend_id].dynamic]

    def __repr__(self) -> str:
        return "\n".join(
            f"{backend_id}: {'' if info.available else 'unavailable: '}{info.description}"
            for backend_id, info in self.backends.items()
        )
