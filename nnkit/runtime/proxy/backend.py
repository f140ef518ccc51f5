"""The one backend that stands for any other in another process."""

import pkgutil
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol

from nnkit.errors import NnkitError
from nnkit.extras import RELAYS
from nnkit.graph import Layer, Network, Subgraph
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload
from nnkit.runtime.host import Host
from nnkit.runtime.options import Option
from nnkit.runtime.plugins.entry_points import check_version
from nnkit.runtime.proxy import service
from nnkit.runtime.proxy.files import FileProxy
from nnkit.runtime.proxy.mirror import far_workload
from nnkit.runtime.proxy.peer import FarCall, Handle, Peer
from nnkit.runtime.proxy.plain import typed
from nnkit.runtime.proxy.service import Compiled, Declaration, Outline
from nnkit.runtime.proxy.shipping import Part, Withheld, shipments_to
from nnkit.runtime.proxy.workloads import FarRun, believing
from nnkit.runtime.registry import Factory


class Relay(Protocol):
    """Keeps a file on this machine for a backend in another process. It is made with the proxy."""

    def opening(self) -> FarCall:
        """The far side's first call, which gets the backend and a function that sends text before these arguments."""

    def hear(self, text: str) -> object: ...

    def localized(self, workload: Workload) -> Workload:
        """As it would be, had the backend read the file itself."""


class FarContext(BackendContext):
    """The far side has a context of its own, which hears what this one does."""

    def __init__(self, peer: Peer, backend_id: str, factory: FarCall) -> None:
        self.peer = peer
        self.host = peer.handle(service.open_host, backend_id, peer.handle(*factory))
        self.loads: dict[Network, list[Handle]] = {}
        peer.hold()

    def before_load(self, network: Network) -> None:
        handle = self.peer.handle(service.begin_load, self.host, shipments_to(self.peer).network(network))
        self.loads.setdefault(network, []).append(handle)

    def after_load(self, network: Network) -> None:
        self.peer.tell(service.announce, self.loads[network][-1], "after_load")

    def before_unload(self, network: Network) -> None:
        self.peer.tell(service.announce, self.loads[network][0], "before_unload")

    def after_unload(self, network: Network) -> None:
        self.peer.tell(service.announce, self.loads[network].pop(0), "after_unload")
        if not self.loads[network]:
            del self.loads[network]
        self.peer.flush()

    def close(self) -> None:
        try:
            self.peer.tell(Host.close, self.host)
            self.peer.flush()
        finally:
            self.peer.release()


class Proxy(Backend):
    """`factory` is the call that makes the real backend's factory, in the peer's process.

    It asks about all of a network's layers at once, since a round trip can take longer than the work.
    """

    uses_host_memory = False
    context: FarContext

    def __init__(self, peer: Peer, backend_id: str, factory: FarCall, options: Sequence[Option]) -> None:
        self._peer, self._backend_id, self._factory = peer, backend_id, factory
        vars(self).update(options=tuple(options))

    def create_context(self) -> FarContext:
        return FarContext(self._peer, self._backend_id, self._factory)

    def probe(self) -> str:
        return self._description

    def is_layer_supported(self, layer: Layer) -> Support:
        if layer not in self._supports:
            network = next((net for net in list(self.context.loads) if layer in net.layers), None) or _alone(layer)
            layers = [other for other in network.layers[network.layers.index(layer) :] if other not in self._supports]
            sent, load = self._sent(network)
            calls = [(service.support, self._started, sent, other.name, load) for other in layers]
            answers = self.context.peer.ask_each(calls, tuple[bool, str])
            self._supports.update(zip(layers, answers, strict=False))
        return Support(*_unless_failed(self._supports[layer]))

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        first, peer = subgraph.layers[0], self.context.peer
        comes_again = len(subgraph.layers) == 1 and (first in self._fused or first in self._ahead)
        compilation, compiled = (self._compile_with_the_rest if comes_again else self._compile_whole)(subgraph)
        views, compiled = OptimizationViews(), _unless_failed(compiled)
        layers = {layer.name: layer for layer in subgraph.layers}
        with believing(peer):
            for name, reason in compiled.failures:
                views.fail([layers[name]], reason)
            for outline in compiled.steps:
                part = _part(subgraph.network, layers, Part(*outline.part))
                views.substitute(part, self._workload(compilation, part, outline))
                if peer.is_remote and len(part.layers) > 1 and not compiled.failures:
                    self._fused.update(dict.fromkeys(part.layers, subgraph.network))
        return views

    def _workload(self, compilation: Handle, part: Subgraph, outline: Outline) -> Workload:
        peer, names = self.context.peer, tuple(outline.part[0])
        run = FarRun(peer, peer.handle(service.step_of, compilation, names), part)

        def close() -> None:
            run.release()
            peer.tell(service.close_step, compilation, names)

        workload = far_workload(run, close, outline.extras)
        return self._relay.localized(workload) if self._relay else workload

    def _compile_whole(self, subgraph: Subgraph) -> tuple[Handle, Compiled | NnkitError]:
        """The user's file crosses only if it has already, for its weights, or if the backend reads it."""
        file, shipments = subgraph.source_file, shipments_to(self.context.peer)
        shipments.network(subgraph.network)
        if file and not shipments.has(file):
            compilation = self._compilation(subgraph, Withheld(file.format))
            if compiled := self._outlines([compilation], Compiled | None)[0]:
                return compilation, compiled
        compilation = self._compilation(subgraph, shipments.file(file) if file else None)
        return compilation, self._outlines([compilation], Compiled)[0]

    def _compile_with_the_rest(self, alone: Subgraph) -> tuple[Handle, Compiled | NnkitError]:
        """A layer that comes again, alone, is wanted for analysis, which wants the others next."""
        if (first := alone.layers[0]) not in self._ahead:
            layers = [first, *(one for one, net in self._fused.items() if net is alone.network and one is not first)]
            compilations = [self._compilation(alone.part([layer]), None) for layer in layers]
            answers = self._outlines(compilations, Compiled)
            for layer, compilation, compiled in zip(layers, compilations, answers, strict=False):
                self._ahead[layer] = compilation, compiled
                del self._fused[layer]
        return self._ahead.pop(first)

    def _compilation(self, subgraph: Subgraph, file: Handle | Withheld | None) -> Handle:
        network, load = self._sent(subgraph.network)
        peer = self.context.peer
        machine = peer.title if peer.is_remote else ""
        return peer.handle(service.Compilation, self._relayed, network, Part.of(subgraph), file, machine, load)

    def _outlines(self, compilations: Sequence[Handle], kind: Any) -> list[Any]:
        listeners = {
            "progress": lambda report: self.progress.report(*typed(tuple[str, int, int], report)),
            "relayed": lambda text: self._relay and self._relay.hear(typed(str, text)),
        }
        return self.context.peer.ask_each([(service.outline, one) for one in compilations], kind, listeners)

    def _sent(self, network: Network) -> tuple[Handle, Handle | None]:
        """The network, and its load. A call that names the load comes after `before_load`, even after a restart."""
        return shipments_to(self.context.peer).network(network), next(
            reversed(self.context.loads.get(network, ())), None
        )

    @cached_property
    def _supports(self) -> dict[Layer, Any]:
        return {}

    @cached_property
    def _fused(self) -> dict[Layer, Network]:
        """The layers that have been compiled only together with others."""
        return {}

    @cached_property
    def _ahead(self) -> dict[Layer, tuple[Handle, Compiled | NnkitError]]:
        """The layers that have been compiled alone, but not yet asked for."""
        return {}

    @cached_property
    def _description(self) -> str:
        return self.context.peer.ask_afresh((service.probe, self._started), str)

    @cached_property
    def _started(self) -> Handle:
        kept_here = {names[0]: "" for names in self._relayed_options}
        return self.context.peer.handle(service.start, self.context.host, {**self.settings, **kept_here})

    @cached_property
    def _relayed(self) -> Handle:
        if not self._relay:
            return self._started
        return self.context.peer.handle(service.with_relay, self._started, *self._relay.opening())

    @property
    def _relayed_options(self) -> list[tuple[str, ...]]:
        return [names for names in RELAYS if self.settings.keys() >= {*names}]

    @cached_property
    def _relay(self) -> Relay | None:
        return next((pkgutil.resolve_name(RELAYS[names])(self) for names in self._relayed_options), None)


class InWorker(Proxy):
    """A built-in backend whose library may abort. `inner` compiles and runs in a child process of each runtime's.

    It is asked here whether it works and what it takes, so that only a load starts that process.
    """

    title: ClassVar[str]
    inner: ClassVar[type[Backend]]

    def __init__(self) -> None:
        pass

    def create_context(self) -> FarContext:
        location = f"{self.inner.__module__}:{self.inner.__qualname__}"
        return _WorkerContext(Peer.worker(self.title), type(self).__name__, (service.built_in, location))

    def probe(self) -> str:
        return self._here.probe()

    def is_layer_supported(self, layer: Layer) -> Support:
        return self._here.is_layer_supported(layer)

    @cached_property
    def _here(self) -> Backend:
        backend = self.inner()
        backend.settings = self.settings
        return backend


class _WorkerContext(FarContext):
    def close(self) -> None:
        self.peer.end("Its runtime is closed")


def declared(peer: Peer, factory: FarCall, backend_id: str = "") -> tuple[str, Factory]:
    """Loads a plug-in in the peer's process. Returns its id, unless one is given, and the factory of its proxy."""
    declaration = peer.ask((service.declare, peer.handle(*factory)), Declaration).value
    with believing(peer):
        options = [Option(*fields) for fields in declaration.options]
    backend_id = backend_id or declaration.backend_id
    if declaration.version is not None:
        check_version(declaration.version)
    if declaration.format is not None:
        return backend_id, partial(FileProxy, lambda: (peer, factory), declaration.format, options)
    return backend_id, partial(Proxy, peer, backend_id, factory, options)


def _unless_failed(outcome: Any) -> Any:
    if isinstance(outcome, NnkitError):
        raise type(outcome)(*outcome.args)  # a kept error would gather tracebacks, and the frames in them
    return outcome


def _alone(layer: Layer) -> Network:
    return Network((layer,), tuple({tensor.name: tensor for tensor in layer.variable_inputs}.values()), layer.outputs)


def _part(network: Network, offered: Mapping[str, Layer], outline: Part) -> Subgraph:
    """As a file may, a step may take an input that it does not read, and leave out an output that nothing reads."""
    layers = [offered[name] for name in outline.layers]
    true = Subgraph.of(network, layers)
    readable = {tensor.name: tensor for tensor in (*network.sources, *true.inputs)}
    written = {tensor.name: tensor for layer in layers for tensor in layer.outputs}
    needed = {t.name for t in true.outputs if t.name in network.sink_names or network.consumers[t.name]}
    if not ({tensor.name for tensor in true.inputs} <= {*outline.inputs} and needed <= {*outline.outputs}):
        raise ValueError("a step lacks an input or an output of its layers")
    inputs, outputs = (readable[name] for name in outline.inputs), (written[name] for name in outline.outputs)
    return Subgraph(network, true.layers, tuple(inputs), tuple(outputs))
