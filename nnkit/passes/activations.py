"""Finding activation functions that an exporter spelt out. They are known by their values, so any spelling will do."""

import math
from collections.abc import Collection
from functools import cache

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network
from nnkit.ops.base import is_built_in
from nnkit.passes.rewriting import rebuild, sole_consumer
from nnkit.tensor import Tensor

KNOWN = [ops.Activation(function=function) for function in ("hard_swish", "swish", "gelu", "gelu_tanh")]
PROBE = np.array([*np.linspace(-12, 12, 193), -1e4, -100, -30, 30, 100, 1e4], np.float32)
MOST_LAYERS = 12
FLOORS = {"hard_swish": -3, "gelu": -4, "gelu_tanh": -4, "swish": -7}  # below these they give next to nothing


def with_whole_activations(network: Network, apart: Collection[str] = ()) -> Network:
    """Each takes the name and the output of its last layer. The layers named in `apart` stay as they are."""
    merged: dict[Layer, Layer] = {}
    for x in network.activations:
        if x.dtype == np.float32 and len(network.consumers[x.name]) > 1:  # all of them read their input twice
            merged |= _spelt_out(network, x, apart)
    return rebuild(network, [merged.get(layer, layer) for layer in network.layers]) if merged else network


def floor_of(network: Network, name: str) -> float:
    """The value below which it no longer matters what this tensor holds, since only an activation reads it."""
    readers = () if name in network.sink_names else network.consumers.get(name, ())
    match sorted(readers, key=lambda layer: layer.op):
        case [Layer(attributes=ops.Activation(function=function, alpha=1))]:
            return FLOORS.get(function, -math.inf)
        case [Layer(attributes=ops.Activation(function="sigmoid")) as gate, Layer(op="Multiplication") as product]:
            return FLOORS["swish"] if sole_consumer(network, gate.outputs[0]) is product else -math.inf
    return -math.inf


def _spelt_out(network: Network, x: Tensor, apart: Collection[str]) -> dict[Layer, Layer]:
    values, waiting = {x.name: PROBE}, list(network.consumers[x.name])
    while waiting and len(values) <= MOST_LAYERS:
        layer = waiting.pop(0)
        output, is_ready = layer.outputs[0], all(tensor.name in values for tensor in layer.variable_inputs)
        if not (is_ready and _is_one_function(layer, x)) or layer.name in apart or output.name in values:
            continue
        values[output.name] = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))[0].ravel()
        for known, expected in _probed():
            # SiLU as a sigmoid and a product is what runtimes have kernels for.
            is_usual = known.function == "swish" and len(values) <= 3
            if not is_usual and np.allclose(values[output.name], expected, rtol=1e-4, atol=5e-5):
                return {layer: Layer(layer.name, known, (x,), (output,))}
        waiting += network.consumers[output.name]
    return {}


@cache
def _probed() -> list[tuple[ops.Activation, np.ndarray]]:
    with np.errstate(over="ignore"):
        return [(known, known.real(PROBE)) for known in KNOWN]


def _is_one_function(layer: Layer, x: Tensor) -> bool:
    """Whether it does the same to every value."""
    is_elementwise = is_built_in(layer.attributes) and ops.Trait.ELEMENTWISE in layer.attributes.traits
    return (
        is_elementwise and layer.outputs[0].info == x.info and all(t.size == 1 for t in layer.inputs if t.is_constant)
    )
