"""How one network is to be run."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nnkit.errors import InputError
from nnkit.runtime.options import BackendOptions, as_groups


@dataclass(frozen=True, init=False, repr=False)
class Config:
    """Backend ids in order of preference, their options, and layers pinned by name to a backend."""

    backends: tuple[str, ...]
    _options: tuple[BackendOptions, ...]
    _pin: tuple[tuple[str, str], ...]

    def __init__(
        self,
        backends: str | Iterable[str],
        options: BackendOptions | Iterable[BackendOptions] = (),
        pin: Mapping[str, str] | None = None,
    ) -> None:
        ids = (backends,) if isinstance(backends, str) else tuple(backends)
        if not ids or not all(isinstance(backend, str) for backend in ids):
            raise InputError(f"A Config needs one or more backend ids, but got {backends!r}")
        vars(self).update(backends=ids, _options=as_groups(options), _pin=tuple((pin or {}).items()))

    @property
    def options(self) -> tuple[BackendOptions, ...]:
        return tuple(map(copy.copy, self._options))

    @property
    def pin(self) -> dict[str, str]:
        return dict(self._pin)

    def __hash__(self) -> int:
        return hash((self.backends, self._pin))

    def __repr__(self) -> str:
        extras = (("options", list(self.options)), ("pin", self.pin))
        return f"Config({list(self.backends)!r}{''.join(f', {name}={value!r}' for name, value in extras if value)})"


ConfigLike = Config | str | Iterable[str]


def as_config(backends: ConfigLike) -> Config:
    return backends if isinstance(backends, Config) else Config(backends)
