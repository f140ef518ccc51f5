"""The TosaRef backend, which runs its graphs in Arm's reference model."""

import importlib.metadata
import math
import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnkit.backends.tosa_ref.lowering import Lowered, lower, refusal
from nnkit.backends.tosa_ref.sequences.fixed_point import reach_of
from nnkit.backends.tosa_ref.tosa_types import decode, encode
from nnkit.errors import BackendError
from nnkit.graph import Layer, Subgraph
from nnkit.ops import Trait
from nnkit.ops.fixed_point import Rounding
from nnkit.runtime import Backend, InWorker, OptimizationViews, Option, Support, Workload

ROUNDINGS: dict[str, Rounding | None] = {"LiteRT": None, "Double": "double", "Single": "single"}
MOST_LAYERS = 128  # in one graph: the reference model takes time with the square of its size

FLOAT_STEPS = 2**20  # that a few float32 operations tell apart


class ReferenceModel(Backend):
    options = (
        Option(
            "Rounding",
            "LiteRT",
            "How RESCALE rounds: as LiteRT does for each operator, or always twice, or always once.",
            choices=tuple(ROUNDINGS),
        ),
    )

    def probe(self) -> str:
        try:
            from tosa_tools import tosa_serializer  # noqa: F401
        except ImportError as error:
            raise BackendError(
                f"it needs the package tosa-tools, which has wheels for Linux, Windows and macOS 15 on Arm ({error})"
            ) from None
        return f"Arm's TOSA reference model {importlib.metadata.version('tosa-tools')}"

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = refusal(layer, self._rounding)
        return Support(reason is None, reason or "")

    def optimize_subgraph(self, subgraph: Subgraph) -> OptimizationViews:
        views = OptimizationViews()
        for start in range(0, len(subgraph.layers), MOST_LAYERS):
            part = subgraph.part(subgraph.layers[start : start + MOST_LAYERS])
            views.substitute(part, self._workload(part))
        return views

    def _workload(self, subgraph: Subgraph) -> Workload:
        graph, (first, *others) = lower(subgraph, self._rounding, self.progress), subgraph.layers
        limit, why = (0, "") if others else declared_tolerance(first, bool(graph.in_float))
        run, to_tosa = partial(run_lowered, graph), partial(lower, rounding=self._rounding)
        return Workload(run, tolerance=limit, tolerance_reason=why, tosa=graph, to_tosa=to_tosa)

    @property
    def _rounding(self) -> Rounding | None:
        return ROUNDINGS[self.settings["Rounding"]]


class TosaRef(InWorker):
    """The reference model aborts on some errors."""

    needs = ("tosa_tools",)  # the modules that another machine must have
    title = "The TOSA reference model"
    inner = ReferenceModel
    options = ReferenceModel.options


def run_graph(flatbuffer: bytes, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    os.environ.setdefault("TOSA_MODEL_NO_BACKTRACE", "1")  # or an abort would start gdb
    from tosa_tools import tosa_reference_model

    try:
        outputs, status = tosa_reference_model.run(flatbuffer, list(inputs), tosa_level="EIGHTK")
    except (RuntimeError, ValueError) as error:
        raise BackendError(f"The TOSA reference model says: {error}") from None
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise BackendError(f"The TOSA reference model says: {status.name}.")
    return outputs


def run_lowered(graph: Lowered, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    return decode(run_graph(graph.flatbuffer, encode(arrays)), graph.outputs.values())


def declared_tolerance(layer: Layer, in_float: bool) -> tuple[float, str]:
    if not layer.inputs:
        return 0, ""
    data, output = layer.inputs[0], layer.outputs[0]
    if Trait.SUMS_PRODUCTS in layer.attributes.traits:
        if data.is_float and any(tensor.quantization for tensor in layer.inputs):
            return 0.02, "dynamic range: TOSA has no float64, so a datum next to a tie may take the other 8-bit step"
        if data.dtype == np.int16:
            return 2, "TOSA scales a 48-bit sum by a 16-bit multiplier, whose last bit is worth a step"
    if output.dtype == np.float16:
        return 1e-3, "a float32 result next to a tie may round to the other float16"
    if in_float and layer.operands.all_quantized:
        largest = max(reach_of(tensor) * np.max(tensor.scale) for tensor in layer.inputs) / np.min(output.scale)
        if largest > FLOAT_STEPS:
            return math.ceil(largest / FLOAT_STEPS), "the output's steps are finer than float32 resolves in the inputs"
    return 0, ""
