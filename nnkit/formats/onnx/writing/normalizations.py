"""Layer and RMS normalization, which nnkit spells out, in the forms that runtimes have one kernel for."""

from dataclasses import dataclass, replace

import numpy as np

from nnkit import ops
from nnkit.formats.onnx.writing.graph import Graph
from nnkit.graph import Layer, Network
from nnkit.passes.rewriting import rebuild, sole_consumer
from nnkit.tensor import Tensor, TensorInfo

SQUARE, SQRT, RSQRT = (ops.ElementwiseUnary(function=function) for function in ("square", "sqrt", "rsqrt"))


@dataclass(frozen=True)
class WholeNormalization(ops.Operator):
    """Over the axes from `axis` on. Its inputs are the data, a scale and, if it `centres`, maybe a shift."""

    axis: int
    epsilon: float
    centres: bool

    def infer(self, x: Tensor, *_: Tensor) -> TensorInfo:
        return x.info


def write_normalization(graph: Graph, layer: Layer, norm: WholeNormalization) -> str:
    x, scale, *shift = graph.reals(layer)
    if norm.centres:
        return graph.node("LayerNormalization", x, scale, *shift, axis=norm.axis, epsilon=norm.epsilon)
    # These opsets have no node for it, and this is the spelling that ONNX Runtime fuses.
    axes = graph.integers(range(norm.axis - layer.inputs[0].rank, 0))
    mean = graph.node("ReduceMean", graph.node("Pow", x, graph.number(2, x)), axes)
    root = graph.node("Sqrt", graph.node("Add", mean, graph.number(norm.epsilon, x)))
    return graph.node("Mul", graph.node("Div", x, root), scale)


def with_whole_normalizations(network: Network) -> Network:
    """Each takes the name and the output of its last layer."""
    found = (_around(network, layer) for layer in network.layers if layer.attributes in (SQRT, RSQRT))
    whole = {layer.name: layer for layer in found if layer}
    return rebuild(network, [whole.get(layer.name, layer) for layer in network.layers]) if whole else network


def _around(network: Network, root: Layer) -> Layer | None:
    def writer(layer: Layer | None, index: int = 0) -> Layer | None:
        tensor = layer and layer.variable_inputs[index]
        return network.producers.get(tensor.name) if tensor and tensor.name not in network.sink_names else None

    mean = writer(floor := writer(root))
    square, last = writer(mean), sole_consumer(network, root.outputs[0])
    if not (floor and mean and square and last and floor.attributes == ops.Addition() and _squares(square)):
        return None
    x, epsilon, axis = square.inputs[0], _constant(floor), _first_axis(mean)
    scaling = ops.Division() if root.attributes == SQRT else ops.Multiplication()
    is_scaled = last.attributes == scaling and x in last.inputs[: 1 if root.attributes == SQRT else 2]
    is_single = all(layer.outputs[0].dtype == np.float32 for layer in (square, floor, root, last))
    if axis is None or epsilon is None or epsilon.size > 1 or not (is_scaled and is_single and x.size):
        return None
    if last.outputs[0].shape != x.shape or x.name in network.sink_names:
        return None
    centring = writer(square)
    centre = writer(centring, -1) if centring and centring.attributes == ops.Subtraction() else None
    centres = bool(centring and centre and _first_axis(centre) == axis and centre.inputs == centring.inputs[:1])
    parameters = [Tensor.constant(f"{last.name}/scale", np.ones(x.shape[axis:], np.float32))]
    for place, operator in enumerate((ops.Multiplication(), ops.Addition())[: 1 + centres]):
        reader = sole_consumer(network, last.outputs[0])
        value = _constant(reader) if reader and reader.attributes == operator else None
        fitting = [(1,) * spare + x.shape[axis:] for spare in range(axis + 1)]
        if reader and value is not None and value.shape in fitting:
            parameters[place:] = [Tensor.constant(f"{reader.name}/constant", value.reshape(x.shape[axis:]))]
            last = reader
    data = centring.inputs[0] if centring and centres else x
    return replace(last, attributes=WholeNormalization(axis, epsilon.item(), centres), inputs=(data, *parameters))


def _constant(layer: Layer) -> np.ndarray | None:
    return next((tensor.value for tensor in layer.inputs if tensor.is_constant), None)


def _squares(layer: Layer) -> bool:
    if layer.attributes == ops.ElementwiseBinary(function="power"):
        return layer.inputs[1].size == 1 and bool(layer.inputs[1].value == 2)
    return layer.attributes == SQUARE or (layer.attributes == ops.Multiplication() and len(set(layer.inputs)) == 1)


def _first_axis(layer: Layer) -> int | None:
    """If the layer is a mean over all axes from one on, and keeps them."""
    if not (isinstance(mean := layer.attributes, ops.Mean) and mean.keep_dims and mean.axes):
        return None
    axes = mean.sorted_axes(rank := layer.inputs[0].rank)
    return axes[0] if axes[0] + len(axes) == rank else None
