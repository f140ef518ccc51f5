"""One runtime's backends, their contexts, and the networks loaded on them."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from nnkit.errors import BackendError, InputError, NnkitError, suggest, warn
from nnkit.graph.network import Network
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend, BackendContext
from nnkit.runtime.blame import NOT_THE_BACKENDS, blaming, describe
from nnkit.runtime.compilation import compile_network
from nnkit.runtime.config import Config
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.options import BackendOptions, resolve
from nnkit.runtime.placement import Placer
from nnkit.runtime.registry import Registration


class Host:
    """A backend is started, and its context made, only when something first needs it."""

    def __init__(self, registrations: Mapping[str, Registration], options: Sequence[BackendOptions]) -> None:
        self.registrations = dict(registrations)
        self.options = options
        self._contexts: dict[str, BackendContext] = {}
        self._loaded: list[LoadedNetwork] = []
        self._lock = threading.RLock()
        self._closed = False
        self._warn_of_stray(options)

    def start(self, backend_id: str, options: Iterable[BackendOptions] = ()) -> Backend:
        """A working instance of the backend, with the runtime's options and then these. Raises if it is unavailable."""
        self._check_open()
        if backend_id not in self.registrations:
            raise InputError(f"There is no backend {backend_id!r}. {suggest(backend_id, self.registrations)}")
        try:
            backend = self.registrations[backend_id].factory()
            if not isinstance(backend, Backend):
                raise BackendError(f"its factory returned {backend!r}, which is no nk.Backend")
            backend.settings = resolve(backend_id, backend.options, (*self.options, *options))
            with self._lock:
                if backend_id not in self._contexts:
                    self._contexts[backend_id] = backend.create_context()
                backend.context = self._contexts[backend_id]
            backend.probe()
        except NOT_THE_BACKENDS:
            raise
        except (Exception, SystemExit) as error:
            raise BackendError(describe(error)) from error
        return backend

    def load(self, network: Network, config: Config, progress: Progress) -> LoadedNetwork:
        self._warn_of_stray(config.options)
        backends, unavailable = {}, {}
        for backend_id in dict.fromkeys((*config.backends, *config.pin.values())):
            try:
                backends[backend_id] = self.start(backend_id, config.options)
            except BackendError as error:
                unavailable[backend_id] = str(error)
                warn(f"{backend_id} is unavailable: {error}")

        placer = Placer(network, config, backends, unavailable)
        self._notify("before_load", network, backends)
        for backend in backends.values():
            backend.progress = progress
        try:
            loaded = LoadedNetwork(network, config, backends, *compile_network(network, placer, backends, progress))
        finally:
            # Single layers are compiled later, when this progress may long have been cancelled.
            for backend in backends.values():
                backend.progress = Progress()
        self._loaded.append(loaded)
        self._notify("after_load", network, backends)
        return loaded

    def is_loaded(self, loaded: LoadedNetwork) -> bool:
        return loaded in self._loaded

    def unload(self, loaded: LoadedNetwork) -> None:
        with self._lock:
            if loaded not in self._loaded:
                return
            self._loaded.remove(loaded)
        self._notify("before_unload", loaded.network, loaded.backends)
        loaded.close()
        self._notify("after_unload", loaded.network, loaded.backends)

    def close(self) -> None:
        """Unloads every network and ends every context, even if some raise."""
        self._closed = True
        with ExitStack() as stack:
            stack.callback(self.registrations.clear)
            stack.callback(self._contexts.clear)
            for context in self._contexts.values():
                stack.callback(context.close)
            for loaded in self._loaded:
                stack.callback(self.unload, loaded)

    def _notify(self, event: str, network: Network, backends: Iterable[str]) -> None:
        for backend_id in backends:
            with blaming(backend_id, f"in its context's {event}"):
                getattr(self._contexts[backend_id], event)(network)

    def _warn_of_stray(self, options: Iterable[BackendOptions]) -> None:
        for stray in (group.backend_id for group in options if group.backend_id not in self.registrations):
            warn(f"Options for the unknown backend {stray!r} are ignored. {suggest(stray, self.registrations)}")

    def _check_open(self) -> None:
        if self._closed:
            raise NnkitError("This runtime is closed")
