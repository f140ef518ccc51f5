"""From an ONNX file to a network."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, defs

from nnkit.errors import NONSENSE, ModelError, UnsupportedError
from nnkit.formats.onnx.cutting import cut, true_inputs
from nnkit.formats.onnx.emitter import OnnxEmitter
from nnkit.formats.onnx.inputs import Inputs
from nnkit.formats.onnx.qdq import absorb_conversions
from nnkit.formats.onnx.sources import module_path
from nnkit.formats.onnx.state import STATES_KEY, take_states
from nnkit.formats.onnx.structure import opsets_of, stored_tensors
from nnkit.formats.onnx.translation import Scope, Translation
from nnkit.formats.onnx.values import Store
from nnkit.formats.onnx.vocabulary import CustomOperators, Vocabulary
from nnkit.graph import Network, Origin, SourceFile
from nnkit.graph.network import Metadata
from nnkit.limits import limits
from nnkit.passes.layout import cancel_transposes
from nnkit.passes.narrow_weights import keep_weights_narrow
from nnkit.passes.rewriting import rebuild
from nnkit.tensor import Tensor

OLDEST_OPSET = 7
DESCRIPTION = ("doc_string", "domain", "model_version")
NORMALIZATION_KEY = "nnkit.normalization"
LONGEST_NAMES = 2**20  # characters


def read_onnx(
    content: bytes,
    name: str,
    shapes: Mapping[str, Sequence[int]],
    operators: CustomOperators,
    folder: Path | None,
    outputs: Sequence[str] = (),
) -> tuple[Network, Origin | None]:
    """The network and, unless the file does not take its shapes, where its tensors are there.

    `folder` is where external data may lie, if anywhere.
    """
    model = _parse(content)
    try:
        unused = cut(model.graph, outputs) if outputs else set()
        opsets, store = opsets_of(model.opset_import), Store(folder, len(content))
        Vocabulary(model, operators).check(model.graph.node, opsets, model.graph)  # first: no shapes would help
        store.read_external(stored_tensors(model))
        states = take_states(model, store)
        model, weights = _weights_apart(model, store)
        vocabulary = Vocabulary(model, operators)
        limits.check("layers", vocabulary.count(model.graph.node), "The number of layers")
        inputs = Inputs(true_inputs(model.graph), {key: shape for key, shape in shapes.items() if key not in unused})
        emitter = OnnxEmitter(store, inputs.infos())
        with np.errstate(all="ignore"):  # a constant may be infinite or NaN, as any result may
            scope = Scope(dict(emitter.inputs), opsets)
            scope.values.update({key: emitter.constant(str(key), weights.pop(key)) for key in list(weights)})
            results = Translation(emitter, vocabulary, inputs.rebatch()).graph(model.graph, scope)
            network = states.restored(emitter.finish(name, _tensors(model, results)))
    except NONSENSE as error:
        raise ModelError(f"The ONNX model is damaged: {error}") from error
    network = replace(network, metadata=_metadata(model, is_whole=not outputs))
    network = absorb_conversions(rebuild(network, network.layers), emitter.quantized_constants)
    network = keep_weights_narrow(network, emitter.quantized_constants)
    shared = emitter.shared_names & network.consumers.keys()  # now: the next pass may use a dead tensor's name again
    network = cancel_transposes(network, keep=set(emitter.tensor_names.values()))
    places = {tensor.name: (tensor.name, tensor.file_axes) for tensor in network.activations if tensor.name in shared}
    origin = Origin(SourceFile("onnx", content, None), places, store.external, is_whole=not outputs)
    return network, origin if inputs.are_as_declared() else None


def _weights_apart(model: ModelProto, store: Store) -> tuple[ModelProto, dict[str, np.ndarray]]:
    """A parsed model frees nothing until all of it goes, so its weights would stay beside their unpacked forms."""
    weights = {entry.name: store.array(entry) for entry in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    del model.graph.initializer[:], model.graph.input[:]
    model.graph.input.extend(inputs)
    return ModelProto.FromString(model.SerializeToString()), weights


def _tensors(model: ModelProto, results: Sequence[object]) -> dict[str, Tensor]:
    outputs = {}
    for output, value in zip(model.graph.output, results, strict=True):
        if not isinstance(value, Tensor):
            raise UnsupportedError(f"Output {output.name!r} is not a tensor")
        outputs[output.name] = value
    return outputs


def _metadata(model: ModelProto, is_whole: bool) -> Metadata:
    """The classes are those of the whole model's outputs. State is recorded anew at saving."""
    dropped = (STATES_KEY,) if is_whole else (STATES_KEY, "names")
    return Metadata(
        format="onnx",
        sources=tuple((node.name, path) for node in model.graph.node if (path := module_path(node))),
        class_names=_class_names(model) if is_whole else (),
        properties=tuple((entry.key, entry.value) for entry in model.metadata_props if entry.key not in dropped),
        description=tuple((name, getattr(model, name)) for name in DESCRIPTION if getattr(model, name)),
        graph_doc_string=model.graph.doc_string,
        normalization=_normalization(model),
    )


def _normalization(model: ModelProto) -> tuple[tuple[str, tuple[float, ...], tuple[float, ...]], ...]:
    """As nnkit saves that of a TFLite file, since ONNX has no field for it."""
    text = next((entry.value for entry in model.metadata_props if entry.key == NORMALIZATION_KEY), "{}")
    found = []
    with suppress(*NONSENSE, RecursionError):
        for name, entry in json.loads(text).items():
            mean, deviation = (tuple(map(float, entry[key])) for key in ("mean", "std"))
            if mean and deviation and all(deviation) and np.isfinite(mean + deviation).all():
                found.append((name, mean, deviation))
    return tuple(found)


def _class_names(model: ModelProto) -> tuple[str, ...]:
    """ONNX has no field for them. Ultralytics writes them as the Python text of a dict, under `names`."""
    text = next((entry.value for entry in model.metadata_props if entry.key == "names"), "")
    try:
        names = ast.literal_eval(text[:LONGEST_NAMES])
        return tuple(str(names[index]) for index in range(len(names))) if isinstance(names, dict | list) else ()
    except (*NONSENSE, SyntaxError, MemoryError, RecursionError):
        return ()  # the key is anyone's to use for something else


def _parse(content: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise ModelError("The ONNX model cannot be decoded: it is cut short, damaged or nested too deeply") from None
    if not model.graph.output or not model.opset_import:
        raise ModelError("The ONNX model is cut short or damaged: it has no outputs or no opset")
    if not all(isinstance(entry.name, str) and entry.name for entry in (*model.graph.input, *model.graph.output)):
        raise ModelError("The ONNX model is damaged: an input or an output has no readable name")
    if (opset := opsets_of(model.opset_import).get("", OLDEST_OPSET)) < OLDEST_OPSET:
        raise UnsupportedError(
            f"The model has ONNX opset {opset}, and nnkit reads {OLDEST_OPSET} and later. "
            "onnx.version_converter.convert_version can update it."
        )
    if opset > defs.onnx_opset_version():  # a new opset may give an operator another meaning
        raise UnsupportedError(
            f"The model has ONNX opset {opset}, and the installed onnx package knows up to "
            f"{defs.onnx_opset_version()}. Export the model again with that opset or an older one, as in "
            f"torch.onnx.export(..., opset_version={defs.onnx_opset_version()})."
        )
    return model
