"""From a network to an ONNX file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import onnx

from nnkit import ops
from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader import NORMALIZATION_KEY
from nnkit.formats.onnx.state import record_states
from nnkit.formats.onnx.writing.barriers import add_barriers
from nnkit.formats.onnx.writing.graph import Graph, stem
from nnkit.formats.onnx.writing.loops import write_loop
from nnkit.formats.onnx.writing.lowering import rewrite
from nnkit.formats.onnx.writing.normalizations import WholeNormalization, with_whole_normalizations, write_normalization
from nnkit.formats.onnx.writing.operators import WRITERS
from nnkit.graph import Key, Layer, Network, Origin, SourceFile
from nnkit.passes.layout import CHANNELS_FIRST, cancel_transposes
from nnkit.passes.legalize import legalize
from nnkit.passes.pairs import is_clear_in_this_order
from nnkit.passes.rewriting import names_in, rebuild


def write_onnx(network: Network) -> bytes:
    return saved_as_onnx(network).file.content


def saved_as_onnx(network: Network) -> Origin:
    graph = _graph_of(network)
    proto = graph.finish()
    add_barriers(proto, graph.opset)
    if network.metadata.graph_doc_string:
        proto.doc_string = network.metadata.graph_doc_string
    opsets = [onnx.helper.make_opsetid("", graph.opset)]
    model = onnx.helper.make_model(
        proto,
        opset_imports=opsets,
        ir_version=onnx.helper.find_min_ir_version_for(opsets),
        producer_name="nnkit",
        **dict(network.metadata.description),
    )
    properties = dict(network.metadata.properties)
    if network.class_names:  # as Ultralytics writes them, since ONNX has no field for them
        properties.setdefault("names", repr(dict(enumerate(network.class_names))))
    if normalization := network.metadata.normalization:
        properties[NORMALIZATION_KEY] = json.dumps(
            {name: {"mean": mean, "std": std} for name, mean, std in normalization}
        )
    onnx.helper.set_model_props(model, properties)
    record_states(model, network)
    return Origin(SourceFile("onnx", model.SerializeToString(), None), dict(_places(network, graph.network)))


def _places(network: Network, lowered: Network) -> Iterator[tuple[str, tuple[Key, tuple[int, ...] | None]]]:
    """A tensor keeps its name. If its channels have moved, it has new `file_axes`, which lead back from the file."""
    written = {tensor.name: tensor for tensor in lowered.activations}
    for tensor in network.activations:
        if (there := written.get(tensor.name)) and there.dtype == tensor.dtype:
            axes = None if there.file_axes is tensor.file_axes else there.file_axes
            yield tensor.name, (tensor.name, axes and tuple(map(axes.index, range(tensor.rank))))


def _graph_of(network: Network) -> Graph:
    lowered, origins = _lower(network)
    graph = Graph(lowered)
    writers = WRITERS | {ops.Loop: partial(write_loop, _graph_of)} | {WholeNormalization: write_normalization}
    for part in lowered.layers:
        with _naming(origins.get(part.name, part)):
            graph.write(part, writers[type(part.attributes)])
    return graph


def _lower(network: Network) -> tuple[Network, dict[str, Layer]]:
    """The network in layers that ONNX has, with its images channels-first; and the layer that each came from."""
    names, parts, origins = names_in(network), [], {}
    for layer in network.layers:
        with _naming(layer):
            own = legalize(layer, rewrite, names, stem(layer.name))
        chief = max(reversed(own), key=_importance)
        for part in own:
            name = layer.name if part is chief else names.claim(f"{stem(layer.name)}/{part.op.lower()}")
            parts.append(part if name == part.name else replace(part, name=name))
            origins[name] = layer
    keep = {tensor.name for tensor in network.activations}
    lowered = with_whole_normalizations(rebuild(network, parts))
    # A transformer's tokens are to stay as they are, though they came from an image.
    tokens = (layer.inputs[0].name for layer in lowered.layers if isinstance(layer.attributes, WholeNormalization))
    pinned = {lowered.producers[name] for name in tokens if name in lowered.producers}
    pinned = {layer for layer in pinned if layer.op != "Transpose"}
    pinned.update(filter(is_clear_in_this_order, lowered.layers))
    return with_whole_normalizations(cancel_transposes(lowered, keep, CHANNELS_FIRST, pinned)), origins


def _importance(part: Layer) -> tuple[bool, int]:
    return ops.Trait.CONVERTS not in part.attributes.traits, part.attributes.count_operations(part.operands)


@contextmanager
def _naming(layer: Layer) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"Layer {layer.name!r} ({layer.op}) cannot be saved as ONNX: {error}") from None
