"""TFLite files made or changed by hand, for what nnkit's own writer never emits."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkit.formats.tflite.vocabulary import options_table


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(bytearray(content), 0)


class File:
    """Tensors are known by their indices in the latest graph."""

    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.new_graph()

    def new_graph(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", scale=None, zero_point=0, name=None, **fields):
        name = name or f"t{len(self.model.subgraphs) - 1}_{len(self.graph.tensors)}"
        entry = schema.TensorT(list(shape), getattr(schema.TensorType, str(dtype).upper()), name=name, **fields)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            entry.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales))
        self.graph.tensors.append(entry)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def constant(self, value, shape=None, dtype=None, **fields):
        array = value if isinstance(value, np.ndarray | np.generic) else np.array(value, np.int32)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(shape or array.shape, dtype or array.dtype, buffer=len(self.model.buffers) - 1, **fields)

    def add(self, operator, *inputs, outputs=None, dtype="float32", custom=None, version=1, **fields):
        """An input that is no index is made a constant. Returns the first output."""
        code = getattr(schema.BuiltinOperator, operator) if custom is None else schema.BuiltinOperator.CUSTOM
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), operator, version, code))
        entry = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[value if type(value) is int else self.constant(value) for value in inputs],
            outputs=outputs or [self.tensor(dtype=dtype)],
            customOptions=None if custom is None else list(custom),
        )
        if operator == "STABLEHLO_COMPOSITE":
            entry.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
            entry.builtinOptions2 = schema.StableHLOCompositeOptionsT(**fields)
        elif fields:
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, options_table(operator))
            entry.builtinOptions = getattr(schema, f"{options_table(operator)}T")(**fields)
        self.graph.operators.append(entry)
        self.graph.outputs = list(entry.outputs)
        return entry.outputs[0]

    def content(self):
        return pack(self.model)
