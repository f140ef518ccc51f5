"""An ONNX graph in the making.

A quantized tensor is an integer tensor of the same name. Each layer computes on real values, between the
DequantizeLinear and the QuantizeLinear that are added here.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from nnkit import dtypes
from nnkit.errors import UnsupportedError
from nnkit.graph import Layer, Names, Network
from nnkit.tensor import Tensor, TensorInfo

# The second is for files that need its 16-bit, 4-bit or blockwise quantization. ONNX Runtime 1.32 cannot optimize some
# int8 graphs of that opset.
OPSETS = (20, 21)
MOST_BYTES = 2**31 - 2**24  # of constants: protobuf holds 2 GB, and the nodes need some
MOST_COPIED = 1024  # values
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
INT4 = dtypes.named("int4")
# A layer's name goes to its chief node, or else to the first that is no adapter.
CHIEFS, ADAPTERS = ("Conv", "ConvTranspose"), ("Cast", "Reshape", "Transpose")

# From the graph, a layer and its operator to the name of each result.
Writer = Callable[["Graph", Layer, Any], str | Sequence[str]]


class Graph:
    """Values are known by their names in the file."""

    def __init__(self, network: Network) -> None:
        self.opset = OPSETS[0]
        self.network = network
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._constant_bytes = 0
        self._names = Names(tensor.name for tensor in (*network.activations, *network.sinks))
        self._node_names = Names(layer.name for layer in network.layers)
        self._dtypes = {tensor.name: file_form(tensor).dtype for tensor in network.sources}
        self._constants: dict[object, str] = {}
        self._conversions: dict[object, str] = {}
        self._dynamic: dict[str, list[str]] = {}
        self._first_readers: dict[str, str] = {}
        self._origin, self._real_dtype = network.name, FLOAT32
        self._own_nodes: list[onnx.NodeProto] = []  # the present layer's, less the conversions of its inputs

    def write(self, layer: Layer, writer: Writer) -> None:
        self._origin, self._real_dtype, self._own_nodes = layer.name, _real_dtype(layer), []
        results = writer(self, layer, layer.attributes)
        for result, output in zip([results] if isinstance(results, str) else results, layer.outputs, strict=True):
            self._deliver(result, output)
        min(self._own_nodes, key=lambda node: (node.op_type not in CHIEFS, node.op_type in ADAPTERS)).name = layer.name

    def finish(self) -> onnx.GraphProto:
        network = self.network
        sinks = {tensor.name: tensor for tensor in (*network.output_tensors, *(after for _, after in network.states))}
        for name, tensor in sinks.items():
            if tensor.is_constant:
                self._origin = name
                self._deliver(self.stored(tensor), tensor, is_stored=True)
        inputs, outputs = ({t.name: _declared(t) for t in side} for side in (network.sources, sinks.values()))
        for name, (axis, length) in network.extents:
            self._cut(sinks[name], axis, length)
            outputs[name].type.tensor_type.shape.dim[axis].dim_param = length.name
        title = network.name or "network"
        return helper.make_graph(self._nodes, title, list(inputs.values()), list(outputs.values()), self._initializers)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with(1, op_type, *inputs, **attributes)[0]

    def node_with(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        """Adds a node with this many outputs. An empty name leaves an input out, and None an attribute."""
        node = self._add(count, op_type, inputs, attributes)
        self._dtypes.update(self._infer(node))
        return list(node.output)

    def node_around(self, body: onnx.GraphProto, opset: int, op_type: str, *inputs: str) -> list[str]:
        """Adds a node that delivers all of its body's outputs but the first."""
        node, self.opset = self._add(len(body.output) - 1, op_type, inputs, {"body": body}), max(self.opset, opset)
        for name, result in zip(node.output, body.output[1:], strict=True):
            self._dtypes[name] = helper.tensor_dtype_to_np_dtype(result.type.tensor_type.elem_type)
        return list(node.output)

    def _add(self, count: int, op_type: str, inputs: Sequence[str], attributes: dict[str, Any]) -> onnx.NodeProto:
        name = f"{stem(self._origin)}/{op_type}"
        outputs = [self._names.claim(name) for _ in range(count)]
        node = helper.make_node(op_type, inputs, outputs, self._node_names.claim(name), **attributes)
        self._nodes.append(node)
        self._own_nodes.append(node)
        return node

    def constant(self, value: ArrayLike, name: str = "") -> str:
        """Equal constants are stored once. Those of int8 must have one name too: see `_name_of`."""
        array = np.asarray(value, order="C")
        if dtypes.is_complex(array.dtype):
            array = np.stack([array.real, array.imag], -1)
        key = (
            array.dtype == np.int8 and name,
            array.dtype,
            array.shape,
            hashlib.sha256(array.reshape(-1).view(np.uint8)).digest(),
        )
        if key not in self._constants:
            self._constant_bytes += array.size * dtypes.bits(array.dtype) // 8
            if self._constant_bytes > MOST_BYTES:
                raise UnsupportedError("with its constants, the network is larger than the 2 GB that a file holds")
            self._constants[key] = name = self._names.claim(name or f"{stem(self._origin)}/constant")
            self._initializers.append(onnx.numpy_helper.from_array(array, name))
            self._dtypes[name] = array.dtype
        return self._constants[key]

    def integers(self, values: ArrayLike) -> str:
        return self.constant(np.asarray(values, np.int64))

    def number(self, value: ArrayLike, like: str) -> str:
        return self.constant(np.asarray(value, self._dtypes[like]))

    def cast(self, x: str, dtype: Any) -> str:
        if self._dtypes[x] == (dtype := np.dtype(dtype)):
            return x
        saturate = 0 if dtypes.is_float(dtype) and dtypes.bits(dtype) == 8 else None
        return self.node("Cast", x, to=_type_code(dtype), saturate=saturate)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.integers(shape), allowzero=1 if 0 in shape else None)

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        return x if list(axes) == sorted(axes) else self.node("Transpose", x, perm=list(axes))

    def first(self, x: str, axis: int, count: str) -> str:
        """`x[:count]` along an axis."""
        end = self.reshape(self.cast(count, np.int64), (1,))
        return self.node("Slice", x, self.integers([0]), end, self.integers([axis]))

    def stored(self, tensor: Tensor) -> str:
        return tensor.name if tensor.value is None else self.constant(tensor.value, self._name_of(tensor))

    def _name_of(self, tensor: Tensor) -> str:
        """Each layer has its own copy of a small int8 constant: `session.x64quantprecision` fails on shared ones."""
        if tensor.is_constant and tensor.dtype == np.int8 and tensor.size <= MOST_COPIED:
            is_first = self._first_readers.setdefault(tensor.name, self._origin) == self._origin
            return tensor.name if is_first else f"{self._origin}/{tensor.name}"
        return tensor.name

    def real(self, tensor: Tensor, axes: Sequence[int] = ()) -> str:
        """What a layer computes on, transposed by any `axes`. A plain integer or a flag is its own meaning."""
        if tensor.value is not None and tensor.quantization and tensor.bits < 4:  # these opsets have nothing narrower
            tensor = Tensor.constant(tensor.name, tensor.value.astype(np.int8).astype(INT4), tensor.quantization)
        if axes and tensor.value is not None:
            quantization = tensor.quantization and tensor.quantization.transposed(tuple(axes))
            return self.real(Tensor.constant(tensor.name, tensor.value.transpose(axes), quantization))
        x = self.stored(tensor)
        if tensor.quantization or tensor.is_float:
            if (key := (x, tensor.quantization, self._real_dtype)) not in self._conversions:
                own = list(self._own_nodes)
                self._conversions[key] = self.cast(self._dequantized(x, tensor), self._real_dtype)
                self._own_nodes = own
            x = self._conversions[key]
        return self.transpose(x, axes)

    def dynamically_quantized(self, tensor: Tensor) -> list[str]:
        """Its steps, their scale and their zero point, which all of its readers share."""
        if tensor.name not in self._dynamic:
            own = list(self._own_nodes)
            self._dynamic[tensor.name] = self.node_with(3, "DynamicQuantizeLinear", self.real(tensor))
            self._own_nodes = own
        return self._dynamic[tensor.name]

    def reals(self, layer: Layer) -> list[str]:
        return [self.real(tensor) for tensor in layer.inputs]

    def _dequantized(self, x: str, tensor: Tensor) -> str:
        if not tensor.quantization:
            return x
        if tensor.bits <= 16 or (tensor.dtype == np.int32 and not np.any(tensor.zero_point)):
            return self._convert("DequantizeLinear", x, tensor)
        scale, zero_point = (
            self.constant(part.astype(FLOAT64)) for part in tensor.quantization.for_shape(tensor.shape)
        )
        return self.node("Mul", self.node("Sub", self.cast(x, FLOAT64), zero_point), scale)

    def _quantized(self, x: str, tensor: Tensor) -> str:
        assert tensor.quantization
        if tensor.bits <= 16:
            return self._convert("QuantizeLinear", self.cast(x, FLOAT32), tensor)
        scale, zero_point = (
            self.constant(part.astype(FLOAT64)) for part in tensor.quantization.for_shape(tensor.shape)
        )
        steps = self.node("Add", self.node("Round", self.node("Div", self.cast(x, FLOAT64), scale)), zero_point)
        bounds = dtypes.bounds(tensor.dtype)
        return self.node("Clip", steps, self.number(bounds.min, steps), self.number(bounds.max, steps))

    def _convert(self, op_type: str, x: str, tensor: Tensor) -> str:
        assert tensor.quantization
        scale = self.constant(np.asarray(tensor.scale, FLOAT32), f"{stem(tensor.name)}/scale")
        zero_point = self.constant(
            np.asarray(tensor.zero_point).astype(tensor.dtype), f"{self._name_of(tensor)}/zero_point"
        )
        axis, block_size = tensor.quantization.axis, tensor.quantization.block_size
        return self.node(op_type, x, scale, zero_point, axis=axis, block_size=block_size)

    def _deliver(self, result: str, output: Tensor, is_stored: bool = False) -> None:
        """Gives a result the output's type and name. One that is no float holds stored values already."""
        if output.quantization and dtypes.is_float(self._dtypes[result]) and not is_stored:
            result = self._quantized(result, output)
        result = self.cast(result, file_form(output).dtype)
        if not any(result in node.output for node in self._own_nodes):
            result = self.node("Identity", result)
        self._rename(result, output.name, self._own_nodes)

    def _cut(self, output: Tensor, axis: int, length: Tensor) -> None:
        """Leaves an output only its real entries."""
        self._origin, self._own_nodes, whole = output.name, [], self._names.claim(f"{output.name}/whole")
        self._rename(output.name, whole, self._nodes)
        self._deliver(self.first(whole, axis, self.stored(length)), output, is_stored=True)

    def _rename(self, old: str, new: str, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in nodes:
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]
        self._dtypes[new] = self._dtypes[old]

    def _infer(self, node: onnx.NodeProto) -> dict[str, np.dtype]:
        """The types of the node's outputs, if the standard allows those of its inputs."""
        given = {name: self._dtypes[name] for name in node.input if name}
        types = {name: helper.make_tensor_type_proto(_type_code(dtype), None) for name, dtype in given.items()}
        for opset in OPSETS:
            with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                made = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(node.op_type, opset), node, types)
                self.opset = max(self.opset, opset)
                return {name: helper.tensor_dtype_to_np_dtype(t.tensor_type.elem_type) for name, t in made.items()}
        wanted = [
            helper.tensor_dtype_to_np_dtype(attribute.i) for attribute in node.attribute if attribute.name == "to"
        ]
        listed = " and ".join(dict.fromkeys(map(str, (*given.values(), *wanted))))
        raise UnsupportedError(f"opset {OPSETS[-1]} has no {node.op_type} for {listed}")


def stem(name: str) -> str:
    """What new names start with. TFLite's converter lists all that it fused, which could outweigh a file's weights."""
    return name.partition(";")[0]


def file_form(info: TensorInfo) -> TensorInfo:
    """A complex tensor has a last axis for its two parts, as ONNX's DFT wants it."""
    return TensorInfo((*info.shape, 2), np.finfo(info.dtype).dtype) if dtypes.is_complex(info.dtype) else info


def _real_dtype(layer: Layer) -> np.dtype:
    tensors = (*layer.inputs, *layer.outputs)
    kinds = {tensor.dtype for tensor in tensors if tensor.is_float or tensor.quantization}
    return FLOAT64 if FLOAT64 in kinds else FLOAT16 if kinds == {FLOAT16} else FLOAT32


def _type_code(dtype: np.dtype) -> int:
    try:
        return helper.np_dtype_to_tensor_dtype(dtype)
    except (KeyError, ValueError):
        raise UnsupportedError(f"ONNX has no type {dtype}") from None


def _declared(tensor: Tensor) -> onnx.ValueInfoProto:
    form = file_form(tensor)
    return helper.make_tensor_value_info(tensor.name, _type_code(form.dtype), form.shape)
