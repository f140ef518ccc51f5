"""OnnxRuntime: hands subgraphs to ONNX Runtime, and a whole network as the file that it came from."""

from dataclasses import replace
from functools import partial

import numpy as np

from nnkit import dtypes
from nnkit.backends.onnx_runtime.cuts import End, cut_out
from nnkit.backends.onnx_runtime.session import CPU, LEVELS, Session, library, pairs_in, provider_named
from nnkit.errors import BackendError, NnkitError, UnsupportedError, warn
from nnkit.extras import Run
from nnkit.formats.onnx.writing import write_onnx
from nnkit.graph import Layer, Network, Subgraph
from nnkit.runtime import Backend, InWorker, OptimizationViews, Option, Support, Workload

FLOAT16_TOLERANCE = 5e-3
FLOAT16_REASON = "ONNX Runtime stays in float32 from one float16 layer to the next"


class Sessions(Backend):
    options = (
        Option("Provider", "CPU", "The execution provider, such as CUDA or CoreML. The CPU's gets what it leaves."),
        Option("ProviderOptions", "", "The provider's own options, as `key=value;key=value`."),
        Option(
            "OptimizationLevel",
            "All",
            "How far ONNX Runtime rewrites the graph.",
            choices=tuple(LEVELS),
        ),
        Option("Threads", 1, "Threads for each subgraph.", range=(1, 256)),
        Option("SessionSettings", "", "Session configuration entries, such as `session.x64quantprecision=1`."),
    )

    def __init__(self) -> None:
        self._placed: set[Layer] = set()

    def probe(self) -> str:
        for option in ("ProviderOptions", "SessionSettings"):
            pairs_in(self.settings, option)
        provider, level = provider_named(self.settings["Provider"]), self.settings["OptimizationLevel"]
        return f"ONNX Runtime {library().__version__} with its {provider}, at the optimization level {level}"

    def is_layer_supported(self, layer: Layer) -> Support:
        for dtype in (tensor.dtype for tensor in (*layer.variable_inputs, *layer.outputs)):
            if dtypes.is_narrow(dtype) and dtype.name != "bfloat16":
                return Support(False, f"it takes {dtype} only for constants")
        if layer.op == "UnidirectionalSequenceLstm" and layer.inputs[0].quantization:
            return Support(False, "ONNX has no integer LSTM")  # and a float one would be blamed for its precision
        try:
            write_onnx(Network((layer,), tuple(dict.fromkeys(layer.variable_inputs)), layer.outputs))
        except NnkitError as error:
            return Support(False, str(error))
        return Support(True)

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        views = OptimizationViews()
        try:
            return views.substitute(*(self._from_own_file(subgraph) or self._rewritten(subgraph)))
        except _NothingTaken as error:
            return views.fail(subgraph.layers, str(error))
        except (BackendError, UnsupportedError) as error:
            return self._single_out(subgraph, error)

    def _from_own_file(self, subgraph: Subgraph) -> tuple[Subgraph, Workload] | None:
        source, network = subgraph.source_file, subgraph.network
        # A file delivers no tensor that nothing needs, but a lone layer must show all of its outputs.
        outputs = tuple(tensor for tensor in subgraph.outputs if tensor.name in network.sink_names)
        if not source or source.format != "onnx" or (len(subgraph.layers) == 1 and outputs != subgraph.outputs):
            return None
        try:
            session = Session(source.content, self.settings, source.folder)
        except BackendError as error:
            warn(f"ONNX Runtime cannot open the file of {network.name!r}, so it gets nnkit's rewriting of it: {error}")
            return None
        run = partial(session.run, list(map(End.plain, network.sources)), list(map(End.plain, outputs)))
        return replace(subgraph, inputs=network.sources, outputs=outputs), self._workload(subgraph, session, run)

    def _rewritten(self, subgraph: Subgraph) -> tuple[Subgraph, Workload]:
        network, inputs, outputs = cut_out(subgraph)
        session = Session(write_onnx(network), self.settings)
        return subgraph, self._workload(subgraph, session, partial(session.run, inputs, outputs))

    def _workload(self, subgraph: Subgraph, session: Session, run: Run) -> Workload:
        # A part of what was placed already may well be all the CPU's, as it is in the real run.
        if session.provider != CPU and not self._placed.issuperset(subgraph.layers):
            taken, left = session.assignment()
            if not taken:
                raise _NothingTaken(f"{session.provider} takes none of its nodes")
            if left:
                kinds, total = ", ".join(sorted(set(left))), len(taken) + len(left)
                warn(f"{session.provider} leaves {len(left)} of {total} nodes to ONNX Runtime's CPU kernels: {kinds}.")
            self._placed.update(subgraph.layers)
        workload = Workload(run, {"onnx": session.content})
        if any(tensor.dtype == np.float16 for layer in subgraph.layers[:-1] for tensor in layer.outputs):
            return replace(workload, tolerance=FLOAT16_TOLERANCE, tolerance_reason=FLOAT16_REASON)
        return workload

    def _single_out(self, subgraph: Subgraph, error: Exception) -> OptimizationViews:
        """Fails the layers that ONNX Runtime rejects. The rest come back in new subgraphs."""
        views = OptimizationViews()
        for layer in self.progress.track("Finding what ONNX Runtime rejects", subgraph.layers):
            try:
                views.substitute(*self._rewritten(subgraph.part([layer])))
            except (BackendError, UnsupportedError) as rejection:
                views.fail([layer], str(rejection))
        return views if views.failed else OptimizationViews().fail(subgraph.layers, str(error))


class OnnxRuntime(InWorker):
    """ONNX Runtime dies of some valid input, such as the least int32 divided by -1."""

    needs = ("onnxruntime", "onnx")  # the modules that another machine must have
    title = "ONNX Runtime"
    inner = Sessions
    options = Sessions.options


class _NothingTaken(BackendError):
    """The CPU's provider would do all the work, and pass for the one that was asked for."""
