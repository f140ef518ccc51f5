"""Storing float32 tensors as float16."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network, infer_outputs
from nnkit.passes.rewriting import Retyping, retyped
from nnkit.tensor import Tensor, TensorInfo

HALF = np.dtype(np.float16)
HALF_MAX = float(np.finfo(HALF).max)


def reduce_to_float16(network: Network, kept: Container[str] = ()) -> Network:
    """Inputs, outputs and state stay float32. So do the `kept` layers, and those with too large a constant."""
    retyping = Retyping(network)

    def as_half(tensor: Tensor) -> Tensor:
        if tensor.dtype != np.float32:
            return tensor
        if tensor.value is not None:
            return replace(_halved(tensor), name=retyping.names.claim(f"{tensor.name}/float16"))
        return retyping.convert(tensor, TensorInfo(tensor.shape, HALF), ops.Cast(dtype="float16"))

    def as_single(tensor: Tensor) -> Tensor:
        return retyping.restore(tensor, ops.Cast(dtype="float32"))

    def halved_output(tensor: Tensor) -> Tensor:
        if tensor.dtype != np.float32:
            return tensor
        name = retyping.names.claim(f"{tensor.name}/float16") if tensor.name in network.sink_names else None
        return retyped(tensor, TensorInfo(tensor.shape, HALF), name)

    for layer in network.layers:
        if layer.name not in kept and _can_halve(layer):
            retyping.add(layer, tuple(map(as_half, layer.inputs)), tuple(map(halved_output, layer.outputs)))
        else:
            retyping.add(layer, tuple(map(as_single, layer.inputs)), layer.outputs)
    for tensor in network.sinks:
        as_single(tensor)
    return replace(network, layers=tuple(retyping.layers))


def _halved(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype=HALF, value=None if tensor.value is None else tensor.value.astype(HALF))


def _can_halve(layer: Layer) -> bool:
    """Whether the layer works on floats alone, and its outputs' type follows its inputs'."""
    floats = [tensor for tensor in layer.inputs if tensor.dtype == np.float32]
    if isinstance(layer.attributes, ops.Loop):  # its body has types of its own
        return False
    if not floats or any(tensor.quantization for tensor in (*layer.inputs, *layer.outputs)):
        return False
    if any((np.isfinite(t.value) & (np.abs(t.value) > HALF_MAX)).any() for t in floats if t.value is not None):
        return False
    halved = [_halved(tensor) if tensor.dtype == np.float32 else tensor for tensor in layer.inputs]
    inferred = infer_outputs(layer.name, layer.attributes, halved)
    return all(info.dtype == HALF for info, old in zip(inferred, layer.outputs, strict=True) if old.dtype == np.float32)
