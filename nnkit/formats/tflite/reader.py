"""From a TFLite flatbuffer to a network."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.errors import InputError, ModelError, UnsupportedError, suggest
from nnkit.formats.tflite.read_operators import READERS, Node
from nnkit.formats.tflite.vocabulary import DTYPES, OPERATOR_NAMES, TYPE_NAMES
from nnkit.graph.layer import Layer, infer_outputs
from nnkit.graph.names import Names
from nnkit.graph.network import Network
from nnkit.tensor import Quantization, Tensor


def read_tflite(content: bytes, name: str, shapes: Mapping[str, Sequence[int]]) -> Network:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    names = Names()
    tensors = [
        _read_tensor(entry, model.buffers[entry.buffer].data, names.claim(_text(entry.name) or f"tensor_{index}"))
        for index, entry in enumerate(graph.tensors)
    ]
    input_indices = {tensors[index].name: index for index in graph.inputs}
    for input_name, shape in shapes.items():
        if input_name not in input_indices:
            raise InputError(f"The model has no input {input_name!r}. {suggest(input_name, input_indices)}")
        tensors[input_indices[input_name]] = replace(tensors[input_indices[input_name]], shape=tuple(shape))

    operators = [(_operator_name(model.operatorCodes[entry.opcodeIndex]), entry) for entry in graph.operators or ()]
    _refuse_unknown(operators, tensors)
    layers = [_read_layer(operator, entry, tensors) for operator, entry in operators]
    inputs, outputs = (tuple(tensors[index] for index in indices) for indices in (graph.inputs, graph.outputs))
    return Network(tuple(layers), inputs, outputs, name=name)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _operator_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return _text(code.customCode)
    return OPERATOR_NAMES.get(number, f"builtin operator {number}")


def _refuse_unknown(operators: list[tuple[str, Any]], tensors: list[Tensor]) -> None:
    unknown = defaultdict(list)
    for operator, entry in operators:
        if operator not in READERS:
            unknown[operator].append(tensors[entry.outputs[0]].name)
    if unknown:
        lines = (f"\n  {operator}: {', '.join(layers)}" for operator, layers in unknown.items())
        raise UnsupportedError(f"The model has operators that nnkit does not know:{''.join(lines)}")


def _read_tensor(entry: Any, data: np.ndarray | None, name: str) -> Tensor:
    if entry.type not in DTYPES:
        raise UnsupportedError(f"Tensor {name!r} has the type {TYPE_NAMES.get(entry.type, entry.type)}")
    shape = () if entry.shape is None else tuple(entry.shape)
    tensor = Tensor(shape, DTYPES[entry.type], _read_quantization(entry), name=name)
    if data is None or not len(data):
        return tensor
    if len(data) != tensor.nbytes:
        raise ModelError(f"Tensor {name!r} is {tensor}, which takes {tensor.nbytes} bytes, but has {len(data)}")
    return replace(tensor, value=np.require(data.view(tensor.dtype).reshape(tensor.shape), requirements="A"))


def _read_quantization(entry: Any) -> Quantization | None:
    stored = entry.quantization
    if stored is None or stored.scale is None or not np.any(stored.scale) or DTYPES[entry.type].kind not in "iu":
        return None
    # Old converters gave a depthwise bias its weights' axis.
    axis = 0 if entry.shape is not None and len(entry.shape) == 1 else stored.quantizedDimension
    return Quantization(stored.scale, 0 if stored.zeroPoint is None else stored.zeroPoint, axis)


def _read_layer(operator: str, entry: Any, tensors: list[Tensor]) -> Layer:
    """Makes the layer, and gives its outputs in `tensors` the shapes that follow from its inputs."""
    name = tensors[entry.outputs[0]].name
    node = Node(name, entry.builtinOptions, [tensors[index] for index in entry.inputs if index >= 0])
    attributes, inputs = READERS[operator](node)
    for index, info in zip(entry.outputs, infer_outputs(name, attributes, inputs), strict=True):
        tensors[index] = replace(tensors[index], shape=info.shape)
    return Layer(name, attributes, tuple(inputs), tuple(tensors[index] for index in entry.outputs))
