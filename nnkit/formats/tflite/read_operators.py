"""What each TFLite operator is, as one of nnkit's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ai_edge_litert import schema_py_generated as schema

from nnkit import ops
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.vocabulary import ACTIVATIONS
from nnkit.ops.base import normalize_axis
from nnkit.ops.fused import FusedActivation
from nnkit.ops.windows import NO_PADDING, same_padding
from nnkit.tensor import Shape, Tensor


@dataclass(frozen=True)
class Node:
    """An operator as the file has it."""

    name: str
    options: Any
    inputs: list[Tensor]

    @property
    def activation(self) -> FusedActivation:
        code = self.options.fusedActivationFunction if self.options else schema.ActivationFunctionType.NONE
        if code not in ACTIVATIONS:
            raise UnsupportedError(f"Layer {self.name!r} has the fused activation {code}")
        return ACTIVATIONS[code]

    def integers(self, index: int) -> tuple[int, ...]:
        """An input that nnkit holds as an attribute."""
        if (value := self.inputs[index].value) is None:
            raise UnsupportedError(f"Layer {self.name!r} needs {self.inputs[index].name!r} to be constant")
        return tuple(value.ravel().tolist())

    def window(self, kernel: Shape, dilation: Shape = (1, 1)) -> dict[str, Any]:
        stride = (self.options.strideH, self.options.strideW)
        is_same = self.options.padding == schema.Padding.SAME
        padding = same_padding(self.inputs[0].shape[1:3], kernel, stride, dilation) if is_same else NO_PADDING
        return {"stride": stride, "padding": padding, "activation": self.activation}

    def convolution(self) -> dict[str, Any]:
        dilation = (self.options.dilationHFactor, self.options.dilationWFactor)
        return {"dilation": dilation, **self.window(self.inputs[1].shape[1:3], dilation)}


Reading = tuple[ops.Operator, Sequence[Tensor]]


def _convolution(node: Node) -> Reading:
    groups = node.inputs[0].shape[-1] // node.inputs[1].shape[-1]
    return ops.Convolution2d(groups=groups, **node.convolution()), node.inputs


def _fully_connected(node: Node) -> Reading:
    return ops.FullyConnected(keep_dims=bool(node.options.keepNumDims), activation=node.activation), node.inputs


def _pooling(node: Node, kind: Literal["max", "average"]) -> Reading:
    kernel = (node.options.filterHeight, node.options.filterWidth)
    return ops.Pooling2d(kind=kind, kernel=kernel, **node.window(kernel)), node.inputs


def _reshape(node: Node) -> Reading:
    shape = node.integers(1) if len(node.inputs) > 1 else tuple(node.options.newShape.tolist())
    return ops.Reshape(shape=shape), node.inputs[:1]


def _squeeze(node: Node) -> Reading:
    x, listed = node.inputs[0], node.options.squeezeDims
    axes = {normalize_axis(axis, x.rank) for axis in (() if listed is None else listed)} or range(x.rank)
    return ops.Reshape(shape=tuple(size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes)), [x]


READERS: dict[str, Callable[[Node], Reading]] = {
    "ADD": lambda node: (ops.Addition(activation=node.activation), node.inputs),
    "AVERAGE_POOL_2D": lambda node: _pooling(node, "average"),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": lambda node: (ops.DepthwiseConvolution2d(**node.convolution()), node.inputs),
    "DEQUANTIZE": lambda node: (ops.Dequantize(), node.inputs),
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": lambda node: _pooling(node, "max"),
    "MEAN": lambda node: (ops.Mean(axes=node.integers(1), keep_dims=bool(node.options.keepDims)), node.inputs[:1]),
    "QUANTIZE": lambda node: (ops.Quantize(), node.inputs),
    "RESHAPE": _reshape,
    "SOFTMAX": lambda node: (ops.Softmax(beta=node.options.beta), node.inputs),
    "SQUEEZE": _squeeze,
}
