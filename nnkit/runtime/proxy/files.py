"""The near side of a `FileBackend`: which file the runtime gets, and what follows if it refuses that."""

import copy
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.data.arrays import random_inputs
from nnkit.display.text import count, listed
from nnkit.errors import BackendError, UnsupportedError
from nnkit.formats.parts import Part, Parts, is_passable, saved
from nnkit.graph import Layer, Network, Subgraph, Unit
from nnkit.ops.base import is_built_in
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload
from nnkit.runtime.file_backend import FileBackend
from nnkit.runtime.options import Option
from nnkit.runtime.proxy import opened
from nnkit.runtime.proxy.file_runs import FileRun, StatefulRun
from nnkit.runtime.proxy.peer import FarCall, Handle, Hung, Peer

FORMATS = {"tflite": "TFLite", "onnx": "ONNX"}
MEND = "A copy that nnkit saves does run there: write one with `nk.load(path).save(new_path)`, and ship that"
# What a kernel says that rejects its types only when it runs. Any other failure may be due to the data.
REJECTION = re.compile(r"support|\btypes?\b|in place of", re.IGNORECASE)
SEEKING = "Finding what the runtime rejects"
Compiled = tuple[Subgraph, Workload]


class _NothingTaken(BackendError):
    """The runtime's CPU kernels would do all the work, and pass for its delegate or provider."""


class _Context(BackendContext):
    def __init__(self, peer: Peer, factory: FarCall) -> None:
        self.peer, self.factory = peer, peer.handle(*factory)
        peer.hold()

    def after_unload(self, network: Network) -> None:
        self.peer.flush()

    def close(self) -> None:
        self.peer.release()


class FileProxy(Backend):
    """`reach` gives the process where the backend is, and the call that makes its factory there.

    `here` is an instance in this process, unless it is a plug-in whose code must not run here.
    """

    uses_host_memory = False
    context: _Context

    def __init__(
        self,
        reach: Callable[[], tuple[Peer, FarCall]],
        format: str | Sequence[str],
        options: Sequence[Option],
        here: FileBackend | None = None,
    ) -> None:
        self._reach, self._here = reach, here or FileBackend()
        self.format = (format,) if isinstance(format, str) else tuple(format)
        if not self.format or not FORMATS.keys() >= {*self.format}:
            raise BackendError(f"its format must be 'tflite' or 'onnx', not {format!r}")
        vars(self).update(options=tuple(options))
        self._parts: dict[Network, Parts | None] = {}
        self._unsaved: set[Network] = set()
        self._placed: set[Layer] = set()

    @classmethod
    def in_worker(cls, backend: FileBackend, factory: Callable[[], Backend]) -> "FileProxy":
        if type(backend).open is FileBackend.open:
            raise BackendError("its backend does not define open")
        is_own = type(backend).__module__.startswith("nnkit.") and not vars(backend)

        def reach() -> tuple[Peer, FarCall]:
            sent = _pickled(type(backend) if is_own else factory, backend)
            return Peer.worker(type(backend).__name__, is_bare=is_own), (opened.pickled, sent)

        return cls(reach, backend.format, backend.options, backend)

    def on(self, peer: Peer, factory: FarCall) -> "FileProxy":
        return FileProxy(lambda: (peer, factory), self.format, self.options, self._here)

    @property
    def here(self) -> FileBackend:
        self._here.settings = self.settings
        return self._here

    def create_context(self) -> _Context:
        return _Context(*self._reach())

    def probe(self) -> str:
        """One of nnkit's own, as it comes, is only looked for. So listing the backends starts no process."""
        peer, (module, package, wanted) = self.context.peer, getattr(self._here, "installed_as", ("", "", ""))
        if module and not (peer.is_remote or peer.is_running):
            if not importlib.util.find_spec(module):
                raise BackendError(f"it needs {package}: pip install {wanted}")
            if all(self.settings[option.name] == option.default for option in self.options):
                with suppress(importlib.metadata.PackageNotFoundError):
                    return f"{package} {importlib.metadata.version(package)}"
        return self._description

    def units(self, network: Network) -> Sequence[Unit]:
        self._parts.setdefault(network, None)
        return parts.units if self._has_own_file(network) and (parts := self._parts_of(network)) else ()

    def is_layer_supported(self, layer: Layer) -> Support:
        network = next((net for net in self._parts if net.producers.get(layer.outputs[0].name) is layer), None)
        network = network or Network((layer,), tuple(dict.fromkeys(layer.variable_inputs)), layer.outputs)
        is_own, kind = self._has_own_file(network), self._format_for(network)
        tensors = (*layer.variable_inputs, *layer.outputs)
        passed = [t for t in tensors if t.name in network.sink_names or t.name not in network.producers or not is_own]
        if odd := next((tensor.dtype for tensor in passed if not is_passable(tensor)), None):
            return Support(False, f"it takes {odd} only for constants")
        if not is_own:
            if kind == "tflite" and not all(tensor.size for tensor in (*layer.inputs, *layer.outputs)):
                return Support(False, "TFLite mishandles empty tensors")
            if kind == "onnx" and layer.op == "UnidirectionalSequenceLstm" and layer.inputs[0].quantization:
                return Support(False, "ONNX has no integer LSTM")  # and a float one would be blamed for its precision
            try:
                self._parts_of(network) or self._saved_alone(Subgraph.of(network, [layer]))
            except UnsupportedError as error:
                return Support(False, str(error))
        elif not is_built_in(layer.attributes) and (why := self._why_refused(self._units_by_layer(network)[layer])):
            return Support(False, why)  # an app brings its own kernel for it
        return self.here.is_layer_supported(layer)

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        views, offered = OptimizationViews(), set(subgraph.layers)
        units = self._units_by_layer(subgraph.network)
        whole_units = {unit for unit in set(map(units.get, offered)) if unit and offered.issuperset(unit.layers)}
        for is_own, layers in groupby(subgraph.layers, lambda layer: units.get(layer) in whole_units):
            part = subgraph.part(layers)
            try:
                views.substitute(*(is_own and self._from_own_file(part)) or self._from_saved_file(part))
                self._placed.update(part.layers)
            except _NothingTaken as error:
                views.fail(part.layers, str(error))
            except (BackendError, UnsupportedError) as error:
                if is_own:
                    raise
                self._single_out(part, error, views)
        return views

    def part_for(self, subgraph: Subgraph) -> tuple[Parts, Part]:
        """The file that these layers run in, when they are not all of the network."""
        if (parts := self._parts_of(subgraph.network)) and (part := parts.cut(subgraph)):
            return parts, part
        return self._saved_alone(subgraph)

    def script(self) -> str:
        """For a part. Empty unless the backend is one of nnkit's own."""
        part_backend = copy.copy(self.here)
        part_backend.is_part = True
        return part_backend.script()

    def _from_own_file(self, subgraph: Subgraph) -> Compiled | None:
        parts = self._parts_of(subgraph.network)
        assert parts
        is_whole = len(subgraph.layers) == len(subgraph.network.layers)
        try:
            compiled = self._compile(parts, subgraph)
        except BackendError as error:
            if isinstance(error, _NothingTaken | Hung):
                raise
            if not is_whole:
                kinds = (kind for layer in subgraph.layers for kind in parts.unit_of[layer].operators)
                raise BackendError(f"it cannot open the file's {listed(dict.fromkeys(kinds))}: {error}") from error
            raise BackendError(f"{self._refusal(parts)}: {error}{self._mend(parts.network)}") from error
        if not (compiled and is_whole):
            return compiled
        part, workload = compiled
        has_run = False

        def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            nonlocal has_run
            is_first, has_run = not has_run, True
            try:
                return workload.run(*arrays)
            except BackendError as error:
                if not is_first or isinstance(error, Hung):
                    raise
                given = {tensor.name: array for tensor, array in zip(part.inputs, arrays, strict=True)}
                raise BackendError(f"{error}{self._mend(parts.network, given)}") from error

        return part, replace(workload, run=run)

    def _from_saved_file(self, subgraph: Subgraph) -> Compiled:
        network, is_own = subgraph.network, self._has_own_file(subgraph.network)
        parts = None if is_own else self._parts_of(network)
        if not (compiled := parts and self._compile(parts, subgraph)):
            parts, alone = self._saved_alone(subgraph)
            run = self._run_of(parts, alone, is_part=True)
            compiled = self._compiled(parts, subgraph, run, partial(run))  # no other part has these ends, to join it
        part, workload = compiled
        if not self._placed.issuperset(subgraph.layers):
            _rehearse(part, workload)
        kind = FORMATS[self._format_for(network)]
        note = f"the network has no {kind} file of its own, so nnkit saved one for this runtime"
        if is_own:
            note = "layers that cannot be cut out of the file run as nnkit saves them"
        return part, replace(workload, notes=lambda: [note, *(workload.notes or list)()])

    def _compile(self, parts: Parts, subgraph: Subgraph) -> Compiled | None:
        """None if these layers cannot be cut out of the file."""
        network, outputs = parts.network, parts.outputs_of(subgraph)
        is_all = len(subgraph.layers) == len(network.layers)
        whole = parts.whole() if is_all and network.sink_names >= {tensor.name for tensor in outputs} else None
        if whole and self._placed.issuperset(subgraph.layers):  # an analysis has only what the layers read
            whole = replace(whole, fed=[end for end in whole.fed if end.tensor in subgraph.inputs])
        if whole and not network.states:
            run = self._run_of(parts, whole, is_part=False)
            return self._compiled(parts, subgraph, run, run)
        if not (part := parts.cut(subgraph)):
            return None
        cut = self._run_of(parts, part, is_part=bool(whole) or not is_all)
        if not whole:
            return self._compiled(parts, subgraph, cut, cut)
        own = self._run_of(parts, whole, is_part=False)
        # In ONNX, a state is an input with a default, to which each run returns.
        stateful = StatefulRun(own, cut, network, goes_on=parts.origin.file.format == "tflite")
        return self._compiled(parts, subgraph, own, stateful, stateful)

    def _compiled(self, parts: Parts, subgraph: Subgraph, run: FileRun, function: Any, ends: Any = None) -> Compiled:
        """A layer that comes again, alone, is for analysis. It is opened when it runs, which saves a round trip."""
        ends, unit = ends or run, self._units_by_layer(subgraph.network).get(subgraph.layers[0])
        comes_again = self._placed.issuperset(subgraph.layers)
        if not (comes_again and subgraph.layers == (unit.layers if unit else subgraph.layers[:1])):
            who, takes_any, _ = run.division
            if not (takes_any or comes_again):
                kinds = dict.fromkeys(one.kind for one in parts.operators_of(subgraph).values())
                raise _NothingTaken(f"{who} takes none of its operators: {listed(kinds)}")
        is_all = len(subgraph.layers) == len(subgraph.network.layers)
        notes = ["it runs only the operators that the loaded outputs need"] * (is_all and not parts.origin.is_whole)
        tolerance, reason = self.here.tolerance_for(subgraph)
        workload = Workload(
            function,
            {parts.origin.file.format: run.part.file.content} if run.part.file else {},
            ends.close,
            tolerance=tolerance,
            tolerance_reason=reason,
            notes=lambda: [*notes, *(run.notes() if is_all else ())],
            left_to_cpu=cache(lambda: dict(_left_to_cpu(parts, subgraph, run))),
        )
        return replace(subgraph, inputs=ends.inputs, outputs=ends.outputs), workload

    def _single_out(self, subgraph: Subgraph, error: Exception, views: OptimizationViews) -> None:
        """Fails the layers that the runtime rejects. The rest come back in new subgraphs."""
        alone = OptimizationViews()
        for layer in self.progress.track(SEEKING, subgraph.layers[1:] and subgraph.layers):
            try:
                alone.substitute(*self._from_saved_file(subgraph.part([layer])))
            except (BackendError, UnsupportedError) as rejection:
                alone.fail([layer], str(rejection))
        if not alone.failed:
            alone = OptimizationViews().fail(subgraph.layers, str(error))
        views.substitutions += alone.substitutions
        views.failed += alone.failed

    def _refusal(self, parts: Parts) -> str:
        """With the operators that it refuses alone, unless it refuses whatever comes from this file."""
        units = [unit for unit in parts.units if unit.operators]
        refused = [unit for unit in self.progress.track(SEEKING, units) if self._why_refused(unit)]
        kinds = dict.fromkeys(kind for unit in refused for kind in unit.operators)
        if not refused or (refused == units and len(kinds) > 1):
            return "it cannot open the file"
        return f"it cannot open the file, for {listed(kinds)} in {count(len(refused), 'layer')}"

    def _why_refused(self, unit: Unit) -> str:
        try:
            if (parts := self._parts_of(unit.network)) and (part := parts.cut(unit)):
                self._run_of(parts, part, is_part=True).division  # noqa: B018 - it opens the file
        except BackendError as error:
            return str(error)
        return ""

    def _mend(self, network: Network, given: dict[str, np.ndarray] | None = None) -> str:
        assert network.origin
        with suppress(BackendError, UnsupportedError):
            parts = Parts(network, saved(network, network.origin.file.format))
            if whole := parts.whole():
                values = random_inputs(network) | (given or {})
                run = self._run_of(parts, whole, is_part=False)
                run(*(values[tensor.name] for tensor in run.inputs))
                return f" {MEND}."
        return ""

    def _has_own_file(self, network: Network) -> bool:
        return network.origin is not None and network.origin.file.format in self.format

    def _format_for(self, network: Network) -> str:
        """That of the file that it was made from, if it can be: a runtime has other kernels for another format."""
        return network.metadata.format if network.metadata.format in self.format else self.format[0]

    def _parts_of(self, network: Network) -> Parts | None:
        """Of its own file, or of one that is saved once. None if it cannot be saved whole."""
        if not self._parts.get(network) and network not in self._unsaved:
            try:
                origin = network.origin if self._has_own_file(network) else None
                self._parts[network] = Parts(network, origin or saved(network, self._format_for(network)))
            except UnsupportedError:
                self._unsaved.add(network)
        return self._parts.get(network)

    def _saved_alone(self, subgraph: Subgraph) -> tuple[Parts, Part]:
        ends = {tensor.name for tensor in (*subgraph.inputs, *subgraph.outputs)}
        states = tuple(state for state in subgraph.network.states if all(tensor.name in ends for tensor in state))
        inputs = tuple(tensor for tensor in subgraph.inputs if all(tensor != before for before, _ in states))
        network = Network(subgraph.layers, inputs, subgraph.outputs, states, subgraph.network.name)
        parts = Parts(network, saved(network, self._format_for(subgraph.network)))
        if not (part := parts.cut(replace(subgraph, network=network))):
            raise UnsupportedError("its inputs and outputs cannot be handed to a runtime")
        return parts, part

    def _run_of(self, parts: Parts, part: Part, *, is_part: bool) -> FileRun:
        return FileRun(self.context.peer, self._started, dict(self.settings), parts.origin, part, is_part)

    def _units_by_layer(self, network: Network) -> dict[Layer, Unit]:
        parts = self._parts_of(network) if self._has_own_file(network) else None
        return parts.unit_of if parts else {}

    @cached_property
    def _started(self) -> Handle:
        return self.context.peer.handle(opened.start, self.context.factory, dict(self.settings))

    @cached_property
    def _description(self) -> str:
        return self.context.peer.ask_afresh((opened.probe, self._started), str)


def _left_to_cpu(parts: Parts, subgraph: Subgraph, run: FileRun) -> Iterator[tuple[str, str]]:
    """A runtime knows an operator by its position or its name. One that it has renamed or fused goes by its kind."""
    who, takes_any, left = run.division
    if not left:
        return
    units = [parts.unit_of.get(layer) or Subgraph.of(parts.network, [layer]) for layer in subgraph.layers]
    working = {unit: parts.operators_of(unit) for unit in dict.fromkeys(units)}
    known: dict[int | str, int] = dict(enumerate(run.part.positions))
    known |= {one.name: place for own in working.values() for place, one in own.items()}
    places = {known[which] for _, which in left if which in known}
    kinds = [kind for kind, which in left if which not in known]
    for unit, own in working.items():
        is_left = (place in places or any(k.endswith(one.kind) for k in kinds) for place, one in own.items())
        if theirs := [one.kind for one, is_so in zip(own.values(), is_left, strict=True) if is_so or not takes_any]:
            yield getattr(unit, "chief", unit.layers[0]).name, f"{who} does not take {listed(dict.fromkeys(theirs))}"


def _rehearse(part: Subgraph, workload: Workload) -> None:
    try:
        workload(*random_inputs(Network((), part.inputs, ())).values())
    except BackendError as error:
        if REJECTION.search(str(error)):
            raise


def _pickled(factory: Callable[[], Backend], backend: FileBackend) -> bytes:
    """Code that is not installed travels by value, since a worker could not import it."""
    import cloudpickle

    module = sys.modules.get(type(backend).__module__)
    is_installed = str(getattr(module, "__file__", "")).startswith(sysconfig.get_path("purelib"))
    with ExitStack() as stack:
        if module and not (is_installed or module.__name__.startswith("nnkit.")):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(factory)
        except TypeError as error:
            raise BackendError(f"it cannot be sent to a worker process ({error}). Make that in its open.") from error
