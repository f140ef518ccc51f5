"""Vela's findings, traced from the operators of the file that it gets back to the layers."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from ai_edge_litert.tools import flatbuffer_utils

from nnkit import ops
from nnkit.display.text import listed
from nnkit.errors import BackendError, InputError, UnsupportedError
from nnkit.formats.tflite import write_tflite
from nnkit.formats.tflite.parsing import Graph, integers, parse
from nnkit.graph import Layer, Names, Network, Subgraph
from nnkit.targets.ethos_u.options import find_variant
from nnkit.targets.ethos_u.result import FIGURES, VelaEstimate
from nnkit.targets.ethos_u.vela import Cost, Report, run_vela, version
from nnkit.targets.reporting import Split
from nnkit.tensor import Quantization, TensorInfo

ALIAS = "nnkit_tensor_{}_{}"  # by the places of the graph and of the tensor

NO_REASON = "Vela gives no reason"
NO_SUCH_OPERATOR = "Unsupported opType"


class Operator(NamedTuple):
    """`layer` is None for one that serves no layer, such as the reading of a variable."""

    name: str
    layer: Layer | None
    output_alias: str


class ModelFile:
    """The user's own file if it is TFLite and the network is as it says, else the network written anew."""

    def __init__(self, network: Network) -> None:
        content = _own_file(network) or write_tflite(network)
        graph = parse(content).graphs[0]
        self._names = graph.claim_names(Names())
        self._written = {self._names[index] for operation in graph.operations for index in operation.outputs}
        self.content = _with_aliases(content)
        self.operators = self._trace(graph, network)

    def with_names(self, message: str) -> str:
        return re.sub(ALIAS.format(0, r"(\d+)"), lambda alias: self._names[int(alias[1])], message)

    def writes(self, layer: Layer) -> bool:
        """Not so for the first of several layers that were read from one operator."""
        return any(tensor.name in self._written for tensor in layer.outputs)

    def _trace(self, graph: Graph, network: Network) -> list[Operator]:
        """An operator whose output the network lacks is a part of the layer that it leads to."""
        leads_to: dict[int, Layer | None] = {}
        operators = []
        for operation in reversed(graph.operations):
            names = [self._names[index] for index in operation.outputs]
            own = [network.producers.get(name) for name in names if name in network.consumers]
            layer = next(filter(None, own or map(leads_to.get, operation.outputs)), None)
            if layer:
                leads_to.update(dict.fromkeys(operation.inputs, layer))
            operators.append(Operator(operation.operator, layer, ALIAS.format(0, next(iter(operation.outputs), ""))))
        return operators[::-1]


def _own_file(network: Network) -> bytes | None:
    if not (source := network.source_file) or source.format != "tflite":
        return None
    graph = parse(source.content).graphs[0]
    shapes = [integers(graph.tensors[index].shape) for index in graph.inputs]
    return source.content if shapes == [tensor.shape for tensor in network.input_tensors] else None


def _with_aliases(content: bytes) -> bytes:
    model = flatbuffer_utils.read_model_from_bytearray(content)
    for place, graph in enumerate(model.subgraphs):
        for index, tensor in enumerate(graph.tensors or ()):
            tensor.name = ALIAS.format(place, index)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def estimate_u(network: Network, variant: str, sram_kib: int | None, settings: Mapping[str, Any]) -> VelaEstimate:
    variant, vela_version = find_variant(variant), version()
    if sram_kib is not None and not (isinstance(sram_kib, Integral) and sram_kib > 0):
        raise InputError(f"sram_kib must be a positive integer, but is {sram_kib!r}")
    file = ModelFile(network)
    compile_file = partial(run_vela, variant=variant, arena_bytes=sram_kib and 1024 * sram_kib, settings=settings)
    try:
        report = compile_file(file.content)
    except BackendError as error:
        culprit = _fatal_layer(network, compile_file)
        where = f" It fails on layer {culprit.name!r} ({culprit.op}, {_types(culprit)})." if culprit else ""
        raise BackendError(f"{file.with_names(str(error)).rstrip('.: ')}.{where}") from None
    costs, reasons = _by_layer(network, file, report)
    split = Split(network, {layer.name for layer in reasons})
    rows = [
        (layer.name, layer.op, layer not in reasons, reasons.get(layer, ""), split.number_of[layer], *astuple(cost)[1:])
        for layer, cost in costs.items()
    ]
    columns = ["layer", "op", "accepted", "reason", "subgraph", *FIGURES]
    layers = pd.DataFrame(rows, columns=columns).astype({"accepted": bool})
    options = {**settings, "SystemConfig": report.summary["system_config"], "MemoryMode": report.summary["memory_mode"]}
    summary = {**report.summary, "network": network.name}
    return VelaEstimate(network.name, variant, options, layers, split.table(layers), summary, vela_version)


def _fatal_layer(network: Network, compile_file: Callable[[bytes], Report]) -> Layer | None:
    """The last of the fewest first layers that Vela fails on. None if it fails on any network, or on no such part."""

    def fails(part: Network) -> bool:
        try:
            compile_file(_with_aliases(write_tflite(part)))
        except UnsupportedError:
            return False
        except BackendError:
            return True
        return False

    def head(length: int) -> Network:
        part = Subgraph.of(network, network.layers[:length])
        states = [state for state in network.states if state.before in part.inputs and state.after in part.outputs]
        inputs, outputs = ([t for t in side if not any(t in s for s in states)] for side in (part.inputs, part.outputs))
        return Network(part.layers, tuple(inputs), tuple(outputs), tuple(states))

    x = TensorInfo((1, 8), np.dtype(np.int8), Quantization(1.0)).named("x")
    harmless = Layer("y", ops.Addition(), (x, x), (replace(x, name="y"),))
    if fails(Network((harmless,), (x,), harmless.outputs)):
        return None
    place = bisect(range(len(network.layers)), False, key=lambda last: fails(head(last + 1)))
    return network.layers[place] if place < len(network.layers) else None


def _types(layer: Layer) -> str:
    return listed(dict.fromkeys(tensor.dtype.name for tensor in layer.inputs[:2]))


def _by_layer(network: Network, file: ModelFile, report: Report) -> tuple[dict[Layer, Cost], dict[Layer, str]]:
    """What each layer costs, and why some stay on the host, wholly or in part."""
    costs = {layer: Cost() for layer in network.layers}
    refusals: dict[Layer, dict[str, None]] = defaultdict(dict)
    for place, (operator, layer, output) in enumerate(file.operators):
        if layer and (cost := report.costs.get(place)):
            costs[layer].add(cost)
            if cost.on_cpu:
                reason = file.with_names(report.refusals.get(output, NO_REASON))
                refusals[layer][f"The NPU has no {operator}" if reason == NO_SUCH_OPERATOR else reason] = None
    reasons = {layer: "; ".join(distinct) for layer, distinct in refusals.items()}
    for layer in reversed(network.layers):
        if not file.writes(layer):
            readers = (reader for tensor in layer.outputs for reader in network.consumers[tensor.name])
            if refused := next((reader for reader in readers if reader in reasons), None):
                reasons[layer] = reasons[refused]
    return costs, reasons
