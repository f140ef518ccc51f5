"""How one network is to be run."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.graph import Layer, Network
from nnkit.runtime.options import BackendOptions, as_groups

Pass = Callable[[Network], Network]
AfterLayer = Callable[[Layer, tuple[np.ndarray, ...]], Any]


@dataclass(frozen=True, init=False, repr=False)
class Config:
    """Backend ids in order of preference, their options, and layers pinned by name to a backend.

    `passes` are functions from a network to a network, applied in order before the layers are placed.
    `after_layer(layer, outputs)` hears each layer's tuple of outputs, and may edit them or return others.
    `reduce_fp32_to_fp16` makes float32 layers work on float16 tensors; inputs and outputs stay float32.
    """

    backends: tuple[str, ...]
    _options: tuple[BackendOptions, ...]
    _pin: tuple[tuple[str, str], ...]
    passes: tuple[Pass, ...]
    after_layer: AfterLayer | None
    reduce_fp32_to_fp16: bool

    def __init__(
        self,
        backends: str | Iterable[str],
        options: BackendOptions | Iterable[BackendOptions] = (),
        pin: Mapping[str, str] | None = None,
        *,
        passes: Pass | Iterable[Pass] = (),
        after_layer: AfterLayer | None = None,
        reduce_fp32_to_fp16: bool = False,
    ) -> None:
        ids = _one_or_many(backends)
        if not ids or not all(isinstance(backend, str) for backend in ids):
            raise InputError(f"A Config needs one or more backend ids, but got {backends!r}")
        if not isinstance(pin or {}, Mapping) or not all(isinstance(to, str) for to in (pin or {}).values()):
            raise InputError(f"pin must be a dict from layer names to backend ids, but is {pin!r}")
        passes = _one_or_many(passes)
        for hook in passes if after_layer is None else (*passes, after_layer):
            if not callable(hook):
                raise InputError(f"A pass or an after_layer callback must be a function, but {hook!r} came")
        vars(self).update(
            backends=ids,
            _options=as_groups(options),
            _pin=tuple((pin or {}).items()),
            passes=passes,
            after_layer=after_layer,
            reduce_fp32_to_fp16=bool(reduce_fp32_to_fp16),
        )

    @property
    def options(self) -> tuple[BackendOptions, ...]:
        """Copies of the groups of options, in order."""
        return tuple(map(copy.copy, self._options))

    @property
    def pin(self) -> dict[str, str]:
        """The backend id of each pinned layer, by the layer's name."""
        return dict(self._pin)

    @property
    def _backend_ids(self) -> tuple[str, ...]:
        """Those that it prefers or pins to, each once."""
        return tuple(dict.fromkeys((*self.backends, *self.pin.values())))

    def replace(self, **changes: Any) -> "Config":
        """A Config like this one, but for the arguments given."""
        return Config(**(self._arguments() | changes))

    def _arguments(self) -> dict[str, Any]:
        return {
            "backends": list(self.backends),
            "options": list(self.options),
            "pin": self.pin,
            "passes": list(self.passes),
            "after_layer": self.after_layer,
            "reduce_fp32_to_fp16": self.reduce_fp32_to_fp16,
        }

    def __hash__(self) -> int:
        return hash((self.backends, self._pin))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={_as_code(value)}" for name, value in self._arguments().items() if value)
        return f"Config({given.removeprefix('backends=')})"


ConfigLike = Config | str | Iterable[str]


def as_config(backends: ConfigLike) -> Config:
    return backends if isinstance(backends, Config) else Config(backends)


def _one_or_many(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _as_code(value: Any) -> str:
    """A function goes by its name, so that the text evaluates where the function is defined."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_code, value))}]"
    return getattr(value, "__name__", None) or repr(value)
