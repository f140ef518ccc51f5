"""Checking the arrays that a user gives a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import InputError, suggest
from nnkit.graph.network import Network
from nnkit.tensor import Tensor

Arrays = dict[str, np.ndarray]


def bind_inputs(network: Network, given: Any) -> Arrays:
    """One array, or a mapping by name, as contiguous arrays of exactly the network's input shapes and types."""
    names = [tensor.name for tensor in network.input_tensors]
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise InputError(f"This model has {len(names)} inputs, so pass a dict with the keys {names}")
        given = {names[0]: given}
    for name in given:
        if name not in names:
            raise InputError(f"The model has no input {name!r}. {suggest(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"The model needs the inputs {names}, but {missing} did not come")
    return {tensor.name: _conform(tensor, given[tensor.name]) for tensor in network.input_tensors}


def random_inputs(network: Network, seed: int = 0) -> Arrays:
    """Floats in [-1, 1), quantized values over their whole range, and 0 or 1 for what may be an index or a flag."""
    rng = np.random.default_rng(seed)

    def draw(tensor: Tensor) -> np.ndarray:
        if tensor.dtype.kind == "f":
            return rng.uniform(-1, 1, tensor.shape)
        if tensor.quantization or tensor.dtype == np.uint8:
            return rng.integers(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max, tensor.shape, endpoint=True)
        return rng.integers(0, 2, tensor.shape)

    return {tensor.name: np.asarray(draw(tensor), tensor.dtype) for tensor in network.input_tensors}


def _conform(tensor: Tensor, value: Any) -> np.ndarray:
    array = np.asarray(value)
    mismatch = f"Input {tensor.name!r} must be {tensor}, but {array.dtype}{list(array.shape)} came"
    if tensor.shape not in (array.shape, (1, *array.shape)):
        raise InputError(mismatch)
    if array.dtype.kind == "f" and tensor.quantization:
        raise InputError(f"{mismatch}. For real values, pass net.inputs[{tensor.name!r}].quantize(x)")
    if array.dtype != tensor.dtype and not array.dtype.kind == tensor.dtype.kind == "f":
        raise InputError(mismatch)
    return np.asarray(array, tensor.dtype, order="C").reshape(tensor.shape)
