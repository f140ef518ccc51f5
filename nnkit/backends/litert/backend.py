"""LiteRT: hands subgraphs to Google's interpreter."""

import importlib.metadata
from dataclasses import replace
from functools import cache

from nnkit.backends.litert.delegate import load_delegate
from nnkit.backends.litert.session import RESOLVERS, Session
from nnkit.errors import BackendError, NnkitError, UnsupportedError, warn
from nnkit.formats.tflite import write_tflite
from nnkit.graph import Layer, Network, Subgraph
from nnkit.ops.weighted import WeightedSum
from nnkit.runtime import Backend, InWorker, OptimizationViews, Option, Support, Workload

DYNAMIC_RANGE_TOLERANCE = 0.05  # of the range: twice the most that the published models show
DYNAMIC_RANGE_REASON = "dynamic range: XNNPACK puts the data on other 8-bit steps than the reference kernels do"


class Interpreters(Backend):
    options = (
        Option(
            "Kernels",
            "XNNPACK",
            "XNNPACK is what LiteRT deploys by default, and leaves what it lacks to the Optimized kernels.",
            choices=tuple(RESOLVERS),
        ),
        Option("Threads", 1, "Threads for each subgraph.", range=(1, 256)),
        Option("Delegate", "", "An external delegate's library, such as libarmnnDelegate.so. Only what it takes runs."),
        Option("DelegateOptions", "", "The delegate's options, as in 'backends:GpuAcc,CpuAcc;logging-severity:info'."),
    )

    def probe(self) -> str:
        if self.settings["Delegate"]:
            load_delegate(self.settings)
            return f"LiteRT {_version()} with the delegate {self.settings['Delegate']}"
        if self.settings["DelegateOptions"]:
            raise BackendError("it has DelegateOptions, but no Delegate")
        return f"LiteRT {_version()} with its {self.settings['Kernels']} kernels"

    def is_layer_supported(self, layer: Layer) -> Support:
        if layer.op == "UnidirectionalSequenceLstm":
            return Support(False, "LiteRT keeps an LSTM's state to itself")
        if not all(tensor.size for tensor in (*layer.inputs, *layer.outputs)):
            return Support(False, "LiteRT mishandles empty tensors")
        try:
            write_tflite(_alone(layer))
        except (NnkitError, TypeError) as error:  # flatbuffers raises TypeError for a number too large for its field
            return Support(False, str(error))
        return Support(True)

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        refusal = ""
        if part := _as_in_file(subgraph):
            try:
                return self._open_file(part)
            except BackendError as error:
                refusal = _one_line(error)
        try:
            views = self._substituted(subgraph, self._open(subgraph))
        except (BackendError, UnsupportedError) as error:
            return self._single_out(subgraph, error)
        if refusal:
            warn(f"LiteRT runs nnkit's rewriting of {subgraph.network.name}, since the file itself fails. {refusal}")
        return views

    def _open_file(self, part: Subgraph) -> OptimizationViews:
        assert part.source_file
        session = Session(part.source_file.content, part.network, part, self.settings)
        if session.undelegated:
            # A file has more operators than layers, such as those that unpack weights. Each layer must be taken.
            if not session.is_delegated:
                raise BackendError(_not_taken(session))
            self._open(part)
        return self._substituted(part, session)

    def _open(self, part: Subgraph) -> Session:
        network = part.as_network()
        session = Session(write_tflite(network), network, part, self.settings)
        if session.undelegated:  # LiteRT's own kernels would pass for the delegate's
            raise BackendError(_not_taken(session))
        return session

    def _substituted(self, part: Subgraph, session: Session) -> OptimizationViews:
        workload = Workload(session, {"tflite": session.flatbuffer})
        is_xnnpack = self.settings["Kernels"] == "XNNPACK" and not self.settings["Delegate"]
        if is_xnnpack and len(part.layers) == 1 and _is_dynamic_range(part.layers[0]):
            workload = replace(workload, tolerance=DYNAMIC_RANGE_TOLERANCE, tolerance_reason=DYNAMIC_RANGE_REASON)
        return OptimizationViews().substitute(part, workload)

    def _single_out(self, subgraph: Subgraph, error: Exception) -> OptimizationViews:
        """Fails the layers that LiteRT rejects. The rest come back in new subgraphs."""
        views = OptimizationViews()
        for layer in self.progress.track("Finding what LiteRT rejects", subgraph.layers):
            part = subgraph.part([layer])
            try:
                views.substitute(part, self._open(part))
            except (BackendError, UnsupportedError) as rejection:
                views.fail([layer], _one_line(rejection))
        return views if views.failed else OptimizationViews().fail(subgraph.layers, _one_line(error))


class LiteRT(InWorker):
    """LiteRT aborts on some valid input, such as a softmax of 1,001 equal bytes."""

    needs = ("ai_edge_litert",)  # the modules that another machine must have
    title = "LiteRT"
    inner = Interpreters
    options = Interpreters.options

    def probe(self) -> str:
        return self.far_probe() if self.settings["Delegate"] else super().probe()  # a delegate may crash as it loads


def _as_in_file(subgraph: Subgraph) -> Subgraph | None:
    """The subgraph with only the outputs that the user's file has, if that file can stand for it.

    It cannot if there is state, which the interpreter would keep to itself. A lone layer must show all of its outputs.
    """
    network = subgraph.network
    outputs = tuple(tensor for tensor in subgraph.outputs if tensor.name in network.sink_names)
    if network.states or (len(subgraph.layers) == 1 and outputs != subgraph.outputs):
        return None
    file = subgraph.source_file
    return Subgraph(network, subgraph.layers, subgraph.inputs, outputs) if file and file.format == "tflite" else None


def _is_dynamic_range(layer: Layer) -> bool:
    return isinstance(layer.attributes, WeightedSum) and layer.attributes.is_hybrid(layer.operands)


def _not_taken(session: Session) -> str:
    return f"its delegate does not take {', '.join(session.undelegated)}"


def _alone(layer: Layer) -> Network:
    return Network((layer,), tuple({tensor.name: tensor for tensor in layer.variable_inputs}.values()), layer.outputs)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@cache
def _version() -> str:
    return importlib.metadata.version("ai-edge-litert")
