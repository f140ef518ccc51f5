"""What the far side does for a proxy. The host names these functions, and gets back only plain data and bytes."""

import importlib.util
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_origin, get_type_hints

import numpy as np

from nnkit.errors import BackendError
from nnkit.extras import HOST, Run, without_none
from nnkit.graph import Network, SourceFile
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend, Workload
from nnkit.runtime.blame import describe
from nnkit.runtime.compilation import compile_subgraph
from nnkit.runtime.host import Host
from nnkit.runtime.host_peaks import host_peaks
from nnkit.runtime.options import BackendOptions, Value
from nnkit.runtime.placement import checked_support
from nnkit.runtime.plugins.installed import lazy_factory
from nnkit.runtime.plugins.opening import open_plugin
from nnkit.runtime.proxy.files import FileProxy
from nnkit.runtime.proxy.server import Answer, how_to_get, notify
from nnkit.runtime.proxy.shipping import AbsentOperator, FileWanted, Part, Withheld
from nnkit.runtime.registry import Factory, Registration
from nnkit.runtime.step import Step, as_workload
from nnkit.tensor import Tensor

Bounds = tuple[int | float, int | float] | None


class Started(NamedTuple):
    backend_id: str
    backend: Backend


@dataclass(frozen=True)
class Declaration:
    """What can be known of a backend without starting it. Each option is the arguments of an `Option`."""

    backend_id: str
    options: Sequence[tuple[str, bool | int | float | str, str, Bounds, tuple[str, ...]]]
    format: str | Sequence[str] | None  # of a file backend
    version: Any = None  # of the plug-in's API, if the far side could not check it


@dataclass(frozen=True)
class Outline:
    """A compiled step. `mirror` reads its `extras`."""

    part: tuple[list[str], list[str], list[str]]
    extras: dict[str, Any]


@dataclass(frozen=True)
class Compiled:
    steps: list[Outline]
    failures: list[tuple[str, str]]


# Factories


def built_in(location: str, needs: Sequence[str] = ()) -> Factory:
    """`needs` are modules to check first, so that no error names a mere dependency of theirs."""
    if missing := [module for module in needs if not importlib.util.find_spec(module)]:
        raise BackendError(how_to_get(missing))
    return lazy_factory(location)


@cache
def plugin(path: str, content: bytes, name: str) -> Factory:
    return open_plugin(Path(path), content, name)


def pickled(content: bytes) -> Factory:
    return pickle.loads(content)


def declare(factory: Factory) -> Declaration:
    backend = Registration(factory, "").create_checked()
    options = [(o.name, o.default, o.help, o.range, o.choices) for o in backend.options]
    return Declaration(
        getattr(factory, "backend_id", ""), options, backend.format if isinstance(backend, FileProxy) else None
    )


# A runtime's life


def open_host(backend_id: str, factory: Factory) -> Host:
    from nnkit.runtime.proxy.backend import InWorker

    def create() -> Backend:
        backend = factory()
        return backend.inner() if isinstance(backend, InWorker) else backend  # this is a process of its own already

    return Host({backend_id: Registration(create, "")}, ())


def start(host: Host, settings: dict[str, Value]) -> Started:
    (backend_id,) = host.registrations
    backend = host.start(backend_id, [BackendOptions(backend_id, **settings)])
    backend.progress = Progress(lambda stage, done, total: notify("progress", [str(stage), int(done), int(total)]))
    return Started(backend_id, backend)


def with_relay(started: Started, install: Callable[..., None], *arguments: object) -> Started:
    install(started.backend, partial(notify, "relayed"), *arguments)
    return started


def probe(started: Started) -> str:
    return str(started.backend.probe() or "")


def begin_load(host: Host, network: Network) -> tuple[Host, Network]:
    """Calls name it after the started backend, which has then made the context."""
    announce((host, network), "before_load")
    return host, network


def announce(load: tuple[Host, Network], event: str) -> None:
    host, network = load
    for backend_id in host.registrations:
        host.notify(backend_id, event, network)


def support(started: Started, network: Network, name: str, _load: object) -> tuple[bool, str]:
    if isinstance((layer := network.layer(name)).attributes, AbsentOperator):
        return False, "the code of a custom operator cannot be sent there"
    answer = checked_support(started.backend, layer)
    return bool(answer), str(getattr(answer, "reason", ""))


# Workloads


class Compilation:
    """A subgraph's steps, by their layers. It closes those that the host never took. `machine` names another one."""

    def __init__(
        self,
        started: Started,
        network: Network,
        part: Part,
        file: SourceFile | Withheld | None,
        machine: str,
        _load: object,
    ) -> None:
        if file:
            vars(network).update(source_file=file)
        self.steps: dict[tuple[str, ...], Step] = {}
        self.outline: Compiled | None = None  # None asks for the file
        try:
            steps, failures = compile_subgraph(*started, part.within(network))
        except FileWanted:
            return
        except BackendError as error:  # the host says itself which subgraph failed to compile
            failure = error.__cause__ if " failed to compile " in str(error) else None
            raise BackendError(describe(failure or error)) from failure
        steps = [_with_peaks(step, machine) for step in steps] if machine else steps
        self.steps = {tuple(layer.name for layer in step.layers): step for step in steps}
        self.outline = Compiled([*map(_outline, steps)], [(layer.name, str(reason)) for layer, reason in failures])

    def __del__(self) -> None:
        for step in self.steps.values():
            step.close()


def outline(compilation: Compilation) -> Compiled | None:
    return compilation.outline


def step_of(compilation: Compilation, layers: tuple[str, ...]) -> Step:
    if layers not in compilation.steps:
        raise BackendError("after a restart, it divides the subgraph in another way. Load the network again")
    return compilation.steps[layers]


def close_step(compilation: Compilation, layers: tuple[str, ...]) -> None:
    if step := compilation.steps.pop(layers, None):
        step.close()


def _with_peaks(step: Step, machine: str) -> Step:
    """Another machine's CPU has peaks of its own."""
    peaks = step.workload.peaks or (lambda: replace(host_peaks(), device=HOST.replace("the host", machine)))
    return replace(step, workload=replace(step.workload, peaks=peaks))


def _outline(step: Step) -> Outline:
    return Outline(Part.of(step), outline_of(Workload, step.workload))


# Extras


@cache
def mirrored_fields(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint for name, hint in hints.items() if name not in ("run", "run_into", "close")}


def outline_of(hint: Any, value: Any) -> Any:
    kind = without_none(hint)
    if value is None:
        return "" if kind is str else None
    if kind is bytes or get_origin(kind) is Callable:
        return True
    if get_origin(kind) is Annotated:
        return [key for key in value if isinstance(key, str)]
    if kind == dict[str, Tensor]:
        return {key: tensor.name for key, tensor in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return {name: outline_of(field, getattr(value, name)) for name, field in mirrored_fields(kind).items()}
    return value


def timed(function: Callable[..., Any], *arrays: np.ndarray) -> tuple[float, object]:
    started = time.perf_counter()
    result = function(*arrays)
    return time.perf_counter() - started, result


def with_workload(step: Step, make: Callable[[], Run]) -> Step:
    return replace(step, workload=as_workload(make()))


def fetch(value: object) -> Answer:
    if isinstance(value, bytes):
        return Answer(["bytes", [len(value)]], [np.frombuffer(value, np.uint8)])
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return Answer([value.dtype.name, value.shape], [value])
    return Answer(["json", value], [])
