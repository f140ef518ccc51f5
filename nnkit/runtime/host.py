"""One runtime's backends, their contexts, and the networks loaded on them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nnkit.errors import BackendError, InputError, NnkitError, raise_if_exhausted, suggest, warn
from nnkit.graph import Network
from nnkit.graph.footprint import check_footprint
from nnkit.progress import Progress
from nnkit.runtime.alignment import allocate_aligned
from nnkit.runtime.backend import KERNEL_PROFILING, Backend, BackendContext
from nnkit.runtime.blame import NOT_THE_BACKENDS, blaming, describe
from nnkit.runtime.compilation import compile_network
from nnkit.runtime.config import Config
from nnkit.runtime.execution import Allocator
from nnkit.runtime.hooks import apply_passes
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.options import BackendOptions, resolve
from nnkit.runtime.placement import Placement, Placer
from nnkit.runtime.registry import Registration


class Host:
    """A backend is started, and its context made, only when something first needs it.

    `profiles_kernels` turns that option on in every backend that has it.
    `skipped` says why each plug-in file that is absent did not load.
    """

    def __init__(
        self,
        registrations: Mapping[str, Registration],
        options: Sequence[BackendOptions],
        profiles_kernels: bool = False,
        allocator: Allocator | None = None,
        skipped: Mapping[str, str] | None = None,
    ) -> None:
        self.registrations = dict(registrations)
        self.options = options
        self.profiles_kernels = profiles_kernels
        self.remembered: dict[Any, Any] = {}
        self.skipped = dict(skipped or {})
        self.close_listeners: list[Callable[[], None]] = []
        self._allocator = allocator or allocate_aligned
        self._contexts: dict[str, BackendContext] = {}
        self._loaded: dict[LoadedNetwork, None] = {}
        self._lock = threading.RLock()
        self._closed = False
        self._warn_of_stray(options)

    def start(self, backend_id: str, options: Iterable[BackendOptions] = ()) -> Backend:
        """A working instance of the backend, with the runtime's options and then these. Raises if it is unavailable."""
        self.check_open()
        if backend_id not in self.registrations:
            skipped = "".join(f"\n  Skipped {path}: {reason}" for path, reason in self.skipped.items())
            raise InputError(f"There is no backend {backend_id!r}. {suggest(backend_id, self.registrations)}{skipped}")
        with _unavailable_on_error():
            backend = self.registrations[backend_id].create()
            settings = resolve(backend_id, backend.options, (*self.options, *options))
            if self.profiles_kernels and KERNEL_PROFILING in settings:
                settings[KERNEL_PROFILING] = True
            backend.settings, backend._remembered = settings, self.remembered
            with self._lock:
                self.check_open()
                if backend_id not in self._contexts:
                    self._contexts[backend_id] = _create_context(backend)
                backend.context = self._contexts[backend_id]
            backend.probe()
        return backend

    def create(self, backend_id: str) -> Backend:
        """An instance that has not been started, which is enough to read its declarations."""
        with _unavailable_on_error():
            return self.registrations[backend_id].create()

    def place(self, network: Network, config: Config) -> dict[str, Placement]:
        """Where each layer would go, by the backends' own word: nothing is compiled."""
        return Placer(apply_passes(network, config), config, *self._start_all(config)).place()

    def load(self, network: Network, config: Config, progress: Progress) -> LoadedNetwork:
        self.check_open()
        self._warn_of_stray(config.options)
        started = time.perf_counter()
        network = apply_passes(network, config)
        check_footprint(network)
        backends, unavailable = self._start_all(config)
        placer = Placer(network, config, backends, unavailable)
        with ExitStack() as unless_loaded:
            for backend_id in backends:
                self.notify(backend_id, "before_load", network)
                unless_loaded.callback(self.notify, backend_id, "after_unload", network)
            with _reporting_to(progress, backends.values()):
                placements, steps = compile_network(network, placer, backends, progress, config.after_layer)
            for step in steps:
                unless_loaded.callback(step.close)
            units = [unit for unit in placer.units(placements) if not (config.after_layer and unit.layers[1:])]
            loaded = LoadedNetwork(network, config, backends, unavailable, placements, steps, units, self._allocator)
            loaded.load_seconds = time.perf_counter() - started
            for backend_id in backends:
                self.notify(backend_id, "after_load", network)
            with self._lock:
                self.check_open()
                self._loaded[loaded] = None
                unless_loaded.pop_all()
        return loaded

    def is_loaded(self, loaded: LoadedNetwork) -> bool:
        return loaded in self._loaded

    def unload(self, loaded: LoadedNetwork) -> None:
        """Goes through with every stage, even if one raises."""
        with self._lock:
            if loaded not in self._loaded:
                return
            del self._loaded[loaded]
        with ExitStack() as last_first:
            for backend_id in loaded.backends:
                last_first.callback(self.notify, backend_id, "after_unload", loaded.network)
            last_first.callback(loaded.close)
            for backend_id in loaded.backends:
                last_first.callback(self.notify, backend_id, "before_unload", loaded.network)

    def close(self) -> None:
        """Unloads every network and ends every context, even if some raise."""
        with self._lock:
            self._closed = True
        with ExitStack() as last_first:
            for listener in tuple(self.close_listeners):
                last_first.callback(listener)
            last_first.callback(self.registrations.clear)
            for backend_id in self._contexts:
                last_first.callback(self._end_context, backend_id)
            for loaded in tuple(self._loaded):
                last_first.callback(self.unload, loaded)

    def check_open(self) -> None:
        if self._closed:
            raise NnkitError("This runtime is closed. Make a new one.")

    def _start_all(self, config: Config) -> tuple[dict[str, Backend], dict[str, str]]:
        """The backends that work, and the reasons of those that do not."""
        backends, unavailable = {}, {}
        for backend_id in config._backend_ids:
            try:
                backends[backend_id] = self.start(backend_id, config.options)
            except BackendError as error:
                unavailable[backend_id] = str(error)
                warn(f"{backend_id} is unavailable: {error}")
        return backends, unavailable

    def notify(self, backend_id: str, event: str, network: Network) -> None:
        if (context := self._contexts.get(backend_id)) is not None:  # another thread may have closed the runtime
            with blaming(backend_id, f"in its context's {event}"):
                getattr(context, event)(network)

    def _end_context(self, backend_id: str) -> None:
        with blaming(backend_id, "to close its context"):
            self._contexts.pop(backend_id).close()

    def _warn_of_stray(self, options: Iterable[BackendOptions]) -> None:
        for stray in (group.backend_id for group in options if group.backend_id not in self.registrations):
            warn(f"Options for the unknown backend {stray!r} are ignored. {suggest(stray, self.registrations)}")


def _create_context(backend: Backend) -> BackendContext:
    if not isinstance(context := backend.create_context(), BackendContext):
        raise BackendError(f"create_context returned {context!r}, which is no nk.BackendContext")
    return context


@contextmanager
def _unavailable_on_error() -> Iterator[None]:
    try:
        yield
    except NOT_THE_BACKENDS:
        raise
    except (Exception, SystemExit) as error:
        raise_if_exhausted(error, "A backend cannot start")
        raise BackendError(describe(error)) from error


@contextmanager
def _reporting_to(progress: Progress, backends: Iterable[Backend]) -> Iterator[None]:
    for backend in backends:
        backend.progress = progress
    try:
        yield
    finally:
        # Single layers are compiled later, when this progress may long have been cancelled.
        for backend in backends:
            backend.progress = Progress()
