"""Computing at load what does not depend on the inputs."""

from dataclasses import replace

from nnkit.graph.layer import Layer
from nnkit.limits import limits
from nnkit.tensor import Tensor


def fold(layer: Layer) -> tuple[Tensor, ...] | None:
    """The layer's outputs as constants, if all of its inputs are."""
    if layer.variable_inputs:
        return None
    size = sum(tensor.nbytes for tensor in layer.outputs)
    limits.check("memory_bytes", size, f"The size in bytes of the constant that layer {layer.name!r} makes")
    work = layer.attributes.count_operations(layer.operands)
    limits.check("folding_operations", work, f"The number of operations in the constant layer {layer.name!r}")
    return tuple(replace(tensor, value=value) for tensor, value in zip(layer.outputs, layer.reference(), strict=True))
