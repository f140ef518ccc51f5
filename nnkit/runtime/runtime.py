"""The runtime that users hold."""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from nnkit.errors import BackendError, InputError
from nnkit.files import PathLike
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.progress import Progress, reporting
from nnkit.runtime.backend import Backend
from nnkit.runtime.builtin import registry
from nnkit.runtime.config import Config, ConfigLike, as_config
from nnkit.runtime.device_spec import BackendInfo, DeviceSpec, declared_options, describe, survey
from nnkit.runtime.execution import Allocator
from nnkit.runtime.host import Host
from nnkit.runtime.model import Model
from nnkit.runtime.options import BackendOptions, Option, as_groups
from nnkit.runtime.placement import Placement
from nnkit.runtime.plugins.discovery import search_paths
from nnkit.runtime.plugins.installed import location_of
from nnkit.runtime.plugins.keeping import follow_edits
from nnkit.runtime.plugins.loading import PluginSet
from nnkit.runtime.proxy.backend import Proxy
from nnkit.runtime.registry import Scope


class _Unstated(str):
    """A default that can be told from the same id given by the caller."""


UNSTATED = _Unstated("CpuRef")


class Runtime:
    """Owns a set of backends, and loads networks onto them. Close it, or use it in a `with` block.

    Its backends are those registered when it is made, and the plug-ins in the directories `dynamic_backends_path`,
    which replace those of `NNKIT_BACKEND_PATHS`. `gpu_profiling` lists each kernel in every profile.
    `allocator(nbytes)` returns the writable buffer that holds a model's intermediate tensors.
    `capture_file` gets a trace of every load, run and unload, with counters every `capture_period` seconds.
    """

    def __init__(
        self,
        options: BackendOptions | Iterable[BackendOptions] = (),
        dynamic_backends_path: PathLike | Iterable[PathLike] | None = None,
        gpu_profiling: bool = False,
        *,
        allocator: Allocator | None = None,
        capture_file: PathLike | None = None,
        capture_period: float = 1.0,
    ) -> None:
        if not (allocator is None or callable(allocator)):
            raise InputError(f"An allocator is a function from a number of bytes to a buffer, not {allocator!r}")
        follow_edits()
        groups, registered = as_groups(options), registry.snapshot()
        plugins = PluginSet(registered)
        with ExitStack() as owned:
            owned.callback(plugins.release)
            plugins.add_directories(search_paths(dynamic_backends_path))
            parts = (registered | plugins.scope, groups, gpu_profiling, allocator, plugins.skipped)
            if capture_file is None:
                self._own(Host(*parts), owned)
            else:
                from nnkit.runtime.capture import RecordedHost, Recorder

                recorder = owned.enter_context(closing(Recorder(capture_file, capture_period)))
                self._own(RecordedHost(recorder, *parts), owned)

    def _own(self, host: Host, owned: ExitStack) -> None:
        owned.callback(host.close)
        self._host = host
        self._device_spec: DeviceSpec | None = None
        self._release = weakref.finalize(self, owned.pop_all().close)

    @property
    def device_spec(self) -> DeviceSpec:
        """Which backends this runtime offers. The first use starts them all."""
        self._host.check_open()
        self._device_spec = self._device_spec or survey(self._host)
        return self._device_spec

    def load(self, network: NetworkLike, backends: ConfigLike = UNSTATED, *, progress: Progress | None = None) -> Model:
        """Places and compiles a network. `backends` is an id, ids in order of preference, or a `Config`.

        The default is CpuRef, or a repair's own `config`.
        """
        backends = getattr(network, "config", "CpuRef") if backends is UNSTATED else backends
        network = as_network(network)
        with reporting(progress) as reporter:
            return Model(self, self._host, self._host.load(network, as_config(backends), reporter))

    def unload(self, model: Model) -> None:
        """The same as `model.unload()`."""
        if not isinstance(model, Model):
            raise InputError(f"A runtime unloads a Model, such as its load returns, not {type(model).__name__}")
        model.unload()

    def save_tuning(self, path: str | os.PathLike[str]) -> None:
        """Adds to a tuning file every result that this runtime has found or used."""
        from nnkit.tuning.file import TuningFile

        self._host.check_open()
        TuningFile(path).add(list(self._host.remembered.values()))

    def place(self, network: Network, config: Config) -> dict[str, Placement]:
        """Internal: where each layer would go, by the backends' own word. Nothing is compiled."""
        return self._host.place(network, config)

    def start(self, backend_id: str, options: Iterable[BackendOptions] = ()) -> Backend:
        """Internal: a working instance of a backend. Raises if it is unavailable."""
        return self._host.start(backend_id, options)

    def describe(self, backend_id: str) -> BackendInfo:
        """Internal: one backend's part of `device_spec`. It is started."""
        return describe(self._host, backend_id)

    def declared_options(self) -> dict[str, tuple[Option, ...]]:
        """Internal: of each backend that can be made. None is started."""
        return declared_options(self._host)

    def recipe(self, configs: Iterable[Config] | None = None) -> "Recipe":
        """Internal: what makes an equal runtime. With `configs`, it has only their backends and CpuRef."""
        host = self._host
        host.check_open()
        wanted = set(host.registrations) if configs is None else _backends_of(configs)
        return Recipe(
            {key: replace(entry, fingerprint=None) for key, entry in host.registrations.items() if key in wanted},
            [group for group in host.options if group.backend_id in wanted],
            host.profiles_kernels,
        )

    def is_stock(self, configs: Sequence[Config]) -> bool:
        """Internal: whether these run only nnkit's own code, here and as it comes, with nothing listening."""
        recipe = self.recipe(configs)
        is_own = all(location_of(entry.factory).startswith("nnkit.") for entry in recipe.registrations.values())
        is_changed = recipe.options or any(one.options or one.passes or one.after_layer for one in configs)
        return is_own and not is_changed and type(self._host) is Host

    def has_far_layers(self, configs: Sequence[Config]) -> bool:
        """Internal: whether an isolated plug-in or another machine gets layers, and so may run their definitions."""
        for backend_id in _backends_of(configs) & self._host.registrations.keys():
            with suppress(BackendError):
                if type(self._host.create(backend_id)) is Proxy:
                    return True
        return False

    def on_close(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Internal: calls `listener` when the runtime closes, unless the returned function has been called."""
        self._host.close_listeners.append(listener)
        return partial(self._host.close_listeners.remove, listener)

    @property
    def registrations(self) -> Scope:
        """Internal: where each backend came from, by id."""
        return dict(self._host.registrations)

    @property
    def skipped(self) -> dict[str, str]:
        """Internal: why each plug-in that is absent did not load."""
        return self._host.skipped

    @property
    def remembers(self) -> bool:
        """Internal: whether an earlier load has left something, such as tuned kernels, that later ones use."""
        return bool(self._host.remembered)

    def close(self) -> None:
        """Unloads its models, and releases its backends and plug-ins."""
        self._release()

    def __enter__(self) -> Self:
        self._host.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Runtime: {', '.join(self._host.registrations) if self._release.alive else 'closed'}>"


@dataclass(frozen=True)
class Recipe:
    """What another process needs to make an equal runtime, plug-ins' code included. cloudpickle can carry it."""

    registrations: Scope
    options: Sequence[BackendOptions]
    profiles_kernels: bool

    def build(self) -> Runtime:
        runtime = Runtime.__new__(Runtime)  # owing nothing to this process's registry and environment
        runtime._own(Host(self.registrations, self.options, self.profiles_kernels), ExitStack())
        return runtime


def _backends_of(configs: Iterable[Config]) -> set[str]:
    return {"CpuRef", *(key for config in configs for key in config._backend_ids)}


def check_runtime(runtime: object) -> None:
    if not isinstance(runtime, Runtime | None):
        raise InputError(f"runtime must be an nk.Runtime, not {type(runtime).__name__}")


def given_or_new(runtime: Runtime | None, stack: ExitStack) -> Runtime:
    """`stack` closes a new one."""
    check_runtime(runtime)
    return runtime or stack.enter_context(Runtime())


def available_backends() -> list[str]:
    """The ids that a new runtime would offer."""
    with Runtime() as runtime:
        return runtime.device_spec.supported_backends
